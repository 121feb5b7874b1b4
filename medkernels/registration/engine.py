"""One registration, from the checks on its inputs to its report."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from medkernels.device import Device, select_device
from medkernels.errors import InputError
from medkernels.parameters import changed
from medkernels.progress import Progress, silent
from medkernels.registration import poses, pyramid
from medkernels.registration.backend import Backend, opened
from medkernels.registration.doubts import doubts, idle
from medkernels.registration.images import Image, check_pair, host_volume, prepare
from medkernels.registration.initial import Initial, read_initial
from medkernels.registration.lattice import Lattice
from medkernels.registration.monitor import Monitor
from medkernels.registration.outputs import Evaluator
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.result import Iteration, RegistrationResult, Report
from medkernels.registration.stages import Stages
from medkernels.registration.transform import Transform


class _Plan(NamedTuple):
    """The checked inputs, and the levels and lattice chosen for them."""

    fixed: Image
    moving: Image
    ndim: int
    initial: Initial | None
    built: range
    used: range
    finest: Lattice | None


def register(
    fixed: Any,
    moving: Any,
    *,
    fixed_mask: Any = None,
    moving_mask: Any = None,
    initial: Any = None,
    parameters: RegistrationParameters | None = None,
    preset: str | None = None,
    device: str | Device = "auto",
    progress: Progress | None = None,
    on_iteration: Callable[[Iteration], None] | None = None,
    **options: Any,
) -> RegistrationResult:
    """Find the transform from points of `fixed` to points of `moving`, and warp `moving` onto the fixed grid.

    Images and masks are arrays, `Volume`s or SimpleITK images, 2D or 3D. A mask is non-zero where its image counts, and
    may lie on another grid. `initial` is a homogeneous LPS matrix, a SimpleITK transform, a `Transform` or an earlier
    result. `options` override fields of `parameters` or of `preset`. `on_iteration` gets each `Iteration` as it ends.

    >>> result = register(fixed, moving, model="affine")  # doctest: +SKIP
    >>> SimpleITK.WriteTransform(result.transform.to_sitk(), "transform.h5")  # doctest: +SKIP
    """
    if parameters is not None and preset is not None:
        raise InputError("give parameters or a preset, not both")
    parameters = changed(parameters or RegistrationParameters.preset("default" if preset is None else preset), options)
    fixed, moving = host_volume(fixed, "the fixed image"), host_volume(moving, "the moving image")
    if fixed.ndim != moving.ndim:
        raise InputError(f"the fixed image is {fixed.ndim}D, but the moving image is {moving.ndim}D")
    monitor = Monitor(_shares(parameters), progress or silent, on_iteration)
    monitor.begin("prepare")
    pair = prepare(fixed, fixed_mask, "fixed"), prepare(moving, moving_mask, "moving")
    check_pair(*pair)
    start = None if initial is None else read_initial(initial, pair[0], fixed.ndim)
    if start is not None and start.mapping is not None and parameters.model != "bspline":
        raise InputError(f"the initial transform is not linear, so the result cannot be {parameters.model}")
    built, used = pyramid.halvings_of(*pair, parameters)
    finest = Lattice.finest(pair[0], parameters, used.start) if parameters.model == "bspline" else None
    plan, device = _Plan(*pair, fixed.ndim, start, built, used, finest), select_device(device)
    with opened(device, monitor.heartbeat) as backend:
        transform, change, findings = _solve(backend, plan, parameters, monitor)
        warped = Evaluator(backend, transform).warp(moving, fixed, parameters.interpolation)
    warnings = doubts(findings, parameters.model, change, *pair, warped.array) + idle(parameters, initial is not None)
    report = Report(
        metric=parameters.metric,
        **findings,
        device=str(device),
        seconds=monitor.finish(),
        stage_seconds=monitor.stage_seconds,
        warnings=tuple(warnings),
        history=tuple(monitor.history),
    )
    return RegistrationResult(
        transform=transform,
        warped=warped,
        report=report,
        parameters=parameters,
        device=device,
        fixed=fixed,
        moving=moving,
    )


def _stage_names(parameters: RegistrationParameters) -> list[str]:
    order = ["rigid", "affine", "bspline"]
    return [*order[: order.index(parameters.model) if parameters.prealign else 0], parameters.model]


def _shares(parameters: RegistrationParameters) -> dict[str, float]:
    stages = dict.fromkeys(_stage_names(parameters), 1.0)
    return {"prepare": 1, "search": 1, **stages, parameters.model: 15, "outputs": 1}


def _seeds(fixed: Image, moving: Image, initial: Initial | None, start: str) -> tuple[list[np.ndarray], str]:
    """The matrices to start from, of which more than one asks for a search; and words for where that is."""
    headers, centers = np.eye(4), poses.shifted_by(moving.centre - fixed.centre)
    if initial is not None:
        seeds, where = [initial.matrix], "under the initial transform"
    elif start == "headers":
        seeds, where = [headers], "as their headers place them"
    else:
        seeds, where = [centers] if start == "centers" else [headers, centers], "even when centred"
    return [poses.onto_slice(seed, fixed, moving) for seed in seeds], where


def _solve(
    backend: Backend, plan: _Plan, parameters: RegistrationParameters, monitor: Monitor
) -> tuple[Transform, np.ndarray, dict[str, Any]]:
    """The transform, the matrix that the linear stages added, and the report's measurements."""
    fixed, moving, ndim, initial, built, used, finest = plan
    levels = pyramid.build(backend, fixed, moving, built, parameters)
    monitor.begin("search")
    seeds, where = _seeds(fixed, moving, initial, parameters.start)
    matrix = poses.search(backend, levels, fixed, seeds) if len(seeds) > 1 else seeds[0]
    stages = Stages(backend, fixed, moving, levels, matrix, parameters, monitor)
    names, bent = _stage_names(parameters), None
    if initial is not None and initial.mapping is not None and finest is not None:
        names, bent = ["bspline"], initial.coefficients(finest)
        stages.lattice, stages.coefficients = finest, backend.upload(bent.copy())
        used = used if parameters.levels else used[:1]  # coarse images would only blur what it has found
    if not stages.overlaps():
        masked = "" if fixed.mask is None and moving.mask is None else ", within their masks and finite voxels,"
        raise InputError(f"the images{masked} do not overlap {where}")

    for name in names:
        monitor.begin(name)
        if name == "bspline" and finest is not None:
            stages.deform(finest, used)
        else:
            stages.align(name, used)

    transform, extremes = stages.finished(ndim)
    monitor.begin("outputs")
    after, overlap = stages.measure(stages.matrix, stages.coefficients)
    if not overlap:
        raise InputError("the images lost all overlap while being aligned: give an initial transform")
    start = backend.zeros(stages.lattice.shape) if bent is None else backend.upload(bent)
    measures = (stages.measure(seed, start) for seed in (seeds[0], matrix))
    before = next((metric for metric, share in measures if share > overlap / 4), 0.0)
    findings = {"metric_before": before, "metric_after": after, "overlap": overlap, **extremes._asdict()}
    return transform, np.linalg.inv(matrix) @ stages.matrix, findings
