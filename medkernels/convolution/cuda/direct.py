"""Specialises the kernel of direct sums for a plan, and launches it on a slab."""

import itertools
import math

import numpy as np

from medkernels.convolution.backend import Box
from medkernels.convolution.cuda.samples import module_for
from medkernels.convolution.cuda.slab import MAX_REGISTERS, REGISTERS, SLAB_MS, Slab, fit_defines, shared_bytes
from medkernels.convolution.cuda.structs import OUTPUT_ARRAYS, fit_of
from medkernels.convolution.plan import Direct, Plan
from medkernels.convolution.samples import Samples
from medkernels.device import Stream

TILE_X = 32
WARPS = 4
THREADS = TILE_X * WARPS
# The operations that an H200 does in a millisecond.
RATE = 1e10
# Voxels to a thread, by the number of functions: the fastest on an H100 among those that leave their sums in registers.
MOMENT_ROWS = {1: 8, 3: 8, 4: 4, 6: 4, 10: 2}
PRODUCT_ROWS = {1: 12, 2: 12, 3: 12, 4: 8, 5: 6, 6: 4, 7: 4, 8: 3, 9: 3, 10: 3}
# A fourth block on a multiprocessor saves a sixth of the time, where the sums, samples and spares fit its registers.
FEW_REGISTERS, SPARE_REGISTERS = 128, 18
# The longest run of products.
PRODUCT_TAPS = 11
# A block takes under 10 ms for this many operations a thread, so a larger window is shared among launches.
OPERATIONS_A_LAUNCH = 4_000_000


class DirectFilter:
    """`direct.cu`."""

    scratch_per_slice = 0

    def __init__(self, stream: Stream, plan: Plan, samples: Samples, box: Box) -> None:
        assert isinstance(plan.sums, Direct)
        self._stream, self._radius_z, (fit, self._fit) = stream, plan.radii[0], fit_of(plan)
        depth, height, width = (2 * radius + 1 for radius in plan.radii)
        if of_moments := plan.powers is not None and plan.sums.fixed_normal is None:
            entries, runs_a_column, rows = plan.sums.weights[:, None], 1, MOMENT_ROWS[plan.count]
            sums = math.comb(2 * plan.order + plan.dims, plan.dims) + plan.count
        else:
            entries, runs_a_column, rows = plan.sums.table, -(-height // PRODUCT_TAPS), PRODUCT_ROWS[plan.count]
            sums = entries.shape[1]
        taps, tile_y = -(-height // runs_a_column), rows * WARPS
        tile_rows, run_floats = tile_y + runs_a_column * taps - 1, -(-taps * entries.shape[1] // 4) * 4
        column_bytes, border_bytes = 8 * tile_rows + 4 * runs_a_column * run_floats, 8 * tile_rows * TILE_X
        bands = -(-width // ((shared_bytes(stream) - border_bytes) // column_bytes))
        band_columns = -(-width // bands)
        self._shared = border_bytes + band_columns * column_bytes

        z, y, x = (plan.sums.offsets + plan.radii).T
        shape = depth, width, runs_a_column
        runs, run_of_tap = np.unique(np.ravel_multi_index((z, x, y // taps), shape), return_inverse=True)
        table = np.zeros((len(runs), run_floats), np.float32)
        table[:, : taps * entries.shape[1]].reshape(len(runs), taps, -1)[run_of_tap, y % taps] = entries
        z, x, run = np.unravel_index(runs, shape)
        band, x = np.divmod(x, band_columns)
        starts = run * taps * (TILE_X + band_columns - 1) + x
        first_runs = np.searchsorted(z * bands + band, np.arange(depth * bands + 1))
        self._tables = stream.upload(table), *(stream.upload(index.astype(np.int32)) for index in (starts, first_runs))

        operations = len(runs) * (taps * (3 * plan.order + 2) + sums) if of_moments else table.size
        launches = min(-(-rows * operations // OPERATIONS_A_LAUNCH), depth * bands)
        self._layers = list(itertools.pairwise(depth * bands * k // launches for k in range(launches + 1)))
        self._carried_a_block = (launches > 1) * sums * TILE_X * tile_y
        needed = rows * sums + 2 * (rows + taps) + SPARE_REGISTERS
        registers = FEW_REGISTERS if needed <= FEW_REGISTERS else MAX_REGISTERS
        defines = fit_defines(plan) | {
            "OF_MOMENTS": of_moments,
            "CARRIES": launches > 1,
            "RADIUS_X": plan.radii[2],
            "RADIUS_Y": plan.radii[1],
            "TILE_Y": tile_y,
            "TILE_ROWS": tile_rows,
            "BANDS": bands,
            "BAND_COLUMNS": band_columns,
            "ROWS": rows,
            "TAPS": taps,
            "RUN_FLOATS": run_floats,
            "BLOCKS": REGISTERS // (registers * THREADS),
        }
        inputs = samples.signal, samples.certainty
        self._kernel = module_for(stream, "direct.cu", *inputs, OUTPUT_ARRAYS, fit, **defines)["fit_direct"]
        self._tiles = -(-len(box[2]) // TILE_X), -(-len(box[1]) // tile_y)
        self._ms_per_slice = math.prod(self._tiles) * TILE_X * tile_y * operations / RATE
        self.max_slices = max(1, int(SLAB_MS / self._ms_per_slice))

    def enqueue(self, slab: Slab) -> None:
        grid, ms = (*self._tiles, len(slab.box[0])), len(slab.box[0]) * self._ms_per_slice
        inputs = slab.samples.signal, slab.samples.certainty, *self._tables
        arguments, carried = (*inputs, *slab.arguments(), self._radius_z, self._fit), None
        for first, part in self._stream.parts(grid, ms):
            if carried is None and self._carried_a_block:
                carried = self._stream.empty(math.prod(part) * self._carried_a_block)
            for layers in self._layers:
                rest = first, *arguments, *layers, carried
                self._stream.launch(self._kernel, part, THREADS, *rest, shared=self._shared)
