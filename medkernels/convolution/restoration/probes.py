"""What is estimated on the host from a few thousand voxels: the noise, and how alike the time points are."""

import math
from typing import Any

import numpy as np

from medkernels.convolution.backend import Workspace
from medkernels.convolution.restoration.lattice import Lattice
from medkernels.convolution.restoration.spline import Problem
from medkernels.convolution.samples import probe_step

TILE, TILES = 8, 2048
# Anatomy only adds to a tile's roughness, so noise is read from the smoother tiles.
SMOOTH_TILES = 0.2
# Cosines of these summed orders and above. Scanners blur their noise, which leaves it little of the highest ones.
ALL_NOISE_FROM, FINE_NOISE_FROM, WHITE_NOISE_FROM = 3, 7, 10
# Between these ratios of the highest band to the one before, a spectrum goes from falling to level.
FALLING, LEVEL = 0.7, 0.85
# Filled voxels bend the spectrum, so between these shares of known ones its shape comes to be believed.
KNOWN_FOR_SPECTRUM = 0.75, 0.9
# Tiles in this lowest share of the range are air, whose noise is clipped or rectified.
BACKGROUND = 0.1
MIN_FOREGROUND = 0.1
CLIPPED_SHARE = 0.25
PAIRS, MIN_PAIRS = 16384, 16
# In voxels. A shorter step would tie the time points so tightly that nothing spreads in space.
SHORTEST_TIME_STEP, LONGEST_TIME_STEP = 0.25, 8.0


def noise(space: Workspace, problem: Problem, image: Any, trust: Any) -> np.ndarray:
    """Each channel's standard deviation. `image` has no holes or impulses, and `trust` is 0 where they were."""
    tiles = _Tiles(space, problem.lattice, trust)
    if not tiles.weights.any():
        return np.zeros(len(image))
    values = tiles.of(image)
    whole, fine, white = (
        tiles.roughness(values, order) for order in (ALL_NOISE_FROM, FINE_NOISE_FROM, WHITE_NOISE_FROM)
    )
    white = np.minimum(white, whole)
    # Where impulses are the main fault, a grain that spans voxels is taken to be the image's own.
    removed = (values - tiles.of(problem.given)) * (tiles.of(problem.trust) > 0)
    if (removed**2).mean() > (whole**2).mean():
        return white
    # A spectrum that ends level stands on white noise, and what rises above that is anatomy.
    levelness = np.interp(np.divide(white, fine, out=np.ones(len(fine)), where=fine > 0), (FALLING, LEVEL), (0, 1))
    levelness *= np.interp((tiles.weights[tiles.telling(values[0])] > 0).mean(), KNOWN_FOR_SPECTRUM, (0, 1))
    return whole + levelness * (white - whole)


class _Tiles:
    """Small squares spread evenly over the slices."""

    def __init__(self, space: Workspace, lattice: Lattice, trust: Any) -> None:
        sides = np.minimum(lattice.shape, (1, 1, TILE, TILE))
        sides[np.isinf(lattice.lengths)] = 1
        starts = np.ravel_multi_index(_spread(tuple(lattice.shape - sides + 1), TILES), lattice.shape)
        offsets = np.arange(sides[2])[:, None] * lattice.shape[3] + np.arange(sides[3])
        self._space, self._indices = space, starts[:, None, None] + offsets
        self.weights = self.of(trust)[0]

    def of(self, array: Any) -> np.ndarray:
        """Indexed [channel, tile, y, x]."""
        return self._space.gather(array, self._indices.ravel()).reshape(-1, *self._indices.shape).astype(np.float64)

    def telling(self, tiles: np.ndarray) -> np.ndarray:
        """The numbers of one channel's tiles that lie in the anatomy, and are not unusually empty."""
        totals = self.weights.sum(axis=(1, 2))
        used = np.flatnonzero(totals)
        used = used[_foreground(tiles[used], self.weights[used] > 0)]
        return used[totals[used] >= np.median(totals[used]) / 2]

    def roughness(self, channels: np.ndarray, lowest_order: int) -> np.ndarray:
        """The standard deviation of the white noise that would give the trusted voxels as much of these cosines."""
        totals = self.weights.sum(axis=(1, 2))
        orders = np.add.outer(*map(np.arange, self.weights.shape[1:]))
        band = orders >= max(math.ceil(lowest_order * orders.max() / (2 * TILE - 2)), 1)
        if not band.any():
            return np.zeros(len(channels))
        known, sigmas, (down, across) = self.weights > 0, [], map(_cosines, band.shape)
        for tiles in channels:
            used = self.telling(tiles)
            rough = down.T @ (down @ tiles[used] @ across.T * band) @ across
            energy = (self.weights[used] * rough**2).sum(axis=(1, 2)) / totals[used]
            # What that quantile would be under white noise of variance 1 (Wilson and Hilferty).
            freedom = 2 / (9 * max(band.sum() * known[used].mean(), 2))
            expected = band.mean() * (1 - freedom - 0.8416 * math.sqrt(freedom)) ** 3
            sigmas.append(math.sqrt(np.quantile(energy, SMOOTH_TILES) / expected))
        return np.array(sigmas)


def time_step(space: Workspace, lattice: Lattice, given: Any, trust: Any) -> float:
    """The distance in space over which trusted voxels differ as much as they do from one time point to the next."""
    finest = min((axis for axis in lattice.axes if axis), key=lattice.spacing.__getitem__, default=None)
    if finest is None:
        return 1.0
    squares = []
    for step in np.eye(4, dtype=int)[[0, finest]]:
        first = np.array(_spread(tuple(lattice.shape - step), PAIRS))
        ends = [np.ravel_multi_index(tuple(end), lattice.shape) for end in (first, first + step[:, None])]
        weights = space.gather(trust, ends[0])[0] * space.gather(trust, ends[1])[0]
        if np.count_nonzero(weights) < MIN_PAIRS:
            return lattice.spacing[finest]
        differences = space.gather(given, ends[0]).astype(np.float64) - space.gather(given, ends[1])
        squares.append(np.average((differences**2).sum(axis=0), weights=weights))
    ratio = squares[0] / squares[1] if squares[1] else LONGEST_TIME_STEP
    return lattice.spacing[finest] * float(np.clip(ratio, SHORTEST_TIME_STEP, LONGEST_TIME_STEP))


def _cosines(side: int) -> np.ndarray:
    """The orthonormal cosine transform. Importing SciPy's would take ten times as long as a GPU takes to denoise."""
    rows = np.cos(np.outer(np.arange(side), np.arange(side) + 0.5) * np.pi / side)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _spread(shape: tuple[int, ...], count: int) -> tuple[np.ndarray, ...]:
    size = math.prod(map(int, shape))
    return np.unravel_index(np.arange(min(count, size), dtype=np.int64) * probe_step(size) % size, shape)


def _foreground(tiles: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which tiles hold no padding, saturation or air, as long as enough do."""
    means, chosen = tiles.mean(axis=(1, 2)), np.ones(len(tiles), bool)
    clipped = (known & np.isin(tiles, (tiles[known].min(), tiles[known].max()))).sum(axis=(1, 2))
    if (unpadded := clipped < CLIPPED_SHARE * known.sum(axis=(1, 2))).any():
        low, high = np.quantile(means[unpadded], (0.01, 0.99))
        bright = unpadded & (means >= low + BACKGROUND * (high - low))
        chosen = bright if bright.sum() >= MIN_FOREGROUND * unpadded.sum() else unpadded
    return chosen
