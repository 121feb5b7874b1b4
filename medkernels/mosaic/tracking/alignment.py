"""Dense alignment of shots, and the judgement of what it finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from medkernels.mosaic.backend import LEVELS, TILES, Backend, Fit
from medkernels.mosaic.homography import FREEDOMS, is_plausible, normalised, scaling, transform
from medkernels.mosaic.map.links import Link
from medkernels.mosaic.parameters import MosaicParameters
from medkernels.mosaic.tracking.detector import MAX_ZOOM
from medkernels.mosaic.view.geometry import cell_centres
from medkernels.mosaic.view.shots import Shot

MIN_OVERLAP = 0.2
SLIVER = 0.1  # of a view: the least overlap that says anything
DETAIL = 0.6  # a pyramid's mean square where it shows a vessel; bare tissue and noise make about half of that
_FULL = range(LEVELS - 1)
NUDGE = 0.12  # in view coordinates
_MIDDLE = range(1, LEVELS - 1)
_ROUGH = range(LEVELS - 2, LEVELS - 1)
_COARSE = range(LEVELS - 1, LEVELS)
# Shifts of up to half of the view, near enough together for the coarsest level to close the gaps.
_SHIFTS = [scaling(1, x, y) for x, y in 1.08 * cell_centres(9) if np.hypot(x, y) < 1]


@dataclass(frozen=True)
class Alignment:
    """A fit of a shot to a reference."""

    fit: Fit
    correlation: float
    overlap: float  # share of the shot's field of view that could be compared
    margin: float  # over the least correlation that is believed; negative if the fit is not

    @property
    def matrix(self) -> np.ndarray:
        return self.fit.matrix

    @property
    def contrast(self) -> float:
        """The log of the shot's fine contrast over the reference's."""
        _, own, other, _ = self.fit.tiles.sum(axis=0).tolist()
        return math.log((own + 1e-3) / (other + 1e-3)) / 2

    @property
    def holds(self) -> bool:
        return self.margin > 0


def _shift(start: np.ndarray, found: np.ndarray) -> float:
    """Between two matrices, halfway to the reference's centre, where the views overlap."""
    middle = normalised(np.linalg.inv(start))[None, :2, 2] / 2
    return float(np.linalg.norm(transform(found, middle) - transform(start, middle)))


class Aligner:
    def __init__(self, backend: Backend, parameters: MosaicParameters) -> None:
        self._backend, self._freedoms = backend, FREEDOMS[parameters.model]
        self._min_correlation = parameters.min_correlation

    def refine(self, shot: Shot, references: Sequence[Shot], starts: Sequence[np.ndarray]) -> list[Alignment]:
        """Alignments from starts that are within about a twentieth of the view."""
        return self._align(shot, references, starts, _FULL)

    def nudge(self, shot: Shot, references: Sequence[Shot], starts: Sequence[np.ndarray]) -> list[Alignment]:
        """Alignments from starts that are trusted. A sliver of overlap will do, and fine detail need not agree."""
        found = self._align(shot, references, starts, _MIDDLE, MIN_OVERLAP / 3)
        pairs = zip(starts, found, strict=True)
        return [each if _shift(start, each.matrix) < NUDGE else replace(each, margin=-1.0) for start, each in pairs]

    def search(self, shot: Shot, reference: Shot, around: np.ndarray, least: float = MIN_OVERLAP) -> Alignment:
        """The best alignment within half a view of `around`: for views too faint or blurred for SIFT."""
        coarse = self._align(shot, [reference] * len(_SHIFTS), [around @ shift for shift in _SHIFTS], _COARSE, least)
        starts: list[np.ndarray] = []
        for candidate in sorted(coarse, key=lambda alignment: -alignment.correlation * alignment.overlap**0.5):
            if len(starts) < 3 and all(abs(candidate.matrix - start).max() > 0.05 for start in starts):
                starts.append(candidate.matrix)
        return max(
            self._align(shot, [reference] * len(starts), starts, _FULL, least), key=lambda alignment: alignment.margin
        )

    def confirms(self, shot: Shot, references: Sequence[Shot], starts: Sequence[np.ndarray], within: float) -> bool:
        """Whether any reference is coarsely like the shot near its start, or shows too little to tell."""
        found = self._align(shot, references, starts, _ROUGH)
        return any(
            each.holds and _shift(start, each.matrix) < within for start, each in zip(starts, found, strict=True)
        )

    def likeness(self, shot: Shot, references: Sequence[Shot], starts: Sequence[np.ndarray]) -> list[float]:
        """The correlation near each start; NaN where the views share too little, or one shows no detail there."""
        found = []
        for each in self._align(shot, references, starts, _MIDDLE):
            share, own, other, product = each.fit.tiles.sum(axis=0).tolist()
            is_telling = each.overlap > SLIVER and min(own, other) > DETAIL * share
            found.append(product / (own * other) ** 0.5 if is_telling else math.nan)
        return found

    def links(self, shot: Shot, references: Sequence[Shot], alignments: Sequence[Alignment]) -> list[Link]:
        """Each alignment, measured tile by tile."""
        pyramids, matrices = [each.pyramid for each in references], [each.matrix for each in alignments]
        found = self._backend.alignment.match(shot.pyramid, pyramids, matrices) if matrices else ()
        return [Link.measured(each.matrix, tiles, each.contrast) for each, tiles in zip(alignments, found, strict=True)]

    def _align(
        self,
        shot: Shot,
        references: Sequence[Shot],
        starts: Sequence[np.ndarray],
        levels: range,
        least: float = MIN_OVERLAP,
    ) -> list[Alignment]:
        pyramids = [reference.pyramid for reference in references]
        fits = self._backend.alignment.align(shot.pyramid, pyramids, starts, levels, self._freedoms) if starts else []
        # What a veil hides, with its margin, cannot overlap.
        shares = [max(1 - 1.5 * max(shot.veiled_share, each.veiled_share), 1 / 3) for each in references]
        return [self._judge(fit, shot.optics.view.area, least * share) for fit, share in zip(fits, shares, strict=True)]

    def _judge(self, fit: Fit, area: float, least: float) -> Alignment:
        share, own, other, product = fit.tiles.sum(axis=0).tolist()
        overlap, correlation = share / (area * TILES**2), product / max((own * other) ** 0.5, 1e-3)
        if overlap < least or not is_plausible(fit.matrix, MAX_ZOOM):
            return Alignment(fit, 0.0, overlap, -1.0)
        # Unrelated views correlate by chance in proportion to one over the root of the area compared.
        chance = min(self._min_correlation / overlap**0.5, (1 + self._min_correlation) / 2)
        return Alignment(fit, correlation, overlap, correlation - chance)
