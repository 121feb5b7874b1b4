"""Two generated volumes that differ by a known deformation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import slicer

from medkernels.mrml.geometry import FLIP, moved
from medkernels.mrml.images import add_volume
from medkernels.mrml.nodes import POINT_LIST, SEGMENTATION, add_node
from medkernels.mrml.segments import Part, write_segments
from medkernels.mrml.task import Task
from medkernels.progress import Progress
from medkernels.volume import Volume

SHOWN_POINTS = 24
# Of the phantom's labels.
SEGMENTS = {2: ("Skull", (0.95, 0.84, 0.57)), 5: ("White matter", (0.44, 0.72, 0.82))}


class _Nodes(NamedTuple):
    fixed: Any
    moving: Any
    fixedPoints: Any
    movingPoints: Any


class Example(_Nodes):
    """Unpacks to two volume nodes, and two point lists whose points truly match. Each volume has a segmentation too."""

    fixedSegments: Any
    movingSegments: Any


class ExampleTask(Task):
    """`options` are those of `make_pair`. By default the contrasts are alike, which makes the overlay easy to read."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = options

    def work(self, progress: Progress) -> None:
        from medkernels.registration.phantom import make_pair

        progress(0.0, "Generating the example")
        self._pair = make_pair(**{"same_contrast": True, **self._options})

    def finish(self) -> Iterator[None]:
        fixed = add_volume("Fixed", self._pair.fixed)
        yield
        moving = add_volume("Moving", self._pair.moving)
        yield
        every = max(1, len(self._pair.fixed_points) // SHOWN_POINTS)
        fixedPoints = addPoints("Fixed points", self._pair.fixed_points[::every])
        yield
        self.result = Example(fixed, moving, fixedPoints, addPoints("Moving points", self._pair.moving_points[::every]))
        yield
        self.result.fixedSegments = _addSegments("Fixed segments", self._pair.fixed_labels, fixed)
        yield
        self.result.movingSegments = _addSegments("Moving segments", self._pair.moving_labels, moving)


def _addSegments(name: str, labels: Volume, like: Any) -> Any:
    """A hidden segmentation."""
    node, segments = add_node(SEGMENTATION, name), {}
    for value, (tissue, color) in SEGMENTS.items():
        segment = segments[Part(f"Segment_{value}", tissue, 0, value)] = slicer.vtkSegment()
        segment.SetName(tissue)
        segment.SetColor(color)
    write_segments(node, like, {0: labels.with_array(labels.array * np.isin(labels.array, [*SEGMENTS]))}, segments)
    node.CreateDefaultDisplayNodes()
    node.SetDisplayVisibility(False)
    return node


def addPoints(name: str, lpsPoints: np.ndarray) -> Any:
    """A hidden, locked point list."""
    node = add_node(POINT_LIST, name)
    node.SetDisplayVisibility(False)
    node.SetLocked(True)
    slicer.util.updateMarkupsControlPointsFromArray(node, moved(FLIP, lpsPoints))
    return node
