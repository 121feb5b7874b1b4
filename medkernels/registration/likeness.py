"""Two measures of how alike aligned images look, apart from the metric that aligned them."""

import numpy as np

from medkernels.registration.images import Image

PATCHES = 600
SLOPE_SAMPLES = 4000
# Sobel's weights, [neighbour, axis]. Their blur keeps noise, and a start that is a voxel off, from hiding the likeness.
_STEPS = np.indices((3, 3, 3)).reshape(3, -1).T - 1
_SOBEL = (_STEPS * (2 - np.abs(_STEPS)).prod(axis=1, keepdims=True)).astype(np.float32)


def likeness(fixed: np.ndarray, moving: np.ndarray, used: np.ndarray) -> float:
    """1 if the images' shared edges all have the same polarity, or all the opposite; 0 if they are evenly split."""
    voxels = np.flatnonzero(used)
    if not len(voxels):
        return 0.0
    centres = np.unravel_index(voxels[:: len(voxels) // SLOPE_SAMPLES | 1], used.shape)
    z, y, x = (np.add.outer((-1, 0, 1), at).clip(0, n - 1) for at, n in zip(centres, used.shape, strict=True))
    around = ((z[:, None, None] * used.shape[1] + y[:, None]) * used.shape[2] + x).reshape(len(_SOBEL), -1)
    a, b = (_SOBEL.T @ image.reshape(-1)[around] for image in (fixed, moving))
    # Damped cosines, so that neither the skin's strong edges nor noise decide.
    first, second = (square + 0.3 * square.mean() + 1e-12 for square in ((a * a).sum(axis=0), (b * b).sum(axis=0)))
    cosines = (a * b).sum(axis=0) / np.sqrt(first * second)
    return float(abs((cosines * np.abs(cosines)).sum()) / ((cosines * cosines).sum() + 1e-12))


def agreement(fixed: Image, warped: np.ndarray) -> float:
    """The median squared correlation of small patches, among the fifth where the fixed image has most contrast.

    It is no part of what was optimised, and ignores the background, noise in plain tissue and the contrast's sign.
    """
    first, spacing = fixed.volume.array, fixed.volume.spacing[::-1]
    shape, rng = np.array(first.shape), np.random.default_rng(0)
    steps = np.maximum(1, np.round(fixed.width_mm / 128 / spacing)).astype(int)
    widths = np.minimum(np.where(spacing > 2 * spacing.min(), 3, 9 if fixed.is_flat else 5), (shape - 1) // steps + 1)
    offsets = np.ravel_multi_index(tuple(np.indices(widths).reshape(3, -1) * steps[:, None]), first.shape)
    room = shape - (widths - 1) * steps
    if fixed.mask is None:
        corners = rng.integers(room, size=(PATCHES, 3))
    else:
        centres = np.unravel_index(rng.choice(np.flatnonzero(fixed.mask), PATCHES), first.shape)
        corners = (np.transpose(centres) - widths // 2 * steps).clip(0, room - 1)
    voxels = np.ravel_multi_index(tuple(corners.T), first.shape)[:, None] + offsets
    a, b = first.ravel()[voxels].astype(float).clip(fixed.low, fixed.high), warped.ravel()[voxels].astype(float)
    keep = np.isfinite(a + b).all(axis=1) & (b != 0).any(axis=1) & (a != a[:, :1]).any(axis=1)
    if not keep.any():
        return 0.0
    a, b = (patches[keep] - patches[keep].mean(axis=1, keepdims=True) for patches in (a, b))
    contrast = (a * a).sum(axis=1)
    squared = (a * b).sum(axis=1) ** 2 / (contrast * (b * b).sum(axis=1) + 1e-300)
    return float(np.median(squared[contrast >= np.percentile(contrast, 80)]))
