"""Points, guiding labels, channels, colours, rigid parts and corrections, on generated pairs with a known answer."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medkernels import Cancelled, InputError, Volume, register
from medkernels.registration import Corrector, pyramid
from medkernels.registration.engine import Fixed
from medkernels.registration.phantom import make_pair
from medkernels.registration.steering.points import Pairs, contradicting

pair = functools.cache(make_pair)
SMALL, FLAT = (30, 34, 24), (80, 88)
QUICK = {"start": "headers", "local_search": False, "iterations": 15, "device": "cpu"}
quick = settings(max_examples=30, derandomize=True, deadline=None, database=None)


@functools.cache
def plain(size=FLAT, model="bspline"):
    return register(pair(size).fixed, pair(size).moving, **QUICK, model=model)


def noise(like, seed):
    return like.with_array(ndimage.gaussian_filter(np.random.default_rng(seed).random(like.shape), 0.7))


@pytest.mark.parametrize(("count", "degrees", "start"), [(1, 0, "headers"), (1, 90, "search"), (3, 140, "headers")])
def test_rough_points_set_a_start_that_nothing_else_would_find(count, degrees, start):
    p = pair(FLAT)
    turn = Rotation.from_rotvec([0, 0, degrees], degrees=True).as_matrix()[:2, :2]
    moving = Volume(p.moving.array, p.moving.spacing, turn @ p.moving.origin + 500, turn)
    truth = p.moving_points @ turn.T + 500
    clicks = p.fixed_points[:count], truth[:count] + np.random.default_rng(0).normal(0, 2, (count, 2))
    result = register(p.fixed, moving, points=clicks, point_tolerance=6, **{**QUICK, "start": start})
    assert np.linalg.norm(result.transform.map_points(p.fixed_points) - truth, axis=1).mean() < 0.8
    assert [point["contradicts"] for point in result.report.choices["points"]] == [False] * count


def test_points_pull_where_the_images_say_nothing_but_only_beyond_their_tolerance():
    p = pair(FLAT)
    images, points = (noise(p.fixed, 0), noise(p.moving, 1)), (p.fixed_points[:40], p.moving_points[:40])
    errors = {}
    for tolerance in 0.3, 30:
        result = register(*images, points=points, point_tolerance=tolerance, **QUICK)
        errors[tolerance] = np.linalg.norm(result.transform.map_points(points[0]) - points[1], axis=1)
        assert [point["error_mm"] for point in result.report.choices["points"]] == pytest.approx(
            errors[tolerance], abs=1e-3
        )
    assert errors[0.3].mean() < 1.5 < 3 < errors[30].mean()


def test_a_wrong_pair_is_named_and_does_no_harm():
    p = pair(SMALL)
    moving_points = p.moving_points[:10].copy()
    moving_points[6] *= -0.8
    result = register(p.fixed, p.moving, points=(p.fixed_points[:10], moving_points), **QUICK)
    assert [warning.split(",")[0] for warning in result.warnings] == ["point pair 7 contradicts the others"]
    assert p.error_mm(result.transform) < 1.1 * p.error_mm(plain(SMALL).transform)


@quick
@given(st.integers(0, 10**6), st.integers(5, 40), st.floats(0.8, 1.25))
def test_only_swapped_pairs_contradict_under_any_pose_and_size(seed, count, scale):
    rng = np.random.default_rng(seed)
    fixed = rng.uniform(-80, 80, (count, 3))
    moving = scale * Rotation.random(random_state=seed).apply(fixed + 4 * np.sin(fixed[:, ::-1] / 40))
    moving += rng.normal(0, 1, fixed.shape) + 300
    assert contradicting(fixed, moving, 2) == []
    if count >= 8:
        far = int(np.argmax(np.linalg.norm(fixed - fixed[0], axis=1)))
        moving[[0, far]] = moving[[far, 0]]
        assert sorted(contradicting(fixed, moving, 2)) == [0, far]


@quick
@given(st.integers(0, 10**6))
def test_the_points_pose_is_scipys_and_two_points_add_no_twist(seed):
    fixed, turn = np.random.default_rng(seed).uniform(-80, 80, (6, 3)), Rotation.random(random_state=seed)
    moving = turn.apply(fixed) + 7
    assert Pairs.of(fixed, moving, 0.01).pose()[:3] == pytest.approx(np.c_[turn.as_matrix(), [7] * 3], abs=1e-3)
    least = Rotation.align_vectors(moving[0] - moving[1], fixed[0] - fixed[1])[0]
    assert Pairs.of(fixed[:2], moving[:2], 0.01).pose()[:3, :3] == pytest.approx(least.as_matrix(), abs=1e-3)


def test_labels_guide_images_that_have_nothing_in_common_from_far_away():
    p = pair(FLAT)
    tiles = [labels.array * 10 for labels in (p.fixed_labels, p.moving_labels)]
    moving = Volume(noise(p.moving, 1).array, p.moving.spacing, p.moving.origin + 400)
    cropped = Volume(tiles[1][3:, 2:], moving.spacing, moving.origin + moving.spacing * (2, 3))
    tiles[0][0, 0] = 99
    result = register(noise(p.fixed, 0), moving, guide_labels=(tiles[0], cropped), device="cpu", iterations=15)
    assert np.linalg.norm(result.transform.map_points(p.fixed_points) - p.moving_points - 400, axis=1).mean() < 1.2
    assert "labels that only one of the guides has were left out: 99" in result.warnings


def test_more_labels_than_images_each_find_their_partner():
    y, x = np.indices((72, 72))
    centres = np.indices((4, 4)).reshape(2, -1).T * 16 + 12
    shifted = centres + np.random.default_rng(0).uniform(-3, 3, centres.shape)
    maps = [sum((np.hypot(x - a, y - b) < 5) * (n + 1) for n, (a, b) in enumerate(side)) for side in (centres, shifted)]
    result = register(noise(Volume(x), 0), noise(Volume(x), 1), guide_labels=maps, **QUICK)
    assert np.linalg.norm(result.transform.map_points(centres) - shifted, axis=1).max() < 1


def test_a_channel_shows_what_the_first_pair_lacks():
    p = pair(FLAT)
    blank = [
        image.with_array(np.where(labels.array > 2, 500, image.array))
        for image, labels in ((p.fixed, p.fixed_labels), (p.moving, p.moving_labels))
    ]
    finer = Volume(
        p.moving.array.repeat(2, axis=1), p.moving.spacing / (2, 1), p.moving.origin - p.moving.spacing * (0.25, 0)
    )
    alone, helped = (register(*blank, channels=more, **QUICK) for more in ([], [(p.fixed, finer)]))
    assert p.error_mm(helped.transform) < 0.8 < 2 < p.error_mm(alone.transform)


def test_colours_of_one_brightness_register_and_warp_in_colour():
    p = pair(FLAT, same_contrast=True)
    fixed, moving = (
        image.with_array(np.uint8(128 + (image.array[..., None] / 1100 - 0.5) * [200, -102, 0]), is_vector=True)
        for image in (p.fixed, p.moving)
    )
    result = register(fixed.to_sitk(), moving, **QUICK)
    assert p.error_mm(result.transform) < 0.6
    assert (result.warped.array.shape, result.warped.array.dtype) == (fixed.array.shape, np.uint8)
    for colour in range(3):
        assert np.array_equal(result.warped.array[..., colour], result.warp(moving.array[..., colour]).array)
    assert np.isfinite(result.uncertainty().array).all()


@pytest.mark.parametrize("size", [FLAT, (44, 48, 36)])
def test_rigid_parts_keep_their_volume_and_shape_though_the_images_differ_in_size(size):
    p = pair(size)
    moving = Volume(p.moving.array, 1.08 * p.moving.spacing, 1.08 * p.moving.origin)
    places = np.indices(moving.size).T * moving.spacing + moving.origin
    bone = np.linalg.norm((places - 25) / [1, 2, 1][: len(size)], axis=-1) < 13
    result = register(p.fixed, moving, rigid=bone, **QUICK)
    inside = result.warp_labels(bone).array
    assert np.mean(abs(result.jacobian_determinant().array[inside] - 1) < 0.02) > 0.95
    ends = (np.indices(p.fixed.size).T * p.fixed.spacing + p.fixed.origin)[inside][[0, -1]]
    assert np.linalg.norm(np.diff(result.transform.map_points(ends), axis=0)) == pytest.approx(
        np.linalg.norm(np.diff(ends, axis=0)), rel=0.02
    )
    far = np.linalg.norm(p.fixed_points - 25, axis=1) > 55
    assert (
        np.linalg.norm(result.transform.map_points(p.fixed_points) - 1.08 * p.moving_points, axis=1)[far].mean() < 1.5
    )
    assert result.warnings == ()
    beside = np.full((1, len(size)), 5.0)
    assert Corrector(result).correct(beside, result.transform.map_points(beside + 3)).warnings == ()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"points": ([[0, 0]], [[0, 0], [1, 1]])}, "1 are fixed and 2 moving"),
        ({"points": ([[0, 0], [0, 400]], [[0, 0], [1, 1]])}, "fixed point 2 lies .* outside .* LPS"),
        ({"points": ([[0, np.nan]], [[0, 0]])}, "finite coordinates"),
        ({"points": ([], [])}, "no points"),
        ({"points": "clicks.csv"}, "must be a pair"),
        ({"guide_labels": (np.ones(FLAT[::-1]), np.full(FLAT[::-1], 2))}, "no label in common"),
        ({"guide_labels": (np.ones(FLAT[::-1]), np.full(FLAT[::-1], 0.5))}, "moving guide is no label map"),
        ({"channels": [(np.eye(*FLAT[::-1]), Volume(np.eye(9), origin=(900, 0)))]}, "channel 1 lies outside"),
        ({"channels": (np.eye(*FLAT[::-1]),) * 2}, "must be a pair"),
        ({"rigid": np.zeros(FLAT[::-1])}, "rigid parts is empty"),
        ({"rigid": np.ones(FLAT[::-1]), "model": "affine"}, "need model bspline"),
        ({"outside": 0.5}, "cannot hold"),
    ],
)
def test_bad_steering_is_refused_by_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        register(pair(FLAT).fixed, pair(FLAT).moving, **QUICK, **options)


def test_beyond_a_ct_there_is_air_unless_told_otherwise():
    p = pair(FLAT)
    ct = p.moving.with_array(np.where(p.moving_labels.array > 0, p.moving.array, -1000).astype(np.int16))
    corners = [register(p.fixed, ct, outside=value, **QUICK).warped.array[::87, ::79] for value in (None, 7)]
    assert set(corners[0].flat) == {-1000}
    assert 7 in corners[1]


def test_a_correction_is_met_nearby_only_and_is_taken_back_whole():
    first, p = plain(), pair(FLAT)
    shown = np.array([[-30.0, -40], [35, 30]])
    belongs, moving = np.add(shown, [[5, 3], [-4, 0]]), first.transform.map_points(shown)
    with Corrector(first) as corrector, ThreadPoolExecutor(1) as elsewhere:
        one = corrector.correct(belongs[:1], moving[:1])
        two = elsewhere.submit(corrector.correct, belongs, moving).result()
        assert two.transform.map_points(belongs) == pytest.approx(moving, abs=0.2)
        assert two.report.smallest_jacobian > 0
        assert two.warnings == ()
        assert np.array_equal(two.warped.array, two.warp(p.moving).array)
        far = p.fixed_points[np.linalg.norm(p.fixed_points - belongs[0], axis=1) > 55]
        assert one.transform.map_points(far) == pytest.approx(first.transform.map_points(far), abs=1e-4)

        def cancel(fraction, message):
            raise Cancelled

        with pytest.raises(Cancelled):
            corrector.correct(belongs + 1, moving, cancel)
        assert corrector.correct(belongs[:1], moving[:1]) is one
        second = corrector.correct(belongs[1:], moving[1:])
        assert second.transform.map_points(shown[0]) == pytest.approx(moving[0], abs=1e-4)
        assert corrector.correct([], []) is first
    with pytest.raises(InputError, match="closed"):
        corrector.correct(belongs, moving)


def test_one_drag_frees_a_whole_structure_that_had_settled_on_its_neighbour():
    y, x = np.indices((96, 96))
    texture = noise(Volume(x), 0).array

    def picture(*spots):
        return texture * (np.hypot(x - 48, y - 48) > 30) + sum(np.hypot(x - a, (y - 48) / 2) < 3 for a in spots)

    first = register(picture(48), picture(47, 57), **QUICK)
    better = Corrector(first).correct([[48, 48]], [[57, 48]])
    ends = np.array([[48, 44], [48, 52]])
    assert first.transform.map_points(ends)[:, 0] == pytest.approx([47, 47], abs=1)
    assert better.transform.map_points(ends)[:, 0] == pytest.approx([57, 57], abs=1)


def test_a_corrected_rigid_result_stays_rigid():
    first = plain(model="rigid")
    moving = first.transform.map_points([[10, 10]]) + 4
    better = Corrector(first).correct([[10, 10]], moving).transform
    assert better.coefficients is None
    assert np.linalg.svd(better.matrix[:2, :2])[1] == pytest.approx([1, 1], abs=1e-5)
    assert np.linalg.norm(better.map_points([[10, 10]]) - moving) < 1.5


def test_a_fixed_image_is_prepared_once_and_gives_the_same_bits(monkeypatch):
    p, layers, layer = pair(FLAT), [], pyramid._layer
    expected, fixed = plain().transform.coefficients.array, Fixed(p.fixed)
    monkeypatch.setattr(pyramid, "_layer", lambda *args: layers.append(args) or layer(*args))
    for _ in range(2):
        assert np.array_equal(register(fixed, p.moving, **QUICK).transform.coefficients.array, expected)
    assert len(layers) == 3


def test_everything_at_once_on_gpu_arrays_agrees_with_the_cpu(cuda):
    p = pair((40, 44))
    options = {
        **QUICK,
        "iterations": 4,
        "metric": "mi",
        "points": (p.fixed_points[:4], p.moving_points[:4]),
        "guide_labels": (p.fixed_labels.array > 2, p.moving_labels.array > 2),
        "channels": [(p.fixed.array // 2, p.moving.array // 2)],
    }
    with cuda.stream() as stream:
        resident = [image.with_array(stream.upload(image.array)) for image in (p.fixed, p.moving)]
    with pytest.raises(InputError, match="on the GPU, but the device is the CPU"):
        register(*resident, **options)
    results = register(p.fixed, p.moving, **options), register(*resident, **{**options, "device": cuda})
    results = [Corrector(result).correct(p.fixed_points[9:10], p.moving_points[9:10] + 3) for result in results]
    expected, found = (result.transform.map_points(p.fixed_points) for result in results)
    assert found == pytest.approx(expected, abs=0.2)
    with cuda.stream() as stream:
        assert np.array_equal(stream.download(results[1].warped.array), results[1].warp(p.moving).array)
