"""Evaluates a transform over a whole grid: warped images, displacement fields and Jacobians."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from medkernels.background import background
from medkernels.errors import InputError
from medkernels.registration import splines
from medkernels.registration.backend import GEOMETRY, Array, Backend, OutputKernels, filtered
from medkernels.registration.images import as_3d, computable
from medkernels.registration.parameters import INTERPOLATIONS
from medkernels.registration.transform import Transform
from medkernels.volume import Volume


class Extremes(NamedTuple):
    smallest_jacobian: float
    largest_displacement_mm: float
    largest_deformation_mm: float


def check_outside(image: Volume, outside: float | None) -> None:
    if outside is not None and (dtype := image.array.dtype).kind != "f":
        limits = np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
        if not (limits.min <= outside <= limits.max and outside == round(outside)):
            raise InputError(f"an image of type {dtype} cannot hold the outside value {outside}")


def _fills(image: Volume) -> list[float]:
    """The background, unless the kernels' floats would turn a large label into another."""
    return [value if image.array.dtype.kind == "f" or abs(value) <= 2**24 else 0 for value in background(image)]


class Evaluator:
    """A transform on a device."""

    def __init__(self, backend: Backend, transform: Transform) -> None:
        self._backend, self.transform = backend, transform
        self._kernels: OutputKernels = backend.kernels("outputs")
        transform = transform.to_3d()
        self._matrix, self._spline, self._lps_from_node = transform.matrix, None, np.eye(4)
        if (grid := transform.coefficients) is not None:
            self._lps_from_node = grid.lps_from_index
            in_nodes = splines.mixing(np.vstack([np.linalg.inv(self._lps_from_node[:3, :3]), np.zeros(3)]))
            values = backend.upload(grid.array.astype(np.float32, copy=False))
            self._spline = filtered(backend, values, [None, None, None, in_nodes])

    def warp(
        self, image: Volume, grid: Volume, interpolation: str, outside: float | None = None, on_device: bool = False
    ) -> Volume:
        """`image` on `grid`, in its own type and colours. Integers are rounded. `outside` is else its background."""
        if interpolation not in INTERPOLATIONS:
            raise InputError(f"interpolation must be one of {', '.join(INTERPOLATIONS)}, not {interpolation!r}")
        if image.ndim != self.transform.ndim:
            raise InputError(f"the image to warp is {image.ndim}D, but the transform is {self.transform.ndim}D")
        check_outside(image, outside)
        backend, dtype = self._backend, image.array.dtype
        planes = np.moveaxis(image.array, -1, 0) if image.is_vector else [image.array]
        fills = [outside] * len(planes) if outside is not None else _fills(image)
        interpolation = "nearest" if dtype.kind == "b" else interpolation
        warped = [
            self._warped(as_3d(image.with_array(plane)), grid, interpolation, fill).reshape(grid.shape)
            for plane, fill in zip(planes, fills, strict=True)
        ]
        if on_device and not image.is_vector and warped[0].dtype == dtype:
            return grid.with_array(warped[0])
        arrays = [backend.fetch(plane) for plane in warped]
        result = np.stack(arrays, axis=-1) if image.is_vector else arrays[0]
        if interpolation == "cubic" and dtype.kind in "iu":
            limits = np.iinfo(dtype)
            result = np.rint(result).astype(np.float64).clip(limits.min, np.nextafter(limits.max + 1.0, 0))
        result = result.astype(dtype, copy=False)
        return grid.with_array(backend.upload(result) if on_device else result, is_vector=image.is_vector)

    def displacements(self, grid: Volume) -> Volume:
        return self._field(grid, self._map("displacement", grid, np.eye(4), self._matrix - np.eye(4), self._matrix))

    def inverse_displacements(self, grid: Volume) -> Volume:
        back = np.linalg.inv(self._matrix)
        return self._field(grid, self._map("inverse", grid, back, back - np.eye(4), np.eye(4)))

    def jacobians(self, grid: Volume) -> Volume:
        return grid.with_array(self._map("jacobian", grid, np.eye(4), np.eye(4), np.eye(4)).reshape(grid.shape))

    def extremes(self, grid: Volume, least_jacobian: float = 0) -> tuple[Extremes, np.ndarray]:
        """Also the (x, y, z) indices of each row's most squeezed voxel, where that is down to `least_jacobian`."""
        rows = self._map("extremes", grid, np.eye(4), self._matrix - np.eye(4), self._matrix)
        z, y = np.nonzero(rows["least_jacobian"] <= least_jacobian)
        lengths = (float(rows[name].max()) ** 0.5 for name in ("farthest", "most_deformed"))
        return Extremes(float(rows["least_jacobian"].min()), *lengths), np.stack([rows["least_at"][z, y], y, z], axis=1)

    def _warped(self, source: Volume, grid: Volume, interpolation: str, outside: float) -> Array:
        backend, array = self._backend, computable(source.array)
        voxels = backend.upload(array.astype(np.float32) if interpolation == "cubic" else array)
        if interpolation == "cubic":
            voxels = filtered(backend, voxels, [splines.prefiltering(n) for n in array.shape])
        index_from_lps = np.linalg.inv(source.lps_from_index) @ self._matrix
        geometry = self._geometry(grid, np.eye(4), index_from_lps, index_from_lps, outside)
        return self._kernels.warp(interpolation, as_3d(grid).shape, geometry, self._spline, voxels)

    def _field(self, grid: Volume, vectors: np.ndarray) -> Volume:
        return grid.with_array(vectors if grid.ndim == 3 else vectors[0, ..., :2].copy(), is_vector=True)

    def _map(
        self, job: str, grid: Volume, before: np.ndarray, of_point: np.ndarray, of_shift: np.ndarray
    ) -> np.ndarray:
        return self._kernels.field(
            job, as_3d(grid).shape, self._geometry(grid, before, of_point, of_shift), self._spline
        )

    def _geometry(
        self, grid: Volume, before: np.ndarray, of_point: np.ndarray, of_shift: np.ndarray, outside: float = 0
    ) -> Any:
        """For each LPS point p of `grid`, a job works on `of_point @ p + of_shift @ u(before @ p)`."""
        lps_from_index = as_3d(grid).lps_from_index
        place, vector = np.linalg.inv(self._lps_from_node) @ before @ lps_from_index, of_point @ lps_from_index
        return GEOMETRY(
            place_per_voxel=place[:3, :3].T,
            place=place[:3, 3],
            vector_per_voxel=vector[:3, :3].T,
            vector=vector[:3, 3],
            of_shift=(of_shift[:3, :3] @ self._lps_from_node[:3, :3]).T,
            determinant=abs(np.linalg.det(self._matrix)),
            outside=outside,
        )
