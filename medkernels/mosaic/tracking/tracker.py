"""Tracking against keyframes: what each frame does in each of the `states`, and when it becomes a keyframe."""

from dataclasses import replace

import numpy as np

from medkernels.device import Device
from medkernels.mosaic.backend import Array, Backend, Optics
from medkernels.mosaic.homography import similarity_of
from medkernels.mosaic.map.atlas import DUPLICATE, TRIAL, Atlas
from medkernels.mosaic.map.graph import CONVINCING, Graph, Keyframe, separation
from medkernels.mosaic.map.loops import join
from medkernels.mosaic.map.maps import Maps, Placement, Tracker
from medkernels.mosaic.parameters import MosaicParameters
from medkernels.mosaic.placements import Sources
from medkernels.mosaic.result import Status
from medkernels.mosaic.tracking.bodies import Bodies
from medkernels.mosaic.tracking.edges import Edges
from medkernels.mosaic.tracking.intruders import TOLERATED
from medkernels.mosaic.tracking.locator import Fix, Locator
from medkernels.mosaic.tracking.recovery import BASELINE, Recovery
from medkernels.mosaic.tracking.states import Lost, OnMap, OnTrial, State, Trail
from medkernels.mosaic.view.pattern import learn_pattern, prime_pattern
from medkernels.mosaic.view.shots import Shot, take_shot
from medkernels.mosaic.warps import Warp
from medkernels.progress import Progress

TRIAL_FRAMES, TRIAL_TRAVEL = 8, 0.1  # what a trial needs to become a map: frames, and view widths from its start
BESIDE_SPOT = 0.75  # of the keyframe spacing: a burn is seen only between the laser's spot and the rim
LASTING = 40  # frames: a limb takes less to pass
MOVING = 0.005  # view widths a frame; learning from a slower view would take the scene for the camera's pattern


class KeyframeTracker(Tracker):
    def __init__(self, device: Device, backend: Backend, parameters: MosaicParameters, maps: Maps) -> None:
        self._maps, self._backend, self._parameters = maps, backend, parameters
        self._atlas = Atlas(device, backend, parameters, maps)
        self._locator = Locator(backend, parameters)
        self._recovery = Recovery(self._atlas, self._locator)
        self._bodies, self._edges = Bodies(), Edges(backend)
        self._veil: np.ndarray | None = None  # the last frame's, without its edges
        self._is_confirmed = False  # whether any frame has yet matched another
        self.state: State = Lost()

    @property
    def _graph(self) -> Graph:
        return self._atlas.graph

    @property
    def is_searching(self) -> bool:
        return not isinstance(self.state, OnMap)

    def place(self, picture: Array, optics: Optics) -> Placement:
        shot = self._shoot(picture, optics)
        if shot.is_blank:
            return self.skip()
        if optics.lessons == 0:
            prime_pattern(self._backend, shot)
            shot = self._shoot(picture, optics)
        state, status, step = self._locate(shot)
        is_trusted = isinstance(state, OnMap) and state.trail.last.intruder is None and self._edges.cells is None
        self._bodies.remember(replace(shot, veil=self._veil), step, is_trusted)
        status = status if state.trail.last.is_clean else Status.UNCERTAIN
        trail, confidence = state.trail, state.trail.last.correlation
        self._maps.history.append(status, trail.last.key, trail.last.matrix, optics.view)
        trail.last = fix = (self._promote if trail.differing > LASTING else self._keep_up)(trail.last)
        trail.frames += 1
        if isinstance(state, OnTrial) and trail.frames >= TRIAL_FRAMES and self._recovery.travel(fix) > TRIAL_TRAVEL:
            self._atlas.show_trial()
            state = OnMap(trail)
        self.state = state
        self._recovery.note(fix, isinstance(state, OnMap))
        self._tick()
        if isinstance(state, OnTrial):
            return Placement(Status.LOST)
        number, warp = self._graph.maps[fix.key], replace(self._graph.warps[fix.key], inner=fix.matrix)
        if fix.is_clean:
            self._atlas.paint(number, warp, fix.shot, self._correction(fix))
        return Placement(status, number, warp, confidence)

    def skip(self) -> Placement:
        self._lose()
        self._maps.history.skip(Status.BLANK)
        self._tick()
        return Placement(Status.BLANK)

    def finish(self, progress: Progress) -> list[int]:
        self._mark_end()
        self._atlas.finish(progress)
        # Only the first map can be a still view. Beside maps that move, it was a limb or a cap over the lens.
        graph, shown = self._graph, list(self._maps.canvases)
        extents = {number: graph.nearest(graph.pose(graph.members(number)[0]), number)[-1][0] for number in shown}
        return [number for number in shown if extents[number] > BASELINE] or shown

    def anchors(self) -> tuple[dict[int, Warp], dict[int, int]]:
        return self._graph.warps, self._graph.maps

    def sources(self, number: int) -> Sources:
        return self._atlas.sources(number)

    def _shoot(self, picture: Array, optics: Optics) -> Shot:
        """Under the last frame's veil, unless that no longer fits."""
        shot = take_shot(self._backend, picture, optics, self._veil)
        veil = self._bodies.follow(shot, not self.is_searching)
        if veil is not self._veil and (veil is None or self._veil is None or (veil != self._veil).sum() > 2):
            self._veil, shot = veil, take_shot(self._backend, picture, optics, veil)
        return shot

    def _without(self, shot: Shot, cells: np.ndarray | None) -> Shot:
        if cells is None:
            return shot
        return take_shot(self._backend, shot.picture, shot.optics, cells if shot.veil is None else cells | shot.veil)

    def _veiled(self, fix: Fix, bare: Shot, step: np.ndarray) -> Fix:
        """The same frame, placed again without whatever has just come into it. `bare` still has its `Edges`."""
        assert fix.alignment is not None
        is_suspect = fix.intruder is not None or self._edges.cells is not None
        if (cells := self._bodies.look(bare, step, is_suspect)) is not None:
            self._atlas.veil(self._bodies)
            bare = self._without(bare, cells)
            self._veil = bare.veil
        self._edges.look(bare, step, fix.alignment.fit.tiles)
        edges = self._edges.cells
        if cells is None and (edges is None or not (edges & ~fix.shot.hidden.ravel()).any()):
            return fix
        shot = self._without(bare, edges)
        again = self._locator.transfer(self._graph, shot, self._atlas.pose_of(fix.key, fix.matrix), [fix.key])
        return again[0] if again else replace(fix, shot=shot)

    def _locate(self, shot: Shot) -> tuple[OnTrial | OnMap, Status, np.ndarray | None]:
        """The next state, whose trail ends in this shot; and the step from the last frame, if both are on a map."""
        state = self.state
        fix, step = (None, None) if isinstance(state, Lost) else self._follow(state.trail, shot)
        # A trial has nothing that is known to be clean, so at a disagreement it may be following the intruder.
        if isinstance(state, OnTrial) and fix is not None and (fix.intruder is not None or fix.has_edge):
            fix = None
        step = None if fix is None else step
        if fix is None or self.is_searching:
            self._edges.look(shot, None, None)
        if self._recovery.cover is not None:
            self._recovery.cover.watch(shot, step)
        if isinstance(state, OnMap) and fix is not None:
            self._is_confirmed, state.trail.last = True, self._recovery.judged(fix)
            self._accept_lasting_change(state.trail)
            return state, Status.TRACKED, step
        if isinstance(state, OnTrial) and fix is not None:
            self._is_confirmed, state.trail.last = True, fix
            return *self._search_from_trial(state), None
        self._lose()
        return *self._search(shot), None

    def _accept_lasting_change(self, trail: Trail) -> None:
        """What goes on differing from the map, and is no body, is the tissue as it is now."""
        is_unexplained = not trail.last.is_clean and replace(trail.last.shot, veil=self._veil).veiled_share <= TOLERATED
        trail.differing = trail.differing % (LASTING + 1) + 1 if is_unexplained else 0
        if trail.differing > LASTING:
            trail.last = replace(trail.last, intruder=None)

    def _follow(self, trail: Trail, shot: Shot) -> tuple[Fix | None, np.ndarray | None]:
        """The shot's place, and the matrix from its view to the last frame's."""
        bare, shot = shot, self._without(shot, self._edges.cells)
        alignment, is_to_previous = self._locator.follow(self._graph, shot, trail.last, trail.velocity)
        if is_to_previous:
            trail.last = self._promote(trail.last)
        fix = self._locator.fix(self._graph, shot, trail.last.key, alignment)
        if fix is None:
            return None, None
        fix = fix if self.is_searching else self._veiled(fix, bare, np.linalg.inv(trail.last.matrix) @ fix.matrix)
        keyframe, step = self._graph.keyframes[fix.key], np.linalg.inv(trail.last.matrix) @ fix.matrix
        trail.velocity = similarity_of(step)
        is_still = bool(separation(trail.velocity) <= MOVING)
        if not is_still and separation(fix.matrix) > BASELINE and fix.is_clean and self._recovery.cover is None:
            learn_pattern(self._backend, shot, keyframe.shot, fix.matrix)
        return fix if keyframe.is_clean else self._recovery.checked_against_known(fix, is_still), step

    def _search(self, shot: Shot) -> tuple[OnTrial | OnMap, Status]:
        """While lost. The very first trial is shown at once, and withdrawn if the next frame does not bear it out."""
        if (found := self._recovery.find(shot, 0.0, len(self._maps.history))) is not None:
            self._is_confirmed = True
            return OnMap(Trail(found)), Status.RELOCALISED
        if not self._is_confirmed:
            for number in list(self._maps.canvases):
                self._atlas.drop(number)
        keyframe = Keyframe(shot, self._locator.features(shot), len(self._maps.history))
        trail = Trail(Fix(shot, self._atlas.start_trial(keyframe)))
        if self._maps.canvases:
            return OnTrial(trail), Status.TRACKED
        self._atlas.show_trial()
        return OnMap(trail), Status.TRACKED

    def _search_from_trial(self, state: OnTrial) -> tuple[OnTrial | OnMap, Status]:
        """A trial that has been calm throughout joins the map on which its frame is found. Any other is dropped."""
        trail, in_trial = state.trail, state.trail.last
        is_calm = self._recovery.was_calm_for(trail.frames)
        travel = self._recovery.travel(in_trial) if is_calm else 0.0
        if (found := self._recovery.find(in_trial.shot, travel, len(self._maps.history))) is None:
            return state, Status.TRACKED
        keys, link = self._graph.members(TRIAL), self._locator.link(self._graph, found)
        if is_calm and join(self._graph, found.key, in_trial.key, link.handed(Warp(in_trial.matrix), Warp(np.eye(3)))):
            self._atlas.paint_keyframes(keys)
            return OnMap(replace(trail, last=found)), Status.RELOCALISED
        self._atlas.drop(TRIAL)
        return OnMap(Trail(found)), Status.RELOCALISED

    def _lose(self) -> None:
        self._mark_end()
        self._atlas.drop(TRIAL)
        self.state = Lost()

    def _keep_up(self, fix: Fix) -> Fix:
        """Once the view has left its keyframe, change to a nearer one, or make one."""
        spacing = self._parameters.keyframe_spacing * (1 if fix.shot.veil is None else BESIDE_SPOT)
        if separation(fix.matrix) < spacing and (self._graph.keyframes[fix.key].is_clean or not fix.is_clean):
            return fix
        neighbours = self._atlas.clean_neighbours(fix.key, fix.matrix)[:2]
        near = [key for distance, key in neighbours if distance < 0.9 * spacing and key != fix.key]
        others = self._locator.transfer(self._graph, fix.shot, self._atlas.pose_of(fix.key, fix.matrix), near)
        others = [each for each in others if each.correlation > CONVINCING * fix.correlation]
        # Tissue that has changed needs new keyframes, or the map would never show it.
        other = next((each for each in others if each.is_clean and not each.has_changed), None)
        if other is None:
            is_due = fix.is_clean or (fix.can_be_keyframe and separation(fix.matrix) > 1.3 * spacing)
            return self._promote(fix) if is_due else fix
        self._maps.history.hand_over(other.key, other.matrix)
        return replace(other, intruder=fix.intruder)

    def _promote(self, fix: Fix) -> Fix:
        """Make the history's last frame a keyframe."""
        features, frame = self._locator.features(fix.shot), self._maps.history.last_placed
        keyframe = Keyframe(fix.shot, features, frame, fix.is_clean, fix.correlation)
        key = self._atlas.extend(fix.key, self._locator.link(self._graph, fix), keyframe, self._correction(fix))
        self._maps.history.hand_over(key, np.eye(3))
        return Fix(fix.shot, key, intruder=fix.intruder)

    def _mark_end(self) -> None:
        """Make a keyframe of the last frame, so that a redraw keeps what only it has seen."""
        if not isinstance(self.state, OnMap) or not (last := self.state.trail.last).is_clean:
            return
        if self._atlas.clean_neighbours(last.key, last.matrix)[0][0] > DUPLICATE * self._parameters.keyframe_spacing:
            self.state.trail.last = self._recovery.known = self._promote(last)

    def _correction(self, fix: Fix) -> np.ndarray:
        if fix.changes is None or fix.alignment is None:
            return self._atlas.lighting.of(fix.key)
        correction = self._atlas.lighting.matching(fix.key, fix.matrix, fix.changes, fix.alignment.contrast)
        correction[:, :3] *= self._parameters.correct_lighting
        return correction

    def _tick(self) -> None:
        last = None if isinstance(self.state, Lost) else self.state.trail.last
        self._atlas.tick({fix.key for fix in (last, self._recovery.known) if fix is not None})
