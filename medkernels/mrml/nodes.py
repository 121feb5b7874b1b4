"""Checks the nodes that a caller gave, and creates those that were left out."""

import contextlib
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import slicer

from medkernels.errors import InputError
from medkernels.mrml import records

SCALAR_VOLUME = "vtkMRMLScalarVolumeNode"
VECTOR_VOLUME = "vtkMRMLVectorVolumeNode"
LABEL_MAP = "vtkMRMLLabelMapVolumeNode"
SEGMENTATION = "vtkMRMLSegmentationNode"
TRANSFORM = "vtkMRMLTransformNode"
SEQUENCE = "vtkMRMLSequenceNode"
TABLE = "vtkMRMLTableNode"
MODEL = "vtkMRMLModelNode"
MARKUPS = "vtkMRMLMarkupsNode"
POINT_LIST = "vtkMRMLMarkupsFiducialNode"
ROI = "vtkMRMLMarkupsROINode"
HELPER = "MedKernels.Helper"

_helper_ids: dict[str, str] = {}


def require(node: Any, role: str, *classes: str) -> None:
    """Refuse anything but a node of one of `classes`."""
    if node is None:
        raise InputError(f"choose the {role}")
    if not (isinstance(node, slicer.vtkMRMLNode) and any(node.IsA(name) for name in classes)):
        raise InputError(f"the {role} must be a {' or '.join(classes)}, not a {type(node).__name__}")


def require_pair(nodes: Any, role: str) -> tuple[Any, Any]:
    """Refuse anything but two different things, the fixed and the moving one."""
    if not isinstance(nodes, tuple | list) or len(nodes) != 2:
        raise InputError(f"the {role} must be a pair of nodes: (fixed, moving)")
    if nodes[0] is nodes[1] is not None:
        raise InputError(f"the fixed and the moving {role} are the same node")
    return nodes[0], nodes[1]


class Outputs:
    """The outputs that a caller asked for: names, or a mapping from names to the nodes to overwrite (None for new).

    `kinds` gives each possible name its node class, and the words that end the name of a new node.
    """

    def __init__(self, asked: Any, kinds: Mapping[str, tuple[str, str]], stem: str, inputs: Iterable[Any]) -> None:
        if not isinstance(asked, Mapping):
            asked = dict.fromkeys(asked if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked])
        if not asked:
            raise InputError(f"ask for at least one output: {', '.join(kinds)}")
        self.nodes = dict(asked)
        self._kinds = kinds
        self._stem = stem
        self._started = time.perf_counter()
        self._record: records.Record | None = None
        for name, node in self.nodes.items():
            if not isinstance(name, str) or name not in kinds:
                raise InputError(f"there is no output {name!r}; the outputs are {', '.join(kinds)}")
            if node is None:
                continue
            class_name = kinds[name][0]
            require(node, f"{name} output", class_name)
            # To MRML, label maps and vector volumes are kinds of scalar volume.
            if class_name == SCALAR_VOLUME and node.GetClassName() != class_name:
                raise InputError(f"the {name} output must be a {class_name}, not a {node.GetClassName()}")
        self.refuse(inputs)

    def refuse(self, inputs: Iterable[Any]) -> None:
        """Refuse to overwrite any of `inputs`, or to write one node twice."""
        taken = list(inputs)
        for name, node in self.nodes.items():
            if node is not None and node in taken:
                raise InputError(f'"{node.GetName()}" cannot be the {name} output: it is an input or another output')
            taken.append(node)

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    def describe(self, **fields: Any) -> None:
        """Say what is about to be written, with the fields of a `Record`. Its seconds may be left out."""
        self._record = records.Record(**{"seconds": time.perf_counter() - self._started, **fields})

    def node(self, name: str) -> Any:
        """The node to write, which gets the record. It is added to the scene now if the caller gave none."""
        with self.writing(name) as node:
            return node

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Any]:
        """`node`, whose observers hear of the record and of all other changes at once. Each event redraws views."""
        if self.nodes[name] is None:
            class_name, ending = self._kinds[name]
            self.nodes[name] = add_node(class_name, f"{self._stem} {ending}")
            self.nodes[name].SetAttribute("MedKernels.Output", name)
        with slicer.util.NodeModify(self.nodes[name]) as node:
            self.stamp(node)
            yield node

    def stamp(self, node: Any) -> None:
        """Give a node the record."""
        assert self._record is not None, "`describe` comes before any output is written"
        node.SetAttribute(records.ATTRIBUTE, self._record.text)


def plain_class(volume: Any) -> str:
    """The class of node for a resampled copy of a volume node."""
    return next((name for name in (LABEL_MAP, VECTOR_VOLUME) if volume.IsA(name)), SCALAR_VOLUME)


def was_made_as_output(node: Any) -> bool:
    """Whether `Outputs` made and named this node."""
    return node is not None and node.GetAttribute("MedKernels.Output") is not None


def add_node(class_name: str, name: str) -> Any:
    """A new node in the scene, whose name is numbered if it is taken."""
    return slicer.mrmlScene.AddNewNodeByClass(class_name, unused_name(name))


def unused_name(name: str) -> str:
    """`name`, numbered if a node has it."""
    scene = slicer.mrmlScene
    return name if scene.GetFirstNodeByName(name) is None else scene.GenerateUniqueName(name)


def scalar_volumes() -> list[Any]:
    """The scene's plain volumes that hold an image, the oldest first."""
    volumes = (node for node in slicer.mrmlScene.GetNodes() if node.GetClassName() == SCALAR_VOLUME)
    return [node for node in volumes if not node.GetHideFromEditors() and node.GetImageData() is not None]


def helper_node(class_name: str, key: str) -> Any:
    """The node that exists only to draw `key`: made on first use, hidden from selectors, and never saved."""
    node = find_helper(key)
    if node is None:
        node = getattr(slicer, class_name)()
        node.SetName(key)
        node.SetAttribute(HELPER, key)
        node.SetHideFromEditors(True)
        node.SetSaveWithScene(False)
        slicer.mrmlScene.AddNode(node)
        if node.IsA("vtkMRMLDisplayableNode"):
            node.CreateDefaultDisplayNodes()
            node.GetDisplayNode().SetSaveWithScene(False)
    return node


def find_helper(key: str) -> Any:
    """The helper node of `key`, or None."""
    scene = slicer.mrmlScene
    node = scene.GetNodeByID(_helper_ids.get(key, ""))
    if node is None or node.GetAttribute(HELPER) != key:
        node = next((node for node in scene.GetNodes() if node.GetAttribute(HELPER) == key), None)
        _helper_ids[key] = node.GetID() if node else ""
    return node


def remove_helper(key: str) -> None:
    """Free what the helper node of `key` holds."""
    if (node := find_helper(key)) is not None:
        slicer.mrmlScene.RemoveNode(node)
