"""Measures a registration against landmarks and labels that took no part in it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.registration import RegistrationResult
from medkernels.volume import Volume, as_volume
from medkernels.warp import Chain, warp
from medkernels.workflows.poses import Pose, moved

# An error is large when it is beyond both what the voxels resolve and what matters at the scale of the anatomy.
LARGE_VOXELS, LARGE_WIDTHS = 2.0, 0.02
STRAY_FACTOR = 3.0  # of a large mean error, for one landmark
LOST_DICE = 0.05
MOST_LABELS = 5000
_TIMES = ("before", "after")


@dataclasses.dataclass(frozen=True)
class Checks:
    """`landmarks` and `labels` hold plain figures, as the report does. Each part is None where it does not apply."""

    landmarks: dict[str, Any] | None
    labels: dict[str, Any] | None
    rigid: Pose | None
    warnings: tuple[str, ...]

    def as_dict(self) -> dict[str, Any]:
        """The parts that apply, ready for JSON."""
        return {name: part for name, part in dataclasses.asdict(self).items() if part and name != "warnings"}

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        def change(figures: dict[str, Any], name: str, digits: int) -> str:
            values = (figures[time][name] for time in _TIMES)
            return " to ".join("none" if value is None else f"{value:.{digits}f}" for value in values)

        if self.rigid:
            yield str(self.rigid)
        if marks := self.landmarks:
            yield f"Landmark error: mean {change(marks, 'mean_mm', 2)} mm, largest {change(marks, 'largest_mm', 2)} mm"
        if self.labels:
            yield f"Mean Dice: {change(self.labels, 'mean_dice', 3)}"
            for row in self.labels["each"]:
                distance = f"95% surface distance {change(row, 'surface_95_mm', 2)} mm"
                yield f"Label {row['label']}: Dice {change(row, 'dice', 3)}, {distance}"
            if unmatched := self.labels["unmatched"]:
                yield f"Labels in only one map, left out: {', '.join(map(str, unmatched))}"


def check_registration(result: RegistrationResult, *, points: Any = None, labels: Any = None) -> Checks:
    """Measure a result before and after, where before is as the headers place the images.

    `points` is a pair of arrays [n, 2 or 3] in LPS millimetres, fixed and moving, whose rows match. `labels` is a pair
    of label maps, on any grids. A rigid result also states its angles and shifts.
    """
    fixed, moving, transform = result.fixed, result.moving, result.transform
    landmarks = overlaps = None
    warnings: list[str] = []
    if points is not None:
        points = paired_points(points, fixed)
        starts = points[0], transform.map_points(points[0])
        errors = [np.linalg.norm(start - points[1], axis=1) for start in starts]
        landmarks = {
            time: {"mean_mm": float(each.mean()), "largest_mm": float(each.max()), "errors_mm": each.tolist()}
            for time, each in zip(_TIMES, errors, strict=True)
        }
        warnings += _about_places(points, (fixed, moving))
        warnings += _about_errors(errors[0], errors[1], large_error_mm(fixed, moving))
    if labels is not None:
        overlaps = _overlaps(paired_labels(labels, fixed, moving), fixed, Chain.from_sitk(transform.to_sitk()))
        before, after = (overlaps[time]["mean_dice"] for time in _TIMES)
        if after < before - LOST_DICE:
            warnings.append(f"the labels agree less than before: mean Dice fell from {before:.2f} to {after:.2f}")
        elif not after:
            warnings.append("none of the labels overlaps its partner")
    turn = transform.matrix[:-1, :-1]
    is_turn = np.allclose(turn.T @ turn, np.eye(len(turn)), atol=1e-4) and np.linalg.det(turn) > 0
    rigid = Pose.of(transform.matrix, fixed) if is_turn and transform.coefficients is None else None
    return Checks(landmarks, overlaps, rigid, tuple(warnings))


def large_error_mm(fixed: Volume, moving: Volume) -> float:
    voxel = max(np.median(image.spacing[np.array(image.size) > 1]) for image in (fixed, moving))
    return float(max(LARGE_VOXELS * voxel, LARGE_WIDTHS * np.sort(fixed.spacing * fixed.size)[-2]))


def paired_points(points: Any, fixed: Volume, what: str = "the points to check") -> tuple[np.ndarray, np.ndarray]:
    """The two arrays, checked. Slicer gives the points of a 2D image a z, which is dropped."""
    first, second = (np.atleast_2d(np.asarray(side, np.float64)) for side in _two(points, "points"))
    for side in first, second:
        if side.ndim != 2 or side.shape[1] not in (fixed.ndim, 3) or not side.size or not np.isfinite(side).all():
            raise InputError(f"{what} need {fixed.ndim} finite coordinates each, as the images have")
        if side.shape[1] > fixed.ndim and np.ptp(side[:, 2]) > fixed.spacing.max():
            raise InputError(f"the images are 2D, but {what} do not lie in one plane of z")
    if len(first) != len(second):
        raise InputError(f"{what} must pair up, but {len(first)} are fixed and {len(second)} moving")
    return first[:, : fixed.ndim], second[:, : fixed.ndim]


def paired_labels(labels: Any, fixed: Volume, moving: Volume) -> tuple[Volume, Volume]:
    """The two maps, checked."""
    maps, found = [], []
    for side, role, image in zip(_two(labels, "labels"), ("fixed", "moving"), (fixed, moving), strict=True):
        volume = as_volume(side, name := f"the {role} label map", like=image)
        if volume.ndim != image.ndim:
            raise InputError(f"{name} is {volume.ndim}D, but its image is {image.ndim}D")
        maps.append(volume.with_array(np.nan_to_num(volume.array)))
        found.append(np.unique(maps[-1].array))
        if len(found[-1]) > MOST_LABELS or (found[-1] % 1).any():
            raise InputError(f"{name} is no label map: it must hold up to {MOST_LABELS} whole numbers")
    if not np.intersect1d(found[0], found[1]).any():
        raise InputError("the label maps to check have no label in common")
    return maps[0], maps[1]


def _two(pair: Any, name: str) -> Any:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a pair: (fixed, moving)")
    return pair


def _about_places(points: tuple[np.ndarray, ...], images: tuple[Volume, ...]) -> Iterator[str]:
    for role, side, image in zip(("fixed", "moving"), points, images, strict=True):
        indices = moved(np.linalg.inv(image.lps_from_index), side)
        if beyond := np.count_nonzero(((indices < -1) | (indices > image.size)).any(axis=1)):
            yield f"{beyond} of {len(side)} {role} landmarks lie outside their image: are they in LPS millimetres?"


def _about_errors(before: np.ndarray, after: np.ndarray, large: float) -> Iterator[str]:
    if after.mean() > large:
        yield f"the landmark error is large: {after.mean():.1f} mm on average, where {large:.1f} mm is the limit"
    elif after.max() > STRAY_FACTOR * large:
        yield f"the error of landmark {after.argmax() + 1} is large: {after.max():.1f} mm"
    elif after.mean() > before.mean() + large / 4:
        yield f"the landmark error grew from {before.mean():.1f} to {after.mean():.1f} mm"


def _overlaps(maps: tuple[Volume, Volume], grid: Volume, chain: Chain) -> dict[str, Any]:
    """On the image's grid, since a label map that is cropped to its labels would hide what spills over."""
    in_fixed, in_moving = (set(np.unique(side.array).tolist()) - {0} for side in maps)
    shared = sorted(in_fixed & in_moving)
    truth, *carried = (
        _Regions(warp(side, steps, grid, "nearest", 0, quiet=True), shared)
        for side, steps in ((maps[0], Chain()), (maps[1], Chain()), (maps[1], chain))
    )
    rows: list[dict[str, Any]] = [
        {"label": int(label), **{time: truth.compare(other, n) for time, other in zip(_TIMES, carried, strict=True)}}
        for n, label in enumerate(shared, 1)
    ]
    means = {time: {"mean_dice": float(np.mean([row[time]["dice"] for row in rows]))} for time in _TIMES}
    return {**means, "each": rows, "unmatched": sorted(map(int, in_fixed ^ in_moving))}


class _Regions:
    """The chosen labels of a map, numbered from 1."""

    def __init__(self, labels: Volume, chosen: list[Any]) -> None:
        from scipy import ndimage

        self._numbers = np.zeros(labels.shape, np.uint16)
        for numbers, values in zip(self._numbers, labels.array, strict=True):
            numbers[:] = (np.searchsorted(chosen, values) + 1) * np.isin(values, chosen)
        self._boxes, self._spacing = ndimage.find_objects(self._numbers, len(chosen)), labels.spacing[::-1]

    def compare(self, other: _Regions, number: int) -> dict[str, float | None]:
        from scipy import ndimage, spatial

        boxes = self._boxes[number - 1], other._boxes[number - 1]
        if None in boxes:
            return {"dice": 0.0, "surface_95_mm": None}
        box = tuple(
            slice(max(min(a.start, b.start) - 1, 0), max(a.stop, b.stop) + 1) for a, b in zip(*boxes, strict=True)
        )
        first, second = (side._numbers[box] == number for side in (self, other))
        dice = float(2 * (first & second).sum() / (first.sum() + second.sum()))
        # Where the image's edge cuts a label there is no surface.
        one, two = (
            np.argwhere(part & ~ndimage.binary_erosion(part, border_value=1)) * self._spacing
            for part in (first, second)
        )
        if not (one.size and two.size):
            return {"dice": dice, "surface_95_mm": None}
        distances = (spatial.KDTree(target).query(source)[0] for source, target in ((one, two), (two, one)))
        return {"dice": dice, "surface_95_mm": float(max(np.percentile(each, 95) for each in distances))}
