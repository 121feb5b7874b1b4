"""Copies between ordinary host arrays and the GPU, through two pinned buffers.

While the GPU moves one buffer, threads fill or drain the other. Left to the driver, the same copy runs on one thread
and takes several times as long.
"""

import numpy as np

from medkernels.device.cpu import CpuDevice
from medkernels.device.driver import Driver
from medkernels.device.memory import Pool, pinned_array

BUFFER_BYTES = 16 << 20
DIRECT_BYTES = 64 << 10  # the driver is quicker up to here
PIECE_BYTES = 2 << 20  # one huge page, and long enough to be worth waking a thread


class Staging:
    """Serves one stream. Host arrays are given as flat bytes."""

    def __init__(self, driver: Driver, stream: int, pinned: Pool) -> None:
        self._driver, self._stream, self._pinned = driver, stream, pinned
        self._cpu = CpuDevice()
        self._buffers: list[tuple[np.ndarray, int]] = []

    def upload(self, target: int, source: np.ndarray) -> None:
        """Returns once `source` has been read; the GPU may still be copying."""
        if len(source) <= DIRECT_BYTES:
            self._driver.copy(target, source.ctypes.data, len(source), self._stream)
            return
        for start in range(0, len(source), BUFFER_BYTES):
            part = source[start : start + BUFFER_BYTES]
            buffer, moved = self._next_buffer()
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
            buffer, moved = self._next_buffer()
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

    def _next_buffer(self) -> tuple[np.ndarray, int]:
        if len(self._buffers) < 2:
            self._driver.synchronize(self._stream)  # the block's last owner may have copies in flight
            buffer = pinned_array(self._pinned.take(BUFFER_BYTES), (BUFFER_BYTES,), np.dtype(np.uint8))
            self._buffers.insert(0, (buffer, self._driver.new_event()))
        else:
            self._buffers.reverse()
        return self._buffers[0]

    def _host_copy(self, target: np.ndarray, source: np.ndarray) -> None:
        pieces = -(-len(source) // PIECE_BYTES)
        self._cpu.run(lambda start, stop: np.copyto(target[start:stop], source[start:stop]), len(source), pieces=pieces)
