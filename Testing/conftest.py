import dataclasses
import gc
import os
from pathlib import Path

import pytest

from medkernels.device import CpuDevice, libcuda, select_device
from medkernels.device.driver import Driver
from Testing.emulator import emulated_device

SMALL_SHARED, SMALL_MEMORY = 48 << 10, 2 << 30


def pytest_addoption(parser):
    parser.addoption("--small-card", action="store_true", help="hold a real GPU to 48 KB a block and 2 GB in all")


def pytest_configure(config):
    gc.set_threshold(20_000)  # as the command does: Numba's and pytest's objects take long to trace
    if config.getoption("--small-card"):
        shrink_the_card()


def shrink_the_card():
    """The driver then refuses a launch that needs more shared memory, since each kernel is allowed only this much."""
    card, allocate, free, sizes = libcuda.find_card(), Driver.allocate, Driver.free, {}
    limits = dataclasses.replace(card.limits, shared_per_block=SMALL_SHARED, total_memory=SMALL_MEMORY)

    def allocate_within(driver, nbytes, pinned):
        if not pinned and nbytes > driver.free_memory():
            raise libcuda.error(2, "cuMemAlloc")
        pointer = allocate(driver, nbytes, pinned)
        sizes[pointer] = 0 if pinned else nbytes
        return pointer

    libcuda.find_card = lambda: dataclasses.replace(card, limits=limits)
    Driver.allocate = allocate_within
    Driver.free = lambda driver, pointer, pinned: (sizes.pop(pointer), free(driver, pointer, pinned))
    Driver.free_memory = lambda driver: SMALL_MEMORY - sum(list(sizes.values()))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (device := select_device()).kind != "cuda":
        pytest.skip(f"needs a GPU: {device.reason}")


def pytest_report_header():
    device = select_device()
    if device.kind == "cuda":
        return f"CUDA path: {device}, with {device.driver.compiler} and {device.limits}"
    return f"CUDA path: the emulator, because {device.reason}"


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
