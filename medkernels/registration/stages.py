"""Runs the rigid, affine and B-spline stages over the pyramid."""

from __future__ import annotations

import numpy as np

from medkernels.registration import blocks, splines
from medkernels.registration.backend import Array, Backend, filtered
from medkernels.registration.deformable import DeformableProblem, Penalties
from medkernels.registration.images import Image
from medkernels.registration.lattice import Lattice
from medkernels.registration.likeness import likeness
from medkernels.registration.linear import LinearProblem
from medkernels.registration.monitor import Monitor
from medkernels.registration.optimizers import Descent, Problem
from medkernels.registration.outputs import Evaluator, Extremes
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.pyramid import Level
from medkernels.registration.similarity import Similarity
from medkernels.registration.transform import Transform

LEAST_VOXELS = 200  # a coarse level with fewer voxels in play is skipped
LEAST_FINAL_VOXELS = 16
PREALIGN_VOXELS = 300_000  # a linear stage that only prepares another stops at levels of this size
LEAST_JACOBIAN = 0.03  # of the spline; less is treated as a fold
STIFF = 6.0  # until the images prove to have the same contrast
UNLIKE, ALIKE = 0.55, 0.75  # likeness at which the stiffness starts to fall, and reaches 1
CLEAR_WIN = 0.01  # the block search guesses where structure is ambiguous, so a tie goes to plain descent
FIRST_STEP = 0.5  # voxels of the level


class Stages:
    """Each stage improves `matrix`, or `coefficients` on `lattice`."""

    def __init__(
        self,
        backend: Backend,
        fixed: Image,
        moving: Image,
        levels: list[Level],
        matrix: np.ndarray,
        parameters: RegistrationParameters,
        monitor: Monitor,
    ) -> None:
        self.backend, self._levels, self._parameters, self._monitor = backend, levels, parameters, monitor
        self._fixed, self._cell = fixed, Lattice.single_cell(fixed)
        self._still = backend.zeros(self._cell.shape)
        self._kept: dict[tuple[int, tuple[int, ...]], Similarity] = {}
        self._stiffness, self._voxel_mm = STIFF, max(image.voxel_mm * image.blur for image in (fixed, moving))
        self._brief = -(-parameters.iterations // 2)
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
        undecided = parameters.smoothness > 0 or parameters.local_search
        for number, level in enumerate(levels, 1):
            self._monitor.begin_level(number, len(levels))
            if fresh:
                self._refine(finest.coarser(level.halvings - halvings.start))
            if not self._freeze(level):
                continue
            iterations = parameters.iterations
            if undecided and level.halvings <= small[-1].halvings:
                if fresh and level is small[-1]:
                    self._capture(level, parameters.local_search and blocks.suits(level, self._fixed))
                    iterations = iterations if level is levels[-1] else self._brief  # the winner has had half
                else:
                    self._choose_stiffness(small[-1], self.coefficients)
                undecided = False
                self._freeze(level)
            _, self.coefficients = self._relax(level, self.coefficients, iterations)

    def finished(self, ndim: int) -> tuple[Transform, Extremes]:
        """The transform. The penalty only discourages folds, so every voxel is checked and any fold smoothed away."""
        kept = [0, 1, 3] if ndim == 2 else [0, 1, 2, 3]
        matrix, coefficients = self.matrix[np.ix_(kept, kept)], self.backend.download(self.coefficients)
        least, rounds = LEAST_JACOBIAN * abs(np.linalg.det(matrix)), 0
        while True:
            spline = None if self.lattice is self._cell else self.lattice.exported(self.backend, coefficients, ndim)
            transform = Transform(matrix, spline)
            extremes, squeezed = Evaluator(self.backend, transform).extremes(self._fixed.volume, least)
            if not len(squeezed) or not self._parameters.prevent_folding:
                self.coefficients = self.backend.upload(coefficients)
                return transform, extremes
            # A fold that will not go is smoothed more widely and more often; at worst the spline ends up flat.
            for _ in range(1 + rounds // 2):
                coefficients = self.lattice.smoothed_near(coefficients, squeezed, 1 + rounds // 4)
            rounds += 1
            self._monitor.heartbeat()

    def _align_level(self, stage: str, level: Level) -> None:
        problem = LinearProblem(self.similarity(level, self._cell), stage == "rigid")
        descent = self._descend(level, problem, "lbfgs", self._parameters.iterations)
        self.matrix = self.matrix @ problem.correction(descent.keep)

    def _relax(self, level: Level, start: Array, iterations: int) -> tuple[float, Array]:
        """The least cost that descent from `start` finds, and its coefficients."""
        parameters, similarity = self._parameters, self.similarity(level, self.lattice)
        penalties = Penalties(parameters.smoothness, self._stiffness, parameters.prevent_folding, self._voxel_mm)
        problem = DeformableProblem(similarity, start, penalties, parameters.optimizer == "lbfgs")
        descent = self._descend(level, problem, parameters.optimizer, iterations)
        return descent.cost, problem.coefficients(descent.keep)

    def _choose_stiffness(self, level: Level, coefficients: Array) -> None:
        """Between different contrasts, MI can gain by laying one tissue on another, so the spline must stay stiff."""
        moving, used = self.similarity(level, self.lattice).moving_image(self.matrix, coefficients)
        alike = likeness(self.backend.download(level.fixed.values), moving, used)
        self._stiffness = float(np.interp(alike, (UNLIKE, ALIKE), (STIFF, 1)))

    def _capture(self, level: Level, searching: bool) -> None:
        """A short descent from here and, if `searching`, one from the block search's answer. The better wins."""
        starts = [self.coefficients]
        if searching:
            moving, used = self.similarity(level, self._cell).moving_image(self.matrix, self._still)
            starts.append(self.backend.upload(blocks.propose(self.backend, level.fixed, moving, used, self.lattice)))
        # Before the descent: a stiff one would undo sliding, and a soft one would make any two images look alike.
        self._choose_stiffness(level, starts[-1])
        self._freeze(level)
        ends = [self._relax(level, start, self._brief) for start in starts]
        self.coefficients = ends[-1 if ends[-1][0] < ends[0][0] - CLEAR_WIN else 0][1]

    def _freeze(self, level: Level) -> bool:
        """Whether enough voxels take part."""
        count = self.similarity(level, self.lattice).freeze(self.matrix, self.coefficients)
        return count >= (LEAST_FINAL_VOXELS if level is self._levels[-1] else LEAST_VOXELS)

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
