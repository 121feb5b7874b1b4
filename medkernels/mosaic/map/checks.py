"""Looks for places where a finished map is wrong. Each is a circle: x, y and radius, in the map's units."""

from collections.abc import Collection, Container, Iterator

import numpy as np

from medkernels.mosaic.homography import normalised, scaling, shape_of, transform
from medkernels.mosaic.map.adjustment import Points
from medkernels.mosaic.map.graph import RECENT, Graph, are_tied
from medkernels.mosaic.map.loops import FAR_REACH
from medkernels.mosaic.tracking.alignment import Aligner

SAME_PLACE = 0.3  # view widths: keyframes this near on the map share over half of what they show
DISAGREEMENT = 0.05  # in view coordinates, or a fortieth of the view: a vessel would be seen twice
UNLIKE = 1 / 3  # of the correlation between neighbours: the rims of distant views of one place keep more
RUNAWAY = 4.0  # times the usual scale: a scope cannot see through the fluid from that much farther
SMEARED = 0.5  # a stretch of three to one


def disagreements(aligner: Aligner, graph: Graph, number: int, good: Collection[int]) -> np.ndarray:
    """Where the map contradicts what was measured between two `good` keyframes, or overlays two that are not alike."""
    keys = graph.members(number)
    pairs = [pair for pair in graph.links if graph.maps[pair[0]] == number]
    if not pairs:
        return np.empty((0, 3))
    misfits = Points(graph, pairs, keys).compare(graph.warps_of(keys)).misfits
    fitting = {pair for pair, misfit in zip(pairs, misfits, strict=True) if misfit < DISAGREEMENT}
    # Beside links that fit, one that does not is itself at fault.
    suspects = [(b, [a]) for a, b in pairs if a in good and not are_tied(fitting, a, b)]
    for key in keys:
        near = [other for distance, other in graph.nearest(graph.pose(key), number) if distance < SAME_PLACE]
        near = [other for other in near if abs(other - key) > RECENT and other in good]
        if near and not any(are_tied(fitting, key, other) for other in near):
            suspects.append((key, near[:2]))
    found = []
    for key, others in suspects:
        shots, starts = [graph.keyframes[each].shot for each in others], graph.between(others, [key] * len(others))
        if key in good and not aligner.confirms(graph.keyframes[key].shot, shots, list(starts), DISAGREEMENT):
            found.append(key)
    seams = _torn_seams(aligner, graph, [key for key in keys if key in good], fitting)
    return _circles(np.array([*graph.stacked(found), *seams]).reshape(-1, 3, 3))


def _torn_seams(
    aligner: Aligner, graph: Graph, keys: list[int], links: Container[tuple[int, int]]
) -> Iterator[np.ndarray]:
    """The pose of a view onto each place where passes that no link ties meet at their rims, with other vessels."""
    for key in keys:
        near = (other for apart, other in graph.nearest(graph.pose(key), graph.maps[key]) if apart < FAR_REACH)
        others = [each for each in near if abs(each - key) > RECENT and each in keys and not are_tied(links, key, each)]
        if not (others := others[:2]):
            continue
        own, theirs = graph.keyframes[key], [graph.keyframes[each] for each in others]
        starts = list(graph.between(others, [key] * len(others)))
        likenesses = aligner.likeness(own.shot, [each.shot for each in theirs], starts)
        for other, start, likeness in zip(theirs, starts, likenesses, strict=True):
            if likeness < UNLIKE * min(own.correlation, other.correlation):
                yield graph.pose(key) @ scaling(1, *np.clip(normalised(np.linalg.inv(start))[:2, 2] / 2, -0.7, 0.7))


def runaways(poses: np.ndarray) -> np.ndarray:
    """Where views, given by their homographies, are far larger or smaller than most, or smeared."""
    shapes = shape_of(poses)
    zooms = shapes[:, 3] - np.median(shapes[:, 3])
    circles = _circles(poses[~((abs(zooms) < np.log(RUNAWAY)) & (np.hypot(*shapes[:, 4:6].T) < SMEARED))])
    return circles[np.isfinite(circles).all(axis=1)]


def thinned(circles: np.ndarray) -> np.ndarray:
    """Without those whose centres lie in an earlier one."""
    kept = []
    while len(circles):
        kept.append(circles[0])
        circles = circles[np.hypot(*(circles[:, :2] - circles[0, :2]).T) > circles[0, 2]]
    return np.reshape(kept, (-1, 3))


def _circles(poses: np.ndarray) -> np.ndarray:
    """Round the middle halves of views."""
    return np.column_stack([transform(poses, np.zeros((1, 2)))[:, 0], np.exp(shape_of(poses)[:, 3]) / 2])
