"""Reads NIfTI, Analyze and MGH with nibabel. ITK would turn NaN into 0, pad a short file, and pass over an sform."""

import contextlib
import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from medkernels.errors import InputError, raise_if_out_of_memory
from medkernels.io.contents import (
    ASSUMED_SPACING,
    SAME_PLACE_VOXELS,
    Contents,
    farthest_apart,
    no_python_warnings,
    require_room,
)
from medkernels.io.paths import extension
from medkernels.volume import ORTHONORMAL_TOLERANCE, Volume

EXTENSIONS = (".nii", ".nii.gz", ".hdr", ".img", ".hdr.gz", ".img.gz", ".mgz", ".mgh")

_LPS_FROM_RAS = np.array([-1.0, -1, 1])
# By the codes in xyzt_units.
_MILLIMETRES, _SECONDS = {1: 1000.0, 3: 1e-3}, {16: 1e-3, 24: 1e-6}
_DISPLACEMENTS_IN_RAS = 1006


def files_of(path: Path) -> list[Path]:
    """Both halves of a pair, and the matrix that SPM keeps beside them."""
    kind = extension(path)
    if kind[:4] not in (".hdr", ".img"):
        return [path]
    stem, case = path.name[: -len(kind)], str.upper if path.suffix.isupper() else str
    return [path.with_name(stem + case(other)) for other in (".hdr" + kind[4:], ".img" + kind[4:], ".mat")]


def read(path: Path) -> Contents:
    import nibabel
    from numpy.lib.recfunctions import structured_to_unstructured

    for file in files_of(path)[:2]:
        if not file.exists():
            raise InputError(f"its other half, {file.name}, is missing")
    notes: list[str] = []
    with _nibabel_errors(path):
        image = nibabel.load(path)
        if not hasattr(image, "affine"):
            raise InputError("it is CIFTI, not a volume: extract one with wb_command -cifti-separate")
        array = _voxels(image)
        matrix, timing = _placement(image, notes)
    if array.dtype.kind == "c":
        raise InputError("its voxels are complex numbers: save their magnitude")
    if array.dtype == np.float64 and image.get_data_dtype().itemsize < 8:
        array = array.astype(np.float32)  # only the scale factor made it wide
    shape = (*array.shape, 1, 1, 1, 1)
    is_field = array.dtype.kind == "f" and shape[3:5] == (1, 3)
    # Components lie along the fifth axis, so a 2D image of them has a third axis too.
    is_flat = array.ndim < 3 or (shape[2] == 1 and shape[4] > 1 and not is_field)
    array = structured_to_unstructured(array.T) if array.dtype.names else array.T[..., None]
    if array.shape[-1] > 1 and shape[3] > 1:
        raise InputError("it is a series of colour images: split it, for example with fslsplit")
    array = np.moveaxis(array.reshape(-1, *shape[2::-1], array.shape[-1]), 0, -2).reshape(*shape[2::-1], -1)
    if is_field and image.header.get("intent_code") == _DISPLACEMENTS_IN_RAS:
        array = array * _LPS_FROM_RAS.astype(array.dtype)
    spacing = np.linalg.norm(matrix[:, :3], axis=0)
    if is_flat and _is_rectangular(plane := matrix[:2, :2]):
        volume = Volume(array[0], spacing[:2], matrix[:2, 3], plane / np.linalg.norm(plane, axis=0), is_vector=True)
    else:
        volume = Volume(array, spacing, matrix[:, 3], matrix[:, :3] / spacing, is_vector=True)
    return Contents(volume, notes, timing if shape[3] == array.shape[-1] > 1 else None)


@contextlib.contextmanager
def _nibabel_errors(path: Path) -> Iterator[None]:
    import nibabel
    from isal import isal_zlib

    def drop(record: object) -> bool:
        return False

    nibabel.imageglobals.logger.addFilter(drop)  # it prints each header field that it mends
    try:
        with no_python_warnings():
            yield
    except InputError:
        raise
    except nibabel.filebasedimages.ImageFileError:
        with path.open("rb") as file:
            is_packed = file.read(2) == b"\x1f\x8b"
        if is_packed != path.name.lower().endswith("gz"):
            raise InputError(
                f"it is {'not ' * (not is_packed)}compressed, unlike what its name says: rename it"
            ) from None
        raise InputError("its header is cut short, or not that of a known image format") from None
    except nibabel.spatialimages.HeaderDataError as error:
        raise InputError(f"its header cannot be used: {error}") from None
    except (OSError, EOFError, ValueError, TypeError, KeyError, zlib.error, isal_zlib.error) as error:
        raise_if_out_of_memory(error)
        raise InputError("it is cut short or damaged") from None
    finally:
        nibabel.imageglobals.logger.removeFilter(drop)


def _voxels(image: Any) -> np.ndarray:
    import nibabel
    from isal import igzip

    data, proxy = Path(image.file_map["image"].filename), image.dataobj
    is_packed = data.name.lower().endswith("gz")
    room = data.stat().st_size - (0 if is_packed else proxy.offset)
    require_room(room, math.prod(map(int, proxy.shape)), proxy.dtype.itemsize, is_packed)
    with igzip.open(data) if is_packed else data.open("rb") as file:
        layout = proxy.shape, proxy.dtype, proxy.offset, proxy.slope, proxy.inter
        array = np.asarray(nibabel.arrayproxy.ArrayProxy(file, layout, mmap=False))
        file.read()  # gzip tests its checksum only at the end
    return array


def _placement(image: Any, notes: list[str]) -> tuple[np.ndarray, tuple[float, float]]:
    """The 3x4 matrix from indices to LPS millimetres, and a series' start and step."""
    import nibabel

    header, matrix = image.header, image.affine[:3]
    if isinstance(image, nibabel.MGHImage):
        return _LPS_FROM_RAS[:, None] * matrix, (0.0, float(header["tr"]) / 1000)
    units = int(header.get("xyzt_units", 0))
    if isinstance(image, nibabel.Nifti1Pair):
        matrix, uses_pixdim = _chosen_form(image, notes)
        unit = _MILLIMETRES.get(units & 7, 1.0)
    else:
        uses_pixdim, unit = True, 1.0
        notes.append("is Analyze, which does not say which side is left: it was placed as SPM places it")
    with nibabel.openers.ImageOpener(image.file_map.get("header", image.file_map["image"]).filename) as file:
        unmended = type(header)(file.read(header.sizeof_hdr), check=False)
    if uses_pixdim and not unmended["pixdim"][1 : 1 + min(image.ndim, 3)].all():
        notes.append(ASSUMED_SPACING)
    start, step = np.array([header.get("toffset", 0), header["pixdim"][4]], float) * _SECONDS.get(units & 56, 1.0)
    return unit * _LPS_FROM_RAS[:, None] * matrix, (start, step)


def _chosen_form(image: Any, notes: list[str]) -> tuple[np.ndarray, bool]:
    """The sform, or else the qform; and whether its voxel size comes from pixdim."""
    header, qform = image.header, None
    with contextlib.suppress(ValueError):  # a quaternion that is no rotation
        qform = header.get_qform()[:3] if header["qform_code"] else None
    sform, size = header.get_sform()[:3], np.array([*image.shape, 1, 1][:3])
    if size[2] == 1 and sform[:, :2].any(axis=0).all() and not sform[:, 2].any():
        sform[:, 2] = np.cross(*(sform[:, :2] / np.linalg.norm(sform[:, :2], axis=0)).T)
    if header["sform_code"] and np.isfinite(sform).all() and np.linalg.det(sform[:, :3]):
        if not _is_rectangular(sform[:, :3]):
            other = "" if qform is None else "if its qform is the right one, run fslorient -copyqform2sform; else "
            raise InputError(f"its sform is sheared: {other}resample it onto a rectangular grid, as nib-conform does")
        apart = 0 if qform is None else farthest_apart(sform, qform, size)
        if apart > SAME_PLACE_VOXELS * np.linalg.norm(sform[:, :3], axis=0).min():
            apart *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
            notes.append(f"has an sform and a qform that differ by up to {apart:.3g} mm: the sform was used")
        return sform, False
    if qform is None:
        notes.append("has no usable sform or qform, so its axes were assumed to be L, P and S")
        return np.eye(3, 4) * (_LPS_FROM_RAS * header["pixdim"][1:4])[:, None], True
    if header["sform_code"]:
        notes.append("has an sform that is empty or singular: the qform was used")
    return qform, True


def _is_rectangular(columns: np.ndarray) -> bool:
    lengths = np.linalg.norm(columns, axis=0)
    if lengths.min() <= ORTHONORMAL_TOLERANCE**2 * lengths.max():
        return False
    axes = columns / lengths
    return bool(np.abs(axes.T @ axes - np.eye(len(lengths))).max() <= ORTHONORMAL_TOLERANCE)
