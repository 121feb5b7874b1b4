"""Compile every kernel for Turing to Blackwell, without a GPU: python -m Testing.compile_kernels FOLDER

FOLDER holds the specialised sources that the emulator saved under MEDKERNELS_KERNEL_SOURCES while the tests ran.
Each is compiled for Turing, the most limited card, and one of each file for the later generations too.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import medkernels
from medkernels.device import nvrtc

TURING, LATER = "sm_75", ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120"]


def main(folder):
    sources = sorted(Path(folder).iterdir())
    one_of_each = {path.name.split("-", 1)[1]: path for path in sources}
    if unused := [path.name for path in Path(medkernels.__file__).parent.rglob("*.cu") if path.name not in one_of_each]:
        sys.exit(f"no test runs {', '.join(unused)} on the emulator")
    jobs = [(path, TURING) for path in sources] + [(path, target) for path in one_of_each.values() for target in LATER]

    def build(job):
        path, target = job
        nvrtc.compile_source(path.read_text(), f"{path.name} for {target}", target)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, jobs))
    print(f"{nvrtc.version()} compiled {len(sources)} specialisations of {len(one_of_each)} files ({len(jobs)} builds)")


if __name__ == "__main__":
    main(sys.argv[1])
