"""Local cross-correlation."""

from types import MappingProxyType
from typing import Any

from medkernels.device import DeviceArray as Array
from medkernels.device.structs import xyz
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE
from medkernels.registration.cuda.backend import THREADS, WARP, CudaKernels, blocks
from medkernels.registration.terms.correlation import VARIANCE_FLOOR, CorrelationKernels, Windows

TILE_ROWS = 16
TAPS_PER_MS = 1e8  # on an H200


class Kernels(CudaKernels, CorrelationKernels):
    defines = MappingProxyType(
        {
            "EXCLUDED": EXCLUDED,
            "FIXED_POINT_ONE": FIXED_POINT_ONE,
            "VARIANCE_FLOOR": VARIANCE_FLOOR,
            "TILE_ROWS": TILE_ROWS,
        }
    )

    def prepare(self, shape: tuple[int, ...], radius: int) -> Windows:
        return _Tiles(self, shape, radius)


class _Tiles(Windows):
    def __init__(self, kernels: Kernels, shape: tuple[int, ...], radius: int) -> None:
        self._kernels, self._box = kernels, (xyz(shape), radius)
        self._fixed_sums, self._sums, self._terms = (kernels.stream.empty((3, *shape)) for _ in range(3))
        self._tiles = blocks(shape[2], WARP) * blocks(shape[1], TILE_ROWS) * shape[0]
        self._shared = 12 * (TILE_ROWS + 2 * radius) * (WARP + 2 * radius)
        self._ms = self._sums.size * (2 * radius + 1) / TAPS_PER_MS

    def describe(self, marks: Array, fixed: Array) -> None:
        self._marks, self._fixed = marks, fixed
        self._in_slices("sum_products", fixed, marks, None)
        self._across_slices("sum_fixed", self._fixed_sums)

    def compare(self, samples: Array, scale: float, total: Array) -> Array:
        self._in_slices("sum_products", self._fixed, self._marks, samples)
        self._across_slices("correlate", self._marks, self._fixed_sums, self._terms, total)
        self._in_slices("sum_terms", self._terms)
        self._across_slices("correlation_slopes", self._fixed, samples, scale, slopes := self._terms[0])
        return slopes

    def _in_slices(self, name: str, *args: object) -> None:
        self._launch(name, self._tiles, (WARP, THREADS // WARP), args, self._shared)

    def _across_slices(self, name: str, *args: object) -> None:
        self._launch(name, blocks(self._marks.size), THREADS, args, 0)

    def _launch(self, name: str, grid: int, block: Any, args: tuple[object, ...], shared: int) -> None:
        kernels, arguments = self._kernels, (*self._box, self._sums, *args)
        kernels.stream.launch_in_parts(kernels.module[name], grid, block, *arguments, ms=self._ms, shared=shared)
