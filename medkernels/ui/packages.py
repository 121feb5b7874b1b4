"""Installs the wheels that MedKernels needs into Slicer's Python, and changes nothing that is already there."""

import importlib
import importlib.metadata
import importlib.util
import queue
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import slicer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from medkernels.errors import DeviceError
from medkernels.progress import Progress

# Keyed by module, since other extensions may have brought one under another name, such as opencv-python.
CPU_REQUIREMENTS = {
    "av": "av>=14",
    "numba": "numba>=0.61",
    "cv2": "opencv-python-headless>=4.10",
    "platformdirs": "platformdirs>=4",
}
POLL_SECONDS = 0.1


def missing_for_cpu() -> list[str]:
    """The requirements without which nothing runs."""
    return [text for module, text in CPU_REQUIREMENTS.items() if importlib.util.find_spec(module) is None]


def missing_for_gpu() -> list[str]:
    """The requirements without which this machine's NVIDIA card, if it has one, stays unused."""
    from medkernels.device.wheels import gpu_requirements

    return [text for text in gpu_requirements() if not _is_met(Requirement(text))]


def names(requirements: list[str]) -> str:
    """The packages' names, for a message."""
    return ", ".join(Requirement(text).name for text in requirements)


def install(requirements: list[str], progress: Progress) -> None:
    """Download and install wheels, on any thread. It can be cancelled until pip starts to write them."""
    from medkernels.device import forget_devices

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        pins = Path(folder) / "constraints.txt"
        pins.write_text("\n".join(pinned(requirements)), encoding="utf-8")
        options = ["--only-binary=:all:", "--constraint", str(pins), "--retries=1", "--disable-pip-version-check"]
        # slicer.packaging would do, but Slicer 5.10 lacks it and it cannot be cancelled.
        command = [sys.executable, "-m", "pip", "install", *options, *requirements]
        process = slicer.util.launchConsoleProcess(command, useStartupEnvironment=False)
        log = _follow(process, progress)
    if process.returncode:
        raise DeviceError(f"the packages could not be installed: {_cause(log)}")
    importlib.invalidate_caches()
    forget_devices()


def pinned(requirements: list[str]) -> list[str]:
    """Constraints that hold each installed package at its version, except those being asked for."""
    wanted = {canonicalize_name(Requirement(text).name) for text in requirements}
    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        # The first on the path is the one in use; an interrupted install leaves some with no name.
        if name := distribution.name:
            versions.setdefault(canonicalize_name(name), distribution.version)
    return [f"{name}==={version}" for name, version in versions.items() if name not in wanted]


def _is_met(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False


def _follow(process: Any, progress: Progress) -> list[str]:
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def read() -> None:
        for line in process.stdout:
            lines.put(line.strip())

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    log = ["Looking for packages"]
    try:
        while reader.is_alive() or not lines.empty():
            reader.join(POLL_SECONDS)
            log += [line for _ in range(lines.qsize()) if (line := lines.get())]
            progress(0.0, log[-1])
    except BaseException:
        # Stopping pip while it writes would leave half a package.
        if not any(line.startswith("Installing collected") for line in log):
            process.terminate()
        raise
    finally:
        process.wait()
    return log


def _cause(log: list[str]) -> str:
    if any("Retrying" in line or "Could not fetch URL" in line for line in log):
        return "the package index cannot be reached. Check the network and try again"
    return next((line.removeprefix("ERROR: ") for line in log if line.startswith("ERROR")), log[-1])
