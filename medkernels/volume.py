"""An image and where it lies in the patient."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from medkernels.errors import InputError

# DICOM stores directions with as few as four digits; anything worse is a real shear.
ORTHONORMAL_TOLERANCE = 1e-3


class Volume:
    """A 2D or 3D image with its geometry in LPS millimetres, laid out as SimpleITK does.

    `array` is indexed [z, y, x] or [y, x], with one more last axis when `is_vector`. It is a NumPy array, or an
    array on the GPU with `__cuda_array_interface__`, and is not copied. `spacing` and `origin` are ordered x, y, z,
    and the columns of `direction` are the directions of the x, y and z index axes.

    >>> Volume(np.zeros((20, 512, 512)), spacing=(0.7, 0.7, 2.0)).size
    (512, 512, 20)
    """

    def __init__(
        self,
        array: Any,
        spacing: ArrayLike | None = None,
        origin: ArrayLike | None = None,
        direction: ArrayLike | None = None,
        *,
        is_vector: bool = False,
    ) -> None:
        self._hold(array, is_vector)
        n, shape = self.ndim, tuple(self.array.shape)
        if n not in (2, 3):
            raise InputError(f"an image must be 2D or 3D, but this one has shape {shape}")
        if 0 in shape:
            raise InputError(f"the image is empty: its shape is {shape}")
        self.spacing = _numbers("spacing", np.ones(n) if spacing is None else spacing, (n,))
        self.origin = _numbers("origin", np.zeros(n) if origin is None else origin, (n,))
        self.direction = _numbers("direction", np.eye(n) if direction is None else direction, (n, n))
        if (self.spacing <= 0).any():
            raise InputError(f"spacing must be positive, not {self.spacing.tolist()}")
        if np.abs(self.direction.T @ self.direction - np.eye(n)).max() > ORTHONORMAL_TOLERANCE:
            raise InputError(
                "the image's axes are not perpendicular unit vectors (gantry tilt or shear): "
                "resample it onto a rectangular grid first"
            )

    def _hold(self, array: Any, is_vector: bool) -> None:
        self.array: Any = array if hasattr(array, "__cuda_array_interface__") else _host_array(array)
        self.is_vector: bool = is_vector
        self.shape: tuple[int, ...] = tuple(self.array.shape)[: -1 if is_vector else None]

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return len(self.shape)

    @property
    def size(self) -> tuple[int, ...]:
        """Voxels along x, y and z: `shape` reversed."""
        return self.shape[::-1]

    @property
    def lps_from_index(self) -> np.ndarray:
        """The homogeneous matrix from (x, y, z) indices to millimetres."""
        matrix = np.eye(self.ndim + 1)
        matrix[:-1, :-1] = self.direction * self.spacing
        matrix[:-1, -1] = self.origin
        return matrix

    def with_array(self, array: Any, *, is_vector: bool = False) -> Volume:
        """Other voxels on this grid."""
        volume = copy.copy(self)
        volume._hold(array, is_vector)
        if volume.shape != self.shape:
            raise InputError(f"an array of shape {volume.shape} does not fit a grid of shape {self.shape}")
        return volume

    def same_grid(self, other: Volume) -> bool:
        """Whether every voxel of the two lies in the same place, to about a hundredth of a voxel."""
        if self.shape != other.shape:
            return False
        worst_mm = np.abs(self.lps_from_index - other.lps_from_index) @ np.append(self.size, 1)
        return bool(worst_mm.max() < 0.01 * self.spacing.min())

    @classmethod
    def from_sitk(cls, image: Any) -> Volume:
        """A copy of a SimpleITK image."""
        import SimpleITK as sitk

        array = sitk.GetArrayFromImage(image)
        is_vector = array.ndim > image.GetDimension()
        return cls(array, image.GetSpacing(), image.GetOrigin(), image.GetDirection(), is_vector=is_vector)

    def to_sitk(self) -> Any:
        """A copy as a SimpleITK image."""
        import SimpleITK as sitk

        array = np.asarray(self.array)
        image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array, isVector=self.is_vector)
        image.SetSpacing(self.spacing.tolist())
        image.SetOrigin(self.origin.tolist())
        image.SetDirection(self.direction.ravel().tolist())
        return image

    def __repr__(self) -> str:
        return f"Volume(size={self.size}, dtype={self.array.dtype}, spacing={tuple(self.spacing.tolist())})"


def as_volume(image: Any, name: str, *, like: Volume | None = None, colour: bool = False) -> Volume:
    """An array, `Volume` or SimpleITK image as a scalar `Volume`, or an RGB(A) one with `colour`. Errors say `name`.

    A bare array lies on the grid of `like`, or on a unit grid without one.
    """
    try:
        if isinstance(image, Volume):
            volume = image
        elif hasattr(image, "GetPixelID"):
            volume = Volume.from_sitk(image)
        else:
            volume = Volume(image) if like is None else like.with_array(image)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if volume.is_vector and not (colour and volume.array.shape[-1] in (3, 4)):
        raise InputError(f"{name} has {volume.array.shape[-1]} components a voxel: choose one, or convert it to grey")
    return volume


def _host_array(source: Any) -> np.ndarray:
    if isinstance(source, np.ma.MaskedArray):
        source = np.ma.filled(source.astype(np.result_type(source.dtype, np.float32)), np.nan)
    array = np.asarray(source)
    if array.dtype.kind not in "biuf":
        found = array.dtype if isinstance(source, np.ndarray) else type(source).__name__
        raise InputError(f"voxels must be an array of real numbers, not {found}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _numbers(name: str, values: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(values, dtype=np.float64)
    if array.size != np.prod(shape) or not np.isfinite(array).all():
        raise InputError(f"{name} must be {np.prod(shape)} finite numbers, not {array.tolist()}")
    array = array.reshape(shape)
    array.flags.writeable = False
    return array
