import os
from pathlib import Path

import numpy as np
import pytest

from medkernels.io import read_picture, write_picture
from medkernels.mosaic.phantom import phantom_video
from Testing.io.test_frames import write_video
from Testing.io.test_text import ROS


@pytest.fixture(scope="module")
def video():
    return phantom_video(frames=30, size=192, turns=0.7)


@pytest.fixture
def folder(video, tmp_path):
    (tmp_path / "frames").mkdir()
    for index, frame in enumerate(video):
        write_picture(tmp_path / "frames" / f"{index}.png", frame)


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


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("frames --output frames/3.png", "overwrite an input"),
        ("frames --output m.nrrd", "must end in"),
        ("frames --output m.png --calibration c.yml", "calibration is for frames of 470x460"),
        ("c.yml --output m.png", "not a video"),
        ("black --output m.png", "anything to track"),
    ],
)
def test_bad_input(command, folder, line, cause):
    Path("c.yml").write_text(ROS)
    Path("black").mkdir()
    write_picture("black/1.png", np.zeros((100, 100), np.uint8))
    assert command(f"mosaic {line} --device cpu").refused(cause)
    assert not Path("m.png").exists()
