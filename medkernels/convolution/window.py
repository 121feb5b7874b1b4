"""The applicability: how much each neighbour of a voxel counts."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from medkernels.convolution.parameters import MAX_RADIUS, ConvolutionParameters
from medkernels.errors import InputError

# A narrower Gaussian gives the same central differences, until its neighbours' weights underflow.
MIN_SIGMA_VOXELS = 0.2
# Further out than this, weights are under 1e-10 and change no float32 sum.
MAX_REACH_SIGMAS = 6.8
AUTOMATIC_REACH_SIGMAS = 3.0
MIN_REACH_SIGMAS = 2.0
# The rounding of an applicability that was computed in float32.
SEPARABLE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Window:
    """Weights that sum to 1, indexed [z, y, x]: three symmetric `factors` where they separate, else `dense`."""

    factors: tuple[np.ndarray, ...] | None = None
    dense: np.ndarray | None = None

    @property
    def radii(self) -> tuple[int, ...]:
        """Reach along z, y and x."""
        sides = self.weights.shape if self.factors is None else map(len, self.factors)
        return tuple(side // 2 for side in sides)

    @property
    def weights(self) -> np.ndarray:
        """Every weight."""
        return reduce(np.multiply.outer, self.factors or ()) if self.dense is None else self.dense


def sigmas_mm(parameters: ConvolutionParameters, ndim: int) -> tuple[float, ...]:
    """Along z, y and x."""
    sigma = parameters.sigma
    if not isinstance(sigma, tuple):
        return (sigma,) * 3
    if len(sigma) != ndim:
        raise InputError(f"sigma has {len(sigma)} numbers, but the image has {ndim} axes")
    return (sigma[0], *sigma[::-1])[-3:]


def gaussian_window(
    parameters: ConvolutionParameters, ndim: int, spacing_mm: tuple[float, ...], flat: tuple[bool, ...]
) -> Window:
    """The Gaussian that `parameters` describe. It does not reach along the axes marked `flat`."""
    factors = []
    for sigma_mm, spacing, is_flat in zip(sigmas_mm(parameters, ndim), spacing_mm, flat, strict=True):
        sigma = max(sigma_mm / spacing, MIN_SIGMA_VOXELS)
        if is_flat:
            radius = 0
        elif parameters.radius is not None:
            radius = min(parameters.radius, int(MAX_REACH_SIGMAS * sigma))
        elif MIN_REACH_SIGMAS * sigma <= MAX_RADIUS:
            radius = min(math.ceil(AUTOMATIC_REACH_SIGMAS * sigma - 1e-6), MAX_RADIUS)
        else:
            raise InputError(
                f"a sigma of {sigma_mm:g} mm is {sigma:.0f} voxels, and the filter reaches at most "
                f"{MAX_RADIUS}: use at most {MAX_RADIUS / MIN_REACH_SIGMAS * spacing:g} mm, or shrink the image"
            )
        factors.append(gaussian(sigma, radius))
    return Window(factors=tuple(factors))


def gaussian(sigma_voxels: float, radius: int) -> np.ndarray:
    """One axis of a Gaussian window."""
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma_voxels) ** 2)
    return weights / weights.sum()


def given_window(weights: np.ndarray) -> Window:
    """A caller's `neighbourhood`, separated into factors if it is their product."""
    if weights.min() < 0 or weights.max() == 0:
        raise InputError("the applicability must have no negative weight and at least one above zero")
    weights = weights / weights.max()
    weights /= weights.sum()
    sums = (weights.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1)))
    separated = Window(factors=tuple((factor + factor[::-1]) / 2 for factor in sums))
    is_product = np.allclose(separated.weights, weights, rtol=SEPARABLE_TOLERANCE, atol=1e-30)
    return separated if is_product else Window(dense=weights)


def neighbourhood(name: str, values: ArrayLike, ndim: int) -> np.ndarray:
    """A caller's array over the neighbours of a voxel, checked and indexed [z, y, x]."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"the {name} must be a rectangular array") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"the {name} must be an array of real numbers, not {array.dtype}")
    if not 2 <= array.ndim <= ndim:
        raise InputError(f"the {name} must be {'2D or 3D' if ndim == 3 else '2D'} here, not of shape {array.shape}")
    if any(side % 2 == 0 for side in array.shape):
        raise InputError(f"the {name} needs a centre, so its sides must be odd, not {array.shape}")
    if max(array.shape) > 2 * MAX_RADIUS + 1:
        raise InputError(f"the {name} has shape {array.shape}, and a side may be at most {2 * MAX_RADIUS + 1}")
    if not np.isfinite(array).all():
        raise InputError(f"the {name} holds NaN or infinity")
    return array.astype(np.float64).reshape(-1, *array.shape[-2:])
