"""One registration, from the checks on its inputs to its report."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from medkernels.device import Device, select_device
from medkernels.errors import InputError
from medkernels.parameters import changed
from medkernels.progress import Progress, silent
from medkernels.registration import poses, pyramid
from medkernels.registration.backend import Backend, opened
from medkernels.registration.doubts import doubts
from medkernels.registration.images import Image, host_volume, prepare
from medkernels.registration.initial import Initial, read_initial
from medkernels.registration.lattice import Lattice
from medkernels.registration.monitor import Monitor
from medkernels.registration.outputs import Evaluator
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.result import Iteration, RegistrationResult, Report
from medkernels.registration.stages import Stages
from medkernels.registration.transform import Transform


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
    if pair[1].is_flat and not pair[0].is_flat:
        raise InputError("the moving image is one slice but the fixed image is a volume: swap them")
    start = None if initial is None else read_initial(initial, pair[0], fixed.ndim)
    if start is not None and start.mapping is not None and parameters.model != "bspline":
        raise InputError(f"the initial transform is not linear, so the result cannot be {parameters.model}")
    finest = Lattice.finest(pair[0], parameters) if parameters.model == "bspline" else None
    device = select_device(device)
    with opened(device, monitor.heartbeat) as backend:
        transform, findings = _solve(backend, *pair, fixed.ndim, start, finest, parameters, monitor)
        warped = Evaluator(backend, transform).warp(moving, fixed, parameters.interpolation)
    report = Report(
        metric=parameters.metric,
        **findings,
        device=str(device),
        seconds=monitor.finish(),
        stage_seconds=monitor.stage_seconds,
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
    before = ["rigid", "affine", "bspline"]
    return [*before[: before.index(parameters.model) * parameters.prealign], parameters.model]


def _shares(parameters: RegistrationParameters) -> dict[str, float]:
    stages = dict.fromkeys(_stage_names(parameters), 1.0)
    return {"prepare": 1, "search": 1, **stages, parameters.model: 15, "outputs": 1}


def _solve(
    backend: Backend,
    fixed: Image,
    moving: Image,
    ndim: int,
    initial: Initial | None,
    finest: Lattice | None,
    parameters: RegistrationParameters,
    monitor: Monitor,
) -> tuple[Transform, dict[str, Any]]:
    """The transform, and what the report says of it."""
    count = parameters.levels or pyramid.automatic_levels(fixed, moving)
    levels = pyramid.build(backend, fixed, moving, count, parameters.skip_levels)
    monitor.levels, monitor.iterations = len(levels), parameters.iterations
    stages = Stages(backend, fixed, levels, parameters, monitor)

    monitor.begin("search")
    if initial is not None:
        seeds, where = [initial.matrix], "under the initial transform"
    else:
        headers, centers = np.eye(4), poses.shifted_by(moving.centre - fixed.centre)
        seeds = {"headers": [headers], "centers": [centers], "search": [headers, centers]}[parameters.start]
        where = {"headers": "as their headers place them", "centers": "when centred"}.get(parameters.start, "anywhere")
    seeds = [poses.onto_slice(seed, fixed, moving) for seed in seeds]
    if initial is not None and initial.mapping is not None and finest is not None:
        stages.start_from(seeds[0], finest, initial.coefficients(finest))
        names = ["bspline"]
    else:
        stages.start_from(seeds[0])
        names = _stage_names(parameters)
    before = stages.measure(levels[-1])[0]
    if len(seeds) > 1:
        stages.start_from(poses.search(backend, levels, fixed, moving, seeds))
    if np.isnan(before) and len(seeds) > 1:
        before = stages.measure(levels[-1])[0]
    if np.isnan(before):
        masked = "" if fixed.mask is None and moving.mask is None else ", within their masks and finite voxels,"
        raise InputError(f"the images{masked} do not overlap {where}")

    for name in names:
        monitor.begin(name)
        if name == "bspline" and finest is not None:
            stages.deform(finest)
        else:
            stages.align(name)

    monitor.begin("outputs")
    transform, extremes = stages.finished(ndim)
    after, overlap = stages.measure(levels[-1])
    if not overlap:
        raise InputError("the images lost all overlap while being aligned: give an initial transform")
    findings = {"metric_before": before, "metric_after": after, "overlap": overlap, **extremes._asdict()}
    return transform, {**findings, "warnings": doubts(stages, levels, fixed, moving, findings)}
