"""Compiles with NVRTC and launches through cuda-bindings: all wheels, so it installs inside Slicer."""

import ctypes
import functools
from collections.abc import Callable, Collection
from typing import Any

from cuda.bindings import driver as cuda

from medkernels.device import libcuda, nvrtc
from medkernels.device.driver import NON_BLOCKING, Dim3, Driver, choose_target

_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2
_stream = functools.cache(cuda.CUstream)


class _Extra(ctypes.Structure):
    """The list that hands a launch its packed arguments, and after it their size."""

    _fields_ = (
        ("buffer_key", ctypes.c_void_p),
        ("buffer", ctypes.c_char_p),
        ("size_key", ctypes.c_void_p),
        ("size_at", ctypes.c_void_p),
        ("end", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
    )


class WheelDriver(Driver):
    name = "NVRTC"

    def __init__(self, card: libcuda.Card) -> None:
        self.compiler = nvrtc.version()
        self._target = choose_target(card.limits.capability, nvrtc.capabilities(), self.compiler)
        super().__init__(card)

    def compile(self, source: str, name: str) -> bytes:
        return nvrtc.compile_source(source, name, self._target)[0]

    def load(self, binary: bytes, names: Collection[str]) -> dict[str, Any]:
        attribute = cuda.CUfunction_attribute
        module = _checked(cuda.cuModuleLoadData, binary)
        kernels = {name: _checked(cuda.cuModuleGetFunction, module, name.encode()) for name in names}
        for kernel in kernels.values():
            static = _checked(cuda.cuFuncGetAttribute, attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel)
            spare = self.card.limits.shared_per_block - static
            _checked(cuda.cuFuncSetAttribute, kernel, attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, spare)
        return kernels

    def new_stream(self) -> int:
        return int(_checked(cuda.cuStreamCreate, NON_BLOCKING))

    def prepare(self, kernel: Any, grid: Dim3, block: Dim3, shared: int, stream: int, args: bytes) -> Callable[[], Any]:
        extra = _Extra(_BUFFER_POINTER, args, _BUFFER_SIZE, 0, _END, len(args))
        extra.size_at = (at := ctypes.addressof(extra)) + _Extra.size.offset
        arguments = (kernel, *grid, *block, shared, _stream(stream), 0, at)

        def launch(keep_alive: object = extra) -> None:
            _checked(cuda.cuLaunchKernel, *arguments)

        return launch


def _checked(function: Any, *args: Any) -> Any:
    answer = function(*args)
    if answer[0]:
        raise libcuda.error(int(answer[0]), function.__name__)
    return answer[-1]
