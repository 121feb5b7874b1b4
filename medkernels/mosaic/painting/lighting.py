"""Vignette, exposure and what is left of uneven light, from the thumbnails of keyframes that overlap.

The log of a thumbnail is modelled as scene + vignette + exposure. Comparing two views of one spot cancels the scene.
What the model leaves is shared out among the views, so that slow changes of light blend over a whole view while detail
comes from the one view that saw it best. A view that is dimmer, fainter or farther off than most has less claim.

A *correction* is a (CELLS * CELLS, 4) grid of logarithms: of the gains of red, green and blue, and of the cell's claim.
"""

from dataclasses import dataclass, field

import numpy as np

from medkernels.mosaic.backend import CELLS
from medkernels.mosaic.homography import shape_of, transform
from medkernels.mosaic.map.graph import Graph
from medkernels.mosaic.map.scope import Scope
from medkernels.mosaic.map.systems import solve_blocks
from medkernels.mosaic.view.shots import (
    CELL_CENTRES,
    Shot,
    filtered,
    hue_change,
    median_colour,
    sample_cells,
    vignette_terms,
)

MAX_LOG_GAIN = 1.4
EXPOSURE_LEAK = 0.03  # pulls each exposure towards none, in links' worth, so that errors do not add up along a map
BRIGHTEST_CELL = 232  # leaves room for the detail within a cell
FOREIGN_HUE = 0.2  # change in the log of a ratio of colours that light alone does not explain
GOOD_VIEW = 0.12  # the least claim of a view that is neither dim nor blurred
POOREST = -5.0  # log of a claim, with which a view fills only what no other has seen
RASTER, RASTER_SIGMA = 500, 0.6  # cells: its reach from a map's middle, and the blur of writing and reading it
LIGHT_SIGMA = 2.0  # cells: what changes faster than this, as at a burn, is not light
STEEPEST = 0.5  # change of a logarithm from the middle of a view to its rim: more is the light going out
FLICKER = 0.15  # of a logarithm of contrast or exposure, which costs a view nothing
_MIDDLE = CELLS * (CELLS + 1) // 2
_BASIS = vignette_terms(CELL_CENTRES)
_CENTRALITY = np.maximum(1 - _BASIS[:, 0], 0.01)


@dataclass(frozen=True)
class Lighting:
    """The correction that all frames share, and each keyframe's own, which includes it."""

    common: np.ndarray = field(default_factory=lambda: np.zeros((CELLS * CELLS, 4)))
    keyframes: dict[int, np.ndarray] = field(default_factory=dict)

    def of(self, keyframe: int) -> np.ndarray:
        return self.keyframes.get(keyframe, self.common)

    def is_good(self, keyframe: int) -> bool:
        return bool(self.of(keyframe)[_MIDDLE, 3] > np.log(GOOD_VIEW))

    def matching(self, keyframe: int, matrix: np.ndarray, changes: np.ndarray, contrast: float) -> np.ndarray:
        """The correction that makes a shot as bright as its corrected keyframe, from `Shot.changes_from`."""
        own, correction = self.of(keyframe), self.common.copy()
        cells = (transform(matrix, CELL_CENTRES) * (CELLS / 2) + CELLS / 2).astype(int) @ [1, CELLS]
        there = own[:, 1:2].take(cells, axis=0, mode="clip")  # beyond the keyframe there are no `changes`
        (gain,) = (1 - EXPOSURE_LEAK) * median_colour(there - changes[:, 1:2] - self.common[:, 1:2])
        correction[:, :3] += gain
        correction[:, 3] = max(own[_MIDDLE, 3] + _merit(contrast, own[_MIDDLE, 1] - correction[_MIDDLE, 1]), POOREST)
        return correction


def gain_grid(correction: np.ndarray, shot: Shot) -> np.ndarray:
    """What `PaintingKernels.paint` takes."""
    logs = np.minimum(correction, MAX_LOG_GAIN, dtype=np.float32)
    logs[:, 3] += shot.log_claims
    return np.exp(logs).reshape(CELLS, CELLS, 4)


def _merit(contrast: np.ndarray | float, exposure: np.ndarray | float) -> np.ndarray:
    """The log of the claim of a view whose contrast and exposure are so much above a good one's."""
    return 3 * np.minimum(contrast + FLICKER, 0) + 4 * np.minimum(exposure + FLICKER, 0)


def estimate_lighting(graph: Graph, evens_out: bool) -> Lighting:
    """Without `evens_out` there are only claims."""
    keys = [key for key, keyframe in graph.keyframes.items() if keyframe.is_clean]
    position = {key: index for index, key in enumerate(keys)}
    links = {(position[a], position[b]): link for (a, b), link in graph.links.items() if {a, b} <= position.keys()}
    pairs, matrices = np.array([*links]), np.array([link.matrix for link in links.values()])
    if len(pairs) == 0:
        return Lighting()
    own, other = np.concatenate([pairs, pairs[:, ::-1]]).T
    points = transform(np.concatenate([np.linalg.inv(matrices), matrices]), CELL_CENTRES).astype(np.float32)
    logs = np.array([graph.keyframes[key].shot.log_colours for key in keys])
    values = np.concatenate([logs, np.broadcast_to(_BASIS, (len(keys), *_BASIS.shape))], axis=2, dtype=np.float32)
    differences = values[own] - sample_cells(values.reshape(-1, 5), points, other[:, None])

    seen = (hue_change(differences) < FOREIGN_HUE)[..., None]
    differences = np.where(seen, differences, 0)
    counts = np.maximum(seen.sum(axis=1, dtype=np.float32), 1)
    means = differences.sum(axis=1) / counts
    centred = ((differences - means[:, None]) * seen).reshape(-1, 5)
    products = centred[:, 3:].T @ centred
    falloff = np.linalg.solve(products[:, 3:] + 0.05 * np.eye(2), products[:, :3])
    steps = (means[:, :3] - means[:, 3:] @ falloff).mean(axis=1)
    # Light that is brighter on one side looks like an exposure that follows the camera's travel: prefer the former.
    travel = (seen * (CELL_CENTRES - points)).sum(axis=1) / counts
    steady = travel.T * (abs(steps) < STEEPEST * np.hypot(*travel.T))
    slope = np.linalg.solve(steady @ travel + 0.1 * np.eye(2), steady @ steps)
    shading = _BASIS @ falloff + (CELL_CENTRES @ slope)[:, None]
    exposures = _exposures(own, other, steps - travel @ slope, counts[:, 0] / CELLS**2, len(keys))

    gains = -shading - exposures[:, None, None]
    contrasts = np.array([link.contrast for link in links.values()])
    contrasts = _exposures(own, other, np.append(-contrasts, contrasts), counts[:, 0] / CELLS**2, len(keys))
    # A view is not dim for showing dark tissue, nor because automatic exposure has met a bright cord.
    brightness = np.array([graph.keyframes[key].shot.brightness for key in keys])
    contrasts, *lights = (each - np.percentile(each, 75) for each in (contrasts, exposures, brightness))
    merits = _merit(contrasts, np.maximum(*lights))
    claims = np.maximum(merits[:, None] + _resolutions(graph, keys), POOREST)
    numbers, places = np.array([graph.maps[key] for key in keys]), graph.warps_of(keys).forward(CELL_CENTRES)
    for number in np.unique(numbers):
        its, width = numbers == number, 2 / CELLS * np.exp(graph.scopes.get(number, Scope()).log_zoom)
        gains[its] += _towards_all(places[its] / width, (logs + gains)[its], _CENTRALITY * np.exp(claims[its]))

    corrected = (logs + gains).max(axis=2)
    corrected = corrected[np.isfinite(corrected)]
    level = min(0, np.log(BRIGHTEST_CELL) - np.percentile(corrected, 98)) if len(corrected) else 0
    common = np.column_stack([evens_out * (level - shading), np.zeros(CELLS**2)])
    return Lighting(common, dict(zip(keys, np.dstack([evens_out * (gains + level), claims]), strict=True)))


def _resolutions(graph: Graph, keys: list[int]) -> np.ndarray:
    """The log of each cell's resolution, where that is less than its map's usual one."""
    poses, usual = graph.stacked(keys), [graph.scopes.get(graph.maps[key], Scope()).log_zoom for key in keys]
    depths = np.maximum(poses[:, 2, :2] @ CELL_CENTRES.T + 1, 0.1)
    return np.minimum((usual - shape_of(poses)[:, 3])[:, None] + 1.5 * np.log(depths), 0)


def _towards_all(places: np.ndarray, logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What slowly takes each view's cells to the mean of all that see them. `places` are on the map, in cells."""
    is_known = np.isfinite(logs[..., :1])
    logs, weights = np.where(is_known, logs, 0), weights[..., None] * is_known
    places = np.clip(places - np.median(places, axis=(0, 1)), -RASTER, RASTER)
    places = (places - places.min(axis=(0, 1))).reshape(-1, 2)
    corners, width = places.astype(int), int(places[:, 0].max()) + 2
    (x, y), index = (places - corners).T, corners @ [1, width]
    shares = np.array([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y])
    at = index + np.array([[0], [1], [width], [width + 1]])

    def pooled(values: np.ndarray) -> np.ndarray:
        return (np.bincount(at.ravel(), (shares * values).ravel()).take(at) * shares).sum(axis=0)

    def smoothed(sums: np.ndarray) -> np.ndarray:
        return sums[..., :3] / (sums[..., 3:] + 1e-9)

    own = np.concatenate([logs * weights, weights], axis=2)
    together = smoothed(np.column_stack([pooled(each) for each in own.reshape(-1, 4).T]).reshape(own.shape))
    # Each view is blurred as the raster blurs it, so that one which is alone stays as it is.
    left = (together - smoothed(_blurred(own, RASTER_SIGMA))) * is_known
    return smoothed(_blurred(np.concatenate([left, is_known], axis=2), LIGHT_SIGMA))


def _blurred(grids: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(CELLS), np.arange(CELLS)) / sigma) ** 2)
    return filtered(grids.reshape(len(grids), CELLS, CELLS, -1), weights).reshape(grids.shape)


def _exposures(own: np.ndarray, other: np.ndarray, steps: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Log exposures whose differences best match `steps`. Each pair is given in both directions."""
    totals = np.bincount(own, weights, count) + np.bincount(other, weights, count)
    pull = np.bincount(own, weights * steps, count) - np.bincount(other, weights * steps, count)
    diagonal, between = (totals + 2 * EXPOSURE_LEAK)[:, None, None], -weights[:, None, None]
    return solve_blocks(diagonal, own, other, between, pull[:, None])[:, 0]
