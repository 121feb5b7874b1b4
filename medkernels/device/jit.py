"""How CPU kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning, since they mark missing voxels.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def jit(function: Callable[..., Any] | None = None, *, inline: bool = False) -> Any:
    """Compile a function with Numba, cached on disk and free of the GIL, for `CpuDevice.run`."""
    decorator = numba.njit(
        cache=True, nogil=True, fastmath=FAST_MATH, error_model="numpy", inline="always" if inline else "never"
    )
    return decorator if function is None else decorator(function)
