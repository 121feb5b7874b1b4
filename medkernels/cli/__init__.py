"""The `medkernels` command."""

import contextlib
import importlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

from medkernels import __version__
from medkernels.cli import console, startup
from medkernels.cli.parser import Parser
from medkernels.errors import InputError

# Each has a module of its name, with `add_arguments` and `run`. Only the one that is asked for is imported.
COMMANDS = {
    "demo": "Run all three jobs on generated data: pictures, errors against the known truth, and times.",
    "doctor": "Show the devices and drivers, and what to do next if the GPU is unusable.",
    "filter": "Repair, denoise, smooth or differentiate an image with missing or unreliable voxels.",
    "register": "Register a moving image to a fixed one, or a whole cohort of pairs.",
    "apply": "Carry an image, a label map, a series or points through saved transforms, with one resampling.",
    "stabilize": "Correct the motion in a 4D series, rigidly or not.",
    "template": "Build the unbiased average of several images, with each one's transform.",
    "mosaic": "Stitch a fetoscopic video into a mosaic.",
}
FAULT, BAD_INPUT, INTERRUPTED = 1, 2, 130


def command(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def build_parser(words: Sequence[str]) -> Parser:
    """With the flags of the command that `words` name."""
    # No abbreviations: a later flag would change what they mean.
    parser = Parser(prog="medkernels", description="Image filtering, registration and mosaicing.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"medkernels {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    chosen = next((word for word in words if word in COMMANDS), None)
    for name, text in COMMANDS.items():
        own = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        if name == chosen:
            command(name).add_arguments(own)
    return parser


def program() -> NoReturn:
    """Run the command line as a process of its own, and end it."""
    status = main()
    # All is written and tidied up by now. Unloading the libraries would take longer than a small job, and HDF5
    # would crash over a file that it failed to write.
    try:
        print(end="", flush=True)
    except OSError:
        status = status or FAULT
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    words = sys.argv[1:] if argv is None else argv
    if argv is None and threading.current_thread() is threading.main_thread():
        # A scheduler's kill and a closed terminal clean up as Ctrl-C does. Under nohup the latter is ignored.
        for number in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _interrupt)
        startup.hasten(words)
    return _run(words)


def _interrupt(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_IGN)  # a closing terminal signals twice, which would cut the clean-up short
    raise KeyboardInterrupt


def _run(words: Sequence[str]) -> int:
    logger, handler = logging.getLogger("medkernels"), console.LogHandler()
    logger.addHandler(handler)
    try:
        arguments = build_parser(words).parse_args(words)
        return command(arguments.command).run(arguments)
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # the terminal may be gone
            console.complain("interrupted", "unfinished outputs were not written")
        return INTERRUPTED
    except Exception as error:
        if (cause := console.cause(error)) is None:
            raise
        console.complain("error", cause)
        return BAD_INPUT if isinstance(error, InputError) else FAULT
    finally:
        logger.removeHandler(handler)
