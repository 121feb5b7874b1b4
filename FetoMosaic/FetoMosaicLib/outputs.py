"""Finished mosaics as nodes, and those nodes as files."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from colorsys import rgb_to_hsv
from pathlib import Path
from typing import Any

import numpy as np
import slicer

from FetoMosaicLib.plane import Plane, linearTransformNode
from FetoMosaicLib.posetable import PoseTable, isPoseTable, writePoseTable
from FetoMosaicLib.session import Session
from medkernels.errors import InputError
from medkernels.mosaic import MosaicResult
from medkernels.mosaic import path as lines
from medkernels.mosaic.homography import transform
from medkernels.mrml import images, sequences
from medkernels.mrml.nodes import (
    MODEL,
    SCALAR_VOLUME,
    SEQUENCE,
    TABLE,
    VECTOR_VOLUME,
    Outputs,
    add_node,
    helper_node,
    require,
)
from medkernels.mrml.records import names_of
from medkernels.mrml.task import Task
from medkernels.progress import Progress

KINDS = {
    "mosaic": (VECTOR_VOLUME, "mosaic"),
    "poses": (SEQUENCE, "poses"),
    "table": (TABLE, "pose table"),
    "path": (MODEL, "path"),
    "coverage": (SCALAR_VOLUME, "coverage"),
    "before": (VECTOR_VOLUME, "as first seen"),
    "vessels": (VECTOR_VOLUME, "vessels"),
    "marks": (MODEL, "marks"),
}
DEFAULT_OUTPUTS = ("mosaic", "poses", "table")
USUAL_VIEW_WIDTH = 400.0
# The role under which a mosaic node refers to the maps that never joined it. Saved scenes hold it.
OTHER_MAP = "MedKernels.OtherMap"


@dataclasses.dataclass(frozen=True, kw_only=True)
class MosaicOutputs:
    """A node for each output that was asked for, and None for the others. The pictures are of the largest map."""

    statuses: tuple[str, ...]
    device: Any
    warnings: tuple[str, ...]
    otherMaps: tuple[Any, ...] = ()
    mosaic: Any = None
    poses: Any = None
    table: Any = None
    path: Any = None
    coverage: Any = None
    before: Any = None
    vessels: Any = None
    marks: Any = None


class MosaicTask(Task):
    """Writes the maps of a session. A subclass feeds it frames, and then calls `conclude`."""

    def __init__(self, session: Session, outputs: Outputs, index: sequences.Index, source: Any, numbers: range) -> None:
        super().__init__(
            [source if isinstance(source, slicer.vtkMRMLNode) else None, session.maskNode, *outputs.nodes.values()]
        )
        self.session = session
        self.outputs = outputs
        self.numbers = numbers
        """The video's own, for the frames that are used."""
        self.warnings: list[str] = []
        self._index = index
        self._names = names_of(source=source) | session.names

    def describe(self, device: str, statuses: Sequence[str], warnings: Sequence[str]) -> None:
        """Set the record of the outputs."""
        self.outputs.describe(
            module="FetoMosaic",
            inputs=self._names,
            settings=self.session.settings,
            device=device,
            report={"statuses": dict(collections.Counter(map(str, statuses)).most_common())},
            warnings=tuple(warnings),
        )

    def conclude(self, progress: Progress) -> None:
        """Adjust and redraw the maps, on the worker thread."""
        found = self.session.finish(progress)
        if found is None:
            raise InputError("no frame has arrived")
        if not found.maps:
            raise InputError(f"none of the {len(found.statuses)} frames shows anything to track")
        self.found: MosaicResult = found
        first = found.maps[0]
        self._pictures = {
            "coverage": first.coverage,
            "before": first.before.copy() if "before" in self.outputs else None,
        }
        self._pictures["vessels"] = first.vessels() if "vessels" in self.outputs else None
        self._lines = lines.over(first, found.statuses) if "marks" in self.outputs else {}

    def finish(self) -> Iterator[None]:
        outputs, plane, found = self.outputs, self.session.plane, self.found
        first, warnings = found.maps[0], (*self.warnings, *found.warnings)
        self.describe(found.device.name, found.statuses, warnings)
        mapFromFrames = np.linalg.inv(first.image_from_map) @ first.poses
        otherMaps: tuple[Any, ...] = ()
        if "mosaic" in outputs:
            with outputs.writing("mosaic") as node:
                plane.writePicture(node, first.image, first.image_from_map)
            otherMaps = self._writeOtherMaps(node)
            yield
        for name, picture in self._pictures.items():
            if name in outputs and picture is not None:
                plane.writePicture(outputs.node(name), picture, first.image_from_map)
                yield
        mapFromImage = np.linalg.inv(first.image_from_map)
        if "path" in outputs:
            plane.writeLine(outputs.node("path"), transform(mapFromImage, first.path))
            yield
        if "marks" in outputs:
            marks = {name: line for name, line in self._lines.items() if name != "path"}
            hues = np.repeat([rgb_to_hsv(*lines.COLOURS[name])[0] for name in marks], [*map(len, marks.values())])
            plane.writeLine(outputs.node("marks"), transform(mapFromImage, np.concatenate([*marks.values()])), hues)
        if "table" in outputs:
            writePoseTable(outputs.node("table"), found, self.numbers[: len(found.statuses)], self.session.fieldOfView)
            yield
        if "poses" in outputs:
            placed = np.flatnonzero(first.placed)
            matrices = plane.linearPoses(mapFromFrames[placed], self.session.lastFrame.shape)
            values = (self.session.indexValues[frame] for frame in placed)
            items = zip(values, map(linearTransformNode, matrices), strict=True)
            yield from sequences.write_sequence(outputs.node("poses"), self._index, items)
        self.result = MosaicOutputs(
            statuses=found.statuses,
            device=found.device,
            warnings=warnings,
            otherMaps=otherMaps,
            **outputs.nodes,
        )

    def _writeOtherMaps(self, mosaicNode: Any) -> tuple[Any, ...]:
        for stale in otherMapsOf(mosaicNode):
            slicer.mrmlScene.RemoveNode(stale)
        for number, other in enumerate(self.found.maps[1:], start=2):
            node = add_node(VECTOR_VOLUME, f"{mosaicNode.GetName()} {number}")
            node.SetAttribute(OTHER_MAP, str(number))
            self.outputs.stamp(node)
            self.session.plane.writePicture(node, other.image, other.image_from_map)
            mosaicNode.AddNodeReferenceID(OTHER_MAP, node.GetID())
        return otherMapsOf(mosaicNode)


class ExportTask(Task):
    """`FetoMosaicLogic.export` describes the arguments. Its result is the paths written."""

    def __init__(self, mosaicNode: Any, tableNode: Any, picturePath: Any) -> None:
        require(mosaicNode, "mosaic", VECTOR_VOLUME)
        require(tableNode, "pose table", TABLE)
        if not images.has_voxels(mosaicNode.GetImageData()):
            raise InputError(f'"{mosaicNode.GetName()}" holds no image')
        if not isPoseTable(tableNode):
            raise InputError(f'"{tableNode.GetName()}" is not a pose table')
        super().__init__([mosaicNode, tableNode])
        nodes = {1: mosaicNode} | {int(node.GetAttribute(OTHER_MAP)): node for node in otherMapsOf(mosaicNode)}
        self._pictures = {number: images.voxels(node.GetImageData())[0] for number, node in nodes.items()}
        self._table = PoseTable(tableNode)
        self._path = Path(picturePath)

    def work(self, progress: Progress) -> None:
        from medkernels import io
        from medkernels.io.maps import numbered, stale_maps

        self.result = []
        with io.Outputs() as files:
            for number, picture in self._pictures.items():
                progress(0.0, "Writing the picture and the poses")
                path, table = numbered(self._path, number), self._table
                io.write_picture(files.draft(path), picture)
                io.write_poses(
                    files.draft(path.with_suffix(".csv")), table.statuses, table.posesOn(number), table.frames
                )
                self.result += [path, path.with_suffix(".csv")]
            progress(1.0, "Writing the picture and the poses")
        self.warnings = tuple(stale_maps([self._path, self._path.with_suffix(".csv")], max(self._pictures)))


class VesselsTask(Task):
    """Stresses the vessels of a mosaic node, in a helper node. `viewWidth` is 0 if it is not known."""

    def __init__(self, mosaicNode: Any, viewWidth: float, helper: str) -> None:
        super().__init__([mosaicNode])
        self._plane, self._picture = Plane(mosaicNode), images.voxels(mosaicNode.GetImageData())[0]
        self._viewWidth, self._helper = viewWidth or USUAL_VIEW_WIDTH, helper

    def work(self, progress: Progress) -> None:
        from medkernels.mosaic.review import vessels

        self._picture = vessels(self._picture, np.uint8(255) * self._picture.any(axis=2), self._viewWidth)

    def finish(self) -> Iterator[None]:
        self.result = helper_node(VECTOR_VOLUME, self._helper)
        self._plane.writePicture(self.result, self._picture)
        yield


def otherMapsOf(mosaicNode: Any) -> tuple[Any, ...]:
    """The further maps that were written with a mosaic."""
    count = mosaicNode.GetNumberOfNodeReferences(OTHER_MAP)
    return tuple(filter(None, (mosaicNode.GetNthNodeReference(OTHER_MAP, n) for n in range(count))))
