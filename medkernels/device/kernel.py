"""A compiled kernel, and how Python values become its arguments."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from medkernels.device.memory import address
from medkernels.device.source import POINTER, STRUCT

# CUDA aligns these built-in vectors more strictly than their members.
_VECTOR_ALIGNMENT = {"int2": 8, "uint2": 8, "float2": 8, "int4": 16, "uint4": 16, "float4": 16, "double2": 16}


class Kernel:
    """Launch it with `Stream.launch` or `Stream.bind`."""

    def __init__(self, name: str, handle: Any, parameters: list[tuple[str, str]]) -> None:
        self.name, self.handle, self._parameters = name, handle, parameters

    def pack(self, args: Sequence[Any]) -> bytes:
        """The arguments, each converted to the type in the kernel's source and laid out as C does."""
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, not {len(args)}")
        layout, values = "@", []
        for (code, type_name), value in zip(self._parameters, args, strict=True):
            if code == POINTER:
                value = 0 if value is None else address(value)
            elif code == STRUCT:
                if not isinstance(value, np.ndarray | np.generic):
                    raise TypeError(f"{self.name} needs a NumPy array or record for its {type_name}")
                alignment = _VECTOR_ALIGNMENT.get(type_name) or _alignment(value.dtype)
                code = f"{-struct.calcsize(layout) % alignment}x{value.nbytes}s{-value.nbytes % alignment}x"
                value = value.tobytes()
            layout += code
            values.append(value)
        try:
            return struct.pack(layout, *values)
        except struct.error as error:
            raise TypeError(f"an argument does not fit its type in {self.name}: {error}") from None


def _alignment(dtype: np.dtype) -> int:
    dtype = dtype.base
    return max(_alignment(dtype[name]) for name in dtype.names) if dtype.names else dtype.alignment
