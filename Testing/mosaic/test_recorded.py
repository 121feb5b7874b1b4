"""Real video, which is not part of the project."""

import cv2
import numpy as np
import pytest

from medkernels.mosaic import Status
from medkernels.mosaic.phantom import phantom_video
from Testing.mosaic.recorded import correlation, in_vivo, read_rgb
from Testing.mosaic.scenes import run


@pytest.mark.parametrize(("step", "gap"), [(1, 5), (-1, 5), (5, 1)])
def test_in_vivo_lines_up(hardware, data, step, gap):
    frames, mask = in_vivo(data)
    _, result = run(frames[::step], hardware)
    assert set(result.statuses) == {Status.TRACKED}
    assert correlation(frames[::step], mask, result.maps[0].poses, gap) > 0.69


def test_a_real_limb_over_the_same_placenta_is_not_painted(hardware, data):
    frames = in_vivo(data)[0]
    _, result = run([*frames[10:15], *[read_rgb(data / "fetoscopy/still_limb.png")] * 4, *frames[35:42]], hardware)
    assert set(result.statuses[5:9]) <= {Status.UNCERTAIN, Status.LOST} and result.maps[0].placed[9:].all()
    assert (result.maps[0].image[..., 0] < result.maps[0].image[..., 1] * 1.2 + 1).mean() > 0.995


def test_a_distant_view_in_other_light_is_found_again(hardware, data):
    frames = in_vivo(data)[0]
    laser = cv2.resize(read_rgb(data / "fetoscopy/still_laser.png"), frames[0].shape[:2])
    live, result = run([*frames[:5], *[laser] * 3, *frames[25:34]], hardware)
    assert live[-1].map == 0 and result.maps[0].placed[8:].all()


def test_a_spiral_over_a_photograph_survives_the_laser(hardware, data):
    video = phantom_video(50, 225, turns=1.2, picture=read_rgb(data / "fetoscopy/placenta.png"))
    frames = list(video)
    frames[30:35] = [read_rgb(data / "fetoscopy/still_laser.png")[::2, ::2]] * 5
    (mosaic,) = run(frames, hardware)[1].maps
    assert np.flatnonzero(~mosaic.placed).tolist() == list(range(30, 35))
    assert np.nanmax(video.errors(mosaic.poses)) < 0.7


@pytest.mark.parametrize("start", [14, 30])
def test_a_dim_cover_that_slides_across_and_back_leaves_no_trace(hardware, data, start):
    video = phantom_video(90, 225, turns=0.7, picture=read_rgb(data / "fetoscopy/placenta.png"))
    frames, cover = list(video), cv2.resize(read_rgb(data / "fetoscopy/still_laser.png"), (225, 225))
    for step, edge in enumerate(182 - 225 * np.sin(np.pi * np.arange(1, 31) / 31), start):
        share = np.clip((np.arange(225) - edge) / 20, 0, 1)[:, None]
        frames[step] = ((frames[step] * (1 - share) + cover * share) * video.mask[..., None]).astype(np.uint8)
    result = run(frames, hardware)[1]
    assert set(result.statuses[start + 5 : start + 27]) <= {Status.UNCERTAIN, Status.LOST}
    assert result.statuses[-1] is Status.TRACKED
