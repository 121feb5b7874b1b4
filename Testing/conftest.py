import os
from pathlib import Path

import pytest

from medkernels.device import CpuDevice, select_device
from Testing.emulator import emulated_device


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (device := select_device()).kind != "cuda":
        pytest.skip(f"needs a GPU: {device.reason}")


def pytest_report_header():
    device = select_device()
    return f"CUDA path: {device if device.kind == 'cuda' else 'the emulator, because ' + device.reason}"


@pytest.fixture(scope="session")
def cpu():
    return CpuDevice()


@pytest.fixture(scope="session")
def cuda():
    """The real GPU where there is one, and the emulator elsewhere."""
    device = select_device()
    return device if device.kind == "cuda" else emulated_device()


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def data():
    """The folder of reference data, which is not part of the project."""
    if not os.environ.get("MEDKERNELS_DATA"):
        pytest.skip("MEDKERNELS_DATA is not set")
    return Path(os.environ["MEDKERNELS_DATA"])
