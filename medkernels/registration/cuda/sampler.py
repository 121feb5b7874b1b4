"""Sampling the moving image, and carrying derivatives back."""

from types import MappingProxyType
from typing import Any

import numpy as np

from medkernels.device import DeviceArray as Array
from medkernels.device.structs import xyz
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE, MAPPING, MASK_THRESHOLD, SamplerKernels, Sampling
from medkernels.registration.cuda.backend import TALLY_DEFINES, THREADS, WARP, CudaKernels, blocks

ROW_BLOCK = WARP, THREADS // WARP
SAMPLE_BLOCKS = 4  # resident on a multiprocessor: 64 registers a thread hold the cubic taps without spilling
BLOCK_VOXELS = 2**32 // FIXED_POINT_ONE  # the most that a block can add up in 32 bits
VOXELS_PER_MS = 2e7  # on an H200


class RowKernels(CudaKernels):
    """For files that build on sampler.cuh."""

    structs = (MAPPING,)
    defines = MappingProxyType(
        {
            **TALLY_DEFINES,
            "EXCLUDED": EXCLUDED,
            "FIXED_POINT_ONE": FIXED_POINT_ONE,
            "MASK_THRESHOLD": MASK_THRESHOLD,
            "SAMPLE_BLOCKS": SAMPLE_BLOCKS,
        }
    )

    def launch_sample(self, sampling: Sampling, spline: Array, marks: Array, *more: Any, shared: int = 0) -> None:
        depth, height, width = marks.shape
        resident = self.stream.device.limits.multiprocessors * SAMPLE_BLOCKS
        steps = blocks(width, WARP) * blocks(height, ROW_BLOCK[1]) * depth
        # Whole waves of blocks, as few as private sums allow.
        block_steps = blocks(steps, resident * blocks(steps, resident * BLOCK_VOXELS // THREADS))
        grid, ms, (rows, along_x, _, mapping) = blocks(steps, block_steps), marks.size / VOXELS_PER_MS, sampling
        arguments = (
            rows,
            along_x,
            mapping,
            xyz(marks.shape),
            rows.shape[2],
            block_steps,
            spline,
            spline.shape[2],
            marks,
            *more,
        )
        self.stream.launch_in_parts(self.module["sample"], grid, ROW_BLOCK, *arguments, ms=ms, shared=shared)

    def launch_carry_back(self, sampling: Sampling, marks: Array, samples: Array, add: bool, *more: Any) -> None:
        rows, along_x, cell_starts, mapping = sampling
        cells = rows.size // 4
        grid, ms = blocks(cells, (WARP - 3) * ROW_BLOCK[1]), marks.size / VOXELS_PER_MS
        arguments = along_x, cell_starts, mapping, len(along_x), rows.shape[2], cells, marks, samples, add, rows, *more
        self.stream.launch_in_parts(self.module["carry_back"], grid, ROW_BLOCK, *arguments, ms=ms)


class Kernels(RowKernels, SamplerKernels):
    def select(self, sampling: Sampling, masks: tuple[Array | None, Array | None], marks: Array, narrow: bool) -> int:
        count, grid = self.stream.zeros((1,), np.int32), blocks(marks.shape[0] * marks.shape[1], ROW_BLOCK[1])
        self.stream.launch(
            self.module["select_voxels"], grid, ROW_BLOCK, *_rows(sampling), *masks, marks, narrow, count
        )
        return int(self.stream.download(count)[0])

    def sample(self, sampling: Sampling, spline: Array, marks: Array, samples: Array) -> None:
        self.launch_sample(sampling, spline, marks, samples)

    def carry_back(self, sampling: Sampling, marks: Array, samples: Array, slopes: Array, add: bool) -> None:
        self.launch_carry_back(sampling, marks, samples, add, slopes)


def _rows(sampling: Sampling) -> tuple[Any, ...]:
    depth, height, nodes, _ = sampling.rows.shape
    return sampling.rows, sampling.along_x, sampling.mapping, len(sampling.along_x), height, depth * height, nodes
