"""From a frame to its picture, its pyramid and the images that SIFT reads."""

import cv2
import numpy as np

from medkernels.mosaic.backend import (
    CELLS,
    DARKEST,
    KNEE,
    LEVEL_STARTS,
    LEVELS,
    LOG_OFFSET,
    LUMA,
    MIN_WEIGHT,
    SIFT_GAIN,
    FrameKernels,
    Optics,
    blur_taps,
    level_of,
)
from medkernels.mosaic.view.geometry import SIDE

_LUMA = np.array([[*LUMA, 0]], np.float32)
_TAPS = [[np.trim_zeros(taps) for taps in level] for level in blur_taps()]
_TO_RGBA = {1: cv2.COLOR_GRAY2RGBA, 3: cv2.COLOR_RGB2RGBA}


class Kernels(FrameKernels):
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

    def condition(self, picture: np.ndarray, optics: Optics, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (top, left), side = optics.view.padding, optics.view.side
        bottom, right = side - top - picture.shape[0], side - left - picture.shape[1]
        square = cv2.copyMakeBorder(picture, top, bottom, left, right, cv2.BORDER_REPLICATE)
        inside = (optics.centrality > 0).view(np.uint8)
        working = cv2.copyTo(cv2.resize(square, (SIDE, SIDE), interpolation=cv2.INTER_AREA), inside)
        working[..., 3] = inside
        corners = cv2.integral(working)[:: SIDE // CELLS, :: SIDE // CELLS]
        cells = np.diff(np.diff(corners, axis=0), axis=1).astype(np.float32)

        luma = cv2.transform(working.astype(np.float32), _LUMA)
        weight = (luma > DARKEST).astype(np.float32)
        weight.reshape(CELLS, SIDE // CELLS, CELLS, -1).swapaxes(1, 2)[hidden] = 0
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
