"""The same behaviour on the emulator and, through either driver, on a real GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from medkernels import DeviceError, InputError
from medkernels.device import CudaDevice, activity, staging
from medkernels.device.stream import PART_MS
from medkernels.device.structs import Struct

PROBES = Path(__file__).with_name("probes.cu")
SETTINGS = Struct("Settings", weights=("float", 3), offset="double", count="int")
NESTED = Struct("Nested", flag="int", corners=("float4", 2), settings=(SETTINGS, 2), total="double*")


@pytest.fixture
def stream(cuda):
    with cuda.stream() as stream:
        yield stream


@pytest.fixture
def kernels(stream):
    return stream.module(PROBES, NESTED, SHIFT=0.5)


def test_arguments_take_the_types_in_the_source(stream, kernels):
    values = np.arange(300, dtype=np.float32)
    output = stream.empty(300, np.float64)
    settings = SETTINGS(weights=[1, 2, 4], offset=0.25, count=3)
    stream.launch(kernels["mix"], 3, 128, stream.upload(values), np.int64(300), 2, settings, 1 << 40, None, output)
    expected = 2.0 * values * np.resize([1.0, 2, 4], 300) + 0.25 + (1 << 40) + 0.5
    np.testing.assert_array_equal(stream.download(output), expected)


def test_host_and_kernel_agree_on_a_struct_with_padding_and_parts(stream, kernels):
    total = stream.zeros(1, np.float64)
    parts = [SETTINGS(weights=0, offset=0, count=0), SETTINGS(weights=[0, 0, 20], offset=300, count=4000)]
    nested = NESTED(flag=1, corners=[[0, 0, 0], [0, 0, 50000]], settings=parts, total=total.pointer)
    stream.launch(kernels["add_fields"], 1, 1, nested)
    assert stream.download(total)[0] == 54321
    with pytest.raises(TypeError, match="has the fields"):
        SETTINGS(weights=0, offset=0)


def test_wrong_arguments_are_refused_before_the_launch(stream, kernels):
    values = stream.zeros(4, np.int32)
    for args in [(values,), (values, 1.5), (values, 1 << 31), (np.zeros(4, np.int32), 4)]:
        with pytest.raises(TypeError):
            stream.launch(kernels["reverse"], 1, 32, *args)


def test_block_sums_and_atomics(stream, kernels):
    values = np.random.default_rng(0).integers(-1000, 1000, (5, 96), dtype=np.int32)
    sums, maxima, total = stream.empty(5, np.int32), stream.pinned(5, np.int32), stream.zeros(1, np.int32)
    stream.launch(kernels["sum_rows"], 5, (16, 6), stream.upload(values), sums, maxima, total)
    np.testing.assert_array_equal(stream.download(sums), values.sum(axis=1))
    np.testing.assert_array_equal(maxima, values.max(axis=1))
    assert stream.download(total)[0] == values.sum()


def test_warp_operations(stream, kernels):
    output = stream.empty((5, 32), np.uint32)
    stream.launch(kernels["lanes"], 1, 32, output)
    lane = np.arange(32)
    expected = [
        np.full(32, sum(1 << i for i in range(0, 32, 3))),
        np.where(lane % 8 >= 3, lane - 3, lane),
        np.where(lane % 16 < 13, lane + 3, lane),
        np.where(lane < 16, 2, 20),
        23 + np.rint(np.sqrt(lane)),
    ]
    np.testing.assert_array_equal(stream.download(output), expected)


def test_a_kernel_may_use_all_the_shared_memory_and_no_more(stream, kernels):
    limit = stream.device.limits.shared_per_block
    values = stream.upload(np.arange(limit // 4, dtype=np.int32))
    stream.launch(kernels["reverse"], 1, 64, values, len(values), shared=limit)
    np.testing.assert_array_equal(stream.download(values), np.arange(len(values))[::-1])
    with pytest.raises(DeviceError, match="shared memory"):
        stream.launch(kernels["reverse"], 1, 64, values, len(values), shared=limit + 4)


@pytest.mark.parametrize(("grid", "parts"), [((7, 5, 3), 1), ((300, 9, 4), 3), ((300, 9, 4), 50), ((1, 70_000, 1), 1)])
def test_a_grid_in_parts_runs_each_block_once(stream, kernels, monkeypatch, grid, parts):
    visits, launch, sizes = stream.zeros(grid[::-1], np.int32), stream.launch, []
    monkeypatch.setattr(stream, "launch", lambda *args, **more: (sizes.append(np.prod(args[1])), launch(*args, **more)))
    stream.launch_in_parts(kernels["count_visits"], grid, 1, *grid[:2], visits, ms=parts * PART_MS)
    assert (stream.download(visits) == 1).all()
    assert max(sizes) <= np.prod(grid) / parts


def test_a_graph_runs_only_when_called_and_keeps_its_arrays(stream, kernels):
    host, result = stream.pinned(8, np.int32), stream.pinned(8, np.int32)
    result[:] = -1

    def enqueue():
        scratch = stream.zeros(8, np.int32)
        stream.copy(scratch[:6], host[:6])
        stream.launch(kernels["reverse"], 1, 32, scratch, 8, shared=32)
        stream.copy(result, scratch)

    graph = stream.record(enqueue)
    bystander = stream.upload(np.full(8, 7, np.int32))
    stream.synchronize()
    assert (result == -1).all()
    for start in (0, 100):
        host[:] = np.arange(start, start + 8)
        graph()
        stream.synchronize()
        assert result.tolist() == [0, 0, *range(start + 5, start - 1, -1)]
    assert (stream.download(bystander) == 7).all()


@pytest.mark.parametrize("nbytes", [0, 1, staging.DIRECT_BYTES + 1, 4 << 20, (12 << 20) + 5])
def test_copies_of_any_size_come_back(stream, nbytes, monkeypatch):
    monkeypatch.setattr(staging, "BUFFER_BYTES", 4 << 20)
    monkeypatch.setattr(staging, "THREAD_BYTES", 1 << 20)
    values = np.frombuffer(np.random.default_rng(nbytes).bytes(nbytes), np.uint8)
    np.testing.assert_array_equal(stream.download(stream.upload(values)), values)


def test_strided_arrays_views_and_fills(stream):
    values = np.arange(120, dtype=np.int16).reshape(4, 5, 6)
    array = stream.upload(values.T)
    stream.fill(array[1:3], -3)
    out = stream.download(array, out=np.empty_like(values).T)
    expected = values.T.copy()
    expected[1:3] = -3
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(
        stream.download(array[-1].reshape(-1).view(np.int32)), expected[-1].ravel().view("i4")
    )


def test_borrowed_arrays_are_not_copied_and_must_be_contiguous(stream):
    array = stream.zeros((4, 6))
    assert stream.borrow(array).pointer == array.pointer

    class Transposed:
        __cuda_array_interface__ = array.__cuda_array_interface__ | {"strides": (4, 16)}

    with pytest.raises(InputError, match="contiguous"):
        stream.borrow(Transposed())


def test_running_out_of_memory_is_a_clear_error_and_the_stream_lives_on(stream):
    with pytest.raises(DeviceError, match="out of memory"):
        stream.empty(2 * stream.device.limits.total_memory, np.uint8)
    assert stream.download(stream.zeros(3)).tolist() == [0, 0, 0]


def test_a_dropped_stream_hands_its_memory_to_the_next(cuda):
    def pointer():
        with cuda.stream() as stream:
            return stream.empty(123_456).pointer

    gc.collect()
    assert pointer() == pointer()
    cuda.release_memory()
    assert cuda.idle_bytes == 0


def test_threads_work_at_once(cuda):
    def job(seed):
        values = np.random.default_rng(seed).integers(0, 1000, 500, dtype=np.int32)
        with cuda.stream() as stream:
            array = stream.upload(values)
            stream.launch(stream.module(PROBES, NESTED, SHIFT=0.5)["reverse"], 1, 64, array, 500, shared=2000)
            return (stream.download(array) == values[::-1]).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(job, range(40)))


def test_a_compile_error_names_the_file_and_line(stream, tmp_path):
    (path := tmp_path / "broken.cu").write_text('#include "common.cuh"\n\nextern "C" __global__ void k(int a) { b; }')
    with pytest.raises(DeviceError, match=r"broken\.cu[(:]3"):
        stream.module(path)["k"]


@pytest.mark.gpu
def test_cupy_arrays_go_in_and_out_without_a_copy(stream, kernels):
    cupy = pytest.importorskip("cupy")
    theirs = cupy.arange(100, dtype=cupy.int32)
    ours = stream.borrow(theirs)
    stream.launch(kernels["reverse"], 1, 32, ours, 100, shared=400)
    again = cupy.asarray(ours)
    assert again.data.ptr == theirs.data.ptr
    assert again.get().tolist() == list(range(99, -1, -1))


def test_modules_compile_side_by_side_and_only_that_counts_as_compiling(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDKERNELS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("medkernels.device.cuda._compilers", lambda pool=ThreadPoolExecutor(2): pool)  # noqa: B008
    (path := tmp_path / "k.cu").write_text('extern "C" __global__ void k(int* a) { *a = VALUE; }')
    compile, both = cuda.driver.compile, threading.Barrier(2, timeout=20)
    monkeypatch.setattr(
        cuda.driver, "compile", lambda *given: (both.wait(), activity.compiling() and compile(*given))[1]
    )
    for compilations in 2, 0:
        before = activity.compilations()
        with CudaDevice(cuda.driver).stream() as stream:
            for value, module in [(value, stream.module(path, VALUE=value)) for value in (3, 4)]:
                stream.launch(module["k"], 1, 1, answer := stream.zeros(1, np.int32))
                assert stream.download(answer)[0] == value
        assert activity.compilations() - before == compilations and not activity.compiling()
