"""Reads a camera calibration as OpenCV's tools save it."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.io.paths import PathLike, read_text

# Compared in lower case, without underscores.
MATRIX_NAMES = ("cameramatrix", "intrinsicmatrix", "intrinsics", "mtx", "k")
DISTORTION_NAMES = ("distortioncoefficients", "distcoeffs", "distcoeff", "distcoefs", "distortion", "dist", "d")


@dataclasses.dataclass(frozen=True)
class Calibration:
    """A 3x3 camera matrix, OpenCV's distortion coefficients and, if the file says, the frames' (width, height)."""

    camera_matrix: np.ndarray
    distortion: np.ndarray
    size: tuple[int, int] | None

    def check_frame(self, shape: tuple[int, ...]) -> None:
        """Refuse a frame of another size than the calibration was made for."""
        if self.size not in (None, shape[1::-1]):
            made_for, given = ("x".join(map(str, size or ())) for size in (self.size, shape[1::-1]))
            raise InputError(f"the calibration is for frames of {made_for}, but these are {given}")


def read_calibration(path: PathLike) -> Calibration:
    """From the YAML, XML or JSON of `cv2.FileStorage`; ROS's YAML and plain JSON lists do too."""
    import cv2

    text = "\n".join(read_text(path).strip().splitlines()) + "\n"
    try:
        header = "" if text[0] in "<{%" else "%YAML:1.0\n"
        storage = cv2.FileStorage(header + text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        entries = {re.sub(r"[_\W]", "", key.lower()): _values(storage.getNode(key)) for key in storage.root().keys()}  # noqa: SIM118
    except (cv2.error, SystemError):
        raise InputError(f"cannot read {path}: it is not an OpenCV calibration in YAML, XML or JSON") from None

    def numbers(names: Iterable[str], label: str, counts: tuple[int, ...]) -> np.ndarray:
        values = next((entries[name] for name in names if name in entries), None)
        if values is None:
            raise InputError(f"{path} has no {label}")
        if len(values) not in counts or any(isinstance(value, str) for value in values):
            wanted = "a number" if counts == (1,) else f"{' or '.join(map(str, counts))} numbers"
            raise InputError(f"{label} in {path} must be {wanted}, not {values}")
        return np.array(values, np.float64)

    if entries.get("fisheyemodel", [0]) != [0] or entries.get("distortionmodel") in (["equidistant"], ["fisheye"]):
        raise InputError(f"{path} uses the fisheye model: calibrate with OpenCV's standard model")
    size = None
    if "imagewidth" in entries and "imageheight" in entries:
        width, height = (int(numbers([f"image{side}"], f"image_{side}", (1,))[0]) for side in ("width", "height"))
        size = width, height
    matrix = numbers(MATRIX_NAMES, "camera_matrix", (9,)).reshape(3, 3)
    return Calibration(matrix, numbers(DISTORTION_NAMES, "distortion_coefficients", (4, 5, 8, 12, 14)), size)


def _values(node: Any) -> list[float | str]:
    if node.isMap():
        return _values(node.getNode("data"))
    if node.isSeq():
        return [value for index in range(node.size()) for value in _values(node.at(index))]
    if node.isInt() or node.isReal():
        return [node.real()]
    # A gap must not close up, or five coefficients would pass for four.
    text = node.string() if node.isString() else "nothing"
    try:
        return [float(text)]
    except ValueError:
        return [text]
