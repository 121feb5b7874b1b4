"""A GPU as a device: its compiled kernels, and the streams that jobs run on."""

import functools
import gc
import threading
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from medkernels.device import activity, cache, source
from medkernels.device.base import Device
from medkernels.device.cpu import CpuDevice
from medkernels.device.driver import Driver
from medkernels.device.kernel import Kernel
from medkernels.device.stream import Lane, Stream
from medkernels.device.structs import Struct


class CudaDevice(Device):
    """Get it from `select_device`. Any number of threads may use it, each through its own stream."""

    kind = "cuda"

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.limits = driver.card.limits
        self.name = f"{driver.card.name} (CUDA through {driver.name})"
        self._modules: dict[object, dict[str, Kernel]] = {}
        self._compiling: dict[object, threading.Lock] = {}
        self._lanes: list[Lane] = []
        self._idle_lanes: list[Lane] = []

    def stream(self) -> Stream:
        """A stream of the caller's own. Once it is dropped, its memory serves the next one."""
        try:
            lane = self._idle_lanes.pop()
        except IndexError:
            self.driver.push()
            try:
                lane = Lane(self.driver)
            finally:
                self.driver.pop()
            self._lanes.append(lane)
        stream = Stream(self, lane)
        weakref.finalize(stream, self._idle_lanes.append, lane).atexit = False
        return stream

    def module(
        self, path: Path, structs: tuple[Struct, ...], defines: Mapping[str, source.Define]
    ) -> dict[str, Kernel]:
        key = path, structs, tuple(sorted(defines.items()))
        if key not in self._modules:
            with self._compiling.setdefault(key, threading.Lock()):
                if key not in self._modules:
                    self._modules[key] = self._load(path.name, source.specialise(path, structs, defines), structs)
        return self._modules[key]

    @property
    def idle_bytes(self) -> int:
        """Device memory kept for reuse."""
        return sum(lane.memory.idle_bytes for lane in self._lanes)

    @property
    def used_bytes(self) -> int:
        """Device memory that arrays hold."""
        return sum(lane.memory.used_bytes for lane in self._lanes)

    def release_memory(self) -> None:
        """Give back all memory that no array uses, for other programs' sake."""
        gc.collect()
        for lane in self._lanes:
            lane.memory.clear()
            lane.pinned.clear()

    def _load(self, name: str, text: str, structs: tuple[Struct, ...]) -> dict[str, Kernel]:
        def kernels(binary: bytes) -> dict[str, Kernel]:
            signatures = source.signatures(text)
            self.driver.push()
            try:
                handles = self.driver.load(binary, signatures)
            finally:
                self.driver.pop()
            return {kernel: Kernel(kernel, handle, signatures[kernel], structs) for kernel, handle in handles.items()}

        def build() -> bytes:
            with activity.compilation():
                return self.driver.compile(text, name)

        key = f"{self.driver.compiler}\n{self.limits.capability}\n{text}"
        if (binary := cache.stored(name, key)) is not None:
            return kernels(binary)
        return _Compiling(functools.partial(cache.cached, name, key, build), kernels)


class _Compiling(dict[str, Kernel]):
    """A module that compiles in the background, so that those asked for in a row compile side by side.

    It is empty until one of its kernels is looked up, which waits for it.
    """

    def __init__(self, build: Callable[[], bytes], load: Callable[[bytes], dict[str, Kernel]]) -> None:
        self._build, self._load, self._lock = build, load, threading.Lock()
        self._binary: Future[bytes] | None = _compilers().submit(build)

    def __missing__(self, name: str) -> Kernel:
        with self._lock:
            if not self:
                binary, self._binary = self._binary, None  # after a failure, the next look-up tries again
                self.update(self._load(binary.result() if binary else self._build()))
        if name not in self:
            raise KeyError(name)
        return self[name]


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CpuDevice().threads, "medkernels-compiler")
