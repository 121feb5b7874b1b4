"""The work that is kept off the per-frame path: loop closure, adjustment, lighting and redrawing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from medkernels.device import Device
from medkernels.mosaic.devices import open_backend
from medkernels.mosaic.homography import FREEDOMS
from medkernels.mosaic.map.adjustment import YOUNG, attach, readjust
from medkernels.mosaic.map.checks import disagreements
from medkernels.mosaic.map.graph import Graph
from medkernels.mosaic.map.loops import LoopCloser
from medkernels.mosaic.painting.canvas import Canvas, footprint
from medkernels.mosaic.painting.lighting import Lighting, estimate_lighting
from medkernels.mosaic.painting.votes import Miniature, Vote
from medkernels.mosaic.parameters import MosaicParameters
from medkernels.mosaic.tracking.alignment import Aligner
from medkernels.progress import Progress, silent, span

THOROUGH, HASTY = 6, 3  # steps of an adjustment; the next round goes on from where one stopped
LARGE = 200  # keyframes: so large a map has found its shape, and is left in it until the end
TURNS = 2  # of linking and adjusting again at the end, each of which draws the passes closer


@dataclass(frozen=True)
class Round:
    """One round's input, which nothing else touches while it runs."""

    graph: Graph
    fresh: Sequence[int]  # keyframes that have not been searched for loops
    stale: frozenset[int]  # maps that have changed since they were adjusted
    blanks: Mapping[int, Canvas]  # an empty canvas for each map
    final: bool  # redraw and check every map


@dataclass(frozen=True)
class Revision:
    graph: Graph
    lighting: Lighting
    canvases: dict[int, Canvas]  # of the maps that were redrawn
    claims: dict[int, np.ndarray] = field(default_factory=dict)  # of each keyframe that was drawn, over its view
    befores: dict[int, Canvas] = field(default_factory=dict)  # from a final round: the maps that changed, as first seen
    doubts: dict[int, np.ndarray] = field(default_factory=dict)  # likewise: see `checks`


class Upkeep:
    """Has a queue of work of its own, so that a GPU goes on tracking meanwhile."""

    def __init__(self, device: Device, parameters: MosaicParameters) -> None:
        self._parameters, self._backend = parameters, open_backend(device)
        self._miniatures: dict[int, Miniature] = {}
        with self._backend.active():
            self._aligner = Aligner(self._backend, parameters)
            self._loops = LoopCloser(self._backend, parameters) if parameters.loop_closure else None

    def run(self, work: Round, progress: Progress = silent, pause: Callable[[], object] = lambda: None) -> Revision:
        """`pause` is called between the steps that keep Python busy, which drawing does not."""

        def paced(fraction: float, message: str) -> None:
            progress(fraction, message)
            pause()

        with self._backend.active():
            try:
                revision = self._revise(work, span(paced, 0, 0.7))
                self._miniatures = {key: each for key, each in self._miniatures.items() if key in work.graph.maps}
                for done, number in enumerate(revision.canvases):
                    ends = 0.7 + 0.3 * np.array([done, done + 1]) / len(revision.canvases)
                    self._draw(revision, number, work.final, span(progress, *ends))
                return revision
            finally:
                self._backend.wait()

    def _revise(self, work: Round, progress: Progress) -> Revision:
        graph, freedoms = work.graph.subset(work.blanks), FREEDOMS[self._parameters.model]
        settled = graph.maps.keys() - work.fresh
        # An adjustment brings together views that had drifted too far apart to be linked, so the end repeats it.
        for turn, keys in enumerate([work.fresh, *[list(graph.maps)] * (TURNS if work.final else 0)]):
            links, part = len(graph.links), span(progress, 0.9 * turn / (TURNS + 1), 0.9 * (turn + 1) / (TURNS + 1))
            if self._loops is not None:
                for done, key in enumerate(keys):
                    part(0.6 * done / len(keys), "Closing loops")
                    self._loops.link(graph, key, is_first=turn == 0)
            stale = {graph.maps[key] for key, number in work.graph.maps.items() if work.final or number in work.stale}
            if turn and len(graph.links) == links:
                break
            for number in sorted(stale):
                steps = THOROUGH if work.final or len(graph.members(number)) < YOUNG else HASTY
                held = {key for key in settled if work.graph.maps[key] == number}
                if work.final or len(held) < LARGE or number not in graph.scopes:
                    readjust(graph, number, freedoms, steps, settled, span(part, 0.6, 1))
                else:
                    attach(graph, number, freedoms, steps, held, span(part, 0.6, 1))
        progress(0.9, "Evening out the light")
        lighting = estimate_lighting(graph, self._parameters.correct_lighting)
        good = {key for key in lighting.keyframes if lighting.is_good(key)}
        doubts = {number: disagreements(self._aligner, graph, number, good) for number in stale if work.final}
        return Revision(graph, lighting, {number: work.blanks[number] for number in sorted(stale)}, doubts=doubts)

    def _draw(self, revision: Revision, number: int, final: bool, progress: Progress) -> None:
        graph, backend = revision.graph, self._backend
        keys = [key for key in sorted(graph.members(number)) if graph.keyframes[key].is_clean]
        shots, warps = [graph.keyframes[key].shot for key in keys], graph.warps_of(keys)
        for key, shot in zip(keys, shots, strict=True):
            if key not in self._miniatures:
                self._miniatures[key] = Miniature.of(backend, shot)
        vote = Vote(backend, graph, keys, [self._miniatures[key] for key in keys], revision.lighting)
        extent = footprint(warps, np.array([shot.optics.view.outline for shot in shots])).reshape(-1, 2)

        def draw(canvas: Canvas, grids: np.ndarray, progress: Progress) -> None:
            canvas.make_room(backend, extent)
            gains = backend.upload(grids)
            for index, shot in enumerate(shots):
                progress(index / len(shots), "Drawing the mosaic")
                canvas.paint(backend, warps[index], shot.picture, shot.optics, gains[index])

        grids, has_changed = vote.gains(latest=True)
        revision.claims.update(zip(keys, grids[..., 3] * vote.centrality, strict=True))
        draw(revision.canvases[number], grids, span(progress, 0, 0.5))
        if final and has_changed:
            revision.befores[number] = revision.canvases[number].emptied()
            draw(revision.befores[number], vote.gains(latest=False)[0], span(progress, 0.5, 1))
