"""Reads from a DICOM header where each frame lies and what its stored numbers mean."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid

from medkernels.errors import InputError, raise_if_out_of_memory
from medkernels.io.contents import ASSUMED_SPACING, can_hold, no_python_warnings

# Slices that differ in one of these are never one volume.
CONTRASTS = (
    "EchoTime",
    "EffectiveEchoTime",
    "EchoNumbers",
    "ComplexImageComponent",
    "DiffusionBValue",
    "ReferencedSegmentNumber",
    "FrameOfReferenceUID",
)
# These may also change from slice to slice within one volume.
OCCASIONS = (
    "ImageType",
    "FrameType",
    "ConvolutionKernel",
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
    "DiffusionGradientOrientation",
    "InversionTime",
    "FlipAngle",
    "StackID",
    "AcquisitionNumber",
    "TriggerTime",
    "NominalCardiacTriggerDelayTime",
    "FrameReferenceTime",
    "AcquisitionDate",
    "AcquisitionTime",
)
_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "ImagePlanePixelSpacing", "NominalScannedPixelSpacing")
_NOT_ALONG_A_STACK = {"FrameTime", "FrameTimeVector", "AngularViewVector", "TimeSlotVector", "DetectorVector"}
_HEADER_SEQUENCES = ("DetectorInformationSequence", "RealWorldValueMappingSequence")  # the first places SPECT
_ULTRASOUND_CENTIMETRES = 3
_UNSTATED = {"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PlanarConfiguration": 0}


@dataclasses.dataclass(frozen=True)
class Slice:
    """One frame of one file."""

    path: Path
    frame: int
    series: tuple[Any, ...]
    title: str
    uid: str
    order: tuple[int, int]
    marks: dict[str, tuple[float | str, ...]]  # the values of `CONTRASTS` and `OCCASIONS`
    position: np.ndarray
    is_located: bool  # or else `position` is relative to the file's first frame
    axes: np.ndarray
    spacing: np.ndarray  # the third is for a slice that is alone
    rescale: tuple[float, float]
    notes: tuple[str, ...]
    refusal: str | None


def read_dataset(file: Any, **options: Any) -> Any:
    """With what old and bare files leave unstated, such as the transfer syntax."""
    dataset = pydicom.dcmread(file, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    for keyword, value in _UNSTATED.items() if "Rows" in dataset else ():
        if dataset.get(keyword) in (None, ""):
            setattr(dataset, keyword, value)
    return dataset


def read_slices(path: Path) -> list[Slice]:
    """A report or a plan has none."""
    try:
        with no_python_warnings(), path.open("rb") as file:  # pydicom remarks on every bent rule
            header = read_dataset(file, stop_before_pixels=True)
            kind = (header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID") or uid.UID("")).name
            if "Rows" not in header and kind and "Image Storage" not in kind:
                return []
            return _parse(path, header, _refusal(header, path.stat().st_size, file.tell()))
    except Exception as error:  # pydicom has no error class of its own
        raise_if_out_of_memory(error)
        raise InputError(f"the header of {path.name} is cut short or damaged") from None


def _refusal(header: Any, size: int, header_size: int) -> str | None:
    syntax = header.file_meta.TransferSyntaxUID
    if {"MOSAIC", "VFRAME"} & set(_values(header.get("ImageType"))):
        return "is a mosaic of slices, as Siemens and UIH save fMRI and diffusion: convert it with dcm2niix"
    if "TotalPixelMatrixColumns" in header:
        return "is a tiled whole-slide image: export a region of it as TIFF, for example with QuPath"
    if "MRSpectroscopyAcquisitionType" in header or header.get("SOPClassUID") == uid.MRSpectroscopyStorage:
        return "holds spectra, not an image"
    if syntax in uid.MPEGTransferSyntaxes:
        return "is a video: extract it with gdcmraw"
    packed = syntax not in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
    claimed = pydicom.pixels.utils.get_expected_length(header)
    return None if can_hold(size if packed else size - header_size, claimed, packed) else "is cut short"


class _Tags:
    """Looks a keyword up in a frame's functional groups, then in the shared ones, then in the header."""

    def __init__(self, *holders: Any) -> None:
        self._holders = holders

    def first(self, *keywords: str, default: Any = None) -> Any:
        for tag in map(pydicom.tag.Tag, keywords):
            for holder in self._holders:
                if tag in holder.keys() and not holder[tag].is_empty:  # noqa: SIM118 (many times faster)
                    return holder[tag].value
        return default


def _macros(groups: Any) -> list[Any]:
    items = [element.value[0] for element in groups if element.VR == "SQ" and element.value and not element.is_private]
    return items + [inner for item in items for inner in item.get("DiffusionGradientDirectionSequence", [])]


def _parse(path: Path, header: Any, refusal: str | None) -> list[Slice]:
    count = 1 if refusal else int(header.get("NumberOfFrames") or 1)
    groups = header.get("PerFrameFunctionalGroupsSequence") or [[]] * count
    common = [macro for shared in header.get("SharedFunctionalGroupsSequence") or [] for macro in _macros(shared)]
    common += [header, *(header[keyword][0] for keyword in _HEADER_SEQUENCES if header.get(keyword))]
    frames = [_Tags(*_macros(groups[index]), *common) for index in range(count)]
    positions = [tags.first("ImagePositionPatient", "ImagePositionVolume") for tags in frames]
    each_is_placed = count == 1 or (positions[0] is not None and "PerFrameFunctionalGroupsSequence" in header)
    offsets, offset_note = (np.zeros(count), None) if each_is_placed else _offsets(frames[0], count)
    number = int(header.get("SeriesNumber") or 0)
    is_scout = "LOCALIZER" in _values(header.get("ImageType"))
    slices = []
    for index, tags in enumerate(frames):
        cosines = np.array(tags.first("ImageOrientationPatient", "ImageOrientationVolume", default=np.eye(2, 3)), float)
        along_row, along_column = (axis / np.linalg.norm(axis) for axis in cosines.reshape(2, 3))
        axes = np.column_stack([along_row, along_column, np.cross(along_row, along_column)])
        if not np.isfinite(axes).all():
            raise ValueError
        between_rows, between_columns, spacing_note = _pixel_spacing(tags)
        depth = abs(float(tags.first("SpacingBetweenSlices") or tags.first("SliceThickness") or 1))
        item = Slice(
            path=path,
            frame=index,
            series=(number, str(header.get("SeriesInstanceUID")), header.Rows, header.Columns, is_scout),
            title=f"series {number} {header.get('SeriesDescription') or header.get('Modality') or ''}".strip(),
            uid=str(header.get("SOPInstanceUID") or path),
            order=(int(header.get("InstanceNumber") or 0), index),
            marks={name: _mark(tags, name) for name in (*CONTRASTS, *OCCASIONS)},
            position=np.array(positions[index] or [0, 0, 0], float).reshape(3) + offsets[index] * axes[:, 2],
            is_located=positions[index] is not None,
            axes=axes,
            spacing=np.array([between_columns, between_rows, depth]),
            rescale=_rescale(tags),
            notes=tuple(filter(None, (spacing_note, offset_note))),
            refusal=refusal,
        )
        slices.append(item)
    return slices


def _values(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | pydicom.multival.MultiValue) else [value]


def _mark(tags: _Tags, keyword: str) -> tuple[float | str, ...]:
    try:
        values = _values(tags.first(keyword))
    except ValueError:  # a malformed number here is no reason to refuse the image
        return ()
    return tuple(round(float(value), 2) if isinstance(value, int | float) else str(value) for value in values)


def _offsets(tags: _Tags, count: int) -> tuple[np.ndarray, str | None]:
    """How far along the normal the frames lie from the first, where they have no positions of their own."""
    if listed := _values(tags.first("GridFrameOffsetVector", "SliceLocationVector")):
        return np.array(listed[:count], float) - float(listed[0]), None
    step, thickness = tags.first("SpacingBetweenSlices"), tags.first("SliceThickness")
    numbers = np.array(_values(tags.first("SliceVector")) or range(count), float)
    pointers = {pydicom.datadict.keyword_for_tag(tag) for tag in _values(tags.first("FrameIncrementPointer"))}
    if pointers & _NOT_ALONG_A_STACK and "SliceVector" not in pointers and not step:
        return np.zeros(count), None
    note = "states no spacing between its slices, so " + (
        f"their thickness of {float(thickness):g} mm was assumed" if thickness else "1 mm was assumed"
    )
    return (numbers - numbers[0]) * float(step or thickness or 1), None if step else note


def _pixel_spacing(tags: _Tags) -> tuple[float, float, str | None]:
    """Between rows, between columns, and a note if they were assumed."""
    stated = [_values(tags.first(keyword)) for keyword in _SPACINGS]
    regions = {
        (abs(10 * region.PhysicalDeltaY), abs(10 * region.PhysicalDeltaX))
        for region in tags.first("SequenceOfUltrasoundRegions", default=[])
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _ULTRASOUND_CENTIMETRES
    }
    for values in [*stated, *(regions if len(regions) == 1 else [])]:
        if values and all(value and value > 0 for value in values):
            return float(values[0]), float(values[-1]), None
    height, width = tags.first("PixelAspectRatio", default=(1, 1))
    return (height / width if height and width else 1.0), 1.0, ASSUMED_SPACING


def _rescale(tags: _Tags) -> tuple[float, float]:
    if scaling := tags.first("DoseGridScaling"):
        return float(scaling), 0.0
    rescale = float(tags.first("RescaleSlope") or 1), float(tags.first("RescaleIntercept") or 0)
    if rescale != (1, 0):
        return rescale
    # Parametric maps state their units only here.
    return float(tags.first("RealWorldValueSlope") or 1), float(tags.first("RealWorldValueIntercept") or 0)
