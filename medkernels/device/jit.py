"""How CPU kernels are compiled."""

import functools
import gc
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event, types
from numba.extending import intrinsic

from medkernels.device import activity

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning, since they mark missing voxels.
FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def jit(function: Callable[..., Any] | None = None, *, inline: bool = False) -> Any:
    """Compile a function with Numba, cached on disk and free of the GIL, for `CpuDevice.run` or `Team.run`."""
    decorator = numba.njit(
        cache=True,
        nogil=True,
        fastmath=FAST_MATH,
        error_model="numpy",
        inline="always" if inline else "never",
        no_cfunc_wrapper=True,  # nothing calls it through C, and that wrapper is a tenth of the compile
    )

    def compiled(function: Callable[..., Any]) -> Any:
        # Numba names its cache after the function and watches only its file, so it would keep code inlined from others.
        function.__qualname__ += "_" + _sources_digest(Path(inspect.getfile(function)).parent)
        return decorator(function)

    return compiled if function is None else compiled(function)


@intrinsic
def atomic_add(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Add to an element of a contiguous int64 array that threads share, and return what it held."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = context.make_array(array)(context, builder, values[0]).data
        return builder.atomic_rmw("add", builder.gep(first, [values[1]]), values[2], "acq_rel")

    return types.int64(array, types.intp, types.int64), emit


@functools.cache
def _sources_digest(folder: Path) -> str:
    """Of all the Python in the engine that `folder` belongs to, and of this file."""
    package = Path(__file__).parents[1]
    engine = next((path for path in (folder, *folder.parents) if path.parent == package), folder)
    files = [Path(__file__), *sorted(engine.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


class _CompileListener(event.Listener):
    """Numba calls it under its own lock, and not for what it loads from its cache.

    The collector rests meanwhile: a compile makes millions of objects, and tracing them takes a sixth of its time.
    """

    def __init__(self) -> None:
        self._was_collecting: list[bool] = []

    def on_start(self, _: object) -> None:
        activity.compile_started()
        self._was_collecting.append(gc.isenabled())
        gc.disable()

    def on_end(self, _: object) -> None:
        activity.compile_ended()
        if self._was_collecting and self._was_collecting.pop():
            gc.enable()


event.register("numba:compile", _CompileListener())
