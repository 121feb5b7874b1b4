"""Loop closure: finds links from new keyframes to older ones that show the same place."""

import numpy as np

from medkernels.mosaic.backend import Backend
from medkernels.mosaic.map.graph import CONVINCING, RECENT, Graph, are_tied
from medkernels.mosaic.map.links import Link
from medkernels.mosaic.parameters import MosaicParameters
from medkernels.mosaic.tracking.alignment import SLIVER, Aligner, Alignment
from medkernels.mosaic.tracking.detector import best_matches, matcher_for

# View widths. Beyond the first, views overlap too little to be aligned; beyond the second, to share a few tiles.
REACH, FAR_REACH = 0.55, 0.75
RECENT_LINKS, LOOP_LINKS = 4, 3  # the nearest keyframes of its own pass, and of others, that each is linked to
NEAR_MATCHES, FAR_MATCHES = 4, 10  # keyframes compared by SIFT, in case the map has drifted or is another


def sweep(keys: list[int], count: int, turn: int) -> list[int]:
    """`count` keys spread over the list; successive turns go through them all."""
    stride = max(1, -(-len(keys) // count))
    return keys[turn % stride :: stride]


def _passes(key: int, nearest: list[int]) -> list[int]:
    """The nearest keyframe of each of a few other passes, so that a view is tied on all its sides."""
    chosen = [key]
    for other in nearest:
        if len(chosen) <= LOOP_LINKS and all(abs(other - each) > RECENT for each in chosen):
            chosen.append(other)
    return chosen[1:]


class LoopCloser:
    def __init__(self, backend: Backend, parameters: MosaicParameters) -> None:
        self._aligner = Aligner(backend, parameters)
        self._matcher = matcher_for(backend, parameters, "similarity")

    def link(self, graph: Graph, key: int, is_first: bool) -> None:
        """Add what links can be verified to one keyframe. Only the first try looks beyond where the map puts it."""
        keyframe, pose = graph.keyframes[key], graph.pose(key)
        others = [(distance, other) for distance, other in graph.nearest(pose, graph.maps[key]) if other != key]
        near = [other for distance, other in others if distance < REACH]
        tried = [other for other in near if abs(other - key) <= RECENT][:RECENT_LINKS]
        tried += _passes(key, [other for distance, other in others if distance < (REACH if is_first else FAR_REACH)])
        if tried := [other for other in tried if not graph.are_linked(key, other)]:
            starts = list(graph.between(tried, [key] * len(tried)))
            (self._verify if is_first else self._measure)(graph, key, tried, starts)
        if not is_first:
            return

        candidates = [other for other, number in graph.maps.items() if number != graph.maps[key]]
        candidates = sweep(candidates, FAR_MATCHES, key)
        if not any(graph.are_linked(key, other) for other in near if abs(other - key) > RECENT):
            older = [other for _, other in others if abs(other - key) > RECENT and not graph.are_linked(key, other)]
            candidates += older[:NEAR_MATCHES] + sweep(sorted(older[NEAR_MATCHES:]), NEAR_MATCHES, key)
        features = [graph.keyframes[other].features for other in candidates]
        matches = best_matches(self._matcher, keyframe.features, features, 2)
        self._verify(graph, key, [candidates[index] for index, _ in matches], [matrix for _, matrix in matches])

    def _verify(self, graph: Graph, key: int, others: list[int], starts: list[np.ndarray]) -> None:
        references = [graph.keyframes[other].shot for other in others]
        self._link(graph, key, others, self._aligner.refine(graph.keyframes[key].shot, references, starts))

    def _measure(self, graph: Graph, key: int, others: list[int], starts: list[np.ndarray]) -> None:
        """Link keyframes that the map has brought near each other, however little they overlap."""
        references = [graph.keyframes[other].shot for other in others]
        shot = graph.keyframes[key].shot
        alignments = self._aligner.nudge(shot, references, starts)
        for index, (other, start) in enumerate(zip(others, starts, strict=True)):
            if not alignments[index].holds and not are_tied(graph.links, key, other):
                alignments[index] = self._aligner.search(shot, references[index], start, SLIVER)
        self._link(graph, key, others, alignments)

    def _link(self, graph: Graph, key: int, others: list[int], alignments: list[Alignment]) -> None:
        usual = [min(graph.keyframes[each].correlation for each in (key, other)) for other in others]
        found = zip(others, alignments, usual, strict=True)
        good = {other: each for other, each, level in found if each.holds and each.correlation > CONVINCING * level}
        references = [graph.keyframes[other].shot for other in good]
        for other, link in zip(
            good, self._aligner.links(graph.keyframes[key].shot, references, [*good.values()]), strict=True
        ):
            join(graph, other, key, link)


def join(graph: Graph, a: int, b: int, link: Link) -> bool:
    """Link keyframe b to a, unless that would join two maps at scales too far apart. The older map stays put."""
    if graph.maps[a] != graph.maps[b]:
        staying, moving = sorted((a, b), key=lambda key: min(graph.members(graph.maps[key])))
        matrix = link.matrix if staying == a else np.linalg.inv(link.matrix)
        if not graph.move(moving, graph.maps[staying], graph.pose(staying) @ matrix):
            return False
    graph.links[a, b] = link
    return True
