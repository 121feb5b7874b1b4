"""Two generated volumes that differ by a known deformation."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import slicer

from medkernels.mrml.geometry import FLIP, moved
from medkernels.mrml.images import add_volume
from medkernels.mrml.nodes import add_node
from medkernels.mrml.task import Task
from medkernels.progress import Progress

SHOWN_POINTS = 24


class Example(NamedTuple):
    """Two volume nodes, and two point lists whose points truly match."""

    fixed: Any
    moving: Any
    fixedPoints: Any
    movingPoints: Any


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


def addPoints(name: str, lpsPoints: np.ndarray) -> Any:
    """A hidden, locked point list."""
    node = add_node("vtkMRMLMarkupsFiducialNode", name)
    node.SetDisplayVisibility(False)
    node.SetLocked(True)
    slicer.util.updateMarkupsControlPointsFromArray(node, moved(FLIP, lpsPoints))
    return node
