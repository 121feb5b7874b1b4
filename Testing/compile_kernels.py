"""Compile the kernels for real cards, without a GPU: python -m Testing.compile_kernels FOLDER [VERSION]

FOLDER holds the specialised sources that the emulator saves under MEDKERNELS_KERNEL_SOURCES. While it also holds a
file named "growing", more are awaited, so this can run beside the tests.

NVRTC 13 compiles the first source of each file for Turing, its most limited card, and for Blackwell, which has another
compiler. Further sources take the cards in turn. NVRTC 12 compiles the first for Pascal. Code that depends on the
card is compiled for all.
"""

import collections
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import medkernels
from medkernels.device import nvrtc

CARDS = {"13": ["sm_75", "sm_120", "sm_80", "sm_89", "sm_90", "sm_100"], "12": ["sm_60", "sm_70"]}


def targets(release, earlier, text):
    """For a source that follows `earlier` ones of its file."""
    cards = CARDS[release]
    if not earlier:
        return cards if "__CUDA_ARCH__" in text else cards[: 2 if release == "13" else 1]
    return [cards[(earlier + 1) % len(cards)]] if release == "13" else []


def sources(folder):
    seen, is_growing = set(), True
    while is_growing:
        is_growing = (folder / "growing").exists()
        found = set(folder.glob("*.cu")) - seen
        time.sleep(is_growing)  # by then, those found are written whole
        yield from sorted(found)
        seen |= found


def main(folder, version=""):
    if not nvrtc.version().startswith(f"NVRTC {version}"):
        sys.exit(f"{nvrtc.version()} loaded, not {version}")
    release, counts, builds = nvrtc.version().split()[1][:2], collections.Counter(), []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for path in sources(Path(folder)):
            name, text = path.name.split("-", 1)[1], path.read_text()
            for target in targets(release, counts[name], text):
                builds.append(pool.submit(nvrtc.compile_source, text, f"{path.name} for {target}", target))
            counts[name] += 1
    for build in builds:
        build.result()
    if unused := [path.name for path in Path(medkernels.__file__).parent.rglob("*.cu") if path.name not in counts]:
        sys.exit(f"no test runs {', '.join(unused)} on the emulator")
    print(f"{nvrtc.version()} made {len(builds)} builds of {len(counts)} files")


if __name__ == "__main__":
    main(*sys.argv[1:])
