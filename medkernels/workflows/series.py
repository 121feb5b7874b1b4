"""Corrects the motion in a series of images."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from medkernels.background import background
from medkernels.device import Device, select_device
from medkernels.errors import InputError
from medkernels.parameters import changed
from medkernels.progress import Progress, silent, span
from medkernels.registration import PRESETS, RegistrationParameters, Transform
from medkernels.registration.engine import Fixed, register
from medkernels.resample import resample
from medkernels.series import Series
from medkernels.volume import Volume, as_volume
from medkernels.warp import check_outside, without_overshoot
from medkernels.workflows.poses import Pose, moved, rigid_fit, subject_points

# Frames share a place in the scanner. Linear interpolation would blur those that moved, and not the others.
# A supple spline takes a change of contrast for motion.
DEFAULTS: dict[str, Any] = {"model": "rigid", "start": "headers", "interpolation": "cubic", "smoothness": 10.0}
MEASURED_POINTS = 2000


@dataclasses.dataclass(frozen=True)
class Motion:
    """Of one frame. `transform` maps points of the reference frame to this one, and `pose` is its rigid part.

    Over the subject, `displacement_mm` is the mean distance from the reference frame, and `step_mm` from the frame
    before. A frame that could not be registered has only its warning.
    """

    transform: Transform | None
    pose: Pose | None
    displacement_mm: float | None
    step_mm: float | None
    warnings: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Stabilized:
    """The corrected series, and the motion of each frame."""

    series: Series
    motion: tuple[Motion, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to doubt the result, each with its frames."""
        frames: dict[str, list[str]] = {}
        for number, frame in enumerate(self.motion):
            for text in frame.warnings:
                frames.setdefault(text, []).append(str(number))
        return tuple(f"frame{'s' * (len(each) > 1)} {', '.join(each)}: {text}" for text, each in frames.items())


def stabilize(
    series: Any,
    *,
    reference: int = 0,
    mask: Any = None,
    outside: float | None = None,
    preset: str = "default",
    device: str | Device = "auto",
    progress: Progress | None = None,
    **options: Any,
) -> Stabilized:
    """Bring every frame onto the frame `reference`, rigidly unless `model` says otherwise.

    `series` is a `Series`, a SimpleITK image whose fourth dimension is time, or a list of images on one grid. It may
    be in colour. `mask` is non-zero where the reference frame counts. `preset` and `options` are those of `register`.
    """
    if hasattr(series, "GetPixelID") and series.GetDimension() == 4:
        series = Series.from_sitk(series)
    frames, progress = _frames(series), progress or silent
    parameters = _parameters(preset, options)
    if not isinstance(reference, int | np.integer) or not 0 <= reference < len(frames):
        raise InputError(f"the reference must be a frame from 0 to {len(frames) - 1}, not {reference}")
    fixed, dtype = frames[reference], np.result_type(*{frame.array.dtype for frame in frames})
    if outside is not None:
        check_outside(outside, dtype)
    prepared, device = Fixed(fixed, mask), select_device(device)
    corrected = np.empty((len(frames), *fixed.array.shape), dtype)
    found: list[tuple[Transform | None, tuple[str, ...]]] = []
    refusals = []
    for number, frame in enumerate(frames):
        corrected[number] = frame.array
        if number == reference:
            found.append((Transform(np.eye(fixed.ndim + 1)), ()))
            continue
        step = span(_named(progress, f"frame {number}"), number / len(frames), (number + 1) / len(frames))
        try:
            result = register(prepared, frame, outside=outside, parameters=parameters, device=device, progress=step)
        except InputError as error:
            found.append((None, (f"not corrected, since {error}",)))
            refusals.append(error)
            continue
        fill = background(frame) if outside is None else outside
        corrected[number] = without_overshoot(result.warped.array, frame.array, fill)
        found.append((result.transform, result.warnings))
    if len(refusals) == len(frames) - 1:
        raise InputError(f"no frame could be registered to frame {reference}, the fixed image: {refusals[0]}")
    progress(1.0, "done")
    if not isinstance(series, Series):
        series = Series(corrected, fixed.spacing, fixed.origin, fixed.direction, is_vector=fixed.is_vector)
    return Stabilized(series.with_array(corrected, is_vector=fixed.is_vector), _motion(fixed, mask, found))


def _parameters(preset: str, options: dict[str, Any]) -> RegistrationParameters:
    base, given = RegistrationParameters.preset(preset), {**PRESETS[preset], **options}
    defaults = {name: value for name, value in DEFAULTS.items() if name not in given}
    if given.get("model") != "bspline":
        defaults.pop("smoothness", None)
    return changed(base, defaults | options)


def _named(progress: Progress, name: str) -> Progress:
    return lambda fraction, _: progress(fraction, name)


def _frames(series: Any) -> Sequence[Volume]:
    if not isinstance(series, Series | list | tuple) or len(series) < 2:
        raise InputError("a series needs two frames or more: a Series, a 4D image or a list of images")
    frames = [as_volume(series[number], f"frame {number}", colour=True) for number in range(len(series))]
    if apart := [number for number, frame in enumerate(frames) if not frame.same_grid(frames[0])]:
        raise InputError(f"frame {apart[0]} is not on the grid of frame 0")
    if unlike := [number for number, frame in enumerate(frames) if frame.array.shape != frames[0].array.shape]:
        raise InputError(f"frame {unlike[0]} has other colour channels than frame 0")
    return frames


def _motion(fixed: Volume, mask: Any, found: list[tuple[Transform | None, tuple[str, ...]]]) -> tuple[Motion, ...]:
    if mask is None:
        points = subject_points(fixed)
    else:
        inside = resample(as_volume(mask, "the mask", like=fixed), fixed, nearest=True).array
        points = moved(fixed.lps_from_index, np.argwhere(np.nan_to_num(inside))[:, ::-1])
    points = np.random.default_rng(0).choice(points, MEASURED_POINTS)
    rows, last = [], None
    for transform, warnings in found:
        if transform is None:
            rows.append(Motion(None, None, None, None, warnings))
            continue
        here = transform.map_points(points)
        starts = points, here if last is None else last
        apart, step = (float(np.linalg.norm(here - start, axis=1).mean()) for start in starts)
        rows.append(Motion(transform, Pose.of(rigid_fit(points, here), fixed), apart, step, warnings))
        last = here
    return tuple(rows)
