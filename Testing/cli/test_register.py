import csv
import dataclasses
import json
import os
import re
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from medkernels import RegistrationParameters, Volume, register
from medkernels.cli import batch
from medkernels.cli import pair as pair_module
from medkernels.cli.summary import Settings
from medkernels.io import read_volume, write_volume
from medkernels.parameters import parameter
from medkernels.registration import Transform
from medkernels.registration.phantom import make_pair

QUICK = "--device cpu --preset rigid --start headers --iterations 5"


@pytest.fixture(scope="module")
def pair():
    return make_pair(size=(40, 40, 32))


@pytest.fixture
def files(pair, tmp_path):
    for name, volume in {"f": pair.fixed, "m": pair.moving, "labels": pair.moving_labels}.items():
        write_volume(tmp_path / f"{name}.nii.gz", volume)
    (tmp_path / "pairs.csv").write_text(
        "subject,fixed,moving,warped\n1,f.nii.gz,m.nii.gz,out/w.nrrd\n2,f.nii.gz,=gone.nii\n3,m.nii.gz,f.nii.gz\n"
    )


@pytest.fixture(scope="module")
def result(pair):
    return register(pair.fixed, pair.moving, device="cpu", model="rigid", start="headers", iterations=5)


@pytest.fixture
def at_once(result, monkeypatch):
    """For tests of the bookkeeping: every pair gets the same result."""
    monkeypatch.setattr("medkernels.cli.pair.register", lambda *images, **options: result)


def summary(name="pairs-summary.csv"):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


def test_every_output_agrees_with_the_transform_in_simpleitk(command, pair, files):
    outputs = "--transform t.h5 --warped w.nrrd --inverse i.h5 --displacement d.nrrd --jacobian j.nrrd --report r.json"
    outputs += " --uncertainty u.nrrd --outside 0"
    done = command(f"register f.nii.gz m.nii.gz --labels labels.nii.gz --warped-labels l.nrrd {outputs} --device cpu")
    assert done.status == 0
    transform, inverse = sitk.ReadTransform("t.h5"), sitk.ReadTransform("i.h5")
    mapped = np.array([transform.TransformPoint(point) for point in pair.fixed_points.tolist()])
    errors = [np.linalg.norm(points - pair.moving_points, axis=1).mean() for points in (pair.fixed_points, mapped)]
    assert errors[1] < errors[0] / 4
    back = np.array([inverse.TransformPoint(point) for point in mapped.tolist()])
    assert np.median(np.linalg.norm(back - pair.fixed_points, axis=1)) < 0.2

    def voxels(image):
        return sitk.GetArrayFromImage(sitk.ReadImage(image) if isinstance(image, str) else image).astype(float)

    fixed = sitk.ReadImage("f.nii.gz")
    warped = voxels(sitk.Resample(sitk.ReadImage("m.nii.gz"), fixed, transform))
    assert np.mean(np.abs(voxels("w.nrrd") - warped) > 1.01) < 1e-3
    labels = sitk.Resample(sitk.ReadImage("labels.nii.gz"), fixed, transform, sitk.sitkNearestNeighbor)
    assert np.mean(voxels("l.nrrd") != voxels(labels)) < 1e-3
    grid = fixed.GetSize(), fixed.GetOrigin(), fixed.GetSpacing(), fixed.GetDirection()
    field = sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *grid)
    np.testing.assert_allclose(voxels("d.nrrd"), voxels(field), atol=0.01)
    report = json.loads(Path("r.json").read_text())
    assert report["metric_after"] > report["metric_before"]
    assert errors[1] / 4 < np.median(voxels("u.nrrd")) < 4 * errors[1]
    assert voxels("j.nrrd").min() == pytest.approx(report["smallest_jacobian"], abs=0.05)


def test_a_warped_ct_lies_in_air_or_in_what_is_asked_for(command):
    flat = make_pair(size=(40, 40))
    write_volume("f.nrrd", flat.fixed)
    write_volume(
        "m.nrrd", Volume(np.pad(flat.moving.array[2:-2, 2:-12], 2) - 1000, flat.moving.spacing, flat.moving.origin)
    )
    for flag, value in ("", -1000), ("--outside -2000", -2000):
        assert command(f"register f.nrrd m.nrrd --warped w.nrrd {QUICK} {flag}").status == 0
        assert (read_volume("w.nrrd").array[:, -4:] == value).all()


def test_the_inverse_can_be_a_field(command, pair, files, result, monkeypatch):
    shifted = dataclasses.replace(result, transform=Transform(np.eye(4) + 30 * np.eye(4, k=3)))
    monkeypatch.setattr("medkernels.cli.pair.register", lambda *images, **options: shifted)
    assert command("register f.nii.gz m.nii.gz --inverse i.nii.gz").status == 0
    inverse = sitk.DisplacementFieldTransform(sitk.ReadImage("i.nii.gz", sitk.sitkVectorFloat64))
    point = np.array(pair.moving.to_sitk().TransformIndexToPhysicalPoint((9, 9, 9)))
    np.testing.assert_allclose(inverse.TransformPoint(point.tolist()), point - (30, 0, 0), atol=1e-4)


def test_a_chain_with_a_field_can_be_the_start(command, pair, files, result, monkeypatch):
    given = {}
    monkeypatch.setattr("medkernels.cli.pair.register", lambda *images, **options: given.update(options) or result)
    write_volume("d.nii.gz", pair.fixed.with_array(np.ones((*pair.fixed.shape, 3), "f4"), is_vector=True))
    sitk.WriteTransform(sitk.ScaleTransform(3, (2, 2, 2)), "s.mat")
    assert command("register f.nii.gz m.nii.gz --initial s.mat --initial d.nii.gz --transform t.h5").status == 0
    point = pair.fixed_points[0]
    np.testing.assert_allclose(given["initial"].TransformPoint(point.tolist()), 2 * (point + 1))


def test_flags_override_the_preset(command, files):
    assert command(f"register f.nii.gz m.nii.gz --report r.json {QUICK} --no-prevent-folding").status == 0
    parameters = json.loads(Path("r.json").read_text())["parameters"]
    assert (parameters["model"], parameters["iterations"], parameters["prevent_folding"]) == ("rigid", 5, False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("f.nii.gz --transform t.h5", "FIXED and MOVING"),
        ("f.nii.gz m.nii.gz", "at least one output"),
        ("f.nii.gz m.nii.gz --transform t.nrrd", "must end in"),
        ("f.nii.gz m.nii.gz --warped m.nii.gz", "overwrite an input"),
        ("f.nii.gz m.nii.gz --transform t.h5 --initial pairs.csv", "ITK transform"),
        ("f.nii.gz m.nii.gz --transform t.h5 --labels labels.nii.gz", "go together"),
        ("f.nii.gz m.nii.gz --transform t.h5 --scheduler x", "needs --batch"),
        ("f.nii.gz m.nii.gz --labels a.nii --warped-labels b.nii --labels c.nii", "one of each for every label map"),
        ("f.nii.gz m.nii.gz --warped-labels b.nii --warped-labels=c.nii", "go together"),
        ("f.nii.gz m.nii.gz --prevent-folding --no-prevent-folding", "--prevent-folding is given twice"),
        ("--batch pairs.csv --transform t.h5", "a column"),
    ],
)
def test_bad_input(command, files, line, cause):
    assert command(f"register {line}").refused(cause)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("fixed,moving,warped\nf.nii.gz,m.nii.gz,x.nii\nf.nii.gz,x.nii", "an input of line 3"),
        ("fixed,moving,transform\nf.nii.gz,m.nii.gz,t.h5\nm.nii.gz,f.nii.gz,t.h5", "an output of line 2"),
        ("fixed,moving,fixedmask\nf.nii.gz,m.nii.gz,labels.nii.gz", "did you mean fixed_mask"),
        ("fixed,moving,channel_fixed_2\nf.nii.gz,m.nii.gz,f.nii.gz", "did you mean channel_1_fixed"),
        ("fixed,moving,rigid,warped\nf.nii.gz,m.nii.gz,r.nii,r.nii", "an input of line 2"),
        ("fixed,moving\n", "no pairs"),
    ],
)
def test_a_bad_table_is_refused_before_any_work(command, files, table, cause):
    Path("pairs.csv").write_text(table)
    assert command("register --batch pairs.csv").refused(cause)


def test_a_batch_goes_on_past_a_failure_and_redoes_only_what_changed(command, pair, files, monkeypatch):
    lines, register_pair = [], batch.register_pair
    monkeypatch.setattr(
        batch, "register_pair", lambda job, *rest, **how: (lines.append(job.line), register_pair(job, *rest, **how))[1]
    )
    assert command(f"register --batch pairs.csv {QUICK}").status == 1
    rows = summary()
    assert [row["status"] == "failed" for row in rows] == [False, True, False]
    assert "=gone.nii does not exist" in rows[1]["message"]
    assert sitk.ReadTransform(rows[2]["transform"]).GetDimension() == 3

    write_volume("=gone.nii", pair.moving)
    assert command(f"register --batch pairs.csv {QUICK}").status == 0
    assert summary()[0] == rows[0]
    Path("out/w.nrrd").unlink()
    command(f"register --batch pairs.csv {QUICK}")
    command(f"register --batch pairs.csv {QUICK} --bins 32")
    assert [sorted(lines[:3]), lines[3:5], sorted(lines[5:])] == [[2, 3, 4], [3, 2], [2, 3, 4]]


def test_a_pair_may_come_twice_without_naming_its_transforms(command, files, at_once):
    Path("pairs.csv").write_text("fixed,moving,warped\nf.nii.gz,m.nii.gz,a.nii\nf.nii.gz,m.nii.gz,b.nrrd\n")
    assert command("register --batch pairs.csv").status == 0
    first, second = (row["transform"] for row in summary())
    assert second == first.replace(".h5", "-2.h5") and Path(second).exists()


def test_a_summary_that_is_open_in_excel_costs_no_pair(command, files, at_once, monkeypatch):
    def replace(draft, target, replace=Path.replace):
        if target.name == "pairs-summary.csv":
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    command(f"register --batch pairs.csv {QUICK} --bins 32")
    before = summary()
    with monkeypatch.context() as excel:
        excel.setattr(Path, "replace", replace)
        locked = command(f"register --batch pairs.csv {QUICK}")
    assert locked.err.count("open in another program") == 1
    assert "2 done, 1 failed; see" in locked.out
    assert locked.out.strip().endswith("pairs-summary-new.csv")
    assert summary() == before
    assert "2 of 3 pairs are already done" in command(f"register --batch pairs.csv {QUICK}").out
    assert summary()[0]["fingerprint"] != before[0]["fingerprint"]
    assert not Path("pairs-summary-new.csv").exists()


def test_a_2d_pair_gives_a_3d_transform_that_moves_its_plane_alike(command, pair):
    for name, volume in {"f": pair.fixed, "m": pair.moving}.items():
        write_volume(f"{name}.nrrd", Volume(volume.array[len(volume.array) // 2], volume.spacing[:2]))
    assert command("register f.nrrd m.nrrd --device cpu --transform 2.h5 --transform-3d 3.h5").status == 0
    flat, solid = sitk.ReadTransform("2.h5"), sitk.ReadTransform("3.h5")
    for point in np.random.default_rng(0).uniform(10, 60, (20, 2)).tolist():
        assert flat.TransformPoint(point) != tuple(point)
        np.testing.assert_allclose(solid.TransformPoint((*point, 0)), (*flat.TransformPoint(point), 0), atol=1e-6)


def test_a_batch_on_a_local_cluster_gives_the_same_transforms(command, files):
    distributed = pytest.importorskip("distributed")
    command(f"register --batch pairs.csv {QUICK}")
    transform = Path(summary()[0]["transform"])
    expected = sitk.ReadTransform(transform).TransformPoint((1, 2, 3))
    transform.unlink()
    Path("pairs-summary.csv").unlink()
    where = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **where) as cluster:
        assert command(f"register --batch pairs.csv {QUICK} --scheduler", cluster.scheduler_address).status == 1
    assert [row["status"] == "failed" for row in summary()] == [False, True, False]
    assert sitk.ReadTransform(transform).TransformPoint((1, 2, 3)) == expected


def test_a_lost_scheduler_is_one_line_and_leaves_the_pairs_pending(command, files, monkeypatch):
    monkeypatch.setattr("medkernels.cli.cluster.CONNECT_SECONDS", 1)
    distributed = pytest.importorskip("distributed")
    where = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=0, processes=False, **where) as cluster:

        def close_once_it_has_work():
            while not cluster.scheduler.tasks and not ended.wait(0.02):
                pass
            cluster.close()

        ended, closer = threading.Event(), threading.Thread(target=close_once_it_has_work)
        closer.start()
        done = command(f"register --batch pairs.csv {QUICK} --scheduler", cluster.scheduler_address)
        ended.set(), closer.join()
    assert done.status == 1
    assert done.err == "medkernels: error: the Dask scheduler was lost: run the same command again to resume\n"
    assert {row["status"] for row in summary()} == {"pending"}


@pytest.fixture
def one_pair(command, pair, files, at_once):
    """Runs a batch whose images keep their voxels in files of their own, and says whether the pair was done anew."""
    write_volume("m.mhd", pair.moving)
    Path("m.mhd").write_text(Path("m.mhd").read_text().replace("m.raw", Path("m.raw").rename("voxels.bin").name))
    Path("pairs.csv").write_text("fixed,moving,warped,transform\nf.nii.gz,m.mhd,w.mhd,t.tfm\n")
    return lambda: "already done" not in command(f"register --batch pairs.csv {QUICK}").out


def test_a_changed_data_file_or_output_is_not_already_done(one_pair):
    assert one_pair() and not one_pair()
    Path("voxels.bin").write_bytes(Path("voxels.bin").read_bytes()[4:] + bytes(4))
    assert one_pair()
    os.truncate("w.raw", 0)
    assert one_pair()
    shutil.copy2("pairs.csv", "t.tfm")
    assert one_pair() and not one_pair()


def test_a_summary_of_the_first_release_resumes_unless_an_output_is_newer(one_pair):
    def as_first_released():
        lines = Path("pairs-summary.csv").read_text().splitlines()
        added = lines[0].partition(",fingerprint")[2].count(",")
        Path("pairs-summary.csv").write_text("\n".join(line.rsplit(",", added)[0] for line in lines))

    one_pair(), as_first_released()
    assert not one_pair()
    as_first_released()
    os.utime("t.tfm", (2**31, 2**31))
    assert one_pair()


def test_the_last_rows_are_saved_with_the_spare_open_in_excel_too(command, files, at_once, monkeypatch):
    def replace(draft, target, replace=Path.replace):
        if target.name in locked and target.exists():
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    locked = ["pairs-summary.csv", "pairs-summary-new.csv"]
    monkeypatch.setattr(Path, "replace", replace)
    done = command(f"register --batch pairs.csv {QUICK}")
    assert "pairs-summary-new.csv is open in another program" in done.err
    assert [row["status"] for row in summary(done.out.split()[-1])].count("pending") == 0


def test_the_fingerprint_is_the_first_releases_until_a_later_field_changes():
    """That release's text for its defaults, in which the metric was "mi"."""
    released = (
        "RegistrationParameters(model='bspline', metric='mi', start='search', prealign=True, local_search=True,"
        " grid_spacing=None, grid_voxels=None, smoothness=1.0, prevent_folding=True, levels=None, skip_levels=0,"
        " iterations=40, tolerance=0.0003, optimizer='lbfgs', bins=64, local_contrast=0.4, denoise=True,"
        " window_radius=2, interpolation='linear')"
    )

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Later(RegistrationParameters):
        novelty: float = parameter(1.0, "A field of a later release")

    assert ascii([Settings(Later(metric="mi"))]) == f"[{released}]"
    assert repr(Settings(Later(metric="mi", novelty=2))) == released.replace(")", ", novelty=2.0)")


@pytest.fixture
def given(result, monkeypatch):
    """What each call of the engine was given."""
    calls = []
    monkeypatch.setattr("medkernels.cli.pair.register", lambda *images, **options: calls.append(options) or result)
    return calls


def test_steering_reaches_the_engine_alike_from_flags_and_from_columns(command, pair, files, given):
    np.savetxt("f.csv", pair.fixed_points[:2], delimiter=",")
    Path("m.fcsv").write_text("".join(f"a,{-x},{-y},{z}\n" for x, y, z in pair.moving_points[:2]))
    write_volume("half.nrrd", Volume(pair.moving_labels.array[::2], pair.moving.spacing * (1, 1, 2)))
    flags = "--points f.csv m.fcsv --guide-labels labels.nii.gz half.nrrd --rigid half.nrrd"
    flags += " --channel m.nii.gz f.nii.gz --channel labels.nii.gz m.nii.gz"
    assert command(f"register f.nii.gz m.nii.gz --transform t.h5 {flags}").status == 0
    Path("pairs.csv").write_text(
        "fixed,moving,channel_10_fixed,channel_10_moving,channel_2_fixed,channel_2_moving,points_fixed,points_moving,"
        "guide_labels_fixed,guide_labels_moving,rigid,channel\n"
        "f.nii.gz,m.nii.gz,labels.nii.gz,m.nii.gz,m.nii.gz,f.nii.gz,f.csv,m.fcsv,labels.nii.gz,half.nrrd,half.nrrd,T2\n"
        "f.nii.gz,m.nii.gz\nf.nii.gz,m.nii.gz,m.nii.gz\n"
    )
    assert "the column 'channel' of pairs.csv is ignored" in command("register --batch pairs.csv").err
    for options in given[:2]:
        np.testing.assert_allclose(options["points"], (pair.fixed_points[:2], pair.moving_points[:2]))
        assert [len(side.array) for side in (*options["guide_labels"], options["rigid"])] == [32, 16, 16]
        expected = pair.moving, pair.fixed, pair.moving_labels, pair.moving
        np.testing.assert_array_equal(
            [side.array for both in options["channels"] for side in both], [side.array for side in expected]
        )
    assert not given[2].keys() & {"points", "guide_labels", "rigid", "channels"}
    assert summary()[2]["message"] == "channel_10_fixed and channel_10_moving go together"
    Path("f.csv").write_text("1,2,3\n")
    command("register --batch pairs.csv")
    assert "the points to steer by must pair up" in summary()[0]["message"] and len(given) == 3


def test_every_label_map_is_carried_to_its_own_output(command, pair, files, at_once, result):
    line = "--labels labels.nii.gz --warped-labels a.nrrd --labels m.nii.gz --warped-labels b.nrrd"
    assert command(f"register f.nii.gz m.nii.gz {line}").status == 0
    for name, labels in ("a.nrrd", pair.moving_labels), ("b.nrrd", pair.moving):
        np.testing.assert_array_equal(read_volume(name).array, result.warp_labels(labels).array)


@pytest.fixture
def six_pairs(files, pair):
    write_volume("m.png", Volume((pair.moving.array[0] // 4).astype(np.uint8)))
    rows = [f"f.nii.gz,{'m.png' if n == 3 else 'm.nii.gz'},out/{n}.tfm" for n in range(6)]
    Path("pairs.csv").write_text("\n".join(["fixed,moving,transform", *rows]))


def test_a_batch_reads_and_writes_while_one_pair_has_the_device(command, six_pairs, result, monkeypatch):
    calls, busy, has_read, has_written = [], threading.Lock(), threading.Semaphore(0), threading.Semaphore(0)

    def register(*images, **options):
        assert busy.acquire(blocking=False)
        calls.append(images)
        if len(calls) == 3:  # by now the fourth pair's files can be read, and the second's written
            assert all(each.acquire(timeout=20) for each in [has_read] * 8 + [has_written] * 2)
        busy.release()
        return result

    def telling(name, signal):
        real = getattr(pair_module, name)
        monkeypatch.setattr(pair_module, name, lambda *given: (real(*given), signal.release())[0])

    telling("read_grey_or_colour", has_read), telling("write_transform", has_written)
    monkeypatch.setattr(pair_module, "register", register)
    done = command("register --batch pairs.csv")
    assert done.status == 0 and re.findall(r"\] line (\d)", done.out) == list("234567")
    assert ["states no voxel size" in row["message"] for row in summary()] == [n == 3 for n in range(6)]


def test_an_interrupted_batch_stops_the_pairs_under_way_and_resumes(command, six_pairs, result, monkeypatch):
    calls, is_working = [], threading.Event()

    def register(*images, progress, **options):
        calls.append(images)
        while len(calls) == 2:
            is_working.set(), progress(0.5, "endless"), time.sleep(0.001)
        return result

    def ctrl_c(*futures):
        assert is_working.wait(20)
        raise KeyboardInterrupt

    monkeypatch.setattr(pair_module, "register", register)
    with monkeypatch.context() as terminal:
        terminal.setattr(batch, "wait", ctrl_c)
        assert command("register --batch pairs.csv").status == 130
    assert [row["status"] == "pending" for row in summary()] == [False] + [True] * 5
    assert [path.name for path in Path("out").iterdir()] == ["0.tfm"]
    calls.append(None)
    assert "1 of 6 pairs are already done" in command("register --batch pairs.csv").out
    assert len(list(Path("out").iterdir())) == 6
