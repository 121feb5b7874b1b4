"""Progress reports, which are also the points where a long call can be cancelled."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the fraction done and what is being done. Raising `Cancelled` from it stops the work."""


def silent(fraction: float, message: str) -> None:
    """The progress callback of a caller who gave none."""


def span(progress: Progress, start: float, stop: float) -> Progress:
    """A callback for one step, whose 0..1 covers `start`..`stop` of the whole."""
    return lambda fraction, message: progress(start + fraction * (stop - start), message)
