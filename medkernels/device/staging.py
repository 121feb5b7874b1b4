"""Copies between ordinary host arrays and the GPU, through two pinned buffers.

While the GPU moves one buffer, threads fill or drain the other. Left to the driver, the same copy runs on one thread
and takes several times as long.
"""

import numpy as np

from medkernels.device.cpu import CpuDevice
from medkernels.device.driver import Driver
from medkernels.device.memory import Pool, pinned_array

BUFFER_BYTES = 64 << 20  # few rounds, since waking the threads costs as much as copying 10 MB
DIRECT_BYTES = 64 << 10  # the driver is quicker up to here
THREAD_BYTES = 2_500_000  # the least that is worth waking another thread for


class Staging:
    """Serves one stream. Host arrays are given as flat bytes."""

    def __init__(self, driver: Driver, stream: int, pinned: Pool) -> None:
        self._driver, self._stream, self._pinned = driver, stream, pinned
        self._cpu = CpuDevice()
        self._buffers: list[tuple[np.ndarray, int]] = [(np.empty(0, np.uint8), driver.new_event()) for _ in range(2)]

    def upload(self, target: int, source: np.ndarray) -> None:
        """Returns once `source` has been read; the GPU may still be copying."""
        if len(source) <= DIRECT_BYTES:
            self._driver.copy(target, source.ctypes.data, len(source), self._stream)
            return
        for start in range(0, len(source), BUFFER_BYTES):
            part = source[start : start + BUFFER_BYTES]
            buffer, moved = self._next_buffer(len(part))
            self._driver.wait_for_event(moved, None)
            self._host_copy(buffer[: len(part)], part)
            self._driver.copy(target + start, buffer.ctypes.data, len(part), self._stream)
            self._driver.record_event(moved, self._stream)

    def download(self, target: np.ndarray, source: int) -> None:
        """Returns once `target` is complete."""
        if len(target) <= DIRECT_BYTES:
            self._driver.copy(target.ctypes.data, source, len(target), self._stream)
            self._driver.synchronize(self._stream)
            return
        arriving = None
        for start in range(0, len(target), BUFFER_BYTES):
            part = target[start : start + BUFFER_BYTES]
            buffer, moved = self._next_buffer(len(part))
            self._driver.copy(buffer.ctypes.data, source + start, len(part), self._stream)
            self._driver.record_event(moved, self._stream)
            if arriving:
                self._drain(*arriving)
            arriving = part, buffer, moved
        if arriving:
            self._drain(*arriving)

    def _drain(self, part: np.ndarray, buffer: np.ndarray, moved: int) -> None:
        self._driver.wait_for_event(moved, None)
        self._host_copy(part, buffer[: len(part)])

    def _next_buffer(self, nbytes: int) -> tuple[np.ndarray, int]:
        """The buffer used longest ago, and the event after its last copy. Pinning is slow, so it grows by need."""
        self._buffers.reverse()
        buffer, moved = self._buffers[0]
        if len(buffer) < nbytes:
            # This block, and the next one's last owner, may have copies in flight.
            self._driver.synchronize(self._stream)
            size = 1 << (nbytes - 1).bit_length()
            self._buffers[0] = pinned_array(self._pinned.take(size), (size,), buffer.dtype), moved
        return self._buffers[0]

    def _host_copy(self, target: np.ndarray, source: np.ndarray) -> None:
        def copy(start: int, stop: int) -> None:
            np.copyto(target[start:stop], source[start:stop])

        # In a short copy, spare pieces let this thread take over the share of one that wakes late.
        threads = min(1 + len(source) // THREAD_BYTES, self._cpu.threads)
        self._cpu.run(copy, len(source), pieces=threads * (2 if 1 < threads <= 4 else 1), threads=threads)
