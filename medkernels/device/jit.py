"""How CPU kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from medkernels.device import activity

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning, since they mark missing voxels.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def jit(function: Callable[..., Any] | None = None, *, inline: bool = False) -> Any:
    """Compile a function with Numba, cached on disk and free of the GIL, for `CpuDevice.run`."""
    decorator = numba.njit(
        cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy", inline="always" if inline else "never"
    )
    return decorator if function is None else decorator(function)


class _CompileListener(event.Listener):
    def on_start(self, _: object) -> None:
        activity.compile_started()

    def on_end(self, _: object) -> None:
        activity.compile_ended()


event.register("numba:compile", _CompileListener())
