"""Resolve the panels' first-use install for each Slicer and system, installing nothing: python -m Testing.first_use"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

from medkernels.device import wheels
from medkernels.ui import requirements

# What each release bundles that the requirements could depend on, and the oldest macOS that it runs on.
SLICERS = {
    "5.10": ({"numpy": "2.0.2", "scipy": "1.13.1", "packaging": "25.0", "pillow": "11.2.1"}, 13),
    "5.12": ({"numpy": "2.4.6", "scipy": "1.17.1", "packaging": "26.2", "pillow": "12.2.0"}, 14),
}
LINUX = [f"manylinux_2_{minor}_x86_64" for minor in range(28, 4, -1)] + ["manylinux2014_x86_64", "manylinux2010_x86_64"]
SYSTEMS = {"win32": "AMD64", "linux": "x86_64", "darwin": "x86_64"}


def resolve(release, system, extra):
    """What pip would leave installed, and which of Slicer's own packages that changes."""
    bundled, macos = SLICERS[release]
    wanted = [
        text
        for module, text in requirements.cpu_requirements(system, SYSTEMS[system]).items()
        if module not in bundled or bundled[module] not in Requirement(text).specifier
    ] + wheels.REQUIREMENTS.get(extra, [])
    platforms = {"win32": ["win_amd64"], "linux": LINUX, "darwin": [f"macosx_{macos}_0_x86_64"]}[system]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pins.txt").write_text("\n".join(requirements.pins(wanted, bundled)))
        command = [sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--report=-", "--target", folder]
        command += ["--only-binary=:all:", "--python-version=3.12", *(f"--platform={name}" for name in platforms)]
        # SciPy is asked for too, since it has to go on working beside whichever NumPy results.
        done = subprocess.run([*command, "-c", f"{folder}/pins.txt", "scipy", *wanted], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"Slicer {release} on {system} cannot install {wanted}:\n{done.stderr}")
    found = {item["metadata"]["name"]: item["metadata"]["version"] for item in json.loads(done.stdout)["install"]}
    return found, [name for name in bundled if found.get(name, bundled[name]) != bundled[name]]


def main():
    # Both releases have one Python, and NVIDIA's wheels need nothing that they bundle, so a system tries each once.
    cases = [(release, "darwin", "cpu") for release in SLICERS]
    for system, extras in ("win32", list(wheels.REQUIREMENTS)), ("linux", list(wheels.REQUIREMENTS)[::-1]):
        cases += [(release, system, extra) for release, extra in zip(SLICERS, extras, strict=True)]
    with ThreadPoolExecutor(4) as pool:
        for case, (found, changed) in zip(cases, pool.map(lambda case: resolve(*case), cases), strict=True):
            print(*case, f"resolves to Numba {found['numba']} and NumPy {found['numpy']}")
            if changed != ["numpy"] * (case[:2] == ("5.12", "darwin")):
                sys.exit(f"that changes Slicer's own {changed}")


if __name__ == "__main__":
    main()
