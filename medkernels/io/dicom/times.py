"""Joins DICOM stacks that are one series' time points."""

import contextlib

import numpy as np
from pydicom.valuerep import TM

from medkernels.io.contents import Contents
from medkernels.io.dicom.slices import Slice
from medkernels.io.dicom.stacks import REGULAR_TOLERANCE, Stack, read_together

_MILLISECONDS = ("TriggerTime", "NominalCardiacTriggerDelayTime", "FrameReferenceTime")
_MAY_CHANGE = {
    *_MILLISECONDS,
    *("TemporalPositionIdentifier", "TemporalPositionIndex", "AcquisitionNumber", "AcquisitionDate", "AcquisitionTime"),
}


def read_time_points(stacks: list[Stack]) -> Contents | None:
    """None unless they lie in one place, and differ in nothing but time: echoes and b-values are no time points."""

    def description(stack: Stack) -> list[object]:
        return [
            (item.series, [item.marks[name] for name in sorted(item.marks.keys() - _MAY_CHANGE)])
            for item in stack.slices
        ]

    if any(description(stack) != description(stacks[0]) for stack in stacks):
        return None
    parts = read_together(stacks)
    first = parts[0].volume
    if first.array.shape[-1] > 1 or not all(part.volume.same_grid(first) for part in parts):
        return None
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    timing = 0.0, 1.0
    if (seconds := _seconds([stack.slices[0] for stack in stacks])) is None:
        notes.append("does not state when its time points were taken, so they were assumed to be 1 s apart")
    else:
        steps = np.diff(seconds)
        timing = float(seconds[0]), float(steps.mean())
        if np.ptp(steps) > REGULAR_TOLERANCE * steps.mean():
            notes.append(f"has time steps of {steps.min():.3g} to {steps.max():.3g} s, and was given their mean")
    array = np.concatenate([part.volume.array for part in parts], axis=-1)
    return Contents(first.with_array(array, is_vector=True), notes, timing)


def _seconds(slices: list[Slice]) -> np.ndarray | None:
    """By the first tag that rises through them. A time of day counts from the first."""
    for name in (*_MILLISECONDS, "AcquisitionTime"):
        with contextlib.suppress(ValueError, IndexError, AttributeError):  # it is malformed or missing
            values = [item.marks[name][0] for item in slices]
            if name in _MILLISECONDS:
                seconds = np.array(values, float) / 1000
            else:
                clock = [(time.hour, time.minute, time.second, time.microsecond) for time in map(TM, values)]
                seconds = np.array(clock) @ [3600, 60, 1, 1e-6]
                seconds = (seconds - seconds[0]) % 86400
            if (np.diff(seconds) > 0).all():
                return seconds
    return None
