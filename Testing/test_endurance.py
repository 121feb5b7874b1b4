"""The three engines together: at once on threads, and many times over."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from medkernels import Mosaicker, normalized_convolution, register
from medkernels.convolution.phantom import make_phantom
from medkernels.device import select_device
from medkernels.mosaic.phantom import phantom_video
from medkernels.registration.phantom import make_pair


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def real_device(request):
    return select_device(request.param)


@pytest.fixture(scope="module")
def jobs(real_device):
    phantom, pair = make_phantom(size=(32, 32, 16)), make_pair(size=(24, 24, 20))
    frames = list(phantom_video(frames=30, size=192, turns=0.7))[:3]

    def convolve():
        return normalized_convolution(phantom.image, phantom.certainty, device=real_device).value.array

    def align():
        options = {"start": "centers", "local_search": False, "levels": 1, "iterations": 3}
        return register(pair.fixed, pair.moving, device=real_device, **options).warped.array

    def stitch():
        mosaicker = Mosaicker(device=real_device)
        for frame in frames:
            mosaicker.add(frame)
        return mosaicker.finish().maps[0].image

    return [(job, job()) for job in (convolve, align, stitch)]


def test_the_engines_at_once_give_the_same_results(jobs):
    with ThreadPoolExecutor(6) as pool:
        for future, expected in [(pool.submit(job), expected) for job, expected in jobs * 4]:
            np.testing.assert_array_equal(future.result(), expected)


def test_runs_in_a_row_repeat_and_leak_nothing(jobs, real_device):
    def held_after(runs):
        for job, expected in jobs * runs:
            assert np.array_equal(job(), expected, equal_nan=True)
        gc.collect()
        return np.array([tracemalloc.get_traced_memory()[0], real_device.used_bytes if on_gpu else 0])

    on_gpu = real_device.kind == "cuda"
    tracemalloc.start()
    try:
        before = held_after(2)
        host, device = held_after(200 if on_gpu else 10) - before
    finally:
        tracemalloc.stop()
    assert device == 0
    assert host < 300_000  # interpreter caches; one leaked array a run would be far more
