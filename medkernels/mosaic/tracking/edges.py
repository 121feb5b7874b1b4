"""Finds the edge of a body that looks just like the tissue: a run of tiles whose detail moves against the scene.

Left in, so strong an edge would draw the alignment along with it.
"""

import numpy as np

from medkernels.mosaic.backend import CELLS, TILES, Backend
from medkernels.mosaic.view.shots import Shot, joined

UNLIKE, ALIKE = 0.5, 0.7  # a tile's correlation
STRONG = 4.0  # times the usual difference of tiles
BEGINS, GOES_ON = 4, 2  # tiles in a run; particles spoil fewer
_LEVEL = range(1, 2)  # fine enough to show a few pixels of motion, and nearly free of noise


def unlike_run(tiles: np.ndarray, least: int = BEGINS) -> np.ndarray | None:
    """Those of a `Fit`'s tiles that differ strongly, and lie together with enough others."""
    compared, own, other, product = tiles.T
    judged = compared > 0.3
    if np.count_nonzero(unlike := judged & (2 * product < UNLIKE * (own + other))) < least:
        return None
    difference = (own + other - 2 * product) / np.maximum(compared, 0.3)
    unlike &= difference > STRONG * np.sort(difference[judged])[np.count_nonzero(judged) // 3]
    if np.count_nonzero(unlike) < least:
        return None
    runs = joined(unlike.reshape(TILES, TILES), np.eye(TILES**2, dtype=bool)[unlike].reshape(-1, TILES, TILES))
    found = runs[runs.sum(axis=(1, 2)) >= least].any(axis=0)
    return found if found.any() else None


class Edges:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._last: Shot | None = None
        self._tiles: np.ndarray | None = None

    @property
    def cells(self) -> np.ndarray | None:
        """Of the last frame's thumbnail: the edge, and what it has swept over and has yet to move with the scene."""
        if self._tiles is None:
            return None
        return self._tiles.repeat(CELLS // TILES, axis=0).repeat(CELLS // TILES, axis=1).ravel()

    def look(self, shot: Shot, step: np.ndarray | None, tiles: np.ndarray | None) -> None:
        """Take each shot without these cells hidden, its step to the last, and its tiles against a keyframe."""
        last, swept, self._last, self._tiles = self._last, self._tiles, shot, None
        if last is None or step is None or tiles is None or (swept is None and unlike_run(tiles) is None):
            return
        (fit,) = self._backend.alignment.align(shot.pyramid, [last.pyramid], [step], _LEVEL, 0)
        self._tiles = unlike_run(fit.tiles, BEGINS if swept is None else GOES_ON)
        if self._tiles is not None and swept is not None:
            _, own, other, product = fit.tiles.T.reshape(4, TILES, TILES)
            self._tiles = joined(self._tiles | swept & (2 * product <= ALIKE * (own + other)), self._tiles)
