"""Regions, from segmentations, ROI boxes, label maps or any volume that is zero outside them."""

from typing import Any

import numpy as np
import slicer

from medkernels.errors import InputError
from medkernels.mrml import geometry
from medkernels.mrml.nodes import ROI, SEGMENTATION, require
from medkernels.mrml.segments import Labels
from medkernels.mrml.snapshots import Snapshot
from medkernels.progress import Progress, silent, span
from medkernels.volume import Volume


class Mask:
    """A region taken from a node on the main thread. `segment` is a segment's ID or name; empty means all of them."""

    def __init__(self, node: Any, role: str, segment: str = "", *, ignoring: tuple[Any, ...] = ()) -> None:
        require(node, role, SEGMENTATION, "vtkMRMLVolumeNode", ROI)
        self._layers: list[tuple[Snapshot, list[int] | None]]
        self._is_inside_out = node.IsA(ROI) and node.GetInsideOut()
        if node.IsA(ROI) and not segment:
            self._layers = [(_box(node, f'the {role} "{node.GetName()}"', ignoring), None)]
            return
        labels = Labels(node, role, segment, ignoring=ignoring)
        self._layers = [
            (snapshot, None if labels.parts is None else [part.value for part in labels.parts if part.layer == layer])
            for layer, snapshot in labels.layers.items()
        ]

    def on_grid(self, grid: Volume, progress: Progress = silent) -> Volume:
        """True at the voxels of `grid` that lie in the region."""
        inside = np.zeros(grid.shape, bool)
        for index, (layer, values) in enumerate(self._layers):
            share = span(progress, index / len(self._layers), (index + 1) / len(self._layers))
            labels = layer.on_grid(grid, share).array
            inside |= labels > 0 if values is None else np.isin(labels, values, kind="sort")
        return grid.with_array(~inside if self._is_inside_out else inside)


def _box(node: Any, name: str, ignoring: tuple[Any, ...]) -> Snapshot:
    """An ROI as an image of eight voxels that fill it."""
    half = np.array(node.GetSize()) / 2
    if not half.all():
        raise InputError(f"{name} has no size: draw the box first")
    local_from_box = slicer.util.arrayFromVTKMatrix(node.GetObjectToNodeMatrix())
    local_from_ijk = local_from_box @ geometry.translation(-half / 2) @ np.diag([*half, 1])
    return Snapshot(name, np.ones((2, 2, 2), np.uint8), local_from_ijk, geometry.world_from_local(node, ignoring), True)
