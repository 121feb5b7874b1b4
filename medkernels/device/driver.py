"""The few operations that the device layer needs from CUDA."""

import abc
import ctypes
from collections.abc import Callable, Collection
from ctypes import c_size_t, c_uint, c_void_p
from typing import Any

from medkernels.device.libcuda import Card, ask, call
from medkernels.errors import DeviceError

Dim3 = tuple[int, int, int]

NON_BLOCKING = 1
_PORTABLE_AND_MAPPED = 3
_RELAXED_CAPTURE = 2  # other threads, and finalizers on this one, may allocate and free meanwhile
_FILLS = {1: "cuMemsetD8Async", 2: "cuMemsetD16Async", 4: "cuMemsetD32Async"}


class Driver(abc.ABC):
    """Subclasses compile, load and launch, in the card's primary context.

    Memory, events and graphs go straight to the driver library for all of them: PyCUDA has no graphs, and
    frees its objects only on the thread that made their context.
    """

    name: str
    compiler: str
    """Names the compiler and its version, for the kernel cache."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self._context = c_void_p(ask(c_void_p, "cuDevicePrimaryCtxRetain", 0))

    @abc.abstractmethod
    def compile(self, source: str, name: str) -> bytes:
        """Machine code for the card, or PTX when the card is newer than the compiler."""

    @abc.abstractmethod
    def load(self, binary: bytes, names: Collection[str]) -> dict[str, Any]:
        """The named kernels, each allowed all the shared memory that the card has. They are never unloaded."""

    @abc.abstractmethod
    def new_stream(self) -> int:
        """The handle of a stream that lasts as long as the process."""

    @abc.abstractmethod
    def prepare(self, kernel: Any, grid: Dim3, block: Dim3, shared: int, stream: int, args: bytes) -> Callable[[], Any]:
        """A function that enqueues this launch."""

    def push(self) -> None:
        call("cuCtxPushCurrent_v2", self._context)

    def pop(self) -> None:
        ask(c_void_p, "cuCtxPopCurrent_v2")

    def allocate(self, nbytes: int, pinned: bool) -> int:
        if pinned:
            return ask(c_void_p, "cuMemHostAlloc", c_size_t(nbytes), _PORTABLE_AND_MAPPED)
        return ask(c_void_p, "cuMemAlloc_v2", c_size_t(nbytes))

    def free(self, pointer: int, pinned: bool) -> None:
        self._destroy("cuMemFreeHost" if pinned else "cuMemFree_v2", pointer)

    def free_memory(self) -> int:
        return ask(c_size_t, "cuMemGetInfo_v2", ctypes.byref(c_size_t()))

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        call("cuMemcpyAsync", c_void_p(target), c_void_p(source), c_size_t(nbytes), c_void_p(stream))

    def fill(self, pointer: int, word: int, width: int, count: int, stream: int) -> None:
        call(_FILLS[width], c_void_p(pointer), c_uint(word), c_size_t(count), c_void_p(stream))

    def synchronize(self, stream: int) -> None:
        call("cuStreamSynchronize", c_void_p(stream))

    def new_event(self) -> int:
        return ask(c_void_p, "cuEventCreate", 0)

    def record_event(self, event: int, stream: int) -> None:
        call("cuEventRecord", c_void_p(event), c_void_p(stream))

    def wait_for_event(self, event: int, stream: int | None) -> None:
        """Hold back `stream`, or this thread if it is None."""
        if stream is None:
            call("cuEventSynchronize", c_void_p(event))
        else:
            call("cuStreamWaitEvent", c_void_p(stream), c_void_p(event), 0)

    def ms_between(self, start: int, stop: int) -> float:
        return ask(ctypes.c_float, "cuEventElapsedTime", c_void_p(start), c_void_p(stop))

    def destroy_event(self, event: int) -> None:
        self._destroy("cuEventDestroy_v2", event)

    def new_graph(self, enqueue: Callable[[], Any], stream: int) -> int:
        graph = c_void_p()
        call("cuStreamBeginCapture_v2", c_void_p(stream), _RELAXED_CAPTURE)
        try:
            try:
                enqueue()
            finally:
                call("cuStreamEndCapture", c_void_p(stream), ctypes.byref(graph))
            return ask(c_void_p, "cuGraphInstantiateWithFlags", graph, ctypes.c_ulonglong(0))
        finally:
            if graph:
                call("cuGraphDestroy", graph)

    def launch_graph(self, graph: int, stream: int) -> None:
        call("cuGraphLaunch", c_void_p(graph), c_void_p(stream))

    def destroy_graph(self, graph: int) -> None:
        self._destroy("cuGraphExecDestroy", graph)

    def _destroy(self, function: str, handle: int) -> None:
        """Finalizers call this on any thread. A lost context has already taken its objects with it."""
        try:
            Driver.push(self)
            try:
                call(function, c_void_p(handle))
            finally:
                Driver.pop(self)
        except DeviceError:
            pass


def choose_target(capability: int, supported: Collection[int], compiler: str) -> str:
    """The architecture to compile for. The driver translates "compute_" code for cards newer than the compiler."""
    if capability in supported:
        return f"sm_{capability}"
    if older := [candidate for candidate in supported if candidate < capability]:
        return f"compute_{max(older)}"
    raise DeviceError(f"{compiler} no longer compiles for compute capability {capability / 10}: install CUDA 12")


def compile_error(name: str, log: str) -> DeviceError:
    """One line for the user; the whole log goes into a note, which tracebacks show."""
    lines = log.strip().splitlines() or ["no message"]
    error = DeviceError(f"{name} did not compile: {next((line for line in lines if 'error' in line), lines[0])}")
    error.add_note(log)
    return error
