"""The field of view, the lens and homographies."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from medkernels.mosaic.homography import is_plausible, motion, scaling, shape_of
from medkernels.mosaic.view.field import find_field
from medkernels.mosaic.view.geometry import SIDE, _depth
from medkernels.mosaic.view.lens import Lens
from Testing.mosaic.scenes import picture


def scope_frame(shape, circle, black=0):
    rng = np.random.default_rng(0)
    rows, columns = np.indices(shape)
    radius = np.hypot(columns - circle[0], rows - circle[1])[..., None] / circle[2]
    lit = cv2.resize(picture(), shape[::-1]) * (1 - 0.6 * radius**2)
    return (np.where(radius < 1, lit, black) + rng.normal(0, 1.5, (*shape, 1))).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("shape", "circle", "black"),
    [
        ((200, 200), (99, 101, 92), 0),
        ((201, 333), (150, 110, 80), 16),  # video's black
        ((360, 640), (310, 200, 285), 0),  # cut off above and below
        ((240, 320), (160, 120, 180), 3),  # only the corners are dark
        ((540, 960), (600, 250, 110), 0),  # small in a wide frame
    ],
)
def test_the_circle_is_found_despite_a_caption(shape, circle, black):
    frame = scope_frame(shape, circle, black)
    cv2.putText(frame, "12:30", (2, 14), cv2.FONT_HERSHEY_PLAIN, 0.9, (255, 255, 255))
    field, certain = find_field(frame, 1)
    assert certain
    np.testing.assert_allclose(field.circle, circle, atol=1.5)


def test_full_letterboxed_and_dark_frames():
    frame = picture()[:200, :300].copy()
    assert find_field(frame, 1)[0].box == (-0.5, -0.5, 299.5, 199.5)
    frame[:, :40] = frame[:, 270:] = 0
    field, certain = find_field(frame, 1)
    assert certain and field.circle is None and field.box == (39.5, -0.5, 269.5, 199.5)
    assert find_field(frame // 32, 1)[0] is None


@pytest.mark.parametrize("count", [4, 5, 8, 12, 14])
def test_the_lens_is_opencvs(count):
    matrix = np.array([[300, 0, 155], [0, 310, 122], [0, 0, 1.0]])
    coefficients = np.random.default_rng(count).uniform(-0.05, 0.05, count)
    wanted = cv2.initUndistortRectifyMap(matrix, coefficients, None, matrix, (320, 240), cv2.CV_32FC1)
    found = Lens.checked(matrix, coefficients).distort(*np.indices((240, 320), float)[::-1])
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_a_lens_model_is_not_followed_past_its_fold():
    x, _ = Lens.checked(np.eye(3), [-0.5, 0, 0, 0]).distort(np.array([0.5, 0.8, 0.9, 1.4]), np.zeros(4))
    np.testing.assert_array_equal(np.isnan(x), [False, False, True, True])


@pytest.mark.parametrize(
    "matrix",
    [
        np.diag([1, -1, 1]),
        np.diag([3, 1, 1]),
        scaling(40),
        scaling(0.01),
        motion(np.eye(8)[6]),
        np.zeros((3, 3)),
        np.full((3, 3), np.nan),
    ],
)
def test_wild_homographies_are_refused(matrix):
    assert not is_plausible(matrix, 8)


def test_shape():
    similarity = motion(np.array([3, -2, 0.9, 0.2, 0, 0, 0, 0]))
    matrix = similarity @ motion(np.array([0, 0, 0, 0, 0.1, -0.05, 0.2, 0.03]))
    assert is_plausible(matrix, 8)
    np.testing.assert_allclose(shape_of(matrix), [0, 0, 0, np.log(1.5), 0.1, -0.05, 0.2, 0.03], atol=1e-12)


@pytest.mark.parametrize("share", [0, 0.001, 0.1])
def test_depth_is_the_distance_from_the_nearest_pixel_outside(share):
    mask = np.random.default_rng(0).random((SIDE, SIDE)) >= share
    np.testing.assert_allclose(_depth(mask), ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1])
