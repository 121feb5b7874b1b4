"""The mapping from fixed points to moving points that a registration finds."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from medkernels.errors import InputError
from medkernels.registration.splines import cubic_weights
from medkernels.volume import Volume


class Transform:
    """`moving = matrix @ (fixed + u(fixed))` in LPS millimetres, in 2D or 3D.

    `matrix` is homogeneous. `coefficients` is None for a linear transform, or else a vector `Volume` whose voxels are
    the control points of the cubic B-spline u, as displacements along L, P and S. As in ITK, u is zero wherever one
    of the 4x4x4 control points is missing; `register` fades it to zero before that, so ITK and VTK agree everywhere.
    """

    def __init__(self, matrix: ArrayLike, coefficients: Volume | None = None) -> None:
        try:
            self.matrix = np.array(matrix, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError(f"a transform must be a matrix of numbers, not {type(matrix).__name__}") from None
        if self.matrix.shape not in ((3, 3), (4, 4)):
            raise InputError(f"a transform's matrix must be 4x4, or 3x3 in 2D, not of shape {self.matrix.shape}")
        n = self.ndim
        if not np.isfinite(self.matrix).all() or not np.allclose(self.matrix[n], np.eye(n + 1)[n]):
            raise InputError("a transform's matrix must be finite, with a last row of zeros and a one")
        if np.linalg.cond(self.matrix[:n, :n]) > 1e6:
            raise InputError("the transform's matrix is singular")
        if coefficients is not None:
            if coefficients.array.shape[n:] != (n,) or coefficients.ndim != n or min(coefficients.shape) < 4:
                raise InputError(f"a {n}D B-spline needs {n} components and at least 4 control points an axis")
            if not np.isfinite(coefficients.array).all():
                raise InputError("the B-spline's coefficients must be finite")
        self.matrix.flags.writeable = False
        self.coefficients = coefficients

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return len(self.matrix) - 1

    def map_points(self, points: ArrayLike) -> np.ndarray:
        """Where fixed points, of shape (..., ndim), lie in the moving image."""
        fixed = self._points(points)
        return (fixed + self._displacement(fixed)) @ self.matrix[:-1, :-1].T + self.matrix[:-1, -1]

    def inverse_points(self, points: ArrayLike) -> np.ndarray:
        """Where moving points lie in the fixed image; NaN where a fold leaves no answer."""
        moving = self._points(points)
        target = ((moving - self.matrix[:-1, -1]) @ np.linalg.inv(self.matrix[:-1, :-1]).T).reshape(-1, self.ndim)
        if self.coefficients is None:
            return target.reshape(moving.shape)
        cell = self.coefficients.spacing.min()
        fixed, active = target.copy(), np.flatnonzero(np.isfinite(target).all(axis=1))
        for step in range(200):
            here = fixed[active]
            shift = self._displacement(here)
            miss = here + shift - target[active]
            unsolved = np.abs(miss).max(axis=1) > 1e-9 * cell
            active, here, shift, miss = active[unsolved], here[unsolved], shift[unsolved], miss[unsolved]
            if not active.size:
                break
            probes = here[:, None] + 1e-5 * cell * np.eye(self.ndim)
            slopes = (self._displacement(probes) - shift[:, None]).swapaxes(1, 2) / (1e-5 * cell)
            newton = (np.linalg.pinv(np.eye(self.ndim) + slopes) @ miss[..., None])[..., 0]
            # A shrinking limit on the step breaks Newton's cycles.
            limit = cell / (1 + step / 8)
            fixed[active] = here - newton * limit / np.maximum(np.linalg.norm(newton, axis=1, keepdims=True), limit)
        fixed[active] = np.nan
        return fixed.reshape(moving.shape)

    def to_3d(self) -> Transform:
        """This transform if it is 3D; else one that moves the plane z = 0 alike and keeps z."""
        if self.ndim == 3:
            return self
        matrix = np.eye(4)
        matrix[np.ix_((0, 1, 3), (0, 1, 3))] = self.matrix
        grid = self.coefficients
        if grid is None:
            return Transform(matrix)
        direction, step = np.eye(3), grid.spacing.max()
        direction[:2, :2] = grid.direction
        layers = np.repeat(np.pad(grid.array, ((0, 0), (0, 0), (0, 1)))[None], 4, axis=0)
        spline = Volume(layers, (*grid.spacing, step), (*grid.origin, -1.5 * step), direction, is_vector=True)
        return Transform(matrix, spline)

    def to_sitk(self) -> Any:
        """A SimpleITK `AffineTransform`, or a `CompositeTransform` of that and a `BSplineTransform`."""
        import SimpleITK as sitk

        affine = sitk.AffineTransform(self.matrix[:-1, :-1].ravel().tolist(), self.matrix[:-1, -1].tolist())
        grid = self.coefficients
        if grid is None:
            return affine
        images = [grid.with_array(grid.array[..., axis].astype(np.float64)).to_sitk() for axis in range(self.ndim)]
        return sitk.CompositeTransform([affine, sitk.BSplineTransform(images, 3)])

    def __repr__(self) -> str:
        return f"Transform(matrix={self.matrix.round(4).tolist()}, coefficients={self.coefficients})"

    def _points(self, points: ArrayLike) -> np.ndarray:
        array = np.asarray(points, dtype=np.float64)
        if array.shape[-1:] != (self.ndim,):
            raise InputError(f"points must have {self.ndim} coordinates each, but their shape is {array.shape}")
        return array

    def _displacement(self, points: np.ndarray) -> np.ndarray:
        result = np.zeros(points.shape)
        grid = self.coefficients
        if grid is None:
            return result
        index = (points - grid.origin) @ np.linalg.inv(grid.direction * grid.spacing).T
        inside = ((index >= 1) & (index < np.subtract(grid.size, 2))).all(axis=-1)
        cell = np.floor(index[inside]).astype(int)
        weights = cubic_weights(index[inside] - cell)
        axes = np.arange(self.ndim)
        result[inside] = sum(
            weights[:, axes, tap].prod(axis=1, keepdims=True) * grid.array[tuple((cell + tap - 1).T[::-1])]
            for tap in itertools.product(range(4), repeat=self.ndim)
        )
        return result
