"""Finds content that only one of two nearly aligned images has: a resection, a tear, a table, a marker.

Such a region pairs intensities that go together nowhere else, and only one image shows its outline. The second test
spares a rare tissue that both images show, and the sliver between two outlines that have yet to meet.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from medkernels.registration import splines
from medkernels.registration.backend import Array, Backend, Masks, filtered
from medkernels.registration.pyramid import Layer, Level
from medkernels.registration.terms.similarity import Similarity
from medkernels.registration.transform import Transform

BINS = 48
LEAST_SPREAD = 1.5  # bins, added to each interquartile range, so that a clean pair does not make trifles odd
# In such ranges from the median: what a region must reach, how far it extends, and the most that one voxel counts.
ODD, RIM, ODDEST = 3.75, 2.5, 7.0
LEAST_VOXELS = 24
NOTICED = 6  # voxels across: coarser levels have hardly seen a smaller region
RELAXATION = 0.06  # of the image's width
LEAST_STUBBORN = 0.15  # of a region, the share that is odd under the spline itself
ONE_SIDED = 2.5  # an edge that is this many times stronger in one image is that image's alone
LEAST_OWN = 0.6  # of a region's outline; a sliver's is half in each image
MOST_SHARE = 0.15  # of the overlap: more says that the images are out of line
TWIN_RATIO, TWIN_REACH = 1.5, 2.5  # in sizes
MARGIN = 3  # voxels, for the blur and the local contrast around a region
MOST_COVERED = 0.05  # of a coarser voxel, which is then left out too


class Region(NamedTuple):
    """`role` names the image that has it, and `points` [n, 3] fill it. `size_mm` is the edge of a cube as large."""

    role: str
    points: np.ndarray
    size_mm: float

    @property
    def centre(self) -> np.ndarray:
        return self.points.mean(axis=0)

    def is_twin_of(self, other: Region) -> bool:
        """A thing that the spline has yet to bring into place shows once in each image, alike and close by."""
        smaller, larger = sorted((self.size_mm, other.size_mm))
        is_near = np.linalg.norm(self.centre - other.centre) < TWIN_REACH * smaller
        return bool(self.role != other.role and larger < TWIN_RATIO * smaller and is_near)


def find(backend: Backend, judge: Similarity, matrix: np.ndarray, coefficients: Array) -> list[Region]:
    """Largest first. `judge` reads a level's plain intensities.

    The spline has already squeezed such a region and laid edges along it, so regions are outlined under a smoothed copy
    of it. That also undoes some true motion, so a region counts only if the spline itself has failed to match it.
    """
    from scipy import ndimage

    layer, lattice = judge.positions.level.fixed, judge.positions.lattice
    fixed = backend.download(layer.values)
    left = _oddness(fixed, *judge.moving_image(matrix, coefficients))
    if left.max() < RIM:
        return []
    sigmas = RELAXATION * lattice.fixed.width_mm / lattice.spacing[::-1]
    relaxed = filtered(backend, coefficients, [*map(splines.blurring, lattice.shape[:3], sigmas)])
    moving, used = judge.moving_image(matrix, relaxed)
    oddness = _oddness(fixed, moving, used)
    labels, count = ndimage.label(oddness > RIM)
    sizes, odd, stubborn = (
        np.bincount(labels[part], minlength=count + 1) for part in (used, oddness >= ODD, left > RIM)
    )
    owned = _owned_outline(labels, count, (fixed, moving), used)
    counts = (
        (odd > 0) & (sizes >= LEAST_VOXELS) & (stubborn >= LEAST_STUBBORN * sizes) & (owned.max(axis=0) >= LEAST_OWN)
    )
    chosen = 1 + np.flatnonzero(counts[1:])
    if not 0 < sizes[chosen].sum() <= MOST_SHARE * sizes.sum():
        return []
    regions, boxes, axes = [], ndimage.find_objects(labels), 2 if len(used) == 1 else 3
    for label in sorted(chosen, key=lambda label: -sizes[label]):
        index = np.argwhere(labels[boxes[label - 1]] == label) + [side.start for side in boxes[label - 1]]
        points = index[:, ::-1] @ layer.lps_from_index[:3, :3].T + layer.lps_from_index[:3, 3]
        size_mm = float(len(points) * layer.spacing[:axes].prod()) ** (1 / axes)
        regions.append(Region("fixed" if owned[0, label] >= owned[1, label] else "moving", points, size_mm))
    transform = Transform(matrix, lattice.exported(backend, relaxed, 3))
    return [
        region if region.role == "fixed" else region._replace(points=transform.map_points(region.points))
        for region in regions
        if not any(region.is_twin_of(other) for other in regions)
    ]


def masks(backend: Backend, levels: Iterable[Level], searched: Level, regions: list[Region]) -> dict[int, Masks]:
    """By their halvings, the levels' masks less the regions that were found on the level `searched`."""
    fixed, moving = (
        _covered(layer, [region.points for region in regions if region.role == role], searched.resolution_mm)
        for role, layer in (("fixed", searched.fixed), ("moving", searched.moving))
    )
    return {
        level.halvings: (_without(backend, level.fixed, fixed), _without(backend, level.moving, moving))
        for level in levels
    }


def _covered(layer: Layer, points: list[np.ndarray], resolution_mm: float) -> np.ndarray | None:
    """A grid of that resolution over the layer's extent: 1 at and around the points, and else 0."""
    from scipy import ndimage

    if not points:
        return None
    size = np.maximum(np.rint(layer.size * np.minimum(layer.spacing / resolution_mm, 1)), 1).astype(int)
    index_from_lps, ratio = np.linalg.inv(layer.lps_from_index)[:3], size / layer.size
    index = (np.concatenate(points) @ index_from_lps[:, :3].T + index_from_lps[:, 3] + 0.5) * ratio
    cover = np.zeros(size[::-1], np.float32)
    cover[tuple(index.astype(int).clip(0, size - 1).T[::-1])] = 1
    margins = np.maximum(np.rint(MARGIN * resolution_mm * ratio / layer.spacing), 1).astype(int)
    return ndimage.maximum_filter(cover, 2 * margins[::-1] + 1)


def _without(backend: Backend, layer: Layer, cover: np.ndarray | None) -> Array | None:
    """The layer's mask, less the cover."""
    if cover is None:
        return layer.mask
    bands = [
        splines.shrinking(n, m) if m < n else splines.repeating(n, m)
        for n, m in zip(cover.shape, layer.size[::-1], strict=True)
    ]
    mask = filtered(backend, backend.upload(MOST_COVERED - cover), bands)
    if layer.mask is None:
        return mask
    return backend.upload(np.minimum(backend.download(mask), backend.download(layer.mask)))


def _oddness(fixed: np.ndarray, moving: np.ndarray, used: np.ndarray) -> np.ndarray:
    """How far either intensity of a voxel lies from those that usually go with the other."""
    from scipy import ndimage

    first, second = ((image * BINS).clip(0, BINS - 1).astype(np.int16) for image in (fixed, moving))
    pairs = first * BINS + second
    joint = np.bincount(pairs[used], minlength=BINS**2).reshape(BINS, BINS)

    def given_row(counts: np.ndarray) -> np.ndarray:
        sums = counts.cumsum(axis=1)
        low, median, high = ((sums < share * sums[:, -1:]).sum(axis=1, keepdims=True) for share in (0.25, 0.5, 0.75))
        return abs(np.arange(BINS) - median) / (high - low + LEAST_SPREAD)

    table = np.maximum(given_row(joint), given_row(joint.T).T).clip(0, ODDEST).astype(np.float32)
    return ndimage.uniform_filter(table.take(pairs) * used, [min(3, side) for side in used.shape]) * used


def _owned_outline(labels: np.ndarray, count: int, images: tuple[np.ndarray, ...], used: np.ndarray) -> np.ndarray:
    """[image, label]: the share of a region's outline that is an edge in that image alone."""
    faces, owned = np.zeros(count + 1), np.zeros((2, count + 1))
    for axis in range(3):
        label, inside, *lines = (np.moveaxis(array, axis, 0) for array in (labels, used, *images))
        at = np.nonzero((label[1:-2] != label[2:-1]) & inside[1:-2] & inside[2:-1])
        region = np.maximum(label[1:-2][at], label[2:-1][at])
        steps = [abs(line[3:][at] - line[:-3][at]) for line in lines]
        faces += np.bincount(region, minlength=count + 1)
        owned += [np.bincount(region, own > ONE_SIDED * other, count + 1) for own, other in (steps, steps[::-1])]
    return owned / np.maximum(faces, 1)
