"""How far each place could shift before the aligned images would show it.

It is the standard error of a shift that is fitted to the voxels around the place: the part of the fixed image that the
moving one leaves unexplained, over the fixed image's slopes. It is large where the images differ, where they are flat,
and along a straight edge.
"""

from __future__ import annotations

import itertools

import numpy as np

from medkernels.registration import splines
from medkernels.registration.backend import Backend, ContrastKernels, filtered
from medkernels.registration.images import as_3d, computable, prepare
from medkernels.registration.outputs import Evaluator
from medkernels.registration.terms.correlation import VARIANCE_FLOOR
from medkernels.registration.transform import Transform
from medkernels.volume import Volume

WINDOW = 0.01  # of the image's length: the Gaussian around a place
MOST = 0.1  # likewise: the slack where an image is flat
ROUNDING = 1e-5  # of the slopes' squares, beyond what float32 can lose along a straight edge
LEAST_MISFIT = 1e-5  # of the squared intensity window; no two images agree better


def slack(backend: Backend, transform: Transform, images: tuple[Volume, ...], grid: Volume) -> np.ndarray:
    """In millimetres on `grid`, which spans the fixed image."""
    fixed, moving = images
    shape, spacing, length = as_3d(grid).shape, as_3d(grid).spacing[::-1], (grid.spacing * grid.size).max()
    contrast: ContrastKernels = backend.kernels("contrast")
    shrinks = [splines.shrinking(n, m) if m < n else None for n, m in zip(as_3d(fixed).shape, shape, strict=True)]
    blurs = [splines.blurring(n, WINDOW * length / step) for n, step in zip(shape, spacing, strict=True)]

    def shrunk(image: Volume, source: Volume) -> np.ndarray:
        window = prepare(source, None, "")
        values = contrast.rescale(computable(as_3d(image).array), window.low, window.high)
        return backend.download(filtered(backend, values, shrinks))

    def mean(values: np.ndarray) -> np.ndarray:
        return backend.download(filtered(backend, backend.upload(values.astype(np.float32, copy=False)), blurs))

    f, m = shrunk(fixed, fixed), shrunk(Evaluator(backend, transform).warp(moving, fixed, "linear", 0), moving)
    mean_f, mean_m = mean(f), mean(m)
    covariance, variance = mean(f * m) - mean_f * mean_m, mean(f * f) - mean_f**2
    misfit = np.maximum(variance - covariance**2 / (mean(m * m) - mean_m**2 + VARIANCE_FLOOR), 0) + LEAST_MISFIT
    slopes = [np.gradient(f, spacing[axis], axis=axis) for axis in range(3) if shape[axis] > 1]
    axes = range(len(slopes))
    tensor = {(i, j): mean(slopes[i] * slopes[j]) / misfit for i, j in itertools.combinations_with_replacement(axes, 2)}
    floor = (MOST * length) ** -2 + ROUNDING * sum(tensor[i, i] for i in axes)
    return np.sqrt(
        _trace_of_inverse({at: floor * (at[0] == at[1]) + entry.astype(float) for at, entry in tensor.items()})
    ).reshape(grid.shape)


def _trace_of_inverse(t: dict[tuple[int, int], np.ndarray]) -> np.ndarray:
    """Of symmetric 2x2 or 3x3 matrices, given by their upper entries."""
    plane = t[0, 0] * t[1, 1] - t[0, 1] ** 2
    if (2, 2) not in t:
        return (t[0, 0] + t[1, 1]) / plane
    determinant = t[2, 2] * plane + 2 * t[0, 1] * t[0, 2] * t[1, 2] - t[0, 0] * t[1, 2] ** 2 - t[1, 1] * t[0, 2] ** 2
    return (plane + t[2, 2] * (t[0, 0] + t[1, 1]) - t[0, 2] ** 2 - t[1, 2] ** 2) / determinant
