"""Dense alignment."""

from collections.abc import Sequence

import numpy as np

from medkernels.device import DeviceArray, Stream
from medkernels.device.structs import Struct
from medkernels.mosaic.backend import STIFFNESS, TILES, AlignmentKernels, Fit
from medkernels.mosaic.cuda.images import LINE, module_for

MAX_BATCH = 64  # alignments in one launch
TASK = Struct("Task", reference="const float*", start=("float", 3, 3))
FIT = Struct("Fit", matrix=("float", 3, 3), tiles=("float", TILES * TILES, 4))
_STIFFNESS = np.array(STIFFNESS, np.float32)


class Kernels(AlignmentKernels):
    def __init__(self, stream: Stream) -> None:
        self._stream, self._kernels = stream, module_for(stream, "alignment.cu", TASK, FIT)
        self._tasks, self._fits = stream.pinned(MAX_BATCH, TASK.dtype), stream.pinned(MAX_BATCH, FIT.dtype)
        self._tiles = stream.pinned((MAX_BATCH, TILES * TILES, 7))
        self._references, self._starts = self._tasks["reference"], self._tasks["start"]
        self._found = self._fits["matrix"], self._fits["tiles"]

    def align(
        self,
        pyramid: DeviceArray,
        references: Sequence[DeviceArray],
        starts: Sequence[np.ndarray],
        levels: range,
        freedoms: int,
    ) -> list[Fit]:
        count = self._set_tasks(references, starts)
        arguments = pyramid, self._tasks, levels[0], levels[-1], freedoms, _STIFFNESS, self._fits
        self._stream.launch(self._kernels["align"], count, 512, *arguments)
        self._stream.synchronize()
        matrices, tiles = (field[:count].astype(float) for field in self._found)
        return [Fit(matrices[index], tiles[index]) for index in range(count)]

    def match(
        self, pyramid: DeviceArray, references: Sequence[DeviceArray], matrices: Sequence[np.ndarray]
    ) -> np.ndarray:
        count = self._set_tasks(references, matrices)
        self._stream.launch(
            self._kernels["match"], (TILES * TILES // 4, count), (32, 4), pyramid, self._tasks, self._tiles
        )
        self._stream.synchronize()
        return self._tiles[:count].astype(float)

    def _set_tasks(self, references: Sequence[DeviceArray], starts: Sequence[np.ndarray]) -> int:
        for index, (reference, start) in enumerate(zip(references, starts, strict=True)):
            self._references[index], self._starts[index] = reference.pointer, start / start[2, 2]
        return len(starts)

    def learn_pattern(
        self, pyramid: DeviceArray, reference: DeviceArray, matrix: np.ndarray, pattern: DeviceArray, rate: float
    ) -> None:
        arguments = pyramid, reference, matrix.astype(np.float32), rate, pattern
        self._stream.launch(self._kernels["learn_pattern"], pyramid.size // LINE, LINE, *arguments)
