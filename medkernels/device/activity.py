"""Whether kernels are being compiled, so that a panel can say why a first run waits. Loading them does not count."""

import contextlib
import threading
from collections.abc import Iterator

_under_way: list[int] = []  # the thread of each, once for each level of nesting
_started = 0


def compiling() -> bool:
    return bool(_under_way)


def compilations() -> int:
    """Grows with each one that starts."""
    return _started


def compile_started() -> None:
    global _started
    _started += 1
    _under_way.append(threading.get_ident())


def compile_ended() -> None:
    with contextlib.suppress(ValueError):  # the listener may have joined in the middle of one
        _under_way.remove(threading.get_ident())


@contextlib.contextmanager
def compilation() -> Iterator[None]:
    compile_started()
    try:
        yield
    finally:
        compile_ended()
