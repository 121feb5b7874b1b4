"""Stitch a fetoscopic video into a mosaic."""

import argparse
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import medkernels
from medkernels.cli import console, flags
from medkernels.errors import InputError
from medkernels.io import (
    Calibration,
    Frames,
    Outputs,
    read_calibration,
    read_frames,
    read_picture,
    write_picture,
    write_poses,
)
from medkernels.io.paths import require_extension
from medkernels.io.pictures import PICTURES
from medkernels.mosaic import PRESETS, MosaicParameters, MosaicResult
from medkernels.progress import span

TRACKING_SHARE = 0.9  # of the progress bar; the final adjustment and redraw take the rest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="VIDEO_OR_FOLDER", help="a video file, or a folder of numbered pictures")
    parser.add_argument(
        "--output", required=True, metavar="OUT.png", help="the largest map; others go to OUT-2.png, ..."
    )
    parser.add_argument("--poses", metavar="OUT.csv", help="each frame's status, and its matrix to the picture")
    parser.add_argument("--coverage", metavar="OUT.png", help="how well each pixel was seen")
    parser.add_argument("--mask", metavar="FILE", help="a picture of the field of view; found by itself if not given")
    parser.add_argument("--calibration", metavar="FILE", help="an OpenCV calibration, to undo the lens's distortion")
    flags.add_parameters(parser, MosaicParameters, PRESETS)


def run(arguments: argparse.Namespace) -> int:
    parameters = flags.chosen_parameters(arguments, MosaicParameters)
    device = flags.chosen_device(arguments.device)
    paths = {name: Path(path) for name in ("output", "poses", "coverage") if (path := getattr(arguments, name))}
    for name in paths.keys() - {"poses"}:
        require_extension(paths[name], PICTURES)
    frames = read_frames(arguments.input)
    with Outputs([*frames.files, *filter(None, [arguments.mask, arguments.calibration])]) as outputs:
        drafts = {name: outputs.draft(path) for name, path in paths.items()}
        optics: dict[str, Any] = {"mask": _read_mask(arguments.mask) if arguments.mask else None}
        calibration = read_calibration(arguments.calibration) if arguments.calibration else None
        if calibration:
            optics |= {"camera_matrix": calibration.camera_matrix, "distortion": calibration.distortion}
        start = time.perf_counter()
        result = _stitch(medkernels.Mosaicker(parameters=parameters, device=device, **optics), frames, calibration)
        seconds = time.perf_counter() - start
        if not result.maps:
            raise InputError(f"none of the {len(result.statuses)} frames of {arguments.input} shows anything to track")
        for number, mosaic in enumerate(result.maps, start=1):
            if number > 1:
                drafts = {name: outputs.draft(path.with_stem(f"{path.stem}-{number}")) for name, path in paths.items()}
            write_picture(drafts["output"], mosaic.image)
            if "coverage" in drafts:
                write_picture(drafts["coverage"], mosaic.coverage)
            if "poses" in drafts:
                write_poses(drafts["poses"], result.statuses, mosaic.poses)
    console.warn([*frames.warnings, *result.warnings])
    counts = ", ".join(f"{count} {status}" for status, count in Counter(result.statuses).most_common())
    console.say(f"{len(result.statuses)} frames ({counts}) in {seconds:.2f} s on {device}")
    for number, mosaic in enumerate(result.maps, start=1):
        rows, columns = mosaic.coverage.shape
        console.say(f"Map {number}: {columns}x{rows} pixels from {mosaic.placed.sum()} frames")
    return 0


def _read_mask(path: str) -> np.ndarray:
    pixels = np.atleast_3d(read_picture(path))
    grey = pixels[..., :3].max(axis=2)
    if pixels.shape[2] == 4:
        grey = np.where(pixels[..., 3] > 0, grey, 0)
    return grey > grey.max() / 2  # JPEG leaves ripples round the edge


def _stitch(mosaicker: "medkernels.Mosaicker", frames: Frames, calibration: Calibration | None) -> MosaicResult:
    with console.progress_bar() as progress:
        for index, frame in enumerate(frames):
            if calibration and index == 0:  # the engine scales it with later changes of size
                calibration.check_frame(frame.shape)
            status = mosaicker.add(frame).status
            progress(TRACKING_SHARE * min(1, index / frames.count) if frames.count else 0, f"frame {index}: {status}")
        return mosaicker.finish(progress=span(progress, TRACKING_SHARE, 1))
