"""Imports point one way, and the engines have one shape. The source is read, not run."""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ENGINES = {"convolution", "registration", "mosaic"}
# What each folder may import of the others. Every one may import the single files beside them.
MAY_IMPORT = {
    "device": set(),
    "warp": {"device"},
    **{engine: {"warp", "device"} for engine in ENGINES},
    "workflows": {"registration", "warp", "device"},
    "io": {"warp", "device", *ENGINES},
    "cli": {"io", "workflows", "warp", "device", *ENGINES},
    "mrml": {"workflows", "warp", "device", *ENGINES},
    "ui": {"mrml", "workflows", "warp", "device", *ENGINES},
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "medkernels").rglob("*.py")
}


def imported(path):
    """Every module that a file names, also inside functions and for annotations."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            whole = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in MODULES else node.module for name in whole}
    return names


IMPORTS = {name: imported(path) for name, path in MODULES.items()}


def part(module, depth):
    return [*module.split("."), "", ""][depth]


def edges():
    return [(source, target) for source, targets in IMPORTS.items() for target in targets if target in MODULES]


def test_there_is_no_import_circle():
    graph = {name: targets & MODULES.keys() - {name} for name, targets in IMPORTS.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_imports_point_down_the_layers():
    assert {path.parent.name for path in ROOT.glob("medkernels/*/__init__.py")} == MAY_IMPORT.keys()
    wrong = [
        (source, target)
        for source, target in edges()
        if part(target, 1) in MAY_IMPORT.keys() - {part(source, 1), *MAY_IMPORT.get(part(source, 1), ())}
        and source not in ("medkernels", "medkernels.__main__")
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("library", "folders"), [("qt", {"ui"}), ("ctk", {"ui"}), ("slicer", {"ui", "mrml"}), ("vtk", {"ui", "mrml"})]
)
def test_only_the_bridge_knows_slicer(library, folders):
    assert {part(name, 1) for name, targets in IMPORTS.items() if library in {part(t, 0) for t in targets}} <= folders


@pytest.mark.parametrize("engine", sorted(ENGINES))
def test_an_engine_reaches_its_devices_through_one_file(engine):
    folder = ROOT / "medkernels" / engine
    assert all((folder / name).exists() for name in ("backend.py", "cpu/backend.py", "cuda/backend.py"))
    assert {path.parent for path in folder.rglob("*.cu*") if path.suffix in (".cu", ".cuh")} == {folder / "cuda"}
    crossing = {
        source
        for source, target in edges()
        if part(target, 1) == engine
        and part(target, 2) in {"cpu", "cuda"} - {part(source, 2)}
        and part(source, 2) != "cuda"  # which hands the CPU what does not fit the card
    }
    assert crossing == {f"medkernels.{engine}.devices"}
