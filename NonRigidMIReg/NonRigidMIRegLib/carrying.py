"""Carries other nodes across with a result."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import slicer

from medkernels.errors import InputError
from medkernels.mrml.carry import Load, Route
from medkernels.mrml.nodes import add_node
from medkernels.mrml.task import Task
from medkernels.progress import Progress, span


class Carried(NamedTuple):
    """A new node for each that was given, in the same order."""

    nodes: list[Any]
    warnings: tuple[str, ...]


class CarryTask(Task):
    """`NonRigidMIRegLogic.carry` describes the arguments."""

    def __init__(
        self,
        nodes: Any,
        transformNode: Any,
        like: Any,
        *,
        inverse: bool = False,
        interpolation: str | None = None,
        outside: float | None = None,
    ) -> None:
        nodes = list(nodes) if isinstance(nodes, list | tuple) else [nodes]
        if not nodes:
            raise InputError("choose what to carry across")
        self._route = Route(transformNode, like, inverse, interpolation, outside)
        self._loads = [Load.of(node, self._route) for node in nodes]
        super().__init__([*nodes, transformNode, like])

    def work(self, progress: Progress) -> None:
        for number, load in enumerate(self._loads):
            load.work(span(progress, number / len(self._loads), (number + 1) / len(self._loads)))

    def finish(self) -> Iterator[None]:
        copies = []
        for load in self._loads:
            copies.append(copy := add_node(load.class_name, f"{load.node.GetName()} on {self._route.like.GetName()}"))
            yield from load.write(copy) or ()
            yield
        self.result = Carried(copies, tuple(dict.fromkeys(self._route.warnings)))


def drawnOn(volume: Any) -> list[Any]:
    """The segmentations that were made on a volume."""
    return [
        node
        for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
        if node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()) is volume is not None
    ]
