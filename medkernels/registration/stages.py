"""Runs the rigid, affine and B-spline stages over the pyramid."""

from __future__ import annotations

import itertools

import numpy as np

from medkernels.registration import blocks, splines
from medkernels.registration.backend import Array, Backend, filtered
from medkernels.registration.deformable import DeformableProblem
from medkernels.registration.images import Image
from medkernels.registration.lattice import Lattice
from medkernels.registration.linear import LinearProblem
from medkernels.registration.monitor import Monitor
from medkernels.registration.optimizers import Descent
from medkernels.registration.outputs import Evaluator, Extremes
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.pyramid import Level
from medkernels.registration.similarity import Similarity
from medkernels.registration.transform import Transform

LEAST_VOXELS = 200  # a coarse level with fewer voxels in play is skipped
PREALIGN_VOXELS = 300_000  # a linear stage that only prepares another stops at levels of this size
LEAST_JACOBIAN = 0.02
FIRST_STEP = 0.5  # voxels of the level
T = dict(verbose=0, force=None, lag=0)


class Stages:
    """Each stage improves `matrix`, or `coefficients` on `lattice`."""

    def __init__(
        self, backend: Backend, fixed: Image, levels: list[Level], parameters: RegistrationParameters, monitor: Monitor
    ) -> None:
        self.backend, self._levels, self._parameters, self._monitor = backend, levels, parameters, monitor
        self._fixed, self._cell = fixed, Lattice.single_cell(fixed)
        self._still = backend.zeros(self._cell.shape)
        self._kept: dict[tuple[int, tuple[int, ...]], Similarity] = {}
        self.matrix, self.lattice = np.eye(4), self._cell
        self.coefficients: Array = self._still

    def start_from(self, matrix: np.ndarray, lattice: Lattice | None = None, coefficients: Array = None) -> None:
        self.matrix = matrix
        if lattice is not None:
            self.lattice, self.coefficients = lattice, self.backend.upload(coefficients)

    def similarity(self, level: Level, lattice: Lattice) -> Similarity:
        """Those of coarse levels serve several stages, so they are kept. Only one larger one exists at a time."""
        key = level.halvings, lattice.size
        if key not in self._kept:
            self._kept = {k: kept for k, kept in self._kept.items() if kept.classes.size <= PREALIGN_VOXELS}
            self._kept[key] = Similarity(self.backend, level, lattice, self._parameters)
        return self._kept[key]

    def measure(self, level: Level) -> tuple[float, float]:
        """The metric as things stand, and the share of the fixed image or its mask that overlaps."""
        similarity = self.similarity(level, self.lattice)
        metric, mask = similarity.measured(self.matrix, self.coefficients), self._fixed.mask
        share = 1 if mask is None else np.count_nonzero(mask) / mask.size
        return metric, min(1.0, similarity.count / similarity.classes.size / share)

    def align(self, stage: str) -> None:
        """The "rigid" or "affine" stage."""
        levels = self._levels
        if stage != self._parameters.model:
            levels = [level for level in levels[:-1] if level.fixed.values.size <= PREALIGN_VOXELS] or levels[:1]
            levels = levels[:2] if stage == "rigid" else levels
        for level in levels:
            if self._freeze(level):
                self._align_level(stage, level)

    def deform(self, finest: Lattice) -> None:
        """The B-spline stage. After a non-linear start, every level uses the finest lattice."""
        fresh, searched = self.lattice is self._cell, None
        if fresh and self._parameters.local_search:
            small = [level for level in self._levels if level.fixed.values.size <= blocks.T["voxels"]]
            searched = small[-1] if small else None
        for level in self._levels:
            if fresh:
                self._refine(finest.coarser(level.halvings))
            if self._freeze(level):
                cost, self.coefficients = self._relax(level, self.coefficients)
                if level is searched:
                    self._try_proposal(level, cost)

    def finished(self, ndim: int) -> tuple[Transform, Extremes]:
        """The transform as it stands, once any fold that the penalty let through is gone."""
        kept = [0, 1, 3] if ndim == 2 else [0, 1, 2, 3]
        matrix, deformed = self.matrix[np.ix_(kept, kept)], self.lattice is not self._cell
        for attempt in itertools.count(1):
            coefficients = self.backend.download(self.coefficients)
            transform = Transform(matrix, self.lattice.exported(coefficients, ndim) if deformed else None)
            extremes = Evaluator(self.backend, transform).extremes(self._fixed.volume)
            least = extremes.smallest_jacobian / abs(np.linalg.det(matrix))
            if least > LEAST_JACOBIAN or not self._parameters.prevent_folding or np.linalg.det(matrix) < 0:
                break
            if attempt <= 2 and self._freeze(self._levels[-1]):
                _, self.coefficients = self._relax(self._levels[-1], self.coefficients, 20.0**attempt)
            else:
                self.coefficients = self.backend.upload(0.9 * coefficients)
        return transform, extremes

    def _align_level(self, stage: str, level: Level) -> None:
        problem = LinearProblem(self.similarity(level, self._cell), stage == "rigid")
        descent = self._descend(stage, level, problem, "lbfgs")
        self.matrix = self.matrix @ problem.correction(descent.keep)

    def _relax(self, level: Level, start: Array, folding: float = 1.0) -> tuple[float, Array]:
        """The least cost that descent from `start` finds, and its coefficients."""
        parameters, similarity = self._parameters, self.similarity(level, self.lattice)
        folding *= parameters.prevent_folding
        problem = DeformableProblem(similarity, start, parameters.smoothness, folding, parameters.optimizer == "lbfgs")
        descent = self._descend("bspline", level, problem, parameters.optimizer)
        return descent.cost, problem.coefficients(descent.keep)

    def _try_proposal(self, level: Level, cost: float) -> None:
        affine = self.similarity(level, self._cell)
        affine.measured(self.matrix, self._still)
        proposal = self.backend.upload(blocks.propose(self.backend, affine, self.lattice))
        rival, coefficients = self._relax(level, proposal)
        if T["verbose"]:
            print("   proposal", round(cost, 4), round(rival, 4))
        if rival < cost or T["force"]:
            self.coefficients = coefficients

    def _freeze(self, level: Level) -> bool:
        """Whether enough voxels take part."""
        count = self.similarity(level, self.lattice).freeze(self.matrix, self.coefficients)
        return count >= (1 if level is self._levels[-1] else LEAST_VOXELS)

    def _refine(self, lattice: Lattice) -> None:
        if self.lattice is self._cell:
            self.coefficients = self.backend.zeros(lattice.shape)
        else:
            sizes = zip(self.lattice.size[::-1], lattice.size[::-1], strict=True)
            self.coefficients = filtered(self.backend, self.coefficients, [splines.refining(*pair) for pair in sizes])
        self.lattice = lattice

    def _descend(self, stage: str, level: Level, problem: LinearProblem | DeformableProblem, method: str) -> Descent:
        parameters = self._parameters
        descent = Descent(
            problem, method, FIRST_STEP * level.resolution_mm, parameters.iterations, parameters.tolerance
        )
        number = next(n for n, other in enumerate(self._levels, 1) if other is level)
        for iteration, metric in enumerate(descent):
            self._monitor.record(stage, number, iteration, metric)
        return descent
