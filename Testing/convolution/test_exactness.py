"""Both devices against float64 least squares and against polynomials with known derivatives."""

import functools

import numpy as np
import pytest
from scipy import ndimage

from medkernels import Volume, normalized_convolution
from medkernels.convolution import OUTPUTS
from medkernels.convolution.parameters import ConvolutionParameters
from medkernels.convolution.plan import Direct, Grid, Separable, make_plan
from Testing.convolution import reference
from Testing.convolution.reference import every_output, noisy_samples, relative_error

SPACING = (0.8, 1.0, 1.3)


@pytest.fixture
def long_spans(monkeypatch):
    """A block goes through all of its row or its slices, as it does in a large image."""
    monkeypatch.setattr("medkernels.convolution.cuda.separable.WAVES", 1e-9)
    monkeypatch.setattr("medkernels.convolution.cuda.volume.WAVES", 0)


def assert_matches_least_squares(result, signal, certainty, applicability, basis):
    coefficients, output_certainty, well = reference.least_squares(signal, certainty, applicability, basis)
    assert well.mean() > 0.5
    for k in range(len(basis)):
        assert relative_error(result.coefficients.array[well][:, k], coefficients[well][:, k]) < 1e-4
    at_centre = [function[tuple(side // 2 for side in function.shape)] for function in basis]
    assert relative_error(result.value.array[well], coefficients[well] @ at_centre) < 1e-5
    np.testing.assert_allclose(result.certainty.array[well], output_certainty[well], rtol=1e-4)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("slice_by_slice", [False, True])
def test_gaussian_filter_matches_least_squares(device, long_spans, order, slice_by_slice):
    signal, certainty = noisy_samples((11, 19, 70))
    options = {"order": order, "sigma": 1.4, "radius": 3, "slice_by_slice": slice_by_slice}
    result = normalized_convolution(
        Volume(signal, SPACING), certainty, outputs=every_output(order), device=device, **options
    )
    shape = (7,) * (2 if slice_by_slice else 3)
    window, basis = reference.gaussian(shape, SPACING, 1.4), reference.polynomial_basis(shape, SPACING, order)
    assert_matches_least_squares(result, signal, certainty, window, basis)


# Too deep for one pass; too wide for it; the widest that it takes; and nearest neighbours of no weight.
@pytest.mark.parametrize(
    ("order", "sides", "hollow"),
    [(1, (13, 3, 3), False), (0, (3, 3, 13), False), (1, (5, 3, 25), False), (0, (3, 5, 5), True)],
)
def test_separable_windows_of_any_shape_match_least_squares(cuda, long_spans, order, sides, hollow):
    signal, certainty = noisy_samples((9, 13, 135), missing=0.1)
    factors = [np.exp(-0.5 * np.linspace(-2, 2, side) ** 2) for side in sides]
    if hollow:
        factors[2][[1, 3]] = 0
    window = functools.reduce(np.multiply.outer, factors)
    options = {"order": order, "applicability": window, "outputs": every_output(order), "device": cuda}
    result = normalized_convolution(Volume(signal, SPACING), certainty, **options)
    assert_matches_least_squares(result, signal, certainty, window, reference.polynomial_basis(sides, SPACING, order))


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(("slice_by_slice", "handedness"), [(False, 1), (False, -1), (True, 1)])
def test_polynomial_comes_back_through_70_percent_missing(device, order, slice_by_slice, handedness):
    rng = np.random.default_rng(order)
    direction = reference.random_direction(rng, handedness=handedness)
    grid = Volume(np.zeros((3, 36, 40) if slice_by_slice else (16, 20, 24)), SPACING, (5, -90, 40), direction)
    value, gradient, hessian = reference.random_polynomial(grid, order, rng)
    present = rng.random(grid.shape) < 0.3
    image = grid.with_array(np.where(present, value, -3000).astype(np.float32))
    options = {"order": order, "sigma": 2.0, "radius": 5, "slice_by_slice": slice_by_slice}
    result = normalized_convolution(
        image, present.astype(np.float32), outputs=every_output(order), device=device, **options
    )

    # A corner of a slice can be left with fewer samples than functions.
    inner = np.s_[:, 2:-2, :] if slice_by_slice else np.s_[:]
    seen = direction[:, :2] @ direction[:, :2].T if slice_by_slice else np.eye(3)
    np.testing.assert_allclose(result.value.array[inner], value[inner], atol=0.01)
    if order >= 1:
        np.testing.assert_allclose(result.gradient.array[inner], (gradient @ seen)[inner], atol=0.01)
        np.testing.assert_allclose(
            result.magnitude.array[inner], np.linalg.norm(gradient @ seen, axis=-1)[inner], atol=0.01
        )
    if order == 2:
        hessian = seen @ hessian @ seen
        assert np.abs(result.hessian.array[inner] - hessian[np.triu_indices(3)]).max() < 0.005
        assert np.abs(result.laplacian.array[inner] - np.trace(hessian)).max() < 0.005


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("shape", [(30, 40), (9, 11, 12)])
def test_functions_are_dropped_as_the_rule_says_in_float64(device, order, shape):
    signal, certainty = noisy_samples(shape, missing=1 - np.geomspace(0.01, 0.9, shape[-1]), seed=order)
    spacing, sides = SPACING[: len(shape)], (7,) * len(shape)
    options = {"order": order, "sigma": 1.2, "radius": 3, "outputs": every_output(order), "device": device}
    found = normalized_convolution(Volume(signal, spacing), certainty, **options).coefficients.array
    window, basis = reference.gaussian(sides, spacing, 1.2), reference.polynomial_basis(sides, spacing, order)
    expected, kept, is_clear = reference.with_functions_dropped(signal, certainty, window, basis, 5)
    assert is_clear.mean() > 0.8
    assert 0.1 < kept[is_clear].all(axis=-1).mean() < 0.9, "both outcomes should be common"
    assert not found[is_clear][~kept[is_clear]].any()
    np.testing.assert_allclose(found[is_clear], expected[is_clear], atol=0.5)


def test_true_2d_image_has_2d_derivatives(device):
    rng = np.random.default_rng(0)
    grid = Volume(np.zeros((30, 33)), (0.7, 0.9), (3, 4), reference.random_direction(rng, 2, -1))
    value, gradient, hessian = reference.random_polynomial(grid, 2, rng)
    image, trust = grid.with_array(value.astype(np.float32)), np.ones(grid.shape, np.float32)
    result = normalized_convolution(image, trust, outputs=OUTPUTS, order=2, radius=3, device=device)
    assert result.value.same_grid(grid)
    np.testing.assert_allclose(result.gradient.array, gradient, atol=1e-3)
    assert np.abs(result.hessian.array - hessian[np.triu_indices(2)]).max() < 1e-3


@pytest.mark.parametrize("shape", [(1, 18, 20), (18, 1, 20), (18, 20, 1)])
def test_one_slice_along_any_axis_is_filtered_in_its_plane(device, shape):
    rng = np.random.default_rng(1)
    grid = Volume(np.zeros(shape), SPACING, direction=reference.random_direction(rng))
    value, gradient, _ = reference.random_polynomial(grid, 1, rng)
    result = normalized_convolution(
        grid.with_array(value.astype(np.float32)),
        np.ones(shape, "f4"),
        outputs=every_output(1),
        radius=3,
        device=device,
    )
    normal = grid.direction[:, 2 - shape.index(1)]
    np.testing.assert_allclose(result.gradient.array, gradient - (gradient @ normal)[..., None] * normal, atol=1e-3)
    assert result.certainty.array.max() == pytest.approx(1, abs=1e-5)
    assert not result.warnings


def test_thick_slices_keep_their_derivatives_on_the_end_slices(cpu):
    rng = np.random.default_rng(2)
    grid = Volume(np.zeros((5, 16, 16)), (0.5, 0.5, 8.0))
    value, gradient, hessian = reference.random_polynomial(grid, 2, rng)
    result = normalized_convolution(grid.with_array(value), outputs=OUTPUTS, order=2, sigma=0.7, device=cpu)
    np.testing.assert_allclose(result.gradient.array[1:-1], gradient[1:-1], atol=1e-3)
    np.testing.assert_allclose(result.gradient.array[..., :2], gradient[..., :2], atol=1e-3)
    assert np.abs(result.hessian.array[..., 0] - hessian[0, 0]).max() < 1e-3


@pytest.mark.parametrize(("shape", "order"), [((3, 5, 7), 2), ((5, 7), 1)])
def test_any_applicability_matches_least_squares(device, shape, order):
    signal, certainty = noisy_samples((8, 19, 37), missing=0.2)
    rng = np.random.default_rng(3)
    window = rng.random(shape) * (rng.random(shape) < 0.9)
    result = normalized_convolution(
        Volume(signal, SPACING),
        certainty,
        outputs=every_output(order),
        order=order,
        applicability=window,
        device=device,
    )
    assert_matches_least_squares(result, signal, certainty, window, reference.polynomial_basis(shape, SPACING, order))


@pytest.mark.parametrize(("count", "constant_at"), [(1, None), (3, 2), (10, 0), (10, None)])
def test_any_basis_matches_least_squares(device, count, constant_at):
    signal, certainty = noisy_samples((7, 19, 37), missing=0.2)
    rng = np.random.default_rng(4)
    window, basis = rng.random((3, 5, 5)) + 0.1, rng.normal(1, 1, (count, 3, 5, 5))
    if constant_at is not None:
        basis[constant_at] = 2.5
    result = normalized_convolution(
        signal, certainty, outputs=every_output(0), applicability=window, basis=basis, device=device
    )
    assert_matches_least_squares(result, signal, certainty, window, basis)


def test_direct_and_separable_sums_agree(device):
    signal, certainty = noisy_samples((7, 19, 37), missing=0.3)
    image, shape = Volume(signal, SPACING), (3, 5, 5)
    window, basis = reference.gaussian(shape, SPACING, 1.2), reference.polynomial_basis(shape, SPACING, 2)
    separable = normalized_convolution(image, certainty, outputs=OUTPUTS, order=2, applicability=window, device=device)
    direct = normalized_convolution(image, certainty, outputs=every_output(0), sigma=1.2, basis=basis, device=device)
    for name in every_output(0):
        assert relative_error(direct[name].array[1:-1, 1:-1, 1:-1], separable[name].array[1:-1, 1:-1, 1:-1]) < 1e-5


def test_separable_sums_are_chosen_where_they_apply():
    def sums(window):
        return type(make_plan(Grid.of(Volume(np.zeros((4, 4, 4)))), ConvolutionParameters(), ("value",), window).sums)

    gaussian = reference.gaussian((5, 7, 9), SPACING, 1.5)
    assert sums(gaussian) is sums(gaussian.astype(np.float32)) is sums(np.ones((3, 3), bool)) is Separable
    assert sums(gaussian * (gaussian > 0.1)) is sums(np.outer([1, 2, 3], [1, 1, 1])) is Direct


@pytest.mark.parametrize("separable", [True, False])
def test_reweighted_method_scales_a_fixed_filter_by_the_certainty(device, separable):
    signal, certainty = noisy_samples((4, 19, 37))
    window = reference.gaussian((5, 7), SPACING, 1.4)
    window[0, 0] *= 1 if separable else 9
    basis = reference.polynomial_basis(window.shape, SPACING, 1)
    result = normalized_convolution(
        Volume(signal, SPACING),
        certainty,
        outputs=every_output(1),
        applicability=window,
        method="reweighted",
        device=device,
    )
    normal, projections = reference.normal_equations(signal, certainty, window, basis)
    full = np.array([[(window * a * b).sum() for a in basis] for b in basis])
    expected = projections @ np.linalg.inv(full) * window.sum() / normal[..., :1, 0]
    assert relative_error(result.coefficients.array, expected) < 1e-5


def test_plain_method_is_a_gaussian_filter_that_ignores_the_certainty(device):
    signal, certainty = noisy_samples((11, 19, 37))
    options = {"sigma": 1.2, "radius": 3, "method": "plain", "outputs": every_output(1)}
    result = normalized_convolution(signal, certainty, device=device, **options)
    expected = ndimage.gaussian_filter(signal.astype(np.float64), 1.2, radius=3)
    np.testing.assert_allclose(result.value.array[3:-3, 3:-3, 3:-3], expected[3:-3, 3:-3, 3:-3], rtol=1e-6)


@pytest.mark.parametrize(("radius", "order"), [(7, 1), (50, 0), pytest.param(50, 2, marks=pytest.mark.gpu)])
def test_wide_filters_match_least_squares(device, radius, order):
    signal, certainty = noisy_samples((40, 70) if order == 0 else (120, 130))
    result = normalized_convolution(
        signal, certainty, outputs=every_output(order), order=order, sigma=radius / 3, radius=radius, device=device
    )
    shape = (2 * radius + 1,) * 2
    window, basis = reference.gaussian(shape, (1, 1), radius / 3), reference.polynomial_basis(shape, (1, 1), order)
    assert_matches_least_squares(result, signal, certainty, window, basis)


@pytest.mark.parametrize("own_basis", [False, True])
def test_the_widest_direct_window_matches_least_squares(device, own_basis):
    """It is wider than a tile of 48 KB can hold at once."""
    signal, certainty = noisy_samples((9, 66) if own_basis else (70, 66))
    window = reference.gaussian((65, 65), (1, 1), 12) * np.random.default_rng(5).uniform(0.5, 1, (65, 65))
    basis = reference.polynomial_basis(window.shape, (1, 1), 1)[: 2 if own_basis else 3]
    options = {"outputs": every_output(0), "basis": basis} if own_basis else {"outputs": every_output(1)}
    result = normalized_convolution(signal, certainty, applicability=window, device=device, **options)
    assert_matches_least_squares(result, signal, certainty, window, basis)


def test_a_window_that_is_changed_in_place_is_read_anew(cpu):
    signal, window = noisy_samples((9, 11))[0], np.zeros((3, 3))
    for y, x in (0, 0), (2, 1):
        window[...] = 0
        window[y, x] = 1
        value = normalized_convolution(signal, order=0, applicability=window, device=cpu).value.array
        np.testing.assert_allclose(value[1:-1, 1:-1], signal[y : y + 7, x : x + 9], rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{"radius": 3}, {"radius": 3, "order": 2}, {"applicability": np.arange(1.0, 106).reshape(3, 5, 7), "order": 2}],
)
def test_launches_in_parts_give_the_same_bits(cuda, monkeypatch, options):
    # A part has at least one block for each multiprocessor.
    signal, certainty = noisy_samples((7, 17, 70) if cuda.limits.multiprocessors < 3 else (23, 270, 350))
    options = options | {"outputs": every_output(options.get("order", 1)), "device": cuda}
    whole = normalized_convolution(signal, certainty, **options).value.array
    monkeypatch.setattr("medkernels.device.stream.PART_MS", 1e-9)
    np.testing.assert_array_equal(normalized_convolution(signal, certainty, **options).value.array, whole)
