"""Finds the edge of a body that looks just like the tissue: a run of tiles whose detail moves against the scene.

Left in, so strong an edge would draw the alignment along with it.
"""

import numpy as np

from medkernels.mosaic.backend import CELLS, TILES, Backend
from medkernels.mosaic.view.shots import Shot, joined

JUDGED = 0.3  # of a tile must have been compared
UNLIKE, ALIKE = 0.5, 0.7  # a tile's correlation
QUIETEST = 0.003  # the least usual difference, which only video without noise is under
STRONG = 4.0  # times the usual difference of tiles
# Tiles in a run, and how many times the usual difference most of them have. In real video, debris reaches 15.
BEGINS, GOES_ON, HINTS = (4, 24.0), (2, 12.0), (4, 14.0)
_LEVEL = range(1, 2)  # fine enough to show a few pixels of motion, and nearly free of noise


def _differences(tiles: np.ndarray) -> tuple[np.ndarray, float]:
    """Of each of a `Fit`'s tiles, or zero if too little of it was compared; and the usual one."""
    compared, own, other, product = tiles.T
    differences = (own + other - 2 * product) * (compared > JUDGED) / np.maximum(compared, JUDGED)
    return differences, max(float(np.sort(differences)[-(2 * np.count_nonzero(compared > JUDGED) // 3)]), QUIETEST)


def _correlations(tiles: np.ndarray) -> np.ndarray:
    return 2 * tiles[:, 3] / (tiles[:, 1] + tiles[:, 2] + 1e-9)


def unlike_run(tiles: np.ndarray, bar: tuple[int, float] = HINTS, usual: float | None = None) -> np.ndarray | None:
    """The tiles that differ strongly, and lie together with enough others."""
    unlike, (least, strength) = (tiles[:, 0] > JUDGED) & (_correlations(tiles) < UNLIKE), bar
    if np.count_nonzero(unlike) < least:
        return None
    difference, own_usual = _differences(tiles)
    usual = usual or own_usual
    unlike, is_glaring = unlike & (difference > STRONG * usual), unlike & (difference > strength * usual)
    if 2 * np.count_nonzero(is_glaring) < least:
        return None
    runs = joined(unlike.reshape(TILES, TILES), np.eye(TILES**2, dtype=bool)[unlike].reshape(-1, TILES, TILES))
    counts, glaring = (each.sum(axis=(1, 2)) for each in (runs, runs & is_glaring.reshape(TILES, TILES)))
    found = runs[(counts >= least) & (2 * glaring >= counts)].any(axis=0)
    return found if found.any() else None


class Edges:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._last: Shot | None = None
        self._usual = 0.0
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
        if swept is None:  # later, a wide body would make its own difference the usual one
            self._tiles, self._usual = unlike_run(fit.tiles, BEGINS), _differences(fit.tiles)[1]
        elif (run := unlike_run(fit.tiles, GOES_ON, self._usual)) is not None:
            self._tiles = joined(run | swept & (_correlations(fit.tiles) < ALIKE).reshape(TILES, TILES), run)
