"""Runs tasks on a worker thread while the window stays alive."""

import contextlib
import dataclasses
import functools
import queue
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import qt
import slicer

from medkernels.errors import Cancelled
from medkernels.mrml.task import Task
from medkernels.ui import drawing

# Slicer's event loop holds Python's lock even when idle, so the worker runs only while a timer waits on its behalf.
# This is also the longest that the wait delays a click.
LEND_SECONDS = 0.01
# The wait grows to this for a live task that is behind, which would otherwise starve while the views keep redrawing.
CATCH_UP_SECONDS = 0.08
# But it ends this long after the one before, so as not to lengthen a turn that was slow already.
LONGEST_TURN_SECONDS = 0.14
# Outputs are written in turns of this long, between which the window is redrawn.
TURN_SECONDS = 0.03
# Progress is reported at most and at least this often. In between, it waits until drawing is within the task's share.
REPORT_SECONDS = (1 / 30, 1.5)


@dataclasses.dataclass
class _Job:
    task: Task
    on_done: Callable[[Any], Iterator[None] | None]
    on_error: Callable[[Exception], None]
    on_progress: Callable[[float, str], None] | None
    on_end: Callable[[], None]
    status: tuple[float, str] = (0.0, "")
    reported_at: float = 0.0
    held_seconds: float = 0.0
    """How long the main thread has kept the worker waiting since the last report."""
    cancelled: bool = False
    error: Exception | None = None
    steps: Iterator[bool | None] | None = None
    """Each yields whether the window must be redrawn before the next."""

    def progress(self, fraction: float, message: str) -> None:
        if self.cancelled:
            raise Cancelled("cancelled")
        self.status = fraction, message

    def report(self, now: float) -> None:
        shortest, longest = REPORT_SECONDS
        due = min(max(shortest, self.held_seconds / self.task.drawing_share), longest)
        if self.on_progress is not None and now - self.reported_at >= due:
            self.reported_at, self.held_seconds = now, 0.0
            self.on_progress(*self.status)


class Runner:
    """One task at a time, on one thread. Every callback comes on the main thread."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="MedKernels")
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._job: _Job | None = None
        self._working = 0
        self._closed = False
        self._lent_until = 0.0
        self._timer = qt.QTimer()
        self._timer.timeout.connect(self._tick)
        slicer.app.connect("aboutToQuit()", self._join)

    @property
    def task(self) -> Task | None:
        """The task in hand, from its start until its outputs are written or it is cancelled."""
        return None if self._job is None else self._job.task

    @property
    def fraction(self) -> float:
        """Of the work in hand, what is done."""
        return 0.0 if self._job is None else self._job.status[0]

    @property
    def is_writing(self) -> bool:
        """Whether the work is over and the outputs are being written."""
        return self._job is not None and self._job.steps is not None

    @property
    def is_idle(self) -> bool:
        """Whether even cancelled work has ended."""
        return self._job is None and not self._working

    def start(
        self,
        task: Task,
        on_done: Callable[[Any], Iterator[None] | None],
        on_error: Callable[[Exception], None],
        on_progress: Callable[[float, str], None] | None = None,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        """Run `task` in place of any other.

        `on_done` gets its result, and may be a generator of short steps. `on_end` follows that or `on_error`.
        """
        self.cancel()
        job = self._job = _Job(task, on_done, on_error, on_progress, on_end)
        task.on_main = functools.partial(self._call_on_main, weakref.proxy(job))
        self._working += 1
        self._lent_until = time.perf_counter()
        self._executor.submit(self._work, job)
        self._timer.start(0)

    def cancel(self) -> None:
        """Forget the task now. Its work stops at its next progress report, and nothing more is heard of it."""
        if self._job is not None:
            self._job.cancelled, self._job.steps = True, None
            self._job = None

    def afterwards(self, call: Callable[[], None]) -> None:
        """Call something on the worker's thread once the work so far has ended, such as to free what that used."""

        def run() -> None:
            try:
                call()
            finally:
                self._calls.put(ended)

        def ended() -> None:
            self._working -= 1

        self._working += 1
        self._executor.submit(run)
        self._timer.start(0)

    def close(self) -> None:
        """Cancel, and let the thread end without waiting for it."""
        self.cancel()
        self._closed = True
        self._executor.shutdown(wait=False)
        self._timer.start(0)

    def _work(self, job: _Job) -> None:
        try:
            job.progress(0.0, "")
            job.task.work(job.progress)
        except Exception as error:
            # Left to the garbage collector, the work's arrays would linger, and its open files and
            # thread pools would be closed on any thread at any moment.
            traceback.clear_frames(error.__traceback__)
            job.error = None if job.cancelled else error
        finally:
            self._calls.put(functools.partial(self._worked, job))

    def _call_on_main(self, job: _Job, call: Callable[[], Any]) -> Any:
        reply: Future[Any] = Future()

        def answer() -> None:
            try:
                if not job.cancelled:
                    reply.set_result(call())
            except Exception as error:
                reply.set_exception(error)

        self._calls.put(answer)
        while not wait([reply], LEND_SECONDS).done:
            job.progress(*job.status)
        return reply.result()

    def _worked(self, job: _Job) -> None:
        self._working -= 1
        if not job.cancelled:
            job.steps = self._deliver(job)

    @staticmethod
    def _deliver(job: _Job) -> Iterator[bool | None]:
        if job.error is not None:
            raise job.error
        yield from job.task.finish()
        for _ in job.on_done(job.task.result) or ():
            yield True

    def _tick(self) -> None:
        # A step may open a dialog or process events, and must not be entered again meanwhile.
        self._timer.stop()
        try:
            if not self.is_writing:
                self._lend_time()
            # Loading a scene processes events while the scene is half made.
            if (job := self._job) is not None and not slicer.mrmlScene.IsBatchProcessing():
                self._advance(job)
        finally:
            if not self.is_idle:
                self._timer.start(0)
            elif self._closed:
                slicer.app.disconnect("aboutToQuit()", self._join)

    def _lend_time(self) -> None:
        job, now = self._job, time.perf_counter()
        if job is not None:
            job.held_seconds += now - self._lent_until
        deadline = min(now + CATCH_UP_SECONDS, self._lent_until + LONGEST_TURN_SECONDS)
        while True:
            with contextlib.suppress(queue.Empty):
                self._calls.get(timeout=LEND_SECONDS)()
                break
            if job is None or not job.task.is_behind() or time.perf_counter() > deadline:
                break
        self._lent_until = time.perf_counter()

    def _advance(self, job: _Job) -> None:
        now = time.perf_counter()
        try:
            if job.steps is None:
                job.report(now)
                return
            with drawing.held():
                for must_redraw in job.steps:
                    if must_redraw or job.cancelled or time.perf_counter() - now > TURN_SECONDS:
                        return
        except Exception as error:
            job.on_error(error)
        if self._job is job:
            self.cancel()
            job.on_end()

    def _join(self) -> None:
        # A thread that is still computing while the application is torn down would crash it.
        self.cancel()
        self._timer.stop()
        self._executor.shutdown()
