"""`medkernels demo`."""

import argparse
import contextlib
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import medkernels
from medkernels.cli import console, flags
from medkernels.device import CpuDevice, Device, activity, select_device
from medkernels.errors import InputError
from medkernels.io import Outputs, write_picture

T = TypeVar("T")
Panels = dict[str, np.ndarray]

PANEL_HEIGHT, CAPTION_HEIGHT = 400, 32
_PIPES: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="OUT_DIR", type=Path, help="where the pictures go")
    flags.add_device(parser)


def run(arguments: argparse.Namespace) -> int:
    before, device = activity.compilations(), flags.chosen_device(arguments.device)
    try:
        arguments.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"the folder {arguments.folder} cannot be made: {error.strerror}") from None
    with Outputs() as outputs:
        drafts = {name: outputs.draft(arguments.folder / f"{name}.png") for name in JOBS}
        console.say(f"Running on {device}")
        with contextlib.closing(_verdicts(drafts, device, before)) as verdicts:
            for name, verdict in verdicts:
                console.say(f"{name}: {verdict}")
    console.say(f"The pictures are in {arguments.folder}")
    return 0


def perform(name: str, picture: str | Path, device: str | Device) -> str:
    """Run one job, draw its picture, and say how it went."""
    verdict, panels = JOBS[name](select_device(device))
    write_picture(picture, _side_by_side(panels))
    return verdict


def _verdicts(pictures: dict[str, Path], device: Device, before: int) -> Generator[tuple[str, str], None, None]:
    """Once there are more compilations than `before`, spare cores take the later jobs. Numba needs a process each."""
    first, *others = pictures
    has_ended = threading.Event()
    helpers: list[subprocess.Popen[str]] = []

    def watch() -> None:
        while activity.compilations() == before:
            if has_ended.wait(0.02):
                return
        console.say("Compiling the kernels, with the jobs side by side: run it again for their true speed")
        for n in range(spare := min(CpuDevice().threads - 1, len(others))):
            jobs = [(name, str(pictures[name]), device.kind) for name in others[n::spare]]
            settings = sys.path, sys.pycache_prefix, sys.dont_write_bytecode
            script = f"import sys; sys.path, sys.pycache_prefix, sys.dont_write_bytecode = {settings!a}\n"
            script += f"from {__name__} import perform\n"
            script += f"for job in {jobs!a}: print(job[0], perform(*job), flush=True)"
            with contextlib.suppress(OSError):
                helpers.append(subprocess.Popen([sys.executable, "-c", script], text=True, **_PIPES))

    (watcher := threading.Thread(target=watch)).start()
    try:
        try:
            yield first, perform(first, pictures[first], device)
        finally:
            has_ended.set()
            watcher.join()
        said = dict(line.partition(" ")[::2] for helper in helpers for line in helper.communicate()[0].splitlines())
    finally:
        for helper in helpers:
            with helper:
                helper.kill()
    for name in others:  # what a helper failed at is done here, where its error shows
        yield name, said.get(name) or perform(name, pictures[name], device)


def _timed(job: Callable[[], T], is_quick: bool) -> tuple[T, str]:
    """A first run also loads or compiles the kernels, so a quick job is timed on its second."""
    if is_quick:
        job()
    before, start = activity.compilations(), time.perf_counter()
    result = job()
    seconds, also = time.perf_counter() - start, "compiling" if activity.compilations() > before else "loading"
    return result, f"{seconds:.3f} s" if is_quick else f"{seconds:.1f} s, with {also} its kernels"


def _filter(device: Device) -> tuple[str, Panels]:
    from medkernels.convolution.phantom import make_phantom

    phantom = make_phantom()
    result, seconds = _timed(
        lambda: medkernels.normalized_convolution(
            phantom.image, phantom.certainty, outputs=("value", "magnitude"), fill=True, device=device
        ),
        is_quick=True,
    )
    plain = medkernels.normalized_convolution(phantom.image, method="plain", device=device)
    truth = phantom.truth.array
    ours, theirs = (np.sqrt(np.nanmean((fit.value.array - truth) ** 2)) for fit in (result, plain))
    volumes = {"Damaged input": phantom.image, "Plain filter": plain.value, "Normalized": result.value}
    panels = {name: _grey(volume.array, truth) for name, volume in volumes.items()}
    panels |= {"Truth": _grey(truth, truth), "Gradient": _grey(result.magnitude.array, result.magnitude.array)}
    return f"RMS error {ours:.1f}, against {theirs:.1f} for a plain filter; {seconds}", panels


def _register(device: Device) -> tuple[str, Panels]:
    from medkernels.registration.phantom import make_pair
    from medkernels.resample import resample

    pair = make_pair((64, 64, 44))
    result, seconds = _timed(lambda: medkernels.register(pair.fixed, pair.moving, device=device), device.kind == "cuda")
    before = np.linalg.norm(pair.moving_points - pair.fixed_points, axis=1).mean()
    fixed = _grey(pair.fixed.array, pair.fixed.array)
    start, end = (
        _grey(volume.array, pair.moving.array) for volume in (resample(pair.moving, pair.fixed), result.warped)
    )
    squares = (np.indices(fixed.shape) * 6 // len(fixed)).sum(axis=0) % 2 == 0
    panels = {"Fixed": fixed, "Moving": start}
    panels |= {"Checkerboard, before": np.where(squares, fixed, start), "After": np.where(squares, fixed, end)}
    return f"landmark error from {before:.2f} to {pair.error_mm(result.transform):.2f} mm; {seconds}", panels


def _mosaic(device: Device) -> tuple[str, Panels]:
    from medkernels.mosaic.phantom import phantom_video

    medkernels.Mosaicker(device=device)  # on a GPU, its kernels then compile while the video is made
    video = phantom_video(frames=60, size=224, turns=1.1)
    rendered = CpuDevice().run(lambda start, stop: [video[n] for n in range(start, stop)], len(video))
    frames = [frame for piece in rendered for frame in piece]

    def stitch() -> "medkernels.mosaic.MosaicResult":
        mosaicker = medkernels.Mosaicker(device=device)
        for frame in frames:
            mosaicker.add(frame)
        return mosaicker.finish()

    result, seconds = _timed(stitch, device.kind == "cuda")
    mosaic = result.maps[0]
    error = np.nanmean(video.errors(mosaic.poses))
    verdict = f"{mosaic.placed.sum()} of {len(frames)} frames placed, mean error {error:.2f} px; {seconds}"
    return verdict, {"One frame": frames[len(frames) // 2], "Mosaic": mosaic.image, "Truth": video.picture}


JOBS = {"register": _register, "filter": _filter, "mosaic": _mosaic}  # the first has most to compile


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
