"""Decodes a DICOM file's pixels, and turns them into the values that they stand for."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from medkernels.errors import InputError, raise_if_out_of_memory
from medkernels.io.contents import no_python_warnings
from medkernels.io.dicom.slices import Slice, read_dataset
from medkernels.io.itk_errors import itk_errors

_PIXEL_MODULE = (
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "PlanarConfiguration",
    "NumberOfFrames",
    "Rows",
    "Columns",
    "BitsAllocated",
    "BitsStored",
    "HighBit",
    "PixelRepresentation",
    "PixelData",
)


def read_values(slices: Sequence[Slice]) -> list[np.ndarray]:
    """For slices of one file, arrays [y, x, component] in the stated units. Padding is NaN."""
    path = slices[0].path
    try:
        with no_python_warnings():
            dataset = read_dataset(path)
            stored = _stored(dataset).reshape(-1, dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
            return [_values(stored[item.frame], dataset, *item.rescale) for item in slices]
    except InputError as error:
        raise InputError(f"{path.name} {error}") from None
    except Exception as error:  # pydicom has no error class of its own
        raise_if_out_of_memory(error)
        raise InputError(f"{path.name} is cut short or damaged ({str(error).splitlines()[0]})") from None


def _stored(dataset: Any) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_transfer_syntax:
        raise InputError(f"has the private transfer syntax {syntax}: convert it with gdcmconv --raw")
    if syntax.is_compressed and syntax != pydicom.uid.RLELossless:
        return _decompressed(dataset)
    array = pydicom.pixels.pixel_array(dataset)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _decompressed(dataset: Any) -> np.ndarray:
    """ITK has the JPEG codecs, but inverts and rescales by its own rules, so it is shown nothing but the pixels."""
    import SimpleITK as sitk

    bare = pydicom.Dataset({dataset[keyword].tag: dataset[keyword] for keyword in _PIXEL_MODULE if keyword in dataset})
    if dataset.SamplesPerPixel == 1:
        bare.add_new("PhotometricInterpretation", "CS", "MONOCHROME2")
    bare.SOPClassUID, bare.SOPInstanceUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "1.2"
    bare.ensure_file_meta()
    syntax = bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    failure = InputError(f"is damaged, or its compression ({syntax.name}) is not read here: try gdcmconv --raw")
    with tempfile.TemporaryDirectory() as folder:
        bare.save_as(path := Path(folder, "pixels.dcm"), enforce_file_format=True)
        with itk_errors(lambda cause: failure):
            return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))


def _values(stored: np.ndarray, dataset: Any, slope: float, intercept: float) -> np.ndarray:
    """MONOCHROME1, windows and presentation tables say how to show values, and do not change them."""
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pydicom.pixels.apply_color_lut(stored[..., 0], dataset)
    if dataset.SamplesPerPixel > 1:
        return stored
    values = stored
    if dataset.get("ModalityLUTSequence"):
        values = pydicom.pixels.apply_modality_lut(stored, dataset)
    elif (slope, intercept) != (1, 0):
        values = stored * np.float64(slope) + intercept
        is_whole = stored.dtype.kind != "f" and slope.is_integer() and intercept.is_integer()
        fitting = [kind for kind in (np.int16, np.int32) if is_whole and np.abs(values).max() <= np.iinfo(kind).max]
        values = values.astype([*fitting, np.float32][0])
    padding = _padding(stored, dataset)
    return np.where(padding, np.nan, values.astype(np.float32)) if padding.any() else values


def _padding(stored: np.ndarray, dataset: Any) -> np.ndarray:
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    value, limit = (dataset.get(f"{prefix}PixelPadding{name}") for name in ("Value", "RangeLimit"))
    if not isinstance(value, int | float):
        return np.zeros((), bool)
    # The cast mends the common slip of writing -2000 as the unsigned 63536.
    ends = np.array([value, limit if isinstance(limit, int | float) else value]).astype(stored.dtype)
    return (stored >= ends.min()) & (stored <= ends.max())
