"""Registration of the reference pairs and of a 512x512x100 CT, beside elastix. Without the data, of a phantom."""

import functools
import importlib.util
import time
from unittest import mock

import numpy as np

from medkernels import RegistrationParameters, Volume, register
from medkernels.device import CpuDevice
from medkernels.registration import pyramid
from medkernels.registration.devices import open_backend
from medkernels.registration.images import prepare
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.phantom import make_pair
from medkernels.registration.terms.similarity import Similarity
from Testing.benchmarks.timing import Row, device_ms, host_ms
from Testing.registration import cases

PAIRS = "liver18_3_10", "liver19_1_6", "liver19_1_9", "lung", "t1_t2", "brain01_03"
LARGE = "512x512x100"


def run(device, data):
    if data is None:
        pair = make_pair((152, 183, 27))
        yield from measured(
            "phantom", cases.Case(pair.fixed, pair.moving, pair.fixed_points, pair.moving_points), device, 5
        )
        return
    for name in PAIRS:
        case = cases.load(data / "registration" / name)
        yield from measured(name, case, device, 5 if device.kind == "cuda" or name.startswith("liver") else 1)
        if name == "liver19_1_6" and device.kind == "cpu" and importlib.util.find_spec("itk"):
            yield Row(
                f"{name}, defaults", elastix_ms(case, device.threads), by="elastix", note="SlicerElastix's default"
            )
    large, repeats = cases.large(data), 3 if device.kind == "cuda" else 1
    yield from measured(LARGE, large, device, repeats)
    yield from measured(LARGE, large, device, repeats, "paper")
    yield from on_gpu(device, large) if device.kind == "cuda" else scaling(device, large)


def measured(name, case, device, repeats, preset="default"):
    work, results = f"{name}, {'defaults' if preset == 'default' else preset}", []

    def once():
        results[:] = [register(case.fixed, case.moving, preset=preset, device=device)]

    yield Row(work, host_ms(once, repeats, warm_ups=repeats > 1), note="host arrays to transform and warped array")
    report = results[0].report
    if preset == "paper":
        steps = sum(step.stage == "bspline" and step.iteration > 0 for step in report.history)
        yield Row(work, 1000 * report.stage_seconds["bspline"], note=f"the B-spline stage, {steps} iterations")
    yield Row(work, case.score(results[0]), case.unit, note=f"smallest Jacobian {report.smallest_jacobian:.2f}")


def on_gpu(device, case):
    yield from kernels(device, case)
    with device.stream() as stream:
        resident = [image.with_array(stream.upload(image.array)) for image in (case.fixed, case.moving)]
    yield Row(f"{LARGE}, defaults", host_ms(lambda: register(*resident, device=device), 5, 2), note="resident")
    for copies in (1, 10) if device.limits.total_memory > 20e9 else (1,):
        fixed, moving = (Volume(np.tile(v.array, (copies, 1, 1)), v.spacing) for v in (case.fixed, case.moving))
        once, work = functools.partial(register, fixed, moving, device=device), f"512x512x{100 * copies}, defaults"
        if copies > 1:
            yield Row(work, host_ms(once, 1), note="host arrays to transform and warped array")
        stream = device.stream()
        with mock.patch.object(device, "stream", return_value=stream):
            once()
        yield Row(work, stream.peak_bytes / 1e6, "MB", note="peak GPU memory")


def kernels(device, case):
    """The two kernels that touch every voxel in an iteration, each beside a copy of as many bytes."""
    parameters, stream = RegistrationParameters(metric="mi"), device.stream()
    fixed, moving = prepare(case.fixed, None, "fixed"), prepare(case.moving, None, "moving")
    with mock.patch.object(device, "stream", return_value=stream), open_backend(device) as backend:
        (level,) = pyramid.build(backend, fixed, moving, range(1), parameters)
        lattice = Lattice.finest(fixed, parameters, 0)
        similarity, gradient = Similarity(backend, level, lattice, ["mi"], parameters), backend.empty(lattice.shape)
        coefficients = backend.upload(np.random.default_rng(0).normal(0, 1, lattice.shape).astype(np.float32))
        similarity.freeze(np.eye(4), coefficients)
        evaluate = functools.partial(similarity.enqueue, coefficients, gradient, backend.zeros((2,), np.int64))
        yield Row(f"{LARGE}, MI and its gradient", device_ms(stream, stream.record(evaluate)), note="resident")
        values = level.fixed.values
        byte_ms = device_ms(stream, functools.partial(stream.copy, stream.empty(values.shape), values)) / 8
        # A class, a sample and a quarter of a node a voxel; sampling also reads a spline coefficient.
        information = backend.kernels("information")
        for name, size in ("sample", 25), ("carry_back", 21):
            with mock.patch.object(information, name, wraps=getattr(information, name)) as spy:
                evaluate()
            call = functools.partial(getattr(information, name), *spy.call_args.args)
            yield Row(f"{LARGE}, kernel {name}", device_ms(stream, stream.record(call)), note="resident")
            yield Row(f"{LARGE}, kernel {name}", size * byte_ms, by="floor", note=f"{size} bytes a voxel")


def scaling(device, case):
    """Of the B-spline stage. The ceiling is that of the whole run's processor time, which counts no waiting."""

    def seconds(threads):
        start = time.process_time()
        result = register(case.fixed, case.moving, preset="paper", device=CpuDevice(threads))
        return np.array([threads * result.report.stage_seconds["bspline"], time.process_time() - start])

    work = f"{LARGE}, paper, scaling from 1 to {device.threads} threads"
    for by, share in zip(("MedKernels", "ceiling"), seconds(1) / seconds(device.threads), strict=True):
        yield Row(work, 100 * share, "%", by)


def elastix_ms(case, threads):
    import itk

    def image(volume):
        result = itk.image_from_array(volume.array.astype(np.float32))
        result.SetSpacing(volume.spacing.tolist())
        result.SetOrigin(volume.origin.tolist())
        return result

    settings = itk.ParameterObject.New()
    for stage in "rigid", "bspline":
        values = settings.GetDefaultParameterMap(stage, 4, 16.0)
        values["MaximumNumberOfIterations"], values["NumberOfSpatialSamples"] = ["500"], ["2048"]
        values["Metric"], values["Registration"] = ["AdvancedMattesMutualInformation"], ["MultiResolutionRegistration"]
        settings.AddParameterMap(values)
    images = image(case.fixed), image(case.moving)
    return host_ms(
        lambda: itk.elastix_registration_method(*images, parameter_object=settings, number_of_threads=threads), 1
    )
