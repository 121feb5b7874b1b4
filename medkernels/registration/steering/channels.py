"""Further contrasts of the same pair, and the colours of a picture."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from medkernels.errors import InputError
from medkernels.registration.images import Image, both, host_volume, prepare
from medkernels.resample import resample
from medkernels.volume import Volume

COLOUR_SAMPLES = 20_000
LEAST_VARIANCE = 0.1  # of the main mixture's, for another to count; a fainter one is mostly noise and compression
LEAST_SHOWN = 0.5  # of the moving image's main variance, along the fixed image's main mixture


def read_channels(channels: Sequence[Any], volumes: tuple[Volume, Volume]) -> list[tuple[Image, Image]]:
    """A fixed channel is put on the fixed image's grid; a moving one keeps its own."""
    if not isinstance(channels, tuple | list):
        raise InputError("channels must be a list of pairs: [(fixed, moving), ...]")
    pairs = []
    for number, channel in enumerate(channels, 1):
        sides = []
        for image, role, main in zip(both(channel, "each channel"), ("fixed", "moving"), volumes, strict=True):
            volume = host_volume(image, name := f"the {role} image of channel {number}", main)
            if volume.ndim != main.ndim:
                raise InputError(f"{name} is {volume.ndim}D, but the {role} image is {main.ndim}D")
            if not volume.same_grid(main):
                there = resample(volume, main, nearest=role == "moving", outside=np.nan)
                if np.isnan(there.array).all():
                    raise InputError(f"{name} lies outside the {role} image: the two must be aligned already")
                volume = there if role == "fixed" else volume
            volume = main.with_array(volume.array) if role == "fixed" else volume
            sides.append(prepare(volume, None, f"channel {number} {role}"))
        pairs.append((sides[0], sides[1]))
    return pairs


def in_grey(fixed: Volume, moving: Volume) -> list[tuple[Volume, Volume]]:
    """The pair as scalar images, the main one first: the mixtures of its colours that vary most."""
    if not (fixed.is_vector and moving.is_vector):
        first, second = (
            _mixed(each, _mixtures(_spread(each))[0]) if each.is_vector else each for each in (fixed, moving)
        )
        return [(first, second)]
    spreads = _spread(fixed), _spread(moving)
    ours, theirs = map(_mixtures, spreads)
    # The same mixtures keep like colours alike, unless the moving image has quite other ones.
    if ours[0] @ spreads[1] @ ours[0] >= LEAST_SHOWN * (theirs[0] @ spreads[1] @ theirs[0]):
        theirs = ours
    variances = np.array(
        [np.diag(axes @ spread @ axes.T) for axes, spread in zip((ours, theirs), spreads, strict=True)]
    )
    counts = (variances > LEAST_VARIANCE * variances[:, :1]).all(axis=0)
    return [(_mixed(fixed, ours[n]), _mixed(moving, theirs[n])) for n in range(3) if not n or counts[n]]


def _spread(picture: Volume) -> np.ndarray:
    places = np.random.default_rng(0).integers(picture.shape, size=(COLOUR_SAMPLES, picture.ndim))
    colours = picture.array[tuple(places.T)][:, :3].astype(float)
    colours = colours[np.isfinite(colours).all(axis=1)]
    return np.cov(colours.T) if len(colours) > 1 else np.eye(3)


def _mixtures(spread: np.ndarray) -> np.ndarray:
    axes = np.linalg.eigh(spread)[1].T[::-1]
    return axes * np.copysign(1, axes.sum(axis=1, keepdims=True))


def _mixed(picture: Volume, mixture: np.ndarray) -> Volume:
    return picture.with_array(picture.array[..., :3] @ mixture.astype(np.float32))
