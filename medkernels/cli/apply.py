"""`medkernels apply`."""

import argparse
from pathlib import Path

import numpy as np

from medkernels.cli import console
from medkernels.errors import InputError
from medkernels.io import Outputs
from medkernels.io.applying import carry, transform_points
from medkernels.io.paths import extension
from medkernels.io.points import POINT_FILES, read_points
from medkernels.io.volumes import as_series, check_format, read_grid, read_whole, source_files, write_volume
from medkernels.warp import INTERPOLATIONS, is_label_map


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each transform carries its moving image onto its fixed image, and a chain acts in the order given: to take A"
        " to C, give the transform of A onto B, then that of B onto C. ANTs lists them the other way round, so give"
        " 0GenericAffine.mat first and 1Warp.nii.gz second. Points go the same way as their image, from moving to"
        " fixed. With --invert both go from fixed to moving, which is the way that ITK's TransformPoint maps."
    )
    parser.add_argument(
        "input", metavar="INPUT", help="an image or DICOM folder; or points in .csv, .mrk.json or .fcsv"
    )
    parser.add_argument(
        "--transform",
        action="append",
        required=True,
        metavar="FILE",
        help="a transform of ours, ITK's or ANTs' (.h5, .tfm, .mat, or a displacement field); repeat it for a chain",
    )
    parser.add_argument("--like", metavar="REFERENCE", help="the image whose grid the output takes; points need none")
    parser.add_argument("--output", required=True, metavar="OUT", help="where the result goes")
    parser.add_argument("--invert", action="store_true", help="run the whole chain backwards, from fixed to moving")
    parser.add_argument(
        "--interpolation", choices=INTERPOLATIONS, help="default: nearest for a label map, and linear for all else"
    )
    parser.add_argument(
        "--outside",
        type=float,
        metavar="VALUE",
        help="for voxels that the input does not reach (default: its background)",
    )


def run(arguments: argparse.Namespace) -> int:
    sources = filter(None, [arguments.input, arguments.like, *arguments.transform])
    job = _points if extension(Path(arguments.input)) in POINT_FILES else _image
    with Outputs(file for source in sources for file in source_files(source)) as outputs:
        done = job(arguments, outputs.draft(arguments.output))
    console.say(done)
    return 0


def _image(arguments: argparse.Namespace, draft: Path) -> str:
    if not arguments.like:
        raise InputError("an image needs --like, the image whose grid it is to take")
    contents, grid = read_whole(arguments.input), read_grid(arguments.like)
    image = contents.volume
    check_format(draft, grid, image.array.dtype, image.is_vector, is_colour=not contents.timing)
    interpolation = arguments.interpolation or ("nearest" if is_label_map(image) else "linear")
    result = carry(
        (arguments.input, image),
        arguments.transform,
        (arguments.like, grid),
        arguments.invert,
        interpolation,
        arguments.outside,
    )
    if contents.timing:
        write_volume(draft, as_series(result, contents.timing))
    else:
        write_volume(draft, result)
    why = ", since it looks like a label map" * (interpolation == "nearest" and not arguments.interpolation)
    return f"Resampled onto {'x'.join(map(str, grid.size))} voxels, with {interpolation} interpolation{why}"


def _points(arguments: argparse.Namespace, draft: Path) -> str:
    if arguments.interpolation or arguments.outside is not None:
        raise InputError("--interpolation and --outside are for images, not points")
    if extension(draft) != (kind := extension(Path(arguments.input))):
        raise InputError(f"the points keep their format, so {arguments.output} must end in {kind}")
    points = read_points(arguments.input)
    moved = transform_points(points.lps, arguments.transform, invert=arguments.invert)
    if (lost := np.flatnonzero(np.isnan(moved).any(axis=1))).size:
        raise InputError(f"point {lost[0] + 1} of {arguments.input} has no image, as where a transform folds")
    points.write(draft, moved)
    return f"Carried {len(moved)} points from {'fixed to moving' if arguments.invert else 'moving to fixed'}"
