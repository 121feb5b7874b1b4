"""Reads and writes volumes and 2D images."""

import contextlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from medkernels.errors import InputError
from medkernels.io import dicom, itk_images, itk_writing, nifti, nifti_writing
from medkernels.io.contents import Contents
from medkernels.io.outputs import whole_file
from medkernels.io.paths import PathLike, existing, extension, require_extension
from medkernels.series import Series
from medkernels.volume import Volume

WRITABLE = (".nrrd", ".nhdr", ".nii", ".nii.gz", ".mha", ".mhd", ".tif", ".tiff", ".png")
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_STORED_AS = {"bool": np.uint8, "float16": np.float32}


def split_choice(source: PathLike) -> tuple[Path, str | None]:
    """The path and the choice in "scan.nii.gz@2". A file that really has such a name is taken as it is."""
    path = Path(source).expanduser()
    name, at, choice = str(path).rpartition("@")
    if at and not path.exists() and (choice.isdecimal() or choice == "grey"):
        return Path(name), choice
    return path, None


def files_of(path: Path) -> list[Path]:
    """A file, and those that it keeps its data in."""
    return _format(path).files_of(path)


def source_files(source: PathLike) -> list[Path]:
    """The files that reading `source` may open, which no output may replace."""
    path = existing(split_choice(source)[0])
    return dicom.files_below(path) if path.is_dir() else list(filter(Path.exists, files_of(path)))


def read_volume(source: PathLike, *, like: Volume | None = None) -> Volume:
    """One scalar image from a file or a DICOM folder.

    Where there are several (series, time points, colours), "PATH@0", "PATH@1", ... chooses one, and "PATH@grey"
    mixes colours. PNG, TIFF and the like store no position, so they take the grid of `like` when it is given.
    """
    with _reading(source) as (path, contents, choice):
        return _placed(_one_of(contents.volume, choice), path, contents, like)


def read_grey_or_colour(source: PathLike) -> Volume:
    """As `read_volume`, but without a choice a colour picture stays as it is, in a vector `Volume`."""
    with _reading(source) as (_, contents, choice):
        array = contents.volume.array
        is_colour = array.shape[-1] in (3, 4) and array.dtype.name in ("uint8", "uint16") and not contents.timing
        return (
            contents.volume
            if is_colour and choice is None and not _is_grey(array)
            else _one_of(contents.volume, choice)
        )


def read_image(source: PathLike, *, like: Volume | None = None) -> Volume | Series:
    """As `read_volume`, but without a choice, colours and components make a vector `Volume`, and times a `Series`."""
    with _reading(source, joins_times=True) as (path, contents, choice):
        volume = contents.volume
        if choice is not None or volume.array.shape[-1] == 1:
            return _placed(_one_of(volume, choice), path, contents, like)
        if (series := _series_in(path, contents)) is not None:
            return series
        return _placed(_one_of(volume, None) if _is_grey(volume.array) else volume, path, contents, like)


def _placed(volume: Volume, path: Path, contents: Contents, like: Volume | None) -> Volume:
    if like is None or extension(path) not in itk_images.WITHOUT_GEOMETRY:
        return volume
    if [length for length in volume.shape if length > 1] != [length for length in like.shape if length > 1]:
        raise InputError(f"it stores no position, so it must have the image's size {like.size}, not {volume.size}")
    contents.notes.clear()
    array = volume.array.reshape(*like.shape, *volume.array.shape[volume.ndim :])
    return like.with_array(array, is_vector=volume.is_vector)


def as_series(volume: Volume, timing: tuple[float, float], frames: np.ndarray | None = None) -> Series:
    """The components of `volume`, or else these `frames` on its grid, as time points with this start and step."""
    frames = np.moveaxis(volume.array, -1, 0) if frames is None else frames
    geometry, step = (volume.spacing, volume.origin, volume.direction), timing[1] if timing[1] > 0 else 1.0
    return Series(frames, *geometry, is_vector=frames.ndim > volume.ndim + 1, time_step=step, time_origin=timing[0])


def _series_in(path: Path, contents: Contents) -> Series | None:
    volume, timing = contents.volume, contents.timing
    frames = np.moveaxis(volume.array, -1, 0)
    if timing is None:
        # Time points of vectors share the last axis with their components, and only the header tells them apart.
        if extension(path) not in (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd") or len(frames) < 4:
            return None
        if (found := _times_of_vectors(path)) is None:
            return None
        count, timing = found
        if _format(path) is nifti:
            frames = np.moveaxis(frames.reshape(-1, count, *volume.shape), 0, -1)
        else:
            frames = np.moveaxis(frames.reshape(count, -1, *volume.shape), 1, -1)
    return as_series(volume, timing, np.ascontiguousarray(frames))


def _times_of_vectors(path: Path) -> tuple[int, tuple[float, float]] | None:
    """The number of time points, their start and their step, if there are several."""
    if _format(path) is nifti:
        import nibabel

        image: Any = nibabel.load(path)
        if image.ndim < 5 or image.shape[3] == 1:
            return None
        unit = {"msec": 1e-3, "usec": 1e-6}.get(image.header.get_xyzt_units()[1], 1.0)
        return image.shape[3], (unit * float(image.header["toffset"]), unit * float(image.header["pixdim"][4]))
    reader = itk_images.open_reader(path)
    if reader.GetDimension() != 4 or reader.GetSize()[3] == 1:
        return None
    return reader.GetSize()[3], (reader.GetOrigin()[3], reader.GetSpacing()[3])


def read_whole(source: PathLike) -> Contents:
    """As `read_volume`, but without a choice all colours or time points stay, in a vector `Volume`."""
    with _reading(source, joins_times=True) as (_, contents, choice):
        if choice is None and contents.volume.array.shape[-1] > 1:
            return contents
        return Contents(_one_of(contents.volume, choice), contents.notes)


def read_grid(source: PathLike) -> Volume:
    """Only where an image lies."""
    volume = read_whole(source).volume
    return volume.with_array(np.broadcast_to(False, volume.shape))


@contextlib.contextmanager
def _reading(source: PathLike, joins_times: bool = False) -> Iterator[tuple[Path, Contents, str | None]]:
    """Errors and warnings name the file."""
    path, choice = split_choice(source)
    path = existing(path)
    try:
        contents, choice = _read_contents(path, choice, joins_times)
        yield path, contents, choice
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    for note in contents.notes:
        logging.getLogger("medkernels").warning("%s %s", path, note)


def _read_contents(path: Path, choice: str | None, joins_times: bool) -> tuple[Contents, str | None]:
    """Also what is left of `choice`, which may have gone to choose a series."""
    if not (path.is_dir() or dicom.is_dicom(path)):
        return _format(path).read(path), choice
    stacks = dicom.find_stacks(path)
    if len(stacks) == 1:
        return stacks[0].read(), choice
    if joins_times and choice is None and (contents := dicom.read_time_points(stacks)):
        return contents, None
    listing = []
    for _, alike in itertools.groupby(enumerate(stacks), lambda pair: pair[1].slices[0].series):
        lines = [f"@{index} {stack}" for index, stack in alike]
        listing += lines if len(lines) < 9 else [*lines[:2], "...", lines[-1]]
    return stacks[_index(choice, len(stacks), f"series ({'; '.join(listing)})")].read(), None


def _format(path: Path) -> ModuleType:
    return nifti if extension(path) in nifti.EXTENSIONS else itk_images


def write_volume(path: PathLike, volume: Volume | Series) -> None:
    """Write an image in its own type."""
    path, array = Path(path), np.asarray(volume.array)
    if isinstance(volume, Series):
        check_format(path, volume.grid, array.dtype, is_vector=True)
    else:
        check_format(path, volume, array.dtype, volume.is_vector, array.shape[-1] in (3, 4))
    if array.dtype.name in _STORED_AS:
        volume = volume.with_array(array.astype(_STORED_AS[array.dtype.name]), is_vector=volume.is_vector)
    with whole_file(path) as draft:
        (nifti_writing if extension(path) in nifti_writing.EXTENSIONS else itk_writing).write(draft, volume)


def check_format(path: Path, grid: Volume, dtype: DTypeLike, is_vector: bool = False, is_colour: bool = False) -> None:
    """Refuse a file name whose format cannot hold such an image."""
    require_extension(path, WRITABLE)
    dtype, slices = np.dtype(dtype), grid.shape[0] if grid.ndim == 3 else 1
    is_picture = not is_vector or (is_colour and dtype.name in ("uint8", "uint16"))
    if extension(path) == ".png":
        fits = slices == 1 and dtype.name in ("bool", "uint8", "uint16") and is_picture
    elif extension(path) in (".tif", ".tiff"):
        fits = (dtype.itemsize <= 2 or dtype == np.float32) and is_picture
    else:
        fits = True
    if extension(path) in nifti_writing.EXTENSIONS and max(grid.shape) > nifti_writing.LONGEST_AXIS:
        raise InputError(f"{path.name} cannot hold {max(grid.shape):,} voxels along an axis: use .nrrd or .mha")
    if not fits:
        what = f"{dtype} {'vectors' if is_vector else 'voxels'}" + (f" in {slices} slices" if slices > 1 else "")
        raise InputError(f"{path.name} cannot hold {what}: use .nrrd, .nii.gz or .mha")


def _one_of(volume: Volume, choice: str | None) -> Volume:
    array: Any = volume.array
    count = array.shape[-1]
    colours: Sequence[np.ndarray] = [array[..., index] for index in range(3)] if count in (3, 4) else []
    if choice == "grey":
        if count > 1 and not colours:
            raise InputError(f"@grey mixes red, green and blue, but it has {count} components")
        return volume.with_array(array[..., :3] @ LUMA if colours else array[..., 0])
    if choice is None and _is_grey(array):
        choice = "0"
    index = _index(choice, count, "time points or components" + " (@grey mixes colours)" * bool(colours))
    return volume.with_array(np.ascontiguousarray(array[..., index]))


def _is_grey(array: np.ndarray) -> bool:
    """Grey pictures are often saved as RGB, or with an opaque alpha channel."""
    count = array.shape[-1]
    if count not in (2, 3, 4) or array.dtype.kind != "u":
        return False
    opaque = count == 3 or (array[..., -1] == np.iinfo(array.dtype).max).all()
    return bool(opaque) and (count == 2 or all(np.array_equal(array[..., 0], array[..., k]) for k in (1, 2)))


def _index(choice: str | None, count: int, things: str) -> int:
    if choice is None and count == 1:
        return 0
    if choice is not None and choice.isdecimal() and int(choice) < count:
        return int(choice)
    if count == 1:
        raise InputError(f"it holds one image, so there is no @{choice}")
    raise InputError(f"it holds {count} {things}: choose one by adding @0 to @{count - 1} to its name")
