"""Mutual information."""

from medkernels.device import DeviceArray as Array
from medkernels.registration.backend import Sampling
from medkernels.registration.cuda.backend import THREADS
from medkernels.registration.cuda.sampler import RowKernels
from medkernels.registration.terms.information import InformationKernels


class Kernels(RowKernels, InformationKernels):
    def classify(self, fixed: Array, marks: Array, bins: int, classes: Array) -> None:
        self.each("classify", fixed.size, fixed, marks, bins, fixed.size, classes)

    def sample(self, sampling: Sampling, spline: Array, classes: Array, samples: Array, histogram: Array) -> None:
        self.launch_sample(sampling, spline, classes, samples, len(histogram), histogram, shared=4 * histogram.size)

    def tabulate(self, histogram: Array, normalized: bool, scale: float, slopes: Array, tally: Array) -> None:
        arguments = histogram, len(histogram), int(normalized), scale, slopes, tally
        threads = 1024 if histogram.size > 1024 else THREADS
        self.stream.launch(self.module["tabulate"], 1, threads, *arguments, shared=4 * histogram.size)

    def carry_back(self, sampling: Sampling, classes: Array, samples: Array, slopes: Array, add: bool) -> None:
        self.launch_carry_back(sampling, classes, samples, add, len(slopes), slopes)
