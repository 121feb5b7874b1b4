import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import slicer

from medkernels import Cancelled, DeviceError
from medkernels.ui import packages


def test_the_panels_ask_for_what_the_package_declares():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert set(packages.CPU_REQUIREMENTS.values()) <= set(project["dependencies"])
    assert packages.missing_for_cpu() == []


def test_all_that_is_installed_is_pinned_except_what_is_asked_for():
    pins = packages.pinned(["Numba>=0.61"])
    assert f"numpy==={np.__version__}" in pins
    assert {"scipy", "simpleitk", "numba"} & {pin.split("=")[0] for pin in pins} == {"scipy", "simpleitk"}


@pytest.fixture
def pip_says(monkeypatch):
    """Stands a script in for pip, and returns the list that its process will be put in."""

    def arrange(script):
        processes = []

        def launch(command, useStartupEnvironment):
            assert "--only-binary=:all:" in command
            processes.append(subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE, text=True))
            return processes[0]

        monkeypatch.setattr(slicer.util, "launchConsoleProcess", launch)
        return processes

    return arrange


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
    ("line", "seconds", "is_stopped"), [("Downloading", 60, True), ("Installing collected", 1, False)]
)
def test_cancel_stops_a_download_but_lets_writing_end(pip_says, line, seconds, is_stopped):
    def cancel(fraction, message):
        if message == line:
            raise Cancelled

    processes = pip_says(f"import time; print({line!r}); time.sleep({seconds})")
    with pytest.raises(Cancelled):
        packages.install(["av>=14"], cancel)
    assert (processes[0].returncode != 0) == is_stopped
