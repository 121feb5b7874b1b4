"""Timers, and the row that a benchmark reports."""

import dataclasses
import statistics
import time


@dataclasses.dataclass(frozen=True)
class Row:
    """One measurement. `by` is "MedKernels", a peer's name, "floor" or "ceiling"."""

    work: str
    value: float
    unit: str = "ms"
    by: str = "MedKernels"
    note: str = ""


def host_ms(function, repeats=7, warm_ups=1):
    """The median wall time of a call that waits for its own result."""
    for _ in range(warm_ups):
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def device_ms(stream, enqueue, repeats=21, warm_ups=3):
    """The median time that the GPU spends on what `enqueue` puts on the stream."""
    with stream:
        for _ in range(warm_ups):
            enqueue()
        times = []
        for _ in range(repeats):
            start = stream.event()
            enqueue()
            times.append(stream.event().ms_since(start))
    return statistics.median(times)
