"""Carries out a schedule."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from medkernels.registration import splines, unmatched, withholding
from medkernels.registration.backend import Array, Backend, Masks, filtered
from medkernels.registration.images import Image
from medkernels.registration.likeness import likeness
from medkernels.registration.models import Model
from medkernels.registration.models.affine import Affine
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.models.rigid import Rigid
from medkernels.registration.models.spline import Spline
from medkernels.registration.monitor import Monitor
from medkernels.registration.optimizers import Descent
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.problem import sum_of_terms
from medkernels.registration.pyramid import Level
from medkernels.registration.recipe import STRAINS, Recipe
from medkernels.registration.schedule import PREALIGN_VOXELS, Fit
from medkernels.registration.search import blocks
from medkernels.registration.steering import Steering
from medkernels.registration.support import Support
from medkernels.registration.terms import Term
from medkernels.registration.terms.similarity import Similarity
from medkernels.registration.transform import Transform

LINEAR_MODELS: dict[str, type[Rigid | Affine]] = {"rigid": Rigid, "affine": Affine}
LEAST_VOXELS = 200  # a coarse level with fewer voxels in play is skipped
LEAST_FINAL_VOXELS = 16
CLEAR_WIN = 0.01  # the block search guesses where structure is ambiguous, so a tie goes to plain descent
FIRST_STEP = 0.5  # voxels of the level
ASIDE = 4  # likewise; further than a window of local correlation reaches
CHANCE = 0.03  # about the local correlation of unrelated images


class Stages:
    """Each fit improves `matrix`, or `coefficients` on `lattice`."""

    def __init__(
        self,
        backend: Backend,
        pair: tuple[Image, Image],
        levels: list[Level],
        finest: Lattice,
        parameters: RegistrationParameters,
        monitor: Monitor,
        steering: Steering,
    ) -> None:
        self._backend, self._parameters, self._monitor, self._finest = backend, parameters, monitor, finest
        self._levels, self._last = {level.halvings: level for level in levels}, levels[-1]
        (self._fixed, self._moving), self._cell = pair, Lattice.single_cell(pair[0])
        self._still = backend.zeros(self._cell.shape)
        self._kept: dict[tuple[object, ...], Similarity] = {}
        self.recipe, self.steering = Recipe(pair, parameters), steering
        self.took_block_search = False
        self.strain_gains: dict[float, float] = {}
        """For each weight of the strain energy that was tested, what it gained on withheld voxels."""
        self.grid_gains: dict[int, float] = {}
        """For each level's halvings at which a finer grid was tested, the share of its gain that carried over."""
        self.unmatched: list[unmatched.Region] = []
        self.grids: dict[int, np.ndarray] = {}
        """The spacing of the lattice that was fitted at each level's halvings."""
        self.masks = {level.halvings: level.masks for level in levels}
        self.restart(np.eye(4))

    @property
    def is_bent(self) -> bool:
        return self.lattice is not self._cell

    def restart(self, matrix: np.ndarray) -> None:
        self.matrix, self.lattice = matrix, self._cell
        self.coefficients: Array = self._still
        self._from_affine: list[Fit] = []  # the spline's fits so far, if it began unbent

    def overlaps(self) -> bool:
        """Whether any voxels take part as things stand."""
        return any(self._freeze(self._similarity(level, self.recipe.metric)) for level in self._levels.values())

    def measure(self, matrix: np.ndarray, coefficients: Array) -> tuple[float, float]:
        """The metric at the finest level (NaN without overlap), and the share of the fixed voxels that overlap."""
        similarity = self._similarity(self._last, self.recipe.metric)
        metric, sampler = similarity.measured(matrix, coefficients), similarity.sampler
        return metric, min(1.0, sampler.count / sampler.marks.size / self._fixed.share)

    def run(self, fit: Fit) -> bool:
        """False if the level was skipped, for too little overlap."""
        level = self._levels[fit.halvings]
        if fit.model in LINEAR_MODELS:
            if not self._freeze(similarity := self._fitted_similarity(level)):
                return False
            model = LINEAR_MODELS[fit.model](self._backend, similarity.sampler, self._supports())
            self.matrix = self.matrix @ model.matrix(self._descend(fit, model, similarity, [], fit.iterations).best)
            return True
        if fit.seeks_unmatched:
            self._leave_out_unmatched()
        if self._from_affine or not self.is_bent:
            self._from_affine.append(fit)
        fit = self._choose_grid(fit)
        self.grids[fit.halvings] = self.lattice.spacing
        if not self._freeze(self._fitted_similarity(level)):
            return False
        if fit.trial_iterations:
            self._choose_start(fit)
        elif fit.contrast_halvings is not None and self.recipe.likeness is None:
            self._compare_contrasts(self._levels[fit.contrast_halvings], self.coefficients)
        if fit.test_iterations and not self.recipe.has_same_contrast:
            self._choose_strain(fit)
        _, self.coefficients = self._bend(fit, self._fitted_similarity(level), self.coefficients, fit.iterations)
        return True

    def refit(self, fit: Fit, iterations: int) -> None:
        """Go on fitting the present lattice on the fit's level, with nothing more to decide."""
        if self._freeze(similarity := self._fitted_similarity(self._levels[fit.halvings])):
            _, self.coefficients = self._bend(fit, similarity, self.coefficients, iterations)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Where 3D points of the fixed image go as things stand."""
        shifts = self.lattice.shifts(self._backend.download(self.coefficients), points)
        return (points + shifts) @ self.matrix[:3, :3].T + self.matrix[:3, 3]

    def transform(self) -> Transform:
        """As things stand, in 3D."""
        return Transform(self.matrix, self.lattice.exported(self._backend, self.coefficients, 3))

    def sharpness(self, level: Level) -> float:
        """How many times better the level's detail agrees as things stand than a few voxels aside."""
        judge, aside = self._similarity(level, "lcc"), np.eye(4)
        aside[:3, 3] = self._fixed.volume.direction @ [1, 1, 0] * ASIDE * level.resolution_mm
        here, there = (judge.measured(matrix, self.coefficients) for matrix in (self.matrix, self.matrix @ aside))
        return float(np.nan_to_num(here / max(there, CHANCE)))

    def rehearse(self, matrix: np.ndarray, fits: list[Fit]) -> tuple[float, float]:
        """Run fits from `matrix` that leave no history. Returns the evidence for where they end, and the overlap.

        It is the share of their information that the images have in common, less for a small overlap, and times the
        sharpness: outlines alone can share much.
        """
        self._run_unrecorded(matrix, fits)
        level = self._levels[fits[-1].halvings]
        judge = self._similarity(level, "nmi")
        shared = judge.measured(self.matrix, self.coefficients) - 1
        overlap = judge.sampler.count / judge.sampler.marks.size
        return float(np.nan_to_num(shared * np.sqrt(overlap) * self.sharpness(level))), overlap

    def _run_unrecorded(self, matrix: np.ndarray, fits: list[Fit]) -> None:
        self.restart(matrix)
        with self._monitor.unrecorded():
            for fit in fits:
                self.run(fit)

    def _similarity(
        self, level: Level, *metrics: str, lattice: Lattice | None = None, fitted: bool = False
    ) -> Similarity:
        """Those of coarse levels serve several stages, so they are kept. Only one larger one exists at a time."""
        lattice = lattice or self.lattice
        is_steered = fitted and bool(level.channels or level.guides)
        key = level.halvings, is_steered, lattice.size, *lattice.spacing, *metrics
        if key not in self._kept:
            self._kept = {k: kept for k, kept in self._kept.items() if kept.sampler.marks.size <= PREALIGN_VOXELS}
            self._kept[key] = Similarity(self._backend, level, lattice, metrics, self._parameters, is_steered)
        return self._kept[key]

    def _fitted_similarity(self, level: Level) -> Similarity:
        return self._similarity(level, *self.recipe.metrics(level), fitted=True)

    def _bend(
        self, fit: Fit, similarity: Similarity, start: Array, iterations: int, masks: Masks | None = None
    ) -> tuple[float, Array]:
        """The least cost that descent from `start` finds, and its coefficients."""
        self._freeze(similarity, masks)
        penalties = self.recipe.penalties(self._backend, similarity.sampler)
        if self.steering.parts:
            penalties.append(self.steering.parts.term(self._backend, similarity.sampler, self.transform()))
        model = Spline(self._backend, self.lattice, start, preconditioned=fit.optimizer == "lbfgs")
        descent = self._descend(fit, model, similarity, penalties, iterations)
        return descent.cost, descent.best

    def _compare_contrasts(self, level: Level, coefficients: Array) -> None:
        moving, used = self._similarity(level, self.recipe.metric).moving_image(self.matrix, coefficients)
        self.recipe.likeness = likeness(self._backend.download(level.fixed.values), moving, used)

    def _choose_start(self, fit: Fit) -> None:
        """A short descent from here and perhaps one from the block search's answer. The better wins."""
        level, starts = self._levels[fit.halvings], [self.coefficients]
        if fit.searches_blocks:
            unbent = self._similarity(level, self.recipe.metric, lattice=self._cell)
            moving, used = unbent.moving_image(self.matrix, self._still)
            starts.append(blocks.propose(self._backend, level.fixed, moving, used, self.lattice))
        # Before the descent: a stiff one would undo sliding, and a soft one would make any two images look alike.
        self._compare_contrasts(level, starts[-1])
        ends = [self._bend(fit, self._fitted_similarity(level), start, fit.trial_iterations) for start in starts]
        self.took_block_search = bool(ends[-1][0] < ends[0][0] - CLEAR_WIN)
        self.coefficients = ends[self.took_block_search][1]

    def _choose_strain(self, fit: Fit) -> None:
        """A short descent under each weight, on part of the voxels. The others judge."""
        level, recipe = self._levels[fit.halvings], self.recipe
        similarity, parts = self._fitted_similarity(level), self._split(level, withholding.STRAIN_CELLS)
        judges = Similarity(self._backend, level, self.lattice, withholding.JUDGES, self._parameters)
        if not (self._freeze(similarity, parts.seen) and self._freeze(judges, parts.withheld)):
            return

        def fitted(weight: float) -> Array:
            recipe.tested_strain = weight
            return self._try(fit, similarity, fit.test_iterations, parts.seen)

        choice = withholding.choose_strain(STRAINS, fitted, judges)
        recipe.tested_strain, self.coefficients, recipe.information, self.strain_gains = choice
        if choice.weight >= STRAINS[0] and self._from_affine:
            # What the coarser levels did while softer has not earned its place, and descent would not undo it.
            self.took_block_search = False
            self._start_again(trial_iterations=0)

    def _choose_grid(self, fit: Fit) -> Fit:
        """Halve the lattice's spacing, unless that fails to help withheld voxels. Returns what remains of the fit."""
        level, coarser = self._levels[fit.halvings], (self.lattice, self.coefficients)
        planned = self._finest.coarser(fit.grid_halvings)
        behind = round(np.log2(self.lattice.spacing[0] / planned.spacing[0])) if self.is_bent else 0
        if not (behind and fit.grid_iterations and self.recipe.is_strain_settled):
            if behind < 2:  # else a coarser level's test has failed, and its verdict stands
                self._refine(planned)
            return fit
        self._refine(self._finest.coarser(fit.grid_halvings + behind - 1))
        similarity, parts = self._fitted_similarity(level), self._split(level, withholding.GRID_CELLS)
        if not all(self._freeze(similarity, part) for part in parts):
            return fit
        end = self._try(fit, similarity, fit.grid_iterations, parts.seen)
        self.grid_gains[fit.halvings] = gain = withholding.carried(
            similarity, self.matrix, parts, self.coefficients, end
        )
        if gain < withholding.LEAST_CARRIED:
            # The coarser lattice is nearly fitted already, and such a level has little to add.
            self.lattice, self.coefficients = coarser
            return fit._replace(iterations=fit.grid_iterations)
        self.coefficients = end
        return fit._replace(iterations=max(fit.iterations - fit.grid_iterations, 1))

    def _split(self, level: Level, cells: int) -> withholding.Parts:
        return withholding.split(self._backend, level, self.masks[level.halvings], cells * self.lattice.spacing)

    def _try(self, fit: Fit, similarity: Similarity, iterations: int, masks: Masks) -> Array:
        """Where descent would lead from here. It leaves no history."""
        with self._monitor.unrecorded():
            return self._bend(fit, similarity, self.coefficients, iterations, masks)[1]

    def _leave_out_unmatched(self) -> None:
        """Mask what only one image has, and undo what the spline did to match it."""
        backend, plain = self._backend, next(level.plain for level in self._levels.values() if level.plain)
        judge = Similarity(backend, plain, self.lattice, (), self._parameters)
        self.unmatched = unmatched.find(backend, judge, self.matrix, self.coefficients)
        if self.unmatched:
            self.masks = unmatched.masks(backend, self._levels.values(), plain, self.unmatched)
            if self._from_affine and self.unmatched[0].size_mm >= unmatched.NOTICED * plain.resolution_mm:
                before, similarity = (
                    self.coefficients,
                    self._fitted_similarity(self._levels[self._from_affine[-1].halvings]),
                )
                self._start_again()
                # A second descent can take a wrong turn that the first did not.
                if (
                    self._freeze(similarity)
                    and similarity.cost_at(before) < similarity.cost_at(self.coefficients) - CLEAR_WIN
                ):
                    self.coefficients = before

    def _start_again(self, **changes: int) -> None:
        """Repeat the spline's fits so far, with what has been decided since."""
        settled: dict[str, Any] = {"test_iterations": 0, "grid_iterations": 0, "seeks_unmatched": False, **changes}
        self._run_unrecorded(self.matrix, [fit._replace(**settled) for fit in self._from_affine])

    def _supports(self) -> list[Support]:
        """Of both images, along the fixed one's axes."""
        back = self._fixed.volume.direction.T
        pairs = (self._fixed.support, back), (self._moving.support, back @ np.linalg.inv(self.matrix[:3, :3]))
        return [support._replace(axes=turn @ support.axes) for support, turn in pairs]

    def _freeze(self, similarity: Similarity, masks: Masks | None = None) -> bool:
        """Whether enough voxels take part."""
        masks = masks or self.masks[similarity.positions.level.halvings]
        count = similarity.freeze(self.matrix, self.coefficients, masks)
        return count >= (LEAST_FINAL_VOXELS if similarity.positions.level is self._last else LEAST_VOXELS)

    def _refine(self, lattice: Lattice) -> None:
        if not self.is_bent:
            self.coefficients = self._backend.zeros(lattice.shape)
        elif (lattice.spacing != self.lattice.spacing).any():
            sizes = zip(self.lattice.size[::-1], lattice.size[::-1], strict=True)
            self.coefficients = filtered(self._backend, self.coefficients, [splines.refining(*pair) for pair in sizes])
        self.lattice = lattice

    def _descend(
        self, fit: Fit, model: Model, similarity: Similarity, penalties: list[Term], iterations: int
    ) -> Descent:
        backend, level = self._backend, similarity.positions.level
        similarity.insist(self.recipe.insistence)
        if points := self.steering.points:
            points = dataclasses.replace(points, strengths=self.recipe.insistence * points.strengths)
            penalties.append(points.term(backend, self.lattice, self.matrix, level.resolution_mm, level is self._last))
        problem, first_step = sum_of_terms(backend, model, similarity, penalties), FIRST_STEP * level.resolution_mm
        descent = Descent(backend, problem, fit.optimizer, first_step, iterations, self._parameters.tolerance)
        for iteration, metric in enumerate(descent):
            self._monitor.record(iteration, iterations, metric)
        return descent
