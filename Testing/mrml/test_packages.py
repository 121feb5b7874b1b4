import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import slicer

from medkernels import Cancelled, DeviceError
from medkernels.ui import packages, requirements


def test_the_panels_ask_for_what_the_package_declares():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert set(requirements.CPU_REQUIREMENTS.values()) <= set(project["dependencies"])
    assert requirements.missing_for_cpu() == []


def test_all_that_is_installed_is_pinned_except_what_is_asked_for():
    pins = requirements.pins(["Numba>=0.61"], requirements.installed())
    assert f"numpy==={np.__version__}" in pins
    assert {"scipy", "simpleitk", "numba"} & {pin.split("=")[0] for pin in pins} == {"scipy", "simpleitk"}


def test_a_package_of_the_wrong_version_is_missing_and_would_be_replaced(monkeypatch):
    monkeypatch.setattr(requirements, "_were_met", False)
    wanted = {"numpy": "numpy<1", "cv2": "another-opencv>=4", "absent": "absent>=1"}
    monkeypatch.setattr(requirements, "CPU_REQUIREMENTS", wanted)
    assert requirements.missing_for_cpu() == ["numpy<1", "absent>=1"]
    assert requirements.replaced(requirements.missing_for_cpu()) == {"numpy": np.__version__}


@pytest.fixture
def pip_says(monkeypatch, tmp_path):
    """Stands a script in for pip, behind a launcher as in Slicer. Returns the file that it writes if it ends."""

    def arrange(script):
        (tmp_path / "pip.py").write_text(f"{script}\nopen('ended', 'w').close()")

        def launch(command, useStartupEnvironment):
            assert "--only-binary=:all:" in command
            launcher = [sys.executable, "-c", "import subprocess, sys; exit(subprocess.call(sys.argv[1:]))"]
            arrange.process = subprocess.Popen([*launcher, *command], stdout=subprocess.PIPE, text=True, cwd=tmp_path)
            return arrange.process

        monkeypatch.setattr(slicer.util, "launchConsoleProcess", launch)
        monkeypatch.setattr(packages, "_replaced_in_use", set())
        return tmp_path / "ended"

    return arrange


def test_replacing_a_package_calls_for_a_restart(pip_says, monkeypatch):
    ended = pip_says("")
    packages.install(["numpy<2.4"], lambda fraction, message: None)
    packages.require_no_restart()
    ended.unlink()
    monkeypatch.setattr(requirements, "installed", lambda: {"numpy": "2.3.5" if ended.exists() else "2.4.6"})
    packages.install(["numpy<2.4"], lambda fraction, message: None)
    with pytest.raises(DeviceError, match=r"restart Slicer.*numpy"):
        packages.require_no_restart()


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("WARNING: Retrying (Retry(total=0))\nERROR: No matching distribution", "cannot be reached"),
        (
            "Collecting av\nERROR: No space left on device\nbye",
            "packages could not be installed: No space left on device$",
        ),
    ],
)
def test_a_failed_install_names_its_cause(pip_says, output, cause):
    pip_says(f"print({output!r}); exit(1)")
    with pytest.raises(DeviceError, match=cause):
        packages.install(["av>=14"], lambda fraction, message: None)


@pytest.mark.parametrize(
    ("line", "cancel_at", "is_stopped"),
    [("Downloading", "Downloading", True), ("Downloading", "Looking", True), ("Installing collected", "Inst", False)],
)
def test_cancel_stops_pip_itself_but_lets_writing_end(pip_says, line, cancel_at, is_stopped):
    def cancel(fraction, message):
        if message.startswith(cancel_at):
            raise Cancelled

    ended = pip_says(f"import time; time.sleep(0.15); print({line!r}); time.sleep({20 if is_stopped else 0.4})")
    with pytest.raises(Cancelled):
        packages.install(["av>=14"], cancel)
    pip_says.process.stdout.read()  # until pip has gone too, and not only its launcher
    assert ended.exists() != is_stopped
