"""Normalized convolution of a 512x512 CT phantom with 30% missing, and its presets, beside their peers."""

import functools
import importlib.util
import itertools

import numpy as np

from medkernels import Volume, normalized_convolution
from medkernels.convolution import ConvolutionParameters, Convolver
from medkernels.convolution.cuda.backend import CudaBackend, filter_for
from medkernels.convolution.cuda.slab import Slab
from medkernels.convolution.phantom import make_phantom
from medkernels.convolution.plan import Grid, make_plan
from Testing.benchmarks.timing import Row, device_ms, host_ms
from Testing.convolution import damage

SIDE, SIGMA, RADIUS = 512, 2**0.5, 5
WINDOW = {"sigma": SIGMA, "radius": RADIUS}
OUTPUTS = "value", "gradient"
WORKLOADS = {
    "slice by slice, 11x11, 3 bases": {"order": 1, "slice_by_slice": True},
    "slice by slice, 11x11, 6 bases": {"order": 2, "slice_by_slice": True},
    "3D, 11x11x11, 4 bases": {"order": 1},
    "3D, 11x11x11, 10 bases": {"order": 2},
}


def run(device, data):
    phantom = make_phantom((SIDE, SIDE, 20))
    image, certainty = phantom.image.array, phantom.certainty.array
    if device.kind == "cuda":
        yield from on_gpu(device, np.tile(image, (5, 1, 1)), np.tile(certainty, (5, 1, 1)))
    else:
        yield from on_cpu(device, image, certainty)
    yield from presets(device, np.tile(phantom.truth.array, (5 if device.kind == "cuda" else 1, 1, 1)))
    for name in damage.BOUNDS if data else ():
        yield Row(f"{name}, untuned", damage.error(damage.case(data, name), device), "RMS error")


def presets(device, image):
    random = np.random.default_rng(0)
    noisy = image + random.normal(0, 20, image.shape).astype(np.float32)
    known, painted = random.random(image.shape) > 0.5, np.ones(image.shape, bool)
    painted[5:15, 200:230, 200:260] = False
    spiked = np.where(random.random(image.shape) < 0.1, np.float32(2000), noisy)
    works = {
        "repair, half missing": ("repair", noisy, known),
        "repair, one hole of 60x30x10": ("repair", noisy, painted),
        "denoise": ("denoise", noisy, None),
        "denoise, 10% impulses": ("denoise", spiked, None),
    }
    for work, (preset, *arrays) in works.items():
        call = functools.partial(normalized_convolution, *arrays, preset=preset, device=device)
        yield Row(f"{work}, {len(image)} slices, host to host", host_ms(call, 5 if device.kind == "cuda" else 1))
    if device.kind == "cpu" and importlib.util.find_spec("skimage"):
        from skimage import restoration

        peers = {
            "repair, half missing": lambda: restoration.inpaint_biharmonic(noisy[0], ~known[0]),
            "denoise": lambda: restoration.denoise_nl_means(noisy[0], 5, 5, 20.0, preserve_range=True),
        }
        for work, peer in peers.items():
            work, note = f"{work}, {len(image)} slices, host to host", "in 2D, which is its fastest; from one slice"
            yield Row(work, len(image) * host_ms(peer, 3), by="scikit-image", note=note)


def on_gpu(device, image, certainty):
    stream = device.stream()
    with stream:
        resident = stream.upload(image), stream.upload(certainty)
        copy = functools.partial(stream.copy, stream.empty(image.shape), resident[0])
        # Two floats a voxel in and four out, where a copy moves two.
        floor = 3 * device_ms(stream, stream.record(copy))
    convolver = Convolver(*resident, device=device)
    for work, options in WORKLOADS.items():
        call = {"outputs": OUTPUTS, "parameters": ConvolutionParameters(**WINDOW, **options)}
        work = f"{work}, {len(image)} slices, resident"
        yield Row(work, kernels_ms(device, resident, WINDOW | options), note="kernels; value and gradient")
        yield Row(work, host_ms(functools.partial(convolver.run, **call), 21, 3), note="the whole Convolver.run")
        once = functools.partial(normalized_convolution, *resident, device=device, **call)
        yield Row(work, host_ms(once, 21, 3), note="the whole normalized_convolution")
        yield Row(work, floor, by="floor", note="inputs and outputs at the speed of a copy")
        if options == {"order": 1} and importlib.util.find_spec("cupy"):
            yield Row(work, cupy_ms(image, certainty), by="CuPy", note="moments only")

    for shape, order in (((11, 11), 1), ((11, 11), 2), ((7, 7, 7), 1)):
        new_window = functools.partial(np.random.default_rng(0).uniform, 0.1, 1, shape)
        window, direct = new_window(), functools.partial(convolver.run, outputs=OUTPUTS, order=order)
        work = f"any applicability, {'x'.join(map(str, shape))}, order {order}, {len(image)} slices, resident"
        yield Row(work, kernels_ms(device, resident, {"order": order}, window), note="kernels; value and gradient")
        yield Row(work, host_ms(functools.partial(direct, applicability=window), 15), note="the whole Convolver.run")
        anew = host_ms(lambda direct=direct, new_window=new_window: direct(applicability=new_window()), 15)
        yield Row(work, anew, note="the same with a new window each time, whose table is built and sent")
    thick = {"sigma": (8 / 3, 8 / 3, 1)}
    work = f"3D, 17x17x7, 4 bases, {len(image)} slices, resident"
    yield Row(work, kernels_ms(device, resident, thick), note="kernels; the shape of window that thick slices give")
    filling = functools.partial(normalized_convolution, *resident, fill=True, device=device, **WINDOW)
    yield Row(f"3D, 4 bases, filling holes, {len(image)} slices, resident", host_ms(filling))

    work = f"3D gradient magnitude, {len(image)} slices, host to host"
    magnitude = functools.partial(normalized_convolution, outputs="magnitude", device=device, **WINDOW)
    yield Row(work, host_ms(lambda: magnitude(image, certainty), 11, 2), note="float32 image and certainty")
    stored = image.astype(np.int16), certainty.astype(np.uint8)
    yield Row(work, host_ms(lambda: magnitude(*stored), 11, 2), note="int16 image, uint8 mask")
    if importlib.util.find_spec("cupy"):
        import cupy

        copies = host_ms(lambda: (cupy.asarray(certainty), cupy.asarray(image).get()))
        yield Row(work, copies, by="CuPy", note="the float32 copies alone")


def kernels_ms(device, resident, options, applicability=None):
    samples, shape = CudaBackend(device).survey(*resident), resident[0].shape
    plan = make_plan(Grid.of(Volume(resident[0])), ConvolutionParameters(**options), OUTPUTS, applicability)
    box = tuple(map(range, shape))
    with device.stream() as stream:
        outputs = {name: stream.empty((*shape, count)) for name, count in plan.components.items()}
        slab = Slab(samples, box, outputs, stream.zeros(1, np.int32))
        enqueue = functools.partial(filter_for(stream, plan, samples, box).enqueue, slab)
        enqueue()
        return device_ms(stream, stream.record(enqueue))


def cupy_ms(image, certainty):
    import cupy
    from cupyx.scipy import ndimage

    arrays = cupy.asarray(image), cupy.asarray(certainty)
    return host_ms(lambda: (linear_moments(cupy, ndimage, *arrays), cupy.cuda.Device().synchronize()))


def on_cpu(device, image, certainty):
    call = functools.partial(normalized_convolution, image, certainty, device=device, **WINDOW)
    work = f"3D, 11x11x11, 1 basis, {len(image)} slices"
    yield Row(work, host_ms(lambda: call(order=0)))
    if importlib.util.find_spec("diplib"):
        import diplib

        diplib.SetNumberOfThreads(device.threads)
        peer = host_ms(
            lambda: diplib.NormalizedConvolution(image, certainty, [SIGMA], truncation=RADIUS / SIGMA - 0.01)
        )
        yield Row(work, peer, by="DIPlib")
    for work, options in WORKLOADS.items():
        work = f"{work}, {len(image)} slices"
        yield Row(work, host_ms(functools.partial(call, outputs=OUTPUTS, **options), 5), note="value and gradient")
        if options == {"order": 1}:
            yield Row(work, host_ms(lambda: scipy_fit(image, certainty), 1, 0), by="SciPy")

    convolver = Convolver(np.tile(image, (5, 1, 1)), np.tile(certainty, (5, 1, 1)), device=device)
    planes = np.s_[50:51], np.s_[:, 256:257], np.s_[:, :, 256:257]
    preview = host_ms(lambda: [convolver.run(region=plane, **WINDOW) for plane in planes])
    yield Row(f"3D, 4 bases, three planes of {5 * len(image)} slices", preview, note="a preview's value")


def linear_moments(xp, ndimage, image, certainty):
    """The moments of r and r s that a linear fit needs, by their powers of z, y and x, sharing partial sums."""
    offsets = xp.arange(-RADIUS, RADIUS + 1, dtype="f4")
    weights = [xp.exp(-(offsets**2) / (2 * SIGMA**2)) * offsets**power for power in range(3)]
    fields = []
    for field, degree in ((certainty, 2), (certainty * image, 1)):
        moments = {(): field}
        for axis in range(3):
            moments = {
                (*powers, power): ndimage.correlate1d(partial, weights[power], axis, mode="constant")
                for powers, partial in moments.items()
                for power in range(degree - sum(powers) + 1)
            }
        fields.append(moments)
    return fields


def scipy_fit(image, certainty):
    from scipy import ndimage

    of_certainty, of_signal = linear_moments(np, ndimage, image, certainty)
    basis = np.vstack([np.zeros(3, int), np.eye(3, dtype=int)])
    normal = np.stack([of_certainty[tuple(a + b)] for a, b in itertools.product(basis, basis)], axis=-1)
    normal[..., ::5] += 1e-6  # numpy.linalg.solve refuses the whole volume if one voxel is singular
    projections = np.stack([of_signal[tuple(powers)] for powers in basis], axis=-1)
    return np.linalg.solve(normal.reshape(-1, 4, 4), projections.reshape(-1, 4, 1))
