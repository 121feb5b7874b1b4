"""The rigid part of a motion, and where in an image to measure it."""

from __future__ import annotations

import dataclasses

import numpy as np

from medkernels.background import background
from medkernels.volume import Volume

SAMPLES = 20_000


@dataclasses.dataclass(frozen=True)
class Pose:
    """A turn about `centre_mm` and then a shift, from fixed to moving points in LPS.

    The numbers are those of ITK's Euler transforms: angles about x, y and z, of which y acts first and z last; or the
    one angle in 2D.
    """

    angles_degrees: tuple[float, ...]
    shifts_mm: tuple[float, ...]
    centre_mm: tuple[float, ...]

    @classmethod
    def of(cls, matrix: np.ndarray, grid: Volume) -> Pose:
        """Of a rigid homogeneous matrix, about the centre of `grid`."""
        from scipy.spatial.transform import Rotation

        turn, middle = matrix[:-1, :-1], centre(grid)
        if grid.ndim == 2:
            angles = np.array([np.arctan2(turn[1, 0], turn[0, 0])])
        else:
            angles = Rotation.from_matrix(np.array(turn)).as_euler("ZXY")[[1, 2, 0]]
        parts = np.degrees(angles), moved(matrix, middle) - middle, middle
        return cls(*(tuple((part + 0.0).tolist()) for part in parts))

    def __str__(self) -> str:
        angles, shifts = (
            ", ".join(f"{value:z.2f}" for value in values) for values in (self.angles_degrees, self.shifts_mm)
        )
        about, along = (" about L, P, S", "L, P, S") if len(self.shifts_mm) == 3 else ("", "x, y")
        return f"Rotation: {angles} degrees{about}\nShift of the centre: {shifts} mm along {along}"


def moved(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


def centre(grid: Volume) -> np.ndarray:
    return moved(grid.lps_from_index, (np.array(grid.size) - 1) / 2)


def nearest_rotation(matrix: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrix)
    left[:, -1] *= np.sign(np.linalg.det(left @ right))
    return left @ right


def rigid_fit(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The rigid homogeneous matrix that brings `points` nearest to `targets`."""
    start, end, matrix = points.mean(axis=0), targets.mean(axis=0), np.eye(points.shape[1] + 1)
    matrix[:-1, :-1] = nearest_rotation((targets - end).T @ (points - start))
    matrix[:-1, -1] = end - matrix[:-1, :-1] @ start
    return matrix


def subject_points(image: Volume) -> np.ndarray:
    """Points in LPS spread over what the image shows: those that differ from its background by more than most do."""
    indices = np.random.default_rng(0).integers(image.size, size=(SAMPLES, image.ndim))
    values = image.array[tuple(indices.T[::-1])].reshape(SAMPLES, -1)
    contrast = np.nan_to_num(np.abs(values - background(image)), posinf=0).sum(axis=1)
    chosen = indices[contrast > contrast.mean()]
    return moved(image.lps_from_index, chosen if len(chosen) > 10 else indices)
