"""The penalty that keeps parts rigid."""

from types import MappingProxyType

from medkernels.registration.cuda.penalty import TwoPasses
from medkernels.registration.terms.rigidity import SETTINGS, VOLUME_WEIGHT


class Kernels(TwoPasses):
    structs, work_bytes = (SETTINGS,), 48
    defines = MappingProxyType({**TwoPasses.defines, "VOLUME_WEIGHT": VOLUME_WEIGHT})
