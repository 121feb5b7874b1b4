"""Keeps a registration's history and times, and tells the caller how far it is."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator

from medkernels.progress import Progress
from medkernels.registration.report import Iteration

PROGRESS_INTERVAL = 0.02  # seconds; iterations on a GPU come far faster than anyone can watch
MESSAGES = {
    "prepare": "Preparing the images",
    "search": "Searching for the start",
    "rigid": "Rigid stage",
    "affine": "Affine stage",
    "bspline": "B-spline stage",
    "outputs": "Warping the image",
}


class Monitor:
    """`shares` is the part of the progress bar that each stage takes, in the order in which they run."""

    def __init__(
        self, shares: dict[str, float], progress: Progress, on_iteration: Callable[[Iteration], None] | None
    ) -> None:
        self._shares, self._progress, self._on_iteration = shares, progress, on_iteration
        self._stage, self._message = "", ""
        self._done = self._fraction = 0.0
        self._started = self._stage_started = self._reported = time.perf_counter()
        self._level = self._levels = 1
        self._is_recording = True
        self.history: list[Iteration] = []
        self.stage_seconds: dict[str, float] = {}

    def begin(self, stage: str) -> None:
        self._end_stage()
        self._stage, self._message, self._fraction = stage, MESSAGES[stage], self._done
        self.heartbeat()

    def begin_level(self, number: int, count: int) -> None:
        self._level, self._levels = number, count
        self._message = f"{MESSAGES[self._stage]}, level {number} of {count}"
        self.heartbeat()

    def record(self, iteration: int, most: int, metric: float) -> None:
        if self._is_recording:
            step = Iteration(self._stage, self._level, iteration, metric)
            self.history.append(step)
            if self._on_iteration is not None:
                self._on_iteration(step)
            # Each level takes about three times as long as the one before.
            within = (3 ** (self._level - 1) * (1 + 2 * iteration / most) - 1) / (3**self._levels - 1)
            self._fraction = max(self._fraction, self._done + within * self._shares[self._stage])
        if time.perf_counter() - self._reported > PROGRESS_INTERVAL:
            self.heartbeat()

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        """For fits that are no part of the result."""
        was_recording, self._is_recording = self._is_recording, False
        yield
        self._is_recording = was_recording

    def heartbeat(self) -> None:
        self._reported = time.perf_counter()
        self._progress(min(self._fraction / sum(self._shares.values()), 1.0), self._message)

    def finish(self) -> float:
        """The seconds since the start."""
        self._end_stage()
        self._progress(1.0, "Done")
        return self._stage_started - self._started

    def _end_stage(self) -> None:
        now = time.perf_counter()
        if self._stage:
            self.stage_seconds[self._stage] = now - self._stage_started
            self._done += self._shares[self._stage]
        self._stage_started = now
