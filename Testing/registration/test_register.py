"""Whole registrations of generated images with a known answer."""

import dataclasses
import functools
import gc
import json
import weakref

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from medkernels import Cancelled, InputError, RegistrationParameters, Volume, register
from medkernels.device import CpuDevice
from medkernels.registration import PRESETS, Transform, pyramid
from medkernels.registration.devices import open_backend
from medkernels.registration.images import prepare
from medkernels.registration.phantom import make_pair
from medkernels.registration.terms.similarity import Similarity

pair = functools.cache(make_pair)
SMALL, FLAT = (36, 40, 28), (80, 88)
QUICK = {"start": "headers", "local_search": False, "iterations": 12, "device": "cpu"}


@functools.cache
def plain(size=SMALL):
    return register(pair(size).fixed, pair(size).moving, **QUICK)


def mapped(result, size=SMALL):
    return result.transform.map_points(pair(size).fixed_points)


def test_defaults_recover_the_deformation_to_a_fraction_of_a_voxel():
    p, steps, fractions = pair(SMALL), [], []
    result = register(
        p.fixed, p.moving, device="cpu", on_iteration=steps.append, progress=lambda f, _: fractions.append(f)
    )
    assert p.error_mm() > 7
    assert p.error_mm(result.transform) < 0.3 * p.fixed.spacing.min()
    assert np.mean(result.warp_labels(p.moving_labels).array == p.fixed_labels.array) > 0.88
    assert result.warnings == ()
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)

    report = result.report
    assert list(report.history) == steps
    assert list(dict.fromkeys(step.stage for step in steps)) == ["rigid", "affine", "bspline"]
    assert report.metric_after > 1.3 * report.metric_before
    assert 0.85 < report.overlap < 1
    assert report.smallest_jacobian == pytest.approx(result.jacobian_determinant().array.min())
    assert json.loads(json.dumps(report.as_dict()))["history"][0]["stage"] == "rigid"
    back = [result.inverse_to_sitk(), result.transform.to_sitk()]
    assert sitk.CompositeTransform(back).TransformPoint((5, 6, 7)) == pytest.approx((5, 6, 7), abs=0.1)
    wanted = sitk.Resample(p.moving.to_sitk(), p.fixed.to_sitk(), back[1], outputPixelType=sitk.sitkFloat32)
    assert np.mean(np.abs(result.warped.array - sitk.GetArrayFromImage(wanted)) < 0.51) > 0.9999


@pytest.mark.parametrize(
    "options",
    [{"metric": "mind", "local_search": False}, {"metric": "lcc", "local_search": False}, {"preset": "paper"}],
    ids=str,
)
def test_cuda_follows_the_cpu(cpu, cuda, options):
    p = pair((18, 20, 14))
    first, second = (
        register(p.fixed, p.moving, device=d, start="centers", iterations=3, **options) for d in (cpu, cuda)
    )
    assert [step.metric for step in second.report.history] == pytest.approx(
        [s.metric for s in first.report.history], abs=1e-3
    )
    assert np.abs(first.displacement_field().array - second.displacement_field().array).max() < 0.1
    assert p.error_mm(second.transform) < p.error_mm() * 0.95


def test_cuda_leaves_out_what_the_cpu_does(cpu, cuda):
    fixed = moving = pair((104, 100), same_contrast=True).moving
    marked = moving.with_array(np.where(np.hypot(*(np.indices(moving.shape).T - (50, 28)).T) < 6, 0, moving.array))
    options = {"start": "headers", "prealign": False, "local_search": False, "iterations": 2, "levels": 2}
    first, second = (register(fixed, marked, device=device, **options) for device in (cpu, cuda))
    for result in first, second:
        assert [region["image"] for region in result.report.choices["unmatched"]] == ["moving"]
        assert len(result.report.choices["grid_tests"]) == 1
    assert np.abs(first.displacement_field().array - second.displacement_field().array).max() < 0.1


def test_the_report_says_what_was_chosen():
    p = pair(SMALL)
    padded = p.fixed.array - np.int16(1000)
    padded[:, :5] = -3024
    result = register(p.fixed.with_array(padded), p.moving, **QUICK)
    choices, text = json.loads(json.dumps(result.report.as_dict()))["choices"], str(result.report)
    assert choices["padding"] == {"fixed": {"value": -3024, "voxels": padded[:, :5].size}}
    assert choices["grid_spacing_mm"] == pytest.approx(result.transform.coefficients.spacing)
    assert 1 <= choices["stiffness"] <= 6
    levels = list(dict.fromkeys((step.stage, step.level) for step in result.report.history))
    assert [(row["stage"], row["level"]) for row in choices["schedule"]] == levels
    assert f"{padded[:, :5].size:,} voxels of -3024 in the fixed image" in text and "Grid: " in text


def test_any_number_of_threads_gives_the_same_bits():
    p = pair(SMALL)
    again = register(p.fixed, p.moving, **{**QUICK, "device": CpuDevice(5)})
    assert np.array_equal(again.transform.coefficients.array, plain().transform.coefficients.array)


def test_threads_do_not_change_a_pyramid():
    image, finest = prepare(pair((401, 333)).fixed, None, "fixed"), []
    for threads in 1, 3:
        with open_backend(CpuDevice(threads)) as backend:
            finest.append(pyramid.build(backend, image, image, range(1), RegistrationParameters())[0].spline)
    assert np.array_equal(*finest)


@pytest.mark.gpu
def test_the_gpu_repeats_exactly(cuda):
    p = pair((96, 96, 64))
    first, second = (register(p.fixed, p.moving, device=cuda).transform for _ in range(2))
    assert np.array_equal(first.coefficients.array, second.coefficients.array)
    assert p.error_mm(first) < 0.9


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_improves_a_2d_pair(name):
    p = pair(FLAT, same_contrast=True)
    result = register(p.fixed, p.moving, preset=name, device="cpu")
    assert p.error_mm(result.transform) < (4.5 if result.transform.coefficients is None else 1.3)
    assert result.warped.shape == p.fixed.shape


CHANGES = {
    "model": "affine", "metric": "nmi", "start": "centers", "prealign": False, "local_search": True, "bins": 12,
    "grid_spacing": 30.0, "grid_voxels": 9.0, "smoothness": 20.0, "levels": 3, "skip_levels": 1, "iterations": 2,
    "tolerance": 0.1, "optimizer": "feedback", "local_contrast": 0.0, "denoise": False, "interpolation": "cubic",
}  # fmt: skip


def test_every_parameter_does_something():
    p = pair(FLAT)
    moving = Volume(p.moving.array, p.moving.spacing, p.moving.origin + 3)

    def outcome(**options):
        result = register(p.fixed, moving, **{**QUICK, **options})
        return result.report.history, result.warped.array.tobytes()

    assert [name for name, value in CHANGES.items() if outcome(**{name: value}) == outcome()] == []
    assert outcome(metric="lcc") != outcome(metric="lcc", window_radius=4)
    assert {*CHANGES, "window_radius", "prevent_folding", "point_tolerance"} == {
        f.name for f in dataclasses.fields(RegistrationParameters)
    }
    assert register(p.fixed, moving, **QUICK, metric="mi", window_radius=4).warnings == (
        "window_radius has no effect with metric mi",
    )
    both = register(p.fixed, moving, **{**QUICK, "grid_spacing": 40, "grid_voxels": 9})
    assert "grid_voxels has no effect beside grid_spacing" in both.warnings


@pytest.mark.parametrize("optimizer", ["lbfgs", "feedback"])
def test_folds_are_prevented_or_reported(optimizer):
    fixed, moving = pair(FLAT).fixed, pair(FLAT, seed=5).moving
    loose = {**QUICK, "smoothness": 0, "grid_voxels": 2, "iterations": 60, "optimizer": optimizer}
    assert any("folds" in line for line in register(fixed, moving, **loose, prevent_folding=False).warnings)
    assert register(fixed, moving, **loose).jacobian_determinant().array.min() > 0


@pytest.mark.parametrize("model", ["rigid", "affine"])
def test_linear_models_find_a_far_and_turned_image(model):
    p, truth = pair(SMALL, deformation_mm=0, degrees=0), np.eye(4)
    turn, scale = Rotation.from_rotvec([20, -15, 17], degrees=True).as_matrix(), 1.0 if model == "rigid" else 1.08
    truth[:3, :3], truth[:3, 3] = turn * scale, (900, -400, 300)
    moving = Volume(p.moving.array, p.moving.spacing * scale, Transform(truth).map_points(p.moving.origin), turn)
    result = register(p.fixed, moving, model=model, device="cpu")
    assert result.transform.coefficients is None
    assert np.linalg.norm(mapped(result) - Transform(truth).map_points(p.moving_points), axis=1).mean() < 0.6
    assert np.linalg.svd(result.transform.matrix[:3, :3])[1] == pytest.approx(scale, abs=1e-9 if scale == 1 else 0.02)


def twins():
    """The moving image of the 2D pair in other guises."""
    moving = pair(FLAT).moving
    values = moving.array.astype(np.float64)
    holes = np.where(np.random.default_rng(0).random(values.shape) < 0.03, np.nan, values)
    holes[3, 3], holes[40, 40] = np.inf, -np.inf
    flipped = Volume(values[:, ::-1], moving.spacing, moving.origin * [-1, 1], np.diag([-1, 1]))
    transposed = Volume(values.T, moving.spacing[::-1], moving.origin, [[0, 1], [1, 0]])
    arrays = {"z-scored": (values - values.mean()) / values.std(), "tiny": values * 1e-30, "offset": values + 1e12}
    arrays |= {"inverted": -values, "holes": holes, "int8": (values / 5 - 110).astype(np.int8)}
    arrays |= {dtype: values.astype(dtype) for dtype in ("float16", ">i2", "uint64")}
    return {name: moving.with_array(array) for name, array in arrays.items()} | {
        "flipped": flipped,
        "transposed": transposed,
    }


@pytest.mark.parametrize("guise", twins())
def test_other_guises_give_the_clean_result(guise):
    moving = twins()[guise]
    before = moving.array.copy()
    result = register(pair(FLAT).fixed, moving, **QUICK)
    assert np.linalg.norm(mapped(result, FLAT) - mapped(plain(FLAT), FLAT), axis=1).mean() < 0.35
    assert result.warped.array.dtype == moving.array.dtype
    assert np.array_equal(moving.array, before, equal_nan=True)


def test_the_unit_of_length_does_not_matter():
    p = pair(FLAT)
    result = register(*(Volume(v.array, v.spacing / 1024, v.origin / 1024) for v in (p.fixed, p.moving)), **QUICK)
    assert result.transform.map_points(p.fixed_points / 1024) * 1024 == pytest.approx(
        mapped(plain(FLAT), FLAT), abs=0.05
    )


@pytest.mark.parametrize("axis", range(3))
def test_single_slices_register_in_their_own_planes(axis):
    p, turn = pair(FLAT), Rotation.from_rotvec([0.2, 0.1, 0]).as_matrix()

    def slab(volume, height, rotation):
        direction = rotation @ np.insert(np.eye(3)[:, :2], axis, (0, 0, 1), axis=1)
        spacing, origin = np.insert(volume.spacing, axis, 3), rotation @ (*volume.origin, height)
        return Volume(np.expand_dims(volume.array, 2 - axis), spacing, origin, direction)

    result = register(slab(p.fixed, 10, np.eye(3)), slab(p.moving, -50, turn), device="cpu")
    found = result.transform.map_points(np.insert(p.fixed_points, 2, 10, axis=1)) @ turn
    assert np.linalg.norm(found - np.insert(p.moving_points, 2, -50, axis=1), axis=1).mean() < 1.2
    assert np.mean(result.warped.array > 0) > 0.85


@pytest.mark.parametrize("slices", [2, 3])
def test_thin_slabs(slices):
    p = pair(FLAT)
    fixed, moving = (Volume(np.stack([v.array] * slices), (*v.spacing, 4), (*v.origin, 0)) for v in (p.fixed, p.moving))
    result = register(fixed, moving, device="cpu")
    found = result.transform.map_points(np.insert(p.fixed_points, 2, 2, axis=1))
    assert np.linalg.norm(found[:, :2] - p.moving_points, axis=1).mean() < 1.2
    assert (result.warped.array > 0).mean(axis=(1, 2)).min() > 0.8


@pytest.mark.parametrize("role", ["fixed", "moving"])
def test_a_mask_on_another_grid_picks_which_half_to_follow(role):
    image = pair(FLAT).fixed
    moving = image.with_array(np.vstack([np.roll(image.array[:44], 3, axis=1), np.roll(image.array[44:], -3, axis=1)]))
    for side, shift in (0, 3), (1, -3):
        mask = Volume(np.full((1, 1), 255, np.uint8), (400, 110), (0, -65 + 130 * side))
        result = register(image, moving, model="rigid", device="cpu", **{f"{role}_mask": mask})
        assert result.transform.map_points([0, 0]) == pytest.approx([shift * image.spacing[0], 0], abs=0.3)


def test_smooth_blobs_are_not_overfitted():
    rng, points = np.random.default_rng(0), np.indices((64, 64)).T
    centres, widths, shift = rng.uniform(8, 56, (20, 2)), rng.uniform(4, 8, 20), 2 * np.sin(points[..., ::-1] / 12)
    fixed, moving = (
        np.exp(-(((p[..., None, :] - centres) ** 2).sum(-1)) / widths**2 / 2).sum(-1) for p in (points + shift, points)
    )
    found = register(fixed, moving, device="cpu").displacement_field().array
    assert np.linalg.norm(found - shift, axis=-1)[12:-12, 12:-12].mean() < 0.4


def test_a_mask_that_hugs_the_anatomy_does_no_harm():
    p = pair((48, 48, 32))
    result = register(p.fixed, p.moving, fixed_mask=p.fixed_labels, device="cpu")
    assert p.error_mm(result.transform) < 1.2


def test_initial_matrices_reach_what_the_search_does_not():
    p, mirror = pair(FLAT), np.array([[0, 1, 0], [1, 0, 0], [0, 0, 1]])
    moving = Volume(p.moving.array, p.moving.spacing, p.moving.origin[::-1], mirror[:2, :2])
    for initial in mirror, Transform(mirror), Transform(mirror).to_sitk():
        result = register(p.fixed, moving, initial=initial, device="cpu", local_search=False)
        assert np.linalg.norm(mapped(result, FLAT)[:, ::-1] - p.moving_points, axis=1).mean() < 1.2
        assert result.warnings == ()


@pytest.mark.parametrize("size", [FLAT, SMALL])
def test_a_non_linear_initial_transform_is_continued(size):
    p, first = pair(size), plain(size)
    for initial in first, first.transform.to_sitk():
        result = register(p.fixed, p.moving, initial=initial, device="cpu", iterations=2)
        assert result.report.metric_before == pytest.approx(first.report.metric_after, rel=0.02)
        assert p.error_mm(result.transform) < p.error_mm(first.transform) + 0.1


def test_unrelated_images_get_a_warning():
    fixed = pair(SMALL).fixed
    noise = fixed.with_array(np.random.default_rng(0).random(fixed.shape, np.float32))
    assert any("may have failed" in line for line in register(fixed, noise, **QUICK).warnings)


def test_a_run_frees_its_buffers_without_the_garbage_collector(monkeypatch):
    made, build = [], Similarity.__init__
    monkeypatch.setattr(
        Similarity, "__init__", lambda self, *args: made.append(weakref.ref(self)) or build(self, *args)
    )
    gc.disable()
    try:
        register(pair(FLAT).fixed, pair(FLAT).moving, **QUICK)
        assert {similarity() for similarity in made} == {None}
    finally:
        gc.enable()


def test_cancelling_stops_the_run():
    steps = []

    def cancel(fraction, message):
        if message.startswith("Affine"):
            raise Cancelled

    with pytest.raises(Cancelled):
        register(pair(FLAT).fixed, pair(FLAT).moving, progress=cancel, on_iteration=steps.append, **QUICK)
    assert {step.stage for step in steps} == {"rigid"}


IMAGE = np.random.default_rng(0).random((6, 8, 10), np.float32)
FAR = Volume(IMAGE, origin=(500, 0, 0))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"fixed": np.full((6, 8, 10), 7)}, "fixed image is constant: every voxel is 7"),
        ({"moving": IMAGE * np.nan}, "moving image has no finite voxel"),
        ({"fixed": IMAGE > 0.5, "fixed_mask": IMAGE > 0.5}, "constant inside its mask"),
        ({"fixed_mask": IMAGE > 0.99}, "usable voxels: it needs 64"),
        ({"fixed_mask": IMAGE * 0}, "fixed mask is empty"),
        ({"moving_mask": FAR}, "moving mask lies outside"),
        ({"fixed_mask": IMAGE[1:]}, "does not fit"),
        ({"moving": IMAGE[0]}, "fixed image is 3D, but the moving image is 2D"),
        ({"moving": IMAGE[:1]}, "swap them"),
        ({"fixed": IMAGE[:2, :2]}, "too small"),
        ({"fixed": np.broadcast_to(np.uint8(0), (2000, 2000, 2000))}, "the limits are"),
        ({"moving": Volume(IMAGE, (1e-3, 1e-3, 1e-3))}, "cannot overlap"),
        ({"grid_spacing": 1e-3}, "control points, over the limit"),
        ({"moving": FAR, "start": "headers"}, "do not overlap as their headers place them"),
        ({"moving": FAR, "initial": np.eye(4)}, "do not overlap under the initial transform"),
        ({"initial": np.eye(3)}, "initial transform is 2D"),
        ({"initial": np.diag([1, 1, 0, 1])}, "singular"),
        ({"initial": "transform.h5"}, "must be a matrix of numbers"),
        ({"initial": sitk.BSplineTransform(3), "model": "rigid"}, "not linear"),
        ({"preset": "best"}, "no preset 'best'"),
        ({"preset": "fast", "parameters": RegistrationParameters()}, "not both"),
        ({"metrik": "mi"}, "no parameter 'metrik'"),
    ],
)
def test_bad_input_is_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        register(**{"fixed": IMAGE, "moving": IMAGE, "device": "cpu", **changes})


def test_a_mask_of_uniform_tissue_draws_no_warning():
    p = make_pair((64, 64, 44))
    result = register(p.fixed, p.moving, fixed_mask=p.fixed_labels.array > 0)
    assert p.error_mm(result.transform) < 2
    assert result.warnings == ()
