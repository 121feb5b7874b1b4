"""Print GPU and CPU times beside their peers: python -m Testing.benchmarks [AREA ...] [--device cuda|cpu]"""

import argparse
import importlib
import os
from pathlib import Path

from medkernels.device import select_device

AREAS = ["transfers", "convolution", "registration", "features", "mosaic", "commands"]
AREAS += ["panels"] * ("SLICER" in os.environ)
NAMED = "accuracy", "steering", "watchdog"


def main():
    parser = argparse.ArgumentParser(prog="python -m Testing.benchmarks", description=__doc__)
    parser.add_argument(
        "areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)} (the default), or of {', '.join(NAMED)}"
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], help="by default the GPU, if there is one, and the CPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.areas) - {*AREAS, *NAMED}:
        parser.error(f"there is no benchmark {unknown.pop()!r}")
    data = Path(os.environ["MEDKERNELS_DATA"]) if os.environ.get("MEDKERNELS_DATA") else None
    for kind in [arguments.device] if arguments.device else dict.fromkeys([select_device().kind, "cpu"]):
        device = select_device(kind)
        for area in arguments.areas or AREAS:
            print(f"\n## {area} on {device}\n\n| Work | By | Result | Note |\n|---|---|---|---|", flush=True)
            for row in importlib.import_module(f"Testing.benchmarks.{area}").run(device, data):
                value = f"{row.value:,.0f}" if abs(row.value) >= 100 else f"{row.value:.3g}"
                print(f"| {row.work} | {row.by} | {value} {row.unit} | {row.note} |", flush=True)


if __name__ == "__main__":
    main()
