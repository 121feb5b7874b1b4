"""Mattes's mutual information: a box window for the fixed image, and a cubic one for the moving image."""

from typing import Protocol

import numpy as np

from medkernels.registration.backend import TALLY_ONE, Array, Backend, Sampling
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.sampler import Sampler

VOXELS_PER_BIN_PAIR = 8  # a coarse level gets fewer bins, or its histogram would be mostly noise


class InformationKernels(Protocol):
    """They sample and carry back for themselves, which saves two passes over the voxels."""

    def classify(self, fixed: Array, marks: Array, bins: int, classes: Array) -> None:
        """Write each fixed voxel's uint8 bin, or EXCLUDED where it is marked so."""

    def sample(self, sampling: Sampling, spline: Array, classes: Array, samples: Array, histogram: Array) -> None:
        """As the sampler's, and add to the int64 joint histogram."""

    def tabulate(self, histogram: Array, normalized: bool, scale: float, slopes: Array, tally: Array) -> None:
        """Write MI or NMI to a tally, tabulate `scale` times its derivative by bin, and clear the histogram."""

    def carry_back(self, sampling: Sampling, classes: Array, samples: Array, slopes: Array, add: bool) -> None:
        """As the sampler's, from that table."""


class Information:
    gain, unit, is_normalized = 1.0, 1 / TALLY_ONE, False

    def __init__(self, backend: Backend, sampler: Sampler, parameters: RegistrationParameters) -> None:
        self._sampler = sampler
        self._kernels: InformationKernels = backend.kernels("information")
        voxels = sampler.marks.size * sampler.positions.lattice.fixed.share
        self._bins = bins = min(parameters.bins, max(16, int(np.sqrt(voxels / VOXELS_PER_BIN_PAIR))))
        self._classes = backend.empty(sampler.marks.shape, np.uint8)
        self._histogram, self._slopes = backend.zeros((bins, bins), np.int64), backend.zeros((bins, bins, 4))

    def freeze(self) -> None:
        sampler = self._sampler
        self._kernels.classify(sampler.level.fixed.values, sampler.marks, self._bins, self._classes)

    def measure(self, scale: float, tally: Array) -> None:
        sampler, bins_per_intensity = self._sampler, self._bins - 4
        self._kernels.sample(sampler.sampling, sampler.level.spline, self._classes, sampler.samples, self._histogram)
        sampler.is_fresh = True
        self._kernels.tabulate(self._histogram, self.is_normalized, scale * bins_per_intensity, self._slopes, tally)

    def carry_back(self, add: bool) -> None:
        self._kernels.carry_back(self._sampler.backward, self._classes, self._sampler.samples, self._slopes, add)


class NormalizedInformation(Information):
    gain, is_normalized = 5.0, True
