"""Slicer runs this file, as `inside.py` and then `selftest MODULE`, `page FILE.md` or `timing JOB DEVICE FOLDER`."""

import importlib
import re
import runpy
import sys
import traceback
import unittest
from pathlib import Path

import slicer


def selftest(name):
    """Run a module's self-test."""
    assert hasattr(slicer.modules, name.lower()), f"Slicer did not load {name}"
    module = importlib.import_module(name)
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(getattr(module, f"{name}Test"))
    result = unittest.TextTestRunner(stream=sys.stdout, verbosity=2).run(suite)
    assert result.wasSuccessful(), f"the self-test of {name} failed"
    assert result.testsRun > len(result.skipped), f"the self-test of {name} ran nothing"
    if package := sys.modules.get("medkernels"):
        print(f"medkernels is in {Path(package.__file__).resolve().parent}")


def page(path):
    """Run a page's Python blocks in order, starting from the names that the console has imported."""
    blocks = re.findall(r"^```python\n(.*?)^```", Path(path).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks, f"{path} has no Python block"
    names = {}
    exec("import ctk, qt, slicer, vtk; from slicer.util import *", names)
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{path}, block {number}", "exec"), names)


def timing(job, device, folder):
    """Time a panel for the benchmark. This folder is not on Slicer's path."""
    runpy.run_path(str(Path(sys.argv[0]).with_name("timing.py")))["main"](job, device, Path(folder))


def main(check, *arguments):
    try:
        {"selftest": selftest, "page": page, "timing": timing}[check](*arguments)
    except Exception:
        traceback.print_exc()
        slicer.util.exit(1)
    else:
        print("CHECK PASSED")
        slicer.util.exit(0)


main(*sys.argv[1:])
