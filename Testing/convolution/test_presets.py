"""`repair` and `denoise`, against their float64 definitions and against known truth."""

import numpy as np
import pytest
from scipy import ndimage

from medkernels import Cancelled, Volume, normalized_convolution
from medkernels.convolution import Convolver
from medkernels.convolution.devices import open_backend
from medkernels.convolution.restoration import denoise, repair, spline, withholding
from medkernels.convolution.restoration.lattice import Lattice
from medkernels.convolution.result import in_own_type
from medkernels.progress import silent
from Testing.convolution import preset_reference as reference


def anatomy(shape, seed=0):
    """Smooth regions with sharp, curved edges."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 5, mode="nearest")
    field = (field - field.mean()) / field.std()
    return (1000 + 100 * np.tanh(4 * field) + 15 * field).astype(np.float32)


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=np.float64)))


@pytest.fixture
def unchosen(monkeypatch):
    """Withholding repeats the repair six times, which is slow on the emulator."""
    monkeypatch.setattr(withholding, "MIN_WITHHELD", np.inf)


@pytest.mark.parametrize(
    ("shape", "spacing", "channels", "steering", "tension"),
    [
        ((1, 1, 15, 18), (1, 1, 1, 1.3), 2, 4, 0.0),
        ((1, 6, 9, 11), (1, 2.5, 1, 1), 1, 3, 0.02),
        ((3, 3, 5, 6), (0.5, 1.5, 1, 1), 1, 2, 0.1),
    ],
)
def test_sweeps_reach_the_splines_minimum(device, monkeypatch, shape, spacing, channels, steering, tension):
    monkeypatch.setattr(spline, "SETTLED", 6.0)
    random = np.random.default_rng(1)
    trust = random.choice(np.float32([0, 0, 0.3, 1, 1]), shape)
    given = (np.stack([anatomy(shape, k) for k in range(channels)]) * (trust > 0)).astype(np.float32)
    lattice = Lattice(shape, spacing)
    with open_backend(device).workspace() as space:
        problem = spline.Problem(lattice, space.upload(given), space.upload(trust[None]), 250.0)
        estimate = space.upload(np.where(trust > 0, given, np.float32(1000)))
        spline.settle(space, problem, estimate, spline.Stiffness(steering, tension), 120, silent)
        found = space.download(estimate)
    used = np.array(shape) > 1
    flat = trust.squeeze()
    exact = reference.spline(
        given.reshape(channels, *flat.shape), flat, np.array(spacing)[used], 250, steering, tension
    )
    np.testing.assert_allclose(found.reshape(exact.shape), exact, atol=0.05)


def test_repair_is_near_that_minimum_and_gives_every_output(device):
    truth, spacing = anatomy((36, 40)), (0.8, 1.0)
    known = np.random.default_rng(2).random(truth.shape) > 0.25
    known[10:16, 20:27] = False
    outputs = "value", "gradient", "laplacian", "certainty"
    result = normalized_convolution(Volume(truth, spacing), known, preset="repair", outputs=outputs, device=device)
    value, chosen = result.value.array, result.chosen
    assert (chosen["repaired"], result.warnings) == ((~known).sum(), ())
    assert 0 < chosen["withheld_error"] < 10
    np.testing.assert_array_equal(value[known], truth[known])
    lengths = np.array([1.25, 1])
    exact = reference.spline(
        (truth * known)[None], known * 1.0, lengths, np.ptp(truth), chosen["steering"], chosen["tension"]
    )
    assert rms(value - exact[0]) < 0.2 * rms(value - truth)
    plain = normalized_convolution(Volume(truth, spacing), known, fill=True, keep_trusted=True, device="cpu")
    assert rms(value - truth) < 0.5 * rms(plain.value.array - truth)
    np.testing.assert_allclose(result.certainty.array, reference.support(known * 1.0, lengths), atol=1e-5)
    slopes = np.stack(np.gradient(value, *spacing[::-1])[::-1], axis=-1)
    assert rms((result.gradient.array - slopes)[1:-1, 1:-1]) < 0.01 * rms(slopes)
    curvature = sum(ndimage.correlate1d(1.0 * value, [1, -2, 1], 1 - k) / spacing[k] ** 2 for k in range(2))
    assert rms((result.laplacian.array - curvature)[1:-1, 1:-1]) < 0.02 * rms(curvature)


def test_a_wide_hole_continues_the_slopes_round_it(cpu):
    y, x = np.indices((120, 130))
    bowl = ((x - 60) ** 2 + (y - 55) ** 2) / 50 + x
    holed = np.where((np.abs(x - 62) < 25) & (np.abs(y - 58) < 22), np.nan, bowl)
    result = normalized_convolution(holed, preset="repair", device=cpu)
    assert (result.chosen["steering"], result.chosen["tension"]) == (0, 0)
    assert np.abs(result.value.array - bowl).max() < 0.3  # a membrane is 13 too high


def test_a_doubted_voxel_moves_as_far_as_it_is_doubted(cpu):
    image, trust = np.zeros((3, 9, 30)), np.ones((3, 9, 30))
    image[1, 4, 5::10], trust[1, 4, 5::10] = 100, (0, 0.5, 0.9)
    value = normalized_convolution(image, trust, preset="repair", device=cpu).value.array
    np.testing.assert_allclose(value[1, 4, 5::10], (0, 50, 90), atol=8)
    assert not value[trust == 1].any()


def test_boxes_agree_with_the_whole(device, monkeypatch, unchosen):
    truth = anatomy((30, 110))
    known = (np.random.default_rng(3).random(truth.shape) > 0.5) | (np.abs(np.arange(110) - 70) < 12)
    whole = normalized_convolution(truth, known, preset="repair", device="cpu").value.array
    monkeypatch.setattr(repair, "SMALL_BOX", 100)
    monkeypatch.setattr(type(open_backend(device).workspace()), "room", lambda *_: 1500)
    cut = normalized_convolution(truth, known, preset="repair", device=device).value.array
    assert 0 < rms(cut - whole) < 0.05 * rms(whole - truth)


def test_denoise_is_non_local_means_at_the_noise_that_it_reports(device, monkeypatch):
    monkeypatch.setattr(denoise, "PART", 1000)
    truth, random = anatomy((4, 20, 24)), np.random.default_rng(4)
    noisy = (truth + random.normal(0, 20, truth.shape)).astype(np.float32)
    trust = random.choice(np.float32([0.02, 0.4, 1]), truth.shape)
    result = normalized_convolution(Volume(noisy, (1, 1, 2)), trust, preset="denoise", device=device)
    steps, nearness = denoise.candidates(Lattice((1, *truth.shape), (1, 2, 1, 1)))
    exact = reference.non_local_means(noisy[None], trust, [result.chosen["noise"]], steps[:, 1:], nearness)
    np.testing.assert_allclose(result.value.array, exact[0], atol=0.005)
    assert rms(result.value.array - truth) < 11


def test_components_are_denoised_with_one_set_of_weights(device):
    noise = np.random.default_rng(5).normal(0, (20, 2), (24, 28, 2))
    noisy = (anatomy((24, 28))[..., None] * (1, -0.1) + noise).astype(np.float32)
    result = normalized_convolution(Volume(noisy, is_vector=True), preset="denoise", device=device)
    steps, nearness = denoise.candidates(Lattice((1, 1, 24, 28), (1, 1, 1, 1)))
    planar = np.moveaxis(noisy, -1, 0)
    exact = reference.non_local_means(planar, np.ones((24, 28)), result.chosen["noise"], steps[:, 2:], nearness)
    np.testing.assert_allclose(result.value.array, np.moveaxis(exact, 0, -1), atol=0.005)


@pytest.mark.parametrize("blur", [0, 0.6])
@pytest.mark.parametrize("missing", [0, 0.6])
def test_the_noise_is_found_beside_padding_and_holes(cpu, blur, missing):
    random = np.random.default_rng(6)
    truth = ndimage.zoom(anatomy((50, 50)), 3, mode="nearest")
    noise = ndimage.gaussian_filter(random.normal(size=truth.shape), blur)
    noisy = np.where(random.random(truth.shape) < missing, np.nan, truth + 20 * noise / noise.std())
    result = normalized_convolution(np.pad(noisy, 40, constant_values=(0, 2000)), preset="denoise", device=cpu)
    assert result.chosen["noise"] == pytest.approx(20, rel=0.2)
    assert rms(result.value.array[45:-45, 45:-45] - truth[5:-5, 5:-5]) < 14


def test_stated_noise_replaces_the_estimate(cpu):
    noisy = anatomy((30, 30)) + np.random.default_rng(0).normal(0, 20, (30, 30))
    with Convolver(noisy, device=cpu) as convolver:
        results = [convolver.run(preset="denoise", noise=noise) for noise in (0, 12, None)]
        assert convolver.run(noise=3).warnings == ("noise has no effect without the denoise preset",)
    changes = [rms(result.value.array - noisy.astype(np.float32)) for result in results]
    assert 0 == changes[0] < changes[1] < changes[2]
    assert (results[1].chosen["noise"], results[0].warnings) == (12, ())


def test_impulses_are_found_and_replaced(device):
    truth, random = anatomy((3, 22, 26)), np.random.default_rng(7)
    hit = random.random(truth.shape) < 0.12
    noisy = np.where(hit, random.choice([0, 2000], truth.shape), truth + random.normal(0, 1, truth.shape))
    result = normalized_convolution(noisy, preset="denoise", outputs=("value", "certainty"), device=device)
    found = result.certainty.array < 1
    np.testing.assert_array_equal(found, reference.impulses(noisy, 2000, denoise.CUTS))
    assert found[hit].all()
    assert found.sum() == result.chosen["impulses"] < 1.2 * hit.sum()
    assert rms(result.value.array - truth) < 5


def test_impulses_are_told_from_edges_among_missing_voxels(device):
    random = np.random.default_rng(11)
    truth = np.where(np.arange(48) % 24 < 12, 0, 1000) + random.normal(0, 5, (40, 48))
    holed = np.where(random.random(truth.shape) < 0.4, np.nan, truth)
    hit = np.isfinite(holed) & (random.random(truth.shape) < 0.06)
    call = {"preset": "denoise", "outputs": "certainty", "device": device}
    assert normalized_convolution(holed, **call).chosen["impulses"] == 0
    spiked = np.where(hit, random.uniform(2000, 9000, truth.shape), holed)
    assert (normalized_convolution(spiked, **call).certainty.array[hit] < 1).mean() > 0.8


def test_a_clean_drawing_is_left_alone(cpu):
    drawing = np.zeros((80, 90))
    drawing[10:70, 8:60], drawing[40, 62:88] = 50, 200
    for preset, warning in ("denoise", "no noise was found"), ("repair", "nothing was repaired"):
        result = normalized_convolution(drawing, preset=preset, device=cpu)
        np.testing.assert_array_equal(result.value.array, drawing)
        assert warning in result.warnings[0]


@pytest.mark.parametrize("preset", ["repair", "denoise"])
def test_a_region_has_the_numbers_of_the_whole(device, preset, unchosen):
    random = np.random.default_rng(8)
    noisy = (anatomy((5, 12, 14)) + random.normal(0, 10, (5, 12, 14))).astype(np.float32)
    call = {"preset": preset, "outputs": ("value", "gradient", "certainty")}
    with Convolver(noisy, random.random(noisy.shape) > 0.2, device=device) as convolver:
        whole = convolver.run(**call)
        for region in np.s_[2:3], np.s_[:, 3:9, 13:]:
            for name, part in convolver.run(region=region, **call).outputs.items():
                np.testing.assert_allclose(part.array, whole[name].array[region], atol=1e-3)


@pytest.mark.parametrize("seed", range(24))
def test_any_shape_scale_and_mask_gives_a_sound_answer(cpu, seed):
    random = np.random.default_rng(seed)
    shape, scale = tuple(random.choice([1, 2, 3, 9, 20], random.integers(2, 4))), 10.0 ** random.integers(-12, 13)
    array = random.normal(5, 1, shape) * scale
    trust = np.where(random.random(shape) < random.choice([0.1, 0.6, 0.97]), 0, random.choice([1, 0.5], shape))
    trust.flat[0] = 1
    image, before = Volume(np.where(trust > 0, array, 1e9 * scale), random.uniform(0.3, 6, len(shape))), trust.copy()
    for preset in "repair", "denoise":
        call = {"preset": preset, "outputs": ("value", "hessian", "certainty"), "slice_by_slice": seed % 3 == 0}
        result = normalized_convolution(image, trust, device=cpu, **call)
        assert (np.abs(result.value.array / scale - 5) < 8).all()
        assert np.isfinite(result.hessian.array).all()
        assert ((result.certainty.array >= 0) & (result.certainty.array <= 1)).all()
        if preset == "repair":
            np.testing.assert_array_equal(result.value.array[trust == 1], array[trust == 1].astype(np.float32))
    np.testing.assert_array_equal(trust, before)


def test_slice_by_slice_draws_on_no_other_slice(cpu):
    image = np.stack([np.full((9, 9), level) for level in (1.0, 50.0, np.nan, 1.0)])
    image[1, 2:7, 2:7] = np.nan
    result = normalized_convolution(image, preset="repair", slice_by_slice=True, sigma=3, device=cpu)
    np.testing.assert_allclose(result.value.array[1], 50, rtol=1e-5)
    assert "sigma has no effect with the repair preset" in result.warnings[0]
    assert "some slices have no trusted voxel" in result.warnings[1]


@pytest.mark.parametrize("preset", ["repair", "denoise"])
def test_progress_rises_and_cancelling_spoils_nothing(cpu, preset):
    image, known, seen = anatomy((60, 60)), np.random.default_rng(9).random((60, 60)) > 0.7, []
    whole = normalized_convolution(image, known, preset=preset, device=cpu, progress=lambda f, _: seen.append(f))
    assert seen == sorted(seen)

    def cancel(fraction, _):
        if fraction > 0.25:
            raise Cancelled

    with Convolver(image, known, device=cpu) as convolver:
        with pytest.raises(Cancelled):
            convolver.run(preset=preset, progress=cancel)
        np.testing.assert_array_equal(convolver.run(preset=preset).value.array, whole.value.array)


def test_a_repair_goes_back_into_the_images_type_without_touching_the_rest():
    exact = np.array([2**40 + 1, 5, 7])
    assert in_own_type(exact, np.float32([2**40, 5.6, 1e30])).tolist() == [2**40 + 1, 6, 2**63 - 1024]
    assert in_own_type(np.uint8([1, 2, 3]), np.float32([-4, 2, 300])).tolist() == [0, 2, 255]
    assert in_own_type(np.array([0.1, np.nan]), np.float32([0.1, 0.5])).tolist() == [0.1, 0.5]


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["repair", "denoise"])
def test_a_large_image_on_the_gpu_stays_there_and_agrees_with_the_cpu(cuda, cpu, preset):
    random = np.random.default_rng(10)
    noisy = (anatomy((30, 150, 170)) + random.normal(0, 5, (30, 150, 170))).astype(np.int16)
    known = random.random(noisy.shape) > 0.5
    known[5:25, 40:80, 60:90] = False
    call = {"preset": preset, "outputs": ("value", "magnitude", "certainty")}
    expected = normalized_convolution(noisy, known, device=cpu, **call)
    with cuda.stream() as stream:
        result = normalized_convolution(stream.upload(noisy), stream.upload(known), device=cuda, **call)
        for name, output in result.outputs.items():
            np.testing.assert_allclose(stream.download(stream.borrow(output.array)), expected[name].array, atol=0.2)
