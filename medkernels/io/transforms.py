"""Reads and writes SimpleITK transforms."""

import errno
import shutil
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.io.itk_errors import itk_errors
from medkernels.io.outputs import whole_file
from medkernels.io.paths import PathLike, existing_file, require_extension

WRITABLE = (".h5", ".hdf5", ".tfm", ".txt")
_BYTES_PER_PARAMETER, _HEADER_BYTES = 8, 1 << 16


def read_transform(path: PathLike) -> Any:
    """A SimpleITK transform from an ITK transform file."""
    import SimpleITK as sitk

    path = existing_file(path)
    with itk_errors(lambda cause: InputError(f"cannot read {path}: it is not a whole ITK transform (.h5, .tfm, .mat)")):
        return sitk.ReadTransform(str(path))


def write_transform(path: PathLike, transform: Any) -> None:
    """Write a SimpleITK transform. The file is read back, since ITK misses the faults of a full disk."""
    import SimpleITK as sitk

    parameters = _parameters(transform)
    with whole_file(path) as draft:
        require_extension(draft, WRITABLE)
        # HDF5 takes the process down when a write fails.
        if shutil.disk_usage(draft.parent).free < _BYTES_PER_PARAMETER * len(parameters) + _HEADER_BYTES:
            raise OSError(errno.ENOSPC, "the disk is full")
        incomplete = OSError(errno.ENOSPC, "it came out incomplete; is the disk full?")
        with itk_errors(lambda cause: incomplete):
            sitk.WriteTransform(transform, str(draft))
            stored = _parameters(sitk.ReadTransform(str(draft)))
        if not np.array_equal(stored, parameters):
            raise incomplete


def _parameters(transform: Any) -> np.ndarray:
    transform = transform.Downcast()
    if transform.GetName() != "CompositeTransform":
        return np.array(transform.GetParameters() + transform.GetFixedParameters())
    return np.concatenate([_parameters(transform.GetNthTransform(n)) for n in range(transform.GetNumberOfTransforms())])
