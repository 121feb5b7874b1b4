"""`medkernels stabilize`."""

import argparse
from pathlib import Path

import numpy as np

from medkernels.cli import console, flags
from medkernels.cli.threads import together
from medkernels.errors import InputError
from medkernels.io import Outputs
from medkernels.io.paths import require_extension
from medkernels.io.tables import write_table
from medkernels.io.volumes import check_format, read_image, read_volume, source_files, write_volume
from medkernels.registration import PRESETS, RegistrationParameters
from medkernels.series import Series
from medkernels.volume import Volume
from medkernels.workflows.series import DEFAULTS, Stabilized, stabilize

COLUMNS = (
    *("frame", "time_s", "angle_x_degrees", "angle_y_degrees", "angle_z_degrees"),
    *("shift_x_mm", "shift_y_mm", "shift_z_mm", "displacement_mm", "step_mm", "warnings"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "series", metavar="SERIES", help="a 4D NIfTI, NRRD, MetaImage or MGH file, or a DICOM series with time points"
    )
    parser.add_argument("--output", required=True, metavar="OUT", help="the corrected series, with the same timing")
    parser.add_argument("--motion", metavar="OUT.csv", help="each frame's angles, shifts and displacement")
    parser.add_argument("--reference", type=int, default=0, metavar="N", help="the frame that stays (default: 0)")
    parser.add_argument("--mask", metavar="FILE", help="where that frame counts, such as the organ to hold still")
    parser.add_argument(
        "--outside", type=float, metavar="VALUE", help="for voxels that moved out of view (default: the background)"
    )
    flags.add_parameters(parser, RegistrationParameters, PRESETS, DEFAULTS)


def run(arguments: argparse.Namespace) -> int:
    options = flags.given_parameters(arguments, RegistrationParameters)
    sources = filter(None, [arguments.series, arguments.mask])
    with Outputs(file for source in sources for file in source_files(source)) as outputs:
        draft, table = outputs.draft(arguments.output), arguments.motion and outputs.draft(arguments.motion)
        if table:
            require_extension(Path(arguments.motion), (".csv",))
        device, image = together(lambda: flags.chosen_device(arguments.device), lambda: read_image(arguments.series))
        series = _as_series(image, arguments.series)
        check_format(draft, series.grid, series.array.dtype, is_vector=True)
        with console.progress_bar() as progress:
            result = stabilize(
                series,
                reference=arguments.reference,
                mask=arguments.mask and read_volume(arguments.mask, like=series.grid),
                outside=arguments.outside,
                preset=arguments.preset or "default",
                device=device,
                progress=progress,
                **options,
            )
        if isinstance(image, Series):
            write_volume(draft, result.series)
        else:
            write_volume(draft, image.with_array(np.moveaxis(result.series.array, 0, -1), is_vector=True))
        if table:
            _write_motion(table, result, is_timed=isinstance(image, Series))
    console.warn(result.warnings)
    distances = [frame.displacement_mm or 0 for frame in result.motion]
    farthest = distances.index(max(distances))
    console.say(f"Stabilized {len(distances)} frames; frame {farthest} had moved most, by {max(distances):.2f} mm")
    return 0


def _as_series(image: Volume | Series, name: str) -> Series:
    if isinstance(image, Series):
        return image
    # Slicer's sequences state no timing, and look like vectors. So do colours and fields, of up to four components.
    if not image.is_vector or image.array.shape[-1] <= 4:
        raise InputError(f"{name} is no series: it has no fourth axis of time")
    return Series(np.moveaxis(image.array, -1, 0), image.spacing, image.origin, image.direction)


def _write_motion(path: Path, result: Stabilized, is_timed: bool) -> None:
    rows = []
    for number, frame in enumerate(result.motion):
        figures: list[float | None] = [None] * 6
        if pose := frame.pose:
            figures = [*(0.0, 0.0, *pose.angles_degrees)[-3:], *(*pose.shifts_mm, 0.0)[:3]]
        time = result.series.time_origin + number * result.series.time_step
        figures = [time if is_timed else None, *figures, frame.displacement_mm, frame.step_mm]
        rows.append([number, *("" if x is None else round(x, 4) + 0 for x in figures), "; ".join(frame.warnings)])
    write_table(path, COLUMNS, rows)
