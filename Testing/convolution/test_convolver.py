"""Resident inputs, regions, slabs, arrays on the GPU, cancelling, threads and leaks."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from medkernels import Cancelled, InputError, Volume, normalized_convolution
from medkernels.convolution import Convolver
from medkernels.convolution.cpu import backend as cpu_backend
from medkernels.device import CpuDevice, DeviceArray, Stream
from Testing.convolution.reference import every_output, noisy_samples, positions_mm, random_direction

SIGNAL, CERTAINTY = noisy_samples((23, 21, 38))
OPTIONS = {"outputs": every_output(1), "radius": 3}


def assert_same(result, expected, region=np.s_[:], **tolerance):
    assert list(result.outputs) == list(expected.outputs)
    for name, volume in result.outputs.items():
        np.testing.assert_allclose(
            volume.array, expected[name].array[region], equal_nan=False, **{"rtol": 0} | tolerance
        )


def test_only_the_outputs_asked_for_come_back(cpu):
    result = normalized_convolution(SIGNAL, outputs="magnitude", device=cpu)
    assert list(result.outputs) == ["magnitude"]
    assert result.device is cpu
    with pytest.raises(AttributeError, match="add it to `outputs`"):
        _ = result.value


def test_runs_on_resident_inputs_equal_single_calls(device):
    with Convolver(SIGNAL, CERTAINTY, device=device) as convolver:
        for change in ({"sigma": 1}, {"fill": True}, {"fill": True, "slice_by_slice": True}, {"method": "plain"}, {}):
            expected = normalized_convolution(SIGNAL, CERTAINTY, device=device, **OPTIONS, **change)
            assert_same(convolver.run(**OPTIONS, **change), expected)
    with pytest.raises(InputError, match="closed"):
        convolver.run()


def test_later_runs_upload_nothing(cuda, monkeypatch):
    with Convolver(SIGNAL, CERTAINTY, device=cuda) as convolver:
        monkeypatch.setattr(Stream, "upload", lambda *arguments: pytest.fail("uploaded again"))
        assert convolver.run(**OPTIONS).value.shape == SIGNAL.shape


@pytest.mark.parametrize("region", [np.s_[5:6], np.s_[:, -1:], np.s_[:, :, 7:8], np.s_[2:19, 3:20, 1:37]])
@pytest.mark.parametrize(
    "options",
    [OPTIONS, OPTIONS | {"slice_by_slice": True}, OPTIONS | {"fill": True, "keep_trusted": True},
     {"outputs": every_output(1), "applicability": np.arange(35).reshape(5, 7)}],
)  # fmt: skip
def test_region_is_that_part_of_the_whole(device, region, options):
    image = Volume(SIGNAL, (1, 2, 1.5), (4, 5, 6), random_direction(np.random.default_rng(0)))
    with Convolver(image, CERTAINTY, device=device) as convolver:
        part = convolver.run(region=region, **options)
        assert_same(part, convolver.run(**options), region, atol=1e-3)
    np.testing.assert_allclose(positions_mm(part.value), positions_mm(image)[region], atol=1e-9)


@pytest.mark.parametrize("region", [3, np.s_[::2], np.s_[40:], np.s_[:, :, :, :], np.s_[0.5:2]])
def test_bad_region_is_an_error(cpu, region):
    with pytest.raises(InputError, match="region"):
        Convolver(SIGNAL, device=cpu).run(region=region)


def test_direct_sums_give_the_same_bits_in_many_launches(cuda, monkeypatch):
    samples, window = noisy_samples((5, 21, 38)), np.random.default_rng(0).random((3, 5, 7))
    options = {"applicability": window, "order": 2, "outputs": every_output(2), "device": cuda}
    whole = normalized_convolution(*samples, **options)
    monkeypatch.setattr("medkernels.convolution.cuda.direct.OPERATIONS_A_LAUNCH", 100)
    monkeypatch.setattr("medkernels.device.stream.PART_MS", 1e-9)
    assert_same(normalized_convolution(*samples, **options), whole)


def test_cpu_result_depends_on_neither_blocks_nor_threads(monkeypatch):
    whole = normalized_convolution(SIGNAL, CERTAINTY, device=CpuDevice(1), **OPTIONS)
    monkeypatch.setattr(cpu_backend, "BLOCK_SHAPE", (4, 8, 16))
    one, three = (normalized_convolution(SIGNAL, CERTAINTY, device=CpuDevice(n), **OPTIONS) for n in (1, 3))
    assert_same(one, whole, atol=1e-3)
    assert_same(three, one)


@pytest.mark.parametrize(
    "options",
    [OPTIONS, OPTIONS | {"slice_by_slice": True}, OPTIONS | {"keep_trusted": True}, OPTIONS | {"fill": True},
     {"outputs": every_output(2), "order": 2, "radius": 3},
     {"outputs": every_output(2), "order": 2, "applicability": np.arange(105).reshape(3, 5, 7)}],
)  # fmt: skip
def test_volume_larger_than_gpu_memory_goes_through_in_slabs(cuda, monkeypatch, options):
    signal, certainty = noisy_samples((100, 8, 32))
    whole = normalized_convolution(signal, certainty, device=cuda, **options)
    free, streams = 3 * signal.nbytes, set()
    monkeypatch.setattr(Stream, "free_memory", lambda stream: streams.add(stream) or free)
    in_slabs = normalized_convolution(signal, certainty, device=cuda, **options)
    assert_same(in_slabs, whole, atol=1e-3 if "fill" in options else 0)
    assert streams.pop().peak_bytes < free


def test_arrays_on_the_gpu_stay_there(cuda, monkeypatch):
    expected = normalized_convolution(SIGNAL, CERTAINTY, device=cuda, **OPTIONS)
    with cuda.stream() as stream:
        signal, certainty = stream.upload(SIGNAL), stream.upload(CERTAINTY)
        with monkeypatch.context() as patch:
            patch.setattr(Stream, "upload", lambda *arguments: pytest.fail("went through the host"))
            patch.setattr(Stream, "copy", lambda *arguments: pytest.fail("was copied"))
            result = normalized_convolution(signal, certainty, device=cuda, **OPTIONS)
        for name, volume in result.outputs.items():
            assert isinstance(volume.array, DeviceArray)
            np.testing.assert_array_equal(stream.download(volume.array), expected[name].array)
        assert_same(Convolver(signal, CERTAINTY, device=cuda).run(on_device=False, **OPTIONS), expected)
        with pytest.raises(InputError, match="on the GPU cannot be filtered on the CPU"):
            normalized_convolution(signal, device="cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_cupy_and_torch_arrays_go_in_and_out(cuda, library):
    module = pytest.importorskip(library)
    to_gpu = module.asarray if library == "cupy" else lambda array: module.as_tensor(array, device="cuda")
    result = normalized_convolution(to_gpu(SIGNAL), to_gpu(CERTAINTY), **OPTIONS)
    gradient = to_gpu(result.gradient.array)
    assert gradient.__cuda_array_interface__["data"][0] == result.gradient.array.pointer
    assert gradient.tolist() == normalized_convolution(SIGNAL, CERTAINTY, **OPTIONS).gradient.array.tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("slice_by_slice", [False, True])
def test_indices_hold_past_2_to_the_31_voxels(cuda, slice_by_slice):
    if cuda.limits.total_memory < 24 << 30:
        pytest.skip("needs 24 GB of GPU memory")
    tail = np.random.default_rng(0).integers(0, 255, (8, 2048, 2048), np.uint8)
    options = {"radius": 2, "slice_by_slice": slice_by_slice, "device": cuda}
    with cuda.stream() as stream:
        image = stream.zeros((520, 2048, 2048), np.uint8)
        stream.upload(tail, out=image[-8:])
        stream.synchronize()
        found = stream.download(normalized_convolution(image, **options).value.array[-4:])
    np.testing.assert_allclose(found, normalized_convolution(tail, **options).value.array[-4:], atol=1e-3)
    del image
    cuda.release_memory()


@pytest.mark.parametrize("fill", [False, True])
def test_progress_rises_and_cancelling_leaves_the_convolver_usable(device, fill):
    def cancel(fraction, message):
        raise Cancelled

    fractions = []
    with Convolver(SIGNAL, CERTAINTY, device=device) as convolver:
        with pytest.raises(Cancelled):
            convolver.run(progress=cancel, fill=fill, **OPTIONS)
        result = convolver.run(progress=lambda fraction, message: fractions.append(fraction), fill=fill, **OPTIONS)
    assert_same(result, normalized_convolution(SIGNAL, CERTAINTY, device=device, fill=fill, **OPTIONS))
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)


def test_threads_get_the_results_of_one_thread(device):
    shared = Convolver(SIGNAL, CERTAINTY, device=device)

    def work(k):
        if k % 2:
            return shared.run(sigma=1 + k / 8, **OPTIONS)
        return normalized_convolution(SIGNAL, CERTAINTY, sigma=1 + k / 8, device=device, **OPTIONS)

    with ThreadPoolExecutor(4) as pool:
        for k, result in enumerate(list(pool.map(work, range(8)))):
            assert_same(result, work(k))


def test_200_runs_repeat_exactly_and_leak_nothing(device):
    signal, certainty = noisy_samples((2, 9, 12))

    def run():
        return normalized_convolution(signal, certainty, device=device, slice_by_slice=True, **OPTIONS).gradient.array

    def held():
        gc.collect()
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        return len(gc.get_objects()), len(arrays.traces), device.idle_bytes if device.kind == "cuda" else 0

    first = run()
    assert all(np.array_equal(run(), first) for _ in range(150))
    tracemalloc.start()
    try:
        run()
        before = held()
        assert all(np.array_equal(run(), first) for _ in range(50))
        after = held()
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 25
    assert after[1:] == before[1:]
