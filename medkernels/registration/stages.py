"""Runs the rigid, affine and B-spline stages over the pyramid."""

from __future__ import annotations

import numpy as np

from medkernels.registration import blocks, splines
from medkernels.registration.backend import Array, Backend, filtered
from medkernels.registration.deformable import DeformableProblem
from medkernels.registration.images import Image
from medkernels.registration.lattice import Lattice
from medkernels.registration.linear import LinearProblem
from medkernels.registration.monitor import Monitor
from medkernels.registration.optimizers import Descent, Problem
from medkernels.registration.outputs import Evaluator, Extremes
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.pyramid import Level
from medkernels.registration.similarity import Similarity
from medkernels.registration.transform import Transform

LEAST_VOXELS = 200  # a coarse level with fewer voxels in play is skipped
PREALIGN_VOXELS = 300_000  # a linear stage that only prepares another stops at levels of this size
LEAST_JACOBIAN = 0.02
FIRST_STEP = 0.5  # voxels of the level
UNFOLDING = (10.0, 100.0)  # times the folding penalty, in the short runs that remove a fold
UNFOLDING_ITERATIONS = 15


class Stages:
    """Each stage improves `matrix`, or `coefficients` on `lattice`."""

    def __init__(
        self,
        backend: Backend,
        fixed: Image,
        levels: list[Level],
        matrix: np.ndarray,
        parameters: RegistrationParameters,
        monitor: Monitor,
    ) -> None:
        self.backend, self._levels, self._parameters, self._monitor = backend, levels, parameters, monitor
        self._fixed, self._cell = fixed, Lattice.single_cell(fixed)
        self._still = backend.zeros(self._cell.shape)
        self._kept: dict[tuple[int, tuple[int, ...]], Similarity] = {}
        self.matrix, self.lattice = matrix, self._cell
        self.coefficients: Array = self._still

    def similarity(self, level: Level, lattice: Lattice) -> Similarity:
        """Those of coarse levels serve several stages, so they are kept. Only one larger one exists at a time."""
        key = level.halvings, lattice.size
        if key not in self._kept:
            self._kept = {k: kept for k, kept in self._kept.items() if kept.classes.size <= PREALIGN_VOXELS}
            self._kept[key] = Similarity(self.backend, level, lattice, self._parameters)
        return self._kept[key]

    def overlaps(self) -> bool:
        """Whether any voxels take part as things stand."""
        return any(self._freeze(level) for level in self._levels)

    def measure(self, matrix: np.ndarray, coefficients: Array) -> tuple[float, float]:
        """The metric at the finest level (NaN without overlap), and the share of the fixed voxels that overlap."""
        similarity = self.similarity(self._levels[-1], self.lattice)
        metric = similarity.measured(matrix, coefficients)
        return metric, min(1.0, similarity.count / similarity.classes.size / self._fixed.share)

    def align(self, stage: str, halvings: range) -> None:
        """The "rigid" or "affine" stage. Only the last stage goes down to the finest level."""
        levels = [level for level in self._levels if level.halvings in halvings]
        if stage != self._parameters.model:
            levels = [level for level in self._levels[:-1] if level.fixed.values.size <= PREALIGN_VOXELS]
            levels = levels[: 2 if stage == "rigid" else None] or self._levels[:1]
        for number, level in enumerate(levels, 1):
            self._monitor.begin_level(number, len(levels))
            if self._freeze(level):
                self._align_level(stage, level)

    def deform(self, finest: Lattice, halvings: range) -> None:
        """The B-spline stage. After a non-linear start, every level uses the finest lattice."""
        levels = [level for level in self._levels if level.halvings in halvings]
        fresh = self.lattice is self._cell
        searched = [
            level for level in levels if fresh and self._parameters.local_search and blocks.suits(level, self._fixed)
        ]
        for number, level in enumerate(levels, 1):
            self._monitor.begin_level(number, len(levels))
            if fresh:
                self._refine(finest.coarser(level.halvings - halvings.start))
            if self._freeze(level):
                cost, self.coefficients = self._relax(level, self.coefficients, self._parameters.iterations)
                if searched and level is searched[-1]:
                    self._try_proposal(level, cost)

    def finished(self, ndim: int) -> tuple[Transform, Extremes]:
        """The transform. The penalty only discourages folds, so every voxel is checked, and any fold removed."""
        kept, finest = [0, 1, 3] if ndim == 2 else [0, 1, 2, 3], self._levels[-1]
        matrix, stiffenings = self.matrix[np.ix_(kept, kept)], iter(UNFOLDING)
        while True:
            coefficients = self.backend.download(self.coefficients)
            spline = None if self.lattice is self._cell else self.lattice.exported(coefficients, ndim)
            transform = Transform(matrix, spline)
            extremes = Evaluator(self.backend, transform).extremes(self._fixed.volume)
            unfolded = extremes.smallest_jacobian > LEAST_JACOBIAN * abs(np.linalg.det(matrix))
            if unfolded or not self._parameters.prevent_folding:
                return transform, extremes
            if (stiffening := next(stiffenings, None)) and self._freeze(finest):
                _, self.coefficients = self._relax(finest, self.coefficients, UNFOLDING_ITERATIONS, stiffening)
            else:
                self.coefficients = self.backend.upload(0.9 * coefficients)

    def _align_level(self, stage: str, level: Level) -> None:
        problem = LinearProblem(self.similarity(level, self._cell), stage == "rigid")
        descent = self._descend(level, problem, "lbfgs", self._parameters.iterations)
        self.matrix = self.matrix @ problem.correction(descent.keep)

    def _relax(self, level: Level, start: Array, iterations: int, folding: float = 1.0) -> tuple[float, Array]:
        """The least cost that descent from `start` finds, and its coefficients."""
        parameters, similarity = self._parameters, self.similarity(level, self.lattice)
        folding *= parameters.prevent_folding
        problem = DeformableProblem(similarity, start, parameters.smoothness, folding, parameters.optimizer == "lbfgs")
        descent = self._descend(level, problem, parameters.optimizer, iterations)
        return descent.cost, problem.coefficients(descent.keep)

    def _try_proposal(self, level: Level, cost: float) -> None:
        """Descend from the block search's answer too, and keep the better of the two."""
        moving, used = self.similarity(level, self._cell).moving_image(self.matrix, self._still)
        proposal = self.backend.upload(blocks.propose(self.backend, level.fixed, moving, used, self.lattice))
        rival, coefficients = self._relax(level, proposal, self._parameters.iterations)
        if rival < cost:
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

    def _descend(self, level: Level, problem: Problem, method: str, iterations: int) -> Descent:
        descent = Descent(problem, method, FIRST_STEP * level.resolution_mm, iterations, self._parameters.tolerance)
        for iteration, metric in enumerate(descent):
            self._monitor.record(iteration, iterations, metric)
        return descent
