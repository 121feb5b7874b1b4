"""Finds where a shot lies against keyframes: cheaply while tracking holds, and otherwise by SIFT or by search."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medkernels.mosaic.backend import Backend
from medkernels.mosaic.map.graph import Graph
from medkernels.mosaic.map.links import Link
from medkernels.mosaic.parameters import MosaicParameters
from medkernels.mosaic.tracking.alignment import Aligner, Alignment
from medkernels.mosaic.tracking.detector import Detector, Features, best_matches, matcher_for
from medkernels.mosaic.tracking.edges import unlike_run
from medkernels.mosaic.tracking.intruders import GROSS, TOLERATED, Intruder, find_intruder
from medkernels.mosaic.view.shots import Shot, median_colour

COMFORT = 0.07  # the margin of correlation below which a keyframe is wearing out
CHANGED = 0.15  # of a logarithm, over a whole cell of the thumbnail: a burn, but hardly a particle
SUDDEN_DROP = 0.8  # of the last frame's correlation: an alignment under this may be on the wrong track


@dataclass(frozen=True)
class Fix:
    """A shot's place against a keyframe."""

    shot: Shot
    key: int
    alignment: Alignment | None = None  # None, like `changes`, for the keyframe's own shot
    changes: np.ndarray | None = None  # see `Shot.changes_from`
    intruder: Intruder | None = None

    @property
    def is_clean(self) -> bool:
        """Small veils that lie all over a view are the parts of one body that stand out."""
        return self.intruder is None and self.shot.veiled_share <= TOLERATED and self.shot.hidden_share <= GROSS

    @property
    def has_changed(self) -> bool:
        """Whether any part of the view is of another colour than in the keyframe."""
        return self.changes is not None and bool((abs(self.changes - median_colour(self.changes)) > CHANGED).any())

    @property
    def has_edge(self) -> bool:
        return self.alignment is not None and unlike_run(self.alignment.fit.tiles) is not None

    @property
    def can_be_keyframe(self) -> bool:
        return self.intruder is None or not self.intruder.is_gross

    @property
    def matrix(self) -> np.ndarray:
        return np.eye(3) if self.alignment is None else self.alignment.matrix

    @property
    def overlap(self) -> float:
        return 1.0 if self.alignment is None else self.alignment.overlap

    @property
    def correlation(self) -> float:
        return 1.0 if self.alignment is None else self.alignment.correlation


def _best(alignments: Sequence[Alignment]) -> Alignment:
    return max(alignments, key=lambda alignment: alignment.margin)


class Locator:
    def __init__(self, backend: Backend, parameters: MosaicParameters) -> None:
        self._backend, self._parameters = backend, parameters
        self._aligner = Aligner(backend, parameters)
        self._matcher = matcher_for(backend, parameters, "similarity")
        self._detector: Detector | None = None
        self._detected: list[tuple[Shot, Features]] = []  # of the last two shots
        self._last_correlation = 0.0

    def features(self, shot: Shot) -> Features:
        for known, features in self._detected:
            if known is shot:
                return features
        if self._detector is None or self._detector.view is not shot.optics.view:
            self._detector = Detector(self._backend, shot.optics.view, self._parameters)
        self._detector.detect(shot.picture, shot.pyramid)
        self._detected = [*self._detected[-1:], (shot, self._detector.keep())]
        return self._detected[-1][1]

    def follow(self, graph: Graph, shot: Shot, previous: Fix, velocity: np.ndarray) -> tuple[Alignment, bool]:
        """An alignment to the last frame's keyframe or, with True, to the last frame, if that serves far better."""
        alignment, is_to_previous = self._follow(graph, shot, previous, velocity)
        self._last_correlation = alignment.correlation
        return alignment, is_to_previous

    def align(self, graph: Graph, shot: Shot, pose: np.ndarray, keys: Sequence[int]) -> list[Alignment]:
        """To some keyframes, for a shot whose pose on their map is known."""
        starts = [np.linalg.inv(graph.pose(key)) @ pose for key in keys]
        return self._aligner.refine(shot, [graph.keyframes[key].shot for key in keys], starts)

    def transfer(self, graph: Graph, shot: Shot, pose: np.ndarray, keys: Sequence[int]) -> list[Fix]:
        """The good fixes among those."""
        return self._fixes(graph, shot, keys, self.align(graph, shot, pose, keys), COMFORT)

    def recognise(self, graph: Graph, shot: Shot, keys: Sequence[int], guess: Fix) -> list[Fix]:
        """Fixes on some keyframes, or near a `guess`, for a shot that could be anywhere."""
        matches = best_matches(self._matcher, self.features(shot), [graph.keyframes[key].features for key in keys], 3)
        keys, starts = [keys[index] for index, _ in matches], [matrix for _, matrix in matches]
        alignments = self._aligner.refine(shot, [graph.keyframes[key].shot for key in keys], starts)
        if not any(alignment.holds for alignment in alignments):
            keys, alignments = [guess.key], [self._aligner.search(shot, graph.keyframes[guess.key].shot, guess.matrix)]
        return self._fixes(graph, shot, keys, alignments, 0)

    def fix(self, graph: Graph, shot: Shot, key: int, alignment: Alignment) -> Fix | None:
        if not alignment.holds:
            return None
        changes = shot.changes_from(graph.keyframes[key].shot, alignment.matrix)
        return Fix(shot, key, alignment, changes, find_intruder(shot, alignment.fit.tiles, changes))

    def link(self, graph: Graph, fix: Fix) -> Link:
        assert fix.alignment is not None
        return self._aligner.links(fix.shot, [graph.keyframes[fix.key].shot], [fix.alignment])[0]

    def _fixes(
        self, graph: Graph, shot: Shot, keys: Sequence[int], alignments: Sequence[Alignment], min_margin: float
    ) -> list[Fix]:
        good = ((key, each) for key, each in zip(keys, alignments, strict=True) if each.margin > min_margin)
        fixes = (self.fix(graph, shot, key, alignment) for key, alignment in good)
        return [fix for fix in fixes if fix is not None]

    def _is_convincing(self, alignment: Alignment) -> bool:
        return alignment.margin > COMFORT and alignment.correlation > SUDDEN_DROP * self._last_correlation

    def _follow(self, graph: Graph, shot: Shot, previous: Fix, velocity: np.ndarray) -> tuple[Alignment, bool]:
        reference = graph.keyframes[previous.key].shot
        (alignment,) = self._aligner.refine(shot, [reference], [previous.matrix @ velocity])
        if self._is_convincing(alignment):
            return alignment, False
        step = self._step(shot, previous.shot, velocity)
        if previous.shot.pyramid is reference.pyramid:
            return _best([alignment, step]), False
        if not step.holds:
            return alignment, False
        alignment = _best([alignment, *self._aligner.refine(shot, [reference], [previous.matrix @ step.matrix])])
        is_stale = alignment.margin < min(COMFORT, step.margin - COMFORT) or not alignment.holds
        return (step, True) if is_stale and previous.can_be_keyframe else (alignment, False)

    def _step(self, shot: Shot, previous: Shot, velocity: np.ndarray) -> Alignment:
        """The motion since the last frame: as expected, or none, or as SIFT has it, or as a search finds it."""
        found = self._aligner.refine(shot, [previous] * 2, [velocity, np.eye(3)])
        if not self._is_convincing(_best(found)):
            before = self.features(previous)
            starts = [matrix for _, matrix in best_matches(self._matcher, self.features(shot), [before], 1)]
            found += self._aligner.refine(shot, [previous] * len(starts), starts)
        if not self._is_convincing(_best(found)):
            found.append(self._aligner.search(shot, previous, np.eye(3)))
        return _best(found)
