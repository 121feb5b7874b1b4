"""The functions that are fitted: monomials, or a caller's own arrays."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from medkernels.convolution.parameters import MAX_BASES
from medkernels.convolution.window import neighbourhood
from medkernels.errors import InputError

# Past this, a function differs from a sum of the earlier ones by little more than float32 rounding.
MIN_INDEPENDENCE = 1e-6


def monomials(order: int, dims: int) -> np.ndarray:
    """The powers of z, y and x in each of 1, x, y, z, xx, yy, zz, xy, xz, yz, as far as `order` and `dims` go."""
    axes = np.eye(3, dtype=int)[::-1][:dims]
    products = [axes[i] + axes[j] for i in range(dims) for j in range(i + 1, dims)]
    return np.array([(0, 0, 0), *(axes if order >= 1 else ()), *([*2 * axes, *products] if order == 2 else ())])


def monomial_name(powers: np.ndarray) -> str:
    """Such as "xz"."""
    return "".join(letter * power for letter, power in zip("xyz", powers[::-1], strict=True))


def parents(powers: np.ndarray) -> np.ndarray:
    """For each monomial, the two whose product it is. It is only fitted where they are."""
    pairs, linear = np.zeros((len(powers), 2), np.int64), powers.sum(axis=1) == 1
    for k, row in enumerate(powers):
        if row.sum() == 2:
            pairs[k] = np.repeat(np.flatnonzero(linear), powers[linear] @ row)
    return pairs


def sampled(powers: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The monomials over a neighbourhood, in voxels from its centre."""
    offsets = np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) // 2
    return np.stack([(offsets**row).prod(axis=-1) for row in powers]).astype(np.float64)


def given_basis(basis: Iterable[ArrayLike], ndim: int) -> np.ndarray:
    """A caller's functions, checked and indexed [function, z, y, x]."""
    if not np.iterable(basis):
        raise InputError(f"the basis must be a sequence of arrays, not {type(basis).__name__}")
    functions = [neighbourhood("basis function", function, ndim) for function in basis]
    if not 1 <= len(functions) <= MAX_BASES:
        raise InputError(f"the basis must have 1 to {MAX_BASES} functions, not {len(functions)}")
    if len({function.shape for function in functions}) > 1:
        raise InputError("the basis functions must all have one shape")
    return np.stack(functions)


def orthonormal(functions: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Functions with the same nested spans that are orthonormal under `weights`, and so are fitted well in float32.

    The matrix turns their coefficients into those of the functions given.
    """
    columns = (functions * np.sqrt(weights)).reshape(len(functions), -1).T
    triangle = np.asarray(np.linalg.qr(columns, mode="r"))
    for k, length in enumerate(np.linalg.norm(columns, axis=0)):
        if k >= len(triangle) or abs(triangle[k, k]) <= MIN_INDEPENDENCE * length:
            raise InputError(f"under this applicability, basis function {k} is zero or a sum of the earlier ones")
    given_from_new = np.linalg.inv(triangle)
    return np.tensordot(given_from_new.T, functions, axes=1), given_from_new
