"""Properties that hold for any size, spacing, window and share of missing voxels."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from medkernels import Volume, normalized_convolution
from Testing.convolution import reference
from Testing.convolution.reference import every_output, noisy_samples

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)
shapes = st.tuples(st.integers(2, 9), st.integers(2, 20), st.integers(2, 70))
spacings = st.tuples(*[st.floats(0.7, 1.5)] * 3)
orders, seeds = st.integers(0, 2), st.integers(0, 1000)


@quick
@given(shapes, spacings, st.floats(1, 3), st.integers(1, 4), st.integers(0, 1), st.floats(0, 0.6), seeds)
def test_well_conditioned_voxels_match_least_squares(cpu, shape, spacing, sigma, radius, order, missing, seed):
    signal, certainty = noisy_samples(shape, missing, seed)
    certainty[0, 0, 0] = 1
    options = {"order": order, "sigma": sigma, "radius": radius, "outputs": "coefficients"}
    found = normalized_convolution(Volume(signal, spacing), certainty, device=cpu, **options).coefficients.array
    sides = (2 * radius + 1,) * 3
    window, basis = reference.gaussian(sides, spacing, sigma), reference.polynomial_basis(sides, spacing, order)
    expected, _, well = reference.least_squares(signal, certainty, window, basis, max_condition=20)
    np.testing.assert_allclose(found[well], expected[well], rtol=1e-4, atol=1e-3)


@settings(quick, max_examples=12)
@given(shapes, orders, st.booleans(), st.floats(0, 0.95), seeds)
def test_cuda_agrees_with_the_cpu(cpu, cuda, shape, order, slice_by_slice, missing, seed):
    signal, certainty = noisy_samples(shape, missing, seed)
    certainty[0, 0, 0] = 1
    options = {"order": order, "radius": 3, "slice_by_slice": slice_by_slice, "outputs": every_output(order)}
    on_cpu, on_cuda = (normalized_convolution(signal, certainty, device=on, **options) for on in (cpu, cuda))
    for name, volume in on_cpu.outputs.items():
        # A voxel on the very threshold of a lower order may fall either way.
        assert np.isclose(on_cuda[name].array, volume.array, rtol=2e-3, atol=1e-3 * np.ptp(volume.array)).mean() > 0.995


@quick
@given(shapes, orders, st.floats(0, 0.95), st.sampled_from([2.0**-40, -4.0, 2.0**40]), st.booleans(), seeds)
def test_units_of_intensity_and_untrusted_voxels_change_nothing(cpu, shape, order, missing, scale, fill, seed):
    signal, certainty = noisy_samples(shape, missing, seed)
    certainty[0, 0, 0] = 1
    options = {"order": order, "fill": fill, "outputs": every_output(order), "device": cpu}
    first = normalized_convolution(signal, certainty, **options)
    second = normalized_convolution(np.where(certainty > 0, scale * signal, np.float32(1e9)), certainty, **options)
    reached = first.certainty.array > 0
    assert np.isclose(second.value.array / scale, first.value.array, rtol=1e-3)[reached].mean() > 0.995
    assert np.isclose(second.certainty.array, first.certainty.array, atol=1e-4).mean() > 0.995


@quick
@given(shapes, st.floats(0, 0.99), st.booleans(), seeds)
def test_averaging_never_leaves_the_trusted_range(cpu, shape, missing, fill, seed):
    signal, certainty = noisy_samples(shape, missing, seed)
    certainty[0, 0, 0] = 1
    value = normalized_convolution(signal, certainty, order=0, fill=fill, device=cpu).value.array
    assert signal[certainty > 0].min() - 1e-3 <= value.min() <= value.max() <= signal[certainty > 0].max() + 1e-3
