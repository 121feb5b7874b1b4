import functools

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from Testing.features.quality import CHANGES, opencv_keypoints, scores
from Testing.features.scenes import texture


def assert_within_a_tenth_of_opencv(bench, picture, shape, upsample):
    ours = scores(functools.partial(bench.keypoints, upsample=upsample, octaves=10, capacity=20000), picture, shape)
    theirs = scores(functools.partial(opencv_keypoints, upsample=upsample), picture, shape)
    for change in CHANGES:
        assert theirs[change][1] > 50
        assert (np.divide(ours[change], theirs[change]) >= 0.9).all(), (change, ours[change], theirs[change])


@pytest.mark.parametrize(("upsample", "side"), [(True, 176), (False, 480)])
def test_repeatability_and_correct_matches_on_a_texture(bench, upsample, side):
    assert_within_a_tenth_of_opencv(bench, texture((2 * side, 2 * side)), (side, side), upsample)


@pytest.mark.parametrize("upsample", [True, False])
def test_repeatability_and_correct_matches_on_a_placenta(cuda_bench, data, upsample):
    picture = cv2.imread(str(data / "fetoscopy/placenta.png"), cv2.IMREAD_GRAYSCALE).astype(np.float32)
    assert_within_a_tenth_of_opencv(cuda_bench, picture, (400, 400) if upsample else (600, 600), upsample)


@pytest.mark.parametrize("upsample", [True, False])
def test_scales_angles_responses_and_descriptors_mean_what_opencv_means(bench, upsample):
    image = texture((140, 160))
    ours, theirs = bench.keypoints(image, upsample=upsample), opencv_keypoints(image, upsample)
    distances, twins = KDTree(theirs.points).query(ours.points)
    near = distances < 0.5
    twins = twins[near]
    assert near.mean() > 0.7
    assert np.median(np.abs(ours.sigmas[near] / theirs.sigmas[twins] - 1)) < 0.03
    assert np.median(np.abs(ours.responses[near] / theirs.responses[twins] - 1)) < 0.05
    assert np.median(np.abs(ours.angles[near] - theirs.angles[twins])) < 0.05
    # Unrelated descriptors are about 500 apart. OpenCV centres its own on the nearest whole pixel.
    assert np.median(np.linalg.norm(ours.descriptors[near] - theirs.descriptors[twins].astype(float), axis=1)) < 80
