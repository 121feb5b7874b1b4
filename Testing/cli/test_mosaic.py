import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from medkernels.io import read_picture, write_picture
from medkernels.mosaic.homography import transform
from medkernels.mosaic.phantom import phantom_video
from Testing.io.test_frames import write_video
from Testing.io.test_text import ROS


@pytest.fixture(scope="module")
def video():
    return phantom_video(frames=30, size=192, turns=0.7)


@pytest.fixture(scope="module")
def pictures(video, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    for index, frame in enumerate(video):
        write_picture(folder / f"{index}.png", frame)
    return folder


@pytest.fixture
def folder(pictures, tmp_path):
    shutil.copytree(pictures, tmp_path / "frames")


def read_poses(name):
    return np.genfromtxt(name, delimiter=",", skip_header=1, usecols=range(2, 11)).reshape(-1, 3, 3)


def test_poses_are_true_and_point_into_the_picture(command, video, folder):
    write_picture("mask.jpg", 255 * (video.mask > 0).astype(np.uint8))
    done = command("mosaic frames --output m.png --poses p.csv --coverage c.png --mask mask.jpg --device cpu")
    assert done.status == 0
    poses, coverage = read_poses("p.csv"), read_picture("c.png")
    assert video.errors(poses).max() < 2
    assert read_picture("m.png").shape == (*coverage.shape, 3)
    x, y, w = (poses @ [96, 96, 1]).T
    assert (coverage[np.rint(y / w).astype(int), np.rint(x / w).astype(int)] > 128).all()


def test_a_truncated_video_keeps_the_mosaic_so_far(command, video):
    write_video(path := Path("v.mkv"), list(video))
    os.truncate(path, path.stat().st_size * 2 // 3)
    done = command("mosaic v.mkv --output m.png --poses p.csv --device cpu")
    assert done.status == 0 and "cut short" in done.err
    poses = read_poses("p.csv")
    assert 5 < len(poses) < 30 and np.isfinite(poses).all()


def test_a_second_map_gets_its_own_files(command, video, folder):
    for index, frame in enumerate(list(phantom_video(frames=30, size=192, turns=0.7, seed=5))[:24]):
        write_picture(f"frames/{100 + index}.png", frame)
    assert command("mosaic frames --output m.png --poses p.csv --device cpu").status == 0
    first, second = (np.isfinite(read_poses(name)[:, 2, 2]) for name in ("p.csv", "p-2.csv"))
    assert first[:30].all() and not first[30:].any()
    assert second[40:].all() and not second[:30].any()
    assert read_picture("m-2.png").any()
    assert "m-2.png, p-2.csv: not from this run" in command("mosaic frames --last 3 --output m.png --poses p.csv").err


def test_points_a_scale_and_the_other_pictures_from_a_part_of_the_video(command, video, folder):
    Path("in.csv").write_text("X;Y\n60,5;100\n120;70\n-90;0\n")
    done = command(
        "mosaic frames --first 2 --last 24 --step 2 --output m.png --poses p.csv --points in.csv --mapped-points"
        " out.csv --before b.png --vessels v.png --review r.png --known-length 4 50 96 150 96 8 --device cpu"
    )
    assert (done.status, done.err) == (0, "") and "mm a pixel" in done.out
    assert np.genfromtxt("p.csv", delimiter=",", names=True)["frame"].tolist() == [*range(2, 25, 2)]
    assert Path("out.csv").read_text().startswith("frame,x,y,map_x,map_y,map_x_mm,map_y_mm\n2,60.5,100.0,")
    rows = np.genfromtxt("out.csv", delimiter=",", skip_header=1).reshape(12, 3, 7)
    assert np.isnan(rows[:, 2, 3:]).all()
    np.testing.assert_allclose(rows[:, :2, 3:5], transform(read_poses("p.csv"), rows[0, :2, 1:3]), atol=0.3)
    truth, ruler = (
        transform(video.poses[2:25:2], rows[0, :1, 1:3]),
        transform(video.poses[4], np.array([[50, 96], [150, 96]])),
    )
    wanted = 8 * np.linalg.norm(truth[-1] - truth[0]) / np.linalg.norm(ruler[1] - ruler[0])
    assert np.linalg.norm(rows[-1, 0, 5:] - rows[0, 0, 5:]) == pytest.approx(wanted, rel=0.03)
    assert read_picture("b.png").shape == read_picture("v.png").shape == read_picture("m.png").shape
    assert (read_picture("r.png") == (0, 190, 255)).all(axis=2).any()

    Path("in.csv").write_text("frame,x,y\n24,120,70\n2,60.5,100\n")
    done = command(
        "mosaic frames --first 2 --last 24 --step 2 --output m.png --points in.csv --mapped-points out.csv --device cpu"
    )
    assert "mm" not in done.out + Path("out.csv").read_text()
    np.testing.assert_array_equal(np.genfromtxt("out.csv", delimiter=",", skip_header=1), rows[[-1, 0], [1, 0], :5])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("frames --output frames/3.png", "overwrite an input"),
        ("frames --output m.nrrd", "must end in"),
        ("frames --output m.png --calibration c.yml", "calibration is for frames of 470x460"),
        ("frames --output m.png --first 30", "has only 30"),
        ("frames --output m.png --first 5 --last 4", "comes before"),
        ("frames --output m.png --step 0", "step 1 or more"),
        ("frames --output m.png --points in.csv", "go together"),
        ("frames --output m.png --points in.csv --mapped-points o.csv --step 2", "frame 3, which is not among"),
        ("frames --output m.png --points bad.csv --mapped-points o.csv", "line 3 of bad.csv needs a number"),
        ("frames --output m.png --known-length 0 5 5 5 5 2", "two different pixels"),
        ("c.yml --output m.png", "not a video"),
        ("black --output m.png", "anything to track"),
    ],
)
def test_bad_input(command, folder, line, cause):
    Path("c.yml").write_text(ROS)
    Path("in.csv").write_text("frame,x,y\n3,1,2\n")
    Path("bad.csv").write_text("x,y\n1,2\n1,nan\n")
    Path("black").mkdir()
    write_picture("black/1.png", np.zeros((100, 100), np.uint8))
    assert command(f"mosaic {line} --device cpu").refused(cause)
    assert not Path("m.png").exists()
