"""Any matrix and a shift."""

from collections.abc import Sequence

import numpy as np

from medkernels.registration.models.linear import Linear
from medkernels.registration.support import Support

# A weak prior against scale and shear. It matters only where the images say next to nothing, as across a thin slab.
STIFFNESS = 0.5


class Affine(Linear):
    is_rigid = False

    def levers(self, spread: np.ndarray) -> np.ndarray:
        return spread

    def stiffness(self, supports: Sequence[Support]) -> np.ndarray:
        weight = STIFFNESS * sum((support.against_stretching for support in supports), np.eye(3))
        return np.eye(3)[:, None, :, None] * weight[:, None]
