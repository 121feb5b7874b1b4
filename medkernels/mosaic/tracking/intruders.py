"""Notices when part of a view shows something that the map does not: a limb, a tool, a cloud of blood."""

from dataclasses import dataclass

import numpy as np

from medkernels.mosaic.backend import CELLS, TILES
from medkernels.mosaic.tracking.bodies import SPOT_CELLS
from medkernels.mosaic.view.shots import Shot, hue_change, is_foreign, median_colour

# Shares of the tiles compared. Particles and the rim spoil a few in any frame; lower, and clear frames go unpainted.
TOLERATED = 0.17
GROSS = 0.35  # about the most that a robust alignment can outvote
ALIKE = 0.6  # a tile's correlation: under this, the two views differ by nearly as much as either holds
TEXTURE_ONLY = 0.3  # what a tile counts for that keeps its colour: then over half of the view must differ

# Changes of logarithms.
HUE_CHANGE, LIGHT_CHANGE = 0.08, 0.35  # more than a vignette makes between neighbouring views
LASER_HUE = 0.4  # a coloured light changes hue several times as much as other tissue does
SAME_COLOUR = HUE_CHANGE / 2  # the same thing at the same place in the frame, so under the same vignette


@dataclass(frozen=True)
class Intruder:
    share: float  # of the view
    log_colours: np.ndarray  # the shot's thumbnail where it is, and NaN elsewhere

    @property
    def is_gross(self) -> bool:
        """Large enough to hold an alignment still, were it in a keyframe."""
        return self.share > GROSS

    def is_in(self, shot: Shot) -> bool:
        """One that moves with the camera passes out of the keyframes' sight, but keeps its colours in the frame."""
        change = abs(shot.log_colours - self.log_colours).max(axis=1)
        return bool((change < SAME_COLOUR).sum() > (change >= SAME_COLOUR).sum())


def find_intruder(shot: Shot, tiles: np.ndarray, changes: np.ndarray) -> Intruder | None:
    """From an alignment's tiles and the `Shot.changes_from` its reference.

    Faint tiles correlate poorly at the best of times, so a tile counts in full only if its colour changes too, and in
    part if it merely differs far more than the good ones do, as particles make it.
    """
    compared, own, other, product = tiles.T
    judged, similarity = compared > 0.3, 2 * product / (own + other + 1e-9)
    count, unlike = int(judged.sum()), judged & (similarity < ALIKE)
    if unlike.sum() <= TOLERATED * count:
        return None
    difference = (own + other - 2 * product) / np.maximum(compared, 0.3)
    retextured = difference > 3 * np.sort(difference[judged])[count // 4]
    changes = changes - median_colour(changes)  # exposure and white balance
    recoloured = is_recoloured(changes)
    votes = np.maximum(_in_tiles(recoloured), TEXTURE_ONLY * retextured)
    if votes[unlike].sum() <= TOLERATED * count:  # the rest can only take votes away
        return None
    # A laser spot gives way when painting, so it does not count.
    spots, own_spots = hue_change(changes) > LASER_HUE, is_foreign(shot.hues, changes, LASER_HUE)
    if max(own_spots.sum(), (spots & ~own_spots).sum()) <= SPOT_CELLS:
        votes[_in_tiles(spots)] = 0
        recoloured &= ~spots
    share = float(votes[unlike].sum()) / count
    if share <= TOLERATED:
        return None
    return Intruder(share, np.where(recoloured[:, None], shot.log_colours, np.nan))


def is_recoloured(changes: np.ndarray) -> np.ndarray:
    """Which cells of a thumbnail have changed by more than light alone explains."""
    return (hue_change(changes) > HUE_CHANGE) | (abs(changes[:, 1]) > LIGHT_CHANGE)


def _in_tiles(cells: np.ndarray) -> np.ndarray:
    """Whether any of each tile's cells is set."""
    return cells.reshape(TILES, -1, TILES, CELLS // TILES).any(axis=(1, 3)).ravel()
