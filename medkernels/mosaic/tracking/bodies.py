"""Finds and follows whatever moves against the scene, and so is not tissue: a limb, a tool, the laser's spot.

A *body* is found where it has come over tissue that the last few frames showed. How it looks there tells its other
cells, also those over new ground, and follows it from frame to frame. One that comes to rest on the scene is let go.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from medkernels.mosaic.backend import CELLS
from medkernels.mosaic.homography import transform
from medkernels.mosaic.tracking.recall import STRIDE, Changes, Recall, distances
from medkernels.mosaic.view.shots import CELL_CENTRES, Shot, grown, hidden_by, joined

# Strangeness, which is a look's distance from the tissue's.
DISTINCT = 0.06  # the least of a body's cell
OBVIOUS = 0.15  # a body with this much may rest for one look; with twice as much or more, for four
ABRUPT = 0.3  # a change from the last frame that does not wait for the next look
# Shares of a body's own strangeness.
CLEAR, FAINT = 0.7, 0.4  # of the cells that speak for it, and of those that are only its halo
OTHER = 1.8  # looks this far from its usual one are another thing's
FADING = 0.9  # the least that is left after a look
REACH, NEARER = 0.6, 0.75  # the farthest that its cells are from those, also as a share of their own strangeness

MOST = 0.7  # of the view: a new body any wider may be the tissue, and the rest the body
SPOT_CELLS = 16  # the most that a laser's spot covers, which is then 0.3 of the view's width across
CARRIED = 4 / CELLS  # in view coordinates: two cells
PATIENCE = 15  # frames that a body is waited for
_PAIRS = np.eye(CELLS - 1, CELLS) + np.eye(CELLS - 1, CELLS, 1)


@dataclass(frozen=True)
class _Body:
    cells: np.ndarray
    looks: np.ndarray
    strangeness: float
    absent: int = 0  # frames
    resting: int = 0  # looks
    track: np.ndarray | None = None  # where its middle was, and where the scene has carried that point since

    @classmethod
    def of(cls, cells: np.ndarray, looks: np.ndarray, strangeness: np.ndarray) -> "_Body":
        own = np.sort(strangeness[cells])
        level = float(own[len(own) * 3 // 4])
        clear = looks[cells & (strangeness >= CLEAR * level)]
        apart = distances(clear, np.sort(clear, axis=0)[None, len(clear) // 2])
        return cls(cells, clear[apart <= max(OTHER * level, apart.min())], level)

    @property
    def is_spot(self) -> bool:
        return bool(self.cells.sum() <= SPOT_CELLS)

    def found(self, apart: np.ndarray, strangeness: np.ndarray, travel: int = 1) -> "_Body | None":
        """In a view whose looks are so far `apart` from its own, and in which it has moved by up to `travel` cells."""
        alike = apart < np.minimum(NEARER * strangeness, REACH * self.strangeness)
        alike &= strangeness > max(FAINT * self.strangeness, DISTINCT)
        cells = joined(alike.reshape(CELLS, CELLS), grown(self.cells.reshape(CELLS, CELLS), travel)).ravel()
        most = 3 * self.cells.sum() + 2 * SPOT_CELLS  # nothing grows faster: more is tissue that has come to look odd
        return replace(self, cells=cells, absent=0) if 0 < cells.sum() <= most else None

    def spread(self, looks: np.ndarray, strangeness: np.ndarray) -> "_Body":
        """Over the rest of itself in one view, whose shading its first cells did not show."""
        body = self
        for _ in range(3):
            body = _Body.of((body.found(distances(looks, body.looks), strangeness) or body).cells, looks, strangeness)
        return body

    def carried(self, step: np.ndarray | None) -> "_Body | None":
        """In the next frame; None for a patch that has gone along with the scene, as a fresh burn does."""
        middle = CELL_CENTRES[self.cells].mean(axis=0)
        if step is None or self.track is None or self.absent:
            return replace(self, track=np.array([middle, middle]))
        start, point = self.track[0], transform(np.linalg.inv(step), self.track[1:])[0]
        if np.hypot(*(point - start)) < CARRIED:
            return replace(self, track=np.array([start, point]))
        is_patch = self.is_spot and np.hypot(*(point - middle)) < CARRIED / 3
        return None if is_patch else self.carried(None)

    def has_moved(self, changes: Changes, veil: np.ndarray) -> bool:
        """The less it is like the tissue, the less it need have covered or laid bare."""
        behind = _grown(self.cells, 2) & ~_grown(veil & ~self.cells, 3)
        moved = np.count_nonzero(changes.covered & self.cells | changes.bared & behind)
        return bool(moved * max(self.strangeness / DISTINCT, 1.25) ** 2 >= changes.seen[self.cells].sum())


class Bodies:
    """A *veil* is the cells of a thumbnail that bodies fill, or None if there is none."""

    def __init__(self) -> None:
        self._bodies: list[_Body] = []
        self._recall = Recall()
        self._exposure = 0.0

    def follow(self, shot: Shot, is_on_map: bool) -> np.ndarray | None:
        """The veil of the next frame. Off the map a spot is waited for, but a wide body may hide the way back."""
        self._exposure = self._recall.exposure(shot)
        if not self._bodies:
            return None
        looks, bodies, veil = self._recall.looks(shot.colours - self._exposure), [], np.zeros(CELLS**2, bool)
        strangeness, apart = (
            self._recall.strangeness(looks),
            np.array([distances(looks, b.looks) for b in self._bodies]),
        )
        apart[apart.argmin(axis=0) != np.arange(len(apart))[:, None]] = np.inf
        for body, its in zip(self._bodies, apart, strict=True):
            if (found := body.found(its, strangeness)) is not None:
                veil |= found.cells
            if is_on_map or not (found or body).is_spot:
                found = found if found and is_on_map else replace(found or body, absent=body.absent + 1)
            bodies.append(found or body)
        self._bodies = [body for body in bodies if body.absent < PATIENCE]
        return veil if veil.any() else None

    def look(self, shot: Shot, step: np.ndarray, is_suspect: bool) -> np.ndarray | None:
        """The cells of a new body in that frame, if it has one. `step` takes its view to the last one's.

        In a frame that `is_suspect` of showing something that the map does not, any sign of a body will do.
        """
        recall, exposed, is_due = self._recall, shot.colours - self._exposure, (self._recall.frames + 1) % STRIDE == 0
        if not (is_due or is_suspect or np.count_nonzero(abs(exposed - recall.last) > ABRUPT) > 5):
            return None
        changes, hidden = recall.changes(shot, exposed, step), shot.hidden.ravel()
        seeds = _cores(changes.in_the_open & ~hidden)
        if recall.frames < STRIDE or not (self._bodies or seeds.any()):
            return None
        looks = recall.looks(exposed)
        recall.still = looks[changes.seen & ~_grown(_cores(changes.covered) | hidden, 2)]
        if has_travelled := recall.has_travelled:
            recall.doubt(hidden_by(seeds))
        strangeness = recall.strangeness(looks)
        if is_due and has_travelled:
            self._release(changes, looks, strangeness)
        strangeness[hidden] = 0
        if not (seeds := _cores(seeds & (strangeness > DISTINCT))).any():
            return None
        body = _Body.of(seeds, looks, strangeness).spread(looks, strangeness)
        if not (is_suspect or body.has_moved(changes, hidden)) or _veil(shot, body.cells, shot.veil) is None:
            return None
        self._bodies.append(body)
        recall.hide([*map(hidden_by, self._traced(each.colours for each in recall.sights))])
        return body.cells

    def before(self, shots: list[Shot]) -> list[np.ndarray | None]:
        """The veils of earlier shots, the newest first, as far back as the last body found was in them."""
        traces = zip(shots, self._traced(shot.colours - self._recall.exposure(shot) for shot in shots), strict=False)
        return [_veil(shot, cells, shot.veil) for shot, cells in traces]

    def remember(self, shot: Shot, step: np.ndarray | None, is_trusted: bool) -> None:
        """End that frame; see `Recall.add`."""
        self._bodies = [each for body in self._bodies if (each := body.carried(step)) is not None]
        self._recall.add(shot, self._exposure, step, is_trusted)

    def _release(self, changes: Changes, looks: np.ndarray, strangeness: np.ndarray) -> None:
        """Let go of what has come to rest, and take the new looks of what has not."""
        veil = np.any([body.cells & (body.absent == 0) for body in self._bodies], axis=0)
        kept = []
        for body in self._bodies:
            now = body if body.absent else _Body.of(body.cells, looks, strangeness)
            resting = 0 if body.absent or now.has_moved(changes, veil) else body.resting + 1
            level = max(now.strangeness, FADING * body.strangeness)
            if resting <= min(level / OBVIOUS, 2) ** 2:
                kept.append(replace(now, strangeness=level, resting=resting, track=body.track))
        self._bodies = kept

    def _traced(self, earlier: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        body = self._bodies[-1]
        is_wide = not body.is_spot  # and so may have been there for long
        for looks in map(self._recall.looks, earlier):
            strangeness = self._recall.strangeness(looks, in_hindsight=is_wide)
            if (found := body.found(distances(looks, body.looks), strangeness, 2)) is None:
                return
            whole = found.spread(looks, strangeness) if is_wide else found
            yield (body := whole if whole.strangeness > OBVIOUS else found).cells


def _grown(cells: np.ndarray, steps: int) -> np.ndarray:
    return grown(cells.reshape(CELLS, CELLS), steps).ravel()


def _cores(cells: np.ndarray) -> np.ndarray:
    """Those that fill most of a square of four, as no lone particle or thin vessel does."""
    return cells & (_PAIRS.T @ (_PAIRS @ cells.reshape(CELLS, CELLS) @ _PAIRS.T > 2) @ _PAIRS > 0).ravel()


def _veil(shot: Shot, cells: np.ndarray, others: np.ndarray | None = None) -> np.ndarray | None:
    veil = cells if others is None else cells | others
    return veil if 0 < np.count_nonzero(veil) < MOST * np.isfinite(shot.colours[:, 0]).sum() else None
