"""The operations that both devices supply. Everything else in this package is written once, above them.

Arrays are C-contiguous float32 [z, y, x] unless said otherwise. Vectors take four floats, (x, y, z, 0), so that one
load fetches them. Every sum is of integers or in a fixed order, so the same input gives the same bits.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from medkernels.device import CpuDevice, CudaDevice, Device

Array = Any  # a NumPy array on the CPU, a DeviceArray on the GPU

EXCLUDED = 255  # the class of a fixed voxel that takes no part
HISTOGRAM_UNIT = 65536  # one voxel's weight in fixed point
MASK_THRESHOLD = 0.02  # a shrunken mask keeps its blurred rim, without which a tight one hides the outline
VARIANCE_FLOOR = 1e-4  # local contrast under 1% of the intensity window is mostly noise
DETAIL_FLOOR = 4e-4  # and detail under 2% of it is not amplified further
DETAIL_CEILING = 25e-4  # strong edges count already, and would only gain halos: it fades above 5%
DETAIL_KNEE = 1.5  # standard deviations at which normalised detail starts to saturate
FOLD_MARGIN = 0.1  # the penalty starts where the lattice is squeezed to this share of its volume
POSE_BINS = 16  # the pose search has only a few thousand samples to fill its histogram
DESCRIPTOR_BITS = 60
DESCRIPTOR_FLOOR = 1e-3  # differences between patches below this are noise
BLOCK = 4  # voxels along the edge of a block of the local search


class Sampling(NamedTuple):
    """Where each voxel of a fixed level lies in the moving level.

    The transform is separable on the fixed grid. `rows` [z, y, nodes, 4] is the spline already evaluated along z and
    y, and the band `along_x` finishes it; voxels `cell_starts[j]` to `cell_starts[j + 1]` read nodes j to j + 3.
    `mapping` is a host array of eight vectors, in moving voxels: the step for a millimetre of displacement along x, y
    and z, the step for a fixed voxel along x, y and z, the place of the first voxel, and the last moving voxel.
    """

    rows: Array
    along_x: Array
    cell_starts: Array
    mapping: np.ndarray


class Backend(Protocol):
    """One job's access to a device. Operations may return before they are done."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array: ...
    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array: ...
    def upload(self, array: np.ndarray) -> Array: ...
    def download(self, array: Array) -> np.ndarray: ...
    def copy(self, target: Array, source: Array) -> None: ...

    def mailbox(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
        """A small host array that operations can read and write."""

    def repeatable(self, operations: Callable[[], None]) -> Callable[[], None]:
        """A function that runs `operations`, which must allocate nothing, and waits for them."""

    def rescale(self, image: np.ndarray, low: float, high: float) -> Array:
        """A host image with `low` to `high` mapped onto 0 to 1, and clamped. NaN becomes 0."""

    def filter(self, source: Array, band: Array, axis: int, target: Array) -> None:
        """Apply a band (see `splines`) along one axis."""

    def squared_detail(self, image: Array, mean: Array, out: Array) -> None:
        """(image - mean)^2."""

    def enhance(self, image: Array, mean: Array, variance: Array, share: float, out: Array) -> None:
        """Mix `share` of the normalised detail into the image; kernels/contrast.cu has the formula."""

    def classify(
        self, sampling: Sampling, fixed: Array, masks: tuple[Array | None, Array | None], bins: int, classes: Array
    ) -> int:
        """Write each fixed voxel's uint8 bin, or EXCLUDED if it is masked or lands outside; count the others."""

    def sample(
        self, sampling: Sampling, spline: Array, classes: Array, bins: int, samples: Array, histogram: Array | None
    ) -> None:
        """Store the moving spline's gradient and value for each voxel, and add to the int64 joint histogram."""

    def information(self, histogram: Array, normalized: bool, scale: float, slopes: Array, metric: np.ndarray) -> None:
        """Write MI or NMI to a mailbox, tabulate `scale` times its derivative by bin, and clear the histogram."""

    def products(self, fixed: Array, classes: Array, samples: Array | None, moments: Array) -> None:
        """Write the three planes (m, mm, fm), or (1, f, ff) without samples; zero where excluded."""

    def correlate(self, classes: Array, fixed_sums: Array, moments: Array, total: Array) -> None:
        """Turn window sums into the derivative's terms, and set `total` to the fixed-point sum of correlations."""

    def correlation_slopes(self, fixed: Array, samples: Array, scale: float, moments: Array) -> None:
        """From the window sums of those terms, leave the derivative by each moving value in the first plane."""

    def pull(self, sampling: Sampling, classes: Array, samples: Array, bins: int, slopes: Array) -> None:
        """Overwrite `sampling.rows` with the cost's derivative by them. With no bins, `slopes` is per voxel."""

    def penalize(self, coefficients: Array, settings: np.ndarray, gradient: Array, work: Array, energy: Array) -> None:
        """Add the bending and folding gradients; `settings` is 1/spacing (3), bending, knee and folding."""

    def advance(self, control: Array, vectors: Array, base: Array, trial: Array) -> None:
        """Take a step. `control` is a weight for each of `vectors`, then keep, step row and direction row.

        If keep, `base = trial`. The weighted sum goes to the step row, and `trial = base + step`.
        """

    def project(
        self, control: Array, gradient: Array, smoothed: Array, energy: Array, vectors: Array, out: np.ndarray
    ) -> None:
        """Put `smoothed` in the direction row. Each row of the float64 mailbox `out` covers a share of the nodes:
        the gradient's product with each vector, the energy's sum, and the largest magnitude in `smoothed`.
        """

    def score_poses(self, points: Array, moving: Array, poses: np.ndarray) -> np.ndarray:
        """For each 3x4 pose, [overlapping points, fixed entropy, moving entropy, joint entropy].

        `points` are (x, y, z, intensity), which a pose maps to voxels of `moving`, where NaN is missing.
        """

    def describe(self, padded: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """A uint64 self-similarity descriptor for each voxel of a host image that is padded by two; see search.cu."""

    def block_costs(self, fixed: np.ndarray, moving: np.ndarray, reach: tuple[int, ...]) -> Array:
        """[blocks z, y, x, shifts]: differing bits of uint64 descriptors, for each shift within `reach` (z, y, x)."""

    def best_shifts(self, costs: Array, reach: tuple[int, ...], priors: np.ndarray) -> np.ndarray:
        """Each block's int32 shift number of least cost + weight * |shift - prior|^2; priors are (x, y, z, weight)."""

    def map_voxels(
        self, job: str, shape: tuple[int, ...], geometry: np.ndarray, spline: Array | None, image: Array | None
    ) -> np.ndarray:
        """Evaluate a transform over a grid. See kernels/{fields,warp}.cu for the jobs."""


@contextlib.contextmanager
def opened(device: Device, heartbeat: Callable[[], None] = lambda: None) -> Iterator[Backend]:
    """A backend for one job. `heartbeat` is called during long operations, and may raise to cancel them."""
    if isinstance(device, CudaDevice):
        from medkernels.registration.cuda import CudaBackend

        with device.stream() as stream:
            yield CudaBackend(stream)
    else:
        from medkernels.registration.cpu import CpuBackend

        assert isinstance(device, CpuDevice)
        with contextlib.closing(CpuBackend(device, heartbeat)) as backend:
            yield backend


def filtered(backend: Backend, array: Array, bands: Sequence[np.ndarray | None]) -> Array:
    """`array` after a host band along each of its first axes; None leaves an axis alone."""
    for axis, band in enumerate(bands):
        if band is not None:
            target = backend.empty((*array.shape[:axis], len(band), *array.shape[axis + 1 :]))
            backend.filter(array, backend.upload(band), axis, target)
            array = target
    return array
