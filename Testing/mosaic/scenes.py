"""Short generated videos, rendered once for all tests."""

import functools

import cv2
import numpy as np

from medkernels.mosaic import Mosaicker
from medkernels.mosaic.phantom import phantom_video, placenta

SIZE = 160


@functools.cache
def picture(seed=0):
    return placenta(600, seed)


@functools.cache
def spiral(frames=60, turns=1.3, seed=0):
    """A phantom video and its frames, which are read-only."""
    video = phantom_video(frames, SIZE, turns=turns, seed=seed, picture=picture(seed))
    rendered = np.array(list(video))
    rendered.flags.writeable = False
    return video, rendered


def pan(frames, step=(6, 2), start=(150, 200), shape=(SIZE, SIZE), seed=0):
    """Plain crops of the placenta, each `step` pixels on from the last."""
    corners = np.array(start) + np.arange(frames)[:, None] * step
    return [picture(seed)[y : y + shape[0], x : x + shape[1]] for x, y in corners]


def limb(mask):
    """A pale, textured thing that fills the field of view."""
    noise = cv2.GaussianBlur(np.random.default_rng(5).standard_normal(mask.shape), None, 3)
    return ((np.array([215, 190, 140]) + 150 * noise[..., None]).clip(0, 255) * mask[..., None]).astype(np.uint8)


def run(frames, device, **options):
    """Each frame's live result, and the final one."""
    mosaicker = Mosaicker(device=device, **options)
    return [mosaicker.add(frame) for frame in frames], mosaicker.finish()


@functools.cache
def watched_spiral(device):
    """The final result; each frame's live one, and two calls for its changes; and the canvas after the last."""
    mosaicker, live, patches = Mosaicker(device=device), [], []
    for frame in spiral()[1]:
        live.append(mosaicker.add(frame))
        patches.append((mosaicker.changes(), mosaicker.changes()))
    mosaicker._fetched = None
    canvas = mosaicker.changes().image
    return mosaicker.finish(), live, patches, canvas


def travel(poses, point=(SIZE / 2, SIZE / 2)):
    """Where a point of each frame lies in the first frame."""
    moved = np.linalg.inv(poses[0]) @ poses @ [*point, 1]
    return moved[:, :2] / moved[:, 2:] - point
