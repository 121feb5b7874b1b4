"""Tracking against keyframes: follow the view, decide what to trust, and find the way back after a loss."""

from dataclasses import dataclass, replace

import numpy as np

from medkernels.device import Device
from medkernels.mosaic.alignment import Aligner, Alignment
from medkernels.mosaic.atlas import DUPLICATE, TRIAL, Atlas
from medkernels.mosaic.capture import Detector, Features, best_matches, matcher_for
from medkernels.mosaic.graph import MAX_MAP_ZOOM, Keyframe, Link, separation
from medkernels.mosaic.homography import is_plausible, normalised, similarity_of
from medkernels.mosaic.loops import join, sweep
from medkernels.mosaic.maps import Maps, Placement, Tracker
from medkernels.mosaic.operations import KNEE, Array, Operations, Optics
from medkernels.mosaic.parameters import MosaicParameters
from medkernels.mosaic.results import Status
from medkernels.mosaic.shots import Shot, rim_pattern, take_shot
from medkernels.progress import Progress

MAX_DISAGREEMENT = 0.15  # share of a frame's tiles that may show something else than the map, and it is still painted
COMFORT = 0.15  # with less margin of correlation than this, look for a better alignment
TRIAL_FRAMES, TRIAL_TRAVEL = 8, 0.1  # what a trial needs to become a map: frames, and view widths from its start
NEAR_CANDIDATES, FAR_CANDIDATES = 12, 16  # keyframes that a lost frame is matched to
LEARNING_BASELINE = 0.04  # view widths from the keyframe before scene and camera pattern can be told apart
LEARNING_STEP = 0.005  # and from the last frame learnt from, so that a still scene is not learnt


@dataclass(frozen=True)
class Fix:
    """A shot's place against a keyframe."""

    shot: Shot
    key: int
    alignment: Alignment | None  # None for the keyframe's own shot
    doubts: np.ndarray | None = None  # as in `Keyframe`
    changes: np.ndarray | None = None  # of colour, from the keyframe

    @property
    def matrix(self) -> np.ndarray:
        return np.eye(3) if self.alignment is None else self.alignment.matrix

    @property
    def margin(self) -> float:
        return 1.0 if self.alignment is None else self.alignment.margin


class KeyframeTracker(Tracker):
    """While lost, it also follows the view in a *trial* map, which is kept only if the view moves and stays tracked."""

    def __init__(self, device: Device, operations: Operations, parameters: MosaicParameters, maps: Maps) -> None:
        self.maps, self._operations, self._parameters = maps, operations, parameters
        self._atlas = Atlas(device, operations, parameters, maps)
        self._aligner = Aligner(operations, parameters)
        self._matcher = matcher_for(operations, parameters, "similarity")
        self._detector: Detector | None = None
        self._detected: tuple[Shot, Features] | None = None
        self._previous: Fix | None = None  # the last frame, if it was placed on any map or in the trial
        self._known: Fix | None = None  # the last frame placed on a map
        self._velocity = np.eye(3)  # the last frame's view to that of the one before
        self._run = 0  # frames followed without a break
        self._is_confirmed = False  # whether any frame has ever matched another

    @property
    def is_searching(self) -> bool:
        return self._previous is None or self._atlas.graph.maps[self._previous.key] == TRIAL

    def place(self, picture: Array, optics: Optics) -> Placement:
        shot = take_shot(self._operations, picture, optics)
        if shot.is_blank:
            self._lose()
            self.maps.history.skip(Status.BLANK)
            self._tick()
            return Placement(Status.BLANK)
        if optics.lessons == 0:
            shot = self._prime(shot)
        fix, status = self._locate(shot)
        self.maps.history.append(status, fix.key, fix.matrix, optics.view.view_from_frame)
        confidence = 1.0 if fix.alignment is None else fix.alignment.correlation
        self._run += 1
        self._previous = fix = self._keep_up(fix)
        if self.is_searching and self._run >= TRIAL_FRAMES and separation(self._pose(fix)) > TRIAL_TRAVEL:
            self._atlas.show_trial()
        if self.is_searching:
            self._tick()
            return Placement(Status.LOST)
        self._known = fix
        self._tick()
        number = self._atlas.graph.maps[fix.key]
        if fix.doubts is None:
            self._atlas.paint(number, self._pose(fix), shot, self._correction(fix))
        return Placement(status, number, self._pose(fix), confidence)

    def finish(self, progress: Progress) -> tuple[dict[int, np.ndarray], dict[int, int]]:
        self._mark_end()
        self._atlas.finish(progress)
        return self._atlas.graph.poses, self._atlas.graph.maps

    def _prime(self, shot: Shot) -> Shot:
        shot.optics.pattern = self._operations.upload(rim_pattern(self._operations, shot))
        shot.optics.lessons = 1
        return take_shot(self._operations, shot.picture, shot.optics)

    def _locate(self, shot: Shot) -> tuple[Fix, Status]:
        fix = self._follow(shot)
        if fix is not None and fix.doubts is not None and self.is_searching:
            fix = None  # with nothing known to be clean, the trial might be following the intruder
        if fix is None:
            self._lose()
        found = self._relocalise(shot) if self.is_searching else None
        if found is not None:
            self._adopt_trial(fix, found)
            fix = found
        self._is_confirmed |= fix is not None
        if fix is None:
            return self._start(shot), Status.TRACKED
        if fix.doubts is not None:
            return fix, Status.UNCERTAIN
        return fix, Status.TRACKED if found is None else Status.RELOCALISED

    def _follow(self, shot: Shot) -> Fix | None:
        """Align to the last frame's keyframe from where the motion leads; failing that, try harder."""
        previous = self._previous
        if previous is None:
            return None
        reference = self._atlas.graph.keyframes[previous.key].shot
        (alignment,) = self._aligner.refine(shot, [reference], [previous.matrix @ self._velocity])
        if alignment.margin < COMFORT:
            step = self._capture(shot, previous.shot)
            if previous.alignment is None:
                alignment = max(alignment, step, key=lambda each: each.margin)
            elif step.holds:
                (retry,) = self._aligner.refine(shot, [reference], [previous.matrix @ step.matrix])
                alignment = max(alignment, retry, key=lambda each: each.margin)
                is_stale = alignment.margin < COMFORT / 2 and step.margin > alignment.margin + COMFORT / 2
                if (is_stale or not alignment.holds) and previous.doubts is None:
                    previous = self._previous = self._promote(previous)
                    alignment = step if previous.alignment is None else alignment
        fix = self._fix(shot, previous.key, alignment)
        if fix is not None:
            self._velocity = similarity_of(np.linalg.inv(previous.matrix) @ fix.matrix)
            self._learn(fix)
        return fix

    def _capture(self, shot: Shot, previous: Shot) -> Alignment:
        """The motion since the last frame: as expected, or none, or as SIFT has it, or as a search finds it."""
        found = self._aligner.refine(shot, [previous] * 2, [self._velocity, np.eye(3)])
        if max(each.margin for each in found) < COMFORT:
            before = self._features(previous)
            starts = [matrix for _, matrix in best_matches(self._matcher, self._features(shot), [before], 1)]
            found += self._aligner.refine(shot, [previous] * len(starts), starts)
        if max(each.margin for each in found) < COMFORT:
            found.append(self._aligner.search(shot, previous, np.eye(3)))
        return max(found, key=lambda each: each.margin)

    def _relocalise(self, shot: Shot) -> Fix | None:
        graph, known = self._atlas.graph, self._known
        if known is None:
            return None
        keys = [key for _, key in graph.nearest(self._pose(known), graph.maps[known.key])[:NEAR_CANDIDATES]]
        others = [key for key, number in graph.maps.items() if number != TRIAL and key not in keys]
        keys += sweep(others, FAR_CANDIDATES, len(self.maps.history))
        matches = best_matches(self._matcher, self._features(shot), [graph.keyframes[key].features for key in keys], 3)
        keys, starts = [keys[index] for index, _ in matches], [matrix for _, matrix in matches]
        alignments = self._aligner.refine(shot, [graph.keyframes[key].shot for key in keys], starts)
        if not any(alignment.holds for alignment in alignments):
            keys, alignments = [known.key], [self._aligner.search(shot, graph.keyframes[known.key].shot, known.matrix)]
        fixes = [fix for key, each in zip(keys, alignments, strict=True) if (fix := self._fix(shot, key, each))]
        return max((fix for fix in fixes if fix.doubts is None), key=lambda fix: fix.margin, default=None)

    def _fix(self, shot: Shot, key: int, alignment: Alignment) -> Fix | None:
        graph = self._atlas.graph
        if not alignment.holds or not is_plausible(graph.poses[key] @ alignment.matrix, MAX_MAP_ZOOM):
            return None
        changes = shot.changes_from(graph.keyframes[key].shot, alignment.matrix)
        tiles, share = alignment.disagreement(shot, changes, graph.keyframes[key].doubts)
        return Fix(shot, key, alignment, tiles if share > MAX_DISAGREEMENT else None, changes)

    def _keep_up(self, fix: Fix) -> Fix:
        """Change to a nearer keyframe, or make one, once the view has left its own."""
        graph, spacing = self._atlas.graph, self._parameters.keyframe_spacing
        if separation(fix.matrix) < spacing:
            return fix
        pose = self._pose(fix)
        near = [key for distance, key in graph.nearest(pose, graph.maps[fix.key])[:2] if distance < 0.9 * spacing]
        near = [key for key in near if key != fix.key]
        starts = [np.linalg.inv(graph.poses[key]) @ pose for key in near]
        alignments = self._aligner.refine(fix.shot, [graph.keyframes[key].shot for key in near], starts)
        for key, alignment in zip(near, alignments, strict=True):
            other = self._fix(fix.shot, key, alignment)
            if other is not None and other.margin > COMFORT / 2 and (other.doubts is None or fix.doubts is not None):
                self.maps.history.hand_over(key, other.matrix)
                return replace(other, doubts=fix.doubts)
        return self._promote(fix) if fix.doubts is None or separation(fix.matrix) > 1.5 * spacing else fix

    def _promote(self, fix: Fix) -> Fix:
        """Make the history's last frame a keyframe."""
        assert fix.alignment is not None
        atlas, link = self._atlas, Link.measured(fix.matrix, fix.alignment.fit.information)
        keyframe = Keyframe(fix.shot, self._features(fix.shot), fix.doubts)
        key = atlas.add(keyframe, atlas.graph.maps[fix.key], atlas.pose_after(fix.key, link))
        atlas.graph.links[fix.key, key] = link
        atlas.lighting = replace(atlas.lighting, keyframes=atlas.lighting.keyframes | {key: self._correction(fix)})
        self.maps.history.hand_over(key, np.eye(3))
        return Fix(fix.shot, key, None, fix.doubts)

    def _start(self, shot: Shot) -> Fix:
        """Begin a trial. The very first is shown at once, and withdrawn if the next frame does not bear it out."""
        if not self._is_confirmed:
            for number in list(self.maps.canvases):
                self._atlas.drop(number)
        fix = Fix(shot, self._atlas.add(Keyframe(shot, self._features(shot), None), TRIAL, np.eye(3)), None)
        if not self.maps.canvases:
            self._atlas.show_trial()
        return fix

    def _adopt_trial(self, in_trial: Fix | None, found: Fix) -> None:
        """A frame has been found on a map. If it is also in a trial that has moved, that becomes part of the map."""
        graph = self._atlas.graph
        keys = graph.members(TRIAL)
        if (
            in_trial
            and found.alignment
            and in_trial.doubts is None
            and separation(self._pose(in_trial)) > LEARNING_BASELINE
        ):
            fit = replace(found.alignment.fit, matrix=normalised(found.matrix @ np.linalg.inv(in_trial.matrix)))
            if join(graph, found.key, in_trial.key, replace(found.alignment, fit=fit)):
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
        if last is None or self.is_searching or last.doubts is not None:
            return
        nearest, _ = self._atlas.graph.nearest(self._pose(last), self._atlas.graph.maps[last.key])[0]
        if nearest > DUPLICATE * self._parameters.keyframe_spacing:
            self._previous = self._known = self._promote(last)

    def _learn(self, fix: Fix) -> None:
        if (
            fix.doubts is None
            and separation(fix.matrix) > LEARNING_BASELINE
            and separation(self._velocity) > LEARNING_STEP
        ):
            reference = self._atlas.graph.keyframes[fix.key].shot
            optics = fix.shot.optics
            rate = KNEE * max(1 / (optics.lessons + 7), 0.03)  # a mean at first, and then a running one
            self._operations.learn_pattern(fix.shot.pyramid, reference.pyramid, fix.matrix, optics.pattern, rate)
            optics.lessons += 1

    def _features(self, shot: Shot) -> Features:
        if self._detected is None or self._detected[0] is not shot:
            if self._detector is None or self._detector.view is not shot.optics.view:
                self._detector = Detector(self._operations, shot.optics.view, self._parameters.conditioning)
            self._detector.detect(shot.picture, shot.pyramid)
            self._detected = shot, self._detector.keep()
        return self._detected[1]

    def _pose(self, fix: Fix) -> np.ndarray:
        return normalised(self._atlas.graph.poses[fix.key] @ fix.matrix)

    def _correction(self, fix: Fix) -> np.ndarray:
        if fix.changes is None or not self._parameters.correct_lighting:
            return self._atlas.lighting.of(fix.key)
        return self._atlas.lighting.matching(fix.key, fix.matrix, fix.shot, fix.changes)

    def _tick(self) -> None:
        self._atlas.tick({fix.key for fix in (self._previous, self._known) if fix is not None})
