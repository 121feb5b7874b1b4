"""What a finished map shows and says: curved tissue, burns, poor frames, doubts, gaps, vessels and points."""

import functools

import cv2
import numpy as np
import pytest

from medkernels import InputError
from medkernels.mosaic import Mosaicker, Status
from medkernels.mosaic.homography import transform
from medkernels.mosaic.painting import votes
from Testing.mosaic.bowl import PROBES, Bowl, landed_on
from Testing.mosaic.scenes import SIZE, limb, pan, picture, run

BURN, WHITE = (290, 285), (225, 215, 205)


@functools.cache
def curved(device):
    bowl = Bowl()
    return bowl, *run(bowl.frames, device)


def test_a_curved_placenta_is_flattened_at_an_even_scale(hardware):
    bowl, _, result = curved(hardware)
    (mosaic,), landed = result.maps, landed_on(result.maps[0])
    errors = bowl.revisit_errors(landed)
    assert not result.warnings and bowl.unevenness(landed) < 1.3
    assert np.median(errors) < 0.4 and np.percentile(errors, 95) < 1.3
    assert np.median(bowl.revisit_errors(transform(mosaic.poses, PROBES))) > 2 * np.median(errors)


def test_a_flat_placenta_under_a_tilted_scope_is_drawn_true(cpu):
    bowl = Bowl(50, curvature=0, seed=1)
    landed = landed_on(run(bowl.frames, cpu)[1].maps[0])
    assert bowl.unevenness(landed) < 1.35 and np.percentile(bowl.revisit_errors(landed), 95) < 0.6


def test_each_pose_is_the_best_homography_and_points_go_both_ways(cpu):
    mosaic = curved(cpu)[2].maps[0]
    for frame, landed in list(enumerate(landed_on(mosaic)))[::9]:
        np.testing.assert_allclose(mosaic.to_frame(frame, landed), PROBES, atol=0.01)
        poses = np.linalg.inv(mosaic.poses[frame]), cv2.findHomography(landed, PROBES)[0]
        ours, best = (np.sqrt(np.mean((transform(pose, landed) - PROBES) ** 2)) for pose in poses)
        assert ours < 1.5 * best
        assert np.hypot(*(mosaic.path[mosaic.best_frame(mosaic.path[frame])] - mosaic.path[frame])) < SIZE / 3
    assert np.isnan(mosaic.to_map(0, (-40, 80))).all() and np.isnan(mosaic.to_frame(0, mosaic.path[35])).all()
    assert mosaic.best_frame((-500, 0)) is None


@pytest.mark.parametrize(
    ("frame", "points", "message"),
    [
        (70, (1, 2), "no frame 70"),
        (-1, (1, 2), "no frame -1"),
        (0.5, (1, 2), "whole"),
        (0, (1, 2, 3), "x and y"),
        ([0, 1], np.ones((3, 2)), "2 frames for 3"),
    ],
)
def test_bad_points_name_their_cause(cpu, frame, points, message):
    with pytest.raises(InputError, match=message):
        curved(cpu)[2].maps[0].to_map(frame, points)


def test_a_pin_is_followed_while_the_map_grows(cpu):
    mosaicker = Mosaicker(device=cpu)
    for frame in pan(12):
        mosaicker.add(frame)
    on_map = mosaicker.to_map(2, (100, 70))
    np.testing.assert_allclose(on_map, [(112, 74)], atol=0.3)
    np.testing.assert_allclose(mosaicker.to_frame(11, on_map), [(46, 52)], atol=0.3)
    assert 3 <= mosaicker.best_frame(on_map[0]) <= 7


def test_points_are_the_frames_own_under_a_calibration(cpu):
    matrix, coefficients = np.array([[130, 0, 80], [0, 130, 80], [0, 0, 1.0]]), np.array([-0.2, 0.05, 0, 0])
    mosaic = run(pan(1), cpu, camera_matrix=matrix, distortion=coefficients)[1].maps[0]
    ideal = cv2.undistortPoints(PROBES[:, None], matrix, coefficients, P=matrix)[:, 0]
    np.testing.assert_allclose(landed := mosaic.to_map(0, PROBES), transform(mosaic.poses[0], ideal), atol=0.05)
    np.testing.assert_allclose(mosaic.to_frame(0, landed), PROBES, atol=0.01)


def there_and_back(change):
    """The way back is over what `change` makes of each frame, given the corner of the placenta that it shows."""
    out = pan(22, step=(8, 0), start=(120, 200))
    return out + [change(frame.copy(), (288 - 8 * n, 200)) for n, frame in enumerate(out[::-1])]


def against_truth(mosaic, image):
    """Its part along the middle of the path, and the placenta's."""
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    found = cv2.warpPerspective(image, mosaic.poses[0], (328, SIZE), flags=flags)
    return found[20:-20, 40:-40].astype(int), picture()[220:340, 160:408].astype(int)


def test_a_burn_shows_as_last_seen_and_not_as_first_seen(cpu):
    frames = there_and_back(lambda frame, corner: cv2.circle(frame, np.subtract(BURN, corner).tolist(), 11, WHITE, -1))
    mosaic = run(frames, cpu, correct_lighting=False)[1].maps[0]
    (last, _), (first, truth) = against_truth(mosaic, mosaic.image), against_truth(mosaic, mosaic.before)
    spot = np.s_[BURN[1] - 226 : BURN[1] - 214, BURN[0] - 166 : BURN[0] - 154]
    assert abs(last[spot] - WHITE).mean() < 5 and abs(first[spot] - truth[spot]).mean() < 5
    assert mosaic.best_frame(mosaic.to_map(12, np.subtract(BURN, (216, 200)))[0]) >= 22


def test_a_wide_change_that_lasts_is_taken_for_the_tissue(cpu):
    (before,), after = pan(1), pan(1)[0].copy()
    after[:, 100:] = pan(1, seed=1)[0][:, 100:]
    statuses = run([before] * 3 + [after] * 45, cpu)[1].statuses
    assert statuses == (*[Status.TRACKED] * 3, *[Status.UNCERTAIN] * 40, *[Status.TRACKED] * 5)


@pytest.mark.parametrize(
    "spoil", [lambda frame, _: cv2.GaussianBlur(frame, None, 2.5), lambda frame, _: frame // 3], ids=["blurred", "dim"]
)
def test_a_poor_pass_does_not_replace_a_good_one(cpu, spoil):
    result = run(there_and_back(spoil), cpu, correct_lighting=False)[1]
    found, truth = against_truth(result.maps[0], result.maps[0].image)
    assert result.maps[0].placed.all() and abs(found - truth).mean() < 2.5


def test_a_light_that_goes_out_does_not_darken_the_map(cpu):
    frames = [(frame * 0.7 ** max(n - 3, 0)).astype(np.uint8) for n, frame in enumerate(pan(9, step=(25, 0)))]
    mosaic = run(frames, cpu)[1].maps[0]
    x, y = np.rint(mosaic.to_map(0, PROBES)).astype(int).T
    assert 0.7 < mosaic.image[y, x].mean() / frames[0].mean() < 1.4


def test_particles_give_way(cpu, monkeypatch):
    rng, frames = np.random.default_rng(0), [frame.copy() for frame in pan(22, step=(8, 0), start=(120, 200))]
    for frame in frames:
        for centre in rng.integers(20, 140, (4, 2)).tolist():
            cv2.circle(frame, centre, 3, (255, 255, 255), -1)
    white = []
    for claim in votes.FOREIGN_CLAIM, 1.0:
        monkeypatch.setattr(votes, "FOREIGN_CLAIM", claim)
        mosaic = run(frames, cpu, correct_lighting=False)[1].maps[0]
        white.append((against_truth(mosaic, mosaic.image)[0].min(axis=2) > 200).sum())
    assert white[0] < white[1] / 4


def test_a_view_half_covered_by_a_limb_keeps_its_place(cpu):
    frames, cover = np.array(pan(40, step=(6, 0), start=(100, 200))), limb(np.ones((SIZE, SIZE), bool))
    for n, frame in enumerate(frames[8:30]):
        frame[: min(20 * n + 20, SIZE // 2)] = cover[: min(20 * n + 20, SIZE // 2)]
    (mosaic,) = run(frames, cpu)[1].maps
    np.testing.assert_allclose(mosaic.to_frame(0, mosaic.to_map(12, (50, 120))), [(122, 120)], atol=0.5)
    assert mosaic.placed.all() and np.mean(mosaic.image[..., 1] > mosaic.image[..., 2].astype(int) + 30) < 0.001


def test_a_map_that_overlays_other_tissue_warns_and_says_where(cpu):
    """The way round comes back to other tissue than it left, as it would on a map that had drifted."""
    corners = [(100 + 12 * n, 60) for n in range(18)] + [(304, 60 + 12 * n) for n in range(1, 16)]
    corners += [(304 - 12 * n, 240) for n in range(1, 18)] + [(100, 240 - 12 * n) for n in range(1, 16)]
    other = picture().copy()
    other[:240] = picture(1)[:240]
    frames = [(picture() if n < 40 else other)[y : y + SIZE, x : x + SIZE] for n, (x, y) in enumerate(corners)]
    result = run(frames, cpu, loop_closure=False)[1]
    assert any("may be wrong near pixel" in warning for warning in result.warnings)
    assert np.hypot(*(result.maps[0].doubts[:, :2] - result.maps[0].path[0]).T).max() < SIZE


@pytest.mark.parametrize("drift", [0, 40])
def test_passes_that_meet_only_at_their_rims_are_checked_there(cpu, drift):
    corners = [(100 + 12 * n, 100) for n in range(21)] + [(340, 100 + 12 * n) for n in range(1, 9)]
    corners += [(340 - 12 * n, 196) for n in range(1, 21)]
    other = picture().copy()
    other[:, :260] = np.roll(picture(), drift, axis=0)[:, :260]
    frames = [(picture() if n < 29 else other)[y : y + SIZE, x : x + SIZE] for n, (x, y) in enumerate(corners)]
    (mosaic,) = run(frames, cpu, loop_closure=False)[1].maps
    assert bool(len(mosaic.doubts)) == bool(drift)
    assert (abs(mosaic.doubts[:, 1] - mosaic.path[[0, -1], 1].mean()) < 20).all()


def test_a_hole_inside_a_loop_is_outlined(cpu):
    corners = [(100 + 20 * n, 100) for n in range(11)] + [(300, 100 + 20 * n) for n in range(1, 11)]
    corners += [(400 - x, 400 - y) for x, y in corners[1:]]
    result = run([picture()[y : y + SIZE, x : x + SIZE] for x, y in corners], cpu)[1]
    (outline,) = result.maps[0].gaps()
    ends = transform(np.linalg.inv(result.maps[0].poses[0]), np.array([outline.min(axis=0), outline.max(axis=0)]))
    np.testing.assert_allclose(ends, [(160, 160), (200, 200)], atol=7)
    assert set(result.statuses) == {Status.TRACKED} and not result.warnings


def test_vessels_are_stressed(cpu):
    faint = [(100 + 0.3 * frame).astype(np.uint8) for frame in pan(22, step=(8, 0), start=(120, 200))]
    mosaic = run(faint, cpu)[1].maps[0]
    (plain, truth), (stressed, _) = against_truth(mosaic, mosaic.image), against_truth(mosaic, mosaic.vessels())
    vessel, bare = truth[..., 1] < 80, truth[..., 1] > 115
    before, after = (1 - each[vessel].mean() / each[bare].mean() for each in (plain, stressed))
    assert after > 2 * before and not mosaic.vessels()[mosaic.coverage == 0].any()


def test_a_long_chain_says_that_it_is_unchecked(cpu):
    assert "nothing checks" in run(pan(14, step=(15, 0)), cpu, tracking="chain", model="similarity")[1].warnings[0]
