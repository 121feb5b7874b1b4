"""Corrections as a point list. Each point is where some anatomy belongs, and remembers which anatomy that is."""

import json
from typing import Any, NamedTuple

import numpy as np

from medkernels.mrml.geometry import FLIP, moved
from medkernels.mrml.nodes import POINT_LIST, add_node, require
from medkernels.mrml.points import world_points
from medkernels.volume import Volume


class Pairs(NamedTuple):
    """Rows of LPS points, as the engine takes them."""

    fixed: np.ndarray
    moving: np.ndarray

    def within(self, grid: Volume) -> "Pairs":
        """Those whose fixed point lies in `grid`."""
        indices = moved(np.linalg.inv(grid.lps_from_index), self.fixed) + 0.5
        inside = ((indices >= 0) & (indices <= grid.size)).all(axis=1)
        return Pairs(self.fixed[inside], self.moving[inside])


class Drag(NamedTuple):
    """In RAS: where the drag began and ended on the warped volume, and the point of the moving volume that it took."""

    start: np.ndarray
    end: np.ndarray
    moving: np.ndarray


def addCorrections(name: str) -> Any:
    """An empty list."""
    node = add_node(POINT_LIST, name)
    node.SetAttribute("MedKernels.Output", "corrections")
    return node


def addDrag(node: Any, transformNode: Any, start: Any, end: Any) -> int:
    """Say that what `transformNode` shows at the RAS point `start` belongs at `end`. Returns the new point's index."""
    start = [float(value) for value in start]
    moving = transformNode.GetTransformFromParent().TransformPoint(start)
    index = node.AddControlPointWorld([float(value) for value in end])
    # Saved scenes hold this, and deleting the point takes it along.
    node.SetNthControlPointDescription(index, json.dumps({"start": start, "moving": moving}))
    return index


def readDrags(node: Any) -> dict[int, Drag]:
    """By the point's index. Points that were not made by a drag, or are not placed, say nothing."""
    if node is None:
        return {}
    require(node, "corrections", POINT_LIST)
    drags = {}
    for index, end in enumerate(world_points(node, (), list(range(node.GetNumberOfControlPoints())))):
        try:
            stored = json.loads(node.GetNthControlPointDescription(index))
            start, moving = (np.array(stored[key], float).reshape(3) for key in ("start", "moving"))
        except (ValueError, KeyError, TypeError):
            continue
        if node.GetNthControlPointPositionStatus(index) == node.PositionDefined:
            drags[index] = Drag(start, end, moving)
    return drags


def readCorrections(node: Any) -> Pairs:
    """Of a list, or none of None."""
    ras = np.reshape([(drag.end, drag.moving) for drag in readDrags(node).values()], (-1, 2, 3))
    return Pairs(moved(FLIP, ras[:, 0]), moved(FLIP, ras[:, 1]))
