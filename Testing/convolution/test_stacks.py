"""Vector images, series, and a sigma for each axis."""

import numpy as np
import pytest

from medkernels import InputError, Series, Volume, normalized_convolution
from medkernels.convolution import Convolver, certainty
from Testing.convolution import reference
from Testing.convolution.test_presets import anatomy, rms

SHAPE, SPACING = (5, 10, 12), (0.8, 1.0, 2.0)
RANDOM = np.random.default_rng(0)
FIELD = RANDOM.normal(size=(3, *SHAPE, 2)).astype(np.float32)
KNOWN = RANDOM.random((3, *SHAPE)) > 0.2
TRUST = KNOWN.astype(np.float32)


def test_sigma_by_axis_is_that_gaussian(device):
    sigma, sides = (1.6, 0.7, 1.5), (7, 7, 7)
    window = np.exp(-sum((d / s) ** 2 for d, s in zip(reference.offsets_mm(sides, SPACING), sigma, strict=True)) / 2)
    basis = reference.polynomial_basis(sides, SPACING, 1)
    exact, _, well = reference.least_squares(FIELD[0, ..., 0], KNOWN[0], window, basis, max_condition=5)
    call = {"sigma": sigma, "radius": 3, "outputs": reference.every_output(1), "device": device}
    found = normalized_convolution(Volume(FIELD[0, ..., 0], SPACING), TRUST[0], **call).coefficients.array
    assert well.mean() > 0.5
    np.testing.assert_allclose(found[well], exact[well], atol=1e-4)


def test_each_component_and_time_point_is_filtered_as_it_would_be_alone(device):
    series = Series(FIELD, SPACING, (1, 2, 3), is_vector=True, time_step=0.04, time_origin=7)
    call = {"outputs": reference.every_output(1), "radius": 3, "device": device}
    result = normalized_convolution(series, KNOWN, **call)
    assert (result.value.time_step, result.gradient.time_origin) == (0.04, 7)
    assert [result[name].array.shape[4:] for name in ("value", "gradient", "certainty")] == [(2,), (6,), ()]
    alone = normalized_convolution(Volume(FIELD[2, ..., 1], SPACING, (1, 2, 3)), TRUST[2], **call)
    assert result.value[2].same_grid(alone.value)
    np.testing.assert_array_equal(result.value.array[2, ..., 1], alone.value.array)
    np.testing.assert_array_equal(result.gradient.array[2, ..., 3:], alone.gradient.array)
    np.testing.assert_array_equal(result.certainty.array[2], alone.certainty.array)


def test_time_sigma_is_a_window_in_time(cpu):
    values, sides = FIELD[..., 0], (5, 5, 5)
    window = np.exp(-0.5 * (np.arange(-2, 3) / 0.9) ** 2)[:, None, None, None] * reference.gaussian(sides, SPACING, 1.5)
    basis = [np.broadcast_to(b, window.shape) for b in reference.polynomial_basis(sides, SPACING, 1)]
    exact, _, well = reference.least_squares(values, KNOWN, window, basis, max_condition=5)
    call = {"time_sigma": 0.9, "radius": 2, "device": cpu}
    found = normalized_convolution(Series(values, SPACING), KNOWN, **call).value.array
    assert well.mean() > 0.5
    np.testing.assert_allclose(found[well], exact[well][:, 0], atol=1e-4)
    kept = normalized_convolution(Series(values, SPACING), KNOWN, keep_trusted=True, **call).value.array
    np.testing.assert_array_equal(kept, np.where(KNOWN, values, found))


def test_repair_takes_lost_slices_and_time_points_from_their_neighbours(cpu):
    random = np.random.default_rng(1)
    truth = (
        random.normal(0, 50, (8, 16, 16)) + 2 * np.arange(5).reshape(5, 1, 1, 1) + random.normal(size=(5, 8, 16, 16))
    )
    holed = truth.copy()
    holed[1, 3:6] = holed[3] = np.nan
    error = normalized_convolution(holed, preset="repair", device=cpu).value.array - truth
    assert max(rms(error[1, 3:6]), rms(error[3])) < rms(truth[2] - truth[1])
    with pytest.raises(InputError, match="time point 3: nothing is trusted"):
        normalized_convolution(holed, device=cpu)


def test_repair_does_not_copy_from_time_points_that_are_unlike(cpu):
    truth = np.stack([anatomy((40, 40), seed) for seed in range(3)])
    holed = truth.copy()
    holed[1, 16:22, 10:30] = np.nan
    error = normalized_convolution(Series(holed), preset="repair", device=cpu).value.array - truth
    assert rms(error[1, 16:22, 10:30]) < 0.15 * rms(truth[1] - truth[0])


def test_repair_keeps_the_sound_components_of_a_voxel(device):
    y, x = np.indices((9, 10))
    field = np.stack([x + 2.0 * y, 3.0 * x, FIELD[0, 0, :9, :10, 0] / 100], axis=-1)
    holed = field.copy()
    holed[4, 4:6, 0] = np.nan
    call = {"preset": "repair", "outputs": ("value", "gradient"), "device": device}
    result = normalized_convolution(Volume(holed, is_vector=True), **call)
    np.testing.assert_array_equal(result.value.array[..., 1:], field[..., 1:].astype(np.float32))
    np.testing.assert_allclose(result.gradient.array[4, 4, :4], (1, 2, 3, 0), atol=0.02)


def test_a_region_of_a_series_keeps_its_place_and_timing(cpu):
    with Convolver(Series(FIELD[..., 0], SPACING, time_step=3), KNOWN[0], device=cpu) as convolver:
        for options in {}, {"preset": "denoise"}:
            part = convolver.run(region=np.s_[2:4], **options).value
            np.testing.assert_allclose(part.array, convolver.run(**options).value.array[:, 2:4], atol=1e-5)
            assert (part.time_step, part.grid.origin[2]) == (3, 4)


@pytest.mark.parametrize("is_vector", [False, True])
def test_simpleitk_series_come_back_as_they_went(cpu, is_vector):
    pytest.importorskip("SimpleITK")
    array, turn = FIELD if is_vector else FIELD[..., 0], [[0, 1, 0], [-1, 0, 0], [0, 0, 1]]
    image = Series(array, SPACING, (1, 2, 3), turn, is_vector=is_vector, time_step=2.5, time_origin=-1).to_sitk()
    assert (image.GetSize(), image.GetSpacing()[3]) == ((12, 10, 5, 3), 2.5)
    back = normalized_convolution(image, device=cpu).value.to_sitk()
    for fact in "GetSize", "GetSpacing", "GetOrigin", "GetDirection", "GetPixelID":
        assert getattr(back, fact)() == getattr(image, fact)()


def test_certainties_are_made_for_vectors_and_series(cpu):
    series = Series(FIELD, SPACING, is_vector=True)
    in_range, still = certainty.from_range(series, high=1), certainty.from_labels(series, KNOWN[0], trusted=False)
    np.testing.assert_array_equal(in_range.array, FIELD.max(axis=-1) <= 1)
    np.testing.assert_array_equal(still.array, ~KNOWN[0])
    np.testing.assert_array_equal(certainty.combine(still, in_range).array, in_range.array * still.array)
    np.testing.assert_array_equal(certainty.from_labels(series, KNOWN).array, KNOWN)
    other = series.with_array(FIELD + np.float32([0.1, 0.5]), is_vector=True)
    np.testing.assert_allclose(certainty.from_reference(series, other, scale=1, shape="linear").array, 0.5, atol=1e-5)
    spiked = FIELD.copy()
    spiked[1, 2, 5, 5, 1] = 100
    robust = certainty.from_residuals(series.with_array(spiked, is_vector=True), device=cpu).array
    assert robust[1, 2, 5, 5] == 0
    assert robust.mean() > 0.9
