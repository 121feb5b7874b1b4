"""These tests run on the real MRML of the slicer-core package, without Qt or an application."""

import importlib.util
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path += [str(ROOT / module) for module in ("UncertaintyNC", "NonRigidMIReg", "FetoMosaic")]


class WithoutMrml(pytest.Module):
    def collect(self):
        pytest.skip("the slicer-core package is not installed")


def pytest_pycollect_makemodule(module_path, parent):
    return None if importlib.util.find_spec("slicer_core") else WithoutMrml.from_parent(parent, path=module_path)


@pytest.fixture(autouse=True)
def scene(monkeypatch):
    import slicer

    fresh = slicer.vtkMRMLScene()
    monkeypatch.setattr(slicer, "mrmlScene", fresh, raising=False)
    return fresh
