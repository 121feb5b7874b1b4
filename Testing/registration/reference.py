"""The metrics in float64 SciPy, sharing no code with the engine."""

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
