"""Lets a command wait for several things at once: files, and the device."""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def together(first: Callable[[], Any], *others: Callable[[], Any]) -> list[Any]:
    """What each returns, or the error of the earliest that fails. The `first` runs on this thread.

    The others are not waited for after an error, so they must only read.
    """
    pool = ThreadPoolExecutor(len(others), "medkernels-reader")
    try:
        futures = [pool.submit(contextvars.copy_context().run, call) for call in others]
        return [first(), *(future.result() for future in futures)]
    finally:
        pool.shutdown(wait=False)
