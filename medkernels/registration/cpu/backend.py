"""A team of threads as a `Backend`, and what the stages' kernels share."""

import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from medkernels.device import CpuDevice
from medkernels.device.team import Team

Array = np.ndarray

# Work is counted in cubic samples, of about 20 ns each.
WORK_PER_THREAD = 2_000  # less is not worth waking a thread for
WORK_PER_HEARTBEAT = 8_000_000  # for each thread
NOTHING = np.zeros(0, np.float32)  # stands for an array that is not given


class CpuBackend:
    def __init__(self, device: CpuDevice, heartbeat: Callable[[], None]) -> None:
        self._device, self._heartbeat, self._team = device, heartbeat, Team(device.threads)

    def close(self) -> None:
        self._team.close()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.zeros(shape, dtype)

    mailbox = zeros

    def upload(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    constant = fetch = upload

    def download(self, array: Array) -> Array:
        return array.copy()

    def copy(self, target: Array, source: Array) -> None:
        target[...] = source

    def repeated(self, operations: Callable[[], None], ahead: bool) -> Iterator[None]:
        while True:
            operations()
            yield

    def kernels(self, stage: str) -> Any:
        return importlib.import_module(f"{__package__}.{stage}").Kernels(self._device, self._team, self._heartbeat)


class CpuKernels:
    def __init__(self, device: CpuDevice, team: Team, heartbeat: Callable[[], None]) -> None:
        self.device, self._team, self._heartbeat = device, team, heartbeat

    def run(self, kernel: Callable[..., None], count: int, work: float, *args: Any) -> None:
        """Call `kernel(start, stop, *args)` over `range(count)`, on as many threads as the work is worth."""
        for start, stop in self.rounds(count, work):
            self._team.run(kernel, start, stop, args, int(work / WORK_PER_THREAD))

    def rounds(self, count: int, work: float) -> Iterator[tuple[int, int]]:
        """Ranges that cover `count`, with a heartbeat after each if the work is long."""
        rounds = min(count, math.ceil(work / (WORK_PER_HEARTBEAT * self.device.threads)))
        for turn in range(rounds):
            yield count * turn // rounds, count * (turn + 1) // rounds
            if work > WORK_PER_HEARTBEAT / 8:
                self._heartbeat()
