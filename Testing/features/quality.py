"""Repeatability and correct matches (Mikolajczyk and Schmid 2005), for our features and for OpenCV's."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from medkernels.mosaic.features import Keypoints
from Testing.features.reference import mapped
from Testing.features.scenes import view

CHANGES = {
    "rotation 30 degrees": {"degrees": 30},
    "rotation 135 degrees": {"degrees": 135},
    "scale 0.7": {"zoom": 0.7},
    "scale 1.5": {"zoom": 1.5},
    "blur 1.5 px": {"blur": 1.5, "offset": (0.3, 0.6)},
}
TOLERANCE = 2  # pixels


def opencv_keypoints(image, upsample=True):
    """OpenCV's SIFT at its defaults. It always upsamples; the like of not doing so is to drop the first octave."""
    found, descriptors = cv2.SIFT_create().detectAndCompute(image.astype(np.uint8), None)
    rows = np.array([(*k.pt, k.size / 2, np.radians(k.angle), 255 * k.response) for k in found])
    kept = [upsample or k.octave & 255 != 255 for k in found]
    # Its upsampling moves every point by a quarter of a pixel.
    return Keypoints(rows[kept, :2] - 0.25, *rows[kept, 2:].T, descriptors[kept].astype(np.uint8))


def scores(detect, picture, shape):
    """For each change: the share of keypoints that are found again, and the number of correct matches."""
    image, to_first = view(picture, shape)
    first, result = detect(image), {}
    for name, change in CHANGES.items():
        image, to_second = view(picture, shape, **change)
        second, motion = detect(image), to_second @ np.linalg.inv(to_first)
        moved = mapped(motion, first.points)
        shared = min(_inside(moved, shape), _inside(mapped(np.linalg.inv(motion), second.points), shape))
        # A keypoint is found again if it is within the tolerance, a third of an octave counting as one pixel.
        here = np.column_stack([moved, 3 * np.log2(first.sigmas * change.get("zoom", 1))])
        there = np.column_stack([second.points, 3 * np.log2(second.sigmas)])
        repeated = min((KDTree(a).query(b)[0] < TOLERANCE).sum() for a, b in [(here, there), (there, here)])
        candidates = cv2.BFMatcher().knnMatch(first.descriptors, second.descriptors, 2)
        i, j = np.array([(a.queryIdx, a.trainIdx) for a, b in candidates if a.distance < 0.8 * b.distance]).T
        result[name] = repeated / shared, int((np.linalg.norm(moved[i] - second.points[j], axis=1) < TOLERANCE).sum())
    return result


def _inside(points, shape):
    return ((points >= 0) & (points < shape[::-1])).all(axis=1).sum()
