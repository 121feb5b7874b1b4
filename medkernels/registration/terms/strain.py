"""Strain energy: 2 k^2 (sqrt(1 + |S|^2 / k^2) - 1) at each node.

S is the symmetric part of the displacement's differences to the next nodes, so a small turn is free. Bending lets a
wide region stretch or drift as far as it likes, and this does not. Past the knee k it grows only linearly.
"""

from medkernels.device.structs import Struct
from medkernels.registration.backend import Backend
from medkernels.registration.sampler import Sampler
from medkernels.registration.terms.penalty import Penalty, node_share

KNEE = 0.3
SETTINGS = Struct("Settings", per_mm=("float", 3), weight="float", knee="float")


def strain(backend: Backend, sampler: Sampler, weight: float) -> Penalty:
    per_mm = 1 / sampler.positions.lattice.spacing
    return Penalty(backend, "strain", sampler, SETTINGS(per_mm=per_mm, weight=node_share(sampler) * weight, knee=KNEE))
