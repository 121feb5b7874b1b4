"""Self-similarity descriptors."""

from types import MappingProxyType

import numpy as np

from medkernels.device import DeviceArray as Array
from medkernels.device.structs import xyz
from medkernels.registration import splines
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE
from medkernels.registration.cuda import bands
from medkernels.registration.cuda.backend import CudaKernels
from medkernels.registration.terms.descriptors import NOISE, PATCH, PLAIN, Comparison, DescriptorKernels


class Kernels(CudaKernels, DescriptorKernels):
    defines = MappingProxyType(
        {"EXCLUDED": EXCLUDED, "FIXED_POINT_ONE": FIXED_POINT_ONE, "NOISE": NOISE, "PLAIN": PLAIN}
    )

    def prepare(self, shape: tuple[int, ...]) -> Comparison:
        return _Vectors(self, shape)


class _Vectors(Comparison):
    def __init__(self, kernels: Kernels, shape: tuple[int, ...]) -> None:
        stream = kernels.stream
        self._kernels, self._bands = kernels, bands.Kernels(stream)
        self._blurs = [stream.upload(splines.convolving(side, PATCH)) for side in shape]
        self._links, self._fixed = stream.empty(shape, np.uint8), stream.empty((*shape, 8))
        self._first, self._second, self._third = (stream.empty((*shape, 4)) for _ in range(3))

    def describe(self, marks: Array, fixed: Array) -> None:
        self._each("link_voxels", marks, self._links)
        self._each("squares", fixed, 1, self._links, self._first)
        self._blur()
        self._each("describe", self._links, self._second, self._fixed)

    def compare(self, samples: Array, scale: float, total: Array, slopes: Array) -> None:
        self._each("squares", samples, 4, self._links, self._first)
        self._blur()
        self._each("compare", self._links, self._second, self._fixed, self._first, self._third, total)
        self._each("fold", self._links, self._first, self._third)
        self._blur()
        self._each("descriptor_slopes", samples, self._links, self._second, scale, slopes)

    def _blur(self) -> None:
        """From the first buffer to the second. It is its own adjoint."""
        source, target = self._first, self._second
        for axis, blur in enumerate(self._blurs):
            self._bands.filter(source, blur, axis, target)
            source, target = target, source

    def _each(self, name: str, *args: object) -> None:
        self._kernels.each(name, self._links.size, xyz(self._links.shape), *args)
