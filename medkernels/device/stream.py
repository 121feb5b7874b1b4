"""A queue of GPU work, with the memory that it uses."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from medkernels.device.driver import Dim3, Driver
from medkernels.device.kernel import Kernel
from medkernels.device.libcuda import Limits, OutOfMemory
from medkernels.device.memory import Block, DeviceArray, Pool, Shape, address, as_shape, is_pinned, pinned_array
from medkernels.device.source import Define
from medkernels.device.staging import Staging
from medkernels.device.structs import Struct
from medkernels.errors import DeviceError, InputError

IDLE_SHARE = 1 / 8  # of the card's memory may wait for the next job; Slicer renders on the same card
IDLE_PINNED_BYTES = 512 << 20
# A card that drives a display is reset when one launch takes two seconds. This leaves a card 50 times as slow as an
# H200 room for an estimate that is four times too low.
PART_MS = 10.0
MAX_GRID_SIDE = 65535  # along y and z
_FIRST_BLOCK = np.zeros(3, np.uint32)
_LEGACY_DEFAULT_STREAM = 1


class Gpu(Protocol):
    """What a stream needs of the `CudaDevice` that made it."""

    driver: Driver
    limits: Limits

    @property
    def idle_bytes(self) -> int: ...
    def release_memory(self) -> None: ...
    def module(self, path: Path, structs: tuple[Struct, ...], defines: Mapping[str, Define]) -> dict[str, Kernel]: ...


class Lane:
    """The costly parts of a stream, which outlive it and serve the next."""

    def __init__(self, driver: Driver) -> None:
        self.handle = driver.new_stream()
        self.memory = Pool(driver, int(IDLE_SHARE * driver.card.limits.total_memory), pinned=False)
        self.pinned = Pool(driver, IDLE_PINNED_BYTES, pinned=True)
        self.staging = Staging(driver, self.handle, self.pinned)


class Event:
    """A point in a stream's work."""

    def __init__(self, driver: Driver, stream: int) -> None:
        self._driver, self.handle = driver, driver.new_event()
        weakref.finalize(self, driver.destroy_event, self.handle).atexit = False
        driver.record_event(self.handle, stream)

    def wait(self) -> None:
        self._driver.wait_for_event(self.handle, None)

    def ms_since(self, earlier: Event) -> float:
        self.wait()
        return self._driver.ms_between(earlier.handle, self.handle)


class Stream:
    """Use it inside `with stream:`, which makes the GPU current, from one thread at a time.

    Work runs in order and in the background; only `download`, `synchronize` and `Event.wait` wait for it.
    """

    def __init__(self, device: Gpu, lane: Lane) -> None:
        self.device, self._driver, self._lane = device, device.driver, lane
        self._handle = lane.handle
        self._recorded: list[object] | None = None
        lane.memory.peak_bytes = lane.memory.used_bytes

    def __enter__(self) -> Stream:
        self._driver.push()
        return self

    def __exit__(self, *exception: object) -> None:
        self._driver.pop()

    @property
    def peak_bytes(self) -> int:
        """The most device memory that this stream's arrays have held at once."""
        return self._lane.memory.peak_bytes

    def free_memory(self) -> int:
        """Bytes that can still be allocated."""
        return self._driver.free_memory() + self.device.idle_bytes

    def empty(self, shape: Shape, dtype: DTypeLike = np.float32) -> DeviceArray:
        shape, dtype = as_shape(shape), np.dtype(dtype)
        block = self._take(self._lane.memory, math.prod(shape) * dtype.itemsize)
        return DeviceArray(block.pointer, shape, dtype, block, self._handle)

    def zeros(self, shape: Shape, dtype: DTypeLike = np.float32) -> DeviceArray:
        array = self.empty(shape, dtype)
        self.fill(array, 0)
        return array

    def pinned(self, shape: Shape, dtype: DTypeLike = np.float32) -> np.ndarray:
        """An uninitialised host array that `copy` and kernels can reach."""
        shape, dtype = as_shape(shape), np.dtype(dtype)
        if self._recorded is None:
            self.synchronize()  # the block's last owner may have copies in flight
        return pinned_array(self._take(self._lane.pinned, math.prod(shape) * dtype.itemsize), shape, dtype)

    def borrow(self, array: Any) -> DeviceArray:
        """Another library's GPU array, not copied. Later work waits for whatever is still writing it."""
        interface = array.__cuda_array_interface__
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        for axis, stride in enumerate(interface.get("strides") or ()):
            if shape[axis] > 1 and stride != math.prod(shape[axis + 1 :]) * dtype.itemsize:
                raise InputError("an array on the GPU must be C-contiguous: make a contiguous copy of it first")
        self.wait_for(Event(self._driver, interface.get("stream") or _LEGACY_DEFAULT_STREAM))
        return DeviceArray(interface["data"][0], shape, dtype, array, self._handle)

    def fill(self, array: DeviceArray, value: float) -> None:
        pattern = np.full(1, value, array.dtype).tobytes() if value else bytes(array.dtype.itemsize)
        width = min(len(pattern) & -len(pattern), 4)
        if pattern != pattern[:width] * (len(pattern) // width):
            raise ValueError(f"{array.dtype} arrays can only be filled with a repeating 32-bit pattern")
        self._keep(array)
        if array.size:
            word = int.from_bytes(pattern[:width], "little")
            self._driver.fill(array.pointer, word, width, array.nbytes // width, self._handle)

    def copy(self, target: DeviceArray | np.ndarray, source: DeviceArray | np.ndarray) -> None:
        """Enqueue a copy between device and pinned arrays."""
        _check_alike(target, source)
        self._keep(target, source)
        if source.size:
            self._driver.copy(address(target), address(source), source.nbytes, self._handle)

    def upload(self, array: np.ndarray, out: DeviceArray | None = None) -> DeviceArray:
        """An ordinary array may be changed as soon as this returns; a pinned one is read in the background."""
        array = np.asarray(array, order="C")
        out = self.empty(array.shape, array.dtype) if out is None else out
        if is_pinned(array):
            self.copy(out, array)
        elif array.size:
            _check_alike(out, array)
            self._staging().upload(out.pointer, array.reshape(-1).view(np.uint8))
        return out

    def download(self, array: DeviceArray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty(array.shape, array.dtype) if out is None else out
        _check_alike(out, array)
        if is_pinned(out) or not out.size:
            self.copy(out, array)
            self.synchronize()
        elif out.flags.c_contiguous:
            self._staging().download(out.reshape(-1).view(np.uint8), array.pointer)
        else:
            out[...] = self.download(array).reshape(out.shape)
        return out

    def module(self, path: Path, *structs: Struct, **defines: Define) -> dict[str, Kernel]:
        """The kernels of a `.cu` file, compiled with these structs and `#define`s."""
        return self.device.module(path, structs, defines)

    def launch(self, kernel: Kernel, grid: Shape, block: Shape, *args: Any, shared: int = 0) -> None:
        launch = self._prepared(kernel, _dim3(grid), block, args, shared)
        if self._recorded is not None:
            self._recorded.append(args)
        launch()

    def launch_in_parts(
        self, kernel: Kernel, grid: Shape, block: Shape, *args: Any, ms: float, shared: int = 0
    ) -> None:
        """A grid that would take an H200 about `ms`, as launches that are each short enough for a display's card.

        The kernel's first parameter is a `uint3` to add to `blockIdx`, and is not among `args`.
        """
        is_whole = ms <= PART_MS and type(grid) is int
        for first, part in [(_FIRST_BLOCK, grid)] if is_whole else self.parts(grid, ms):
            self.launch(kernel, part, block, first, *args, shared=shared)

    def parts(self, grid: Shape, ms: float) -> Iterator[tuple[np.ndarray, Dim3]]:
        """The first block and the grid of each of those launches. The first is the largest."""
        width, height, depth = grid = _dim3(grid)
        if ms <= PART_MS and max(height, depth) <= MAX_GRID_SIDE:
            yield _FIRST_BLOCK, grid
            return
        # Fewer blocks than multiprocessors would end no sooner.
        blocks = max(int(math.prod(grid) * PART_MS / max(ms, PART_MS)), self.device.limits.multiprocessors)
        steps = blocks, *(min(max(1, blocks // below), MAX_GRID_SIDE) for below in (width, width * height))
        for first in itertools.product(*(range(0, side, step) for side, step in zip(grid, steps, strict=True))):
            yield np.array(first, np.uint32), _dim3(tuple(np.minimum(steps, np.subtract(grid, first))))

    def bind(self, kernel: Kernel, grid: Shape, block: Shape, *args: Any, shared: int = 0) -> Callable[[], None]:
        """A launch with its arguments packed once. It keeps their arrays alive; an empty grid does nothing."""
        launch = self._prepared(kernel, _dim3(grid), block, args, shared)

        def bound() -> None:
            if self._recorded is not None:
                self._recorded.append(args)
            launch()

        return bound

    def record(self, enqueue: Callable[[], Any]) -> Callable[[], None]:
        """A CUDA graph of the launches, fills and copies that `enqueue` makes. They run when the graph is called."""
        arrays: list[object] = []
        self._recorded = arrays
        try:
            handle = self._driver.new_graph(enqueue, self._handle)
        finally:
            self._recorded = None

        def replay(keep_alive: object = arrays) -> None:
            self._driver.launch_graph(handle, self._handle)

        weakref.finalize(replay, self._driver.destroy_graph, handle).atexit = False
        return replay

    def synchronize(self) -> None:
        self._driver.synchronize(self._handle)

    def event(self) -> Event:
        return Event(self._driver, self._handle)

    def wait_for(self, event: Event) -> None:
        """Hold later work back until another stream reaches `event`."""
        self._driver.wait_for_event(event.handle, self._handle)

    def _prepared(
        self, kernel: Kernel, grid: Dim3, block: Shape, args: Sequence[Any], shared: int
    ) -> Callable[[], Any]:
        if shared > (available := self.device.limits.shared_per_block):
            raise DeviceError(f"{kernel.name} needs {shared} bytes of shared memory, but this GPU has {available}")
        launch = self._driver.prepare(kernel.handle, grid, _dim3(block), int(shared), self._handle, kernel.pack(args))
        return (lambda: None) if 0 in grid else launch

    def _take(self, pool: Pool, nbytes: int) -> Block:
        try:
            return pool.take(nbytes)
        except OutOfMemory:
            self.device.release_memory()
            return pool.take(nbytes)

    def _keep(self, *arrays: object) -> None:
        if self._recorded is not None:
            self._recorded.append(arrays)

    def _staging(self) -> Staging:
        if self._recorded is not None:
            raise RuntimeError("a graph can only copy from and to pinned arrays")
        return self._lane.staging


def _dim3(shape: Shape) -> Dim3:
    if type(shape) is int:
        return shape, 1, 1
    x, y, z = (*shape, 1, 1)[:3] if isinstance(shape, tuple) else (shape, 1, 1)
    return int(x), int(y), int(z)


def _check_alike(target: DeviceArray | np.ndarray, source: DeviceArray | np.ndarray) -> None:
    if target.size != source.size or target.dtype != source.dtype:
        raise ValueError(f"cannot copy {source.shape} {source.dtype} into {target.shape} {target.dtype}")
