"""Which terms make up the cost, and their weights. It changes as a run learns about its images."""

import numpy as np

from medkernels.registration.backend import Backend
from medkernels.registration.images import Image
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.pyramid import Level
from medkernels.registration.sampler import Sampler
from medkernels.registration.terms import Term
from medkernels.registration.terms.bending import bending
from medkernels.registration.terms.folding import folding
from medkernels.registration.terms.strain import strain

STIFF = 6.0  # until the images prove to have the same contrast
UNLIKE, ALIKE = 0.55, 0.75  # likeness at which the stiffness starts to fall, and reaches 1
SAME_CONTRAST = 0.9  # from this likeness on, whatever differs between the images is motion
STRAINS = (4.0, 0.75, 0.15, 0.03)  # the weights to choose from, stiffest first
EARLY_STRAIN = 0.75  # until then: a soft start settles on the nearest look-alike
ONE_BIT = np.log(2)
MOST_VOXELS = 2**23  # for a second term, which takes twice the memory of all else


class Recipe:
    def __init__(self, pair: tuple[Image, Image], parameters: RegistrationParameters) -> None:
        self._parameters, self._is_automatic = parameters, parameters.metric == "auto"
        self._voxel_mm = max(image.voxel_mm * image.blur for image in pair)
        self.likeness: float | None = None
        """Of the images' contrasts, once they have been compared."""
        self.tested_strain: float | None = None
        self.information = np.inf
        """What the images tell of each other, in nats, if that was measured while testing the strain."""

    @property
    def metric(self) -> str:
        """The first term, which is the one reported."""
        return "mi" if self._is_automatic else self._parameters.metric

    @property
    def has_same_contrast(self) -> bool:
        return self.likeness is not None and self.likeness >= SAME_CONTRAST

    @property
    def is_strain_settled(self) -> bool:
        return self.has_same_contrast or self.tested_strain is not None

    @property
    def terms(self) -> tuple[str, ...]:
        """MI knows only which intensities go together, so a metric that sees local shape joins it."""
        return ("mi", "lcc" if self.has_same_contrast else "mind") if self._is_automatic else (self.metric,)

    @property
    def stiffness(self) -> float:
        """Between different contrasts, MI can gain by laying one tissue on another, so the spline must stay stiff."""
        return STIFF if self.likeness is None else float(np.interp(self.likeness, (UNLIKE, ALIKE), (STIFF, 1)))

    @property
    def strain(self) -> float:
        if not self._is_automatic:
            return 0.0
        return STRAINS[-1] if self.has_same_contrast else self.tested_strain or EARLY_STRAIN

    @property
    def insistence(self) -> float:
        """Images that say nothing get a very stiff spline, which points and labels must still be able to bend."""
        return max(1.0, self.strain / STRAINS[0])

    def metrics(self, level: Level) -> tuple[str, ...]:
        """The terms for one level. At full resolution the second follows noise, and stays only if MI is weak."""
        is_enough = not level.halvings and (self.has_same_contrast or self.information >= ONE_BIT)
        return self.terms[:1] if is_enough or level.fixed.values.size > MOST_VOXELS else self.terms

    def penalties(self, backend: Backend, sampler: Sampler) -> list[Term]:
        smoothness, terms = self._parameters.smoothness, list[Term]()
        if smoothness:
            terms.append(bending(backend, sampler, smoothness, self.stiffness, self._voxel_mm))
        if smoothness and self.strain:
            terms.append(strain(backend, sampler, smoothness * self.strain))
        if self._parameters.prevent_folding:
            terms.append(folding(backend, sampler))
        return terms
