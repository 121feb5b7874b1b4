"""The penalty on squeezed cells."""

from types import MappingProxyType

from medkernels.registration.cuda.penalty import TwoPasses
from medkernels.registration.terms.folding import MARGIN, SETTINGS


class Kernels(TwoPasses):
    structs, work_bytes = (SETTINGS,), 1
    defines = MappingProxyType({**TwoPasses.defines, "MARGIN": MARGIN})
