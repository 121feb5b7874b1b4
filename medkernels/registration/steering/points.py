"""Landmark pairs: which of them contradict the others, the start that they set, and how hard they pull."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.registration.backend import Backend
from medkernels.registration.images import Image, both
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.terms.landmarks import Landmarks
from medkernels.volume import Volume

TOLERANCE_VOXELS = 1.0
MOST_PAIRS = 5000
MARGIN = 0.05  # of an image's length: a point further outside it is a mistake
MOST_STRENGTH = 30.0  # points that are said to be better than that pull harder, up to this
REACH = 0.06  # of the image's width: a pair pulls about as hard as the images in a cube of this edge can
NEIGHBOURS, ROBUST_ROUNDS = 12, 5
# A pair contradicts the others if it lies further from where they put it than all of this: so many tolerances plus this
# share of its distance from them, and so many times what is usual among them.
SLACK, STRAIN, UNUSUAL = 3.0, 0.2, 4.0
WITNESSES, ALIKE = 3, 0.6  # the nearest pairs; and the share of an error by which one of theirs may differ from it
UNMET = 3.0  # tolerances
AGREEMENT = 0.15  # of the image's width: a start may miss the points by this much more than their own does


@dataclasses.dataclass(frozen=True)
class Pairs:
    """3D LPS points [n, 3]. Each pair has a tolerance in millimetres, and a strength, which is 0 if it is left out."""

    fixed: np.ndarray
    moving: np.ndarray
    tolerances: np.ndarray
    strengths: np.ndarray

    @classmethod
    def of(cls, fixed: np.ndarray, moving: np.ndarray, tolerance: float, strength: float = 1.0) -> Pairs:
        return cls(fixed, moving, np.full(len(fixed), tolerance), np.full(len(fixed), strength))

    @classmethod
    def read(
        cls, points: Any, volumes: tuple[Volume, Volume], pair: tuple[Image, Image], tolerance: float | None
    ) -> Pairs:
        fixed, moving = read_points(points, volumes[0].ndim, pair)
        if not len(fixed):
            raise InputError("there are no points to steer by")
        for role, side, image in ("fixed", fixed, pair[0]), ("moving", moving, pair[1]):
            check_inside(side, image, role)
        usual = TOLERANCE_VOXELS * max(image.voxel_mm for image in pair)
        tolerance = tolerance or usual
        pairs = cls.of(fixed, moving, tolerance, float(np.clip((usual / tolerance) ** 2, 1, MOST_STRENGTH)))
        pairs.strengths[contradicting(fixed, moving, max(tolerance, usual))] = 0
        return pairs

    def joined(self, other: Pairs | None) -> Pairs:
        if other is None:
            return self
        return Pairs(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def pose(self) -> np.ndarray:
        """The rigid matrix that fits best. A turn that the points leave open is the headers'."""
        turn, shift = _rigid_fits(self.fixed, self.moving, self.strengths, self.tolerances.max())
        return np.vstack([np.column_stack([turn, shift]), (0, 0, 0, 1)])

    def agreeing(self, width_mm: float) -> Callable[[np.ndarray], bool]:
        """Tells whether a matrix could be the start."""

        def miss(matrix: np.ndarray) -> float:
            gaps = self.fixed @ matrix[:3, :3].T + matrix[:3, 3] - self.moving
            return float(np.linalg.norm(gaps[self.strengths > 0], axis=1).mean())

        most = miss(self.pose()) + AGREEMENT * width_mm
        return lambda matrix: miss(matrix) < most

    def term(
        self, backend: Backend, lattice: Lattice, matrix: np.ndarray, resolution_mm: float, is_last: bool
    ) -> Landmarks:
        """A coarse level cannot place a point better than its voxels, and must not be bent to."""
        tolerances = self.tolerances if is_last else np.maximum(self.tolerances, resolution_mm / 2)
        share = min(max(REACH, 3 * resolution_mm / lattice.fixed.width_mm), 1) ** (2 if lattice.fixed.is_flat else 3)
        points = self.fixed, self.moving
        return Landmarks(backend, lattice, matrix, points, tolerances, share * self.strengths, resolution_mm)

    def verdicts(self, map_points: Callable[[np.ndarray], np.ndarray]) -> list[dict[str, Any]]:
        """A pair that was left out is cleared if the images led there anyway."""
        errors = np.linalg.norm(map_points(self.fixed) - self.moving, axis=1)
        contradicts = (self.strengths == 0) & (errors > UNMET * self.tolerances)
        return [{"error_mm": e, "contradicts": c} for e, c in zip(errors.tolist(), contradicts.tolist(), strict=True)]

    def warnings(self, verdicts: list[dict[str, Any]], noun: str, least_mm: float) -> list[str]:
        """`least_mm` is an error too small to speak of."""
        found, unmet = [], []
        for number, (verdict, tolerance) in enumerate(zip(verdicts, self.tolerances, strict=True), 1):
            error = verdict["error_mm"]
            if verdict["contradicts"]:
                found.append(f"{noun} {number} contradicts the others, and was left out: it ends {error:.3g} mm off")
            elif error > max(UNMET * tolerance, least_mm):
                unmet.append(f"{noun} {number} by {error:.3g} mm")
        named = ", ".join(unmet[:5]) + f" and {len(unmet) - 5} more" * (len(unmet) > 5)
        return found + [f"the result misses {named}: check the points and the result"] * bool(unmet)


def read_points(points: Any, ndim: int, pair: tuple[Image, Image]) -> tuple[np.ndarray, np.ndarray]:
    """Both sides in 3D, those of a single slice laid on it. The z that Slicer gives points in 2D is dropped."""
    sides = []
    for side, role, image in zip(both(points, "points"), ("fixed", "moving"), pair, strict=True):
        try:
            array = np.array(side, np.float64, ndmin=2) if len(side) else np.zeros((0, 3))
        except (TypeError, ValueError):
            raise InputError(f"the {role} points must be an array of numbers") from None
        if array.ndim != 2 or array.shape[1] not in (ndim, 3) or not np.isfinite(array).all():
            raise InputError(f"the {role} points need {ndim} finite coordinates each, as the images have")
        array = np.pad(array[:, :ndim], ((0, 0), (0, 3 - ndim)))
        if image.is_flat:
            normal = image.volume.direction[:, 2]
            array -= np.outer((array - image.centre) @ normal, normal)
        sides.append(array)
    if len(sides[0]) != len(sides[1]):
        raise InputError(f"the points must pair up, but {len(sides[0])} are fixed and {len(sides[1])} moving")
    if len(sides[0]) > MOST_PAIRS:
        raise InputError(f"there are {len(sides[0]):,} pairs of points, over the limit of {MOST_PAIRS:,}")
    return sides[0], sides[1]


def check_inside(points: np.ndarray, image: Image, role: str) -> None:
    beyond = (np.abs((points - image.centre) @ image.volume.direction) - image.extent_mm / 2).max(axis=1)
    if len(outside := np.flatnonzero(beyond > MARGIN * image.extent_mm.max())):
        raise InputError(
            f"{role} point {outside[0] + 1} lies {beyond[outside[0]]:.3g} mm outside the {role} image"
            + f", and {len(outside) - 1} more do" * (len(outside) > 1)
            + ": are the points in LPS millimetres, and the fixed ones first?"
        )


def contradicting(fixed: np.ndarray, moving: np.ndarray, tolerance: float) -> list[int]:
    """The pairs that their neighbours put elsewhere. It takes at least three to outvote one, and a majority."""
    kept, dropped = np.arange(len(fixed)), list[int]()
    while len(kept) > max(3, len(fixed) / 2):
        errors, allowed = _left_out_errors(fixed[kept], moving[kept], tolerance)
        worst = int(np.argmax(errors / allowed))
        if errors[worst] <= allowed[worst]:
            break
        # A wrong pair makes the others look wrong too, so what is usual is measured without it.
        rest = np.delete(kept, worst)
        if errors[worst] <= UNUSUAL * np.median(_left_out_errors(fixed[rest], moving[rest], tolerance)[0]):
            break
        dropped.append(int(kept[worst]))
        kept = rest
    return dropped


def _left_out_errors(fixed: np.ndarray, moving: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """How far each pair is from a rigid fit to its neighbours, and how far it may be."""
    from scipy.spatial import KDTree

    distances, near = (each[:, 1:] for each in KDTree(fixed).query(fixed, min(NEIGHBOURS + 1, len(fixed))))
    spans = np.linalg.norm(moving[near] - moving[:, None], axis=-1)
    moving = moving / np.median((spans + tolerance) / (distances + tolerance))  # people differ in size
    weights = 1 / (distances**2 + np.median(distances, axis=1, keepdims=True) ** 2 / 4 + tolerance**2)
    # Neighbours that keep their distances from each other are trusted first, and then those that the fit suits.
    apart = [np.linalg.norm(side[near][:, None] - side[near][:, :, None], axis=-1) for side in (fixed, moving)]
    misfits = np.median(abs(apart[0] - apart[1]), axis=-1)
    for _ in range(ROBUST_ROUNDS):
        trust = (1 + np.square(misfits / (2 * np.median(misfits, axis=1, keepdims=True) + tolerance))) ** -2
        turns, shifts = _rigid_fits(fixed[near], moving[near], weights * trust, tolerance)
        gaps = fixed[near] @ turns.swapaxes(1, 2) + shifts[:, None] - moving[near]
        misfits = np.linalg.norm(gaps, axis=-1)
    own = (turns @ fixed[..., None])[..., 0] + shifts - moving
    errors = np.linalg.norm(own, axis=1)
    # A close pair that is off the same way bears it out, as along a bent thumb.
    is_borne_out = np.linalg.norm(gaps[:, :WITNESSES] - own[:, None], axis=-1).min(axis=1) < ALIKE * errors
    return errors, np.where(is_borne_out, np.inf, SLACK * tolerance + STRAIN * distances[:, :WITNESSES].mean(axis=1))


def _rigid_fits(
    fixed: np.ndarray, moving: np.ndarray, weights: np.ndarray, roughness: float
) -> tuple[np.ndarray, np.ndarray]:
    """Kabsch's turn and shift for each set [..., n, 3], drawn towards no turn where the set is too small to tell."""
    shares = (weights / weights.sum(axis=-1, keepdims=True))[..., None]
    first, second = ((side * shares).sum(axis=-2, keepdims=True) for side in (fixed, moving))
    spread = ((moving - second) * shares).swapaxes(-1, -2) @ (fixed - first)
    left, _, right = np.linalg.svd(spread + roughness**2 / fixed.shape[-2] * np.eye(3))
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    turns = left @ right
    return turns, (second - first @ turns.swapaxes(-1, -2))[..., 0, :]
