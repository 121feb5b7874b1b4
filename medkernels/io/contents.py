"""What the readers of all image formats share."""

import contextlib
import dataclasses
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.volume import Volume

ASSUMED_SPACING = "states no voxel size, so 1 mm was assumed"
MAX_FILE_VALUES = 2**34
# See `placement`. In an image it goes under the one key that every ITK writes to NIfTI too, which holds 23 letters.
MARK, MARK_KEY = "MedKernels: as stated", "aux_file"
# A qform's quaternion is single precision, so it never quite equals the sform.
SAME_PLACE_VOXELS = 0.1
# Deflate packs at most 1,032 to 1, and a picture may hold 8 pixels in a byte. Other codecs can pack a blank image
# further, so a claim that costs little to try is believed.
_MOST_PACKING, _CHEAP_BYTES = 8 * 1032, 1 << 27
_MILLIMETRES = {
    1e-6: ("nm", "nanometer", "nanometre"),
    1e-3: ("um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", r"\u00b5m", "micron", "micrometer", "micrometre"),
    1.0: ("mm", "millimeter", "millimetre", "", "?"),
    10.0: ("cm", "centimeter", "centimetre"),
    25.4: ("in", "inch", "inche"),
    1000.0: ("m", "meter", "metre"),
}

_silence, _silence_lock, _silenced = contextlib.ExitStack(), threading.Lock(), set[object]()


@dataclasses.dataclass(frozen=True)
class Contents:
    """All that a file holds. `volume` has a last axis of time points or components, if only of one.

    Each of `notes` completes a warning that begins with the file's name. `timing` is the start and the step of a 4D
    series, in seconds where the format has a unit.
    """

    volume: Volume
    notes: list[str]
    timing: tuple[float, float] | None = None


@contextlib.contextmanager
def no_python_warnings() -> Iterator[None]:
    """`catch_warnings` for readers on several threads: the filters are the process's, so the last restores them."""
    with _silence_lock:
        if not _silenced:
            _silence.enter_context(warnings.catch_warnings(action="ignore"))
        _silenced.add(reader := object())
    try:
        yield
    finally:
        with _silence_lock:
            _silenced.remove(reader)
            if not _silenced:
                _silence.close()


def can_hold(file_bytes: int, claimed_bytes: int, is_packed: bool) -> bool:
    """Asked before a library allocates what a header claims, or pads a short file with zeros."""
    return claimed_bytes <= (max(_MOST_PACKING * file_bytes, _CHEAP_BYTES) if is_packed else file_bytes)


def require_room(file_bytes: int, values: int, value_bytes: int, is_packed: bool) -> None:
    if not can_hold(file_bytes, values * value_bytes, is_packed):
        raise InputError(f"it is cut short: {max(file_bytes, 0):,} bytes cannot hold its {values:,} voxel values")
    if values > MAX_FILE_VALUES:
        raise InputError(f"its {values:,} voxel values are past the limit of {MAX_FILE_VALUES:,}")


def farthest_apart(first: np.ndarray, second: np.ndarray, size: Any) -> float:
    """The largest distance between where two matrices put a voxel of a grid."""
    corners = np.indices((2,) * len(size)).reshape(len(size), -1).T * (np.array(size) - 1)
    return float(np.linalg.norm(np.c_[corners, np.ones(len(corners))] @ (first - second).T, axis=1).max())


def millimetres(unit: str, notes: list[str]) -> float:
    """The length of a unit."""
    for length, names in _MILLIMETRES.items():
        if unit.strip().lower().removesuffix("s") in names:
            return length
    notes.append(f"gives its voxel size in {unit!r}, which was assumed to be millimetres")
    return 1.0
