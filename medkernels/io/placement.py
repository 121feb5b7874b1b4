"""Keeps the meaning of transforms that were made on images as ITK places them.

ITK, ANTs, Slicer and the first release of MedKernels put some files elsewhere than their headers state: by the qform
in place of the sform, or with micrometres taken for millimetres. Their transforms map between those places. Files
written here carry `MARK`, and map between the stated ones.
"""

import contextlib
import logging
from pathlib import Path

import numpy as np

from medkernels.errors import InputError
from medkernels.io import dicom
from medkernels.io.contents import MARK, MARK_KEY, SAME_PLACE_VOXELS, farthest_apart
from medkernels.io.itk_images import open_reader
from medkernels.io.paths import PathLike, extension
from medkernels.io.volumes import WRITABLE, split_choice
from medkernels.volume import Volume


def is_marked(transform: Path) -> bool:
    if extension(transform) in WRITABLE:
        with contextlib.suppress(InputError):
            reader = open_reader(transform)
            return reader.HasMetaDataKey(MARK_KEY) and reader.GetMetaData(MARK_KEY) == MARK
    with transform.open("rb") as file:
        file.seek(max(0, transform.stat().st_size - 2 * len(MARK)))
        return MARK.encode() in file.read()


def saved_from_stated(transform: Path, source: PathLike, volume: Volume) -> np.ndarray:
    """The matrix from points of `volume`, as read from `source`, to the points that the file `transform` means."""
    path = split_choice(source)[0]
    by_itk = None if is_marked(transform) else _as_itk_places(path, volume)
    apart = 0 if by_itk is None else farthest_apart(by_itk, volume.lps_from_index, volume.size)
    if by_itk is None or apart <= SAME_PLACE_VOXELS * volume.spacing.min():
        return np.eye(volume.ndim + 1)
    logging.getLogger("medkernels").warning(
        "%s comes from ITK, Slicer or an earlier MedKernels, so for it %s is placed as they place it: up to %.3g mm"
        " from where its header states",
        *(transform.name, path.name, apart),
    )
    return by_itk @ np.linalg.inv(volume.lps_from_index)


def _as_itk_places(path: Path, volume: Volume) -> np.ndarray | None:
    """None where ITK does not read the same voxels, or was never asked."""
    is_dicom = path.is_dir() or dicom.is_dicom(path)
    if is_dicom:
        files = dicom.files_below(path) if path.is_dir() else [path]
        if len(files) > 1 or not dicom.was_placed_by_itk(path := files[0]):
            return None
    try:
        reader = open_reader(path, "GDCMImageIO" if is_dicom else None)
    except InputError:
        return None
    n = volume.ndim
    if reader.GetSize()[:n] != volume.size:
        return None
    spacing = np.where(np.array(volume.size) > 1, reader.GetSpacing()[:n], volume.spacing)
    matrix = np.eye(n + 1)
    matrix[:n, :n] = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))[:n, :n] * spacing
    matrix[:n, n] = reader.GetOrigin()[:n]
    return matrix
