"""NVIDIA's driver library, which is there before any Python package is: what it finds, and what its errors mean."""

import ctypes
import dataclasses
import functools
import sys
from typing import Any

from medkernels.errors import DeviceError

OLDEST_DRIVER = 12000
OLDEST_CAPABILITY = 60  # Pascal, the first with atomic sums of doubles

_OUT_OF_MEMORY = 2
_NO_DEVICE = 100
_LAUNCH_OUT_OF_RESOURCES = 701
_CONTEXT_LOST = {214, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719, 999}
_COMPILER_NEWER_THAN_DRIVER = {200, 222}

_MULTIPROCESSORS, _MAJOR, _MINOR, _SHARED_PER_BLOCK_OPT_IN = 16, 75, 76, 97


class OutOfMemory(DeviceError):
    """The GPU, or the pinned host memory that feeds it, is full."""


@dataclasses.dataclass(frozen=True)
class Limits:
    """What launches and allocations must fit. `capability` is 75 for compute capability 7.5."""

    capability: int
    multiprocessors: int
    shared_per_block: int
    total_memory: int


@dataclasses.dataclass(frozen=True)
class Card:
    """The first visible GPU. `driver_version` is 13000 for a driver that runs CUDA 13.0."""

    name: str
    driver_version: int
    limits: Limits


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise DeviceError("no NVIDIA driver is installed") from None


def call(name: str, *args: Any) -> None:
    """Call a function of the driver. Pointers and sizes must be wrapped in ctypes types."""
    if status := getattr(_library(), name)(*args):
        raise error(status, name)


def ask(kind: Any, name: str, *args: Any) -> Any:
    """Call a function of the driver whose first argument receives a value of the ctypes type `kind`."""
    answer = kind()
    call(name, ctypes.byref(answer), *args)
    return answer.value


def error(status: int, doing: str) -> DeviceError:
    """The error to raise for a driver status, with what the user can do about it."""
    text = ctypes.c_char_p()
    _library().cuGetErrorString(status, ctypes.byref(text))
    detail = f"{doing}: {(text.value or b'unknown error').decode()}"
    if status == _OUT_OF_MEMORY:
        return OutOfMemory("the GPU is out of memory: close other programs that use it, or choose the CPU")
    if status == _NO_DEVICE:
        return DeviceError("the NVIDIA driver finds no GPU")
    if status == _LAUNCH_OUT_OF_RESOURCES:
        return DeviceError(f"this GPU has too few registers for the job: choose the CPU ({detail})")
    if status in _CONTEXT_LOST:
        return DeviceError(f"the connection to the GPU is lost: restart the program, or choose the CPU ({detail})")
    if status in _COMPILER_NEWER_THAN_DRIVER:
        return DeviceError(f"the NVIDIA driver is older than the CUDA compiler: update the driver ({detail})")
    return DeviceError(f"CUDA failed in {detail}")


def find_card() -> Card:
    """The GPU to use; raises `DeviceError` with the reason when there is none."""
    version = ask(ctypes.c_int, "cuDriverGetVersion")
    if version < OLDEST_DRIVER:
        raise DeviceError(f"the NVIDIA driver only runs CUDA {version_text(version)}: update it to 525 or later")
    call("cuInit", 0)
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), 0)
    major, minor, multiprocessors, shared = (
        ask(ctypes.c_int, "cuDeviceGetAttribute", attribute, 0)
        for attribute in (_MAJOR, _MINOR, _MULTIPROCESSORS, _SHARED_PER_BLOCK_OPT_IN)
    )
    if 10 * major + minor < OLDEST_CAPABILITY:
        raise DeviceError(f"the {name.value.decode()} is too old: compute capability 6.0 or later is needed")
    memory = ask(ctypes.c_size_t, "cuDeviceTotalMem_v2", 0)
    return Card(name.value.decode(), version, Limits(10 * major + minor, multiprocessors, shared, memory))


def version_text(version: int) -> str:
    """13000 as "13.0"."""
    return f"{version // 1000}.{version % 1000 // 10}"
