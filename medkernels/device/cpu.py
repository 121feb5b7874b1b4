"""The CPU as a device: a thread pool for functions that release the GIL."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from medkernels.device.base import Device
from medkernels.errors import InputError

T = TypeVar("T")

# More pieces than threads, so that a slow core or an uneven piece does not hold the others up.
PIECES_PER_THREAD = 4


class CpuDevice(Device):
    """Runs on `threads` threads: by default MEDKERNELS_THREADS, or else every core that this process may use."""

    kind = "cpu"

    def __init__(self, threads: int | None = None) -> None:
        self.threads = _default_threads() if threads is None else threads
        if self.threads < 1:
            raise InputError(f"the number of threads must be at least 1, not {self.threads}")
        self.name = f"CPU ({self.threads} thread{'s' * (self.threads > 1)})"

    def run(
        self, function: Callable[..., T], count: int, *args: Any, pieces: int | None = None, threads: int | None = None
    ) -> list[T]:
        """Call `function(start, stop, *args)` over pieces of `range(count)`, and return the results in order."""
        threads = min(threads or self.threads, self.threads)
        if pieces is None:
            pieces = 1 if threads == 1 else PIECES_PER_THREAD * threads
        pieces = min(pieces, count)
        if pieces <= 1:
            return [function(0, count, *args) for _ in range(pieces)]
        bounds = [
            tapered_start(n, pieces, count) if pieces > threads else count * n // pieces for n in range(pieces + 1)
        ]
        results: list[Any] = [None] * pieces
        tickets = itertools.count()

        def work() -> None:
            while (piece := next(tickets)) < pieces:
                results[piece] = function(bounds[piece], bounds[piece + 1], *args)

        others = [_pool(self.threads - 1).submit(work) for _ in range(min(threads, pieces) - 1)]
        try:
            work()
        finally:
            tickets = itertools.count(pieces)  # after an error, no thread starts another piece
            started = [other for other in others if not other.cancel()]
            wait(started)
        for other in started:
            other.result()
        return results


def tapered_start(piece: int, pieces: int, count: int) -> int:
    """Where a piece starts. They shrink steadily to one item, so that the threads that share them all end together."""
    left = pieces - piece
    return count - left - (count - pieces) * left * left // (pieces * pieces)


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="medkernels")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a forked child has none of the threads


def _default_threads() -> int:
    if setting := os.environ.get("MEDKERNELS_THREADS"):
        if not setting.isdecimal():
            raise InputError(f"MEDKERNELS_THREADS must be a whole number, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
