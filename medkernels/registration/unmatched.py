"""Finds content that only one of two nearly aligned images has: a resection, a tear, a table, a marker.

Such a region pairs intensities that go together nowhere else, and only one image shows its outline. The second test
spares a rare tissue that both images show, and the sliver between two outlines that have yet to meet.
"""

from __future__ import annotations

import itertools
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
    layer, lattice = judge.positions.level.fixed, judge.positions.lattice
    fixed = backend.download(layer.values)
    sigmas = RELAXATION * lattice.fixed.width_mm / lattice.spacing[::-1]
    relaxed = filtered(backend, coefficients, [*map(splines.blurring, lattice.shape[:3], sigmas)])
    moving, used = judge.moving_image(matrix, relaxed)
    oddness = _oddness(backend, fixed, moving, used)
    if not len(voxels := np.flatnonzero(oddness > RIM)):
        return []
    index = np.array(np.unravel_index(voxels, used.shape))
    labels = _connected(voxels, index, used.shape)
    sizes, odd = np.bincount(labels), np.bincount(labels, oddness.take(voxels) >= ODD)
    owned = _owned_outline(index, labels, (fixed, moving), used, oddness)
    if not (counts := (odd > 0) & (sizes >= LEAST_VOXELS) & (owned.max(axis=0) >= LEAST_OWN)).any():
        return []
    left = _oddness(backend, fixed, *judge.moving_image(matrix, coefficients))
    chosen = np.flatnonzero(counts & (np.bincount(labels, left.take(voxels) > RIM) >= LEAST_STUBBORN * sizes))
    if not 0 < sizes[chosen].sum() <= MOST_SHARE * np.count_nonzero(used):
        return []
    regions, axes = [], 2 if len(used) == 1 else 3
    for label in sorted(chosen, key=lambda label: -sizes[label]):
        points = index[::-1, labels == label].T @ layer.lps_from_index[:3, :3].T + layer.lps_from_index[:3, 3]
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


def _oddness(backend: Backend, fixed: np.ndarray, moving: np.ndarray, used: np.ndarray) -> np.ndarray:
    """How far either intensity of a voxel lies from those that usually go with the other."""
    first, second = ((image * BINS).astype(np.int16).clip(0, BINS - 1) for image in (fixed, moving))
    pairs = (first * BINS + second + 1) * used  # 0 is for the voxels that take no part
    joint = np.bincount(pairs.ravel(), minlength=BINS**2 + 1)[1:].reshape(BINS, BINS)

    def given_row(counts: np.ndarray) -> np.ndarray:
        sums = counts.cumsum(axis=1)
        low, median, high = ((sums < share * sums[:, -1:]).sum(axis=1, keepdims=True) for share in (0.25, 0.5, 0.75))
        return abs(np.arange(BINS) - median) / (high - low + LEAST_SPREAD)

    table = np.append(0, np.maximum(given_row(joint), given_row(joint.T).T).clip(0, ODDEST)).astype(np.float32)
    means = [splines.averaging(side) for side in used.shape]
    return backend.fetch(filtered(backend, backend.upload(table.take(pairs)), means)) * used


def _connected(voxels: np.ndarray, index: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A number from 0 for each group of these voxels that share faces.

    SciPy would do, but importing it takes several times as long as a registration on a GPU.
    """
    ends = []
    for axis, stride in enumerate((shape[1] * shape[2], shape[2], 1)):
        beside = np.searchsorted(voxels, voxels + stride).clip(0, len(voxels) - 1)
        is_joined = (voxels[beside] == voxels + stride) & (index[axis] + 1 < shape[axis])
        ends.append([np.flatnonzero(is_joined), beside[is_joined]])
    links, roots = np.hstack(ends), np.arange(len(voxels))
    while links.size:
        roots[links.max(axis=0)] = links.min(axis=0)
        while ((above := roots[roots]) != roots).any():
            roots = above
        links = roots[links]
        links = links[:, links[0] != links[1]]
    return np.unique(roots, return_inverse=True)[1]


def _owned_outline(
    index: np.ndarray, labels: np.ndarray, images: tuple[np.ndarray, ...], used: np.ndarray, oddness: np.ndarray
) -> np.ndarray:
    """[image, label]: the share of a region's outline that is an edge in that image alone."""
    count, voxels = labels.max() + 1, np.ravel_multi_index(tuple(index), used.shape)
    faces, owned = np.zeros(count), np.zeros((2, count))
    for (axis, stride), sign in itertools.product(enumerate((used[0].size, used.shape[2], 1)), (-1, 1)):
        middle = index[axis] + sign / 2
        has_room = np.flatnonzero((middle > 1) & (middle < used.shape[axis] - 2))
        beside = voxels[has_room] + sign * stride
        at = has_room[used.take(beside) & (oddness.take(beside) <= RIM)]
        steps = [
            abs(image.take(voxels[at] + 2 * sign * stride) - image.take(voxels[at] - sign * stride)) for image in images
        ]
        faces += np.bincount(labels[at], minlength=count)
        owned += [np.bincount(labels[at], own > ONE_SIDED * other, count) for own, other in (steps, steps[::-1])]
    return owned / np.maximum(faces, 1)
