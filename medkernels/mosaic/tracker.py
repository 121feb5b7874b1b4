"""Tracking against keyframes: what to trust, when to make a keyframe, and what to do after a loss."""

from dataclasses import replace

import numpy as np

from medkernels.device import Device
from medkernels.mosaic.atlas import DUPLICATE, TRIAL, Atlas
from medkernels.mosaic.cover import Cover
from medkernels.mosaic.graph import Graph, Keyframe, Link, separation
from medkernels.mosaic.homography import normalised, similarity_of
from medkernels.mosaic.locator import Fix, Locator
from medkernels.mosaic.loops import join, sweep
from medkernels.mosaic.maps import Maps, Placement, Tracker
from medkernels.mosaic.operations import Array, Operations, Optics
from medkernels.mosaic.parameters import MosaicParameters
from medkernels.mosaic.pattern import learn_pattern, prime_pattern
from medkernels.mosaic.results import Status
from medkernels.mosaic.shots import Shot, take_shot
from medkernels.progress import Progress

TRIAL_FRAMES, TRIAL_TRAVEL = 8, 0.1  # what a trial needs to become a map: frames, and view widths from its start
NEAR_CANDIDATES, FAR_CANDIDATES = 12, 16  # keyframes that each lost frame is matched to
VOUCHED = 0.85  # of a view: the rest is too little to hide an intruder that counts
LIGHT_ALONE = 0.5  # of their overlap, the most in which distant views of one place disagree
BASELINE = 0.04  # view widths of travel that tell the scene from what moves with the camera
MOVING = 0.005  # view widths a frame; learning from a slower view would take the scene for the camera's pattern


class KeyframeTracker(Tracker):
    """While lost, it also follows the view in a *trial* map, which is kept only if the view moves and stays clean."""

    def __init__(self, device: Device, operations: Operations, parameters: MosaicParameters, maps: Maps) -> None:
        self._maps, self._operations, self._parameters = maps, operations, parameters
        self._atlas = Atlas(device, operations, parameters, maps)
        self._locator = Locator(operations, parameters)
        self._previous: Fix | None = None  # the last frame, if it was placed on a map or in the trial
        self._known: Fix | None = None  # the last clean frame placed on a map
        self._velocity = np.eye(3)  # the last frame's view to that of the one before
        self._cover: Cover | None = None  # since the last clean frame on a map
        self._run = 0  # frames followed without a break
        self._is_confirmed = False  # whether any frame has yet matched another

    @property
    def _graph(self) -> Graph:
        return self._atlas.graph

    @property
    def is_searching(self) -> bool:
        return self._previous is None or self._graph.maps[self._previous.key] == TRIAL

    def place(self, picture: Array, optics: Optics) -> Placement:
        shot = take_shot(self._operations, picture, optics)
        if shot.is_blank:
            return self.skip()
        if optics.lessons == 0:
            prime_pattern(self._operations, shot)
            shot = take_shot(self._operations, picture, optics)
        fix, status = self._locate(shot)
        self._maps.history.append(status, fix.key, fix.matrix, optics.view.view_from_frame)
        confidence = fix.correlation
        self._previous = fix = self._keep_up(fix)
        self._run += 1
        if self.is_searching and self._run >= TRIAL_FRAMES and self._travel(fix) > TRIAL_TRAVEL:
            self._atlas.show_trial()
        if fix.is_clean and not self.is_searching:
            self._known, self._cover = fix, None
        elif self._cover is None:
            self._cover = Cover(shot)
            self._cover.sight(fix.intruder)
        self._tick()
        if self.is_searching:
            return Placement(Status.LOST)
        number, pose = self._graph.maps[fix.key], self._pose(fix)
        if fix.is_clean:
            self._atlas.paint(number, pose, shot, self._correction(fix))
        return Placement(status, number, pose, confidence)

    def skip(self) -> Placement:
        self._lose()
        self._maps.history.skip(Status.BLANK)
        self._tick()
        return Placement(Status.BLANK)

    def finish(self, progress: Progress) -> tuple[dict[int, np.ndarray], dict[int, int]]:
        self._mark_end()
        self._atlas.finish(progress)
        # Only the first map can be a still view. Beside maps that move, it was a limb or a cap over the lens.
        graph, shown = self._graph, list(self._maps.canvases)
        extents = {number: graph.nearest(graph.poses[graph.members(number)[0]], number)[-1][0] for number in shown}
        wanted = [number for number in shown if extents[number] > BASELINE] or shown
        return graph.poses, {key: number for key, number in graph.maps.items() if number in wanted}

    def _locate(self, shot: Shot) -> tuple[Fix, Status]:
        fix, step = self._follow(shot)
        if self._cover is not None:
            self._cover.watch(shot, step)
        # A trial has nothing that is known to be clean, so at a disagreement it may be following the intruder.
        if fix is None or (self.is_searching and not fix.is_clean):
            fix = None
            self._lose()
        self._is_confirmed |= fix is not None
        if fix is not None and not self.is_searching:
            fix = self._judged(fix)
            return fix, Status.TRACKED if fix.is_clean else Status.UNCERTAIN
        calm = fix if self._cover is None or self._cover.calm_frames >= self._run else None
        found = self._relocalise(shot, 0.0 if calm is None else self._travel(calm))
        if found is None:
            return fix or self._start_trial(shot), Status.TRACKED
        self._is_confirmed = True
        self._end_trial(calm, found)
        return found, Status.RELOCALISED

    def _follow(self, shot: Shot) -> tuple[Fix | None, np.ndarray | None]:
        """The shot's place, and the matrix from its view to the last frame's."""
        if self._previous is None:
            return None, None
        alignment, is_to_previous = self._locator.follow(self._graph, shot, self._previous, self._velocity)
        if is_to_previous:
            self._previous = self._promote(self._previous)
        fix = self._locator.fix(self._graph, shot, self._previous.key, alignment)
        if fix is None:
            return None, None
        keyframe, step = self._graph.keyframes[fix.key], np.linalg.inv(self._previous.matrix) @ fix.matrix
        self._velocity = similarity_of(step)
        is_moving = separation(fix.matrix) > BASELINE and separation(self._velocity) > MOVING
        if is_moving and fix.is_clean and self._cover is None:
            learn_pattern(self._operations, shot, keyframe.shot, fix.matrix)
        if not keyframe.is_clean and self._known is not None:  # ask the last clean one, distant as it is
            judged = self._locator.transfer(self._graph, shot, self._pose(fix), [self._known.key])
            fix = replace(fix, intruder=judged[0].intruder if judged and not judged[0].can_be_keyframe else None)
        return fix, step

    def _relocalise(self, shot: Shot, travel: float) -> Fix | None:
        if self._known is None:
            return None
        near = [key for _, key in self._neighbours(self._known)[:NEAR_CANDIDATES]]
        others = [key for key, number in self._graph.maps.items() if number != TRIAL and key not in near]
        others = [key for key in others if self._graph.keyframes[key].is_clean]
        turn, guess = len(self._maps.history), self._known
        if turn % 2:  # SIFT finds little in faint video, so the search also visits the neighbours in turn
            key = near[turn // 2 % len(near)]
            guess = Fix(self._graph.keyframes[key].shot, key)
        fixes = self._locator.recognise(self._graph, shot, near + sweep(others, FAR_CANDIDATES, turn), guess)
        if not fixes:
            return None
        widest = max(fixes, key=lambda fix: fix.overlap)
        # Distant views differ in light as if something intruded. A trial that has moved cleanly says otherwise.
        if widest.intruder is not None and widest.intruder.share < LIGHT_ALONE:
            return replace(widest, intruder=None) if travel > BASELINE else None
        return widest if self._judged(widest).is_clean else None

    def _judged(self, fix: Fix) -> Fix:
        """A fix on a map, with the intruder that may be in it beyond its keyframe's sight."""
        if self._cover is None:
            return fix
        self._cover.sight(fix.intruder)
        if fix.is_clean and fix.overlap > VOUCHED and self._graph.keyframes[fix.key].is_clean:
            return fix
        return replace(fix, intruder=self._cover.suspect)

    def _travel(self, in_trial: Fix) -> float:
        """How far the trial has come. That counts for nothing while an intruder comes along."""
        is_covered = self._cover is not None and self._cover.lingering is not None
        return 0.0 if is_covered else float(separation(self._pose(in_trial)))

    def _keep_up(self, fix: Fix) -> Fix:
        """Once the view has left its keyframe, change to a nearer one, or make one."""
        spacing = self._parameters.keyframe_spacing
        if separation(fix.matrix) < spacing and (self._graph.keyframes[fix.key].is_clean or not fix.is_clean):
            return fix
        near = [key for distance, key in self._neighbours(fix)[:2] if distance < 0.9 * spacing and key != fix.key]
        others = self._locator.transfer(self._graph, fix.shot, self._pose(fix), near)
        other = next((each for each in others if each.is_clean), None)
        if other is None:
            is_due = fix.is_clean or (fix.can_be_keyframe and separation(fix.matrix) > 1.3 * spacing)
            return self._promote(fix) if is_due else fix
        self._maps.history.hand_over(other.key, other.matrix)
        return replace(other, intruder=fix.intruder)

    def _promote(self, fix: Fix) -> Fix:
        """Make the history's last frame a keyframe."""
        assert fix.alignment is not None
        link = Link.measured(fix.matrix, fix.alignment.fit.information)
        keyframe = Keyframe(fix.shot, self._locator.features(fix.shot), fix.is_clean)
        key = self._atlas.extend(fix.key, link, keyframe, self._correction(fix))
        self._maps.history.hand_over(key, np.eye(3))
        return Fix(fix.shot, key, intruder=fix.intruder)

    def _start_trial(self, shot: Shot) -> Fix:
        """The very first is shown at once, and withdrawn if the next frame does not bear it out."""
        if not self._is_confirmed:
            for number in list(self._maps.canvases):
                self._atlas.drop(number)
        key = self._atlas.start_trial(Keyframe(shot, self._locator.features(shot)))
        if not self._maps.canvases:
            self._atlas.show_trial()
        return Fix(shot, key)

    def _end_trial(self, in_trial: Fix | None, found: Fix) -> None:
        """A frame has been found on a map. If it is given a place in the trial too, the trial joins that map."""
        assert found.alignment is not None
        if in_trial is not None:
            keys = self._graph.members(TRIAL)
            link = Link.measured(found.matrix, found.alignment.fit.information).seen_from(
                np.linalg.inv(in_trial.matrix)
            )
            if join(self._graph, found.key, in_trial.key, link):
                self._atlas.paint_keyframes(keys)
                return
        self._atlas.drop(TRIAL)
        self._velocity = np.eye(3)

    def _lose(self) -> None:
        self._mark_end()
        self._atlas.drop(TRIAL)
        self._previous, self._velocity, self._run = None, np.eye(3), 0

    def _mark_end(self) -> None:
        """Make a keyframe of the last frame, so that a redraw keeps what only it has seen."""
        last = self._previous
        if last is None or self.is_searching or not last.is_clean:
            return
        if self._neighbours(last)[0][0] > DUPLICATE * self._parameters.keyframe_spacing:
            self._previous = self._known = self._promote(last)

    def _neighbours(self, fix: Fix) -> list[tuple[float, int]]:
        """Separation and key of the clean keyframes on a fix's map, the nearest first."""
        nearest = self._graph.nearest(self._pose(fix), self._graph.maps[fix.key])
        return [(distance, key) for distance, key in nearest if self._graph.keyframes[key].is_clean]

    def _pose(self, fix: Fix) -> np.ndarray:
        return normalised(self._graph.poses[fix.key] @ fix.matrix)

    def _correction(self, fix: Fix) -> np.ndarray:
        if fix.changes is None or not self._parameters.correct_lighting:
            return self._atlas.lighting.of(fix.key)
        return self._atlas.lighting.matching(fix.key, fix.matrix, fix.shot, fix.changes)

    def _tick(self) -> None:
        self._atlas.tick({fix.key for fix in (self._previous, self._known) if fix is not None})
