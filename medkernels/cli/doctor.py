"""`medkernels doctor`."""

import argparse
import platform
import re
import shlex
import sys

from medkernels import __version__
from medkernels.cli.console import say
from medkernels.device import CpuDevice, cache, libcuda, select_device, selection, wheels
from medkernels.errors import DeviceError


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
        except DeviceError as error:
            say(f"Driver {driver}: unusable, because {error}")
        else:
            say(f"Driver {driver}: works, with {device.driver.compiler}")
            works = True
    if works:
        return "nothing; the GPU works"
    # If nothing is missing, what is installed does not suit the card and has to be replaced.
    requirements = wheels.missing_for(card) or wheels.REQUIREMENTS[wheels.extra_for(card)]
    return command_line([sys.executable, "-m", "pip", "install", *requirements])


def command_line(words: list[str]) -> str:
    """To paste into this system's shell. Both of Windows's take double quotes, but PowerShell runs no quoted name."""
    if sys.platform != "win32":
        return shlex.join(words)
    line = " ".join(word if re.fullmatch(r"[\w:.\\/-]+", word) else f'"{word}"' for word in words)
    return f"(in PowerShell, type & first) {line}" if line.startswith('"') else line
