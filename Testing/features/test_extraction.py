import dataclasses

import numpy as np
import pytest
from scipy.spatial import KDTree

from medkernels.errors import InputError
from medkernels.mosaic.features import SiftSettings
from Testing.features import reference
from Testing.features.scenes import texture


def table(keypoints):
    return np.column_stack(dataclasses.astuple(keypoints))


@pytest.mark.parametrize(("shape", "upsample"), [((83, 141), False), ((41, 67), True), ((20, 21), False)])
def test_pyramid_is_the_float64_one(cuda_bench, shape, upsample):
    image = texture(shape)
    extractor = cuda_bench.extractor(shape, upsample=upsample)
    cuda_bench.features(extractor, image)
    planes = cuda_bench.stream.download(extractor.planes)
    for expected in reference.pyramid(image, len(SiftSettings(upsample=upsample).octave_shapes(shape)), upsample):
        images, height, width = expected.shape
        octave, planes = np.split(planes, [images * height * -(-width // 32) * 32])
        np.testing.assert_allclose(octave.reshape(images, height, -1)[..., :width], expected, atol=2e-4)
    assert planes.size == 0


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((131, 150), {}),
        ((61, 75), {"upsample": True}),
        ((67, 139), {"contrast": 0.0, "edge_ratio": 100.0}),
        ((90, 203), {"contrast": 0.08, "edge_ratio": 3.0, "octaves": 2}),
    ],
)
def test_features_are_the_float64_ones_strongest_first(cuda_bench, shape, settings):
    image = texture(shape, seed=1)
    found = table(cuda_bench.keypoints(image, **settings))
    expected = reference.sift(image, SiftSettings(**settings))
    assert len(found) == len(expected) > 30
    np.testing.assert_allclose(found[:, :5], expected[:, :5], atol=5e-3)
    assert np.abs(found[:, 5:] - expected[:, 5:]).max() < 0.75  # of which 0.5 is rounding to a byte


@pytest.mark.parametrize("upsample", [False, True])
@pytest.mark.parametrize(("sigma", "height"), [(3.0, 100), (5.5, -100), (9.0, 100)])
def test_a_blob_is_found_at_its_place_and_scale(bench, sigma, height, upsample):
    y, x = np.indices((96, 112))
    image = 128 + height * np.exp(-((x - 53.3) ** 2 + (y - 46.8) ** 2) / (2 * sigma**2))
    found = bench.keypoints(image.astype(np.float32), upsample=upsample)
    strongest = found.responses.argmax()
    np.testing.assert_allclose(found.points[strongest], [53.3, 46.8], atol=0.15)
    # A difference of Gaussians is named after the lesser of its two scales.
    assert found.sigmas[strongest] == pytest.approx(sigma / 2 ** (1 / 6), rel=0.05)


def test_a_mask_removes_the_features_outside_it_and_no_others(bench):
    image = texture((100, 130))
    y, x = np.indices(image.shape)
    mask = (np.hypot(x - 70, y - 45) < 38).astype(np.uint8)
    everywhere, masked = table(bench.keypoints(image)), table(bench.keypoints(image, mask))
    columns, rows = np.rint(everywhere[:, :2]).astype(int).T
    assert 10 < len(masked) < len(everywhere)
    np.testing.assert_array_equal(masked, everywhere[mask[rows, columns] > 0])


@pytest.mark.parametrize("capacity", [1, 22, 23])
def test_a_full_set_keeps_the_strongest(bench, capacity):
    image = texture((100, 130))
    every, some = bench.keypoints(image), bench.keypoints(image, capacity=capacity)
    np.testing.assert_array_equal(np.sort(some.responses), np.sort(every.responses)[-capacity:])


def test_a_reused_set_holds_the_last_image_alone_and_copies_are_independent(bench):
    first, second = texture((80, 90), seed=1), texture((80, 90), seed=2)
    extractor = bench.extractor(first.shape)
    features, copied = bench.features(extractor, first), extractor.new_set()
    assert len(extractor.download(copied)) == 0
    expected, kept = extractor.download(features), extractor.keep(features)
    extractor.copy(copied, features)
    extractor.extract(bench.resident(second), None, features)
    np.testing.assert_array_equal(table(extractor.download(features)), table(bench.keypoints(second)))
    np.testing.assert_array_equal(table(extractor.download(kept)), table(expected))
    np.testing.assert_array_equal(table(extractor.download(copied)), table(expected))


def test_a_kept_set_takes_only_what_it_needs(cuda_bench):
    extractor = cuda_bench.extractor((80, 90))
    features = cuda_bench.features(extractor, texture((80, 90)))
    assert extractor.keep(features).nbytes == 160 * (1 + len(extractor.download(features)))


@pytest.mark.parametrize("pattern", ["flat", "ramp", "stripes"])
def test_an_image_without_corners_has_no_features(bench, pattern):
    x = np.indices((64, 80))[1]
    image = {"flat": 0 * x + 200, "ramp": 3 * x, "stripes": 255 * (x // 5 % 2)}[pattern].astype(np.float32)
    found = bench.keypoints(image, contrast=0.001)
    assert (found.points.shape, found.descriptors.shape) == ((0, 2), (0, 128))


def test_equal_features_are_all_kept_and_none_twice(cuda_bench):
    y, x = np.indices((90, 110))
    image = (128 + 120 * np.cos(np.pi * x / 7) * np.cos(np.pi * y / 7)).astype(np.float32)
    found = cuda_bench.keypoints(image, octaves=1)
    lattice = np.argwhere(np.ones((10, 13)))[:, ::-1] * 7 + 7
    assert KDTree(found.points).query(lattice)[0].max() < 0.1
    assert len(np.unique(table(found)[:, :4], axis=0)) == len(found)


def test_frames_past_the_limits_are_refused(bench):
    with pytest.raises(InputError, match="19x300 pixels is too small"):
        bench.extractor((300, 19))
    with pytest.raises(InputError, match="too large"):
        bench.extractor((5000, 5000), upsample=True)


def test_arrays_of_another_shape_or_type_are_refused(cuda_bench):
    extractor, image = cuda_bench.extractor((40, 50)), texture((40, 50))
    for arrays in [(image.T,), (image.astype(np.uint8),), (image, np.ones((40, 49), np.uint8))]:
        with pytest.raises(InputError, match="expected"):
            cuda_bench.features(extractor, *arrays)


@pytest.mark.gpu
@pytest.mark.parametrize("upsample", [False, True])
def test_a_large_crowded_frame_repeats_to_the_bit_and_keeps_the_strongest(cuda_bench, upsample):
    image = texture((1080, 1920))
    runs = [table(cuda_bench.keypoints(image, upsample=upsample)) for _ in range(4)]
    every = table(cuda_bench.keypoints(image, upsample=upsample, capacity=100_000))
    assert 8192 < len(every) < 100_000
    assert (np.diff(every[:, 4]) <= 0).all()
    for run in runs:
        np.testing.assert_array_equal(run, every[:4096])
