"""Whether kernels are being compiled, so that a panel can say why a first run waits."""

_compiles: list[None] = []  # a counter that threads can share


def compiling() -> bool:
    return bool(_compiles)


def compile_started() -> None:
    _compiles.append(None)


def compile_ended() -> None:
    if _compiles:  # the listener may have joined in the middle of one
        _compiles.pop()
