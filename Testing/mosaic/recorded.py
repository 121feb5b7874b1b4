"""The reference recordings, and how well a mosaic of them lines up."""

import cv2
import numpy as np


def read_rgb(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def in_vivo(data):
    """Fifty frames of fetoscopy, and their field of view."""
    folder = data / "fetoscopy/in_vivo"
    return [read_rgb(path) for path in sorted(folder.glob("frames/*.png"))], read_rgb(folder / "mask.png")[..., 0] > 0


def correlation(frames, mask, poses, gap=5):
    """The mean correlation of band-passed frames `gap` apart, away from the rim; an unplaced frame scores nothing."""
    weight, size = mask.astype(np.float32), mask.shape[::-1]
    inner = cv2.erode(weight, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (41, 41)), borderValue=0)
    shares = {sigma: cv2.GaussianBlur(weight, None, sigma) + 1e-6 for sigma in (2, 10)}
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) * weight for frame in frames]
    bands = [np.subtract(*(cv2.GaussianBlur(grey, None, s) / share for s, share in shares.items())) for grey in greys]
    total = 0
    for first in range(len(frames) - gap):
        if np.isfinite(poses[[first, first + gap]]).all():
            warp = np.linalg.solve(poses[first], poses[first + gap])
            both = inner * cv2.warpPerspective(inner, warp, size) > 0.99
            total += np.corrcoef(bands[first][both], cv2.warpPerspective(bands[first + gap], warp, size)[both])[0, 1]
    return total / (len(frames) - gap)
