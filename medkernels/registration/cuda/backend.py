"""A stream as a `Backend`, and what the stages' kernels share."""

import collections
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from medkernels.device import CpuDevice, DeviceArray, Stream
from medkernels.device.kernel import Kernel
from medkernels.device.stream import Event
from medkernels.device.structs import Struct
from medkernels.registration.backend import MOST_COST, TALLY_ONE

WARP, THREADS = 32, 256
TALLY_DEFINES = MappingProxyType({"TALLY_ONE": float(TALLY_ONE), "MOST_COST": MOST_COST})


class CudaBackend:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._kernels: dict[str, CudaKernels] = {}
        self.empty, self.zeros, self.copy = stream.empty, stream.zeros, stream.copy
        self.upload, self.download, self.mailbox = stream.upload, stream.download, stream.pinned
        self.fetch = stream.download
        self._constants: dict[int, tuple[np.ndarray, DeviceArray]] = {}

    def constant(self, array: np.ndarray) -> DeviceArray:
        if id(array) not in self._constants:
            self._constants[id(array)] = array, self.upload(array)
        return self._constants[id(array)][1]

    def repeated(self, operations: Callable[[], None], ahead: bool) -> Iterator[None]:
        graph, ends = self._stream.record(operations), collections.deque[Event]()
        while True:
            while len(ends) <= ahead:
                graph()
                ends.append(self._stream.event())
            ends.popleft().wait()
            yield

    def kernels(self, stage: str) -> Any:
        if stage not in self._kernels:
            self._kernels[stage] = importlib.import_module(f"{__package__}.{stage}").Kernels(self._stream)
        return self._kernels[stage]


class CudaKernels:
    """Launches the `.cu` file beside its subclass's own file, compiled with `structs` and `defines`."""

    structs: ClassVar[tuple[Struct, ...]] = ()
    defines: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    @functools.cached_property
    def module(self) -> dict[str, Kernel]:
        module = self.stream.module(_source(type(self).__module__), *self.structs, **self.defines)
        if not module and CpuDevice().threads > 2:  # it is still compiling, so spare cores start on the other stages
            for file in Path(__file__).parent.glob("*.cu"):
                if file.with_suffix(".py").exists():
                    stage = importlib.import_module(f"{__package__}.{file.stem}").Kernels
                    self.stream.module(_source(stage.__module__), *stage.structs, **stage.defines)
        return module

    def each(self, name: str, count: int, *args: Any, threads: int = THREADS) -> None:
        """Launch a thread for each of `count` items."""
        self.stream.launch(self.module[name], blocks(count, threads), threads, *args)


def blocks(count: int, each: int = THREADS) -> int:
    return -(-count // each)


def voxel_types(dtype: np.dtype) -> dict[str, Any]:
    """The defines for stored voxels, and for the float that holds them."""
    exact = "float" if np.result_type(dtype, np.float32) == np.float32 else "double"
    if dtype.kind == "f":
        return {"VOXEL": exact, "EXACT": exact}
    integer = {1: "char", 2: "short", 4: "int", 8: "long long"}[dtype.itemsize]
    return {"VOXEL": f"{'unsigned' if dtype.kind == 'u' else 'signed'} {integer}", "EXACT": exact}


@functools.cache
def _source(module: str) -> Path:
    return Path(inspect.getfile(sys.modules[module])).with_suffix(".cu")
