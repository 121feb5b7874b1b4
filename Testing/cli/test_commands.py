"""What all commands share, the demo and the doctor."""

import argparse
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from medkernels import DeviceError, InputError, Volume, cli
from medkernels.cli import COMMANDS, doctor, filter, main, startup
from medkernels.cli.parser import Parser
from medkernels.device import libcuda, selection
from medkernels.io import read_picture, write_volume


@pytest.fixture
def no_gpu(monkeypatch):
    def missing():
        raise DeviceError("no NVIDIA driver is installed")

    monkeypatch.setattr(selection, "_found", {})
    monkeypatch.setattr(libcuda, "find_card", missing)


def test_the_demo_meets_the_known_truth(command):
    done = command("demo out")
    assert (done.status, done.err) == (0, "")

    def figures(pattern):
        return [float(number) for number in re.search(pattern, done.out).groups()]

    ours, plain = figures(r"RMS error ([\d.]+), against ([\d.]+)")
    before, after = figures(r"from ([\d.]+) to ([\d.]+) mm")
    placed, frames, error = figures(r"(\d+) of (\d+) frames placed, mean error ([\d.]+)")
    assert ours < plain / 2 and after < before / 5 and placed == frames and error < 1.5
    assert all(read_picture(f"out/{name}.png").std() > 10 for name in ("filter", "register", "mosaic"))


@pytest.mark.parametrize("name", COMMANDS)
def test_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"usage: medkernels {name}" in capsys.readouterr().out


def test_without_a_gpu_cuda_is_refused_and_the_doctor_says_why(command, no_gpu):
    assert command("demo out --device cuda").refused("no NVIDIA driver")
    assert "GPU: none, because no NVIDIA driver" in command("doctor").out


def test_the_doctor_names_the_wheels_that_are_missing(command, cuda, monkeypatch):
    monkeypatch.setattr(libcuda, "find_card", lambda: libcuda.Card("Old GPU", 12040, cuda.limits))
    monkeypatch.setattr(selection, "_found", {"pycuda": "PyCUDA is not installed", "nvrtc": "it is not installed"})
    assert "nvidia-cuda-nvrtc-cu12" in command("doctor").out.splitlines()[-1]
    selection._found["nvrtc"] = cuda
    assert command("doctor").out.splitlines()[-1] == "Next: nothing; the GPU works"


def test_a_file_name_cannot_break_the_line(command):
    assert command("filter --value v.nrrd", "a\nb\x1b[31m.nrrd").refused(r"a\nb\x1b[31m.nrrd does not exist")


@pytest.mark.parametrize(
    ("fault", "status", "text"),
    [
        (KeyboardInterrupt, 130, "interrupted"),
        (MemoryError, 1, "out of memory"),
        (ImportError("libitk.so: failed to map segment from shared object"), 1, "out of memory"),
        (RuntimeError("can't start new thread"), 1, "out of memory"),
        (DeviceError("GPU lost"), 1, "GPU lost"),
    ],
)
def test_a_fault_while_writing_keeps_all_earlier_outputs(command, tmp_path, monkeypatch, fault, status, text):
    write_volume("in.nrrd", Volume(np.eye(8)))
    Path("v.nrrd").write_text("earlier")

    def write_once(path, volume):
        if volume.is_vector:
            raise fault
        write_volume(path, volume)

    monkeypatch.setattr(filter, "write_volume", write_once)
    done = command("filter in.nrrd --value v.nrrd --gradient g.nrrd --device cpu")
    assert done.status == status and text in done.err and done.err.count("\n") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.nrrd", "v.nrrd"]
    assert Path("v.nrrd").read_text() == "earlier"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
def test_a_closed_terminal_leaves_no_drafts(tmp_path):
    write_volume(source := tmp_path / "in.nrrd", Volume(np.eye(8)))
    script = (
        "import signal, sys, time, medkernels.cli as cli; signal.signal(signal.SIGHUP, signal.SIG_DFL);"
        "cli.command('filter').read_image = lambda path: [print(flush=True), *map(time.sleep, [0.01] * 999)];"
        "cli.program()"
    )
    line = [sys.executable, "-c", script, "filter", source, "--value", tmp_path / "v.nrrd", "--device", "cpu"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as run:
        run.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 2
        run.send_signal(signal.SIGHUP)
        assert run.wait() == 130
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_keeps_only_the_last_of_a_repeated_flag(name):
    parser = Parser()
    cli.command(name).add_arguments(parser)
    for action in parser._actions:
        if action.option_strings and action.nargs != 0 and not isinstance(action, argparse._AppendAction):
            values = [*map(str, action.choices or ()), "1", "2"][:2]
            with pytest.raises(InputError, match=f"{action.option_strings[0]} is given twice"):
                parser.parse_args(
                    [w for value in values for w in [action.option_strings[0], *[value] * (action.nargs or 1)]]
                )


@pytest.mark.parametrize(
    ("line", "status", "loaded"),
    [
        ("--version", 0, ""),
        ("register in.nii.gz in.nii.gz --warped w.nii.gz --outside 0.5", 2, "nibabel numpy"),
        ("filter in.nii.gz --value v.png", 2, "nibabel numpy"),
    ],
)
def test_a_process_imports_only_what_it_uses_and_ends_with_its_status(tmp_path, line, status, loaded):
    write_volume(tmp_path / "in.nii.gz", Volume(np.eye(8, dtype=np.int16)))
    heavy = "numpy scipy.ndimage numba cv2 SimpleITK av pydicom nibabel tqdm"
    script = (
        f"import os, sys, atexit, medkernels.cli as cli; end = os._exit; sys.argv[1:] = {line.split()}\n"
        f"tell = lambda: print(*sorted(set({heavy.split()}) & set(sys.modules)), flush=True)\n"
        "atexit.register(tell); os._exit = lambda status: (tell(), end(status)); cli.program()"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, loaded)


@pytest.mark.parametrize(("has_bytecode", "may_write"), [(False, False), (False, True), (True, False)])
def test_bytecode_goes_to_the_cache_only_where_python_would_have_none(tmp_path, monkeypatch, has_bytecode, may_write):
    (compiled := tmp_path / "__pycache__" / "numpy.pyc").parent.mkdir()
    if has_bytecode:
        compiled.touch()
    python = SimpleNamespace(pycache_prefix=None, dont_write_bytecode=not may_write, meta_path=[])
    monkeypatch.setattr(startup, "sys", python)
    monkeypatch.setattr(np.__spec__, "cached", str(compiled))
    monkeypatch.setenv("MEDKERNELS_CACHE", str(tmp_path))
    startup.hasten(["apply", "in.nii"])
    expected = (None, not may_write) if has_bytecode or may_write else (str(tmp_path / "bytecode"), False)
    assert (python.pycache_prefix, python.dont_write_bytecode) == expected


@pytest.mark.parametrize(
    ("system", "python", "line"),
    [
        ("linux", "/a b/python", "'/a b/python' -m pip install 'x>=1,<2'"),
        ("win32", r"C:\venv\python.exe", r'C:\venv\python.exe -m pip install "x>=1,<2"'),
        ("win32", r"C:\a b\python.exe", r'(in PowerShell, type & first) "C:\a b\python.exe" -m pip install "x>=1,<2"'),
    ],
)
def test_doctor_quotes_its_advice_for_this_system(monkeypatch, system, python, line):
    monkeypatch.setattr(doctor, "sys", SimpleNamespace(platform=system))
    assert doctor.command_line([python, "-m", "pip", "install", "x>=1,<2"]) == line
