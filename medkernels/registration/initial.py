"""Reads the forms in which callers give an initial transform."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from medkernels.errors import InputError
from medkernels.registration.images import Image
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.transform import Transform


class Initial(NamedTuple):
    """A 4x4 matrix, and for a non-linear transform the function that maps points [n, 3]."""

    matrix: np.ndarray
    mapping: Callable[[np.ndarray], np.ndarray] | None

    def coefficients(self, lattice: Lattice) -> np.ndarray:
        """The spline through the non-linear part at the nodes of `lattice`."""
        from scipy import ndimage

        assert self.mapping is not None
        fixed, back = lattice.fixed, np.linalg.inv(self.matrix)
        # Many transforms end at the image's edge, so the outer nodes take their values from just inside it.
        limit = (fixed.extent_mm - fixed.volume.spacing) / 2
        points = (lattice.offsets_mm.clip(-limit, limit) @ fixed.volume.direction.T + fixed.centre).reshape(-1, 3)
        shifts = (self.mapping(points) @ back[:3, :3].T + back[:3, 3] - points) @ fixed.volume.direction
        if not np.isfinite(shifts).all():
            raise InputError("the initial transform is not finite over the fixed image")
        result = np.zeros(lattice.shape, np.float32)
        for axis in range(3):
            result[..., axis] = ndimage.spline_filter(shifts[:, axis].reshape(lattice.shape[:3]), mode="nearest")
        return result


def read_initial(initial: Any, fixed: Image, ndim: int) -> Initial:
    """From a matrix, a `Transform` or a SimpleITK transform, all from fixed to moving."""
    from_sitk = hasattr(initial, "TransformPoint") and hasattr(initial, "GetDimension")
    if not from_sitk and not isinstance(initial, Transform):
        initial = Transform(initial)
    if (found := initial.GetDimension() if from_sitk else initial.ndim) != ndim:
        raise InputError(f"the initial transform is {found}D, but the images are {ndim}D")
    if not from_sitk:
        transform = initial.to_3d()
        return Initial(transform.matrix, None if transform.coefficients is None else transform.map_points)

    def mapping(points: np.ndarray) -> np.ndarray:
        return np.array([(*initial.TransformPoint(point[:ndim]), *point[ndim:]) for point in points.tolist()])

    offsets = (np.indices((5, 5, 5)).reshape(3, -1).T - 2) / 5 * fixed.extent_mm @ fixed.volume.direction.T
    fit = np.linalg.lstsq(np.c_[offsets, np.ones(len(offsets))], mapping(offsets + fixed.centre))[0].T
    fit[:, 3] -= fit[:, :3] @ fixed.centre
    return Initial(Transform(np.vstack([fit, (0, 0, 0, 1)])).matrix, None if initial.IsLinear() else mapping)
