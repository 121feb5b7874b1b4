"""Solves the linear systems that tie keyframes together in pairs."""

import numpy as np

DENSE = 800  # unknowns: up to here a dense solve is as quick, and a short video need not wait for SciPy to load


def solve_blocks(
    diagonal: np.ndarray, a: np.ndarray, b: np.ndarray, between: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """A positive definite system of square blocks. Those `between` are added at (a, b), and transposed at (b, a)."""
    (count, size), own = right.shape, np.arange(len(right))
    rows, columns = np.concatenate([own, a, b]), np.concatenate([own, b, a])
    blocks = np.concatenate([diagonal, between, between.swapaxes(1, 2)])
    if right.size <= DENSE:
        system = sums_by(rows * count + columns, blocks, count * count).reshape(count, count, size, size)
        return np.linalg.solve(system.swapaxes(1, 2).reshape(right.size, -1), right.ravel()).reshape(right.shape)
    from scipy.sparse import bsr_array
    from scipy.sparse.linalg import splu

    order = np.lexsort((columns, rows))
    sparse = bsr_array((blocks[order], columns[order], np.searchsorted(rows[order], np.arange(count + 1)))).tocsr().T
    factors = splu(sparse, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors.solve(right.ravel()).reshape(right.shape)


def sums_by(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The sum of the arrays that have each of `count` labels."""
    size = values[0].size
    places = (labels[:, None] * size + np.arange(size)).ravel()
    return np.bincount(places, values.ravel(), count * size).reshape(count, *values.shape[1:])
