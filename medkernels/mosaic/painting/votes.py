"""Lets keyframes vote on what the tissue looks like, so that what is not tissue, or is out of date, gives way.

A cell is *foreign* if the keyframes just before and after its own mostly show something else there, and none of them
has seen it move with the scene. That is a particle, the laser's spot, or the edge of a limb. A cell is *outdated* if
the last two good views of its place agree that it is different now, as after a burn. Where the laser's spot has
passed in between, a change is no surprise: it is not foreign, and one view of it is enough.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from medkernels.mosaic.backend import CELLS, FINE, LEAST_CLAIM, LOG_OFFSET, UNSEEN, Array, Backend
from medkernels.mosaic.homography import transform
from medkernels.mosaic.map.graph import Graph, separation
from medkernels.mosaic.painting.lighting import Lighting, gain_grid
from medkernels.mosaic.tracking.bodies import SPOT_CELLS
from medkernels.mosaic.view.geometry import SIDE
from medkernels.mosaic.view.shots import CELL_CENTRES, Shot, filtered, grown, joined
from medkernels.mosaic.warps import BENDS, Warp

NEIGHBOURS = 3  # keyframes on each side in time: by the third, the view has moved by more than a spot's width
WITNESSES, WITNESS_REACH = 14, 0.7  # the most keyframes of other times that are asked, and how far off, in view widths
# Hundredths of a logarithm: more than noise and uneven light leave, and more than haze or distance mostly make.
UNLIKE, CHANGED = 4, 9
BURNT = 6  # where the laser's spot has been
FOREIGN_CLAIM, OUTDATED_CLAIM = 0.03, 0.02
RIM = 0.05  # the least centrality of a witness's cell, and its least claim
SLIVER = 2  # cells of a thumbnail, by which a limb's edge may lie beyond its veil
BATCH = 64  # keyframes whose comparisons are held at once
_CELL_OF_FINE = np.clip((np.arange(FINE) + 0.5) * CELLS / FINE - 0.5, 0, CELLS - 1)
_ENLARGE = np.maximum(1 - abs(_CELL_OF_FINE[:, None] - np.arange(CELLS)), 0).astype(np.float32)


@dataclass(frozen=True)
class Miniature:
    """(FINE, FINE) cells of a shot."""

    logs: np.ndarray  # of red, green and blue; NaN outside the field
    centrality: np.ndarray

    @classmethod
    def of(cls, backend: Backend, shot: Shot) -> "Miniature":
        view = shot.optics.view
        skip = max(view.side // (3 * FINE), 1)  # nine pixels a cell leave little noise
        (top, left), side = view.padding, view.side // skip
        square = backend.painting.crop(shot.picture, (-left, -top, side * skip - left, side * skip - top), skip)
        edges = np.arange(FINE + 1)[:, None] * view.side / (FINE * skip)
        shares = np.diff(np.clip(edges + 0.5 - 0.5 / skip - np.arange(side), 0, 1), axis=0).astype(np.float32)
        shares /= shares.sum(axis=1, keepdims=True)
        means = shares @ (shares @ backend.download(square).reshape(side, -1).astype(np.float32)).reshape(FINE, side, 4)
        centrality = view.centrality.reshape(FINE, -1, SIDE).min(axis=1).T.reshape(FINE, -1, FINE).min(axis=1).T
        return cls(np.where(centrality[..., None] > 0, np.log(means[..., :3] + LOG_OFFSET), np.nan), centrality)


class Vote:
    """Among one map's painted keyframes, which are in the order of time."""

    def __init__(
        self, backend: Backend, graph: Graph, keys: list[int], miniatures: Sequence[Miniature], lighting: Lighting
    ) -> None:
        self._backend, self._warps = backend, graph.warps_of(keys)
        coarse = np.array([gain_grid(lighting.of(key), graph.keyframes[key].shot) for key in keys])
        self._gains = filtered(coarse, _ENLARGE)
        self.centrality = np.array([each.centrality for each in miniatures])
        looks = np.log(self._gains + np.float32(1e-9))
        looks[..., :3] += [each.logs for each in miniatures]
        looks[self._gains[..., 3] < LEAST_CLAIM] = np.nan
        self._looks = backend.upload(looks)
        is_good = np.array([lighting.is_good(key) for key in keys])[:, None, None] & (self._gains[..., 3] > RIM)
        self._lasered = _lasered(graph, keys)
        foreign, confirmed = self._foreign(backend.upload(np.where(is_good[..., None], looks, np.nan)))
        self._trust = _spread(foreign, FOREIGN_CLAIM) * ~grown(_beside_limbs(graph, keys) & ~confirmed)
        is_good &= (self._trust > FOREIGN_CLAIM**0.75) & (self.centrality > RIM)
        self._witnesses = backend.upload(np.where(is_good[..., None], looks, np.nan))

    def gains(self, latest: bool) -> tuple[np.ndarray, bool]:
        """Each keyframe's grid for painting the tissue as last seen, or else as first seen; and whether it changed."""
        outdated = self._outdated(latest)
        gains = self._gains.copy()
        gains[..., 3] *= np.minimum(self._trust, _spread(outdated, OUTDATED_CLAIM))
        return gains, bool(outdated.any())

    def _foreign(self, witnesses: Array) -> tuple[np.ndarray, np.ndarray]:
        """Those cells, and the ones that another keyframe bears out."""
        count = len(self.centrality)
        around = [
            np.r_[max(own - NEIGHBOURS, 0) : own, own + 1 : min(own + NEIGHBOURS + 1, count)] for own in range(count)
        ]
        still = Warp(np.broadcast_to(np.eye(3), (count, 3, 3)), np.zeros((count, len(BENDS))))
        in_scene, in_view = (self._compared(witnesses, around, warps) for warps in (self._warps, still))
        foreign, confirmed = np.zeros((2, *self.centrality.shape), bool)
        for own, (there, here) in enumerate(zip(in_scene, in_view, strict=True)):
            is_seen = there < UNSEEN
            usual = (there * is_seen).sum(axis=(1, 2), keepdims=True) / (is_seen.sum(axis=(1, 2), keepdims=True) + 1)
            agrees = there <= np.minimum(UNLIKE + 2 * usual, UNSEEN - 1).astype(np.uint8)
            has_moved, confirmed[own] = (agrees & (here > 2 * UNLIKE)).any(axis=0), agrees.any(axis=0)
            is_seen[around[own] < own] &= ~_enlarged(self._lasered[0, own])
            foreign[own] = (is_seen.sum(0, np.uint8) > 2 * agrees.sum(0, np.uint8)) & ~has_moved
        return foreign, confirmed

    def _outdated(self, latest: bool) -> np.ndarray:
        poses, asked = self._warps.matrix, []
        for own, back in enumerate(np.linalg.inv(poses)):
            near = np.flatnonzero(separation(back @ poses) < WITNESS_REACH)
            asked.append((near[near > own][::-1] if latest else near[near < own])[:WITNESSES])
        outdated = np.zeros(self.centrality.shape, bool)
        for own, there in enumerate(self._compared(self._witnesses, asked, self._warps)):
            sightings, objections = np.zeros((2, FINE, FINE), np.uint8)
            for differences in there:
                counts = (differences < UNSEEN) & (sightings < 2)
                sightings += counts
                objections += counts & (differences > CHANGED)
                outdated[own] |= counts & (sightings == 1) & (differences > BURNT)
            outdated[own] = outdated[own] & _enlarged(self._lasered[int(latest), own]) | (objections == 2)
        return _patches(outdated)

    def _compared(self, others: Array, asked: list[np.ndarray], warps: Warp) -> Iterator[np.ndarray]:
        """For each keyframe, its differences from those that are asked about it."""
        for start in range(0, len(asked), BATCH):
            batch = asked[start : start + BATCH]
            counts = [len(each) for each in batch]
            own, other = np.repeat(start + np.arange(len(batch)), counts), np.concatenate(batch)
            found = np.empty((0, FINE, FINE), np.uint8)
            if len(own):
                found = self._backend.painting.differences(self._looks, own, warps[own], others, other, warps[other])
            yield from np.split(found, np.cumsum(counts)[:-1])


def _beside_limbs(graph: Graph, keys: list[int]) -> np.ndarray:
    """Cells near a body that reaches the rim, in a keyframe or one next to it. Its first sliver goes unnoticed."""
    shots = {key: graph.keyframes[key].shot for key in sorted(graph.keyframes)}
    hidden = np.array([shot.hidden for shot in shots.values()])
    outside = np.isnan([shot.colours[:, 0] for shot in shots.values()]).reshape(hidden.shape)
    outside[:, [0, -1]] = outside[:, :, [0, -1]] = True
    limbs = grown(np.pad(joined(hidden, outside), ((1, 1), (0, 0), (0, 0))), SLIVER)
    return _enlarged((limbs[:-2] | limbs[1:-1] | limbs[2:])[np.searchsorted([*shots], keys)])


def _lasered(graph: Graph, keys: list[int]) -> np.ndarray:
    """(2, keys, CELLS, CELLS): the places that a spot lay on before each keyframe, and after it."""
    veils = {key: graph.keyframes[key].shot.veil for key in graph.members(graph.maps[keys[0]])}
    spots = {key: veil for key, veil in veils.items() if veil is not None and veil.sum() <= SPOT_CELLS}
    found = np.zeros((2, len(keys), CELLS, CELLS), bool)
    if spots:
        places = np.concatenate([graph.warps[key].forward(CELL_CENTRES[veil]) for key, veil in spots.items()])
        times = np.repeat([*spots], [veil.sum() for veil in spots.values()])
        for index, back in enumerate(np.linalg.inv(graph.stacked(keys))):
            is_inside = (abs(at := transform(back, places)) < 1).all(axis=1)
            columns, rows = ((at[is_inside] + 1) * CELLS / 2).astype(int).T
            found[(times[is_inside] > keys[index]).astype(int), index, rows, columns] = True
    return grown(found)


def _enlarged(cells: np.ndarray) -> np.ndarray:
    return cells.repeat(FINE // CELLS, axis=-2).repeat(FINE // CELLS, axis=-1)


def _patches(cells: np.ndarray) -> np.ndarray:
    """Without specks and lines. Views of other sharpness differ along every thin vessel."""
    return grown(~grown(~cells))


def _spread(cells: np.ndarray, claim: float) -> np.ndarray:
    """The claim of such cells and of those beside them, which their faint edges reach, rising smoothly to 1."""
    near = grown(cells)
    return np.float32(claim ** (1 / 2)) ** (near.astype(np.float32) + grown(near))
