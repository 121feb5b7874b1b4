"""Keeps the keyframe graph within its limits, and has it revised in the background."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from medkernels.device import Device
from medkernels.mosaic.backend import Backend
from medkernels.mosaic.homography import FREEDOMS, normalised
from medkernels.mosaic.map.adjustment import extend
from medkernels.mosaic.map.graph import RECENT, Graph, Keyframe, separation
from medkernels.mosaic.map.links import Link
from medkernels.mosaic.map.maps import Maps
from medkernels.mosaic.map.upkeep import Revision, Round, Upkeep
from medkernels.mosaic.painting.lighting import Lighting, gain_grid
from medkernels.mosaic.parameters import MAX_KEYFRAME_BYTES, MosaicParameters
from medkernels.mosaic.placements import Sources
from medkernels.mosaic.tracking.bodies import Bodies
from medkernels.mosaic.view.shots import Shot, take_shot
from medkernels.mosaic.warps import Warp
from medkernels.progress import Progress, silent

TRIAL = -1  # the map of keyframes that have yet to show that they are worth a canvas
DUPLICATE = 0.35  # of the keyframe spacing: of two keyframes of one pass that are this close, the newer stands for both
ROUND_FRAMES = 20  # a round of upkeep is given this many frames, and two more for each keyframe
BURST_SECONDS, PAUSE_SECONDS = 0.005, 0.008  # a round's least stretch of work, and its rest: a few frames on a GPU


class Atlas:
    """A revision takes effect after a set number of frames, not when it is ready, so timing never changes a result."""

    def __init__(self, device: Device, backend: Backend, parameters: MosaicParameters, maps: Maps) -> None:
        self.graph, self.lighting = Graph(), Lighting()
        self._backend, self._parameters, self._maps = backend, parameters, maps
        self._upkeep = Upkeep(device, parameters)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="medkernels-mosaic")
        self._running: Future[Revision] | None = None
        self._awaited = threading.Event()
        self._next_pause = 0.0
        self._frames_left = 0
        self._created = 0
        self._fresh: list[int] = []
        self._stale: set[int] = set()
        self._claims: dict[int, np.ndarray] = {}
        self._capacity = parameters.max_keyframes

    def pose_of(self, key: int, matrix: np.ndarray) -> np.ndarray:
        """On its map, of a view that `matrix` takes to a keyframe's."""
        return normalised(self.graph.pose(key) @ matrix)

    def clean_neighbours(self, key: int, matrix: np.ndarray) -> list[tuple[float, int]]:
        """Separation and key of the clean keyframes on the map of such a view, the nearest first."""
        nearest = self.graph.nearest(self.pose_of(key, matrix), self.graph.maps[key])
        return [(distance, other) for distance, other in nearest if self.graph.keyframes[other].is_clean]

    def sources(self, number: int) -> Sources:
        painted = {key: each for key in self.graph.members(number) if (each := self.graph.keyframes[key]).is_clean}
        claims = [self._claims.get(key, each.shot.optics.view.centrality) for key, each in painted.items()]
        return Sources(np.array([each.frame for each in painted.values()]), self.graph.warps_of(painted), claims)

    def start_trial(self, keyframe: Keyframe) -> int:
        return self._add(keyframe, TRIAL, Warp(np.eye(3)))

    def extend(self, parent: int, link: Link, keyframe: Keyframe, correction: np.ndarray) -> int:
        """Add a keyframe to its parent's map."""
        graph, number = self.graph, self.graph.maps[parent]
        key = self._add(keyframe, number, graph.warps[parent])
        graph.links[parent, key] = link
        extend(graph, parent, key, FREEDOMS[self._parameters.model])
        if self.graph.maps[key] != TRIAL:
            self.lighting = replace(self.lighting, keyframes=self.lighting.keyframes | {key: correction})
        return key

    def _add(self, keyframe: Keyframe, number: int, warp: Warp) -> int:
        key, self._created = self._created, self._created + 1
        self.graph.keyframes[key], self.graph.warps[key], self.graph.maps[key] = keyframe, warp, number
        self._fresh.append(key)
        affordable = MAX_KEYFRAME_BYTES // (keyframe.shot.picture.nbytes + keyframe.shot.pyramid.nbytes)
        self._capacity = min(self._parameters.max_keyframes, affordable)
        self._stale.add(number)
        return key

    def veil(self, bodies: Bodies) -> None:
        """Hide a body that has just been found in the newest keyframes, which it may have been entering."""
        keys = list(self.graph.keyframes)[: -3 * RECENT : -1]
        shots = [self.graph.keyframes[key].shot for key in keys]
        for key, shot, veil in zip(keys, shots, bodies.before(shots), strict=False):
            if veil is not None and (shot.veil is None or (veil != shot.veil).any()):
                shot = take_shot(self._backend, shot.picture, shot.optics, veil)
                self.graph.keyframes[key] = replace(self.graph.keyframes[key], shot=shot)

    def drop(self, number: int) -> None:
        """Forget a map. Its frames count as lost."""
        if number != TRIAL:
            self.collect()
            self._maps.canvases.pop(number, None)
        if number in self.graph.maps.values():
            self.graph = self.graph.subset({TRIAL, *self._maps.canvases} - {number})
            self._fresh = [key for key in self._fresh if key in self.graph.maps]

    def show_trial(self) -> None:
        """Make the trial a map of its own."""
        self.collect()
        if (surplus := self._maps.surplus()) is not None:
            self.drop(surplus)
        keys = self.graph.members(TRIAL)
        number = self._maps.open(self.graph.keyframes[keys[0]].shot.optics.view)
        self.graph.maps.update(dict.fromkeys(keys, number))
        self.paint_keyframes(keys)

    def paint_keyframes(self, keys: list[int]) -> None:
        for key in keys:
            number = self.graph.maps[key]
            self._stale.add(number)
            if (keyframe := self.graph.keyframes[key]).is_clean:
                self.paint(number, self.graph.warps[key], keyframe.shot, self.lighting.of(key))

    def paint(self, number: int, warp: Warp, shot: Shot, correction: np.ndarray) -> None:
        gains = self._backend.upload(gain_grid(correction, shot))
        self._maps.canvases[number].paint(self._backend, warp, shot.picture, shot.optics, gains)

    def tick(self, in_use: set[int]) -> None:
        """Call after each frame. Keyframes `in_use` are never dropped."""
        self._frames_left -= 1
        if self._frames_left > 0 and len(self.graph.keyframes) <= self._capacity:
            return
        self.collect()
        self._prune(in_use)
        if self._stale - {TRIAL} and len(self.graph.keyframes) > 1:
            self._running = self._thread.submit(self._upkeep.run, self._round(final=False), pause=self._pause)
            self._frames_left = ROUND_FRAMES + 2 * len(self.graph.keyframes)
            self._mark_done()

    def collect(self, progress: Progress = silent) -> None:
        """Wait for the round that is running, if any, and apply it."""
        self._awaited.set()
        while self._running is not None:
            try:
                self._running.exception(timeout=0.2)
            except TimeoutError:
                progress(0, "Closing loops")
            else:
                running, self._running = self._running, None
                self._apply(running.result())
        self._awaited.clear()

    def finish(self, progress: Progress) -> None:
        self.collect(progress)
        if self._maps.canvases:
            revision = self._upkeep.run(self._round(final=True), progress)
            self._mark_done()
            self._apply(revision)

    def _pause(self) -> None:
        """Frames share Python's lock with a round, so most should meet none of its steps."""
        if time.perf_counter() > self._next_pause:
            self._awaited.wait(PAUSE_SECONDS)
            self._next_pause = time.perf_counter() + BURST_SECONDS

    def _round(self, final: bool) -> Round:
        self._backend.wait()  # the round reads this queue's keyframes, and reuses the memory of old canvases
        graph = self.graph.subset(self._maps.canvases)
        blanks = {number: canvas.emptied() for number, canvas in self._maps.canvases.items()}
        fresh = [key for key in self._fresh if key in graph.maps]
        return Round(graph, fresh, frozenset(self._stale), blanks, final)

    def _mark_done(self) -> None:
        self._fresh, self._stale = self.graph.members(TRIAL), set()

    def _apply(self, revision: Revision) -> None:
        before = dict(self.graph.maps)
        self.graph.update(revision.graph)
        self._stale = {self.graph.maps[key] for key, number in before.items() if number in self._stale}
        later = [key for key in self.graph.maps if key not in revision.graph.maps]
        # Those added meanwhile take up the map's new shape, each through the link that it was made with.
        parents = {key: parent for parent, key in reversed(self.graph.links) if parent < key}
        for key in later:
            if key in parents and self.graph.maps[key] in revision.canvases:
                extend(self.graph, parents[key], key, FREEDOMS[self._parameters.model])
        gains = {key: self.lighting.of(key) - self.lighting.common + revision.lighting.common for key in later}
        self.lighting = replace(revision.lighting, keyframes=gains | revision.lighting.keyframes)
        for number in set(self._maps.canvases) - set(self.graph.maps.values()):
            del self._maps.canvases[number]
        self._maps.canvases.update(revision.canvases)
        self._maps.befores, self._maps.doubts = revision.befores, revision.doubts
        self._claims = {key: grid for key, grid in (self._claims | revision.claims).items() if key in self.graph.maps}
        self.paint_keyframes([key for key in later if self.graph.maps[key] in revision.canvases])

    def _prune(self, in_use: set[int]) -> None:
        graph = self.graph
        if graph.links and self._stale:
            distances = (
                separation(np.array([link.matrix for link in graph.links.values()])) / self._parameters.keyframe_spacing
            )
            near = sorted(
                (min(pair), max(pair), apart) for pair, apart in zip(graph.links, distances, strict=True) if apart < 1
            )
            # Of the passes over one place, the first and the last are kept.
            has_earlier = {new for old, new, _ in near if new - old > RECENT}
            for old, new, apart in near:
                if (old in has_earlier and self.lighting.is_good(new)) if new - old > RECENT else apart < DUPLICATE:
                    self._merge(old, new, in_use)
        if len(graph.keyframes) <= self._capacity:
            return
        from scipy.spatial import KDTree

        self._maps.warn(f"the limit of {self._capacity} keyframes was reached, so the mosaic is drawn from fewer views")
        keys = list(graph.maps)
        places = np.column_stack([graph.stacked(keys)[:, :2, 2], 1e6 * np.array(list(graph.maps.values()))])
        distances, neighbours = KDTree(places).query(places, 2)
        for index in np.argsort(distances[:, 1], kind="stable"):
            if len(graph.keyframes) > 0.9 * self._capacity:
                older, newer = sorted(keys[neighbour] for neighbour in neighbours[index])
                self._merge(older, newer, in_use)
                self._merge(newer, older, in_use)

    def _merge(self, old: int, heir: int, in_use: set[int]) -> None:
        graph = self.graph
        if old in in_use or old not in graph.maps or graph.maps[old] != graph.maps.get(heir):
            return
        if graph.keyframes[heir].is_clean or not graph.keyframes[old].is_clean:
            self._maps.history.reanchor(old, heir, graph.absorb(old, heir))
