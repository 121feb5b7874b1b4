"""A generated pair of head-like images with a known deformation, for the demo and the tests."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from medkernels.registration.transform import Transform
from medkernels.volume import Volume

EXTENT_MM = (200.0, 220.0, 170.0)
# Air, scalp, skull, fluid, grey matter and white matter, as T1- and T2-weighted MR show them.
T1 = (10, 780, 90, 180, 480, 720)
T2 = (10, 520, 60, 950, 560, 380)


@dataclasses.dataclass(frozen=True)
class Pair:
    """Row i of `fixed_points` and of `moving_points` is the same anatomy, in LPS millimetres."""

    fixed: Volume
    moving: Volume
    fixed_labels: Volume
    moving_labels: Volume
    fixed_points: np.ndarray
    moving_points: np.ndarray

    def error_mm(self, transform: Transform | None = None) -> float:
        """The mean landmark error after `transform`, or before any."""
        mapped = self.fixed_points if transform is None else transform.map_points(self.fixed_points)
        return float(np.linalg.norm(mapped - self.moving_points, axis=1).mean())


def make_pair(
    size: Sequence[int] = (96, 96, 64),
    seed: int = 0,
    *,
    deformation_mm: float = 6.0,
    degrees: float = 6.0,
    same_contrast: bool = False,
) -> Pair:
    """A T1-like fixed image and a T2-like moving one, of `size` voxels along x, y and, unless 2D, z."""
    from scipy import ndimage

    rng, n = np.random.default_rng(seed), len(size)
    extent = np.array(EXTENT_MM[:n])
    spacing = extent / size
    grid = Volume(np.empty(tuple(size[::-1]), np.uint8), spacing, (spacing - extent) / 2)
    waves = rng.normal(size=(n, 10))
    waves *= 2 * np.pi / rng.uniform(30, 55, 10) / np.linalg.norm(waves, axis=0)
    phases, bends = rng.uniform(0, 2 * np.pi, 10), rng.uniform(0, 2 * np.pi, (2, n))
    turn, shift = np.eye(n), rng.uniform(-6, 6, n)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn[:2, :2] = [[cos, sin], [-sin, cos]]

    def moved(points: np.ndarray) -> np.ndarray:
        first, second = np.roll(points, 1, axis=-1), np.roll(points, 2, axis=-1)
        return (points + deformation_mm * np.sin(first / 27 + bends[0]) * np.cos(second / 36 + bends[1])) @ turn + shift

    def picture(points: np.ndarray, contrast: Sequence[int]) -> tuple[Volume, Volume]:
        radius = np.linalg.norm(points / (0.42 * extent), axis=-1)
        folds = np.sin(points @ waves + phases).sum(axis=-1) / np.sqrt(5)
        depth = 1.6 - 2.1 * radius + 0.55 * folds
        ventricles = np.linalg.norm((np.abs(points) - [13, 0, 0][:n]) / [8, 30, 13][:n], axis=-1)
        # Each layer covers the last, with edges about a voxel wide; distances are in millimetres.
        layers = [(1, 80 * (1 - radius)), (2, 80 * (0.92 - radius)), (3, 80 * (0.85 - radius))]
        layers += [(4, np.minimum(80 * (0.81 - radius), 10 * (depth + 0.45)))]
        layers += [(5, np.minimum(80 * (0.76 - radius), 10 * (depth - 0.3))), (3, 10 * (1 - ventricles))]
        values, labels = np.full(radius.shape, float(contrast[0])), np.zeros(radius.shape, np.uint8)
        for label, distance in layers:
            values += (contrast[label] - values) * np.clip(0.5 + distance / spacing.mean(), 0, 1)
            labels[distance > 0] = label
        values = np.abs(ndimage.gaussian_filter(values, 0.5) + rng.normal(0, 12, values.shape))
        return grid.with_array(values.astype(np.int16)), grid.with_array(labels)

    points = np.indices(tuple(size)).T * spacing + grid.origin
    fixed, fixed_labels = picture(moved(points), T1)
    moving, moving_labels = picture(points, T1 if same_contrast else T2)
    landmarks = rng.normal(size=(100, n))
    landmarks *= 0.33 * extent * rng.random((100, 1)) ** (1 / n) / np.linalg.norm(landmarks, axis=1, keepdims=True)
    return Pair(fixed, moving, fixed_labels, moving_labels, landmarks, moved(landmarks))
