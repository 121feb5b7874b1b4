"""Corrects a result by hand, one dragged point at a time."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from medkernels.errors import InputError
from medkernels.progress import Progress, silent
from medkernels.registration import unmatched
from medkernels.registration.backend import Array, Backend
from medkernels.registration.devices import open_backend
from medkernels.registration.doubts import about_folds
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.monitor import Monitor
from medkernels.registration.plan import Ending, levels_of
from medkernels.registration.result import RegistrationResult
from medkernels.registration.run import finished
from medkernels.registration.schedule import Fit
from medkernels.registration.stages import Stages
from medkernels.registration.steering import least_miss
from medkernels.registration.steering.parts import parts_warnings
from medkernels.registration.steering.points import Pairs, check_inside, read_points

TOLERANCE_VOXELS = 0.2  # a drag is meant exactly
STRENGTHS = {"bspline": 40.0, "affine": 8000.0, "rigid": 8000.0}  # to overrule as much of the images as it moves
MOST_VOXELS = 2**21  # of the finest level that is fitted again
ITERATIONS = 20, 12  # on the level before that, and on it
RIGID_ITERATIONS, RIGID_STRENGTH = 40, 100.0  # of a last fit for rigid parts, in which only their pull holds the drags
# A drag first moves a Gaussian around it, whose sigma is the most of: so many drags, cells, and of the image's width.
DRAGS, CELLS, WIDTH = 1.5, 1.5, 0.04
FREE, HELD = 2.0, 4.0  # sigmas: the images then have their say up to the first, and nothing moves beyond the second


class _Step(NamedTuple):
    """The corrections, as rows of a fixed and a moving point, and the result with them."""

    rows: np.ndarray
    result: RegistrationResult


class Corrector:
    """Keeps a result's images on its device, until `close` or the end of a `with` block.

    Any thread may call it, one call at a time.

    >>> with Corrector(result) as corrector:  # doctest: +SKIP
    ...     better = corrector.correct([belongs_at], result.transform.map_points([shown_at]))
    """

    def __init__(self, result: RegistrationResult) -> None:
        if getattr(result, "_sequel", None) is None:
            raise InputError("only a result that `register` returned can be corrected")
        self._first, self._steps, ending = result, [_Step(np.zeros((0, 6)), result)], _ending(result)
        self._plan = ending.plan
        with open_backend(result.device) as backend:
            self._levels = levels_of(backend, ending.plan, result.parameters)
            self._masks = {level.halvings: level.masks for level in self._levels}
            if ending.unmatched:
                plain = next(level.plain for level in self._levels if level.plain)
                self._masks = unmatched.masks(backend, self._levels, plain, ending.unmatched)
            backend.download(backend.zeros((1,)))  # the next call may have another stream

    def __enter__(self) -> Corrector:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the device's memory."""
        self._levels, self._masks, self._steps = [], {}, []

    def correct(
        self, fixed_points: ArrayLike, moving_points: ArrayLike, progress: Progress | None = None
    ) -> RegistrationResult:
        """The result that also takes these fixed LPS points to these moving ones. Give all the corrections each time.

        It starts from the last result whose corrections are all still there. So one that is moved or left out leaves no
        trace, and none at all give the first result.
        """
        if not self._steps:
            raise InputError("this corrector is closed")
        plan = self._plan
        rows = np.hstack(read_points((fixed_points, moving_points), plan.ndim, (plan.fixed, plan.moving)))
        check_inside(rows[:, :3], plan.fixed, "fixed")
        steps = [step for step in self._steps if _among(step.rows, rows).all()]
        if not np.array_equal(steps[-1].rows, rows):
            is_new = ~_among(rows, steps[-1].rows)
            steps.append(_Step(rows, self._corrected(steps[-1].result, rows, is_new, progress or silent)))
        self._steps = steps
        return steps[-1].result

    def _corrected(
        self, last: RegistrationResult, rows: np.ndarray, is_new: np.ndarray, progress: Progress
    ) -> RegistrationResult:
        first, plan, ending, parameters = self._first, self._plan, _ending(last), last.parameters
        assert last._sequel is not None
        pairs = Pairs.of(rows[:, :3], rows[:, 3:], TOLERANCE_VOXELS * plan.fixed.voxel_mm, STRENGTHS[parameters.model])
        monitor = Monitor({parameters.model: 4, "outputs": 1}, progress, None)
        monitor.begin(parameters.model)
        with open_backend(last.device, monitor.heartbeat) as backend:
            steering = dataclasses.replace(plan.steering, points=pairs.joined(plan.steering.points))
            images = plan.fixed, plan.moving
            stages = Stages(backend, images, self._levels, ending.lattice, parameters, monitor, steering)
            stages.recipe, stages.masks, stages.matrix = ending.recipe, self._masks, ending.matrix
            small = [level.halvings for level in self._levels if level.fixed.values.size <= MOST_VOXELS]
            halvings = small[-2:] or [self._levels[0].halvings]
            fits = [Fit(parameters.model, n + 1, len(halvings), h, ITERATIONS[n]) for n, h in enumerate(halvings)]
            if parameters.model == "bspline":
                _bend(backend, stages, ending, pairs, is_new, fits)
            else:
                for fit in fits:
                    stages.run(fit)
            monitor.begin("outputs")
            evaluator, extremes = finished(backend, stages, plan.ndim, parameters, monitor)
            metric, overlap = stages.measure(stages.matrix, stages.coefficients)
            choices: dict[str, Any] = first.report.choices | {"corrections": pairs.verdicts(stages.map_points)}
            if plan.steering.points:
                choices["points"] = plan.steering.points.verdicts(stages.map_points)
            warnings = about_folds(extremes.smallest_jacobian)
            warnings += pairs.warnings(choices["corrections"], "correction", least_miss(parameters.model, plan.fixed))
            if parts := plan.steering.parts:
                choices["rigid_share"] = parts.share_kept(backend, evaluator.transform.to_3d(), plan.fixed.volume)
                warnings += parts_warnings(choices["rigid_share"])
            on_gpu = not isinstance(first.warped.array, np.ndarray)
            warped = evaluator.warp(first.moving, first.fixed, parameters.interpolation, last._sequel.outside, on_gpu)
            ending = ending._replace(matrix=stages.matrix, coefficients=backend.download(stages.coefficients))
        report = dataclasses.replace(
            first.report,
            **extremes._asdict(),
            metric_after=metric,
            overlap=overlap,
            choices=choices,
            seconds=monitor.finish(),
            stage_seconds=monitor.stage_seconds,
            warnings=tuple(dict.fromkeys((*first.warnings, *warnings))),
        )
        sequel = last._sequel._replace(ending=ending)
        return dataclasses.replace(first, transform=evaluator.transform, warped=warped, report=report, _sequel=sequel)


def _ending(result: RegistrationResult) -> Ending:
    assert result._sequel is not None
    return result._sequel.ending


def _among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (rows[:, None] == others).all(axis=-1).any(axis=1)


def _bend(backend: Backend, stages: Stages, ending: Ending, pairs: Pairs, is_new: np.ndarray, fits: list[Fit]) -> None:
    """Move the tissue around the new pairs with them, let the images settle it, and keep only the change near them."""
    lattice, before, matrix = ending.lattice, ending.coefficients, ending.matrix
    wanted = (pairs.moving - matrix[:3, 3]) @ np.linalg.inv(matrix[:3, :3]).T - pairs.fixed

    def misses(coefficients: np.ndarray) -> np.ndarray:
        return (wanted - lattice.shifts(coefficients, pairs.fixed)) @ lattice.fixed.volume.direction

    least = max(CELLS * lattice.spacing[: 2 if lattice.fixed.is_flat else 3].max(), WIDTH * lattice.fixed.width_mm)
    sigmas, centres = np.maximum(DRAGS * np.linalg.norm(misses(before), axis=1), least), lattice.offsets_of(pairs.fixed)
    places = [_around(lattice, centre, sigma) for centre, sigma in zip(centres, sigmas, strict=True)]
    bells = np.exp(-0.5 * np.square(np.linalg.norm(centres[:, None] - centres, axis=-1) / sigmas))
    # Damped, or two close pairs that disagree would tear the image.
    heights = np.linalg.solve(bells.T @ bells + 0.01 * np.eye(len(bells)), bells.T)

    def dragged(coefficients: np.ndarray) -> Array:
        for _ in range(2):  # the spline blurs the bells, so once falls short
            for (box, distances), height in zip(places, heights @ misses(coefficients), strict=True):
                coefficients[box][..., :3] += (np.exp(-0.5 * distances**2) * (distances < HELD))[..., None] * height
        return backend.upload(coefficients)

    stages.lattice, stages.coefficients = lattice, dragged(before.copy())
    for fit in fits:
        stages.refit(fit, fit.iterations)
    window = np.zeros((*lattice.shape[:3], 1), np.float32)
    for box, distances in itertools.compress(places, is_new):
        rim = ((HELD - distances[..., None]) / (HELD - FREE)).clip(0, 1)
        window[box] = np.maximum(window[box], rim * rim * (3 - 2 * rim))
    stages.coefficients = dragged(before + window * (backend.download(stages.coefficients) - before))
    if stages.steering.parts:  # which that has bent, and which may reach far beyond the drag
        firm = dataclasses.replace(pairs, strengths=RIGID_STRENGTH * pairs.strengths).joined(
            ending.plan.steering.points
        )
        stages.steering = dataclasses.replace(stages.steering, points=firm)
        stages.refit(fits[-1], RIGID_ITERATIONS)


def _around(lattice: Lattice, centre: np.ndarray, sigma: float) -> tuple[tuple[slice, ...], np.ndarray]:
    """The box of nodes that a pair can move, and their distances from it in sigmas."""
    middle, reach = centre / lattice.spacing + (np.array(lattice.size) - 1) / 2, HELD * sigma / lattice.spacing
    box = tuple(slice(max(int(at - r), 0), max(int(at + r) + 2, 1)) for at, r in zip(middle, reach, strict=True))[::-1]
    return box, np.linalg.norm(lattice.offsets_mm[box] - centre, axis=-1) / sigma
