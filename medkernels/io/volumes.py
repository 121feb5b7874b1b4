"""Reads and writes volumes and 2D images."""

import errno
import logging
import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from medkernels.errors import InputError
from medkernels.io.itk_errors import itk_errors
from medkernels.io.outputs import whole_file
from medkernels.io.paths import PathLike, existing, extension, require_extension
from medkernels.volume import ORTHONORMAL_TOLERANCE, Volume

NIFTI = (".nii", ".nii.gz")
WITHOUT_GEOMETRY = (".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp")
WRITABLE = (".nrrd", ".nhdr", *NIFTI, ".mha", ".mhd", ".tif", ".tiff", ".png")
MAX_FILE_VALUES = 2**34
LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# ITK finds these readers by a lower-case extension only.
_READERS = {".mha": "MetaImageIO", ".mhd": "MetaImageIO", ".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO"}


def split_choice(source: PathLike) -> tuple[Path, str | None]:
    """The path and the choice in "scan.nii.gz@2". A file that really has such a name is taken as it is."""
    path = Path(source).expanduser()
    name, at, choice = str(path).rpartition("@")
    if at and not path.exists() and (choice.isdecimal() or choice == "grey"):
        return Path(name), choice
    return path, None


def source_files(source: PathLike) -> list[Path]:
    """The files that reading `source` may open, which no output may replace."""
    from medkernels.io import dicom

    path = existing(split_choice(source)[0])
    return dicom.files_below(path) if path.is_dir() else [path]


def read_volume(source: PathLike, *, like: Volume | None = None) -> Volume:
    """One scalar image from a file or a DICOM folder.

    Where there are several (series, time points, colours), "PATH@0", "PATH@1", ... chooses one, and "PATH@grey"
    mixes colours. PNG, TIFF and the like store no position, so they take the grid of `like` when it is given.
    """
    from medkernels.io import dicom

    path, choice = split_choice(source)
    path = existing(path)
    try:
        if path.is_dir() or dicom.is_dicom(path):
            stacks = dicom.find_stacks(path)
            if len(stacks) == 1:
                return _one_of(stacks[0].read(), choice)
            listing = "; ".join(f"@{index} {stack}" for index, stack in enumerate(stacks))
            return _one_of(stacks[_index(choice, len(stacks), f"series ({listing})")].read(), None)
        volume = _one_of(_read_file(path), choice)
        if like is None or extension(path) not in WITHOUT_GEOMETRY:
            return volume
        if volume.array.squeeze().shape != tuple(length for length in like.shape if length > 1):
            raise InputError(f"it stores no position, so it must have the image's size {like.size}, not {volume.size}")
        return like.with_array(volume.array.reshape(like.shape))
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def write_volume(path: PathLike, volume: Volume) -> None:
    """Write an image in its own type. The file is read back, since ITK misses some faults of a full disk."""
    path = Path(path)
    check_format(path, volume, volume.array.dtype, volume.is_vector)
    with whole_file(path) as draft:
        _write(draft, volume)
        try:
            stored = _read_file(draft)
        except InputError:
            raise OSError(errno.ENOSPC, "it came out incomplete; is the disk full?") from None
    n = stored.ndim
    if not np.allclose(
        stored.lps_from_index[:n, [*range(n), -1]], volume.lps_from_index[:n, [*range(n), -1]], 1e-4, 1e-3
    ):
        logging.getLogger("medkernels").warning("%s cannot hold the image's position: prefer .nrrd", path.name)


def check_format(path: Path, grid: Volume, dtype: DTypeLike, is_vector: bool = False) -> None:
    """Refuse a file name whose format cannot hold such an image."""
    require_extension(path, WRITABLE)
    dtype, slices = np.dtype(dtype), grid.shape[0] if grid.ndim == 3 else 1
    if extension(path) == ".png":
        fits = slices == 1 and dtype.name in ("bool", "uint8", "uint16") and not is_vector
    elif extension(path) in (".tif", ".tiff"):
        fits = (dtype.itemsize <= 2 or dtype == np.float32) and not is_vector
    else:
        fits = True
    if not fits:
        what = f"{dtype} {'vectors' if is_vector else 'voxels'}" + (f" in {slices} slices" if slices > 1 else "")
        raise InputError(f"{path.name} cannot hold {what}: use .nrrd, .nii.gz or .mha")


def _write(path: Path, volume: Volume) -> None:
    import SimpleITK as sitk

    with itk_errors(lambda cause: OSError(errno.EIO, cause)):
        sitk.WriteImage(volume.to_sitk(), str(path))


def _read_file(path: Path) -> Volume:
    """Time points and components come back along the vector axis."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(_READERS.get(extension(path), ""))
    with itk_errors(InputError):
        reader.ReadImageInformation()
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        if math.prod(size) * components > MAX_FILE_VALUES:
            raise InputError(f"its size {size} is past the limit of {MAX_FILE_VALUES:,} voxels")
        image = None if extension(path) in NIFTI else reader.Execute()
    array = _nifti_voxels(path) if image is None else sitk.GetArrayFromImage(image)
    if array.dtype.kind == "c":
        raise InputError("its voxels are complex numbers: save their magnitude")
    n = min(len(size), 3)
    array = np.moveaxis(array.reshape(-1, *size[:n][::-1], components), 0, -2).reshape(*size[:n][::-1], -1)
    direction = np.reshape(reader.GetDirection(), (len(size), -1))[:n, :n]
    return Volume(array, reader.GetSpacing()[:n], reader.GetOrigin()[:n], direction, is_vector=True)


def _nifti_voxels(path: Path) -> np.ndarray:
    """ITK turns NaN into 0 here, pads a short file with zeros, and passes over a sheared sform."""
    import nibabel
    from numpy.lib.recfunctions import structured_to_unstructured

    try:
        image = nibabel.load(path, mmap=False)
        array = np.asarray(image.dataobj).T
    except (OSError, EOFError, zlib.error, nibabel.filebasedimages.ImageFileError):
        raise InputError("it is cut short or damaged") from None
    axes = image.affine[:3, :3] / np.linalg.norm(image.affine[:3, :3], axis=0)
    if array.ndim > 2 and np.abs(axes.T @ axes - np.eye(3)).max() > ORTHONORMAL_TOLERANCE:
        raise InputError("its axes are sheared (gantry tilt): give the DICOM folder, or resample it first")
    if array.dtype.names:
        return structured_to_unstructured(array)
    if array.dtype == np.float64 and image.get_data_dtype().itemsize < 8:
        array = array.astype(np.float32)  # only the scale factor made it wide
    return np.moveaxis(array, 0, -1) if array.ndim == 5 else array


def _one_of(volume: Volume, choice: str | None) -> Volume:
    array: Any = volume.array if volume.is_vector else volume.array[..., None]
    count = array.shape[-1]
    colours: Sequence[np.ndarray] = [array[..., index] for index in range(3)] if count in (3, 4) else []
    if choice == "grey":
        if count > 1 and not colours:
            raise InputError(f"@grey mixes red, green and blue, but it has {count} components")
        return volume.with_array(array[..., :3] @ LUMA if colours else array[..., 0])
    if choice is None and count > 1 and array.dtype.kind == "u":
        # Grey pictures are often saved as RGB, or with an opaque alpha channel.
        opaque = count == 3 or (count in (2, 4) and (array[..., -1] == np.iinfo(array.dtype).max).all())
        if opaque and all(np.array_equal(colours[0], other) for other in colours[1:]):
            choice = "0"
    index = _index(choice, count, "time points or components" + " (@grey mixes colours)" * bool(colours))
    return volume.with_array(np.ascontiguousarray(array[..., index]))


def _index(choice: str | None, count: int, things: str) -> int:
    if choice is None and count == 1:
        return 0
    if choice is not None and choice.isdecimal() and int(choice) < count:
        return int(choice)
    if count == 1:
        raise InputError(f"it holds one image, so there is no @{choice}")
    raise InputError(f"it holds {count} {things}: choose one by adding @0 to @{count - 1} to its name")
