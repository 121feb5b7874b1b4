"""Every form of an input gives the result of its clean twin, or one line that names the cause."""

import numpy as np
import pytest

from medkernels import InputError, Volume, normalized_convolution
from medkernels.convolution import ConvolutionParameters
from Testing.convolution.reference import noisy_samples, random_direction

SHAPE = 5, 13, 18
SIGNAL = np.random.default_rng(0).integers(0, 100, SHAPE).astype(np.float32)
MASK = np.random.default_rng(1).random(SHAPE) < 0.7


def value(image, certainty, device, **options):
    options = {"order": 0, "radius": 1, "slice_by_slice": True} | options
    return normalized_convolution(image, certainty, device=device, **options).value.array


@pytest.mark.parametrize(
    ("signal_type", "mask_type"),
    [("u1", "i4"), ("i1", "u2"), ("u2", "i1"), ("i2", "?"), ("u4", "i8"), ("i4", "u8"), ("u8", "i2"), ("i8", "u4"),
     ("f2", "f2"), ("f8", "g"), ("g", "f8"), (">i2", "u1"), (">f4", ">f4")],
)  # fmt: skip
def test_every_voxel_type_gives_float32_results(device, cpu, signal_type, mask_type):
    shift = 0 if signal_type[0] == "u" else -50
    found = value((SIGNAL + shift).astype(signal_type), MASK.astype(mask_type), device)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, value(SIGNAL, MASK, cpu) + shift, atol=1e-4)


def test_wide_types_keep_their_digits_on_a_large_offset(device, cpu):
    far, near = (
        normalized_convolution(image, MASK.astype("u4"), outputs="gradient", radius=1, device=on).gradient.array
        for image, on in ((SIGNAL.astype(np.int64) + 10**12, device), (SIGNAL, cpu))
    )
    np.testing.assert_allclose(far, near, atol=1e-3)


@pytest.mark.parametrize("garbage", [np.nan, np.inf, -np.inf, np.finfo(np.float32).max])
def test_non_finite_voxels_are_missing(device, garbage):
    clean, spoilt = value(SIGNAL, MASK.astype("f4"), device), np.where(MASK, SIGNAL, np.float32(garbage))
    np.testing.assert_array_equal(value(spoilt, np.ones(SHAPE, "f4"), device), clean)
    np.testing.assert_array_equal(value(spoilt, None, device), clean)
    np.testing.assert_array_equal(value(SIGNAL, np.where(MASK, 1, np.nan).astype("f4"), device), clean)
    np.testing.assert_array_equal(value(np.ma.array(SIGNAL, mask=~MASK), None, device), clean)


@pytest.mark.parametrize("mask_type", ["u1", "f4"])
def test_mask_of_0_and_255_is_a_mask(device, mask_type):
    found = value(SIGNAL, (255 * MASK).astype(mask_type), device, keep_trusted=True)
    np.testing.assert_array_equal(found[MASK], SIGNAL[MASK])
    np.testing.assert_array_equal(found, value(SIGNAL, MASK.astype(mask_type), device, keep_trusted=True))


@pytest.mark.parametrize(
    ("odd_one", "remedy"),
    [(1.5, "divide it by 1.5"), (255, "divide it by 255"), (-1, "add 1 and divide by 2"), (np.inf, "infinite")],
)
def test_certainty_outside_0_to_1_says_how_to_rescale(device, odd_one, remedy):
    certainty = np.ones((6, 40, 50), np.float32)
    certainty[-1, -1, -2] = odd_one
    with pytest.raises(InputError, match=f"between 0 and 1.*rescale.*{remedy}"):
        value(np.zeros_like(certainty), certainty, device)


def test_nothing_trusted_is_an_error(device):
    for image, certainty in ((SIGNAL, 0 * SIGNAL), (SIGNAL * np.nan, None), (SIGNAL, SIGNAL * np.nan)):
        with pytest.raises(InputError, match="nothing is trusted"):
            value(image, certainty, device)


def test_strided_and_read_only_arrays_are_read_and_never_changed(device):
    signal, certainty = noisy_samples((10, 18, 13))
    signal[0, 0, 0] = np.nan
    views = [array[::-2].transpose(0, 2, 1) for array in (signal, certainty)]
    copies = [view.copy() for view in views]
    for view in views:
        view.flags.writeable = False
    np.testing.assert_array_equal(value(*views, device, fill=True), value(*copies, device, fill=True))
    np.testing.assert_array_equal(views, copies)


@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 1), (2, 1, 3), (2, 2, 2)])
def test_tiny_images_keep_a_constant(device, shape):
    assert (value(np.full(shape, 5, np.float32), None, device) == 5).all()


def test_simpleitk_images_keep_their_geometry(cpu):
    pytest.importorskip("SimpleITK")
    image = Volume(SIGNAL, (0.5, 0.7, 2), (1, 2, 3), random_direction(np.random.default_rng(0), handedness=-1))
    result = normalized_convolution(image.to_sitk(), image.with_array(MASK).to_sitk(), outputs="gradient", device=cpu)
    assert result.gradient.same_grid(image)
    assert result.gradient.to_sitk().GetNumberOfComponentsPerPixel() == 3
    expected = normalized_convolution(image, MASK, outputs="gradient", device=cpu)
    np.testing.assert_allclose(result.gradient.array, expected.gradient.array, atol=1e-5)


def test_mask_on_a_finer_flipped_grid_gives_the_same_result(cpu):
    fine = 255 * MASK.repeat(2, axis=2)[:, ::-1].astype(np.uint8)
    other = Volume(fine, (0.5, 1, 1), (-0.25, SHAPE[1] - 1, 0), np.diag([1, -1, 1]))
    np.testing.assert_array_equal(value(SIGNAL, other, cpu), value(SIGNAL, MASK, cpu))


def test_mask_of_one_slice_covers_that_slice(cpu):
    whole = MASK * (np.arange(SHAPE[0]) == 2)[:, None, None]
    result = normalized_convolution(SIGNAL, Volume(MASK[2:3], origin=(0, 0, 2.2)), device=cpu)
    np.testing.assert_array_equal(result.value.array, normalized_convolution(SIGNAL, whole, device=cpu).value.array)
    assert "covers 20% of the image" in result.warnings[0]


def test_2d_and_one_slice_stand_for_each_other(cpu):
    flat = value(SIGNAL[0], MASK[0], cpu)
    np.testing.assert_array_equal(value(SIGNAL[0], MASK[:1], cpu), flat)
    np.testing.assert_array_equal(value(Volume(SIGNAL[:1], origin=(5, 6, 7)), Volume(MASK[0]), cpu)[0], flat)


HUGE = np.broadcast_to(np.uint8(0), (2**12,) * 3)
ONES = np.ones((3, 3))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"image": HUGE}, "past the limit"),
        ({"image": np.zeros((2, 3, 4, 5, 6))}, "2D or 3D"),
        ({"image": np.zeros((5, 6, 7, 3))}, "say what shape"),
        ({"certainty": Volume(np.zeros((*SHAPE, 3)), is_vector=True)}, "3 components"),
        ({"certainty": np.ones((2, *SHAPE))}, "2 time points"),
        ({"preset": "sharpen"}, "preset must be one of"),
        ({"preset": "repair", "applicability": ONES}, "takes no applicability"),
        ({"sigma": (1, 2)}, "2 numbers, but the image has 3 axes"),
        ({"sigma": (1, 2, 0)}, "sigma must be between"),
        ({"sigma": [1] * 4}, "one for each axis"),
        ({"image": SIGNAL + 1j}, "real numbers"),
        ({"certainty": MASK[1:]}, "does not fit"),
        ({"certainty": Volume(MASK[0])}, "no place among the 5 slices"),
        ({"certainty": Volume(MASK, origin=(0, 500, 0))}, "covers no voxel"),
        ({"outputs": ()}, "at least one output"),
        ({"outputs": "curvature"}, "no output 'curvature'"),
        ({"outputs": "gradient", "order": 0}, "needs order 1"),
        ({"outputs": "laplacian"}, "needs order 2"),
        ({"order": 3}, "order must be one of"),
        ({"sigma": 0}, "sigma must be between"),
        ({"sigma": 26}, "use at most 25 mm"),
        ({"radius": 51}, "radius must be between"),
        ({"sigmas": 1}, "no parameter 'sigmas'"),
        ({"parameters": {"order": 1}}, "must be ConvolutionParameters"),
        ({"method": "plain", "fill": True}, "plain method ignores"),
        ({"applicability": np.ones((4, 3))}, "must be odd"),
        ({"applicability": np.ones(3)}, "2D or 3D"),
        ({"applicability": -ONES}, "no negative weight"),
        ({"applicability": ONES * np.nan}, "NaN"),
        ({"applicability": np.eye(67)}, "may reach 32"),
        ({"applicability": ONES, "sigma": 3}, "sigma has no effect"),
        ({"applicability": np.ones((3, 3, 3)), "slice_by_slice": True}, "needs a 2D applicability"),
        ({"basis": [ONES], "order": 2}, "order has no effect"),
        ({"basis": [ONES] * 11}, "1 to 10 functions"),
        ({"basis": [ONES, 2 * ONES]}, "function 1 is zero or a sum"),
        ({"basis": [ONES, np.ones((5, 5))]}, "one shape"),
        ({"basis": [ONES], "applicability": np.ones((5, 5))}, "but the applicability has"),
        ({"basis": [ONES], "outputs": "gradient"}, "ask for its coefficients"),
    ],
)
def test_bad_input_names_its_cause(cpu, arguments, cause):
    with pytest.raises(InputError, match=cause) as error:
        normalized_convolution(**{"image": SIGNAL, "device": cpu} | arguments)
    assert "\n" not in str(error.value)


def test_applicability_that_misses_a_term_warns(cpu):
    cross = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
    assert "terms in xy" in normalized_convolution(SIGNAL, order=2, applicability=cross, device=cpu).warnings[0]


@pytest.mark.parametrize(
    "change",
    [{"order": 2}, {"sigma": 2}, {"radius": 2}, {"slice_by_slice": True}, {"method": "plain"},
     {"method": "reweighted"}, {"fill": True}, {"keep_trusted": True}],
)  # fmt: skip
def test_every_parameter_does_something(cpu, change):
    mask = MASK & (np.arange(SHAPE[2]) > 7)
    default = normalized_convolution(SIGNAL, mask, device=cpu).value.array
    changed = normalized_convolution(SIGNAL, mask, parameters=ConvolutionParameters(**change), device=cpu).value.array
    assert np.abs(changed - default).max() > 1
