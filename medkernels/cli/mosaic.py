"""`medkernels mosaic`."""

import argparse
import itertools
import math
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
from medkernels.io.maps import Pixels, numbered, read_pixels, stale_maps, write_mapped_points, write_review
from medkernels.io.paths import require_extension
from medkernels.io.pictures import PICTURES
from medkernels.mosaic import PRESETS, MosaicMap, MosaicParameters, MosaicResult
from medkernels.progress import span

TRACKING_SHARE = 0.9  # of the progress bar; the final adjustment and redraw take the rest
DRAWN = {
    "output": lambda mosaic: mosaic.image,
    "coverage": lambda mosaic: mosaic.coverage,
    "before": lambda mosaic: mosaic.before,
    "vessels": lambda mosaic: mosaic.vessels(),
}
TABLES = ("poses", "mapped_points")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="VIDEO_OR_FOLDER", help="a video file, or a folder of numbered pictures")
    add("--output", required=True, metavar="OUT.png", help="the largest map, as last seen; others go to OUT-2.png, ...")
    add("--before", metavar="OUT.png", help="the map as first seen, before any burns")
    add("--vessels", metavar="OUT.png", help="the map with its vessels stressed, as an aid to viewing")
    add("--review", metavar="OUT.png", help="the map with the path, the gaps and the doubtful places drawn on it")
    add("--coverage", metavar="OUT.png", help="how well each pixel was seen")
    add("--poses", metavar="OUT.csv", help="each frame's status, and its best homography to the picture")
    add("--points", metavar="IN.csv", help="pixels to place: x,y for every frame, or frame,x,y")
    add("--mapped-points", metavar="OUT.csv", help="exactly where those lie in the picture")
    add(
        "--known-length",
        nargs=6,
        type=float,
        metavar=("FRAME", "X1", "Y1", "X2", "Y2", "MM"),
        help="two pixels of one frame and their distance on the tissue, which give the map a scale",
    )
    add("--first", type=int, default=0, metavar="N", help="the first frame to use, counting from 0")
    add("--last", type=int, metavar="N", help="the last frame to use")
    add("--step", type=int, default=1, metavar="N", help="use every Nth frame")
    add("--mask", metavar="FILE", help="a picture of the field of view; found by itself if not given")
    add("--calibration", metavar="FILE", help="an OpenCV calibration, to undo the lens's distortion")
    flags.add_parameters(parser, MosaicParameters, PRESETS)


def run(arguments: argparse.Namespace) -> int:
    parameters = flags.chosen_parameters(arguments, MosaicParameters)
    paths = {name: Path(path) for name in (*DRAWN, "review", *TABLES) if (path := getattr(arguments, name))}
    for name in paths.keys() - TABLES:
        require_extension(paths[name], PICTURES)
    if bool(arguments.points) != bool(arguments.mapped_points):
        raise InputError("--points and --mapped-points go together")
    frames = read_frames(arguments.input).part(arguments.first, arguments.last, arguments.step)
    pixels = read_pixels(arguments.points) if arguments.points else None
    ruler = _ruler(arguments.known_length) if arguments.known_length else None
    for asked in filter(None, (pixels, ruler)):
        asked.among(frames.numbers())
    inputs = filter(None, [arguments.mask, arguments.calibration, arguments.points])
    with Outputs([*frames.files, *inputs]) as outputs:
        drafts = {name: outputs.draft(path) for name, path in paths.items()}
        optics: dict[str, Any] = {"mask": _read_mask(arguments.mask) if arguments.mask else None}
        calibration = read_calibration(arguments.calibration) if arguments.calibration else None
        if calibration:
            optics |= {"camera_matrix": calibration.camera_matrix, "distortion": calibration.distortion}
        mosaicker = medkernels.Mosaicker  # it loads SciPy, while the device is still opening
        device, start = flags.chosen_device(arguments.device), time.perf_counter()
        result = _stitch(mosaicker(parameters=parameters, device=device, **optics), frames, calibration)
        seconds = time.perf_counter() - start
        if not result.maps:
            raise InputError(f"none of the {len(result.statuses)} frames of {arguments.input} shows anything to track")
        numbers, warnings = frames.numbers(len(result.statuses)), [*frames.warnings, *result.warnings]
        scales = [
            _scale(mosaic, ruler, numbers, arguments.known_length[5]) if ruler else None for mosaic in result.maps
        ]
        if ruler and not any(scales):
            warnings.append(
                "the known length lies on no map, so there is no scale: its frame is lost, or it is out of view"
            )
        for number, (mosaic, scale) in enumerate(zip(result.maps, scales, strict=True), start=1):
            if number > 1:
                drafts = {name: outputs.draft(numbered(path, number)) for name, path in paths.items()}
            for name in drafts.keys() & DRAWN:
                write_picture(drafts[name], DRAWN[name](mosaic))
            if "review" in drafts:
                write_review(drafts["review"], mosaic, result.statuses, scale)
            if "poses" in drafts:
                write_poses(drafts["poses"], result.statuses, mosaic.poses, numbers)
            if pixels:
                write_mapped_points(drafts["mapped_points"], mosaic, pixels, numbers, scale)
    console.warn([*warnings, *stale_maps(paths.values(), len(result.maps))])
    counts = ", ".join(f"{count} {status}" for status, count in Counter(result.statuses).most_common())
    console.say(f"{len(result.statuses)} frames ({counts}) in {seconds:.2f} s on {device}")
    for number, (mosaic, scale) in enumerate(zip(result.maps, scales, strict=True), start=1):
        rows, columns = mosaic.coverage.shape
        size = f", about {scale:.4g} mm a pixel" if scale else ""
        console.say(f"Map {number}: {columns}x{rows} pixels from {mosaic.placed.sum()} frames{size}")
    return 0


def _ruler(given: list[float]) -> Pixels:
    frame, *ends, millimetres = given
    if not (all(map(math.isfinite, given)) and frame.is_integer() and millimetres > 0 and ends[:2] != ends[2:]):
        raise InputError("--known-length takes a frame's number, two different pixels, and a length above 0")
    return Pixels("--known-length", np.full(2, int(frame)), np.reshape(ends, (2, 2)))


def _scale(mosaic: MosaicMap, ruler: Pixels, numbers: range, millimetres: float) -> float | None:
    """Millimetres a pixel, if the ruler is on this map."""
    length = math.dist(*mosaic.to_map(ruler.among(numbers), ruler.points))
    return millimetres / length if length > 0 else None


def _read_mask(path: str) -> np.ndarray:
    pixels = np.atleast_3d(read_picture(path))
    grey = pixels[..., :3].max(axis=2)
    if pixels.shape[2] == 4:
        grey = np.where(pixels[..., 3] > 0, grey, 0)
    return grey > grey.max() / 2  # JPEG leaves ripples round the edge


def _stitch(mosaicker: "medkernels.Mosaicker", frames: Frames, calibration: Calibration | None) -> MosaicResult:
    with console.progress_bar() as progress:
        for index, number, frame in zip(itertools.count(), frames.numbers(None), frames, strict=False):
            if calibration and index == 0:  # the engine scales it with later changes of size
                calibration.check_frame(frame.shape)
            status = mosaicker.add(frame).status
            progress(TRACKING_SHARE * min(1, index / frames.count) if frames.count else 0, f"frame {number}: {status}")
        return mosaicker.finish(progress=span(progress, TRACKING_SHARE, 1))
