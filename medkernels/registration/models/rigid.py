"""A turn and a shift."""

from collections.abc import Sequence

import numpy as np

from medkernels.registration.models.linear import GENERATORS, Linear
from medkernels.registration.support import Support


class Rigid(Linear):
    is_rigid = True

    def levers(self, spread: np.ndarray) -> np.ndarray:
        return np.sqrt(spread @ spread - spread**2)

    def stiffness(self, supports: Sequence[Support]) -> np.ndarray:
        """For the turn's vector, as a weight on the matrix's antisymmetric part."""
        return GENERATORS.T @ sum((support.against_turning for support in supports), np.zeros((3, 3))) @ GENERATORS / 4
