"""The modules, loaded from this checkout into the application that SLICER names."""

import pytest

from Testing.slicer.application import MODULES, ROOT, needs_slicer, run_in_slicer

pytestmark = needs_slicer


@pytest.mark.parametrize("name", MODULES)
def test_self_test_passes_with_only_its_own_module_added(name):
    output = run_in_slicer("selftest", name, module_paths=[ROOT / name])
    assert f"medkernels is in {(ROOT / 'medkernels').resolve()}" in output


@pytest.mark.parametrize("name", MODULES)
def test_console_lines_in_the_docs_run_without_a_main_window(name):
    folders = [ROOT / module for module in MODULES]
    run_in_slicer("page", ROOT / "docs" / f"{name}.md", module_paths=folders, main_window=False)
