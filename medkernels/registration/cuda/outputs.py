"""A transform over a whole grid."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from medkernels.device import DeviceArray as Array
from medkernels.device.kernel import Kernel
from medkernels.device.structs import xyz
from medkernels.registration.backend import GEOMETRY, ROW_EXTREMES, OutputKernels, field_layout
from medkernels.registration.cuda.backend import WARP, CudaKernels, blocks, voxel_types

WARPING = Path(__file__).with_name("warp.cu")
BLOCK_ROWS = 4
VOXELS_PER_MS, INVERSES_PER_MS = 1e7, 1e6  # on an H200


class Kernels(CudaKernels, OutputKernels):
    structs = GEOMETRY, ROW_EXTREMES

    def field(self, job: str, shape: tuple[int, ...], geometry: Any, spline: Array | None) -> np.ndarray:
        out = self.stream.empty(*field_layout(job, shape))
        return self.stream.download(self._over(self.module[job], shape, geometry, spline, out))

    def warp(self, job: str, shape: tuple[int, ...], geometry: Any, spline: Array | None, image: Array) -> Array:
        module = self.stream.module(WARPING, GEOMETRY, **voxel_types(image.dtype), ROUNDED=image.dtype.kind != "f")
        return self._over(
            module[job], shape, geometry, spline, image, xyz(image.shape), self.stream.empty(shape, image.dtype)
        )

    def _over(self, kernel: Kernel, shape: tuple[int, ...], geometry: Any, spline: Array | None, *more: Any) -> Array:
        """The last argument is the output."""
        arguments = geometry, xyz(shape), spline, xyz((0, 0, 0) if spline is None else spline.shape), *more
        ms = math.prod(shape) / (INVERSES_PER_MS if kernel.name == "inverse" else VOXELS_PER_MS)
        self.stream.launch_in_parts(
            kernel, blocks(shape[0] * shape[1], BLOCK_ROWS), (WARP, BLOCK_ROWS), *arguments, ms=ms
        )
        return more[-1]
