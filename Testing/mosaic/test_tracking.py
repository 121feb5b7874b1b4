"""Whole videos with known poses. The decisions are the same code on both devices, so most run on the CPU alone."""

import dataclasses
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from medkernels.mosaic import Mosaicker, Status
from medkernels.mosaic.homography import shape_of, transform
from medkernels.mosaic.map import maps
from medkernels.mosaic.tracking.recovery import Recovery
from Testing.mosaic.scenes import SIZE, limb, pan, picture, run, spiral, travel, watched_spiral


def worst_cast(video, mosaic):
    """How far the worst 0.5% of pixels are from the placenta's colours.

    A ramp of brightness across the map is taken out first, since no method can tell it from a change of exposure.
    """
    points = [transform(poses[mosaic.placed], SIZE * np.eye(2)).reshape(-1, 2) for poses in (video.poses, mosaic.poses)]
    seen = mosaic.coverage > 10
    truth = cv2.warpPerspective(video.picture, cv2.findHomography(*points)[0], seen.shape[::-1])[seen]
    found, plane = mosaic.image[seen] + 0.01, np.column_stack([np.argwhere(seen), seen[seen]])
    ramp = plane @ np.linalg.lstsq(plane, np.log(truth[:, 0] / found[:, 0]))[0]
    return np.percentile(abs(found * np.exp(ramp)[:, None] - truth).max(axis=1), 99.5)


def first_of_spiral(count):
    video, frames = spiral()
    return dataclasses.replace(video, poses=video.poses[:count]), frames[:count].copy()


def test_a_spiral_is_tracked_and_drawn_true(cpu):
    video, (result, live, *_) = spiral()[0], watched_spiral(cpu)
    (mosaic,) = result.maps
    assert {each.status for each in live} == set(result.statuses) == {Status.TRACKED} and not result.warnings
    assert video.errors(mosaic.poses).max() < 0.3
    assert video.errors(np.array([each.pose for each in live])).max() < 3.5  # the map is still finding its tilt
    assert worst_cast(video, mosaic) < 20


def test_lighting_is_corrected_only_if_asked(cpu):
    video, frames = first_of_spiral(15)
    corrected, plain = (run(frames, cpu, correct_lighting=flag)[1].maps[0] for flag in (True, False))
    assert worst_cast(video, plain) > 2 * worst_cast(video, corrected)


def test_devices_agree(cpu, cuda):
    video, frames = spiral()
    frames = [*frames[:7], 0 * frames[0], *frames[9:12]]
    (_, first), (live, second) = run(frames, cpu), run(frames, cuda)
    assert first.statuses == second.statuses and live[8].status == Status.RELOCALISED
    np.testing.assert_allclose(travel(first.maps[0].poses), travel(second.maps[0].poses), atol=0.05)
    truth = np.linalg.inv(video.poses[0]) @ video.poses[11] @ [SIZE / 2, SIZE / 2, 1]
    np.testing.assert_allclose(travel(second.maps[0].poses)[-1], truth[:2] / truth[2] - SIZE / 2, atol=0.3)
    assert abs(first.maps[0].image.mean() - second.maps[0].image.mean()) < 1.5


@pytest.mark.parametrize(
    "options", [{"preset": "paper", "sift_contrast": 0.01}, {"tracking": "chain", "model": "similarity"}]
)
def test_a_chain_follows_a_pan(device, options):
    frames = pan(4)
    live, result = run([frames[0], frames[1], 0 * frames[0], *frames[2:]], device, **options)
    assert [each.status for each in live] == ["tracked", "tracked", "blank", "relocalised", "tracked"]
    np.testing.assert_allclose(travel(result.maps[0].poses)[-1], (18, 6), atol=0.6)


@pytest.mark.parametrize(("model", "fixed"), [("similarity", 4), ("affine", 6)])
def test_the_model_holds(cpu, model, fixed):
    shapes = shape_of(run(spiral()[1][:15], cpu, model=model)[1].maps[0].poses)
    assert abs(shapes[:, fixed:]).max() < 1e-5 and abs(shapes[:, fixed - 1]).max() > 1e-4


def test_sift_catches_a_jump_with_a_turn(cpu):
    frames = pan(4)
    _, result = run([*frames, np.rot90(frames[-1])], cpu)
    assert set(result.statuses) == {Status.TRACKED}
    np.testing.assert_allclose(travel(result.maps[0].poses, (79.5, 79.5))[-1], (18, 6), atol=0.3)


def test_a_search_catches_a_jump_without_features(cpu):
    _, result = run(pan(3, step=(35, -20)), cpu, sift_contrast=0.5)
    np.testing.assert_allclose(travel(result.maps[0].poses)[-1], (70, -40), atol=0.3)


def test_a_covered_view_is_never_painted(cpu):
    video, frames = first_of_spiral(60)
    frames[30:36], frames[36:42] = 0, limb(video.mask)
    live, result = run(frames, cpu)
    (mosaic,) = result.maps
    assert result.statuses[29:44] == (
        Status.TRACKED,
        *[Status.BLANK] * 6,
        *[Status.LOST] * 6,
        Status.RELOCALISED,
        Status.TRACKED,
    )
    assert [each.status for each in live] == list(result.statuses) and live[35].pose is None
    assert not mosaic.placed[30:42].any() and np.nanmax(video.errors(mosaic.poses)) < 0.4
    assert worst_cast(video, mosaic) < 20


def test_a_limb_across_the_view_is_placed_but_not_painted(cpu):
    video, frames = first_of_spiral(34)
    frames[20:26, :, 100:] = limb(video.mask)[:, 100:]
    _, result = run(frames, cpu)
    assert result.statuses[19:26] == (Status.TRACKED, *[Status.UNCERTAIN] * 6)
    assert set(result.statuses[30:]) == {Status.TRACKED}
    assert result.maps[0].placed.all() and "of 34 frames disagree" in result.warnings[0]
    assert np.linalg.norm(travel(result.maps[0].poses) - travel(video.poses), axis=1).max() < 1
    assert (result.maps[0].image[..., 1] < result.maps[0].image[..., 2].astype(int) + 30).all()


def passing(frames, first, edges):
    """The frames with a limb over all that lies right of each edge in turn, from frame `first` on."""
    frames, cover = np.array(frames), limb(np.ones((SIZE, SIZE), bool))
    for frame, edge in zip(frames[first:], edges, strict=False):
        frame[:, edge:] = cover[:, edge:]
    return frames


@pytest.mark.parametrize(
    "edges",
    [[0] * 8 + list(range(10, SIZE, 12)), [*range(120, 0, -24), *range(0, SIZE, 10)], [50] * 21, [90] * 21],
    ids=["slides out", "slides in and out", "stays over most", "stays over half"],
)
def test_a_limb_over_new_ground_is_not_painted(cpu, edges):
    live, result = run(passing(pan(40, step=(3, 1)), 6, edges), cpu)
    (mosaic,) = result.maps
    assert [each.status for each in live[6 + len(edges) + 5 :]] == [Status.TRACKED] * (29 - len(edges))
    painted = np.flatnonzero(np.isin(result.statuses, (Status.TRACKED, Status.RELOCALISED)))
    np.testing.assert_allclose(travel(mosaic.poses)[painted], np.outer(painted, (3, 1)), atol=1.5)
    assert np.mean(mosaic.image[..., 1] > mosaic.image[..., 2].astype(int) + 30) < 0.001


def test_a_laser_spot_does_not_delay_the_return(cpu):
    frames = passing(pan(30, step=(3, 1)), 6, [0] * 8 + list(range(10, SIZE, 25)))
    for frame in frames:
        cv2.circle(frame, (70, 75), 12, (60, 255, 90), -1)
    assert [each.status for each in run(frames, cpu)[0][25:]] == [Status.TRACKED] * 5


def test_a_laser_spot_is_tracked_through_and_left_out(cpu):
    video, frames = first_of_spiral(32)
    for frame in frames[5:]:
        cv2.circle(frame, (70, 75), 12, (60, 255, 90), -1)
    (mosaic,) = run(frames, cpu)[1].maps
    assert video.errors(mosaic.poses).max() < 1
    assert np.mean(mosaic.image[..., 1] > mosaic.image[..., 0].astype(int) + 40) < 0.001


def test_grain_does_not_hold_a_faint_scene_still(cpu):
    grain = 1 + 0.1 * cv2.GaussianBlur(np.random.default_rng(0).standard_normal((SIZE, SIZE)), None, 0.5)[..., None]
    frames = [((90 + 0.4 * frame) * grain).astype(np.uint8) for frame in pan(30, step=(4, 1))]
    np.testing.assert_allclose(travel(run(frames, cpu)[1].maps[0].poses)[-1], (116, 29), atol=1.5)


def test_a_moving_stretch_becomes_a_second_map_and_a_still_one_does_not(cpu):
    still = [limb(np.ones((SIZE, SIZE), bool))] * 10
    mosaicker, live, states = Mosaicker(device=cpu), [], []
    for frame in [*pan(4), *still, 0 * still[0], *pan(11, seed=1)]:
        live.append(mosaicker.add(frame).map)
        states.append(type(mosaicker._tracker.state).__name__)
    result = mosaicker.finish()
    assert live == [0] * 4 + [None] * 18 + [1] * 4
    assert states == ["OnMap"] * 4 + ["OnTrial"] * 10 + ["Lost"] + ["OnTrial"] * 7 + ["OnMap"] * 4
    assert [(each.map, np.flatnonzero(each.placed).tolist()) for each in result.maps] == [
        (1, list(range(15, 26))),
        (0, list(range(4))),
    ]
    assert result.statuses[4:16] == (*[Status.LOST] * 10, Status.BLANK, Status.TRACKED)


@pytest.mark.parametrize(("loop_closure", "count"), [(True, 1), (False, 2)])
def test_maps_join_where_they_meet(cpu, loop_closure, count):
    frames = pan(6, start=(40, 200)) + pan(30, step=(-11, 0), start=(400, 220))
    _, result = run(frames, cpu, loop_closure=loop_closure)
    assert len(result.maps) == count
    if loop_closure:
        np.testing.assert_allclose(travel(result.maps[0].poses)[[6, -1]], [(360, 20), (41, 20)], atol=1.5)


def test_a_short_detour_joins_the_map_that_it_returns_to(cpu):
    live, result = run(pan(4, start=(100, 200)) + pan(7, step=(-16, 0), start=(290, 200)), cpu)
    assert live[4].status == Status.LOST and Status.LOST not in result.statuses
    np.testing.assert_allclose(travel(result.maps[0].poses)[4], (190, 0), atol=1)


@pytest.mark.parametrize("count", [1, 4])
def test_a_still_start_on_something_else_is_withdrawn(cpu, count):
    _, result = run([limb(np.ones((SIZE, SIZE), bool))] * count + pan(9), cpu)
    assert len(result.maps) == 1 and result.statuses == (Status.LOST,) * count + (Status.TRACKED,) * 9


def test_going_over_old_ground_adds_no_keyframes(cpu):
    mosaicker, sweep = Mosaicker(device=cpu), pan(8, step=(12, 0))
    counts = []
    for _ in range(3):
        results = [mosaicker.add(frame) for frame in sweep + sweep[::-1]]
        counts.append(len(mosaicker._tracker._graph.keyframes))
    assert counts[0] == counts[-1] > 2
    np.testing.assert_allclose(results[-1].pose, np.eye(3), atol=0.2)


def test_the_keyframe_limit_holds(cpu):
    video, frames = first_of_spiral(42)
    mosaicker = Mosaicker(device=cpu, max_keyframes=8)
    for frame in frames:
        mosaicker.add(frame)
        assert len(mosaicker._tracker._graph.keyframes) <= 8
    result = mosaicker.finish()
    assert video.errors(result.maps[0].poses).max() < 0.6 and "limit of 8 keyframes" in result.warnings[0]


@pytest.mark.parametrize("tracking", ["keyframes", "chain"])
def test_the_smallest_map_goes_at_the_limit(cpu, monkeypatch, tracking):
    monkeypatch.setattr(maps, "MAX_MAPS", 2)
    _, result = run(pan(2) + pan(14, seed=1) + pan(12, seed=2), cpu, tracking=tracking)
    assert [each.map for each in result.maps] == [1, 2] and set(result.statuses[:2]) == {Status.LOST}
    assert "more than 2 separate maps" in result.warnings[0]


def test_a_calibration_removes_distortion(cpu):
    matrix, coefficients = np.array([[130, 0, 80], [0, 130, 80], [0, 0, 1.0]]), np.array([-0.2, 0.05, 0, 0])
    ideal = cv2.undistortPoints(np.indices((SIZE, SIZE), float).T.reshape(-1, 1, 2), matrix, coefficients, P=matrix)
    ideal = ideal.reshape(SIZE, SIZE, 2).astype(np.float32)
    frames = [cv2.remap(picture(), ideal + np.float32([100 + 9 * i, 200]), None, cv2.INTER_CUBIC) for i in range(20)]
    plain, corrected = (
        travel(run(frames, cpu, **lens)[1].maps[0].poses)[-1]
        for lens in ({}, {"camera_matrix": matrix, "distortion": coefficients})
    )
    assert abs(corrected - (171, 0)).max() < 0.7 < 5 < abs(plain - (171, 0)).max()


def test_a_blurred_keyframe_does_not_lower_what_is_asked_of_a_lost_view():
    keyframes = {key: SimpleNamespace(correlation=each) for key, each in enumerate([1, 0.9, 0.8, 0.9, 0.9, 0.4])}
    assert Recovery(SimpleNamespace(graph=SimpleNamespace(keyframes=keyframes)), None)._usual(4) == 0.9
