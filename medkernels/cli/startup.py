"""What a process of the command's own does to start sooner. Most jobs take less time than starting does."""

import contextlib
import ctypes
import gc
import importlib.util
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path

from medkernels.errors import DeviceError

_YOUNG_OBJECTS = 20_000  # imports make many and free none, and at 700 the collector takes a tenth of their time
_ON_A_DEVICE = ("demo", "filter", "register", "stabilize", "template", "mosaic")
_NOT_ON_THIS_GPU = ("cpu", "--device=cpu", "--scheduler", "-h", "--help")


def hasten(words: Sequence[str]) -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    sys.meta_path.insert(0, _NibabelWithoutDicom())
    # A wrong guess only costs time: the parser chooses the device, but it needs NumPy, which is not to be waited for.
    is_elsewhere = any(word in _NOT_ON_THIS_GPU or word.startswith("--scheduler=") for word in words)
    if words[1:] and words[0] in _ON_A_DEVICE and not is_elsewhere:
        from medkernels.device import libcuda

        def open_context() -> None:
            with contextlib.suppress(DeviceError):  # it is met again, and reported, when the device is chosen
                libcuda.find_card()
                libcuda.ask(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", 0)

        threading.Thread(target=open_context, name="medkernels-context").start()
    if words[1:]:
        _keep_bytecode()


def _keep_bytecode() -> None:
    """Containers often hold packages without bytecode, and let Python write none beside them, which doubles every run.

    It then goes where the compiled kernels go.
    """
    numpy = importlib.util.find_spec("numpy")
    if sys.pycache_prefix or not (numpy and numpy.cached) or (compiled := Path(numpy.cached)).exists():
        return
    if sys.dont_write_bytecode or not os.access(compiled.parents[1], os.W_OK):
        from medkernels.device import cache

        with contextlib.suppress(OSError):
            (folder := cache.folder() / "bytecode").mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                sys.pycache_prefix, sys.dont_write_bytecode = str(folder.absolute()), False


class _NibabelWithoutDicom:
    """nibabel imports pydicom if it can, which triples its own time, for header extensions that no command reads."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pydicom" and any(
            frame.f_globals.get("__name__") == "nibabel.optpkg" for frame, _ in traceback.walk_stack(None)
        ):
            raise ModuleNotFoundError(name)
