"""Global adjustment: the keyframes' warps that agree best with all links.

Links only say that two views show the same tissue, which any smooth distortion of the whole map leaves true. What
makes the map a flattening at an even scale is that each warp must be one that a camera could give; see `scope`.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from medkernels.mosaic.homography import jacobians, motion, normalised, shape_of, similarity_of, transform
from medkernels.mosaic.map.graph import Graph
from medkernels.mosaic.map.scope import USUAL, Scope, expectations
from medkernels.mosaic.map.systems import solve_blocks, sums_by
from medkernels.mosaic.view.geometry import cell_centres
from medkernels.mosaic.warps import BENDS, MOTIONS, TERMS, Warp, bend_of, monomials
from medkernels.progress import Progress

HELD, PINNED, WEAKEST = 3, 1e9, 1e-3  # one keyframe's shift and roll are held; the stiffness of those, and of all else
# What a cubic leaves unexplained, in usual bends. All of a keyframe's links share that error, so it counts severalfold;
# were it left out, the map would be distorted into whatever shape hides it best.
SLACK = 6.0
WILDEST = (0.3, 0.85)  # stretch and tilt
YOUNG = 12  # keyframes: so small a map has yet to find its tilt
ADJUSTED = 3.0  # usual bends by which the shape of a keyframe is still in doubt, once an older map has been adjusted
LONGEST_STEP = 0.3  # of any stretch or tilt: the errors are far from linear beyond it
OUTLIER_SHIFT = 0.03  # in view coordinates: a link that the others contradict by this much has half its weight
OUTLIER_POINT = 2.5  # and so has a point that is this many times as far off as its link's others
# The longest step at which an adjustment stops early, and at which it goes on past the steps that it was given.
SETTLED, UNSETTLED, MOST_STEPS = 3e-4, 0.1, 14
_PROBES = cell_centres(2)
_MOTION_TABLE, _BEND_TABLE = (fields.transpose(1, 2, 0).reshape(TERMS, -1) for fields in (MOTIONS, BENDS))


class Points:
    """The matched points of some links, stacked. `a` and `b` are positions among the keyframes."""

    def __init__(self, graph: Graph, pairs: list[tuple[int, int]], keys: list[int], slack: float = 0.0) -> None:
        position, links = {key: index for index, key in enumerate(keys)}, [graph.links[pair] for pair in pairs]
        self.a, self.b = np.array([(position[a], position[b]) for a, b in pairs]).T
        root = np.array([link.root for link in links])
        is_matched = abs(root).sum(axis=(2, 3)) > 0
        order = np.argsort(~is_matched, axis=1, kind="stable")[:, : max(is_matched.sum(axis=1).max(), 1)]
        kept = np.arange(len(links))[:, None], order
        self.root, self.is_matched = root[kept], is_matched[kept]
        self.root = self.root / np.sqrt(1 + slack**2 * (self.root**2).sum(axis=3, keepdims=True))
        self.in_a, self.in_b = (
            np.array([link.in_a for link in links])[kept],
            np.array([link.in_b for link in links])[kept],
        )
        self.terms_a, self.terms_b = monomials(self.in_a), monomials(self.in_b)

    def compare(self, warps: Warp) -> "Comparison":
        bends, relative = bend_of(warps.bend), np.linalg.inv(warps.matrix)[self.a] @ warps.matrix[self.b]
        bent_a, bent_b = self.in_a + self.terms_a @ bends[self.a], self.in_b + self.terms_b @ bends[self.b]
        landed = np.where(self.is_matched[..., None], transform(relative, bent_b), bent_a)
        errors = (self.root @ (landed - bent_a)[..., None])[..., 0]
        squares = (errors**2).sum(axis=2)
        middle = np.arange(len(squares)), -(self.is_matched.sum(axis=1) + 1) // 2
        typical = np.sort(squares, axis=1)[middle]
        sureness = np.sort((self.root**2).sum(axis=(2, 3)), axis=1)[middle]
        return Comparison(relative, bent_b, landed, errors, squares, typical, np.sqrt(typical / (sureness + 1)))


@dataclass(frozen=True)
class Comparison:
    """Of each link's points under some warps."""

    relative: np.ndarray
    bent_b: np.ndarray
    landed: np.ndarray  # where b's points fall in a's bent view
    errors: np.ndarray  # in standard deviations
    squares: np.ndarray
    typical: np.ndarray  # each link's median square
    misfits: np.ndarray  # the same as a length, in view coordinates


def readjust(
    graph: Graph, number: int, freedoms: int, iterations: int, settled: Collection[int], progress: Progress
) -> None:
    """Adjust a whole map, and lay it so that the `settled` keyframes move as little as they can."""
    keys = graph.members(number)
    before = graph.warps_of(keys)
    if not (pairs := [pair for pair in graph.links if graph.maps[pair[0]] == number]):
        return
    reliefs = [graph.links[pair].relief for pair in pairs]
    scope = graph.scopes.get(number, Scope()).seeing(before, reliefs)
    points = Points(graph, pairs, keys, SLACK * scope.bend)
    warps, scope = _adjust(before, points, scope, _size(freedoms), iterations, progress)
    steady = [index for index, key in enumerate(keys) if key in settled] or [0]
    old, new = (each[steady].forward(_PROBES).reshape(-1, 2) @ [1, 1j] for each in (before, warps))
    turn, shift = np.linalg.lstsq(np.column_stack([new, np.ones(len(new))]), old)[0]
    warps = warps.then(np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag], [0, 0, 1]]))
    graph.warps.update({key: warps[index] for index, key in enumerate(keys)})
    graph.scopes[number] = scope.seeing(warps, reliefs)
    graph.sureness.update(dict.fromkeys(keys if len(keys) >= YOUNG else (), _sureness(scope, freedoms)))


def attach(
    graph: Graph, number: int, freedoms: int, iterations: int, held: Collection[int], progress: Progress
) -> None:
    """Adjust a map's other keyframes to those that are `held`, which costs the same however large the map is."""
    pairs = [(a, b) for a, b in graph.links if graph.maps[a] == number and not (a in held and b in held)]
    if not pairs:
        return
    keys, scope = sorted({key for pair in pairs for key in pair}), graph.scopes[number]
    points, is_free = Points(graph, pairs, keys, SLACK * scope.bend), np.array([key not in held for key in keys])
    warps, _ = _adjust(graph.warps_of(keys), points, scope, _size(freedoms), iterations, progress, is_free)
    graph.warps.update({key: warps[index] for index, key in enumerate(keys) if is_free[index]})
    graph.sureness.update(dict.fromkeys(keys, _sureness(scope, freedoms)))


def _sureness(scope: Scope, freedoms: int) -> np.ndarray:
    return np.eye(_size(freedoms) - HELD) / (ADJUSTED * scope.bend) ** 2


def extend(graph: Graph, parent: int, key: int, freedoms: int) -> None:
    """Find a new keyframe's warp, as a Kalman filter would. Its one link alone would soon curl the map up."""
    graph.warps[key] = Warp(normalised(graph.pose(parent) @ graph.links[parent, key].matrix), graph.warps[parent].bend)
    warps, size = graph.warps_of([parent, key]), _size(freedoms)
    relief = graph.links[parent, key].relief
    scope = (graph.scopes.get(graph.maps[key]) or Scope().seeing(warps, [relief])).wary(relief)
    points = Points(graph, [(parent, key)], [parent, key], SLACK * scope.bend)
    (by_link,), (errors,) = _weighted(points, points.compare(warps), size, doubts_links=False)
    by_views, departures = expectations(warps, scope, size)
    of_parent, of_key = by_views[..., :size].swapaxes(1, 2) @ by_views[..., :size]
    normal, slope = by_link.T @ by_link + WEAKEST * np.eye(2 * size), by_link.T @ errors
    normal[:HELD, :HELD] += PINNED * np.eye(HELD)
    normal[HELD:size, HELD:size] += graph.sureness.get(parent, of_parent[HELD:, HELD:])
    normal[size:, size:] += of_key
    slope[size:] += departures[1] @ by_views[1, :, :size]
    covariance = np.linalg.inv(normal)[size:]
    graph.warps[key] = _stepped(warps[1:], _limited(-(covariance @ slope)[None]))[0]
    graph.sureness[key] = np.linalg.inv(covariance[HELD:, size + HELD :])


def _adjust(
    warps: Warp,
    points: Points,
    scope: Scope,
    size: int,
    iterations: int,
    progress: Progress,
    is_free: np.ndarray | None = None,
) -> tuple[Warp, Scope]:
    """Gauss-Newton steps of the keyframes that are free or else of all, and the scope."""
    count = len(warps.matrix)
    springs = np.full((count + 1, size), WEAKEST)  # the last row is the scope's, and mostly spare
    springs[count, : len(USUAL)] = scope.sureness
    if is_free is None:
        springs[0, :HELD], moving = PINNED, np.arange(count + 1)
    else:
        moving = np.flatnonzero(is_free)
    for iteration in range(MOST_STEPS):
        progress(iteration / MOST_STEPS, "Adjusting poses")
        # At first a true loop is as far off as a false one.
        of_links = points.a, points.b, *_weighted(points, points.compare(warps), size, doubts_links=iteration >= 2)
        of_views = np.arange(count), np.full(count, count), *expectations(warps, scope, size)
        pull = np.zeros_like(springs)
        pull[count, : len(USUAL)] = scope.sureness * (scope.unknowns - USUAL)
        step = np.zeros_like(springs)
        step[moving] = _limited(_solve([of_links, of_views], springs, pull, moving))
        warps, scope = _stepped(warps, step[:count]), scope.stepped(step[count, : len(USUAL)])
        if iteration >= 2 and abs(step).max() < (SETTLED if iteration + 1 < iterations else UNSETTLED):
            break
    return warps, scope


def _size(freedoms: int) -> int:
    """A keyframe's parameters. Only homographies bend."""
    return freedoms if freedoms < 8 else 8 + len(BENDS)


def _limited(step: np.ndarray) -> np.ndarray:
    """As a whole, which keeps neighbours together; but a few wild keyframes must not hold up the rest."""
    lengths = np.maximum(abs(step[..., HELD:]).max(axis=-1, keepdims=True) / LONGEST_STEP, 1)
    return step if lengths.max() == 1 else step / np.maximum(lengths, np.percentile(lengths, 80))


def _stepped(warps: Warp, steps: np.ndarray) -> Warp:
    amounts = np.zeros((len(steps), 8 + len(BENDS)))
    amounts[:, : steps.shape[1]] = steps
    matrices, bends = normalised(warps.matrix @ motion(amounts[:, :8])), warps.bend + amounts[:, 8:]
    # No step finds its way back from beyond what a scope can see, so such a view starts again, head-on.
    shapes = shape_of(matrices)
    for index in np.flatnonzero((np.hypot(shapes[:, 4::2], shapes[:, 5::2]) > WILDEST).any(axis=1)):
        matrices[index], bends[index] = similarity_of(matrices[index]), 0
    return Warp(matrices, bends)


def _weighted(points: Points, comparison: Comparison, size: int, doubts_links: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each link, the derivatives of its errors by a's parameters and then b's, and those errors."""
    weights = 1 / (1 + comparison.squares / (OUTLIER_POINT**2 * np.maximum(comparison.typical, 1))[:, None])
    if doubts_links:
        weights /= (1 + (comparison.misfits / OUTLIER_SHIFT) ** 2)[:, None] ** 2
    weights = np.sqrt(weights)[..., None]
    root = weights[..., None] * points.root
    through = root @ jacobians(comparison.relative, comparison.bent_b)
    by_a = _fields(comparison.landed, points.terms_a)[..., :size]
    by_b = _fields(comparison.bent_b, points.terms_b)[..., :size]
    slopes = np.concatenate([-root @ by_a, through @ by_b], axis=3)
    return slopes.reshape(len(slopes), -1, 2 * size), (weights * comparison.errors).reshape(len(slopes), -1)


def _fields(bent: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """(..., 2, parameters): how each of a warp's motions and bends moves its points."""
    motions, bends = monomials(bent, np.inf) @ _MOTION_TABLE, terms @ _BEND_TABLE
    return np.concatenate([part.reshape(*bent.shape, -1) for part in (motions, bends)], axis=-1)


def _solve(
    parts: list[tuple[np.ndarray, ...]], springs: np.ndarray, pull: np.ndarray, moving: np.ndarray
) -> np.ndarray:
    """Least squares in the `moving` blocks of unknowns. Each part ties pairs of blocks: a, b, derivatives, errors."""
    count, size = springs.shape
    a, b = (np.concatenate([part[end] for part in parts]) for end in (0, 1))
    normal, slopes = np.zeros((len(a), 2 * size, 2 * size)), np.zeros((len(a), 2 * size))
    start = 0
    for _, _, derivatives, errors in parts:
        own, used, transposed = (
            slice(start, start := start + len(errors)),
            derivatives.shape[2],
            derivatives.swapaxes(1, 2),
        )
        normal[own, :used, :used], slopes[own, :used] = (
            transposed @ derivatives,
            (transposed @ errors[..., None])[..., 0],
        )
    diagonal, slope = springs[..., None] * np.eye(size), pull.copy()
    for ends, half in (a, slice(size)), (b, slice(size, None)):
        diagonal += sums_by(ends, normal[:, half, half], count)
        slope += sums_by(ends, slopes[:, half], count)
    both = np.isin(a, moving) & np.isin(b, moving)
    a, b = np.searchsorted(moving, [a[both], b[both]])
    return -solve_blocks(diagonal[moving], a, b, normal[both, :size, size:], slope[moving])
