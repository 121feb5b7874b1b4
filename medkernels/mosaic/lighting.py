"""Vignette, exposure and what is left of uneven light, from the thumbnails of keyframes that overlap.

The log of a thumbnail is modelled as scene + vignette + exposure. Comparing two views of one spot cancels the scene.
What the model leaves is shared out among the views, so that slow changes of light blend over a whole view while detail
comes from the one view that saw it best.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage, sparse

from medkernels.mosaic.adjustment import solve_symmetric
from medkernels.mosaic.graph import Graph
from medkernels.mosaic.homography import transform
from medkernels.mosaic.operations import CELLS
from medkernels.mosaic.shots import Shot
from medkernels.mosaic.view import cell_centres

MAX_LOG_GAIN = 1.4
EXPOSURE_LEAK = 0.03  # pulls each exposure towards none, in links' worth, so that errors do not add up along a map
_CENTRES = cell_centres(CELLS)
_RADII2 = (_CENTRES**2).sum(axis=1)
_BASIS = np.stack([_RADII2, np.minimum(_RADII2, 1.2) ** 2], axis=1)


@dataclass(frozen=True)
class Lighting:
    """Logarithms of gains, as (CELLS * CELLS, 3) grids."""

    unvignette: np.ndarray = field(default_factory=lambda: np.zeros((CELLS * CELLS, 3)))
    keyframes: dict[int, np.ndarray] = field(default_factory=dict)

    def of(self, keyframe: int) -> np.ndarray:
        return self.keyframes.get(keyframe, self.unvignette)

    def matching(self, shot: Shot, reference: Shot, reference_gains: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """The gains that make a shot as bright as its corrected reference."""
        cells = np.rint((transform(matrix, _CENTRES) + 1) * CELLS / 2 - 0.5)
        inside = np.flatnonzero((abs(cells - (CELLS - 1) / 2) < CELLS / 2).all(axis=1))
        there = (cells[inside] @ (1, CELLS)).astype(int)
        ratios = np.log((reference.colours[there, 1] + 1) / (shot.colours[inside, 1] + 1))
        differences = ratios + reference_gains[there, 1] - self.unvignette[inside, 1]
        differences = differences[np.isfinite(differences)]
        return self.unvignette + (1 - EXPOSURE_LEAK) * differences.sum() / max(len(differences), 1)


def gain_grid(log_gains: np.ndarray) -> np.ndarray:
    """What `Operations.paint` takes."""
    gains = np.exp(log_gains.clip(-MAX_LOG_GAIN, MAX_LOG_GAIN), dtype=np.float32)
    return gains.reshape(*log_gains.shape[:-2], CELLS, CELLS, 3)


def estimate_lighting(graph: Graph) -> Lighting:
    keys = [key for key, keyframe in graph.keyframes.items() if keyframe.doubts is None]
    position = {key: index for index, key in enumerate(keys)}
    pairs = np.array([(position[a], position[b]) for a, b in graph.links if a in position and b in position])
    if len(pairs) == 0:
        return Lighting()
    own, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    poses = graph.stacked(keys)
    points = transform(np.linalg.inv(poses[other]) @ poses[own], _CENTRES)
    logs = np.log(np.array([graph.keyframes[key].shot.colours for key in keys], np.float32) + 1)
    basis = np.broadcast_to(_BASIS.astype(np.float32), (len(keys), *_BASIS.shape))
    values = np.concatenate([logs, basis], axis=2)
    differences = values[own] - _sample(values, other, points)
    seen = np.isfinite(differences[..., :1])
    differences = np.where(seen, differences, 0)

    counts = np.maximum(seen.sum(axis=1), 1)
    means = differences.sum(axis=1) / counts
    centred = ((differences - means[:, None]) * seen).reshape(-1, values.shape[2])
    products = (centred[:, 3:].T @ centred).astype(float)
    falloff = np.linalg.solve(products[:, 3:] + 0.05 * np.eye(2), products[:, :3])

    steps = (means[:, :3] - means[:, 3:] @ falloff).mean(axis=1)
    exposures = _exposures(own, other, steps, counts[:, 0] / CELLS**2, len(keys))
    left = differences[..., :3] - differences[..., 3:] @ falloff - (exposures[own] - exposures[other])[:, None, None]
    weights = seen * np.maximum(1 - (points**2).sum(axis=2, keepdims=True), 0)
    gather = sparse.csr_array((np.ones(len(own)), (own, np.arange(len(own)))), shape=(len(keys), len(own)))
    sums, totals = (gather @ part.reshape(len(own), -1) for part in (weights * left, weights))
    totals = totals + np.isfinite(logs[..., 0]) * np.maximum(1 - _RADII2, 0.01)  # a view agrees with itself
    sums, totals = (
        ndimage.gaussian_filter(part.reshape(len(keys), CELLS, CELLS, -1), (0, 1, 1, 0)) for part in (sums, totals)
    )
    unvignette = -_BASIS @ falloff
    gains = unvignette - exposures[:, None, None] - (sums / (totals + 1e-6)).reshape(len(keys), -1, 3)
    return Lighting(unvignette, dict(zip(keys, gains, strict=True)))


def _sample(grids: np.ndarray, which: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Bilinear values of `grids[which]` at (len(which), n, 2) view coordinates; NaN outside."""
    at = ((points + 1) * CELLS / 2 - 0.5).astype(np.float32)
    corner = np.floor(at.clip(0, CELLS - 2))
    x, y = np.split(at - corner, 2, axis=2)
    index = (corner[..., 0] + CELLS * corner[..., 1]).astype(int) + CELLS**2 * which[:, None]
    a, b, c, d = (grids.reshape(-1, grids.shape[2]).take(index + step, axis=0) for step in (0, 1, CELLS, CELLS + 1))
    top, bottom = a + x * (b - a), c + x * (d - c)
    return np.where((abs(x - 0.5) <= 0.5) & (abs(y - 0.5) <= 0.5), top + y * (bottom - top), np.nan)


def _exposures(own: np.ndarray, other: np.ndarray, steps: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Log exposures whose differences best match `steps`. Each pair is given in both directions."""
    between = sparse.coo_array((weights, (own, other)), shape=(count, count))
    system = sparse.diags_array(np.bincount(own, weights, count) + EXPOSURE_LEAK) - between
    pull = np.bincount(own, weights * steps, count) - np.bincount(other, weights * steps, count)
    return solve_symmetric(system, pull / 2)
