"""Images and points through transforms, against SimpleITK."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medkernels import InputError, Series, Volume, apply_transforms, transform_points
from medkernels.background import background
from medkernels.registration import Transform
from medkernels.warp import is_label_map

INTERPOLATORS = {"nearest": sitk.sitkNearestNeighbor, "linear": sitk.sitkLinear, "cubic": sitk.sitkBSpline}


def smooth(seed, n=3, components=()):
    """Each seed has its own oblique grid, all of them about the origin."""
    rng = np.random.default_rng(seed)
    shape, spacing = rng.integers(18, 24, n), rng.uniform(1.6, 2.2, n)
    axes = Rotation.from_rotvec(rng.normal(0, 0.2, 3) * [n == 3, n == 3, 1]).as_matrix()[:n, :n]
    array = ndimage.gaussian_filter(rng.normal(size=(*shape, *components)), 2.5, axes=range(n))
    origin = -axes @ (spacing * shape[::-1]) / 2
    return Volume(array / np.abs(array).max(), spacing, origin, axes, is_vector=bool(components))


def affine(seed=0, n=3):
    rng = np.random.default_rng(seed)
    matrix = np.eye(n) + rng.normal(0, 0.08, (n, n))
    return sitk.AffineTransform(matrix.ravel().tolist(), rng.normal(0, 2, n).tolist(), rng.normal(0, 9, n).tolist())


def spline(seed=0, n=3):
    """It reaches well past the images."""
    domain = sitk.Image([100] * n, sitk.sitkUInt8)
    domain.SetOrigin([-50] * n)
    transform = sitk.BSplineTransformInitializer(domain, [8] * n)
    transform.SetParameters(np.random.default_rng(seed).normal(0, 2.5, transform.GetNumberOfParameters()).tolist())
    return transform


def field(seed=0, n=3, shift=0):
    shifts = smooth(seed, n, (n,))
    return sitk.DisplacementFieldTransform(shifts.with_array(3 * shifts.array + shift, is_vector=True).to_sitk())


def resampled(volume, like, transforms, interpolation="linear", outside=0):
    composite = sitk.CompositeTransform(transforms)
    return sitk.GetArrayFromImage(
        sitk.Resample(volume.to_sitk(), like.to_sitk(), composite, INTERPOLATORS[interpolation], outside)
    )


@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("interpolation", INTERPOLATORS)
@pytest.mark.parametrize("kinds", [[affine], [spline], [affine, field], [field, spline, affine, affine]])
def test_a_chain_is_resampled_once_as_simpleitk_does_it(kinds, interpolation, n):
    image, like = smooth(1, n), smooth(2, n)
    transforms = [kind(seed, n) for seed, kind in enumerate(kinds)]
    found = apply_transforms(image, transforms, like, interpolation=interpolation, outside=-5)
    assert found.same_grid(like) and 0.3 < np.mean(found.array > -5) < 1
    np.testing.assert_allclose(found.array, resampled(image, like, transforms, interpolation, -5), atol=1e-5)


@pytest.mark.parametrize("n", [2, 3])
@pytest.mark.parametrize("seed", range(5))
def test_points_go_both_ways(seed, n):
    transforms = [affine(seed, n), spline(seed, n), field(seed, n, shift=10 * (seed % 2))]
    fixed = np.random.default_rng(seed).uniform(-9, 9, (50, n))
    moving = np.array([sitk.CompositeTransform(transforms).TransformPoint(point) for point in fixed.tolist()])
    np.testing.assert_allclose(transform_points(fixed, transforms, invert=True), moving, atol=1e-5)
    np.testing.assert_allclose(transform_points(moving, transforms), fixed, atol=1e-3)


def test_inverted_each_voxel_comes_from_the_point_that_maps_onto_it():
    fixed, like, transforms = smooth(3), smooth(4), [affine(), spline(), field(3)]
    places = np.einsum("pi,izyx->zyxp", fixed.lps_from_index[:3, :3], np.indices(fixed.shape)[::-1]) + fixed.origin
    sources = apply_transforms(fixed.with_array(places, is_vector=True), transforms, like, invert=True, outside=np.nan)
    inner = ndimage.binary_erosion(np.isfinite(sources.array[..., 0]), np.ones((3, 3, 3)))
    assert inner.mean() > 0.2
    forward, image = sitk.CompositeTransform(transforms), like.to_sitk()
    landed = [
        image.TransformPhysicalPointToContinuousIndex(forward.TransformPoint(p)) for p in sources.array[inner].tolist()
    ]
    np.testing.assert_allclose(landed, np.argwhere(inner)[:, ::-1], atol=1e-3)


def test_a_transform_of_the_engine_is_taken_as_it_is():
    shift = Transform(np.eye(4) + 2 * np.eye(4, k=3))
    assert transform_points([5, 5, 5], shift).tolist() == [3, 5, 5]


@pytest.mark.parametrize("dtype", ["u1", "i2", "u8", "f4"])
def test_labels_are_never_mixed_and_integers_are_rounded(dtype):
    image, like = smooth(1), smooth(2)
    numbers = np.array([0, 3, 2**60 + 1 if dtype == "u8" else 200], dtype)
    labels = image.with_array(numbers[np.digitize(image.array, [-0.1, 0.2])])
    found = apply_transforms(labels, spline(), like).array
    assert found.dtype == dtype and set(np.unique(found)) == set(numbers)
    grey = image.with_array(np.rint(100 * image.array + 100).astype(dtype))
    exact = resampled(grey.with_array(grey.array.astype(float)), like, [spline()])
    assert np.abs(apply_transforms(grey, spline(), like, outside=0).array - exact).max() < 0.501


@pytest.mark.parametrize("interpolation", INTERPOLATORS)
def test_a_hole_neither_grows_nor_spoils_the_rest(interpolation):
    image, like = smooth(1), smooth(2)
    holed = image.with_array(image.array.copy())
    holed.array[8:11, 8:11, 8:11] = np.nan
    found = apply_transforms(holed, affine(), like, interpolation=interpolation, outside=0).array
    np.testing.assert_array_equal(np.isnan(found), np.isnan(resampled(holed, like, [affine()], "nearest")))
    assert np.nanmean(np.abs(found - resampled(image, like, [affine()], interpolation))) < 2e-3


def test_the_background_is_air_or_zero_or_the_slide():
    radius = np.hypot(*np.indices((60, 60)) - 30)
    noise = np.random.default_rng(0).normal(0, 5, radius.shape)
    ct = np.where((radius < 25) & (radius > 8), 40, -1000) + noise
    cases = [(ct, -1000), (ct[16:44, 16:44], -1000), (50 - radius, 0), (np.where(radius < 25, 90, 240) + noise, 240)]
    cases += [(np.where(radius < 25, 99 * noise, 0), 0), (np.where(radius < 28, ct, np.nan), -1000)]
    assert [background(Volume(array))[0] for array, _ in cases] == pytest.approx([value for _, value in cases], abs=15)


def test_real_images_and_labels_are_told_apart(data):
    for path in [*data.glob("registration/*/fixed_labels.nii.gz"), *data.glob("registration/[ach]*/fixed.nii.gz")]:
        assert is_label_map(Volume.from_sitk(sitk.ReadImage(path))) == ("labels" in path.name), path


@pytest.mark.parametrize(
    ("transform", "warning"),
    [(sitk.TranslationTransform(3, (500, 0, 0)), "none of the image lands"), (field(7), "beyond a displacement field")],
)
def test_a_doubtful_result_warns(caplog, transform, warning):
    apply_transforms(smooth(1), transform, smooth(2))
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"transforms": []}, "at least one"),
        ({"transforms": affine(n=2)}, "is 2D, but the images are 3D"),
        ({"transforms": sitk.BSplineTransform(3, 2)}, "save it as a displacement field"),
        ({"transforms": sitk.ScaleTransform(3, (1, 1, 0))}, "singular"),
        ({"image": np.zeros((4, 4, 4))}, "say where they lie"),
        ({"image": Volume(np.zeros((4, 4, 4), "u1")), "outside": -1}, "cannot hold"),
        ({"interpolation": "sinc"}, "must be one of"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(InputError, match=cause):
        apply_transforms(**{"image": smooth(1), "transforms": affine(), "like": smooth(2)} | arguments)


@pytest.mark.parametrize("components", [(), (2,)])
def test_a_series_stays_one_with_its_timing(components):
    first, like = smooth(0, 3, components), smooth(1)
    frames = np.stack([first.array * gain for gain in (1, -2, 3)])
    geometry = first.spacing, first.origin, first.direction
    series = Series(frames, *geometry, is_vector=bool(components), time_step=2.5, time_origin=4)
    for given in series, series.to_sitk():
        result = apply_transforms(given, affine(), like, outside=0)
        assert (result.time_step, result.time_origin) == (2.5, 4) and result.grid.same_grid(like)
        np.testing.assert_allclose(result.array, [resampled(series[n], like, [affine()]) for n in range(3)], atol=1e-6)
