"""Tells when whatever covered the view has gone.

Meanwhile the scope has moved on, so the map vouches for only a part of the view, and a limb may still be in the rest.
If it moves with the camera, it keeps its colours in the frame. If not, its edge sweeps over the scene.
"""

import numpy as np

from medkernels.mosaic.backend import CELLS
from medkernels.mosaic.map.graph import separation
from medkernels.mosaic.tracking.bodies import SPOT_CELLS
from medkernels.mosaic.tracking.intruders import LASER_HUE, Intruder, is_recoloured
from medkernels.mosaic.view.shots import Shot, filtered, grown, hue_change, median_colour

CALM_FRAMES = 3
TRAVEL = 0.02  # view widths that they must cover, since a cover that is held still is calm too
# Shares of the view that change colour: within so many frames, and from one frame to the next.
RESTLESS, ABRUPT = 0.03, 0.3
_BOX = (np.eye(CELLS, k=-1) + np.eye(CELLS) + np.eye(CELLS, k=1)) / 3
_UNSEEN = Intruder(0.0, np.full((CELLS * CELLS, 3), np.nan))  # one that may be there, but has no known place


class Cover:
    """Begins with the first covered shot."""

    def __init__(self, shot: Shot) -> None:
        self._last = self._earlier = shot
        self._earlier_from_view = self._calm_way = np.eye(3)
        self._left_at_once = False
        self.calm_frames = 0
        self.lingering: Intruder | None = None
        """The largest intruder seen against the map that is still in its place in the frame."""

    @property
    def suspect(self) -> Intruder | None:
        """What may be in the last shot, though no keyframe shows it."""
        has_gone = self._left_at_once or (self.calm_frames >= CALM_FRAMES and separation(self._calm_way) > TRAVEL)
        return self.lingering or (None if has_gone else _UNSEEN)

    def sight(self, intruder: Intruder | None) -> None:
        """Note what a keyframe shows to be in the last shot."""
        if intruder is not None and (self.lingering is None or intruder.share > self.lingering.share):
            self.lingering = intruder

    def watch(self, shot: Shot, step: np.ndarray | None) -> None:
        """Take the next shot. `step` maps its view to the last one's, if that is known."""
        last, self._last = self._last, shot
        if self.lingering is not None and not self.lingering.is_in(shot):
            self.lingering = None
        if step is not None and self._is_calm(shot, step):
            self.calm_frames, self._calm_way = self.calm_frames + 1, self._calm_way @ step
        else:
            changes = shot.colours - last.colours if step is None else shot.changes_from(last, step)
            self._left_at_once, self.calm_frames, self._calm_way = _recoloured_share(changes) > ABRUPT, 0, np.eye(3)
        if self.calm_frames % CALM_FRAMES == 0:  # over a longer way, the light alone would differ
            self._earlier, self._earlier_from_view = shot, np.eye(3)

    def _is_calm(self, shot: Shot, step: np.ndarray) -> bool:
        self._earlier_from_view = self._earlier_from_view @ step
        changes = shot.changes_from(self._earlier, self._earlier_from_view)
        return _recoloured_share(changes - median_colour(changes)) <= RESTLESS


def _recoloured_share(changes: np.ndarray) -> float:
    """Of the cells compared. A blur evens out sharp vessels that cross from cell to cell; a laser spot is left out."""
    compared, grid = np.isfinite(changes[:, 0]), np.nan_to_num(changes).reshape(CELLS, CELLS, 3)
    spots = hue_change(grid) > LASER_HUE
    if np.count_nonzero(spots) <= 2 * SPOT_CELLS:  # where it is, and where it was
        grid[grown(spots)] = 0
    blurred = filtered(grid, _BOX).reshape(-1, 3)
    return float(is_recoloured(blurred)[compared].mean()) if compared.any() else 1.0
