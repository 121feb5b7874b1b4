"""Dense alignment of shots, and the judgement of what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medkernels.mosaic.capture import MAX_ZOOM
from medkernels.mosaic.homography import FREEDOMS, is_plausible, scaling
from medkernels.mosaic.operations import CELLS, LEVELS, TILES, Fit, Operations
from medkernels.mosaic.parameters import MosaicParameters
from medkernels.mosaic.shots import Shot, hue_change, is_foreign, median_colour
from medkernels.mosaic.view import cell_centres

MIN_OVERLAP = 0.2
MAX_DISAGREEMENT = 0.15  # share of tiles that may show something else than the reference does
HUE_CHANGE, LIGHT_CHANGE = 0.08, 0.35  # in logarithms: more than a vignette does between neighbouring views
LASER_HUE = 0.4
TEXTURE_ONLY = 0.3  # what a tile counts for that differs in texture but not in colour
_FULL = range(LEVELS - 1)
_COARSE = range(LEVELS - 1, LEVELS)
# Shifts of up to a third of the view, near enough together for the coarsest level to close the gaps.
_SHIFTS = [scaling(1, x, y) for x, y in 0.77 * cell_centres(7) if np.hypot(x, y) < 0.75]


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
    def holds(self) -> bool:
        return self.margin > 0

    def intruder(self, shot: Shot, changes: np.ndarray) -> np.ndarray | None:
        """If much of a shot shows something else than the reference does: its thumbnail there, and NaN elsewhere.

        Faint tiles correlate poorly at the best of times, so a tile counts in full only if its colour `changes` too,
        and in part if it merely differs far more than the good ones do, as particles make it.
        """
        share, own, other, product = self.fit.tiles.T
        judged = share > 0.3
        count, unlike = int(judged.sum()), judged & (2 * product < 0.35 * (own + other))
        if not unlike.any():
            return None
        difference = (own + other - 2 * product) / np.maximum(share, 0.3)
        retextured = difference > 3 * np.sort(difference[judged])[count // 4]
        changes = changes - median_colour(changes)  # exposure and white balance
        cells = (hue_change(changes) > HUE_CHANGE) | (abs(changes[:, 1]) > LIGHT_CHANGE)
        recoloured = _cells_in_tiles(cells) > 1
        unlike &= _cells_in_tiles(is_foreign(shot.hues - changes, -changes, LASER_HUE)) == 0  # the reference's fault
        if np.maximum(recoloured, TEXTURE_ONLY * retextured)[unlike].sum() <= MAX_DISAGREEMENT * count:
            return None
        return np.where(cells[:, None], shot.log_colours, np.nan)


def _cells_in_tiles(cells: np.ndarray) -> np.ndarray:
    return cells.reshape(TILES, -1, TILES, CELLS // TILES).sum(axis=(1, 3)).ravel()


class Aligner:
    def __init__(self, operations: Operations, parameters: MosaicParameters) -> None:
        self._operations, self._freedoms = operations, FREEDOMS[parameters.model]
        self._min_correlation = parameters.min_correlation

    def refine(self, shot: Shot, references: Sequence[Shot], starts: Sequence[np.ndarray]) -> list[Alignment]:
        """Alignments from starts that are within about a twentieth of the view."""
        return self._align(shot, references, starts, _FULL)

    def search(self, shot: Shot, reference: Shot, around: np.ndarray) -> Alignment:
        """The best alignment within a third of the view of `around`: for views too faint or blurred for SIFT."""
        coarse = self._align(shot, [reference] * len(_SHIFTS), [around @ shift for shift in _SHIFTS], _COARSE)
        starts: list[np.ndarray] = []
        for candidate in sorted(coarse, key=lambda alignment: -alignment.correlation * alignment.overlap**0.5):
            if len(starts) < 3 and all(abs(candidate.matrix - start).max() > 0.05 for start in starts):
                starts.append(candidate.matrix)
        return max(self.refine(shot, [reference] * len(starts), starts), key=lambda alignment: alignment.margin)

    def _align(
        self, shot: Shot, references: Sequence[Shot], starts: Sequence[np.ndarray], levels: range
    ) -> list[Alignment]:
        pyramids = [reference.pyramid for reference in references]
        fits = self._operations.align(shot.pyramid, pyramids, starts, levels, self._freedoms) if starts else []
        return [self._judge(fit, shot.optics.view.area) for fit in fits]

    def _judge(self, fit: Fit, area: float) -> Alignment:
        share, own, other, product = fit.tiles.sum(axis=0).tolist()
        overlap, correlation = share / (area * TILES**2), product / max((own * other) ** 0.5, 1e-3)
        if overlap < MIN_OVERLAP or not is_plausible(fit.matrix, MAX_ZOOM):
            return Alignment(fit, 0.0, overlap, -1.0)
        # Unrelated views correlate by chance in proportion to one over the root of the area compared.
        chance = min(self._min_correlation / overlap**0.5, (1 + self._min_correlation) / 2)
        return Alignment(fit, correlation, overlap, correlation - chance)
