"""Machines that are not as they should be."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from medkernels import DeviceError, InputError
from medkernels.device import CpuDevice, cache, libcuda, select_device, selection, wheels
from medkernels.device.driver import choose_target
from Testing.emulator import emulated_device
from Testing.emulator.driver import EmulatedDriver

ROOT = Path(__file__).parents[2]


@pytest.fixture
def unprobed(monkeypatch):
    monkeypatch.setattr(selection, "_found", {})


def card(driver_version, capability):
    return libcuda.Card("GPU", driver_version, libcuda.Limits(capability, 1, 1, 1))


def test_without_a_driver_auto_says_why_and_cuda_is_an_error(unprobed, monkeypatch):
    def missing(name):
        raise OSError(name)

    monkeypatch.setattr(libcuda, "_library", libcuda._library.__wrapped__)
    monkeypatch.setattr(ctypes, "CDLL", missing)
    assert str(select_device()).endswith("because no NVIDIA driver is installed")
    assert wheels.gpu_requirements() == []
    with pytest.raises(DeviceError, match="no NVIDIA driver"):
        select_device("cuda")


def test_an_old_driver_is_named(unprobed, monkeypatch):
    monkeypatch.setattr(libcuda, "ask", lambda kind, name: 11040)
    assert "only runs CUDA 11.4: update it" in select_device().reason


def test_an_unknown_device_is_refused():
    with pytest.raises(InputError, match="auto, cuda, cpu"):
        select_device("gpu")


@pytest.mark.parametrize(
    ("driver_version", "capability", "extra"), [(13000, 75, "cuda13"), (12080, 120, "cuda12"), (13000, 61, "cuda12")]
)
def test_wheels_suit_the_driver_and_the_card(driver_version, capability, extra):
    assert wheels.extra_for(card(driver_version, capability)) == extra
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert wheels.REQUIREMENTS[extra] == extras[extra]


@pytest.mark.parametrize(
    ("driver_version", "present", "missing"),
    [
        (13000, {}, ["cuda-bindings>=13,<14", "nvidia-cuda-nvrtc>=13,<14"]),
        (13000, {"nvidia-cuda-nvrtc-cu12": "12.4.127"}, ["cuda-bindings>=12.9,<13"]),
        (13000, {"nvidia-cuda-nvrtc-cu12": "12.8.93", "cuda-bindings": "12.9.4"}, []),
        (13000, {"nvidia-cuda-nvrtc": "13.0.88", "cuda-bindings": "12.9.4"}, ["nvidia-cuda-nvrtc-cu12>=12.1"]),
        (12080, {"nvidia-cuda-nvrtc": "13.0.88"}, ["cuda-bindings>=12.9,<13", "nvidia-cuda-nvrtc-cu12>=12.1"]),
        (12080, {"cuda-bindings": "13.0.3"}, []),
    ],
)
def test_wheels_that_torch_brought_are_completed_and_never_replaced(monkeypatch, driver_version, present, missing):
    monkeypatch.setattr(wheels, "_version", present.get)
    assert wheels.missing_for(card(driver_version, 86)) == missing


class CannotCompile(EmulatedDriver):
    def __init__(self, card):
        super().__init__()
        self.compiler = "a broken one"

    def compile(self, text, name):
        raise DeviceError("Cannot find compiler 'cl.exe'")


def test_a_driver_that_cannot_compile_does_not_hide_one_that_can(unprobed, monkeypatch):
    emulator = emulated_device().driver
    classes = SimpleNamespace(PyCudaDriver=CannotCompile, WheelDriver=lambda card: emulator)
    monkeypatch.delenv("MEDKERNELS_CUDA_DRIVER", raising=False)
    monkeypatch.setattr(libcuda, "find_card", lambda: card(13000, 86))
    for module, _, _ in selection.DRIVERS.values():
        monkeypatch.setitem(sys.modules, f"medkernels.device.{module}", classes)
    assert type(select_device("cuda").driver) is EmulatedDriver
    with pytest.raises(DeviceError, match=r"cl\.exe"):
        selection.open_gpu("pycuda")


def chosen_driver(**environment):
    environment = {name: value for name, value in os.environ.items() if name != "MEDKERNELS_CUDA_DRIVER"} | environment
    script = "from medkernels.device import select_device; print(select_device('cuda').driver.name)"
    return subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=ROOT, text=True).strip()


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("pycuda"), reason="PyCUDA is not installed")
def test_pycuda_is_chosen_where_it_is_installed_unless_it_cannot_compile(tmp_path):
    assert chosen_driver() == "PyCUDA"
    assert chosen_driver(NVCC_CCBIN=str(tmp_path / "no compiler")) == "NVRTC"


def test_a_card_newer_than_the_compiler_gets_ptx():
    assert choose_target(90, [75, 90, 120], "nvcc") == "sm_90"
    assert choose_target(130, [75, 90, 120], "nvcc") == "compute_120"
    with pytest.raises(DeviceError, match="install CUDA 12"):
        choose_target(61, [75, 90], "nvcc 13")


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDKERNELS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_cache_is_rebuilt(cache_folder, damage):
    assert cache.cached("k", "key", lambda: b"first") == b"first"
    assert cache.cached("k", "key", lambda: b"second") == b"first"
    [path] = cache_folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("k", "key", lambda: b"third") == b"third"
    assert cache.cached("k", "other key", lambda: b"fourth") == b"fourth"


def test_a_cache_that_cannot_be_written_only_warns(cache_folder, caplog):
    cache_folder.write_text("a file where the folder should be")
    assert cache.cached("k", "key", lambda: b"code") == b"code"
    assert "set MEDKERNELS_CACHE" in caplog.text


def test_compiling_at_once_leaves_one_whole_file(cache_folder):
    binary, together = os.urandom(1 << 20), threading.Barrier(4)

    def build():
        together.wait()
        return binary

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: cache.cached("k", "key", build), range(4))) == {binary}
    assert len(list(cache_folder.iterdir())) == 1
    assert cache.cached("k", "key", lambda: b"") == binary


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 3, 13, 50, 10_001])
def test_cpu_pieces_cover_the_range_once_and_in_order(threads, count):
    pieces = CpuDevice(threads).run(range, count)
    assert [index for piece in pieces for index in piece] == list(range(count))
    assert all(pieces)


def test_an_error_on_any_cpu_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        CpuDevice(3).run(lambda start, stop: 1 / (start - 7), 12)


def run_script(script, tmp_path):
    (tmp_path / "k.cu").write_text('extern "C" __global__ void k(int* a) { *a = 1; }')
    start = (
        "from pathlib import Path\nfrom medkernels.device import *\ndevice = select_device('cuda')\n"
        f"path = Path({str(tmp_path / 'k.cu')!r})\n"
    )
    return subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True, cwd=ROOT)


@pytest.mark.gpu
def test_the_process_exits_quietly_with_objects_alive_on_several_threads(tmp_path):
    script = """
import threading
kept = []
def work():
    with device.stream() as stream:
        array = stream.zeros(4, "i4")
        graph = stream.record(lambda: stream.launch(stream.module(path)["k"], 1, 1, array))
        graph()
        kept.append((stream, array, graph, stream.event(), stream.pinned(4)))
for _ in range(2):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
work()
"""
    result = run_script(script, tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.gpu
def test_a_lost_context_is_explained_each_time(tmp_path):
    script = """
from medkernels import DeviceError
for attempt in range(2):
    try:
        with device.stream() as stream:
            stream.launch(stream.module(path)["k"], 1, 1, None)
            stream.synchronize()
    except DeviceError as error:
        print(error)
"""
    result = run_script(script, tmp_path)
    assert result.stdout.count("restart the program") == 2
    assert result.returncode == 0


def test_a_cpu_kernel_is_recompiled_when_a_file_that_it_inlines_changes(tmp_path):
    (tmp_path / "kernel.py").write_text(
        "from constants import GAIN\nfrom medkernels.device.jit import jit\n"
        "import gc\nfrom medkernels.device import activity\n@jit\ndef gain():\n    return GAIN\n"
        "print(gain(), activity.compilations(), gc.isenabled() and not activity.compiling())"
    )
    answers = []
    for gain in (1, 1, 20):
        (tmp_path / "constants.py").write_text(f"GAIN = {gain}")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
        answers.append(subprocess.check_output([sys.executable, tmp_path / "kernel.py"], env=environment).split())
    assert answers == [[b"1", b"1", b"True"], [b"1", b"0", b"True"], [b"20", b"1", b"True"]]
