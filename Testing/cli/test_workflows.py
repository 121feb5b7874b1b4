"""Checks, pages, series and templates from the command line, and the manual's examples of them."""

import csv
import json
import re
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from medkernels import Volume, build_template
from medkernels.cli import template
from medkernels.io import read_picture, read_volume, write_picture, write_volume
from medkernels.registration.phantom import make_pair
from Testing.workflows.scenes import cohort, stained

DOCS = Path(__file__).parents[2] / "docs"
PAIR = make_pair(size=(48, 48))
TEMPLATE = "template a.nii.gz b.nii.gz c.nii.gz --output t.nrrd --preset affine --start headers --rounds 2 --device cpu"


@pytest.fixture(autouse=True)
def files(command):
    for side in "fixed", "moving":
        write_volume(f"{side}.nii.gz", getattr(PAIR, side))
        write_volume(f"{side}_labels.nii.gz", getattr(PAIR, f"{side}_labels"))
        np.savetxt(f"{side}.csv", getattr(PAIR, f"{side}_points"), delimiter=",", header="x,y", comments="")
    for name, image in zip("abc", cohort(PAIR.fixed, 3, voxels=2)[0], strict=True):
        write_volume(f"{name}.nii.gz", image)
    frames = np.stack([np.roll(PAIR.fixed.array, step, axis=1) for step in (0, 2, -1)])
    series = nibabel.Nifti1Image(frames[:, None].T, np.diag([-2.0, -2, 5, 1]))
    series.header.set_xyzt_units("mm", "msec")
    series.header["pixdim"][4], series.header["toffset"] = 2500, 1000
    series.to_filename("series.nii.gz")


def rows(name):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))


def follow(page, command):
    text = (DOCS / page).read_text().replace("\\\n", "")
    for table in re.findall(r"```csv\n(.*?)```", text, re.DOTALL):
        Path("pairs.csv").write_text(table)
    assert {command(line).status for line in re.findall(r"^medkernels (.*)", text, re.MULTILINE)} == {0}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names := {})
    return names


def test_the_manual_on_checking(command):
    names = follow("checking.md", command)
    assert names["checks"].rigid.angles_degrees[0] == pytest.approx(6, abs=3)
    report, [row] = json.loads(Path("report.json").read_text()), rows("pairs-summary.csv")
    assert report["format"] == 1 and "rigid" not in report
    assert report["landmarks"]["before"]["mean_mm"] == pytest.approx(PAIR.error_mm())
    assert report["labels"]["after"]["mean_dice"] > report["labels"]["before"]["mean_dice"] + 0.2
    assert float(row["landmark_error_before_mm"]) == pytest.approx(PAIR.error_mm(), abs=1e-3)
    assert float(row["dice_after"]) > float(row["dice_before"])
    assert read_picture(re.search(r'src="(.*?)"', Path("page.html").read_text())[1]).any()


def test_the_manual_on_many_images(command):
    names = follow("many-images.md", command)
    assert names["angles"][0] == pytest.approx(6, abs=0.5) and len(names["transforms"]) == 2
    assert [float(row["time_s"]) for row in rows("motion.csv")] == [1, 3.5, 6]
    assert [float(row["shift_x_mm"]) for row in rows("motion.csv")] == pytest.approx([0, 4, -2], abs=0.1)
    still = sitk.ReadImage("still.nii.gz")
    assert (still.GetSize(), still.GetSpacing(), still.GetOrigin()[3]) == ((48, 48, 1, 3), (2, 2, 5, 2.5), 1)
    assert nibabel.load("still.nii.gz").header.get_xyzt_units() == ("mm", "sec")
    frames = sitk.GetArrayFromImage(still)
    assert frames.dtype == np.int16 and frames.min() >= 0 and np.abs(frames - frames[1]).mean() < 10
    carried, average = (read_volume(f"{name}.nii.gz").array.ravel() for name in ("a_on_average", "average"))
    assert np.corrcoef(carried, average)[0, 1] > 0.98


def test_a_sequence_without_timing_keeps_its_form(command):
    frames = np.stack([np.roll(PAIR.fixed.array, step, axis=0) for step in range(5)], -1)
    write_volume("s.seq.nrrd", PAIR.fixed.with_array(frames, is_vector=True))
    assert "frame 4 had moved most" in command("stabilize s.seq.nrrd --output o.nrrd --motion m.csv").out
    assert np.abs(read_volume("o.nrrd@4").array - PAIR.fixed.array).mean() < 10
    assert {row["time_s"] for row in rows("m.csv")} == {""}


def test_checks_do_not_steer_and_a_large_error_is_a_warning(command):
    line = "register fixed.nii.gz moving.nii.gz --preset rigid --report r.json --transform"
    np.savetxt("far.csv", PAIR.moving_points + 15, delimiter=",")
    plain, checked = command(line, "a.tfm"), command(line, "b.tfm", "--check-points", "fixed.csv", "far.csv")
    assert Path("a.tfm").read_text() == Path("b.tfm").read_text()
    assert "Rotation: " in plain.out and "landmark error is large" in checked.err
    report = json.loads(Path("r.json").read_text())
    assert "landmark error is large" in report["warnings"][-1] and len(report["rigid"]["shifts_mm"]) == 2


def test_the_page_has_the_doubtful_pairs_first_also_when_resumed(command):
    np.savetxt("far.csv", PAIR.moving_points + 15, delimiter=",")
    Path("pairs.csv").write_text(
        "fixed,moving,check_points_fixed,check_points_moving\n"
        "a.nii.gz,a.nii.gz\na.nii.gz,<b>.nii\nfixed.nii.gz,moving.nii.gz,fixed.csv,far.csv\n"
    )
    line = "register --batch pairs.csv --preset rigid --start headers --iterations 10 --picture"
    assert command(line, "page.png").status == 1
    assert "2 of 3 pairs are already done" in command(line, "page.html").out
    page = Path("page.html").read_text()
    assert re.findall(r">Line (\d), (\w+)", page) == [("4", "doubtful"), ("3", "failed"), ("2", "done")]
    assert "<b>" not in page and page.count("<img") == 2
    last = read_picture(rows("pairs-summary.csv")[0]["picture"])
    assert last.tobytes() in read_picture("page.png")[-len(last) - 30 :].tobytes()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("register fixed.nii.gz moving.nii.gz --picture p.nrrd", "must end in"),
        ("register fixed.nii.gz moving.nii.gz --check-points fixed.csv moving.csv --report fixed.csv", "an input"),
        ("register fixed.nii.gz moving.nii.gz --check-labels fixed_labels.nii.gz a.nii.gz", "no label map"),
        ("register --batch slip.csv", "check_points_fixed and check_points_moving"),
        ("register --batch pairs.csv --picture f.png", "an input of line 2"),
        ("stabilize fixed.nii.gz --output o.nii.gz", "is no series"),
        ("stabilize series.nii.gz --output series.nii.gz", "overwrite an input"),
        ("stabilize series.nii.gz --output o.png", "cannot hold"),
        ("template a.nii.gz --output t.nrrd", "two images or more"),
        ("template a.nii.gz b.nii.gz --output b.nii.gz", "overwrite an input"),
        ("template a.nii.gz series.nii.gz@0 --output t.nrrd", "image 2 is 3D"),
        ("template a.nii.gz b.nii.gz --output t.nrrd --rounds 1", "at least 2 rounds"),
    ],
)
def test_bad_input_leaves_nothing_behind(command, line, cause):
    Path("slip.csv").write_text("fixed,moving,check_points\na,b,c\n")
    Path("pairs.csv").write_text("fixed,moving\nf.png,m.png\n")
    before = set(Path().iterdir())
    assert command(line).refused(cause)
    assert set(Path().iterdir()) == before


def test_an_interrupted_template_resumes_to_the_same_result_on_a_cluster(command, monkeypatch):
    distributed = pytest.importorskip("distributed")
    calls, register = [], template.register

    def interrupted_once(*images, **options):
        calls.append(images)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return register(*images, **options)

    monkeypatch.setattr(template, "register", interrupted_once)
    assert command(TEMPLATE).status == 130 and not Path("t.nrrd").exists()
    where = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **where) as cluster:
        assert "Resuming: 4 of 6" in command(TEMPLATE, "--scheduler", cluster.scheduler_address).out
    assert len(calls) == 7 and not Path("t-unfinished").exists()
    whole = build_template(
        [read_volume(f"{name}.nii.gz") for name in "abc"], preset="affine", start="headers", rounds=2, device="cpu"
    )
    np.testing.assert_allclose(read_volume("t.nrrd").array, whole.image.array, atol=0.01)
    for row, transform in zip(rows("t-transforms/subjects.csv"), whole.transforms, strict=True):
        saved = sitk.ReadTransform(f"t-transforms/{row['transform']}")
        assert saved.TransformPoint((9, 9)) == pytest.approx(transform.map_points((9, 9)))


def test_colour_pictures_are_registered_checked_drawn_and_averaged_as_they_are(command):
    slide = stained(PAIR.fixed).array
    for name, step in ("f", -2), ("m", 2):
        write_picture(f"{name}.png", np.roll(slide, step, axis=1))
    Path("f.csv").write_text("20,20\n"), Path("m.csv").write_text("24,20\n")
    Path("pairs.csv").write_text(
        "fixed,moving,warped,check_points_fixed,check_points_moving\nf.png,m.png,w.png,f.csv,m.csv\nf.png,m.png@grey,g.nii\n"
    )
    rigid = "--preset rigid --start headers --iterations 10"
    assert command(f"register --batch pairs.csv {rigid} --picture page.png").status == 0
    assert float(rows("pairs-summary.csv")[0]["landmark_error_after_mm"]) < 0.1
    assert np.abs(read_picture("w.png") - 1.0 * read_picture("f.png")).mean() < 1.5
    assert read_volume("g.nii").array.shape == (48, 48)
    for row, is_colour in zip(rows("pairs-summary.csv"), (True, False), strict=True):
        after = read_picture(row["picture"])[30:, 410:800].astype(int)
        assert (np.mean(after[..., 2] > after[..., 1] + 30) > 0.3) == is_colour
    assert command(f"template f.png m.png --output t.png --rounds 2 {rigid}").status == 0
    assert np.abs(read_picture("t.png") - 1.0 * slide).mean() < 2
    assert "image 2 is grey" in command("template f.png a.nii.gz --output t.nrrd").err


def test_one_pair_of_points_rescues_a_start_that_is_far_off(command):
    write_volume("far.nrrd", Volume(PAIR.moving.array, PAIR.moving.spacing, PAIR.moving.origin + 500))
    np.savetxt("far.csv", PAIR.moving_points + 500, delimiter=",")
    for name, point in ("f.csv", PAIR.fixed_points[:1]), ("m.csv", PAIR.moving_points[:1] + 500):
        np.savetxt(name, point, delimiter=",")
    line = "register fixed.nii.gz far.nrrd --preset fast --points f.csv m.csv --check-points fixed.csv far.csv"
    assert command(line, "--report", "r.json").status == 0
    report = json.loads(Path("r.json").read_text())
    assert report["landmarks"]["after"]["mean_mm"] < 2 and len(report["choices"]["points"]) == 1
