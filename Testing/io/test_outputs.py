"""Nothing is lost, and nothing is half written."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from medkernels import InputError, Volume
from medkernels.io import Outputs, read_transform, write_picture, write_poses, write_transform, write_volume
from medkernels.io.transforms import FIELDS

NOISE = np.random.default_rng(0).integers(0, 255, (40, 60, 60), dtype=np.uint8)


def spline():
    transform = sitk.BSplineTransformInitializer(sitk.Image([20] * 3, sitk.sitkUInt8), [12] * 3)
    transform.SetParameters(np.random.default_rng(0).random(transform.GetNumberOfParameters()).tolist())
    return sitk.CompositeTransform([sitk.AffineTransform(3), transform])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_input_is_safe_under_any_of_its_names(tmp_path):
    write_volume(source := tmp_path / "in.mhd", Volume(NOISE))
    (tmp_path / "link.mhd").symlink_to(source)
    (tmp_path / "hard.mhd").hardlink_to(source)
    (tmp_path / "sub").mkdir()
    for name in ["in.mhd", "link.mhd", "hard.mhd", "sub/../in.mhd", "in.raw", "in.nhdr"]:
        with Outputs([source]) as outputs, pytest.raises(InputError, match="overwrite an input"):
            outputs.draft(tmp_path / name)


@pytest.mark.parametrize(("name", "cause"), [("a.png", "two outputs"), ("no/a.png", "does not exist"), ("", "folder")])
def test_bad_paths_are_refused_before_the_work(tmp_path, name, cause):
    with Outputs() as outputs, pytest.raises(InputError, match=cause):
        outputs.draft(tmp_path / "a.png")
        outputs.draft(tmp_path / name)
    assert contents(tmp_path) == {}


def test_an_interrupt_leaves_earlier_outputs_as_they_were(tmp_path):
    (tmp_path / "a.mhd").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), Outputs() as outputs:
        write_volume(outputs.draft(tmp_path / "a.mhd"), Volume(NOISE))
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a.mhd": b"earlier"}


@contextlib.contextmanager
def files_limited_to(nbytes):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("short_by", [1, 30, 20_000])
@pytest.mark.parametrize("suffix", [*FIELDS, ".tif", ".png", ".csv", ".tfm", ".h5"])
def test_a_write_that_runs_out_of_room_fails_and_keeps_the_earlier_file(tmp_path, suffix, short_by):
    writers = {
        ".png": lambda path: write_picture(path, NOISE.reshape(400, -1)),
        ".csv": lambda path: write_poses(path, ["tracked"] * 3000, np.ones((3000, 3, 3))),
        ".tfm": lambda path: write_transform(path, spline()),
        ".h5": lambda path: write_transform(path, spline()),
    }
    write = writers.get(suffix, lambda path: write_volume(path, Volume(NOISE * (NOISE > 99))))
    write(path := tmp_path / f"a{suffix}")
    room = max(map(len, contents(tmp_path).values())) - short_by
    path.write_text("earlier")
    before = contents(tmp_path)
    with pytest.raises(OSError, match="could not be written"), files_limited_to(room):
        write(path)
    assert contents(tmp_path) == before


def test_a_disk_that_fills_while_threads_compress_ends_in_an_error_and_not_a_hang(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDKERNELS_THREADS", "2")
    volume, errors = Volume(np.random.default_rng(0).integers(255, size=(200, 256, 256), dtype=np.uint8)), []

    def write():
        try:
            write_volume(tmp_path / "a.nii.gz", volume)
        except OSError as error:
            errors.append(error)

    with files_limited_to(50_000):
        (thread := threading.Thread(target=write, daemon=True)).start()
        thread.join(60)
    assert "could not be written" in str(errors)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd", ".tfm", ".h5"])
def test_a_file_that_itk_cuts_short_in_silence_is_caught_wherever_it_ends(tmp_path, monkeypatch, suffix):
    """The disk may have room again by the time that it is checked."""
    is_transform = suffix in (".tfm", ".h5")
    real = getattr(sitk, name := "WriteTransform" if is_transform else "WriteImage")

    def cut_short(content, path):
        real(content, path)
        file = sorted(Path(path).parent.iterdir())[-(attempt % 2)]
        os.truncate(file, file.stat().st_size - 1 - int((file.stat().st_size - 1) * (attempt / 15) ** 4))

    write, content = (write_transform, spline()) if is_transform else (write_volume, Volume(0 * NOISE))
    monkeypatch.setattr(sitk, name, cut_short)
    for attempt in range(16):  # noqa: B007
        with pytest.raises(OSError, match="incomplete"):
            write(tmp_path / f"a{suffix}", content)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("suffix", [".h5", ".tfm", ".H5", ".TFM"])
def test_transforms_come_back(tmp_path, suffix):
    write_transform(path := tmp_path / f"é a{suffix}", spline())
    assert read_transform(path).TransformPoint((3, 4, 5)) == spline().TransformPoint((3, 4, 5))


def test_a_draft_has_the_permissions_of_its_target_folder(tmp_path):
    """On Windows, a file keeps the access list that it got from the folder where it was made."""
    (tmp_path / "ordinary").mkdir()
    with Outputs() as outputs:
        assert outputs.draft(tmp_path / "a.nrrd").parent.stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_files_are_told_apart_on_a_share_that_numbers_them_all_zero(tmp_path, monkeypatch):
    def stat(path, stat=Path.stat, **options):
        mode, _, *rest = stat(path, **options)
        return os.stat_result((mode, 0, *rest))

    source, target = tmp_path / "in.nrrd", tmp_path / "out.nrrd"
    source.touch(), target.touch()
    monkeypatch.setattr(Path, "stat", stat)
    with Outputs([source]) as outputs:
        outputs.draft(target)
        with pytest.raises(InputError, match="overwrite an input"):
            outputs.draft(tmp_path / "." / "in.nrrd")


def test_the_drafts_of_a_killed_run_are_cleared_and_those_of_a_live_one_are_not(tmp_path):
    script = "import sys, medkernels.io as io\nwith io.Outputs() as o: o.draft(sys.argv[1]).touch(); input('\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "other.nrrd"], **pipes) as other:
        other.stdout.readline()
        write_picture(tmp_path / "a.png", NOISE[0])
        assert len(list(tmp_path.rglob("other.nrrd"))) == 1
        other.kill()
    # Nothing says whether the run behind an unsigned folder lives, so only its age can.
    for name in ("0" * 12, "1" * 12):
        (tmp_path / f".medkernels-{name}").mkdir()
    os.utime(tmp_path / f".medkernels-{name}", (0, 0))
    write_picture(tmp_path / "a.png", NOISE[0])
    assert sorted(path.name for path in tmp_path.iterdir()) == [".medkernels-" + "0" * 12, "a.png"]
