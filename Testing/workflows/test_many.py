"""Series and templates, against known motion."""

import numpy as np
import pytest
import SimpleITK as sitk

from medkernels import InputError, Volume, apply_transforms, build_template, stabilize
from medkernels.registration import engine, residence
from medkernels.registration import images as images_module
from medkernels.registration.phantom import make_pair
from Testing.workflows.scenes import (
    as_transform,
    bend,
    cohort,
    enhancing,
    euler,
    round_trip_voxels,
    seen_through,
    stained,
)

FLAT = make_pair(size=(64, 64), seed=3)
HEAD = FLAT.fixed_labels.array > 0
STILL = sitk.AffineTransform(2)


def test_rigid_motion_is_found_and_removed_while_the_contrast_changes():
    pair, rng = make_pair(size=(36, 40, 28), seed=1), np.random.default_rng(0)
    numbers = rng.uniform(-7, 7, (4, 6)) * [[1], [0], [1], [1]]
    known = [euler(pair.fixed, row[:3], row[3:]).GetInverse() for row in numbers]
    frames = enhancing(pair.fixed, pair.fixed_labels, known)
    result = stabilize(sitk.JoinSeries([frame.to_sitk() for frame in frames], 2, 0.5), reference=1, device="cpu")
    found = [(*frame.pose.angles_degrees, *frame.pose.shifts_mm) for frame in result.motion]
    np.testing.assert_allclose(found, numbers, atol=0.4)
    assert result.motion[1].step_mm == result.motion[0].displacement_mm > 3
    still = np.stack([frame.array for frame in enhancing(pair.fixed, pair.fixed_labels, [known[1]] * 4)])
    moved = np.stack([frame.array for frame in frames])
    assert np.abs(result.series.array - still).mean() < 0.3 * np.abs(moved - still).mean()
    np.testing.assert_array_equal(result.series.array[1], frames[1].array)
    assert (result.series.time_origin, result.series.time_step, result.warnings) == (2, 0.5, ())


def test_so_is_motion_that_is_not_rigid():
    known = [STILL, *(as_transform(FLAT.fixed, bend(FLAT.fixed, seed, 3)) for seed in range(6))]
    result = stabilize(enhancing(FLAT.fixed, FLAT.fixed_labels, known), model="bspline", device="cpu")
    found = [frame.transform.to_sitk() for frame in result.motion]
    assert round_trip_voxels([STILL] * 6, known[1:], FLAT.fixed, HEAD).min() > 1
    assert round_trip_voxels(found[1:], known[1:], FLAT.fixed, HEAD).mean() < 0.5


def test_a_mask_chooses_what_is_held_still():
    frame, left = FLAT.fixed.array.copy(), np.indices(HEAD.shape)[1] < 28
    frame[:, :32] = np.roll(frame[:, :32], 2, axis=0)
    _, motion = stabilize([FLAT.fixed, FLAT.fixed.with_array(frame)], mask=left, device="cpu").motion
    assert (*motion.pose.shifts_mm, motion.displacement_mm) == pytest.approx((0, 6.875, 6.875), abs=0.3)


def test_a_blank_frame_is_named_and_a_blank_reference_refused():
    frames = [FLAT.fixed, FLAT.fixed.with_array(0 * FLAT.fixed.array), FLAT.fixed]
    result = stabilize(frames, device="cpu")
    assert result.warnings == ("frame 1: not corrected, since the moving image is constant: every voxel is 0",)
    assert result.series.array.dtype == np.int16 and result.motion[1].pose is None
    for series, options, cause in (
        (frames, {"reference": 1}, "the fixed image is constant"),
        (frames, {"reference": 3}, "from 0 to 2"),
        (FLAT.fixed, {}, "two frames or more"),
        ([FLAT.fixed, Volume(FLAT.fixed.array)], {}, "not on the grid"),
    ):
        with pytest.raises(InputError, match=cause):
            stabilize(series, device="cpu", **options)


def test_a_template_recovers_the_shape_that_its_images_came_from():
    images, known = cohort(FLAT.fixed, 3, voxels=4)
    template = build_template(images, rounds=3, start="headers", device="cpu")
    found = [transform.to_sitk() for transform in template.transforms]
    assert round_trip_voxels([STILL] * 3, known, FLAT.fixed, HEAD).min() > 1
    assert round_trip_voxels(found, known, FLAT.fixed, HEAD).max() < 0.5
    assert template.image.same_grid(FLAT.fixed)
    assert np.corrcoef(template.image.array[HEAD], FLAT.fixed.array[HEAD])[0, 1] > 0.98


def test_turned_ct_images_on_other_grids_keep_their_size_and_their_units():
    ct = FLAT.fixed.with_array(FLAT.fixed.array - 1000.0)
    images = []
    for degrees, shift in (25, (300, 0)), (-25, (-300, 0)):
        array = seen_through(ct, euler(ct, [degrees], (0, 0))).array
        images.append(Volume(array, ct.spacing, ct.origin + shift))
    images[1] = Volume.from_sitk(sitk.PermuteAxes(images[1].to_sitk(), [1, 0]))
    template = build_template(images, rounds=2, model="affine", device="cpu")
    assert template.image.same_grid(ct)
    carried = apply_transforms(images[1], template.transforms[1], template.image, interpolation="cubic")
    for image in template.image, carried:
        assert np.abs(image.array - ct.array).mean() < 12


def test_a_series_prepares_its_fixed_image_once(monkeypatch):
    roles, prepare = [], images_module.prepare
    for module in engine, residence:
        monkeypatch.setattr(module, "prepare", lambda *given: (roles.append(given[2]), prepare(*given))[1])
    stabilize([FLAT.fixed] * 3, iterations=2, device="cpu")
    assert sorted(roles) == ["fixed", "moving", "moving"]


def test_colour_frames_are_held_still_in_colour():
    slide = stained(FLAT.fixed)
    frames = [slide.with_array(np.roll(slide.array, step, axis=1), is_vector=True) for step in (0, 3)]
    result = stabilize(frames, device="cpu")
    assert result.motion[1].pose.shifts_mm == pytest.approx((3 * slide.spacing[0], 0), abs=0.2)
    assert result.series.array.dtype == np.uint8 and np.abs(result.series.array[1] - 1.0 * slide.array).mean() < 1.5
    with pytest.raises(InputError, match="other colour channels"):
        stabilize([slide, FLAT.fixed], device="cpu")
