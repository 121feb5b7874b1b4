"""The operations that both devices supply. Everything else in this package is written once, above them.

`Backend` holds arrays, and gives the kernels of each stage. Those of the cost terms are declared in `terms`.
Arrays are C-contiguous float32 [z, y, x] unless said otherwise. Vectors take four floats, (x, y, z, 0), so that one
load fetches them, and a matrix is its three columns. Every sum is of integers or in a fixed order, so the same input
gives the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from medkernels.device.structs import Struct

Array = Any  # a NumPy array on the CPU, a DeviceArray on the GPU
Masks = tuple[Array | None, Array | None]  # of a level's fixed and moving layer; None leaves nothing out

EXCLUDED = 255  # marks a fixed voxel that takes no part
FIXED_POINT_ONE = 65536  # one voxel's weight in a sum of integers
MASK_THRESHOLD = 0.02  # a shrunken mask keeps its blurred rim, without which a tight one hides the outline
DETAIL_FLOOR = 4e-4  # detail under 2% of the intensity window is not amplified further
DETAIL_CEILING = 25e-4  # strong edges count already, and would only gain halos: it fades above 5%
DETAIL_KNEE = 1.5  # standard deviations at which normalised detail starts to saturate
POSE_BINS = 16  # the pose search has only a few thousand samples to fill its histogram
DESCRIPTOR_BITS = 60
DESCRIPTOR_FLOOR = 1e-3  # differences between patches below this are noise
BLOCK = 4  # voxels along the edge of a block of the local search
TALLY_ONE = 2**36  # a cost of 1 in a tally, which is a sum of integers
MOST_COST = 1000.0  # that one block or tile may add to a tally, so that a wild trial cannot overflow it

MATRIX = "float4", 3
MAPPING = Struct("Mapping", per_mm=MATRIX, per_voxel=MATRIX, origin="float4", last="float4")
"""In moving voxels: the steps for a millimetre of displacement and for a fixed voxel, the place of the first fixed
voxel, and the last moving voxel."""

POSE = Struct("Pose", turn=MATRIX, place="float4")
"""From a point to a voxel of the moving image."""

POSE_SCORE = Struct(
    "PoseScore", overlapping="float", fixed_entropy="float", moving_entropy="float", joint_entropy="float"
)

GEOMETRY = Struct(
    "Geometry",
    place_per_voxel=MATRIX,
    place="float4",
    vector_per_voxel=MATRIX,
    vector="float4",
    of_shift=MATRIX,
    determinant="float",
    outside="float",
)
"""Takes a voxel to its place on the lattice, in nodes, and to a job's vector: a position in the moving image, or a
displacement. The spline's displacement adds to that through `of_shift`. `determinant` is the affine part's."""

ROW_EXTREMES = Struct("RowExtremes", least_jacobian="float", least_at="float", farthest="float", most_deformed="float")
"""Of a row of voxels. The last two are squared lengths: of the displacement, and of the spline's part in it."""


class Sampling(NamedTuple):
    """Where each voxel of a fixed level lies in the moving level.

    The transform is separable on the fixed grid. `rows` [z, y, nodes, 4] is the spline already evaluated along z and
    y, and the band `along_x` finishes it; voxels `cell_starts[j]` to `cell_starts[j + 1]` read nodes j to j + 3.
    """

    rows: Array
    along_x: Array
    cell_starts: Array
    mapping: Any


class Backend(Protocol):
    """One job's access to a device. Operations may return before they are done."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array: ...
    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array: ...
    def upload(self, array: np.ndarray) -> Array: ...
    def download(self, array: Array) -> np.ndarray: ...
    def copy(self, target: Array, source: Array) -> None: ...

    def fetch(self, array: Array) -> np.ndarray:
        """As `download`, for an array that will not be used again."""

    def constant(self, array: np.ndarray) -> Array:
        """A small array that neither side will change. It is uploaded once, however often it is asked for."""

    def mailbox(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
        """A small host array that kernels can write."""

    def repeated(self, operations: Callable[[], None], ahead: bool) -> Iterator[None]:
        """Run `operations`, which must allocate nothing, for ever; yields as each run ends.

        With `ahead`, the next run may have begun by then, so that the device never waits.
        """

    def kernels(self, stage: str) -> Any:
        """The class `Kernels` of the file of that name in `cpu` or `cuda`."""


class BandKernels(Protocol):
    def filter(self, source: Array, band: Array, axis: int, target: Array) -> None:
        """Apply a band (see `splines`) along one axis."""


class ContrastKernels(Protocol):
    def rescale(self, image: np.ndarray, low: float, high: float) -> Array:
        """A host image with `low` to `high` mapped onto 0 to 1, and clamped. NaN becomes 0."""

    def squared_detail(self, image: Array, mean: Array, out: Array) -> None:
        """(image - mean)^2."""

    def enhance(self, image: Array, mean: Array, variance: Array, share: float, out: Array) -> None:
        """Mix `share` of the normalised detail into the image; cuda/contrast.cu has the formula."""


class SamplerKernels(Protocol):
    def select(self, sampling: Sampling, masks: Masks, marks: Array, narrow: bool) -> int:
        """Write a uint8 for each fixed voxel: EXCLUDED if it is masked or lands outside, else 0. Count the zeros.

        With `narrow`, what is marked EXCLUDED already stays so.
        """

    def sample(self, sampling: Sampling, spline: Array, marks: Array, samples: Array) -> None:
        """Store the moving spline's gradient and value for each voxel that takes part."""

    def carry_back(self, sampling: Sampling, marks: Array, samples: Array, slopes: Array, add: bool) -> None:
        """From a cost's derivative by each sampled value, put in `sampling.rows` its derivative by them, or add it."""


class PoseKernels(Protocol):
    def score(self, points: Array, moving: Array, poses: np.ndarray) -> np.ndarray:
        """A POSE_SCORE for each POSE. `points` are (x, y, z, intensity), and NaN in `moving` is missing."""


class BlockKernels(Protocol):
    def describe(self, padded: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """A uint64 self-similarity descriptor for each voxel of a host image that is padded by two; see blocks.cu."""

    def costs(self, fixed: np.ndarray, moving: np.ndarray, reach: tuple[int, ...]) -> Array:
        """[blocks z, y, x, shifts]: differing bits of uint64 descriptors, for each shift within `reach` (z, y, x)."""

    def best_shifts(self, costs: Array, reach: tuple[int, ...], priors: np.ndarray) -> np.ndarray:
        """Each block's int32 shift number of least cost + weight * |shift - prior|^2; priors are (x, y, z, weight)."""


class OutputKernels(Protocol):
    """They evaluate a GEOMETRY and a spline, if there is one, over a grid of `shape`."""

    def field(self, job: str, shape: tuple[int, ...], geometry: Any, spline: Array | None) -> np.ndarray:
        """Vectors of three for "displacement" and "inverse", floats for "jacobian", ROW_EXTREMES for "extremes"."""

    def warp(self, job: str, shape: tuple[int, ...], geometry: Any, spline: Array | None, image: Array) -> Array:
        """`image` by "nearest", "linear" or, once it is prefiltered, "cubic" interpolation."""


def field_layout(job: str, shape: tuple[int, ...]) -> tuple[tuple[int, ...], DTypeLike]:
    """The shape and type of what `OutputKernels.field` gives."""
    if job == "extremes":
        return shape[:2], ROW_EXTREMES.dtype
    return (shape if job == "jacobian" else (*shape, 3)), np.float32


def filtered(backend: Backend, array: Array, bands: Sequence[np.ndarray | None]) -> Array:
    """`array` after a host band along each of its first axes; None leaves an axis alone."""
    kernels: BandKernels = backend.kernels("bands")
    for axis, band in enumerate(bands):
        if band is not None:
            target = backend.empty((*array.shape[:axis], len(band), *array.shape[axis + 1 :]))
            kernels.filter(array, backend.constant(band), axis, target)
            array = target
    return array
