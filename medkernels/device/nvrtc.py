"""NVIDIA's run-time compiler, which comes as a wheel and needs neither a toolkit nor a GPU."""

from typing import Any

from cuda.bindings import nvrtc

from medkernels.device.driver import compile_error
from medkernels.errors import DeviceError


def version() -> str:
    try:
        return "NVRTC {}.{}".format(*_checked(nvrtc.nvrtcVersion()))
    except RuntimeError as error:  # the library loads on the first call
        raise DeviceError("the NVRTC wheel is not installed") from error


def capabilities() -> list[int]:
    return _checked(nvrtc.nvrtcGetSupportedArchs())[0]


def compile_source(source: str, name: str, target: str, *flags: str) -> tuple[bytes, str]:
    """Machine code for an "sm_" target or PTX for a "compute_" one, and the compiler's log."""
    [program] = _checked(nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), 0, [], []))
    try:
        options = [option.encode() for option in ("-std=c++17", f"-arch={target}", *flags)]
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = _read(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise compile_error(name, log)
        return _read(program, "CUBIN" if target.startswith("sm_") else "PTX"), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(program: Any, part: str) -> bytes:
    [size] = _checked(getattr(nvrtc, f"nvrtcGet{part}Size")(program))
    buffer = bytearray(size)
    _checked(getattr(nvrtc, f"nvrtcGet{part}")(program, buffer))
    return bytes(buffer)


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    if answer[0]:
        raise DeviceError(f"NVRTC failed with {answer[0].name}")
    return answer[1:]
