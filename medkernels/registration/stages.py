"""Runs the rigid, affine and B-spline stages over the pyramid."""

from __future__ import annotations

import numpy as np

from medkernels.registration import blocks, splines
from medkernels.registration.backend import Array, Backend, filtered
from medkernels.registration.deformable import DeformableProblem, Penalties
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
T = dict(verbose=0, a0=0.75, a1=0.9, stiff=6.0)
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
        self._stiffness = T["stiff"]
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
        parameters, fresh = self._parameters, self.lattice is self._cell
        small = [level for level in self._levels if blocks.suits(level, self._fixed)] or self._levels[:1]
        levels = [level for level in self._levels if level.halvings in halvings]
        undecided = parameters.smoothness > 0
        for number, level in enumerate(levels, 1):
            self._monitor.begin_level(number, len(levels))
            if fresh:
                self._refine(finest.coarser(level.halvings - halvings.start))
            if not self._freeze(level):
                continue
            if undecided and level.halvings <= small[-1].halvings:
                if level is small[-1]:
                    _, self.coefficients = self._relax(level, self.coefficients, -(-parameters.iterations // 2))
                self._stiffness, undecided = self._chosen_stiffness(small[-1]), False
                self._freeze(level)
            cost, self.coefficients = self._relax(level, self.coefficients, parameters.iterations)
            if fresh and parameters.local_search and level is small[-1] and blocks.suits(level, self._fixed):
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
        penalties = Penalties(parameters.smoothness, self._stiffness, folding)
        problem = DeformableProblem(similarity, start, penalties, parameters.optimizer == "lbfgs")
        descent = self._descend(level, problem, parameters.optimizer, iterations)
        return descent.cost, problem.coefficients(descent.keep)

    def _chosen_stiffness(self, level: Level) -> float:
        """Between different contrasts, MI can gain by laying one tissue on another, so the spline must stay stiff."""
        moving, used = self.similarity(level, self.lattice).moving_image(self.matrix, self.coefficients)
        alike = _likeness(self.backend.download(level.fixed.values), moving, used)
        if T["verbose"]:
            print("alike", round(alike, 3))
        return float(np.interp(alike, (T["a0"], T["a1"]), (T["stiff"], 1)))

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


def _likeness(fixed: np.ndarray, moving: np.ndarray, used: np.ndarray) -> float:
    """1 if the edges that two images share all have the same polarity, or all the opposite; 0 if they are evenly split."""
    if not used.any():
        return 0.0
    axes = [axis for axis, size in enumerate(used.shape) if size > 1]
    a, b = (np.stack([slope[used] for slope in np.gradient(image, axis=axes)]) for image in (fixed, moving))
    # Damped cosines, so that neither the skin's strong edges nor noise decide.
    first, second = (square + 0.3 * square.mean() + 1e-12 for square in ((a * a).sum(axis=0), (b * b).sum(axis=0)))
    cosines = (a * b).sum(axis=0) / np.sqrt(first * second)
    return float(abs((cosines * np.abs(cosines)).sum()) / ((cosines * cosines).sum() + 1e-12))
