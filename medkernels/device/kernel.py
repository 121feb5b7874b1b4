"""A compiled kernel, and how Python values become its arguments."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from medkernels.device.memory import DeviceArray, address
from medkernels.device.source import POINTER, STRUCT
from medkernels.device.structs import Struct

# CUDA aligns these built-in vectors more strictly than their members.
_VECTOR_ALIGNMENT = {"int2": 8, "uint2": 8, "float2": 8, "int4": 16, "uint4": 16, "float4": 16, "double2": 16}


class Kernel:
    """Launch it with `Stream.launch` or `Stream.bind`."""

    def __init__(self, name: str, handle: Any, parameters: list[tuple[str, str]], structs: Sequence[Struct]) -> None:
        self._declared = {part.name: part for each in structs for part in (*each.parts, each)}
        self.name, self.handle, self._parameters = name, handle, parameters
        self._pointers = [index for index, (code, _) in enumerate(parameters) if code == POINTER]
        self._structs = [index for index, (code, _) in enumerate(parameters) if code == STRUCT]
        self._layouts: dict[tuple[Any, ...], struct.Struct] = {}

    def pack(self, args: Sequence[Any]) -> bytes:
        """The arguments, each converted to the type in the kernel's source and laid out as C does."""
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, not {len(args)}")
        values = list(args)
        kinds: tuple[Any, ...] = ()
        for index in self._pointers:
            array = args[index]
            values[index] = array.pointer if type(array) is DeviceArray else 0 if array is None else address(array)
        for index in self._structs:
            if not isinstance(value := args[index], (np.ndarray, np.generic)):
                raise TypeError(f"{self.name} needs a NumPy array or record for its {self._parameters[index][1]}")
            values[index], kinds = value.tobytes(), (*kinds, value.dtype, value.size)
        if (layout := self._layouts.get(kinds)) is None:
            layout = self._layouts[kinds] = self._layout(args)
        try:
            return layout.pack(*values)
        except struct.error as error:
            raise TypeError(f"an argument does not fit its type in {self.name}: {error}") from None

    def _layout(self, args: Sequence[Any]) -> struct.Struct:
        layout = "@"
        for (code, type_name), value in zip(self._parameters, args, strict=True):
            if code == STRUCT:
                alignment = self._alignment(type_name, value)
                code = f"{-struct.calcsize(layout) % alignment}x{value.nbytes}s{-value.nbytes % alignment}x"
            layout += code
        return struct.Struct(layout)

    def _alignment(self, type_name: str, value: Any) -> int:
        """What is not a declared `Struct` is a built-in vector, or a table of one type."""
        declared = self._declared.get(type_name)
        if value.dtype != (declared.dtype if declared else value.dtype.str):
            raise TypeError(f"{self.name} takes a {type_name}, not {value.dtype}")
        return declared.alignment if declared else _VECTOR_ALIGNMENT.get(type_name, value.dtype.alignment)
