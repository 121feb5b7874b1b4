"""Show the devices and drivers, and what to do next if the GPU is unusable."""

import argparse
import platform
import shlex
import sys
from pathlib import Path

import numpy as np

from medkernels import __version__
from medkernels.cli.console import say
from medkernels.device import CpuDevice, CudaDevice, cache, libcuda, select_device, selection, wheels
from medkernels.errors import DeviceError

PROBE = Path(selection.__file__).parent / "kernels" / "probe.cu"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(arguments: argparse.Namespace) -> int:
    say(f"MedKernels {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}")
    say(f"Processor: {CpuDevice()}")
    say(f"Kernel cache: {cache.folder()}")
    advice = _examine_gpu()
    say(f"Jobs run on: {select_device()}")
    say(f"Next: {advice}")
    return 0


def _examine_gpu() -> str:
    try:
        card = libcuda.find_card()
    except DeviceError as error:
        say(f"GPU: none, because {error}")
        if sys.platform == "darwin":
            return "nothing; Macs have no CUDA, and the CPU runs every job"
        return "if this machine has an NVIDIA card from 2016 or later, install its current driver; else nothing"
    limits = card.limits
    say(f"GPU: {card.name}, {limits.total_memory / 2**30:.1f} GiB, compute capability {limits.capability / 10}")
    say(f"NVIDIA driver: runs CUDA {libcuda.version_text(card.driver_version)}")
    works = False
    for driver in selection.DRIVERS:
        try:
            device = selection.open_gpu(driver)
            _try_a_kernel(device)
        except DeviceError as error:
            say(f"Driver {driver}: unusable, because {error}")
        else:
            say(f"Driver {driver}: works, with {device.driver.compiler}")
            works = True
    if works:
        return "nothing; the GPU works"
    return shlex.join([sys.executable, "-m", "pip", "install", *wheels.REQUIREMENTS[wheels.extra_for(card)]])


def _try_a_kernel(device: CudaDevice) -> None:
    values = np.arange(64, dtype=np.int32)
    with device.stream() as stream:
        total = stream.zeros(1, np.int32)
        stream.launch(stream.module(PROBE)["sum"], 1, len(values), stream.upload(values), total)
        if stream.download(total)[0] != values.sum():
            raise DeviceError("a test kernel gave a wrong sum")
