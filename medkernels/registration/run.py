"""One run on a device: the start, the schedule, and what is measured and reported of them."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.registration import schedule
from medkernels.registration.backend import Backend
from medkernels.registration.erased import without_erased
from medkernels.registration.monitor import Monitor
from medkernels.registration.outputs import Evaluator, Extremes
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.plan import Ending, Plan, levels_of
from medkernels.registration.search import poses, starts
from medkernels.registration.stages import Stages
from medkernels.registration.steering import parts
from medkernels.registration.transform import Transform
from medkernels.registration.unfolding import unfolded
from medkernels.registration.withholding import LEAST_CARRIED


class Run:
    def __init__(self, backend: Backend, plan: Plan, parameters: RegistrationParameters, monitor: Monitor) -> None:
        self._backend, self._parameters, self._monitor = backend, parameters, monitor
        self._starts: list[starts.Start] = []
        self._done: list[schedule.Fit] = []
        self._sharpness = 0.0
        is_bent = plan.initial is not None and plan.initial.mapping is not None
        self._bent = plan.initial.coefficients(plan.finest) if plan.initial is not None and is_bent else None
        self.change = np.eye(4)
        """The matrix that the linear stages added."""
        self._build(plan)

    def solve(self) -> tuple[Evaluator, dict[str, Any]]:
        """The transform, and the report's measurements."""
        self._monitor.begin("search")
        seed, start = self._choose_start()
        self._follow_schedule()
        evaluator, extremes, steered = self._made_rigid()
        stages = self._stages
        self._monitor.begin("outputs")
        after, overlap = stages.measure(stages.matrix, stages.coefficients)
        if not overlap:
            raise InputError("the images lost all overlap while being aligned: give an initial transform")
        unfitted = self._backend.zeros(stages.lattice.shape) if self._bent is None else self._backend.upload(self._bent)
        measures = (stages.measure(matrix, unfitted) for matrix in (seed, start))
        self.change = np.linalg.inv(start) @ stages.matrix
        return evaluator, {
            "metric": stages.recipe.metric,
            "metric_before": next((metric for metric, share in measures if share > overlap / 4), 0.0),
            "metric_after": after,
            "overlap": overlap,
            "sharpness": self._sharpness,
            **extremes._asdict(),
            "choices": self._choices() | steered,
        }

    def ending(self) -> Ending:
        stages = self._stages
        plan = self._plan._replace(steering=stages.steering, initial=None, kept=None)
        coefficients = self._backend.download(stages.coefficients)
        return Ending(plan, stages.recipe, stages.matrix, stages.lattice, coefficients, stages.unmatched)

    def _build(self, plan: Plan) -> None:
        self._plan, self._levels, pair = (
            plan,
            levels_of(self._backend, plan, self._parameters),
            (plan.fixed, plan.moving),
        )
        self._stages = Stages(
            self._backend, pair, self._levels, plan.finest, self._parameters, self._monitor, plan.steering
        )

    def _restart(self, matrix: np.ndarray) -> None:
        self._stages.restart(matrix)
        if self._bent is not None:
            self._stages.lattice, self._stages.coefficients = self._plan.finest, self._backend.upload(self._bent.copy())

    def _choose_start(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the caller put the images, and where the stages start."""
        fixed, moving, _, initial, *_ = self._plan
        anchors = self._plan.steering.anchors
        headers, centers = np.eye(4), poses.shifted_by(moving.centre - fixed.centre)
        if initial is not None:
            seeds, where = [initial.matrix], "under the initial transform"
        elif anchors and (self._plan.steering.points or self._parameters.start == "search"):
            seeds, where = (
                [anchors.pose(), *[headers] * (self._parameters.start == "search")],
                "where they are steered to",
            )
        elif self._parameters.start == "headers":
            seeds, where = [headers], "as their headers place them"
        else:
            seeds, where = [centers] if self._parameters.start == "centers" else [headers, centers], "even when centred"
        seeds = [poses.onto_slice(seed, fixed, moving) for seed in seeds]
        if len(seeds) > 1:
            found = poses.search(self._backend, self._levels, fixed, seeds)
            first = poses.Pose(seeds[0], "headers", 0.0)
            if anchors:
                agrees, first = anchors.agreeing(fixed.width_mm), first._replace(origin="steering")
                found = [pose for pose in found if agrees(pose.matrix)]
            self._starts = starts.compare(self._stages, schedule.trial(self._levels), found, first, (fixed, moving))
        # Left and right are never swapped unasked.
        matrix = next(
            (start.matrix for start in self._starts if start.origin != "mirrored"), seeds[0 if anchors else -1]
        )
        self._restart(matrix)
        if not self._stages.overlaps():
            masked = "" if fixed.mask is None and moving.mask is None else ", within their masks and finite voxels,"
            raise InputError(f"the images{masked} do not overlap {where}")
        return poses.onto_slice(headers, fixed, moving) if anchors and initial is None else seeds[0], matrix

    def _follow_schedule(self) -> None:
        parameters, plan = self._parameters, self._plan
        fits = schedule.plan(parameters, plan.fixed, self._levels, plan.used, self._stages.is_bent)
        # Coarser levels show only outlines, which agree whatever is inside; finer ones mostly noise.
        small = [level.halvings for level in self._levels if level.fixed.values.size <= schedule.PREALIGN_VOXELS]
        judged, fitted = (
            small[-2:] or [self._levels[0].halvings],
            {fit.halvings for fit in fits if fit.model == "bspline"},
        )
        for fit in fits:
            if fit.level == 1:
                self._monitor.begin(fit.model)
                if fit.model == "bspline" and parameters.metric == "auto":
                    self._leave_out_erased()
            self._monitor.begin_level(fit.level, fit.levels)
            # A spline can make any detail agree, so a level is judged before the spline has seen it.
            if fit.model == "bspline":
                self._judge([level for level in judged if level == fit.halvings])
            self._done += [fit] * self._stages.run(fit)
        self._judge([level for level in judged if level not in fitted])

    def _judge(self, halvings: list[int]) -> None:
        for level in self._levels:
            if level.halvings in halvings:
                self._sharpness = max(self._sharpness, self._stages.sharpness(level))

    def _leave_out_erased(self) -> None:
        (fixed, moving, *_), matrix = self._plan, self._stages.matrix
        fixed, moving = without_erased(fixed, moving, np.linalg.inv(matrix)), without_erased(moving, fixed, matrix)
        # If each seems to lack something, they are only out of line.
        if (fixed.erased is None) != (moving.erased is None):
            self._build(self._plan._replace(fixed=fixed, moving=moving, kept=None))
            self._restart(matrix)

    def _made_rigid(self) -> tuple[Evaluator, Extremes, dict[str, Any]]:
        """The finished transform, once any rigid parts are so. Also what the report says of the steering."""
        stages, found = self._stages, dict[str, Any]()
        for rounds in range(parts.MOST_ROUNDS + 1):
            evaluator, extremes = finished(self._backend, stages, self._plan.ndim, self._parameters, self._monitor)
            if not (rigid := stages.steering.parts):
                break
            found["rigid_share"] = rigid.share_kept(self._backend, evaluator.transform.to_3d(), self._plan.fixed.volume)
            if not (found["rigid_share"] < parts.AIMED_AT and rounds < parts.MOST_ROUNDS):
                break
            firmer = dataclasses.replace(rigid, firmness=parts.FIRMER * rigid.firmness)
            stages.steering, last = dataclasses.replace(stages.steering, parts=firmer), self._done[-1]
            stages.refit(last, self._parameters.iterations)
        if points := stages.steering.points:
            found["points"] = points.verdicts(stages.map_points)
        return evaluator, extremes, found

    def _choices(self) -> dict[str, Any]:
        """What was decided from the images."""
        plan, stages, recipe = self._plan, self._stages, self._stages.recipe
        resolutions, rows = {level.halvings: level.resolution_mm for level in self._levels}, []
        for fit in self._done:
            row = {"stage": fit.model, "level": fit.level, "resolution_mm": resolutions[fit.halvings]}
            row["most_iterations"] = fit.iterations + fit.trial_iterations
            if fit.model == "bspline":
                row["grid_spacing_mm"] = stages.grids[fit.halvings][: plan.ndim].tolist()
            rows.append(row)
        images = {"fixed": plan.fixed, "moving": plan.moving}
        choices: dict[str, Any] = {
            "intensity_window": {role: [float(image.low), float(image.high)] for role, image in images.items()},
            "padding": {role: image.padding._asdict() for role, image in images.items() if image.padding},
            "erased": {role: image.erased._asdict() for role, image in images.items() if image.erased},
            "starts": [{"origin": start.origin, "evidence": start.evidence} for start in self._starts],
            "terms": list(recipe.terms),
            "schedule": rows,
        }
        if stages.is_bent:
            choices |= {
                "grid_spacing_mm": stages.lattice.spacing[: plan.ndim].tolist(),
                "grid_tests": [
                    {"resolution_mm": resolutions[halvings], "carried": gain, "taken": gain >= LEAST_CARRIED}
                    for halvings, gain in stages.grid_gains.items()
                ],
                "unmatched": [
                    {"image": region.role, "centre_mm": region.centre[: plan.ndim].tolist(), "size_mm": region.size_mm}
                    for region in stages.unmatched
                ],
                "likeness": recipe.likeness,
                "stiffness": recipe.stiffness,
                "strain": recipe.strain,
                "strain_tests": [
                    {"strain": weight, "gain": gain} for weight, gain in sorted(stages.strain_gains.items())
                ],
                "block_search": stages.took_block_search,
            }
        return choices


def finished(
    backend: Backend, stages: Stages, ndim: int, parameters: RegistrationParameters, monitor: Monitor
) -> tuple[Evaluator, Extremes]:
    """The stages' transform, unfolded."""
    kept = [0, 1, 3] if ndim == 2 else [0, 1, 2, 3]
    matrix, lattice = stages.matrix[np.ix_(kept, kept)], stages.lattice
    if stages.is_bent and parameters.prevent_folding:
        evaluator, extremes, stages.coefficients = unfolded(
            backend, matrix, lattice, stages.coefficients, monitor.heartbeat
        )
        return evaluator, extremes
    spline = lattice.exported(backend, stages.coefficients, ndim) if stages.is_bent else None
    evaluator = Evaluator(backend, Transform(matrix, spline))
    return evaluator, evaluator.extremes(lattice.fixed.volume)[0]
