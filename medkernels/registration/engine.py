"""One registration, from the checks on its inputs to its report."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from medkernels.device import Device
from medkernels.errors import InputError
from medkernels.parameters import changed
from medkernels.progress import Progress, silent
from medkernels.registration import pyramid, schedule
from medkernels.registration.devices import open_backend
from medkernels.registration.doubts import doubts, idle
from medkernels.registration.images import check_pair, host_volume, prepare
from medkernels.registration.initial import read_initial
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.monitor import Monitor
from medkernels.registration.outputs import check_outside
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.plan import Plan
from medkernels.registration.report import Iteration, Report
from medkernels.registration.residence import Fixed, device_for, is_on_gpu, with_host_copy
from medkernels.registration.result import RegistrationResult, Sequel
from medkernels.registration.run import Run
from medkernels.registration.steering import Given, Steering
from medkernels.registration.steering.channels import in_grey
from medkernels.registration.uncertainty import Opinions
from medkernels.volume import Volume

__all__ = ["Fixed", "register"]


def register(
    fixed: Any,
    moving: Any,
    *,
    fixed_mask: Any = None,
    moving_mask: Any = None,
    initial: Any = None,
    points: Any = None,
    guide_labels: Any = None,
    channels: Sequence[Any] = (),
    rigid: Any = None,
    outside: float | None = None,
    parameters: RegistrationParameters | None = None,
    preset: str | None = None,
    device: str | Device = "auto",
    progress: Progress | None = None,
    on_iteration: Callable[[Iteration], None] | None = None,
    **options: Any,
) -> RegistrationResult:
    """Find the transform from points of `fixed` to points of `moving`, and warp `moving` onto the fixed grid.

    Images and masks are arrays, on the host or the GPU, `Volume`s or SimpleITK images, 2D or 3D. The images may be in
    colour. A mask is non-zero where its image counts, and may lie on another grid. `initial` is a homogeneous LPS
    matrix, a SimpleITK transform, a `Transform` or an earlier result. `outside` fills the warped image beyond the
    moving one, in place of its background. `options` override fields of `parameters` or of `preset`. `on_iteration`
    gets each `Iteration` as it ends.

    To steer: `points` and `guide_labels` are each a pair (fixed, moving), of LPS points and of label maps that should
    coincide. `channels` is a list of such pairs of further images. `rigid` labels parts of the moving image.

    >>> result = register(fixed, moving, model="affine")  # doctest: +SKIP
    >>> SimpleITK.WriteTransform(result.transform.to_sitk(), "transform.h5")  # doctest: +SKIP
    """
    if parameters is not None and preset is not None:
        raise InputError("give parameters or a preset, not both")
    parameters = changed(parameters or RegistrationParameters.preset("default" if preset is None else preset), options)
    monitor = Monitor(_shares(parameters), progress or silent, on_iteration)
    monitor.begin("prepare")
    inputs, stays_on_gpu = (fixed, moving, fixed_mask, moving_mask), is_on_gpu(moving)
    device = device_for(device, *inputs)
    fixed, moving, fixed_mask, moving_mask = (with_host_copy(image, device) for image in inputs)
    ready = fixed if isinstance(fixed, Fixed) else None
    if ready and fixed_mask is not None:
        raise InputError("a Fixed image brings its own mask")
    fixed, fixed_mask = (ready.volume, ready.mask) if ready else (fixed, fixed_mask)
    fixed, moving = (
        host_volume(fixed, "the fixed image", colour=True),
        host_volume(moving, "the moving image", colour=True),
    )
    if fixed.ndim != moving.ndim:
        raise InputError(f"the fixed image is {fixed.ndim}D, but the moving image is {moving.ndim}D")
    check_outside(moving, outside)
    grey, *colours = in_grey(fixed, moving)
    initial = initial.transform if isinstance(initial, RegistrationResult) else initial
    ready, masks = None if fixed.is_vector else ready, (fixed_mask, moving_mask)
    plan = _plan(grey, masks, ready, initial, Given(points, guide_labels, channels, rigid, colours), parameters)
    with open_backend(device, monitor.heartbeat) as backend:
        run = Run(backend, plan._replace(kept=ready.layers_on(device) if ready else None), parameters, monitor)
        evaluator, findings = run.solve()
        warped = evaluator.warp(moving, fixed, parameters.interpolation, outside, stays_on_gpu)
        ending = run.ending()
    warnings = doubts(findings, parameters.model, run.change, plan.fixed, plan.moving, bool(plan.steering.guides))
    warnings += plan.steering.doubts(findings["choices"], parameters.model, plan.fixed)
    report = Report(
        **findings,
        device=str(device),
        seconds=monitor.finish(),
        stage_seconds=monitor.stage_seconds,
        warnings=(*warnings, *idle(parameters, initial is not None, points is not None)),
        history=tuple(monitor.history),
    )
    return RegistrationResult(
        transform=evaluator.transform,
        warped=warped,
        report=report,
        parameters=parameters,
        device=device,
        fixed=fixed,
        moving=moving,
        _sequel=Sequel(Opinions(register, grey, masks, parameters, device), ending, outside),
    )


def _plan(
    volumes: tuple[Volume, Volume],
    masks: tuple[Any, Any],
    ready: Fixed | None,
    initial: Any,
    given: Given,
    parameters: RegistrationParameters,
) -> Plan:
    ndim = volumes[0].ndim
    pair = ready.prepared if ready else prepare(volumes[0], masks[0], "fixed"), prepare(volumes[1], masks[1], "moving")
    check_pair(*pair)
    start = None if initial is None else read_initial(initial, pair[0], ndim)
    if start is not None and start.mapping is not None and parameters.model != "bspline":
        raise InputError(f"the initial transform is not linear, so the result cannot be {parameters.model}")
    built, used = pyramid.halvings_of(*pair, parameters)
    # A linear run needs a lattice only to compare its starts.
    finest = Lattice.finest(
        pair[0], parameters if parameters.model == "bspline" else RegistrationParameters(), used.start
    )
    return Plan(*pair, ndim, start, built, used, finest, Steering.read(given, volumes, pair, parameters))


def _shares(parameters: RegistrationParameters) -> dict[str, float]:
    stages = dict.fromkeys(schedule.stage_names(parameters), 1.0)
    return {"prepare": 1, "search": 1, **stages, parameters.model: 15, "outputs": 1}
