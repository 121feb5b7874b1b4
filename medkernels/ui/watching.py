"""Follows changes to the contents of nodes."""

from collections.abc import Callable
from typing import Any

import qt
import slicer

_Markups = slicer.vtkMRMLMarkupsNode
EVENTS = {
    "vtkMRMLTransformableNode": (slicer.vtkMRMLTransformableNode.TransformModifiedEvent,),
    "vtkMRMLMarkupsNode": (_Markups.PointAddedEvent, _Markups.PointModifiedEvent, _Markups.PointRemovedEvent),
    "vtkMRMLVolumeNode": (slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent,),
    "vtkMRMLSegmentationNode": (
        slicer.vtkSegmentation.SourceRepresentationModified,
        slicer.vtkSegmentation.SegmentModified,
        slicer.vtkSegmentation.SegmentRemoved,
    ),
}


class Watcher:
    """Calls `changed` once the nodes have been quiet for `quiet_ms`, and never in the middle of a change."""

    def __init__(self, changed: Callable[[], None], quiet_ms: int = 0) -> None:
        self._nodes: tuple[Any, ...] = ()
        self._tags: list[tuple[Any, int]] = []
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.setInterval(quiet_ms)
        self._timer.timeout.connect(changed)

    @property
    def is_due(self) -> bool:
        """Whether a call is on its way."""
        return self._timer.isActive()

    def watch(self, *nodes: Any) -> None:
        """These in place of the last, which counts as a change. Any may be None."""
        if nodes == self._nodes:
            return
        self.close()
        self._nodes = nodes
        self._tags = [
            (node, node.AddObserver(event, self.poke))
            for node in set(nodes) - {None}
            for kind, events in EVENTS.items()
            if node.IsA(kind)
            for event in events
        ]
        self.poke()

    def poke(self, *unused: Any) -> None:
        """Count something else as a change."""
        self._timer.start()

    def close(self) -> None:
        """Let go of the nodes."""
        self._timer.stop()
        for node, tag in self._tags:
            node.RemoveObserver(tag)
        self._nodes, self._tags = (), []
