"""Specialises the one-pass kernel of separable sums for a plan, and launches it on a slab."""

import math
from dataclasses import dataclass

from medkernels.convolution.backend import Box
from medkernels.convolution.cuda.axes import X, Y, Z, axes_of, compiled_radii
from medkernels.convolution.cuda.samples import module_for
from medkernels.convolution.cuda.slab import REGISTERS, SLAB_MS, Slab, fit_defines
from medkernels.convolution.cuda.structs import OUTPUT_ARRAYS, fit_of
from medkernels.convolution.plan import Plan, Separable
from medkernels.convolution.samples import Samples
from medkernels.device import Stream

# The taps of one channel that an H200 sums in a millisecond, with a window so small that the solve takes longer.
RATE = 2e9
# Every span sums its border slices again, so a slab is only cut along z until the card is filled this many times.
WAVES = 2
# Keeps a block to a few milliseconds.
MAX_SPAN = 512


@dataclass(frozen=True)
class Tile:
    """The voxels that a block takes at a time, and the most registers of a thread."""

    x: int
    y: int
    slices: int
    registers: int


# By order: the largest radii along z and within a slice at which one pass beat two on an H100, and the fastest tile.
TILES = {
    0: [(5, 5, Tile(32, 8, 6, 80))],
    1: [(2, 12, Tile(32, 8, 4, 128)), (3, 8, Tile(32, 8, 4, 128)), (5, 5, Tile(32, 4, 3, 168))],
    2: [(2, 8, Tile(32, 4, 2, 256))],
}


def tile_for(plan: Plan) -> Tile | None:
    """None where one pass is not the faster way."""
    if not isinstance(plan.sums, Separable) or plan.dims != 3:
        return None
    along_z, *in_slice = compiled_radii(plan)
    return next((tile for deep, wide, tile in TILES[plan.order] if along_z <= deep and max(in_slice) <= wide), None)


class VolumeFilter:
    """`volume.cu`."""

    scratch_per_slice = 0

    def __init__(self, stream: Stream, plan: Plan, samples: Samples, box: Box) -> None:
        tile, axes, (fit, self._fit) = tile_for(plan), axes_of(plan, (Y, X, Z)), fit_of(plan)
        assert tile is not None
        self._stream, self._tile, self._weights = stream, tile, axes.weights
        blocks, channels = REGISTERS // (tile.x * tile.y * tile.registers), 3 * plan.order + 2
        defines = fit_defines(plan) | axes.defines
        defines |= {f"RADIUS_{name}": radius for name, radius in zip("ZYX", axes.radii, strict=True)}
        defines |= {"TILE_X": tile.x, "TILE_Y": tile.y, "SLICES": tile.slices, "BLOCKS": blocks}
        inputs, structs = (samples.signal, samples.certainty), (OUTPUT_ARRAYS, fit, *axes.structs)
        self._kernel = module_for(stream, "volume.cu", *inputs, *structs, **defines)["fit_volume"]
        self._shared = 16 * -(-tile.slices * tile.y * (tile.x + 2 * axes.radii[X]) * channels // 4)
        self._tiles = -(-len(box[X]) // tile.x), -(-len(box[Y]) // tile.y)
        self._resident = blocks * stream.device.limits.multiprocessors
        taps = sum(2 * radius + 1 for radius in axes.radii)
        self._ms_per_slice = math.prod(self._tiles) * tile.x * tile.y * channels * taps / RATE
        self.max_slices = max(tile.slices + 2 * axes.radii[Z], int(SLAB_MS / self._ms_per_slice))

    def enqueue(self, slab: Slab) -> None:
        depth, tile = len(slab.box[Z]), self._tile
        spans = max(-(-WAVES * self._resident // math.prod(self._tiles)), -(-depth // MAX_SPAN))
        span = -(-depth // (spans * tile.slices)) * tile.slices
        arguments = slab.samples.signal, slab.samples.certainty, *slab.arguments(), span, *self._weights, self._fit
        grid, ms = (*self._tiles, -(-depth // span)), depth * self._ms_per_slice
        self._stream.launch_in_parts(self._kernel, grid, tile.x * tile.y, *arguments, ms=ms, shared=self._shared)
