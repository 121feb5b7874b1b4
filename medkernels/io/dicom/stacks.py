"""Puts a stack of DICOM slices on a rectangular grid."""

import dataclasses
from collections import defaultdict

import numpy as np

from medkernels.errors import InputError
from medkernels.io.contents import Contents
from medkernels.io.dicom.pixels import read_values
from medkernels.io.dicom.slices import Slice
from medkernels.volume import Volume

# Positions are written with two or three decimals, so a regular stack strays from its grid by this much of a voxel.
REGULAR_TOLERANCE = 0.05


@dataclasses.dataclass(frozen=True)
class Stack:
    """Parallel slices, each in its own place, in order along their normal. The tags `told_by` set it apart."""

    slices: list[Slice]
    told_by: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    refusal: str | None = None

    def __str__(self) -> str:
        first = self.slices[0]
        marks = [f"{name} {'/'.join(str(v).removesuffix('.0') for v in first.marks[name])}" for name in self.told_by]
        return ", ".join([first.title, *marks, f"{len(self.slices)} image{'s' * (len(self.slices) > 1)}"])

    def read(self) -> Contents:
        return read_together([self])[0]

    def _assembled(self, frames: list[np.ndarray]) -> Contents:
        first = self.slices[0]
        notes = list(dict.fromkeys([*self.notes, *(note for item in self.slices for note in item.notes)]))
        places = (np.array([item.position for item in self.slices]) - first.position) @ first.axes
        step = places[-1, 2] / (len(places) - 1) if len(places) > 1 else first.spacing[2]
        spacing = np.array([*first.spacing[:2], step])
        stray = np.abs(places / spacing - np.outer(range(len(places)), [0, 0, 1])).max(axis=0) > REGULAR_TOLERANCE
        voxels = np.stack(frames, dtype=np.float32 if any(frame.dtype == np.float32 for frame in frames) else None)
        volume = Volume(voxels, spacing, first.position, first.axes, is_vector=True)
        if not stray.any():
            return Contents(volume, notes)
        faults = " and ".join(
            ["gantry tilt"] * int(stray[:2].any()) + ["uneven steps or missing slices"] * int(stray[2])
        )
        if first.marks["ReferencedSegmentNumber"]:
            raise InputError("it is a segmentation that leaves slices out: convert it with dcmqi's segimage2itkimage")
        if volume.array.shape[-1] > 1:
            raise InputError(f"its colour slices have {faults}")
        volume = _straightened(volume.with_array(volume.array[..., 0]), places)
        steps = np.diff(places[:, 2])
        notes.append(
            f"has {faults} (steps of {steps.min():.3g} to {steps.max():.3g} mm), and was resampled onto a rectangular"
            f" grid of {'x'.join(map(str, volume.size))} voxels"
        )
        return Contents(volume.with_array(volume.array[..., None], is_vector=True), notes)


def read_together(stacks: list[Stack]) -> list[Contents]:
    """A file that holds frames of several is decoded once."""
    files = defaultdict(list)
    for stack in stacks:
        for refusal in [*(f"{item.path.name} {item.refusal}" for item in stack.slices if item.refusal), stack.refusal]:
            if refusal:
                raise InputError(refusal)
        for item in stack.slices:
            files[item.path].append(item)
    values = {path: iter(read_values(items)) for path, items in files.items()}
    return [stack._assembled([next(values[item.path]) for item in stack.slices]) for stack in stacks]


def _straightened(volume: Volume, places: np.ndarray) -> Volume:
    """Interpolate linearly between slices at `places` (mm along the axes). What no slice covers becomes NaN."""
    from scipy import ndimage

    heights, shifts = places[:, 2], places[:, :2] / volume.spacing[:2]
    count = max(len(heights), round(heights[-1] / np.quantile(np.diff(heights), 0.25)) + 1)
    low = np.floor(shifts.min(axis=0) + REGULAR_TOLERANCE)
    size = (np.ceil(shifts.max(axis=0) - REGULAR_TOLERANCE) - low).astype(int) + volume.size[:2]
    voxels = np.zeros((count, *size[::-1]), np.float32)
    indices = np.arange(len(heights))
    for target, between in zip(voxels, np.interp(np.linspace(0, heights[-1], count), heights, indices), strict=True):
        weights = 1 - np.abs(indices - between)
        for index in np.flatnonzero(weights > 1e-6):
            offset = np.round(low - shifts[index], 3)[::-1]
            target += weights[index] * ndimage.affine_transform(
                volume.array[index], np.eye(2), offset, target.shape, np.float32, order=1, cval=np.nan
            )
    origin = volume.origin + volume.direction[:, :2] @ (low * volume.spacing[:2])
    return Volume(voxels, [*volume.spacing[:2], heights[-1] / (count - 1)], origin, volume.direction)
