"""What to put where a warped image has no data."""

import numpy as np

from medkernels.volume import Volume

SAMPLES = 8000


def background(volume: Volume) -> np.ndarray:
    """For each component, what surrounds the subject: air in a CT, zero in an MR or a dose, white on a slide."""
    array, rng = np.asarray(volume.array).reshape(*(1, *volume.shape)[-3:], -1), np.random.default_rng(0)
    sides = np.array(array.shape[:3])
    places = (rng.random((3, SAMPLES)) * sides[:, None]).astype(int)
    voxels = array[tuple(places)]
    if (areas := (sides > 1) / sides).any():
        axes = rng.choice(3, SAMPLES, p=areas / areas.sum())
        places[axes, np.arange(SAMPLES)] = np.arange(SAMPLES) % 2 * (sides[axes] - 1)
    return np.array([_of_one(*pair) for pair in zip(array[tuple(places)].T, voxels.T, strict=True)])


def _of_one(*samples: np.ndarray) -> float:
    border, anywhere = (np.sort(part[np.isfinite(part)].astype(float)) for part in samples)
    if not anywhere.size:
        return 0
    low, high = anywhere[len(anywhere) // 100], anywhere[-1 - len(anywhere) // 100]
    found, counts = np.unique(border, return_counts=True)
    if counts.max(initial=0) > SAMPLES / 4:
        return found[counts.argmax()]
    if low >= 0:
        is_bright = border.size and border[len(border) // 2] > high - 0.1 * (high - low)
        return border[len(border) // 2] if is_bright else 0
    # The border may be tissue, as in a cropped scan, so air is sought everywhere.
    return anywhere[np.searchsorted(anywhere, low + 0.1 * (high - low), "right") // 2]
