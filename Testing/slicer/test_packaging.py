"""What the CMake project ships. Only the tests of the installed extension need Slicer and its build tree."""

import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from Testing.slicer.application import MODULES, ROOT, needs_slicer, run_in_slicer

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
needs_build_tree = pytest.mark.skipif(not os.environ.get("Slicer_DIR"), reason="Slicer_DIR is not set")  # noqa: SIM112

# Stands in for Slicer's CMake package, and only writes down the files that it is given.
RECORDER = r"""
set(Slicer_USE_FILE "${CMAKE_CURRENT_LIST_DIR}/Nothing.cmake")
set(Slicer_EXTENSION_GENERATE_CONFIG "${Slicer_USE_FILE}")
set(Slicer_EXTENSION_CPACK "${Slicer_USE_FILE}")
function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY "WITH_GENERIC_TESTS" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file IN LISTS MY_SCRIPTS MY_RESOURCES)
    file(APPEND "${CMAKE_BINARY_DIR}/shipped.txt" "${CMAKE_CURRENT_SOURCE_DIR}|${file}\n")
  endforeach()
endfunction()
"""


def cmake(*arguments):
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def needed_files():
    """Each file that the extension needs at run time, and its place in the installed modules' folder."""
    bases = {"medkernels": ROOT} | {name: ROOT / name for name in MODULES}
    return {
        path.resolve(): path.relative_to(base).as_posix()
        for folder, base in bases.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file()
        and path.name not in ("CMakeLists.txt", "py.typed")
        and not any(part == "__pycache__" or part.startswith(".") for part in path.relative_to(ROOT).parts)
    }


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """Each file that the CMake lists hand to Slicer, and its place in the installed modules' folder."""
    folder = tmp_path_factory.mktemp("recorder")
    (folder / "SlicerConfig.cmake").write_text(RECORDER)
    (folder / "Nothing.cmake").touch()
    cmake("-S", ROOT, "-B", folder / "build", f"-DSlicer_DIR={folder}")
    lines = (folder / "build" / "shipped.txt").read_text(encoding="utf-8").splitlines()
    return {Path(base, name).resolve(): name for base, name in (line.split("|") for line in lines)}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The modules' folder, after a build and an install against the build tree that Slicer_DIR names."""
    build, prefix = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("installed")
    cmake("-S", ROOT, "-B", build, "-DCMAKE_BUILD_TYPE=Release")
    cmake("--build", build, "--config", "Release")
    cmake("--install", build, "--config", "Release", "--prefix", prefix)
    (folder,) = prefix.rglob("qt-scripted-modules")
    return folder.resolve()


def test_cmake_lists_every_file(shipped):
    assert shipped == needed_files()


def test_no_two_files_are_installed_to_one_place(shipped):
    # The modules share one folder, and macOS and Windows ignore case.
    counts = Counter(name.lower() for name in shipped.values())
    assert [name for name, count in counts.items() if count > 1] == []


@needs_build_tree
def test_every_file_is_installed_unchanged(installed):
    for source, name in needed_files().items():
        assert (installed / name).read_bytes() == source.read_bytes(), name


@needs_slicer
@needs_build_tree
@pytest.mark.parametrize("name", MODULES)
def test_self_test_passes_when_installed(installed, name):
    output = run_in_slicer("selftest", name, module_paths=[installed])
    assert f"medkernels is in {installed / 'medkernels'}" in output
