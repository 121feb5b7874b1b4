"""The `medkernels` command."""

import argparse
import logging
import signal
import threading
from collections.abc import Sequence
from typing import NoReturn

from medkernels import __version__
from medkernels.cli import console, demo, doctor, filter, mosaic, register
from medkernels.errors import InputError, MedKernelsError

COMMANDS = {"demo": demo, "doctor": doctor, "filter": filter, "register": register, "mosaic": mosaic}
FAULT, BAD_INPUT, INTERRUPTED = 1, 2, 130


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser() -> Parser:
    # No abbreviations: a later flag would change what they mean.
    parser = Parser(prog="medkernels", description="Image filtering, registration and mosaicing.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"medkernels {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if argv is None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's kill cleans up as Ctrl-C does
    logger, handler = logging.getLogger("medkernels"), console.LogHandler()
    logger.addHandler(handler)
    try:
        arguments = build_parser().parse_args(argv)
        return COMMANDS[arguments.command].run(arguments)
    except (MedKernelsError, OSError, MemoryError) as error:
        console.complain("error", console.cause(error))
        return BAD_INPUT if isinstance(error, InputError) else FAULT
    except KeyboardInterrupt:
        console.complain("interrupted", "unfinished outputs were not written")
        return INTERRUPTED
    finally:
        logger.removeHandler(handler)
