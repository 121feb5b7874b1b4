"""Gives the spline more freedom only while that helps voxels that its fit never saw.

A spline that follows true motion also improves the blocks that were withheld. One that chases texture does not.
Blocks are withheld, since a single voxel is nearly a copy of its neighbours.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from medkernels.registration.backend import MASK_THRESHOLD, Array, Backend, ContrastKernels, Masks
from medkernels.registration.pyramid import Level
from medkernels.registration.terms.similarity import Similarity

STRAIN_CELLS, GRID_CELLS = 2, 1  # cells of the lattice along a block's edge, for each test
JUDGES = ("mi", "mind", "lcc")
# On the judges' average: what some fit must gain over the stiffest, and what a softer one must add to another.
LEAST_GAIN, CLEAR_GAIN = 0.03, 0.005
FIRMER = 4.0  # times the first weight: taken where no softer one helps at all, unless the first gains over it
LEAST_CARRIED = 0.05  # of what a finer grid gains on the voxels that it saw, the others must gain too


class Parts(NamedTuple):
    """A level's masks with three quarters of its fixed voxels, and with the rest."""

    seen: Masks
    withheld: Masks


class StrainChoice(NamedTuple):
    """The weight, its fit, the mutual information there, and what each weight that was tried gained."""

    weight: float
    coefficients: Array
    information: float
    gains: dict[float, float]


def split(backend: Backend, level: Level, masks: Masks, block_mm: np.ndarray) -> Parts:
    sides = zip(np.indices(level.fixed.size[::-1], sparse=True), (level.fixed.spacing / block_mm)[::-1], strict=True)
    z, y, x = (((i * step).astype(int) % 4).astype(np.uint8) for i, step in sides)
    is_withheld = (x + 2 * y + 3 * z) & 3 == 0
    counts = True if masks[0] is None else backend.download(masks[0]) > MASK_THRESHOLD
    kernels: ContrastKernels = backend.kernels("contrast")
    return Parts(
        *((kernels.rescale((counts & part).view(np.uint8), 0, 1), masks[1]) for part in (~is_withheld, is_withheld))
    )


def choose_strain(weights: Sequence[float], fitted: Callable[[float], Array], judges: Similarity) -> StrainChoice:
    """Fits under ever softer weights, until one adds nothing. The stiffest that no other clearly beats wins."""
    ends, verdicts, gains, first = {}, {}, dict[float, float](), weights[0]

    def gain_at(weight: float) -> float:
        ends[weight] = fitted(weight)
        verdicts[weight] = np.array(judges.values(ends[weight]))
        shares = (verdicts[weight] - verdicts[first]) / (abs(verdicts[first]) + 1e-6)
        return gains.setdefault(weight, float(np.nan_to_num(shares).mean()))

    gain_at(first)
    for stiffer, softer in itertools.pairwise(weights):
        if gain_at(softer) < gains[stiffer] + CLEAR_GAIN:
            break
    if (most := max(gains.values())) > LEAST_GAIN:
        best = max(weight for weight, gain in gains.items() if gain >= most - CLEAR_GAIN)
    else:
        best = FIRMER * first if most < CLEAR_GAIN and gain_at(FIRMER * first) > -LEAST_GAIN else first
    return StrainChoice(best, ends[best], verdicts[best][JUDGES.index("mi")], gains)


def carried(similarity: Similarity, matrix: np.ndarray, parts: Parts, start: Array, end: Array) -> float:
    """What the withheld voxels gained between two splines, as a share of what the seen ones did."""
    gains = []
    for part in parts:
        similarity.freeze(matrix, start, part)
        gains.append(similarity.cost_at(start) - similarity.cost_at(end))
    return float(gains[1] / gains[0]) if gains[0] > 0 else 0.0
