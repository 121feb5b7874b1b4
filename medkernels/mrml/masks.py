"""Regions, from segmentations, label maps or any volume that is zero outside them."""

import dataclasses
from typing import Any

import numpy as np
import slicer

from medkernels.errors import InputError
from medkernels.mrml import geometry
from medkernels.mrml.images import has_voxels
from medkernels.mrml.nodes import SEGMENTATION, require
from medkernels.mrml.snapshots import Snapshot
from medkernels.progress import Progress, silent, span
from medkernels.volume import Volume

BINARY_LABELMAP = "Binary labelmap"


class Mask:
    """A region taken from a node on the main thread. `segment` is a segment's ID or name; empty means all of them."""

    def __init__(self, node: Any, role: str, segment: str = "", *, ignoring: tuple[Any, ...] = ()) -> None:
        require(node, role, SEGMENTATION, "vtkMRMLVolumeNode")
        self._layers: list[tuple[Snapshot, list[int] | None]]
        if node.IsA(SEGMENTATION):
            self._layers = [*_segment_layers(node, f'the {role} "{node.GetName()}"', segment, ignoring)]
        elif segment:
            raise InputError(f"the {role} is not a segmentation, so it has no segment {segment!r}")
        else:
            self._layers = [(dataclasses.replace(Snapshot.of(node, role, ignoring=ignoring), is_labels=True), None)]

    def on_grid(self, grid: Volume, progress: Progress = silent) -> Volume:
        """True at the voxels of `grid` that lie in the region."""
        inside = np.zeros(grid.shape, bool)
        for index, (layer, values) in enumerate(self._layers):
            share = span(progress, index / len(self._layers), (index + 1) / len(self._layers))
            labels = layer.on_grid(grid, share).array
            inside |= labels > 0 if values is None else np.isin(labels, values, kind="sort")
        return grid.with_array(inside)


def _segment_layers(node: Any, name: str, segment: str, ignoring: tuple[Any, ...]) -> list[tuple[Snapshot, list[int]]]:
    segmentation = node.GetSegmentation()
    ids = list(segmentation.GetSegmentIDs())
    if segment:
        ids = [segment] if segment in ids else [i for i in ids if segmentation.GetSegment(i).GetName() == segment]
        if not ids:
            raise InputError(f"{name} has no segment {segment!r}")
    if not ids:
        raise InputError(f"{name} has no segments")
    if not segmentation.ContainsRepresentation(BINARY_LABELMAP):
        # Converting adds a representation, and the input must stay as it is.
        original, segmentation = segmentation, slicer.vtkSegmentation()
        segmentation.DeepCopy(original)
        if not segmentation.CreateRepresentation(BINARY_LABELMAP):
            raise InputError(f"{name} cannot be converted to a label map")
    values_in: dict[int, list[int]] = {}
    for i in ids:
        layer = segmentation.GetLayerIndex(i, BINARY_LABELMAP)
        values_in.setdefault(layer, []).append(segmentation.GetSegment(i).GetLabelValue())
    transform = geometry.world_from_local(node, ignoring)
    return [
        (Snapshot.of_image(name, image, image.GetImageToWorldMatrix, transform, is_labels=True), values)
        for layer, values in values_in.items()
        if has_voxels(image := segmentation.GetLayerDataObject(layer, BINARY_LABELMAP))
    ]
