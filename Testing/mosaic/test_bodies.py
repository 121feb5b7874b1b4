"""What moves against the scene is kept out of the map, whatever its colour."""

import cv2
import numpy as np
import pytest

from medkernels.mosaic import Status
from medkernels.mosaic.tracking.bodies import Bodies
from medkernels.mosaic.view.shots import CELL_CENTRES, Shot
from Testing.mosaic.scenes import SIZE, pan, picture, run, travel


def error_of(mosaic, start, shape):
    """Each pixel's largest difference from the placenta, where it was seen, in the first frame's pixels."""
    found, seen = (
        cv2.warpPerspective(each, mosaic.poses[0], shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        for each in (mosaic.image, mosaic.coverage)
    )
    truth = picture()[start[1] :, start[0] :][: shape[0], : shape[1]]
    return abs(found.astype(int) - truth).max(axis=2) * (cv2.erode(seen, np.ones((5, 5)), borderValue=0) > 0)


@pytest.mark.parametrize("brightness", [1.0, 1.3])
def test_a_limb_of_the_tissues_colour_is_neither_followed_nor_painted(cpu, brightness):
    frames, skin = np.array(pan(25, step=(4, 0))), brightness * np.median(picture(), axis=(0, 1))
    for frame, depth in zip(frames[7:], [*range(8, 72, 9), *range(56, 0, -14)], strict=False):
        frame[:depth] = skin * (1 - 0.35 * np.exp(-np.arange(depth)[::-1, None, None] / 8))
    live, result = run(frames, cpu, correct_lighting=False)
    np.testing.assert_allclose(travel(result.maps[0].poses), np.outer(range(25), (4, 0)), atol=1)
    assert {each.status for each in live[11:16]} == {Status.UNCERTAIN} and live[-1].status == Status.TRACKED
    assert np.mean(error_of(result.maps[0], (150, 200), (SIZE, SIZE + 96)) > 25) < 0.005


@pytest.mark.parametrize(("seed", "speed"), [(1, 20), (2, 20), (3, 10)])
def test_a_cover_that_slides_over_the_whole_view_is_not_followed_or_painted(cpu, seed, speed):
    slide = range(150, 0, -speed)
    frames, cover = np.array(pan(28 + len(slide), step=(3, 0))), picture(seed)[50 : 50 + SIZE, 300 : 300 + SIZE].copy()
    cv2.circle(cover, (70, 70), 20, (90, 255, 90), -1)
    for frame, edge in zip(frames[8:], [*slide, *[-14] * 8, *range(10, 160, 40)], strict=False):
        share = np.clip((np.arange(SIZE) - edge) / 14, 0, 1)[:, None] * frame.any(axis=2, keepdims=True)
        frame[:] = frame * (1 - share) + cover * share
    live, result = run(frames, cpu, correct_lighting=False)
    assert {each.status for each in live[-17:-12]} == {Status.LOST} and live[-1].status == Status.TRACKED
    assert np.mean(error_of(result.maps[0], (150, 200), (SIZE, SIZE + 105)) > 25) < 0.005


def test_a_burn_shows_though_only_the_last_view_sees_it_clear_of_the_spot(cpu):
    frames = np.array(pan(17, step=(8, 0), start=(120, 200)))
    for number, frame in enumerate(frames[4:], 4):
        if number > 9:
            cv2.circle(frame, (80 - 8 * (number - 10), 85), 9, (225, 215, 205), -1)
        cv2.circle(frame, (80, 85), 12, (255, 90, 90), -1)
    error = error_of(run(frames, cpu, correct_lighting=False)[1].maps[0], (120, 200), (SIZE, SIZE + 128))
    assert error[81:90, 156:165].min() > 40
    error[73:98, 148:173] = 0
    assert np.mean(error > 40) < 0.002


def veils(paint, seed):
    """Of thumbnails that slide over smooth tissue under a vignette, after `paint` has changed them."""
    rng, bodies, veil = np.random.default_rng(seed), Bodies(), None
    waves, step = rng.normal(0, 3, (2, 3)), np.array([[1, 0, 0.05], [0, 1, 0], [0, 0, 1]])
    for number in range(30):
        places = CELL_CENTRES + np.array([0.05 * number, 0])
        colours = (
            np.log([170, 120, 120]) + 0.05 * np.sin(places @ waves) + paint(number, places)[:, None] * (0.4, 0.1, 0)
        )
        colours += 0.1 * np.sin(number) - 0.3 * (CELL_CENTRES**2).sum(axis=1, keepdims=True)
        veil = bodies.follow(Shot(None, None, None, colours, veil), True)
        if number and (cells := bodies.look(Shot(None, None, None, colours, veil), step, False)) is not None:
            veil = cells
        bodies.remember(Shot(None, None, None, colours, veil), step if number else None, True)
    return veil


@pytest.mark.parametrize("seed", range(4))
def test_a_spot_is_hidden_from_any_start_but_a_mark_on_the_tissue_is_not(seed):
    spot = np.hypot(*CELL_CENTRES.T) < 0.2
    for first in 0, 10:
        np.testing.assert_array_equal(veils(lambda number, _, first=first: spot * (number >= first), seed), spot)
    assert veils(lambda number, places: (np.hypot(*(places - (1, 0)).T) < 0.2) * (number >= 10), seed) is None
    assert veils(lambda _, places: places[:, 0] > 1.7, seed) is None
