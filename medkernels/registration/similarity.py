"""The similarity of one level's images under `matrix @ (x + spline)`, and its gradient by the coefficients."""

from __future__ import annotations

import numpy as np

from medkernels.registration import splines
from medkernels.registration.backend import EXCLUDED, HISTOGRAM_UNIT, Array, Backend, Sampling
from medkernels.registration.lattice import Lattice
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.pyramid import Level

# The cost is -gain * metric. These gains make the metrics about equally steep, so one smoothness suits all.
GAINS = {"mi": 1.0, "nmi": 5.0, "lcc": 2.0}
VOXELS_PER_BIN_PAIR = 8  # a coarse level gets fewer bins, or its histogram would be mostly noise


class Similarity:
    """`freeze` chooses the voxels that take part, and `enqueue` measures them.

    Holding that choice still while optimising keeps the cost smooth, and gives no reward for changing the overlap.
    """

    def __init__(self, backend: Backend, level: Level, lattice: Lattice, parameters: RegistrationParameters) -> None:
        self.backend, self.level, self.lattice = backend, level, lattice
        self.gain = GAINS[parameters.metric]
        self.count = 0
        shape = level.fixed.values.shape
        along_x, along_y, along_z = (lattice.evaluation(axis, voxels) for axis, voxels in enumerate(shape[::-1]))
        nx, ny, nz = lattice.size
        self._along_y, self._along_z = backend.upload(along_y), backend.upload(along_z)
        self._back_y = backend.upload(splines.transposed(along_y, ny))
        self._back_z = backend.upload(splines.transposed(along_z, nz))
        self._planes = backend.empty((shape[0], ny, nx, 4))
        cell_starts = backend.upload(np.searchsorted(along_x[:, 0], np.arange(nx + 1)).astype(np.int32))
        rows = backend.empty((*shape[:2], nx, 4))
        self._sampling = Sampling(rows, backend.upload(along_x), cell_starts, np.zeros((8, 4), np.float32))
        self.classes, self._samples = backend.empty(shape, np.uint8), backend.zeros((*shape, 4))
        self._measure: _Correlation | _Information = (
            _Correlation(backend, level, parameters.window_radius)
            if parameters.metric == "lcc"
            else _Information(backend, level, parameters, self.classes.size * lattice.fixed.share)
        )

    @property
    def metric(self) -> float:
        """The result of the last `enqueue`, once that is done."""
        return self._measure.value(self.count)

    @property
    def extents_per_mm(self) -> np.ndarray:
        """The 3x3 matrix from a displacement to shares of the moving image's extent, as frozen."""
        return (self._sampling.mapping[:3, :3] / self.level.moving.size).T

    def freeze(self, matrix: np.ndarray, coefficients: Array) -> int:
        """Set the affine part, and count the unmasked voxels that land in the moving image."""
        fixed, moving = self.level.fixed, self.level.moving
        index_from_lps = np.linalg.inv(moving.lps_from_index) @ matrix
        if moving.size[2] == 1:
            index_from_lps[2] = 0
        mapping = self._sampling.mapping
        mapping[:3, :3] = (index_from_lps[:3, :3] @ self.lattice.fixed.volume.direction).T
        mapping[3:7, :3] = (index_from_lps @ fixed.lps_from_index)[:3].T
        mapping[7, :3] = np.subtract(moving.size, 1)
        self._expand(coefficients)
        masks = fixed.mask, moving.mask
        self.count = self.backend.classify(self._sampling, fixed.values, masks, self._measure.bins, self.classes)
        self._measure.freeze(self.classes)
        return self.count

    def enqueue(self, coefficients: Array, gradient: Array | None) -> None:
        """Measure, and write the cost's gradient if there is a place for it."""
        self._expand(coefficients)
        bins, slopes = self._measure.enqueue(self._sampling, self.classes, self._samples, -self.gain / self.count)
        if gradient is not None:
            self.backend.pull(self._sampling, self.classes, self._samples, bins, slopes)
            self.backend.filter(self._sampling.rows, self._back_y, 1, self._planes)
            self.backend.filter(self._planes, self._back_z, 0, gradient)

    def measured(self, matrix: np.ndarray, coefficients: Array) -> float:
        """The metric over the voxels that overlap under this very transform; NaN if none do."""
        if not self.freeze(matrix, coefficients):
            return np.nan
        self.backend.repeatable(lambda: self.enqueue(coefficients, None))()
        return self.metric

    def moving_image(self, matrix: np.ndarray, coefficients: Array) -> tuple[np.ndarray, np.ndarray]:
        """The moving image on the whole fixed level, edges repeated; and which voxels would take part."""
        self.freeze(matrix, coefficients)
        everywhere = self.backend.zeros(self.classes.shape, np.uint8)
        self.backend.sample(self._sampling, self.level.spline, everywhere, 0, self._samples, None)
        return self.backend.download(self._samples)[..., 3], self.backend.download(self.classes) != EXCLUDED

    def _expand(self, coefficients: Array) -> None:
        self.backend.filter(coefficients, self._along_z, 0, self._planes)
        self.backend.filter(self._planes, self._along_y, 1, self._sampling.rows)


class _Information:
    """Mattes's mutual information: a box window for the fixed image, and a cubic one for the moving image."""

    def __init__(self, backend: Backend, level: Level, parameters: RegistrationParameters, voxels: float) -> None:
        self._backend, self._spline, self._normalized = backend, level.spline, parameters.metric == "nmi"
        self.bins = min(parameters.bins, max(16, int(np.sqrt(voxels / VOXELS_PER_BIN_PAIR))))
        self._histogram = backend.zeros((self.bins, self.bins), np.int64)
        self._slopes = backend.zeros((self.bins, self.bins, 4))
        self._value = backend.mailbox((1,), np.float64)

    def freeze(self, classes: Array) -> None:
        """The classes are all that it needs."""

    def enqueue(self, sampling: Sampling, classes: Array, samples: Array, scale: float) -> tuple[int, Array]:
        self._backend.sample(sampling, self._spline, classes, self.bins, samples, self._histogram)
        bins_per_intensity = self.bins - 4
        self._backend.information(
            self._histogram, self._normalized, scale * bins_per_intensity, self._slopes, self._value
        )
        return self.bins, self._slopes

    def value(self, count: int) -> float:
        return float(self._value[0])


class _Correlation:
    """The mean over voxels of the squared correlation in a box around each."""

    bins = 1

    def __init__(self, backend: Backend, level: Level, radius: int) -> None:
        self._backend, self._level = backend, level
        shape = level.fixed.values.shape
        self._boxes = [backend.upload(splines.convolving(n, np.ones(radius + 1))) for n in shape]
        self._fixed_sums, self._first, self._second = (backend.empty((3, *shape)) for _ in range(3))
        self._total, self._value = backend.empty((1,), np.int64), backend.mailbox((1,), np.int64)

    def freeze(self, classes: Array) -> None:
        self._backend.products(self._level.fixed.values, classes, None, self._first)
        self._sum_windows(self._first, self._fixed_sums)

    def enqueue(self, sampling: Sampling, classes: Array, samples: Array, scale: float) -> tuple[int, Array]:
        backend, fixed = self._backend, self._level.fixed.values
        backend.sample(sampling, self._level.spline, classes, 0, samples, None)
        backend.products(fixed, classes, samples, self._first)
        self._sum_windows(self._first, self._second)
        backend.correlate(classes, self._fixed_sums, self._second, self._total)
        backend.copy(self._value, self._total)
        self._sum_windows(self._second, self._first)
        backend.correlation_slopes(fixed, samples, scale, self._first)
        return 0, self._first

    def value(self, count: int) -> float:
        return float(self._value[0]) / HISTOGRAM_UNIT / count

    def _sum_windows(self, source: Array, target: Array) -> None:
        """Overwrites `source` too."""
        for axis, box in enumerate(self._boxes):
            self._backend.filter(source, box, 1 + axis, target)
            source, target = target, source
