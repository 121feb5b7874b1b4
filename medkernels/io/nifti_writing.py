"""Writes NIfTI with the header that ITK would give it. ITK itself compresses on one thread, and misses a full disk."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from medkernels.device import CpuDevice
from medkernels.io.contents import MARK
from medkernels.series import Series
from medkernels.volume import Volume

EXTENSIONS = (".nii", ".nii.gz")
LONGEST_AXIS = 32767
_DATA_OFFSET, _SCANNER = 352, 1
_PIECE_BYTES = 8 << 20
_THREAD_BYTES = 1 << 20  # the least that is worth another compressing thread


def write(path: Path, image: Volume | Series) -> None:
    import nibabel

    grid = image.grid if isinstance(image, Series) else image
    array = np.asarray(image.array)
    times = len(image) if isinstance(image, Series) else 1
    voxels = array.reshape(times, *(1, *grid.shape)[-3:], -1)
    voxels = np.moveaxis(voxels, -1, 0)  # components are the slowest axis
    axes = 5 if len(voxels) > 1 else 4 if isinstance(image, Series) else grid.ndim

    header = nibabel.Nifti1Header()
    header.set_data_dtype(array.dtype.str)
    header["dim"] = axes, *voxels.shape[::-1], 1, 1
    header["vox_offset"], header["regular"] = _DATA_OFFSET, b"r"
    header.set_xyzt_units("mm", "sec")
    ras_from_index, used = np.eye(4), [*range(grid.ndim), 3]
    ras_from_index[np.ix_(used, used)] = grid.lps_from_index
    ras_from_index[:2] *= -1
    header.set_qform(ras_from_index, _SCANNER)
    header.set_sform(ras_from_index, _SCANNER)
    header["pixdim"][4:] = 0
    if isinstance(image, Series):
        header["pixdim"][4], header["toffset"] = image.time_step, image.time_origin
    elif image.is_vector:
        header["aux_file"] = MARK  # it may be a displacement field
    if len(voxels) > 1:
        header.set_intent("vector")

    step = max(1, _PIECE_BYTES // voxels[0, 0, 0].nbytes)
    with _opened(path, min(1 + array.nbytes // _THREAD_BYTES, CpuDevice().threads)) as file:
        file.write(header.binaryblock.ljust(_DATA_OFFSET, b"\0"))
        for frame in (frame for component in voxels for frame in component):
            for start in range(0, len(frame), step):
                file.write(np.ascontiguousarray(frame[start : start + step]).reshape(-1).view(np.uint8).data)


@contextlib.contextmanager
def _opened(path: Path, threads: int) -> Iterator[Any]:
    from isal import igzip_threaded

    with path.open("wb") as file:
        if path.suffix != ".gz":
            yield file
            return
        # Into memory: were the library's own thread to meet a full disk, the others would wait for it for ever.
        with igzip_threaded.open(packed := io.BytesIO(), "wb", threads=threads) as packing:
            yield packing
        file.write(packed.getbuffer())
