"""Reads and writes SimpleITK transforms."""

import itertools
import logging
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.io import nifti
from medkernels.io.contents import MARK
from medkernels.io.itk_errors import itk_errors
from medkernels.io.itk_writing import incomplete
from medkernels.io.outputs import whole_file
from medkernels.io.paths import PathLike, existing_file, extension, require_extension
from medkernels.io.placement import saved_from_stated
from medkernels.io.volumes import read_whole
from medkernels.volume import Volume

WRITABLE = (".h5", ".hdf5", ".tfm", ".txt")
FIELDS = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
_OTHERS = "convert FSL's with c3d_affine_tool, FreeSurfer's with lta_convert, and elastix's with transformix -def all"
_HEADER_BYTES, _SUPERBLOCK_BYTES = 1 << 15, 56


def read_transform(path: PathLike) -> Any:
    """A SimpleITK transform from an ITK transform file, or from an image of displacements as ITK and ANTs write it."""
    import SimpleITK as sitk

    path = existing_file(path)
    if extension(path) in FIELDS:
        return _read_field(path)
    try:
        failure = InputError(f"it is not a whole ITK transform (.h5, .tfm, .mat); {_OTHERS}")
        with tempfile.TemporaryDirectory() as folder, itk_errors(lambda cause: failure):
            is_lower_case = path.suffix == extension(path)  # ITK knows no other extensions
            return sitk.ReadTransform(
                str(path if is_lower_case else shutil.copyfile(path, f"{folder}/t{extension(path)}"))
            )
    except InputError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _read_field(path: Path) -> Any:
    import nibabel
    import SimpleITK as sitk

    contents = read_whole(path)
    field = contents.volume
    if not field.is_vector or field.array.shape[-1] != field.ndim or field.array.dtype.kind != "f":
        raise InputError(f"{path} is an image, but no transform: a field has {field.ndim} displacements a voxel")
    # FSL saves its three as time points; NiftyReg and SPM name theirs. All three mean something else by them.
    is_named = extension(path) in nifti.EXTENSIONS and nibabel.load(path).header.get_intent()[2] in (
        "NREG_TRANS",
        "Mapping",
    )
    if contents.timing or is_named:
        raise InputError(
            f"{path} is a field of FSL, SPM or NiftyReg, not of ITK: convert it, as wb_command -convert-warpfield does"
        )
    placed = saved_from_stated(path, path, field) @ field.lps_from_index
    spacing = np.linalg.norm(placed[:-1, :-1], axis=0)
    field = Volume(field.array.astype(np.float64), spacing, placed[:-1, -1], placed[:-1, :-1] / spacing, is_vector=True)
    return sitk.DisplacementFieldTransform(field.to_sitk())


def read_between(paths: Sequence[PathLike], fixed: tuple[PathLike, Volume], moving: tuple[PathLike, Volume]) -> Any:
    """A chain of files as one transform, from points of one image to those of another. Each comes with its source."""
    import SimpleITK as sitk

    warn_of_ants_order(paths)
    transforms, n = [read_transform(path) for path in paths], fixed[1].ndim
    for path, transform in zip(paths, transforms, strict=True):
        if transform.GetDimension() != n:
            raise InputError(f"{path} is {transform.GetDimension()}D, but the images are {n}D")
    before = saved_from_stated(existing_file(paths[-1]), *fixed)
    after = np.linalg.inv(saved_from_stated(existing_file(paths[0]), *moving))
    for place, matrix in (0, after), (len(paths) + 1, before):
        if (matrix != np.eye(len(matrix))).any():
            transforms.insert(place, sitk.AffineTransform(matrix[:-1, :-1].ravel().tolist(), matrix[:-1, -1].tolist()))
    return sitk.CompositeTransform(transforms) if len(transforms) > 1 else transforms[0]


def warn_of_ants_order(paths: Sequence[PathLike]) -> None:
    for first, second in itertools.pairwise(Path(path).name for path in paths):
        if (prefix := re.fullmatch(r"(.*)1Warp\.nii(\.gz)?", first)) and second == f"{prefix[1]}0GenericAffine.mat":
            logging.getLogger("medkernels").warning(
                "%s is given before %s, as ANTs lists them: here the first acts first, so swap them", first, second
            )


def write_transform(path: PathLike, transform: Any) -> None:
    """Write a SimpleITK transform."""
    import SimpleITK as sitk

    parts = _parts(transform)
    with whole_file(path) as draft:
        require_extension(draft, WRITABLE)
        is_hdf5 = extension(draft) in (".h5", ".hdf5")
        # After a failed write HDF5 takes the process down at exit, so Python meets a full disk or a quota first.
        if is_hdf5:
            draft.write_bytes(bytes(sum(8 * part.GetNumberOfParameters() + _HEADER_BYTES for part in parts)))
        with itk_errors(lambda cause: incomplete()):
            sitk.WriteTransform(transform, str(draft))
        # ITK misses the faults of a full disk. HDF5 opens with the length that it meant to have, and in text each part
        # ends with its fixed parameters.
        size = draft.stat().st_size
        with draft.open("rb+") as file:
            if is_hdf5:
                is_whole = size > 0 and size.to_bytes(8, "little") in file.read(_SUPERBLOCK_BYTES)
            else:
                ends = [line.endswith(b"\n") for line in file if line.startswith(b"FixedParameters:")]
                is_whole = ends == [True] * len(parts)
            if not is_whole:
                raise incomplete()
            file.seek(size)
            file.write(f"# {MARK}\n".encode())  # a comment in text, and past the end of what HDF5 reads


def _parts(transform: Any) -> list[Any]:
    transform = transform.Downcast()
    if transform.GetName() != "CompositeTransform":
        return [transform]
    return [part for n in range(transform.GetNumberOfTransforms()) for part in _parts(transform.GetNthTransform(n))]
