"""What the commands show: one-line messages and a progress bar."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from medkernels.errors import MedKernelsError, raise_if_out_of_memory
from medkernels.io.itk_errors import standard_error
from medkernels.progress import Progress, silent

_bars: list[Any] = []


def say(text: str) -> None:
    _write(text, sys.stdout)


def complain(kind: str, text: str) -> None:
    with standard_error:
        _write(f"medkernels: {kind}: {text}", sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        complain("warning", warning)


def cause(error: BaseException) -> str | None:
    """An error as one line, or None for one that is a bug."""
    try:
        raise_if_out_of_memory(error)
    except MemoryError:
        return "out of memory: crop or downsample the input, or give the job more (see ulimit -v)"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) if isinstance(error, MedKernelsError | OSError) else None


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(record.levelname.lower(), record.getMessage())


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """Shown on a terminal only."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield silent
        return
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its own is one between processes, which a quick exit would leak
    with tqdm(total=1.0, leave=False, bar_format="{percentage:3.0f}% |{bar:30}| {elapsed} {desc}") as bar:

        def progress(fraction: float, message: str) -> None:
            bar.set_description_str(message, refresh=False)
            bar.update(min(fraction, 1.0) - bar.n)

        _bars.append(bar)
        try:
            yield progress
        finally:
            _bars.pop()


def _write(text: str, file: TextIO) -> None:
    """File names may hold line breaks and terminal codes."""
    line = "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
    (_bars[-1].write if _bars else print)(line, file=file)
