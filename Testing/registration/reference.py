"""The cost terms in float64 SciPy, sharing no code with the engine."""

import itertools

import numpy as np
from scipy import ndimage
from scipy.interpolate import BSpline

CUBIC = BSpline.basis_element(np.arange(-2.0, 3), extrapolate=False)


def moving_values(moving, index):
    """Cubic interpolation at (x, y, z) indices, which are held inside the image."""
    held = np.moveaxis(index.clip(0, np.array(moving.shape[::-1]) - 1)[..., ::-1], -1, 0)
    return ndimage.map_coordinates(moving.astype(float), held, order=3, mode="mirror")


def information(fixed, moving, bins, normalized):
    """Mattes's MI or NMI of two lists of intensities between 0 and 1."""
    places = np.clip(moving * (bins - 4) + 1.5, 1, bins - 2.001)
    joint = np.zeros((bins, bins))
    rows = np.minimum((fixed * np.float32(bins)).astype(int), bins - 1)
    np.add.at(joint, rows, np.nan_to_num(CUBIC(places[:, None] - np.arange(bins))))
    joint /= joint.sum()
    first, second, both = (-np.sum(p[p > 0] * np.log(p[p > 0])) for p in (joint.sum(0), joint.sum(1), joint))
    return (first + second) / both if normalized else first + second - both


def local_correlation(fixed, moving, used, radius, floor):
    total = 0.0
    for voxel in np.argwhere(used):
        window = tuple(slice(max(0, i - radius), i + radius + 1) for i in voxel)
        a, b = fixed[window][used[window]].astype(float), moving[window][used[window]]
        total += np.mean((a - a.mean()) * (b - b.mean())) ** 2 / ((a.var() + floor) * (b.var() + floor))
    return total / used.sum()


def bending(nodes, spacing, knee):
    """Of displacements [z, y, x, 3]."""
    laplacian = np.zeros(nodes.shape)
    for axis, step in enumerate(spacing[::-1]):
        np.moveaxis(laplacian, axis, 0)[1:-1] += np.moveaxis(np.diff(nodes, 2, axis), axis, 0) / step**2
    return np.sum(2 * knee**2 * (np.sqrt(1 + (laplacian**2).sum(axis=-1) / knee**2) - 1))


def folding(nodes, spacing, margin):
    total = 0.0
    for sides in itertools.product((0, 1), repeat=3):
        columns = []
        for axis, (step, side) in enumerate(zip(spacing, sides, strict=True)):
            widths = [(1 - side, side) if other == 2 - axis else (0, 0) for other in range(4)]
            columns.append(np.pad(np.diff(nodes, axis=2 - axis), widths) / step)
        jacobian = np.linalg.det(np.eye(3) + np.stack(columns, axis=-1))
        total += np.sum(np.maximum(margin - jacobian, 0) ** 2)
    return total


def strain(nodes, spacing, knee):
    ends = [np.take(nodes, [-1], 2 - axis) for axis in range(3)]
    slopes = np.stack([np.diff(nodes, axis=2 - a, append=ends[a]) / spacing[a] for a in range(3)], axis=-1)
    squares = (((slopes + slopes.swapaxes(-1, -2)) / 2) ** 2).sum(axis=(-1, -2))
    return np.sum(2 * knee**2 * (np.sqrt(1 + squares / knee**2) - 1))


def self_similarity(fixed, moving, used):
    def shifted(array, axis, step):
        return ndimage.shift(array, step * np.eye(3)[axis], order=0, mode="grid-constant")

    def descriptors(image):
        distances, exists = [], []
        for axis in range(3):
            linked = used & shifted(used, axis, -1)
            blurred = linked * (shifted(image, axis, -1) - image) ** 2
            for along in range(3):
                blurred = ndimage.correlate1d(blurred, [0.3, 0.4, 0.3], along, mode="constant")
            distances += [blurred, shifted(blurred, axis, 1)]
            exists += [linked, shifted(linked, axis, 1)]
        distances = np.ma.array(distances, mask=~np.array(exists))
        spread = distances.mean(axis=0) + 1e-4
        likeness = spread / (spread + distances)
        centred = (likeness - likeness.mean(axis=0)).filled(0)
        return centred / np.sqrt((centred**2).sum(axis=0) + 0.3)

    return -((descriptors(fixed.astype(float)) - descriptors(moving)) ** 2).sum() / 2 / used.sum()


def stretch(coefficients, spacing, columns):
    """At each node, how far the whole Jacobian matrix is from a turn."""
    slopes = [np.diff(coefficients, axis=2 - k, append=coefficients.take([-1], 2 - k)) / spacing[k] for k in range(3)]
    jacobians = columns @ (np.eye(3) + np.stack(slopes, axis=-1))
    excess = jacobians.swapaxes(-1, -2) @ jacobians - np.eye(3)
    return np.sum(excess**2, axis=(-1, -2)) + np.trace(excess, axis1=-1, axis2=-2) ** 2
