"""`medkernels register`."""

import argparse

from medkernels.cli import console, flags
from medkernels.cli.batch import run_batch
from medkernels.cli.pair import INPUTS, OUTPUTS, PAIRED, register_files, sides
from medkernels.errors import InputError
from medkernels.registration import PRESETS, RegistrationParameters


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, text in INPUTS.items():
        if name in ("fixed", "moving"):
            parser.add_argument(name, nargs="?", metavar=name.upper(), help=text)
        else:
            parser.add_argument(
                flags.flag(name), action="append" if name == "initial" else "store", metavar="FILE", help=text
            )
    for name, text in PAIRED.items():
        parser.add_argument(flags.flag(name), nargs=2, metavar=("FIXED", "MOVING"), help=text)
    group = parser.add_argument_group("outputs (at least one)")
    for name, text in OUTPUTS.items():
        group.add_argument(flags.flag(name), metavar="OUT", help=text)
    group.add_argument(
        "--outside",
        type=float,
        metavar="VALUE",
        help="what --warped holds beyond the moving image (default: its background)",
    )
    group = parser.add_argument_group("cohorts")
    group.add_argument(
        "--batch", metavar="PAIRS.csv", help="a table with the columns fixed and moving, and any other file named above"
    )
    group.add_argument("--scheduler", metavar="ADDRESS", help="run the batch on this Dask cluster")
    flags.add_parameters(parser, RegistrationParameters, PRESETS)


def run(arguments: argparse.Namespace) -> int:
    parameters = flags.chosen_parameters(arguments, RegistrationParameters)
    initial, *more_initial = arguments.initial or [None]
    given = vars(arguments) | {"initial": initial}
    files = {name: given[name] for name in (*INPUTS, *OUTPUTS) if given[name]}
    for name in filter(given.get, PAIRED):
        files.update(zip(sides(name), given[name], strict=True))
    if arguments.batch:
        page = files.pop("picture", None)
        if files:
            raise InputError(f"with --batch, {next(iter(files))} is a column of the table, not an argument")
        return run_batch(arguments.batch, parameters, arguments.device, arguments.scheduler, arguments.outside, page)
    if arguments.scheduler:
        raise InputError("--scheduler needs --batch")
    if "moving" not in files:
        raise InputError("give FIXED and MOVING, or --batch")
    if not (files.keys() & OUTPUTS.keys() or arguments.check_points or arguments.check_labels):
        raise InputError("name at least one output, such as --transform OUT.h5")
    with console.progress_bar() as progress:
        report, checks = register_files(
            files, parameters, arguments.device, progress, outside=arguments.outside, more_initial=more_initial
        )
    console.warn(report.warnings)
    for line in f"{report}\n{checks}".splitlines():
        console.say(line)
    return 0
