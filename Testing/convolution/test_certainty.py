"""Each source of certainty, and putting one on another grid."""

import numpy as np
import pytest

from medkernels import InputError, Volume, normalized_convolution
from medkernels.convolution import certainty
from medkernels.convolution.phantom import make_phantom
from medkernels.resample import resample
from Testing.convolution.reference import random_direction

IMAGE = Volume(np.float32([[[-3024, 0, 40, 3071, np.nan]]]), (2, 1, 1))


def row(values, **geometry):
    return Volume(np.array([[values]]), **geometry) if geometry else np.array([[values]])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: certainty.from_volume(IMAGE, row([0, 255, 255, 0, 0])), [0, 1, 1, 0, 0]),
        (lambda: certainty.from_volume(IMAGE, row([0.5, np.nan, 1.001, -0.001, 0])), [0.5, 0, 1, 0, 0]),
        (lambda: certainty.from_volume(IMAGE, row([0.2, 0.6], spacing=(4, 1, 1))), [0.2, 0.4, 0.6, 0, 0]),
        (lambda: certainty.from_labels(IMAGE, row([0, 3, 7, 3, 0])), [0, 1, 1, 1, 0]),
        (lambda: certainty.from_labels(IMAGE, row([0, 3, 7, 3, 9]), [7, 9]), [0, 0, 1, 0, 1]),
        (lambda: certainty.from_labels(IMAGE, row([2, 5], spacing=(2, 1, 1)), 5, trusted=False), [1, 0, 1, 1, 1]),
        (lambda: certainty.from_range(IMAGE, -1024, 3000), [0, 1, 1, 0, 0]),
        (lambda: certainty.from_range(IMAGE, low=40), [0, 0, 1, 1, 0]),
        (lambda: certainty.from_range(row(np.uint8([0, 9, 255])), -5, 254.5), [1, 1, 0]),
        (lambda: certainty.from_variance(IMAGE, row([4, 16, 0, np.inf, np.nan])), [1, 0.25, 1, 0, 0]),
        (
            lambda: certainty.from_reference(IMAGE, row([-3024, 5, 30, 0, 0]), scale=10, shape="linear"),
            [1, 0.5, 0, 0, 0],
        ),
        (lambda: certainty.from_reference(IMAGE, row([-3024, 10, 40, 0, 0]), scale=10), [1, np.exp(-0.5), 1, 1e-3, 0]),
        (lambda: certainty.from_reference(IMAGE, IMAGE), [1, 1, 1, 1, 0]),
        (lambda: certainty.from_reference(row(np.uint8([0, 9])), row(np.uint8([4, 7])), shape="linear"), [0, 0.5]),
        (lambda: certainty.combine(row([0.5, 1, 1]), row([0.5, 0, 1]), row([255, 255, 255])), [0.25, 0, 1]),
    ],
)
def test_source_gives_the_certainty_worked_out_by_hand(make, expected):
    np.testing.assert_allclose(make().array.ravel(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: certainty.from_volume(IMAGE, row([0, 1, 2, 3, 4])), "divide it by 4"),
        (lambda: certainty.from_labels(IMAGE, row([0, 1, 2, 3, 4]), 8), "none of the labels 8"),
        (lambda: certainty.from_labels(IMAGE, row([1], origin=(0, 9, 0))), "covers no voxel"),
        (lambda: certainty.from_range(IMAGE), "needs a low end"),
        (lambda: certainty.from_range(IMAGE, 5, 1), "above its high end"),
        (lambda: certainty.from_range(IMAGE, 50, 60), "no voxel lies"),
        (lambda: certainty.from_range(IMAGE, "0"), "must be a number"),
        (lambda: certainty.from_variance(IMAGE, row([1, 1, -2, 1, 1])), "cannot be negative"),
        (lambda: certainty.from_reference(IMAGE, IMAGE, scale=0), "above 0"),
        (lambda: certainty.from_reference(IMAGE, IMAGE, shape="box"), "gaussian or linear"),
    ],
)
def test_bad_source_names_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_sources_leave_their_inputs_alone():
    given = np.float32([[0.5, np.nan], [1.001, 0.25]])
    before = given.copy()
    certainty.combine(given, given)
    certainty.from_variance(given, given)
    certainty.from_reference(given, given)
    certainty.from_residuals(given, given, device="cpu")
    np.testing.assert_array_equal(given, before)


@pytest.mark.parametrize("size", [(96, 96), (48, 48, 12)])
@pytest.mark.parametrize("share", [0.02, 0.2])
def test_residuals_find_impulse_noise_and_spare_the_edges(cpu, size, share):
    truth, rng = make_phantom(size).truth, np.random.default_rng(0)
    hit = rng.random(truth.shape) < share
    image = truth.array + rng.normal(0, 10, truth.shape) + hit * rng.choice([-2000, 2500], truth.shape)
    trust = certainty.from_residuals(truth.with_array(image), device=cpu).array
    assert (trust[hit] < 0.1).mean() > 0.98
    assert (trust[~hit] > 0.5).mean() > 0.97


def test_residuals_trust_a_noiseless_image_as_far_as_the_certainty_given(cpu):
    y, x = np.indices((30, 30))
    given = np.where(x < 10, 0.5, 1.0)
    for image in (1000 + 3.0 * x - y, 0 * x):
        np.testing.assert_array_equal(certainty.from_residuals(image, given, device=cpu).array, given)


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize("slices", [1, 9])
@pytest.mark.parametrize("oblique", [False, True])
def test_resampling_matches_simpleitk(nearest, slices, oblique):
    sitk = pytest.importorskip("SimpleITK")
    rng = np.random.default_rng(slices)
    direction = random_direction(rng, 3, -1) if oblique else np.diag([1, -1, 1])
    source = Volume(rng.random((slices, 10, 11), np.float32), (1.1, 0.9, 2), (1.01, 2.02, 3.03), direction)
    like = Volume(np.zeros((24, 25, 26)), (0.7, 0.8, 0.9), (-8, -7, -6))
    interpolator = sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear
    expected = Volume.from_sitk(
        sitk.Resample(source.to_sitk(), like.to_sitk(), sitk.Transform(), interpolator, -1)
    ).array
    assert (expected >= 0).sum() > 50
    np.testing.assert_allclose(resample(source, like, nearest=nearest, outside=-1).array, expected, atol=1e-5)


def test_phantom_gradient_is_that_of_its_truth_and_filtering_recovers_both(cpu):
    phantom = make_phantom((96, 96, 24))
    differences = np.stack(np.gradient(phantom.truth.array, *phantom.truth.spacing[::-1])[::-1], axis=-1)
    size = np.abs(phantom.gradient.array).mean()
    assert np.abs(differences - phantom.gradient.array).mean() < 0.1 * size
    result = normalized_convolution(
        phantom.image, phantom.certainty, outputs=("value", "gradient"), order=2, sigma=1, device=cpu
    )
    assert np.abs(result.value.array - phantom.truth.array).mean() < 10
    assert np.abs(result.gradient.array - phantom.gradient.array).mean() < 0.7 * size
