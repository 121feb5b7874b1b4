"""Registers a table of pairs, here or on a Dask cluster, and resumes where an earlier run stopped."""

import contextlib
import contextvars
import logging
import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from medkernels.cli import cluster, console
from medkernels.cli.flags import chosen_device
from medkernels.cli.page import check_page, write_page
from medkernels.cli.pair import register_files
from medkernels.cli.roles import OUTPUTS, having, output_files
from medkernels.cli.rows import Pair, check_clashes, read_pairs
from medkernels.cli.summary import FIGURES, Summary, digest, stamps
from medkernels.errors import Cancelled, InputError
from medkernels.io.paths import existing_file
from medkernels.registration import RegistrationParameters

PAIRS_AT_ONCE = 3  # one is read, one registered, and one written

Outcome = dict[str, object]


def run_batch(
    table: str,
    parameters: RegistrationParameters,
    device: str,
    scheduler: str | None,
    outside: float | None,
    page: str | None,
) -> int:
    """Returns 1 if any pair failed. The summary beside the table is rewritten after each pair.

    With a `page`, every pair gets a picture.
    """
    path = existing_file(table).absolute()
    summary = Summary(path)
    pairs = read_pairs(path, parameters, outside, bool(page))
    if not page and any("picture" in pair.files for pair in pairs):
        page = str(path.with_name(f"{path.stem}-pictures.html"))
    page_path = Path(page).expanduser().absolute() if page else None
    check_clashes(pairs, path, summary, page_path)
    if page_path:
        check_page(page_path, len(pairs))
    if not scheduler:
        chosen_device(device)
    outcomes = _finished_before(pairs, summary)
    if outcomes:
        console.say(f"Resuming: {len(outcomes)} of {len(pairs)} pairs are already done")

    def rows() -> list[Outcome]:
        return [{"status": "pending", **outcomes.get(pair.line, {}), **vars(pair), **pair.files} for pair in pairs]

    summary.write(rows())
    pending = [pair for pair in pairs if pair.line not in outcomes]
    results = _on_cluster(pending, parameters, device, scheduler) if scheduler else _here(pending, parameters, device)
    with contextlib.closing(results):
        for pair, outcome in results:
            outcomes[pair.line] = outcome
            summary.write(rows())
            detail = f": {outcome['message']}" if outcome["message"] else ""
            console.say(f"[{len(outcomes)}/{len(pairs)}] line {pair.line} {outcome['status']}{detail}")
    if page_path:
        write_page(page_path, rows())
        console.say(f"The pictures are in {page_path}")
    failed = sum(outcome["status"] == "failed" for outcome in outcomes.values())
    console.say(f"{len(pairs) - failed} done, {failed} failed; see {summary.current}")
    return 1 if failed else 0


def register_pair(pair: Pair, parameters: RegistrationParameters, device: str, **how: Any) -> Outcome:
    """Runs wherever the work is done. Whatever goes wrong becomes the pair's outcome."""
    logger, logged = logging.getLogger("medkernels"), _PairLog()
    logger.addHandler(logged)
    try:
        if missing := [name for name in ("fixed", "moving") if name not in pair.files]:
            raise InputError(f"the cell for {missing[0]} is empty")
        for name in having(pair.files, OUTPUTS):
            Path(pair.files[name]).parent.mkdir(parents=True, exist_ok=True)
        report, checks = register_files(pair.files, parameters, device, outside=pair.outside, **how)
        written = digest(stamps(output_files(pair.files)))
    except Exception as error:
        return {"status": "failed", "message": console.cause(error) or repr(error)}
    finally:
        logger.removeHandler(logged)
    figures = {name: round(getattr(report, name), 4) for name in FIGURES}
    for time in "before", "after":
        if checks.landmarks:
            figures[f"landmark_error_{time}_mm"] = round(checks.landmarks[time]["mean_mm"], 4)
        if checks.labels:
            figures[f"dice_{time}"] = round(checks.labels[time]["mean_dice"], 4)
    message = "; ".join([*logged.messages, *report.warnings])
    status = "doubtful" if report.warnings else "done"
    return {"status": status, "message": message, "device": report.device, "output_fingerprint": written, **figures}


class _PairLog(logging.Handler):
    """The warnings of one pair, from its own thread and from those that read for it."""

    _current: contextvars.ContextVar[logging.Handler | None] = contextvars.ContextVar("pair", default=None)

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._current.set(self)

    def emit(self, record: logging.LogRecord) -> None:
        if self._current.get() is self:
            self.messages.append(record.getMessage())


def _here(
    pairs: list[Pair], parameters: RegistrationParameters, device: str
) -> Generator[tuple[Pair, Outcome], None, None]:
    """In order. The pairs take turns on the device, and read and write meanwhile."""
    waiting = iter(pairs)
    # Until one has succeeded, libraries load and kernels compile, which Ctrl-C can cut short on this thread only.
    for pair in waiting:
        yield pair, (outcome := register_pair(pair, parameters, device))
        if outcome["status"] != "failed":
            break
    has_stopped = threading.Event()

    def progress(fraction: float, message: str) -> None:
        if has_stopped.is_set():
            raise Cancelled

    pool, how = ThreadPoolExecutor(PAIRS_AT_ONCE, "medkernels-pair"), {"progress": progress, "turn": threading.Lock()}
    try:
        for pair, future in [(pair, pool.submit(register_pair, pair, parameters, device, **how)) for pair in waiting]:
            while not wait([future], 0.2).done:  # on Windows, Ctrl-C does not end an endless wait
                pass
            yield pair, future.result()
    finally:
        has_stopped.set()
        pool.shutdown(cancel_futures=True)  # those under way remove their drafts


def _on_cluster(
    pairs: list[Pair], parameters: RegistrationParameters, device: str, scheduler: str
) -> Generator[tuple[Pair, Outcome], None, None]:
    with cluster.connected(scheduler) as client:
        for pair, outcome in cluster.run_each(client, register_pair, pairs, parameters, device):
            if isinstance(outcome, Exception):  # a killed worker, or one without MedKernels
                outcome = {"status": "failed", "message": f"the cluster could not run it: {outcome!r}"}
            yield pair, outcome


def _finished_before(pairs: list[Pair], summary: Summary) -> dict[int, Outcome]:
    outcomes: dict[int, Outcome] = {}
    for pair in pairs:
        with contextlib.suppress(OSError):  # an output is gone
            if row := summary.finished(pair.fingerprint, output_files(pair.files)):
                outcomes[pair.line] = dict(row)
    return outcomes
