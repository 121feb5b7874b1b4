"""Self-similarity (MIND, after Heinrich et al. 2012): each voxel's patch against those of its six neighbours.

With D the blurred squared differences to the neighbours and V their mean, a voxel's descriptor is V / (V + D), less
its mean and brought towards a length of 1. It says which way the image runs there, whatever the contrast. The metric
is minus half the mean squared distance between the two images' descriptors. Those of the moving image are taken after
it is warped, so they turn and stretch with it.
"""

from typing import Protocol

from medkernels.registration.backend import FIXED_POINT_ONE, Array, Backend
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.sampler import Sampler

PATCH = 0.4, 0.3  # weights at distances 0 and 1 along each axis
NOISE = 1e-4  # is added to V: differences under 1% of the intensity window say nothing
PLAIN = 0.3  # is added to the squared length, so that a faint pattern stays short


class Comparison(Protocol):
    """The descriptors of one level. Each device lays out its own buffers."""

    def describe(self, marks: Array, fixed: Array) -> None:
        """Keep the fixed image's descriptors. Only voxels that take part are neighbours."""

    def compare(self, samples: Array, scale: float, total: Array, slopes: Array) -> None:
        """Add the fixed-point sum of squared distances to `total`, and set `slopes` to `scale` times the metric's
        derivative by each moving value. This must allocate nothing."""


class DescriptorKernels(Protocol):
    def prepare(self, shape: tuple[int, ...]) -> Comparison: ...


class Descriptors:
    gain = 3.2

    def __init__(self, backend: Backend, sampler: Sampler, parameters: RegistrationParameters) -> None:
        self._sampler = sampler
        kernels: DescriptorKernels = backend.kernels("descriptors")
        self._comparison, self._slopes = kernels.prepare(sampler.marks.shape), backend.empty(sampler.marks.shape)

    def freeze(self) -> None:
        self._comparison.describe(self._sampler.marks, self._sampler.level.fixed.values)

    def measure(self, scale: float, tally: Array) -> None:
        self._comparison.compare(self._sampler.read(), scale, tally, self._slopes)

    def carry_back(self, add: bool) -> None:
        self._sampler.carry_back(self._slopes, add)

    @property
    def unit(self) -> float:
        return -0.5 / FIXED_POINT_ONE / self._sampler.count
