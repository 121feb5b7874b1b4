"""The mosaic's operations on the CPU: OpenCV for plain filters, Numba for the rest. See `Operations`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import cv2
import numpy as np

from medkernels.device import CpuDevice
from medkernels.mosaic import cpu_kernels
from medkernels.mosaic.operations import (
    CELLS,
    DARKEST,
    KNEE,
    LEVEL_STARTS,
    LEVELS,
    LOG_OFFSET,
    LUMA,
    MAX_STEPS,
    MIN_WEIGHT,
    OUTLIER_SCALE,
    PIXELS_PER_SAMPLE,
    SETTLED,
    SIFT_GAIN,
    STIFFNESS,
    TILES,
    Box,
    Fit,
    Optics,
    blur_taps,
    level_of,
)
from medkernels.mosaic.view import SIDE

_LUMA = np.array([[*LUMA, 0]], np.float32)
_TAPS = [[np.trim_zeros(taps) for taps in level] for level in blur_taps()]
_TO_RGBA = {1: cv2.COLOR_GRAY2RGBA, 3: cv2.COLOR_RGB2RGBA}
_TUNING = np.array([MAX_STEPS, SETTLED, OUTLIER_SCALE, PIXELS_PER_SAMPLE, *STIFFNESS])


class CpuOperations:
    """See `Operations`."""

    stream = None

    def __init__(self, device: CpuDevice) -> None:
        self._device = device

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def wait(self) -> None:
        """Each operation is done when it returns."""

    def repeatable(self, work: Callable[[], None]) -> Callable[[], None]:
        return work

    def zeros(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        return np.zeros(shape, dtype)

    def upload(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array)

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def develop(self, frame: np.ndarray, gain: float, optics: Optics) -> np.ndarray:
        view = optics.view
        if optics.table is None:
            frame = frame[view.top : view.top + view.picture_shape[0], view.left : view.left + view.picture_shape[1]]
        else:
            frame = cv2.remap(frame, optics.table, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if frame.dtype != np.uint8:
            frame = cv2.convertScaleAbs(frame, alpha=gain)
        channels = frame.shape[2] if frame.ndim == 3 else 1
        return frame.copy() if channels == 4 else cv2.cvtColor(frame, _TO_RGBA[channels])

    def condition(self, picture: np.ndarray, optics: Optics) -> tuple[np.ndarray, np.ndarray]:
        (top, left), side = optics.view.padding, optics.view.side
        bottom, right = side - top - picture.shape[0], side - left - picture.shape[1]
        square = cv2.copyMakeBorder(picture, top, bottom, left, right, cv2.BORDER_REPLICATE)
        working = cv2.resize(square, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
        inside = optics.centrality > 0
        working[..., 3] = 1
        working[~inside] = 0
        cells = cv2.resize(working, (CELLS, CELLS), interpolation=cv2.INTER_AREA) * (SIDE // CELLS) ** 2

        luma = cv2.transform(working, _LUMA)
        weight = (luma > DARKEST).astype(np.float32)
        weighted = cv2.merge([np.log(luma + np.float32(LOG_OFFSET)) * weight, weight])
        pyramid = np.empty(LEVEL_STARTS[-1], np.float32)
        for level in range(LEVELS):
            if level:
                weighted = cv2.resize(weighted, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            fine, wide = (cv2.sepFilter2D(weighted, -1, t, t, borderType=cv2.BORDER_CONSTANT) for t in _TAPS[level])
            with np.errstate(invalid="ignore"):
                band = fine[..., 0] / fine[..., 1] - wide[..., 0] / wide[..., 1]
            level_of(pyramid, level)[:] = np.where(weighted[..., 1] > MIN_WEIGHT, band, np.nan)
        pyramid = (pyramid - optics.pattern) / np.float32(KNEE)
        # NumPy's own arcsinh is several times slower.
        return np.copysign(np.log(abs(pyramid) + np.sqrt(pyramid * pyramid + 1)), pyramid), cells

    def grey(self, picture: np.ndarray, out: np.ndarray) -> None:
        out[:] = cv2.cvtColor(picture, cv2.COLOR_RGBA2GRAY)

    def contrast(self, pyramid: np.ndarray, out: np.ndarray) -> None:
        np.clip(128 + SIFT_GAIN * np.nan_to_num(level_of(pyramid, 0)), 0, 255, out=out)

    def align(
        self,
        pyramid: np.ndarray,
        references: Sequence[np.ndarray],
        starts: Sequence[np.ndarray],
        levels: range,
        freedoms: int,
    ) -> list[Fit]:
        fits = []
        for reference, start in zip(references, starts, strict=True):
            fit = Fit(start / start[2, 2], np.zeros((8, 8)), np.zeros((TILES * TILES, 4)))
            moved, scale = np.zeros(8), 1.0
            for level in reversed(levels):
                pair = level_of(pyramid, level), level_of(reference, level)
                free, row_step = min(freedoms, 8 - 2 * level), 1 if level else 2
                scale = cpu_kernels.refine(*pair, fit.matrix, moved, fit.information, scale, free, row_step, _TUNING)
            cpu_kernels.compare(*pair, fit.matrix, fit.tiles)
            fits.append(fit)
        return fits

    def learn_pattern(
        self, pyramid: np.ndarray, reference: np.ndarray, matrix: np.ndarray, pattern: np.ndarray, rate: float
    ) -> None:
        for level in range(LEVELS):
            images = (level_of(image, level) for image in (pyramid, reference, pattern))
            cpu_kernels.learn_pattern(*images, np.ascontiguousarray(matrix), rate)

    def paint(
        self,
        canvas: np.ndarray,
        box: Box,
        view_from_canvas: np.ndarray,
        picture: np.ndarray,
        optics: Optics,
        gains: np.ndarray,
    ) -> None:
        left, top, right, bottom = box
        geometry = np.stack([view_from_canvas, optics.view.picture_from_view])
        arguments = left, top, right, canvas, geometry, picture, optics.centrality, gains
        self._device.run(cpu_kernels.paint, bottom - top, *arguments, pieces=self._device.threads)

    def crop(self, canvas: np.ndarray, box: Box, step: int) -> np.ndarray:
        left, top, right, bottom = box
        out = np.zeros(((bottom - top) // step, (right - left) // step, 4), np.uint8)
        row, column = -(min(top, 0) // step), -(min(left, 0) // step)
        part = canvas[top + row * step : max(bottom, 0) : step, left + column * step : max(right, 0) : step]
        out[row : row + part.shape[0], column : column + part.shape[1]] = part
        return out
