"""What the last few dozen frames showed: how the tissue looks, and what lay at each place.

A *look* is a cell's colour, less the vignette and the exposure, and its place in the view, since light is uneven.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from medkernels.mosaic.backend import CELLS
from medkernels.mosaic.homography import normalised, transform
from medkernels.mosaic.map.graph import separation
from medkernels.mosaic.view.shots import (
    CELL_CENTRES,
    Shot,
    grown,
    hidden_by,
    hue_change,
    median_colour,
    sample_cells,
    vignette_terms,
)

# Differences of logarithms.
CONTRADICTS, PER_USUAL = 0.035, 3.0  # the least between two views of one place, and more for their usual difference
UNEVEN = 0.1  # of the light, from the middle of the view to its rim
DRIFT = 0.13  # the most that the tissue's looks move in a second, with the light and the haze

STRIDE = 3  # one frame in so many is remembered, as a sight
WITNESSES = 6  # the newest sights say what lay where
OLD = (6, 8, 11)  # and these how tissue looks: they are too old to hold a body that has gone unnoticed
SETTLING = 0.1  # of the way to a sight's median that its exposure is drawn, so that errors do not add up
BASELINE = 0.1  # view widths between two frames that tell the scene from what moves with the camera
_VIGNETTE = vignette_terms(CELL_CENTRES)
_TO_LOOK = np.eye(3) - 0.14  # a change of light counts once, not in each colour
_BLUR = (np.eye(CELLS, k=-1) + 2 * np.eye(CELLS) + np.eye(CELLS, k=1)).astype(np.float32)
_LOW, _HIGH, _MEAN, _HIDDEN = slice(3), slice(3, 6), slice(6, 9), 9


@dataclass
class Sight:
    colours: np.ndarray  # `Shot.colours`, less the exposure
    hidden: np.ndarray
    corners: np.ndarray  # (10, CELLS - 1, CELLS - 1): of the four blurred cells round each corner
    newest_from_view: np.ndarray | None  # None once the trail is broken


@dataclass(frozen=True)
class Changes:
    """Cells of a view, by what earlier ones showed at their places."""

    seen: np.ndarray
    covered: np.ndarray  # it was tissue that looked otherwise
    in_the_open: np.ndarray  # and no body has passed over it since, which might have burnt it
    bared: np.ndarray  # it has just been a body


class Recall:
    def __init__(self) -> None:
        self.sights: deque[Sight] = deque(maxlen=OLD[-1] + 1)  # the newest first
        self._trusted: deque[Sight] = deque(maxlen=OLD[-1] + 1)
        self._exposure = 0.0
        self.frames = 0
        """Since the trail began."""
        self.last = np.full((CELLS**2, 3), np.nan)
        """The last frame's thumbnail, less its exposure."""
        self.still = np.empty((0, 5), np.float32)
        """The looks of cells that were lately seen to keep their places in the scene."""
        self._newest_from_last = np.eye(3)
        self._tissue: list[np.ndarray] = []
        self._doubted = hidden_by(None)
        self._normal, self._shading = np.zeros((2, 3)), np.zeros((CELLS**2, 1))

    @property
    def has_travelled(self) -> bool:
        return bool((separation(np.array([pose for _, pose in self._witnesses()])) > BASELINE).any())

    def exposure(self, shot: Shot) -> float:
        """It follows from the last frame's, where the hue is the same, since a wide body would sway a median."""
        if not self._trusted:
            return float(median_colour(shot.log_colours[:, 1:2] - self._shading)[0])
        steps = shot.colours - self.last
        steps = steps[(hue_change(steps) < CONTRADICTS) & ~shot.hidden.ravel(), 1:2]
        return float(median_colour(steps)[0]) if len(steps) > CELLS else self._exposure

    def add(self, shot: Shot, exposure: float, step: np.ndarray | None, is_trusted: bool) -> None:
        """Take each frame. `step` maps its view to the last one's, if that is known.

        One that `is_trusted` is on a map, and shows nothing but tissue outside its veil.
        """
        self.frames = 0 if step is None else self.frames + 1
        if is_trusted and self.frames % STRIDE == 0:
            level = median_colour(shot.log_colours[:, 1:2] - self._shading)[0]
            exposure += (level - exposure) * (1 if step is None else SETTLING)
        self._exposure, self.last = exposure, (exposed := shot.colours - exposure)
        if step is not None:
            self._newest_from_last = self._newest_from_last @ step
        if self.frames % STRIDE:
            return
        back, self._newest_from_last = normalised(np.linalg.inv(self._newest_from_last)), np.eye(3)
        for each, pose in self._witnesses():
            each.newest_from_view = None if step is None else back @ pose
        a, b, c, d = _round_corners(self._blurred(exposed))
        low, high = np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))
        corners = np.concatenate([low, high, (a + b + c + d) / 4, 0 * a[:1]])
        self.sights.appendleft(Sight(exposed, np.zeros_like(shot.hidden), corners, np.eye(3)))
        self.hide([shot.hidden])
        if not is_trusted:
            return
        self._trusted.appendleft(self.sights[0])
        if self.frames < STRIDE * OLD[-1] or self.frames % (STRIDE * OLD[0]) == 0:
            self._learn_vignette()

    def hide(self, cells: Iterable[np.ndarray]) -> None:
        """In each sight, the newest first."""
        for sight, its in zip(self.sights, cells, strict=False):
            sight.hidden = sight.hidden | its
            sight.corners[_HIDDEN] = np.any(_round_corners(sight.hidden), axis=0)
        self.doubt(hidden_by(None))

    def doubt(self, cells: np.ndarray) -> None:
        """For now, take no looks of tissue from these cells, in which a spot may have been all along."""
        self._tissue, self._doubted = [], cells

    def looks(self, exposed: np.ndarray) -> np.ndarray:
        return np.hstack([(exposed - self._shading) @ _TO_LOOK, UNEVEN * CELL_CENTRES], dtype=np.float32)

    def strangeness(self, looks: np.ndarray, in_hindsight: bool = False) -> np.ndarray:
        """Each one's distance from the tissue's, in most `OLD` sights; in hindsight, in any: some may hold a body."""
        if not self._tissue:
            for each in (self._trusted[min(age, len(self._trusted) - 1)] for age in OLD):
                is_tissue = ~grown(each.hidden | self._doubted).ravel() & np.isfinite(each.colours[:, 0])
                self._tissue.append(self.looks(each.colours)[is_tissue])
        a, b, c = (distances(looks, each) for each in self._tissue)
        if in_hindsight:
            return np.maximum(np.maximum(a, b), c)
        before = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        return np.clip(distances(looks, self.still), before - DRIFT, before)

    def changes(self, shot: Shot, exposed: np.ndarray, step: np.ndarray) -> Changes:
        """Of the next shot, which `step` takes to the last."""
        sights, poses = zip(*self._witnesses(), strict=True)
        at = transform(np.linalg.inv(poses) @ (self._newest_from_last @ step), CELL_CENTRES) * (CELLS / 2)
        x, y = at[..., 0] + (CELLS - 1) / 2, at[..., 1] + (CELLS - 1) / 2
        is_inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < CELLS - 1)
        rows = np.where(is_inside, y, 0).astype(int) + (CELLS - 1) * np.arange(len(sights))[:, None]
        index = rows * (CELLS - 1) + np.where(is_inside, x, 0).astype(int)
        there = np.concatenate([each.corners for each in sights], axis=1).reshape(_HIDDEN + 1, -1).take(index, axis=1)
        here, was_hidden = self._blurred(exposed).reshape(3, 1, -1), is_inside & (there[_HIDDEN] > 0)
        is_seen = is_inside & np.isfinite(here[1] - there[_MEAN][1])
        is_clear = is_seen & ~was_hidden & ~shot.hidden.ravel()
        here = here - _medians(here[1] - there[_MEAN][1], is_clear)
        least = CONTRADICTS + PER_USUAL * _medians(abs(here - there[_MEAN]).max(axis=0), is_clear)
        # Against the four cells round its place, which forgives half a cell of misalignment.
        differs = is_seen & (np.maximum(here - there[_HIGH], there[_LOW] - here).max(axis=0) > least)
        bared = (differs & was_hidden)[: WITNESSES // 3] & ~shot.hidden.ravel()
        found = is_seen, differs & ~was_hidden, differs & ~np.logical_or.accumulate(was_hidden), bared
        return Changes(*(each.any(axis=0) for each in found))

    def _witnesses(self) -> list[tuple[Sight, np.ndarray]]:
        return [
            (each, each.newest_from_view) for each in [*self.sights][:WITNESSES] if each.newest_from_view is not None
        ]

    def _blurred(self, exposed: np.ndarray) -> np.ndarray:
        """(3, CELLS, CELLS). A thin vessel falls differently into each view's cells, but hardly so after a blur."""
        grids = (exposed - self._shading).T.reshape(3, CELLS, CELLS).astype(np.float32)
        is_known = np.isfinite(grids[0])
        return _BLUR @ np.where(is_known, grids, 0) @ _BLUR / np.where(is_known, _BLUR @ is_known @ _BLUR, np.nan)

    def _learn_vignette(self) -> None:
        """From the newest sight and one a little way back, with less weight on what contradicts."""
        earlier, pose = self._witnesses()[: WITNESSES // 2][-1]
        now, then = (np.where(e.hidden.reshape(-1, 1), np.nan, e.colours[:, 1:2]) for e in (self.sights[0], earlier))
        places = transform(np.linalg.inv(pose), CELL_CENTRES)
        rows = np.hstack([_VIGNETTE - vignette_terms(places), now - sample_cells(then, places)])
        rows = rows[np.isfinite(rows[:, 2])]
        weights = np.ones(len(rows))
        for _ in range(3):
            centred = rows - weights @ rows / (weights.sum() + 1e-9)
            normal = self._normal + (weights * centred[:, :2].T) @ centred
            falloff = np.linalg.solve(normal[:, :2] + 0.01 * np.eye(2), normal[:, 2])
            weights = 1 / (1 + (centred @ [*-falloff, 1] / CONTRADICTS) ** 2)
        self._normal, self._shading = 0.95 * normal, _VIGNETTE @ falloff[:, None]


def distances(looks: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each look to the nearest of the others."""
    with np.errstate(invalid="ignore"):  # looks outside the field are NaN, which BLAS sometimes reports
        squares = (-2 * others @ looks.T + (others**2).sum(axis=1, keepdims=True)).min(axis=0, initial=1e3)
    return np.sqrt(abs(squares + (looks**2).sum(axis=1)))


def _round_corners(grids: np.ndarray) -> tuple[np.ndarray, ...]:
    return grids[..., :-1, :-1], grids[..., :-1, 1:], grids[..., 1:, :-1], grids[..., 1:, 1:]


def _medians(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A column of those of each row's chosen values; NaN if there are none."""
    return np.sort(np.where(chosen, values, np.nan))[np.arange(len(values)), chosen.sum(axis=1) // 2, None]
