"""What happens where samples run out: lower orders, output certainty, filling, and leaving trusted voxels alone."""

import numpy as np
import pytest

from medkernels import Volume, normalized_convolution
from Testing.convolution.reference import every_output, noisy_samples


def run(image, certainty, device, order=1, **options):
    certainty = np.asarray(certainty, np.float32)
    return normalized_convolution(
        image, certainty, outputs=every_output(order), order=order, radius=3, device=device, **options
    )


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("slice_by_slice", [False, True])
@pytest.mark.parametrize("missing", [0.9, 0.97, 0.995])
def test_sparse_noise_gives_no_nan_and_no_spike(device, order, slice_by_slice, missing):
    signal, certainty = noisy_samples((12, 32, 40), missing)
    result = run(signal, certainty, device, order, slice_by_slice=slice_by_slice)
    assert all(np.isfinite(volume.array).all() for volume in result.outputs.values())
    assert 0 <= result.certainty.array.min() <= result.certainty.array.max() <= 1
    spread = np.ptp(signal[certainty > 0])
    assert np.abs(result.value.array - 1000).max() < 1.5 * spread
    assert order == 0 or result.magnitude.array.max() < 2 * spread


def test_one_sample_is_spread_as_a_constant(device):
    signal, certainty = noisy_samples((9, 9, 9))[0], np.zeros((9, 9, 9))
    certainty[4, 3, 5] = 1
    result = run(signal, certainty, device, order=2)
    assert (result.value.array == signal[4, 3, 5]).all()
    assert not result.gradient.array.any()
    assert 0 < result.certainty.array[4, 3, 5] < 1e-3
    assert result.certainty.array[0, 0, 0] == 0


def test_one_trusted_slice_keeps_its_own_gradient_and_lowers_the_certainty(device):
    z, y, x = np.indices((7, 20, 20), np.float32)
    result = run(1000 + 2 * x - 3 * y + 50 * z, z == 3, device)
    assert np.abs(result.gradient.array[2:5] - [2, -3, 0]).max() < 1e-3
    np.testing.assert_allclose(result.value.array[2], 1150 + 2 * x[0] - 3 * y[0], atol=1e-3)
    coverage = run(z, z == 3, device, order=0).certainty.array
    assert (result.certainty.array[2:5] < 0.25 * coverage[2:5]).all()


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("level", [1.0, 0.25, 1e-6])
def test_uniform_certainty_comes_out_as_it_went_in_and_changes_no_value(device, order, level):
    signal, _ = noisy_samples((9, 12, 14))
    result, full = (run(signal, np.full(signal.shape, c), device, order) for c in (level, 1))
    np.testing.assert_allclose(result.certainty.array[3:-3, 3:-3, 3:-3], level, rtol=1e-4)
    np.testing.assert_allclose(result.value.array, full.value.array, atol=2e-3)


def test_output_certainty_feeds_a_second_pass_that_reaches_further(device):
    x = np.indices((3, 12, 40), np.float32)[2]
    first = run(np.full(x.shape, 7, np.float32), abs(x - 20) > 5, device, order=0)
    second = normalized_convolution(
        first.value, first.certainty, outputs=every_output(0), order=0, radius=3, device=device
    )
    assert first.certainty.array.min() == 0 < second.certainty.array.min()
    assert "no trusted sample" in first.warnings[0]
    assert not second.warnings


@pytest.mark.parametrize("slice_by_slice", [False, True])
def test_fill_spans_a_hole_far_wider_than_the_filter(device, cpu, slice_by_slice):
    z, y, x = np.indices((15, 45, 51), np.float32)
    ramp, hole = 1000 + 2 * x - y + z, np.sqrt((x - 24) ** 2 + (y - 22) ** 2 + (3 * (z - 7)) ** 2) < 16
    image = Volume(np.where(hole, np.float32(np.nan), ramp), (1, 1, 3))
    result, on_cpu = (run(image, ~hole, on, fill=True, slice_by_slice=slice_by_slice) for on in (device, cpu))
    assert np.abs(result.value.array - ramp).max() < 0.04 * np.ptp(ramp[hole])
    assert np.abs(result.gradient.array[7, 22, 24, :2] - [2, -1]).max() < 0.2
    assert result.certainty.array[7, 22, 24] == pytest.approx(0.05, rel=1e-3)
    assert not result.warnings
    np.testing.assert_allclose(result.value.array, on_cpu.value.array, atol=2e-3)


def test_fill_stays_within_the_trusted_values_and_in_its_own_slice(device):
    signal, certainty = noisy_samples((3, 33, 47), missing=0.995)
    signal[1] += 5000
    value = run(signal, certainty, device, order=0, fill=True, slice_by_slice=True).value.array
    for plane, given, trust in zip(value, signal, certainty, strict=True):
        assert given[trust > 0].min() - 0.01 <= plane.min() <= plane.max() <= given[trust > 0].max() + 0.01


def test_fill_leaves_scattered_gaps_to_the_filter(device):
    signal, certainty = noisy_samples((9, 14, 17), missing=0.2)
    filled, plain = (run(signal, certainty, device, fill=fill).value.array for fill in (True, False))
    np.testing.assert_array_equal(filled, plain)


@pytest.mark.parametrize("fill", [False, True])
def test_trusted_voxels_are_left_untouched(device, fill):
    signal, _ = noisy_samples((5, 20, 23))
    certainty = np.random.default_rng(0).choice(np.float32([0, 0.5, 1]), signal.shape)
    signal[certainty == 0] = np.nan
    kept, fit = (run(signal, certainty, device, fill=fill, keep_trusted=keep).value.array for keep in (True, False))
    np.testing.assert_array_equal(kept[certainty == 1], signal[certainty == 1])
    np.testing.assert_allclose(kept[certainty == 0], fit[certainty == 0], rtol=1e-6)
    np.testing.assert_allclose(kept[certainty == 0.5], ((signal + fit) / 2)[certainty == 0.5], rtol=1e-6)
