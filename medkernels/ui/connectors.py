"""Ties widgets to text fields of a parameter node, so that a scene from another release still opens."""

from collections.abc import Mapping
from typing import Any

import qt
import slicer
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


class Ticked(Connector):
    """A combo box in which any number of nodes are ticked."""

    def __init__(self, combo_box: Any) -> None:
        super().__init__(combo_box)
        combo_box.connect("checkedNodesChanged()", self.changed)

    def read(self) -> list[Any]:
        return list(self._widget.checkedNodes())

    def write(self, value: Any) -> None:
        for node in set(self.read()) ^ set(value) - {None}:
            self._widget.setCheckState(node, qt.Qt.Checked if node in list(value) else qt.Qt.Unchecked)


class NodePairs(Connector):
    """Rows of two selectors in `widget`, with always one empty row to fill. It stores their nodes row by row."""

    def __init__(self, widget: Any, class_name: str, empty_labels: tuple[str, str]) -> None:
        super().__init__(widget)
        self._class_name, self._empty_labels = class_name, empty_labels
        self._grid = qt.QGridLayout(widget)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self.selectors: list[Any] = []

    def read(self) -> list[Any]:
        nodes = [selector.currentNode() for selector in self.selectors]
        return [node for pair in zip(nodes[::2], nodes[1::2], strict=True) if any(pair) for node in pair]

    def write(self, value: Any) -> None:
        nodes = [*value, None, None]
        while len(self.selectors) < len(nodes):
            self._add_selector(*divmod(len(self.selectors), 2))
        for index, selector in enumerate(self.selectors):
            selector.setCurrentNode(nodes[index] if index < len(nodes) else None)
            selector.visible = index < len(nodes)

    def _add_selector(self, row: int, column: int) -> None:
        selector = slicer.qMRMLNodeComboBox()
        selector.nodeTypes = [self._class_name]
        selector.noneEnabled, selector.addEnabled, selector.removeEnabled = True, False, False
        selector.noneDisplay = self._empty_labels[column]
        selector.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        selector.setMRMLScene(slicer.mrmlScene)
        selector.connect("currentNodeChanged(vtkMRMLNode*)", lambda _: self.changed())
        self._grid.addWidget(selector, row, column)
        self.selectors.append(selector)
