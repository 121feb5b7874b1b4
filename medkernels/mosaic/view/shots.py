"""A frame prepared for dense alignment."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from medkernels.mosaic.backend import CELLS, Array, Backend, Optics
from medkernels.mosaic.homography import transform
from medkernels.mosaic.view.geometry import SIDE, cell_centres

CELL_CENTRES = cell_centres(CELLS)
NO_CLAIM, HALO_CLAIM = -20.0, -1.0  # logarithms
_SIDES = abs(np.subtract.outer(np.arange(CELLS), np.arange(CELLS))) <= 1
_NOTHING = np.zeros((CELLS, CELLS), bool)


@dataclass(frozen=True)
class Shot:
    optics: Optics
    picture: Array
    pyramid: Array
    colours: np.ndarray  # (CELLS * CELLS, 3): a thumbnail, as log(1 + mean colour); NaN outside the field
    veil: np.ndarray | None = None  # its cells that are not tissue

    @cached_property
    def hidden(self) -> np.ndarray:
        return hidden_by(self.veil)

    @cached_property
    def log_colours(self) -> np.ndarray:
        """The thumbnail of the tissue alone, clear of any halo or shadow."""
        if self.veil is None:
            return self.colours
        return np.where(grown(self.hidden).reshape(-1, 1), np.nan, self.colours)

    @cached_property
    def veiled_share(self) -> float:
        return 0.0 if self.veil is None else float(self.veil.sum() / np.isfinite(self.colours[:, 0]).sum())

    @cached_property
    def hidden_share(self) -> float:
        return 0.0 if self.veil is None else float(self.hidden.ravel()[np.isfinite(self.colours[:, 0])].mean())

    @cached_property
    def log_claims(self) -> np.ndarray | float:
        """Of each cell: none under a veil, and little beside it."""
        if self.veil is None:
            return 0.0
        veil = self.veil.reshape(CELLS, CELLS)
        is_touched = _SIDES @ veil | veil @ _SIDES  # a round spot seldom reaches the cells at its corners
        return np.where(is_touched, NO_CLAIM, HALO_CLAIM * grown(self.hidden)).ravel()

    @property
    def is_blank(self) -> bool:
        """Dark, or of one colour."""
        red, green, blue = self.colours.T
        brightness = np.expm1(np.maximum(np.maximum(red, green), blue)[np.isfinite(red)])
        if len(brightness) < 2 or brightness.max() < 8:
            return True
        # A deviation under 0.5, written out because `std` takes several times as long on so few values.
        brightness -= brightness.sum() / len(brightness)
        return bool(brightness @ brightness < 0.25 * len(brightness))

    @cached_property
    def brightness(self) -> float:
        return float(median_colour(self.colours).max())

    @cached_property
    def hues(self) -> np.ndarray:
        """The thumbnail less its median colour."""
        return self.log_colours - median_colour(self.log_colours)

    def changes_from(self, reference: "Shot", matrix: np.ndarray) -> np.ndarray:
        """This thumbnail less the reference's at the same spots."""
        return self.log_colours - sample_cells(reference.log_colours, transform(matrix, CELL_CENTRES))


def grown(cells: np.ndarray, steps: int = 1) -> np.ndarray:
    """Square grids, with so many more cells set all round."""
    cells = cells if steps == 1 else grown(cells, steps - 1)
    tall = cells.copy()
    tall[..., 1:, :] |= cells[..., :-1, :]
    tall[..., :-1, :] |= cells[..., 1:, :]
    wide = tall.copy()
    wide[..., 1:] |= tall[..., :-1]
    wide[..., :-1] |= tall[..., 1:]
    return wide


def joined(cells: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Those cells of square grids that are seeds, or lead to one."""
    found = cells & seeds
    while ((more := grown(found) & cells) != found).any():
        found = more
    return found


def hidden_by(veil: np.ndarray | None) -> np.ndarray:
    """(CELLS, CELLS): the foreign cells, and those beside them, in which their edges lie."""
    return _NOTHING if veil is None else grown(veil.reshape(CELLS, CELLS))


def vignette_terms(points: np.ndarray) -> np.ndarray:
    """At (n, 2) view coordinates, two terms whose sum follows the logarithm of any scope's vignette."""
    squares = (points**2).sum(axis=1)
    return np.stack([squares, np.minimum(squares, 1.2) ** 2], axis=1)


def median_colour(cells: np.ndarray) -> np.ndarray:
    known = cells.compress(np.isfinite(cells[:, 0]), axis=0)
    known.sort(axis=0)
    return known[len(known) // 2] if len(known) else np.zeros(cells.shape[1])


def hue_change(changes: np.ndarray) -> np.ndarray:
    """How unequally the logs of red, green and blue have changed."""
    return np.maximum(abs(changes[..., 0] - changes[..., 1]), abs(changes[..., 2] - changes[..., 1]))


def is_foreign(hues: np.ndarray, changes: np.ndarray, threshold: float) -> np.ndarray:
    """Where two views differ in hue, the intruder is in the one that stands out more from the rest of the view."""
    return (hue_change(changes) > threshold) & (hue_change(hues) > hue_change(hues - changes))


def sample_cells(grids: np.ndarray, points: np.ndarray, which: np.ndarray | int = 0) -> np.ndarray:
    """Bilinear values, NaN outside, at (..., 2) view coordinates in grid `which` of those that lie row after row."""
    at = (points * (CELLS / 2) + (CELLS - 1) / 2).astype(np.float32)
    corner = np.minimum(np.maximum(at, 0), CELLS - 2).astype(int)
    offset = np.subtract(at, corner, dtype=np.float32)
    offset[abs(offset - 0.5) > 0.5] = np.nan
    x, y, index = offset[..., :1], offset[..., 1:], corner[..., 0] + CELLS * (corner[..., 1] + CELLS * which)
    a, b, c, d = (grids.take(index + step, axis=0) for step in (0, 1, CELLS, CELLS + 1))
    top = a + x * (b - a)
    return top + y * (c + x * (d - c) - top)


def filtered(grids: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(..., rows, columns, channels) grids, with a matrix of weights applied along their rows and their columns."""
    *views, rows, columns, channels = grids.shape
    return weights @ (weights @ grids.reshape(*views, rows, -1)).reshape(*views, -1, columns, channels)


def take_shot(backend: Backend, picture: Array, optics: Optics, veil: np.ndarray | None = None) -> Shot:
    pyramid, sums = backend.frames.condition(picture, optics, hidden_by(veil))
    sums = sums.reshape(-1, 4)
    counts = np.where(sums[:, 3:] > 0.3 * (SIDE // CELLS) ** 2, sums[:, 3:], np.nan)
    return Shot(optics, picture, pyramid, np.log1p(sums[:, :3] / counts), veil)
