"""Ties widgets to text fields of a parameter node, so that a scene from another release still opens."""

from collections.abc import Mapping
from typing import Any

from slicer.parameterNodeWrapper import GuiConnector


class Connector(GuiConnector):
    """A connector that is made by hand and lives as long as its widget."""

    def __init__(self, widget: Any) -> None:
        super().__init__()
        self._widget = widget

    @staticmethod
    def canRepresent(widget: Any, datatype: Any) -> bool:
        return False

    @staticmethod
    def create(widget: Any, datatype: Any) -> None:
        return None

    def widget(self) -> Any:
        return self._widget

    def _connect(self) -> None:
        """Signals stay connected: `changed` does nothing while there is no parameter node."""

    _disconnect = _connect


class Choice(Connector):
    """A combo box that shows translated labels and stores their keys. An unknown key reads as the first."""

    def __init__(self, combo_box: Any, labels: Mapping[str, str]) -> None:
        super().__init__(combo_box)
        self._keys = list(labels)
        combo_box.addItems(list(labels.values()))
        combo_box.connect("currentIndexChanged(int)", lambda _: self.changed())

    def read(self) -> str:
        return self._keys[self._widget.currentIndex]

    def write(self, value: str) -> None:
        self._widget.currentIndex = self._keys.index(value) if value in self._keys else 0


class FilePath(Connector):
    """A path editor. Slicer's own connector would turn an empty path into "."."""

    def __init__(self, path_edit: Any) -> None:
        super().__init__(path_edit)
        path_edit.connect("currentPathChanged(QString)", lambda _: self.changed())

    def read(self) -> str:
        return self._widget.currentPath

    def write(self, value: str) -> None:
        if value != self.read():
            was_blocked = self._widget.blockSignals(True)
            self._widget.currentPath = value
            self._widget.blockSignals(was_blocked)


class Segment(Connector):
    """A combo box of the segments of the node in `selector`, which hides itself for other kinds of node."""

    def __init__(self, combo_box: Any, selector: Any, all_label: str) -> None:
        super().__init__(combo_box)
        self._selector = selector
        self._all_label = all_label
        self._ids = [""]
        combo_box.connect("activated(int)", lambda _: self.changed())

    def read(self) -> str:
        return self._ids[max(self._widget.currentIndex, 0)]

    def write(self, value: str) -> None:
        node = self._selector.currentNode()
        segmentation: Any = node.GetSegmentation() if node and node.IsA("vtkMRMLSegmentationNode") else None
        self._widget.visible = segmentation is not None
        self._ids = ["", *(segmentation.GetSegmentIDs() if segmentation else ())]
        self._widget.clear()
        self._widget.addItems([self._all_label, *(segmentation.GetSegment(i).GetName() for i in self._ids[1:])])
        self._widget.currentIndex = self._ids.index(value) if value in self._ids else 0
