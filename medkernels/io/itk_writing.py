"""Writes NRRD, MetaImage, TIFF and PNG, and checks that they came out whole: ITK misses some faults of a full disk."""

import errno
import logging
from pathlib import Path

import numpy as np

from medkernels.errors import InputError
from medkernels.io import itk_images
from medkernels.io.contents import MARK, MARK_KEY
from medkernels.io.itk_errors import itk_errors
from medkernels.io.paths import extension
from medkernels.series import Series
from medkernels.volume import Volume

_HEADER_ENDS = {".nrrd": b"\n\n", ".mha": b"= LOCAL\n", ".nhdr": b".raw\n", ".mhd": b".raw\n"}


def incomplete() -> OSError:
    return OSError(errno.ENOSPC, "it came out incomplete; is the disk full?")


def write(path: Path, image: Volume | Series) -> None:
    import SimpleITK as sitk

    converted = image.to_sitk()
    if isinstance(image, Volume) and image.is_vector:
        converted.SetMetaData(MARK_KEY, MARK)  # it may be a displacement field
    with itk_errors(lambda cause: OSError(errno.EIO, cause)):
        sitk.WriteImage(converted, str(path))
    if extension(path) in _HEADER_ENDS:
        _check_length(path, image.array.nbytes)
    else:
        _check_picture(path, image.grid if isinstance(image, Series) else image)


def _check_length(path: Path, voxel_bytes: int) -> None:
    """A draft has a folder to itself. What that holds besides the raw voxels must be a header, to its last line."""
    header_bytes = sum(file.stat().st_size for file in path.parent.iterdir()) - voxel_bytes
    with path.open("rb") as file:
        header = file.read(max(header_bytes, 0)).replace(b"\r\n", b"\n")
        is_detached = extension(path) in (".nhdr", ".mhd")
        if not header.endswith(_HEADER_ENDS[extension(path)]) or (is_detached and file.read(1)):
            raise incomplete()


def _check_picture(path: Path, grid: Volume) -> None:
    """Its length cannot be foretold, nor how much of its position it keeps, so it is read."""
    try:
        stored = itk_images.read(path).volume
    except InputError:
        raise incomplete() from None
    n = min(stored.ndim, grid.ndim)
    kept = np.s_[:n, [*range(n), -1]]
    if not np.allclose(stored.lps_from_index[kept], grid.lps_from_index[kept], 1e-4, 1e-3):
        logging.getLogger("medkernels").warning("%s cannot hold the image's position: prefer .nrrd", path.name)
