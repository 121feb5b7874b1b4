"""`medkernels demo`."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

import medkernels
from medkernels.cli import console, flags
from medkernels.device import Device
from medkernels.errors import InputError
from medkernels.io import Outputs, write_picture

T = TypeVar("T")
Panels = dict[str, np.ndarray]

PANEL_HEIGHT, CAPTION_HEIGHT = 400, 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="OUT_DIR", type=Path, help="where the pictures go")
    flags.add_device(parser)


def run(arguments: argparse.Namespace) -> int:
    device = flags.chosen_device(arguments.device)
    try:
        arguments.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"the folder {arguments.folder} cannot be made: {error.strerror}") from None
    jobs = {"filter": _filter, "register": _register, "mosaic": _mosaic}
    with Outputs() as outputs:
        drafts = {name: outputs.draft(arguments.folder / f"{name}.png") for name in jobs}
        console.say(f"Running on {device}. The first run also compiles the kernels.")
        for name, job in jobs.items():
            verdict, panels = job(device)
            write_picture(drafts[name], _side_by_side(panels))
            console.say(f"{name}: {verdict}")
    console.say(f"The pictures are in {arguments.folder}")
    return 0


def _timed(job: Callable[[], T]) -> tuple[T, float]:
    """The second run is timed, since the first loads or compiles the kernels."""
    job()
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def _filter(device: Device) -> tuple[str, Panels]:
    from medkernels.convolution.phantom import make_phantom

    phantom = make_phantom()
    result, seconds = _timed(
        lambda: medkernels.normalized_convolution(
            phantom.image, phantom.certainty, outputs=("value", "magnitude"), fill=True, device=device
        )
    )
    plain = medkernels.normalized_convolution(phantom.image, method="plain", device=device)
    truth = phantom.truth.array
    ours, theirs = (np.sqrt(np.nanmean((fit.value.array - truth) ** 2)) for fit in (result, plain))
    volumes = {"Damaged input": phantom.image, "Plain filter": plain.value, "Normalized": result.value}
    panels = {name: _grey(volume.array, truth) for name, volume in volumes.items()}
    panels |= {"Truth": _grey(truth, truth), "Gradient": _grey(result.magnitude.array, result.magnitude.array)}
    return f"RMS error {ours:.1f}, against {theirs:.1f} for a plain filter; {seconds:.3f} s", panels


def _register(device: Device) -> tuple[str, Panels]:
    from medkernels.registration.phantom import make_pair
    from medkernels.resample import resample

    pair = make_pair()
    result, seconds = _timed(lambda: medkernels.register(pair.fixed, pair.moving, device=device))
    before = np.linalg.norm(pair.moving_points - pair.fixed_points, axis=1).mean()
    fixed = _grey(pair.fixed.array, pair.fixed.array)
    start, end = (
        _grey(volume.array, pair.moving.array) for volume in (resample(pair.moving, pair.fixed), result.warped)
    )
    squares = (np.indices(fixed.shape) * 6 // len(fixed)).sum(axis=0) % 2 == 0
    panels = {"Fixed": fixed, "Moving": start}
    panels |= {"Checkerboard, before": np.where(squares, fixed, start), "After": np.where(squares, fixed, end)}
    return f"landmark error from {before:.2f} to {pair.error_mm(result.transform):.2f} mm; {seconds:.3f} s", panels


def _mosaic(device: Device) -> tuple[str, Panels]:
    from medkernels.mosaic.phantom import phantom_video

    video = phantom_video()
    frames = list(video)

    def stitch() -> "medkernels.mosaic.MosaicResult":
        mosaicker = medkernels.Mosaicker(device=device)
        for frame in frames:
            mosaicker.add(frame)
        return mosaicker.finish()

    result, seconds = _timed(stitch)
    mosaic = result.maps[0]
    error = np.nanmean(video.errors(mosaic.poses))
    verdict = f"{mosaic.placed.sum()} of {len(frames)} frames placed, mean error {error:.2f} px; {seconds:.3f} s"
    return verdict, {"One frame": frames[len(frames) // 2], "Mosaic": mosaic.image, "Truth": video.picture}


def _grey(array: np.ndarray, window_of: np.ndarray) -> np.ndarray:
    """The middle slice as bytes."""
    low, high = np.nanpercentile(window_of, [0.5, 99.5])
    return (255 * np.nan_to_num((array[len(array) // 2] - low) / (high - low)).clip(0, 1)).astype(np.uint8)


def _side_by_side(panels: Panels) -> np.ndarray:
    import cv2

    columns = []
    for caption, pixels in panels.items():
        scale = PANEL_HEIGHT / len(pixels)
        size = round(scale * pixels.shape[1]), PANEL_HEIGHT
        scaled = cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST if scale > 2 else cv2.INTER_AREA)
        column = np.zeros((CAPTION_HEIGHT + PANEL_HEIGHT, size[0] + 4, 3), np.uint8)
        column[CAPTION_HEIGHT:, 2:-2] = np.atleast_3d(scaled)
        cv2.putText(column, caption, (8, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
        columns.append(column)
    return np.hstack(columns)
