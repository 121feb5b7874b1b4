"""The mosaic's operations on CUDA. See `Operations`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from medkernels.device import CudaDevice, DeviceArray, Stream
from medkernels.mosaic import operations
from medkernels.mosaic.operations import CELLS, LEVEL_STARTS, TILES, Box, Fit, Optics, blur_taps
from medkernels.mosaic.view import SIDE

KERNELS = Path(__file__).parent / "kernels"
MAX_BATCH = 64  # alignments in one launch
_BLOCK, _LINE = (32, 8), 256
_TASK = np.dtype([("reference", np.uint64), ("start", np.float32, (3, 3))], align=True)
_STIFFNESS = np.array(operations.STIFFNESS, np.float32)
_SHARED_CONSTANTS = (
    *("LEVELS", "CELLS", "TILES", "LOG_OFFSET", "BLUR_RADIUS", "MIN_WEIGHT", "KNEE", "SIFT_GAIN"),
    *("MAX_STEPS", "SETTLED", "OUTLIER_SCALE", "PIXELS_PER_SAMPLE", "DARKEST"),
)
_DEFINES = {
    "SIDE": SIDE,
    **{name: getattr(operations, name) for name in _SHARED_CONSTANTS},
    **dict(zip(("LUMA_RED", "LUMA_GREEN", "LUMA_BLUE"), operations.LUMA, strict=True)),
}


def _grid(width: int, height: int) -> tuple[int, int]:
    return -(-width // _BLOCK[0]), -(-height // _BLOCK[1])


class CudaOperations:
    """Small inputs and results pass through pinned memory that the kernels reach directly."""

    def __init__(self, device: CudaDevice) -> None:
        self.stream = stream = device.stream()
        with stream:
            modules = (stream.module(KERNELS / f"{name}.cu", **_DEFINES) for name in ("condition", "align", "canvas"))
            self._kernels = {name: kernel for module in modules for name, kernel in module.items()}
            self._taps = stream.upload(blur_taps())
            self._weighted = stream.empty((LEVEL_STARTS[-1], 2))
            self._cells = stream.pinned((CELLS, CELLS, 4))
            self._tasks = stream.pinned(MAX_BATCH, _TASK)
            self._fits = stream.pinned((MAX_BATCH, 9 + 64 + 4 * TILES * TILES))

    def active(self) -> Stream:
        return self.stream

    def wait(self) -> None:
        self.stream.synchronize()

    def repeatable(self, work: Callable[[], None]) -> Callable[[], None]:
        return self.stream.record(work)

    def zeros(self, shape: tuple[int, ...], dtype: type) -> DeviceArray:
        return self.stream.zeros(shape, dtype)

    def upload(self, array: np.ndarray) -> DeviceArray:
        return self.stream.upload(array)

    def download(self, array: DeviceArray) -> np.ndarray:
        return self.stream.download(array)

    def develop(self, frame: np.ndarray, gain: float, optics: Optics) -> DeviceArray:
        view, (height, width) = optics.view, optics.view.picture_shape
        source = self.stream.upload(frame), frame.itemsize, frame.shape[1], frame.shape[0], frame.shape[2], gain
        picture = self.stream.empty((height, width, 4), np.uint8)
        arguments = *source, optics.table, view.left, view.top, picture, width, height
        self.stream.launch(self._kernels["develop_frame"], _grid(width, height), _BLOCK, *arguments)
        return picture

    def condition(self, picture: DeviceArray, optics: Optics) -> tuple[DeviceArray, np.ndarray]:
        view, tile = optics.view, SIDE // CELLS
        source = picture, *view.picture_shape[::-1], *view.padding[::-1], view.side / SIDE, optics.centrality
        self.stream.launch(self._kernels["shrink"], (CELLS, CELLS), (tile, tile), *source, self._weighted, self._cells)
        pyramid = self.stream.empty(LEVEL_STARTS[-1])
        arguments = self._weighted, self._taps, optics.pattern, pyramid
        self.stream.launch(self._kernels["band_pass"], pyramid.size // tile**2, (tile, tile), *arguments)
        self.wait()
        return pyramid, self._cells.copy()

    def grey(self, picture: DeviceArray, out: DeviceArray) -> None:
        self.stream.launch(self._kernels["grey"], -(-out.size // _LINE), _LINE, picture, out, out.size)

    def contrast(self, pyramid: DeviceArray, out: DeviceArray) -> None:
        self.stream.launch(self._kernels["contrast"], out.size // _LINE, _LINE, pyramid, out)

    def align(
        self,
        pyramid: DeviceArray,
        references: Sequence[DeviceArray],
        starts: Sequence[np.ndarray],
        levels: range,
        freedoms: int,
    ) -> list[Fit]:
        count = len(starts)
        self._tasks[:count] = [(r.pointer, start / start[2, 2]) for r, start in zip(references, starts, strict=True)]
        arguments = pyramid, self._tasks, levels[0], levels[-1], freedoms, _STIFFNESS, self._fits
        self.stream.launch(self._kernels["align"], count, 512, *arguments)
        self.wait()
        records = self._fits[:count].astype(float)
        return [Fit(each[:9].reshape(3, 3), each[9:73].reshape(8, 8), each[73:].reshape(-1, 4)) for each in records]

    def learn_pattern(
        self, pyramid: DeviceArray, reference: DeviceArray, matrix: np.ndarray, pattern: DeviceArray, rate: float
    ) -> None:
        arguments = pyramid, reference, matrix.astype(np.float32), rate, pattern
        self.stream.launch(self._kernels["learn_pattern"], pyramid.size // _LINE, _LINE, *arguments)

    def paint(
        self,
        canvas: DeviceArray,
        box: Box,
        view_from_canvas: np.ndarray,
        picture: DeviceArray,
        optics: Optics,
        gains: DeviceArray,
    ) -> None:
        (zoom, _, centre_x), (_, _, centre_y), _ = optics.view.picture_from_view.tolist()
        target = canvas, canvas.shape[1], *box, view_from_canvas.astype(np.float32)
        source = picture, picture.shape[1], picture.shape[0], zoom, centre_x, centre_y, optics.centrality, gains
        self.stream.launch(self._kernels["paint"], _grid(box[2] - box[0], box[3] - box[1]), _BLOCK, *target, *source)

    def crop(self, canvas: DeviceArray, box: Box, step: int) -> DeviceArray:
        width, height = (box[2] - box[0]) // step, (box[3] - box[1]) // step
        out = self.stream.empty((height, width, 4), np.uint8)
        arguments = canvas, canvas.shape[1], canvas.shape[0], box[0], box[1], step, out, width, height
        self.stream.launch(self._kernels["crop"], _grid(width, height), _BLOCK, *arguments)
        return out
