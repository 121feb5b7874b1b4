"""Finds where to start: a search over shifts and turns of the coarse images, too wide for descent to cover."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from medkernels.registration.backend import MASK_THRESHOLD, POSE, POSE_BINS, Backend, PoseKernels
from medkernels.registration.images import Image
from medkernels.registration.models.linear import cross_matrix
from medkernels.registration.pyramid import Layer, Level

POINTS, SURVEY_POINTS = 2000, 700
MAX_PLACES = 800
TURN = np.radians(32)
FINALISTS, ROUNDS = 20, 10
LEAST_OVERLAP = 0.15
FAR_PLACES, FAR_FINALISTS = 100, 3  # for quarter and half turns, and again for mirror images


class Pose(NamedTuple):
    """`origin` is "search", "turned" for a quarter or half turn, or "mirrored"."""

    matrix: np.ndarray
    origin: str
    score: float


def shifted_by(shift: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, 3] = shift
    return matrix


def rotations(vectors: np.ndarray) -> np.ndarray:
    """The matrices of rotation vectors [..., 3]."""
    angle, k = np.linalg.norm(vectors, axis=-1)[..., None, None], cross_matrix(vectors)
    return np.eye(3) + np.sinc(angle / np.pi) * k + np.sinc(angle / (2 * np.pi)) ** 2 / 2 * (k @ k)


def onto_slice(matrix: np.ndarray, fixed: Image, moving: Image) -> np.ndarray:
    """`matrix`, then the least turn and shift that lay the fixed slice on the moving one. Volumes need none."""
    if not moving.is_flat:
        return matrix
    normal, wanted = np.cross(*(matrix[:3, :3] @ fixed.volume.direction[:, :2]).T), moving.volume.direction[:, 2]
    normal *= np.copysign(1 / np.linalg.norm(normal), normal @ wanted)
    axis, centre = np.cross(normal, wanted), (matrix @ np.append(fixed.centre, 1))[:3]
    turn = np.eye(4)
    turn[:3, :3] = rotations(axis / np.sinc(np.arctan2(np.linalg.norm(axis), normal @ wanted) / np.pi))
    return shifted_by(centre + wanted * (wanted @ (moving.centre - centre))) @ turn @ shifted_by(-centre) @ matrix


def search(backend: Backend, levels: list[Level], fixed: Image, seeds: list[np.ndarray]) -> list[Pose]:
    """The poses that overlap, best first. `seeds` are among them, and the first gives the turn to search around."""
    pairs: list[tuple[Layer, Layer, float]] = []
    surveyable = False
    for level in (level for level in levels if level.moving.values is not None):
        layers = _download(backend, level.fixed), _download(backend, level.moving)
        sizes = [np.isfinite(layer.values).sum() for layer in layers]
        # Keep the coarsest level with enough points, for the survey, and the next, which tells look-alikes apart.
        pairs = [*pairs, (*layers, level.resolution_mm)] if surveyable else [(*layers, level.resolution_mm)]
        surveyable = min(sizes) >= SURVEY_POINTS
        if len(pairs) == 2:
            break
    if not min(sizes):
        return []
    # Points are drawn from the smaller image, so that enough of them can overlap.
    swap = not fixed.is_flat and 2 * sizes[1] * layers[1].spacing.prod() < sizes[0] * layers[0].spacing.prod()
    searches = [_Search(backend, *((b, a) if swap else (a, b)), step_mm) for a, b, step_mm in pairs]
    starts = np.linalg.inv(seeds) if swap else np.array(seeds)
    around = starts[0, :3, :3]
    found = {"search": np.concatenate([starts, searches[0].survey(around)]), **searches[0].survey_far(around)}
    matrices = np.concatenate([*found.values()])
    for each in searches:
        matrices, scores = each.climb(matrices)
    origins = [origin for origin, some in found.items() for _ in some]
    poses = map(Pose, np.linalg.inv(matrices) if swap else matrices, origins, scores.tolist())
    return sorted((pose for pose in poses if pose.score > 0), key=lambda pose: -pose.score)


def _download(backend: Backend, layer: Layer) -> Layer:
    values = backend.download(layer.values).clip(0, 1)
    if layer.mask is not None:
        values[backend.download(layer.mask) <= MASK_THRESHOLD] = np.nan
    return layer._replace(values=values, mask=None)


class _Search:
    """A pose is a turn about the points' centre, and the place of that centre."""

    def __init__(self, backend: Backend, small: Layer, large: Layer, step_mm: float) -> None:
        self._kernels: PoseKernels = backend.kernels("poses")
        self._large, self._step_mm = large, step_mm
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(small.values)))[:POINTS]
        index = np.stack([*np.unravel_index(chosen, small.values.shape)[::-1], np.ones(len(chosen))], axis=1)
        points = index @ small.lps_from_index.T
        self._centre = points[:, :3].mean(axis=0)
        points[:, :3] -= self._centre
        self._radius = max(np.sqrt((points[:, :3] ** 2).sum(axis=1).mean()), step_mm)
        points[:, 3] = small.values.ravel()[chosen]
        self._points = backend.upload(points.astype(np.float32))
        # Interpolation reads one voxel past the last, and the CPU loads four at once.
        padded = np.pad(large.values, ((0, 2), (0, 1), (0, 1)), mode="edge")
        self._moving = backend.upload(padded)[:-1]
        self._index_from_lps = np.linalg.inv(large.lps_from_index)
        self._flat = large.size[2] == 1
        self._axes = (large.lps_from_index[:3, :3] / large.spacing).T

    def survey(self, around: np.ndarray) -> np.ndarray:
        """The matrices of the best poses on a lattice of places, and of turns about `around`."""
        places = self._places(MAX_PLACES)
        if self._flat:
            vectors = np.outer(np.arange(-4, 5) * TURN / 2, self._axes[2])
        else:
            golden = (1 + 5**0.5) / 2
            corners = [np.roll((0, a, b * golden), k) for a, b, k in itertools.product((-1, 1), (-1, 1), range(3))]
            vectors = np.array([(0, 0, 0), *corners]) * TURN / np.hypot(1, golden)
        turns = rotations(vectors) @ around
        scores = self._scores(turns[:, None], places[None], SURVEY_POINTS)
        # The best turn at each of the best places, and the best places with no turn, which is the likeliest.
        anywhere = np.argsort(-scores.max(axis=0), kind="stable")[: FINALISTS * 3 // 4]
        upright = np.argsort(-scores[np.argmin(np.abs(vectors).sum(axis=1))], kind="stable")[: FINALISTS // 4]
        chosen = np.concatenate([turns[scores.argmax(axis=0)[anywhere]], np.tile(around, (len(upright), 1, 1))])
        return self._matrices(chosen, places[np.append(anywhere, upright)])

    def survey_far(self, around: np.ndarray) -> dict[str, np.ndarray]:
        """Likewise for the other ways to lay the axes on each other, which is how headers and slides go wrong."""
        orders = [(0, 1, 2), (1, 0, 2)] if self._flat else itertools.permutations(range(3))
        signs = np.array([*itertools.product((1, -1), (1, -1), (1,) if self._flat else (1, -1))])
        swaps = np.concatenate([np.eye(3)[list(order)] * signs[:, None] for order in orders])[1:]
        turns, places = self._axes.T @ swaps @ self._axes @ around, self._places(FAR_PLACES)
        if self._flat:
            turns = (rotations(np.outer([-1, 0, 1], self._axes[2]) * np.pi / 6)[:, None] @ turns).reshape(-1, 3, 3)
        scores = self._scores(turns[:, None], places[None], SURVEY_POINTS)
        ranked = np.argsort(-scores.max(axis=1), kind="stable")
        is_mirror = np.linalg.det(turns[ranked]) < 0
        best = {"turned": ranked[~is_mirror][:FAR_FINALISTS], "mirrored": ranked[is_mirror][:FAR_FINALISTS]}
        return {name: self._matrices(turns[some], places[scores[some].argmax(axis=1)]) for name, some in best.items()}

    def climb(self, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each matrix after a compass search, and its score."""
        turns, places = matrices[:, :3, :3], matrices[:, :3, :3] @ self._centre + matrices[:, :3, 3]
        moves = np.zeros((6, 6))
        moves[:3, :3], moves[3:, 3:] = self._axes, self._axes / self._radius
        moves = moves[[0, 1, 5]] if self._flat else moves
        moves = np.concatenate([np.zeros((1, 6)), moves, -moves])
        tries = self._step_mm * 0.5 ** np.arange(ROUNDS)[:, None, None] * moves
        twists, halvings, each = rotations(tries[..., 3:]), np.zeros(len(turns), int), np.arange(len(turns))
        for _ in range(ROUNDS):
            new_turns = (twists[halvings].reshape(len(turns), -1, 3) @ turns).reshape(len(turns), -1, 3, 3)
            new_places = places[:, None] + tries[halvings, :, :3]
            scores = self._scores(new_turns, new_places, POINTS)
            best = scores.argmax(axis=1)
            turns, places = new_turns[each, best], new_places[each, best]
            halvings += best == 0
        return self._matrices(turns, places), scores[each, best]

    def _places(self, most: int) -> np.ndarray:
        size = np.array(self._large.size)
        counts = np.where(size > 1, np.maximum(size * self._large.spacing / (1.5 * self._step_mm), 3), 1)
        counts /= max(1, counts.prod() / most) ** (1 / (2 if self._flat else 3))
        counts = counts.astype(int) | 1
        index = (np.indices(counts).reshape(3, -1).T + 0.5) * size / counts - 0.5
        return index @ self._large.lps_from_index[:3, :3].T + self._large.lps_from_index[:3, 3]

    def _matrices(self, turns: np.ndarray, places: np.ndarray) -> np.ndarray:
        matrices = np.tile(np.eye(4), (len(turns), 1, 1))
        matrices[:, :3, :3], matrices[:, :3, 3] = turns, places - turns @ self._centre
        return matrices

    def _scores(self, turns: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
        shape, to_index = np.broadcast_shapes(turns.shape[:-2], places.shape[:-1]), self._index_from_lps[:3]
        poses = np.zeros(shape, POSE.dtype)
        poses["turn"][..., :3] = (turns.swapaxes(-1, -2).reshape(-1, 3) @ to_index[:, :3].T).reshape(turns.shape)
        poses["place"][..., :3] = places @ to_index[:, :3].T + to_index[:, 3]
        points = self._points[:count]
        scores = self._kernels.score(points, self._moving, poses.ravel())
        inside, joint = scores["overlapping"], scores["joint_entropy"]
        first, second = scores["fixed_entropy"], scores["moving_entropy"]
        # Few points show information by chance, about half a nat for each pair of bins that they can fill.
        chance = np.expm1(first) * np.expm1(second).clip(0, POSE_BINS) / (2 * np.maximum(inside, 1))
        overlap = inside / len(points)
        shared = (first + second - joint - chance) / (first + second + 1)
        return np.where(overlap >= LEAST_OVERLAP, shared * np.sqrt(overlap), 0).reshape(shape)
