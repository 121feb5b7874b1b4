"""Pools of device and pinned memory, and the arrays that live in them."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from medkernels.device.driver import Driver

Shape = int | tuple[int, ...]


class Pool:
    """Keeps freed blocks for reuse, since the driver takes up to milliseconds to allocate and stalls to free.

    A pool serves one stream, so work on a reused block is queued behind the work of its last owner. Finalizers
    return blocks from any thread at any moment, so this class relies on the GIL and takes no lock.
    """

    def __init__(self, driver: Driver, idle_limit: int, *, pinned: bool) -> None:
        self._driver, self._idle_limit, self._pinned = driver, idle_limit, pinned
        self._idle: dict[int, list[int]] = {}
        self._sizes: dict[int, int] = {}
        self.used_bytes = self.idle_bytes = self.peak_bytes = 0

    def take(self, nbytes: int) -> Block:
        # Sixteen sizes to each doubling: similar requests share blocks, and waste at most 6%.
        step = max(512, 1 << max(0, nbytes.bit_length() - 5))
        size = max(1, -(-nbytes // step)) * step
        try:
            pointer = self._idle[size].pop()
            self.idle_bytes -= size
        except (KeyError, IndexError):
            pointer = self._driver.allocate(size, self._pinned)
        self._sizes[pointer] = size
        self.used_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        return Block(self, pointer)

    def give_back(self, pointer: int) -> None:
        size = self._sizes.pop(pointer)
        self.used_bytes -= size
        self.idle_bytes += size
        self._idle.setdefault(size, []).append(pointer)
        if self.idle_bytes > self._idle_limit:
            self.clear()

    def clear(self) -> None:
        """Return the idle blocks to the driver."""
        for size, pointers in list(self._idle.items()):
            while True:
                try:
                    pointer = pointers.pop()
                except IndexError:
                    break
                self.idle_bytes -= size
                self._driver.free(pointer, self._pinned)


class Block:
    """Memory on loan from a pool until the last array in it is dropped."""

    def __init__(self, pool: Pool, pointer: int) -> None:
        self._pool, self.pointer = pool, pointer

    def __del__(self, finalizing: Any = sys.is_finalizing) -> None:
        if not finalizing():
            self._pool.give_back(self.pointer)


class _PinnedBase:
    def __init__(self, block: Block, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.block = block
        nbytes = math.prod(shape) * dtype.itemsize
        self.__array_interface__ = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (block.pointer, False)}


def pinned_array(block: Block, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A NumPy array that keeps its pinned block alive."""
    return np.asarray(_PinnedBase(block, shape, dtype)).view(dtype).reshape(shape)


def is_pinned(array: np.ndarray) -> bool:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return isinstance(base, _PinnedBase) and array.flags.c_contiguous


def as_shape(shape: Shape) -> tuple[int, ...]:
    return (int(shape),) if isinstance(shape, (int, np.integer)) else tuple(map(int, shape))


class DeviceArray:
    """A C-contiguous array on the GPU. CuPy, PyTorch and Numba take it through `__cuda_array_interface__`."""

    def __init__(self, pointer: int, shape: tuple[int, ...], dtype: np.dtype, owner: object, stream: int) -> None:
        self.pointer, self.shape, self.dtype = pointer, shape, dtype
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self._owner, self._stream = owner, stream

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.pointer if self.size else 0, False)
        layout = {"shape": self.shape, "typestr": self.dtype.str, "strides": None}
        return {"version": 3, "data": data, "stream": self._stream, **layout}

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        raise TypeError("this array is on the GPU: copy it to the host first, as with cupy.asnumpy")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: int | slice) -> DeviceArray:
        """A view of one index, or a run of indices, along the first axis."""
        chosen = range(len(self))[key]
        if isinstance(chosen, int):
            start, shape = chosen, self.shape[1:]
        elif chosen.step == 1:
            start, shape = chosen.start, (len(chosen), *self.shape[1:])
        else:
            raise IndexError("a device array cannot be sliced with a step")
        offset = start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return DeviceArray(self.pointer + offset, shape, self.dtype, self._owner, self._stream)

    def reshape(self, *shape: Any) -> DeviceArray:
        layout = np.broadcast_to(0, self.shape).reshape(*shape)
        return DeviceArray(self.pointer, layout.shape, self.dtype, self._owner, self._stream)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """The same bytes as another type; the last axis changes length to suit."""
        dtype = np.dtype(dtype)
        length, rest = divmod(math.prod(self.shape[-1:]) * self.dtype.itemsize, dtype.itemsize)
        if rest:
            raise ValueError(f"rows of {self} are not a whole number of {dtype}")
        return DeviceArray(self.pointer, (*self.shape[:-1], length), dtype, self._owner, self._stream)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"


def address(array: DeviceArray | np.ndarray) -> int:
    """Where the GPU finds a device array or a pinned one."""
    if isinstance(array, DeviceArray):
        return array.pointer
    if isinstance(array, np.ndarray) and is_pinned(array):
        return array.ctypes.data
    raise TypeError(f"the GPU needs a DeviceArray or a contiguous pinned array, not this {type(array).__name__}")
