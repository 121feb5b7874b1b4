"""`medkernels register`."""

import argparse
from typing import Any

from medkernels.cli import console, flags
from medkernels.cli.pair import register_files
from medkernels.cli.roles import CHECKS, INPUTS, OUTPUTS, PAIRED, REPEATED, STEERING, sides
from medkernels.errors import InputError
from medkernels.registration import PRESETS, RegistrationParameters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name in "fixed", "moving":
        parser.add_argument(name, nargs="?", metavar=name.upper(), help=INPUTS[name])
    _add_files(parser, dict(list(INPUTS.items())[2:]), "FILE")
    _add_files(parser.add_argument_group("steering"), STEERING, "FILE")
    _add_files(parser.add_argument_group("checks"), CHECKS, "FILE")
    group = parser.add_argument_group("outputs (at least one)")
    _add_files(group, OUTPUTS, "OUT")
    group.add_argument(
        "--outside",
        type=float,
        metavar="VALUE",
        help="what --warped holds beyond the moving image (default: its background)",
    )
    group = parser.add_argument_group("cohorts")
    group.add_argument(
        "--batch",
        metavar="PAIRS.csv",
        help="a table with the columns fixed and moving, and any other file named above. A flag with two files is two"
        " columns, and a repeated one is numbered: points_fixed, points_moving, channel_1_fixed, labels_2",
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="run the batch on this Dask cluster")
    flags.add_parameters(parser, RegistrationParameters, PRESETS)


def _add_files(group: Any, helps: dict[str, str], metavar: str) -> None:
    for name, text in helps.items():
        how: dict[str, Any] = {"nargs": 2, "metavar": ("FIXED", "MOVING")} if name in PAIRED else {"metavar": metavar}
        group.add_argument(flags.flag(name), action="append" if name in REPEATED else "store", help=text, **how)


def _files(arguments: argparse.Namespace) -> dict[str, str]:
    files: dict[str, str] = {}
    for name in (*INPUTS, *STEERING, *CHECKS, *OUTPUTS):
        given = getattr(arguments, name)
        for number, value in enumerate(filter(None, given or [] if name in REPEATED else [given]), 1):
            numbered = f"{name}_{number}" if number > 1 else name
            files.update(zip(sides(numbered), value, strict=True) if name in PAIRED else [(numbered, value)])
    return files


def run(arguments: argparse.Namespace) -> int:
    parameters, files = flags.chosen_parameters(arguments, RegistrationParameters), _files(arguments)
    if arguments.batch:
        from medkernels.cli.batch import run_batch

        page = files.pop("picture", None)
        if files:
            raise InputError(f"with --batch, {next(iter(files))} is a column of the table, not an argument")
        return run_batch(arguments.batch, parameters, arguments.device, arguments.scheduler, arguments.outside, page)
    if arguments.scheduler:
        raise InputError("--scheduler needs --batch")
    if "moving" not in files:
        raise InputError("give FIXED and MOVING, or --batch")
    if len(arguments.labels or []) != len(arguments.warped_labels or []):
        raise InputError("--labels and --warped-labels go together: give one of each for every label map")
    if not (files.keys() & OUTPUTS.keys() or arguments.check_points or arguments.check_labels):
        raise InputError("name at least one output, such as --transform OUT.h5")
    with console.progress_bar() as progress:
        report, checks = register_files(files, parameters, arguments.device, progress, outside=arguments.outside)
    console.warn(report.warnings)
    for line in f"{report}\n{checks}".splitlines():
        console.say(line)
    return 0
