"""A frame prepared for dense alignment."""

from dataclasses import dataclass

import numpy as np

from medkernels.mosaic.operations import CELLS, KNEE, LEVEL_STARTS, LEVELS, Array, Operations, Optics, level_of
from medkernels.mosaic.view import SIDE

RIM_DEPTH = 16  # pixels of a level, from the edge of the field, that the wide blur's one-sidedness reaches


@dataclass(frozen=True)
class Shot:
    optics: Optics
    picture: Array
    pyramid: Array
    colours: np.ndarray  # (CELLS * CELLS, 3): a thumbnail of mean colours; NaN outside the field

    @property
    def is_blank(self) -> bool:
        """Dark, or of one colour."""
        brightness = self.colours[np.isfinite(self.colours[:, 0])].max(axis=1, initial=0)
        return len(brightness) < 2 or brightness.max() < 8 or brightness.std() < 0.5


def take_shot(operations: Operations, picture: Array, optics: Optics) -> Shot:
    pyramid, sums = operations.condition(picture, optics)
    sums = sums.reshape(-1, 4)
    counts = np.where(sums[:, 3:] > 0.3 * (SIDE // CELLS) ** 2, sums[:, 3:], np.nan)
    return Shot(optics, picture, pyramid, sums[:, :3] / counts)


def rim_pattern(operations: Operations, shot: Shot) -> np.ndarray:
    """A first estimate of the camera's pattern: the ring that a vignette leaves inside the rim after band-passing.

    It is the median at each depth from the rim, to which the scene adds little.
    """
    band, pattern = KNEE * np.sinh(operations.download(shot.pyramid)), np.zeros(LEVEL_STARTS[-1], np.float32)
    for level in range(LEVELS):
        side, values = SIDE >> level, level_of(band, level)
        depth = shot.optics.view.depth.reshape(side, 1 << level, side, 1 << level).mean(axis=(1, 3)) / (1 << level)
        rings = np.where(np.isfinite(values), np.rint(depth), -1)
        for ring in range(RIM_DEPTH if level == 0 else RIM_DEPTH // 3):
            if (members := rings == ring).sum() >= side:
                level_of(pattern, level)[members] = np.median(values[members])
    return pattern
