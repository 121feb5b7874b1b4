"""Specialises the kernels that take separable sums slice by slice, and launches them on a slab."""

import math
from dataclasses import dataclass, replace

from medkernels.convolution.backend import Box
from medkernels.convolution.cuda.axes import X, Y, Z, axes_of
from medkernels.convolution.cuda.samples import module_for
from medkernels.convolution.cuda.slab import MAX_REGISTERS, REGISTERS, SLAB_MS, Slab, fit_defines, shared_bytes
from medkernels.convolution.cuda.structs import OUTPUT_ARRAYS, fit_of
from medkernels.convolution.plan import Plan
from medkernels.convolution.samples import Samples
from medkernels.device import Stream

STRIP = 32
DEPTH_BLOCK_ROWS = 8
# Slices to a thread, as many as the radius: more would save reads, but the column must fit the registers.
MIN_DEPTH_SLICES, MAX_DEPTH_SLICES = 5, 10
# The taps of one channel that an H200 sums in a millisecond.
RATE = 3e9
# A block's span of tiles is cut until the card is filled this many times, so that the last blocks leave little idle.
WAVES = 4
MAX_SPAN = 8


@dataclass(frozen=True)
class Tile:
    """The voxels that a block takes at a time; and the rows, the run and the most registers of a thread."""

    x: int
    y: int
    rows: int
    run: int
    registers: int

    @property
    def threads(self) -> int:
        return self.x * self.y // self.rows

    @property
    def blocks(self) -> int:
        """How many fit a multiprocessor."""
        return REGISTERS // (self.threads * self.registers)

    def shared_bytes(self, channels: int, radius_x: int) -> int:
        return 16 * channels * self.y * -(-(self.x + 2 * radius_x) // 4)


# The fastest on an H100 at TUNED_RADIUS, by dimensions and order.
TUNED_RADIUS = 5
TILES = {
    (2, 0): Tile(128, 16, 16, 4, 96),
    (2, 1): Tile(64, 16, 8, 4, 96),
    (2, 2): Tile(64, 16, 8, 4, 128),
    (3, 0): Tile(64, 32, 16, 4, 96),
    (3, 1): Tile(64, 16, 8, 4, 128),
    (3, 2): Tile(64, 8, 4, 2, 168),
}


class SeparableFilter:
    """`depth.cu`, in 3D, and then `plane.cu`."""

    def __init__(self, stream: Stream, plan: Plan, samples: Samples, box: Box) -> None:
        self._stream, (fit, self._fit) = stream, fit_of(plan)
        self._axes = axes = axes_of(plan, (Z, Y, X)[-plan.dims :])
        # The moments along z and y of r and of r s.
        channels = sum(math.comb(degree + plan.dims - 1, degree) for degree in (2 * plan.order, plan.order))
        self._tile = tile = _tile_for(plan, axes.radii, channels, shared_bytes(stream))
        self._shared = tile.shared_bytes(channels, axes.radii[X])
        inputs, structs = (samples.signal, samples.certainty), (OUTPUT_ARRAYS, fit, *axes.structs[Y:])
        defines = {"RADIUS_X": axes.radii[X], "RADIUS_Y": axes.radii[Y], **axes.defines, **fit_defines(plan)}
        defines |= {"TILE_X": tile.x, "TILE_Y": tile.y, "ROWS": tile.rows, "RUN": tile.run, "BLOCKS": tile.blocks}
        self._plane = module_for(stream, "plane.cu", *inputs, *structs, **defines)["fit_plane"]

        self._tiles = -(-len(box[X]) // tile.x), -(-len(box[Y]) // tile.y)
        self._lead = -2 * axes.radii[X] % STRIP
        self._strips = (self._lead + 2 * axes.radii[X] + self._tiles[0] * tile.x) // STRIP
        self._rows = self._tiles[1] * tile.y + 2 * axes.radii[Y]
        taps = (2 * axes.radii[Y] + 1) * (1 + 2 * axes.radii[X] / tile.x) + 2 * axes.radii[X] + 1
        self._ms_per_slice = math.prod(self._tiles) * tile.x * tile.y * channels * taps / RATE
        self._slices = min(max(axes.radii[Z], MIN_DEPTH_SLICES), MAX_DEPTH_SLICES)
        self.max_slices = max(self._slices, int(SLAB_MS / self._ms_per_slice))
        self._depth, self.scratch_per_slice = None, 0
        if plan.dims == 3:
            defines = {"ORDER": plan.order, "SIGNAL_WEIGHTS": axes.defines["SIGNAL_WEIGHTS"]}
            defines |= {"RADIUS_Z": axes.radii[Z], "SLICES": self._slices, "BLOCK_ROWS": DEPTH_BLOCK_ROWS}
            self._depth = module_for(stream, "depth.cu", *inputs, axes.structs[Z], **defines)["depth_sums"]
            self.scratch_per_slice = 4 * (3 * plan.order + 2) * self._strips * STRIP * self._rows

    def enqueue(self, slab: Slab) -> None:
        stream, radii, weights, depth = self._stream, self._axes.radii, self._axes.weights, len(slab.box[Z])
        inputs, (outputs, layout), sums = (slab.samples.signal, slab.samples.certainty), slab.arguments(), None
        if self._depth is not None:
            sums = stream.empty(depth * self.scratch_per_slice // 4)
            grid = -(-depth // self._slices), self._strips, -(-self._rows // DEPTH_BLOCK_ROWS)
            rest = self._lead, radii[X], radii[Y], self._strips, self._rows, weights[Z]
            ms = grid[0] * self._slices * self.scratch_per_slice / 4 * (2 * radii[Z] + 1) / RATE
            stream.launch_in_parts(self._depth, grid, (STRIP, DEPTH_BLOCK_ROWS), *inputs, sums, layout, *rest, ms=ms)
        span = self._span(depth)
        arguments = *inputs, sums, outputs, layout, span, self._lead, self._strips, self._rows, *weights[Y:], self._fit
        grid, ms = (-(-self._tiles[0] // span), self._tiles[1], depth), depth * self._ms_per_slice
        stream.launch_in_parts(self._plane, grid, self._tile.threads, *arguments, ms=ms, shared=self._shared)

    def _span(self, depth: int) -> int:
        """Tiles to a block, evened out along a row."""
        blocks = WAVES * self._stream.device.limits.multiprocessors * self._tile.blocks
        longest = min(max(1, math.prod(self._tiles) * depth // blocks), MAX_SPAN)
        return -(-self._tiles[0] // -(-self._tiles[0] // longest))


def _tile_for(plan: Plan, radii: tuple[int, ...], channels: int, shared: int) -> Tile:
    """A wider window needs more registers, and a lower tile."""
    tile = TILES[plan.dims, plan.order]
    growth = (max(*radii[Y:], TUNED_RADIUS) + TUNED_RADIUS) / (2 * TUNED_RADIUS)
    tile = replace(tile, registers=min(int(growth * tile.registers), MAX_REGISTERS))
    while tile.shared_bytes(channels, radii[X]) > shared:
        tile = replace(tile, y=tile.y // 2, rows=min(tile.rows, tile.y // 2))
    return tile
