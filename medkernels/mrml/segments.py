"""Numbered labels, from segmentations and label maps."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import slicer

from medkernels.errors import InputError
from medkernels.mrml import geometry
from medkernels.mrml.images import has_voxels, image_data
from medkernels.mrml.nodes import SEGMENTATION, require, require_pair
from medkernels.mrml.snapshots import Snapshot
from medkernels.progress import Progress, silent
from medkernels.volume import Volume

BINARY_LABELMAP = "Binary labelmap"


class Part(NamedTuple):
    """The voxels of one layer that hold `value`. Segments that overlap lie in different layers."""

    id: str
    name: str
    layer: int
    value: int


class Labels:
    """Taken from a node on the main thread. `segment` is a segment's ID or name; empty means all of them.

    `layers` holds those that have voxels. `parts` is None for a volume, whose every value is a part.
    """

    def __init__(self, node: Any, role: str, segment: str = "", *, ignoring: tuple[Any, ...] = ()) -> None:
        require(node, role, SEGMENTATION, "vtkMRMLVolumeNode")
        self.parts: list[Part] | None = None
        if node.IsA(SEGMENTATION):
            self.parts, self.layers = _segments(node, f'the {role} "{node.GetName()}"', segment, ignoring)
        elif segment:
            raise InputError(f"the {role} is not a segmentation, so it has no segment {segment!r}")
        else:
            self.layers = {0: dataclasses.replace(Snapshot.of(node, role, ignoring=ignoring), is_labels=True)}

    def numbered(self, grid: Volume, progress: Progress = silent) -> Volume:
        """A label map as it is, or the segments on `grid`, numbered from 1."""
        if self.parts is None:
            return self.layers[0].in_world(progress)
        return self.painted(list(enumerate(self.parts, 1)), grid, progress)

    def painted(self, parts: Sequence[tuple[int, Part]], grid: Volume, progress: Progress) -> Volume:
        """Each part on `grid`, under its number. Where they overlap the smaller wins, as a tumour in an organ must."""
        result, sizes = np.zeros(grid.shape, np.uint16), np.zeros(1 + max(number for number, _ in parts))
        sizes[0] = np.inf
        for layer in sorted({part.layer for _, part in parts} & self.layers.keys()):
            numbers = {part.value: number for number, part in parts if part.layer == layer}
            table = np.zeros(max(numbers) + 2, np.uint16)
            table[list(numbers)] = list(numbers.values())
            values = self.layers[layer].on_grid(grid, progress).array
            at = np.nonzero(values > 0)
            new = table.take(values[at].astype(np.intp), mode="clip")
            sizes += np.bincount(new, minlength=len(sizes))
            result[at] = np.where(sizes[new] < sizes[result[at]], new, result[at])
        return grid.with_array(result)


class LabelPair:
    """The same structures on the fixed and on the moving side.

    Two label maps match by number. Segments match by name, and so do the labels of a map, which its colour table names.
    `names` gives the numbers' names, and `unmatched` those of segments without a partner.
    """

    def __init__(self, nodes: Any, role: str, ignoring: Sequence[tuple[Any, ...]]) -> None:
        nodes = require_pair(nodes, role)
        self._sides = [
            Labels(node, f"{side} {role}", ignoring=skipped)
            for node, side, skipped in zip(nodes, ("fixed", "moving"), ignoring, strict=True)
        ]
        self.names: dict[int, str] = {}
        self.unmatched: list[str] = []
        self._parts: list[list[tuple[int, Part]]] = []
        segments = [part for side in self._sides for part in side.parts or ()]
        if not segments:
            return
        found = [side.parts or _named_labels(node, segments) for side, node in zip(self._sides, nodes, strict=True)]
        if len(segments) == 2 and all(side.parts for side in self._sides):
            found[1] = [found[1][0]._replace(name=found[0][0].name)]  # one segment each can mean nothing else
        shared = {_key(part) for part in found[0]} & {_key(part) for part in found[1]}
        names = {_key(part): part.name for part in found[0] if _key(part) in shared}
        if not names:
            first, second = (node.GetName() for node in nodes)
            raise InputError(f'the {role} "{first}" and "{second}" have no name in common: name their segments alike')
        numbers = {key: number for number, key in enumerate(names, 1)}
        self.names = dict(enumerate(names.values(), 1))
        self.unmatched = [part.name for side in found for part in side if _key(part) not in shared]
        self._parts = [[(numbers[_key(part)], part) for part in side if _key(part) in shared] for side in found]

    def flat(self, grids: Sequence[Volume], progress: Progress = silent) -> tuple[Volume, ...]:
        """One label map for each side. Segments are put on that side's grid."""
        return self._maps(self._parts, grids, progress)

    def whole(self, grids: Sequence[Volume], progress: Progress = silent) -> Iterator[tuple[Volume, ...]]:
        """As many such pairs of maps as it takes for no segment to hide another."""
        groups: dict[tuple[frozenset[int], ...], set[int]] = {}
        for number in self.names:
            layers = tuple(frozenset(part.layer for n, part in side if n == number) for side in self._parts)
            groups.setdefault(layers, set()).add(number)
        for group in groups.values() or [set()]:
            yield self._maps([[each for each in side if each[0] in group] for side in self._parts], grids, progress)

    def _maps(self, parts: Sequence[Any], grids: Sequence[Volume], progress: Progress) -> tuple[Volume, ...]:
        if not parts:
            return tuple(side.numbered(grid, progress) for side, grid in zip(self._sides, grids, strict=True))
        return tuple(
            side.painted(own, grid, progress) for side, own, grid in zip(self._sides, parts, grids, strict=True)
        )


def write_segments(node: Any, like: Any, layers: Mapping[int, Volume], segments: Mapping[Part, Any]) -> None:
    """Fill an empty segmentation of the volume node `like` with a vtkSegment for each part. A layer may be missing."""
    node.SetReferenceImageGeometryParameterFromVolumeNode(like)
    pictures = {part.layer: slicer.vtkOrientedImageData() for part in segments}
    for layer, volume in layers.items():
        pictures[layer].ShallowCopy(image_data(volume.array))
        pictures[layer].SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(geometry.ras_from_ijk(volume)))
    for part, segment in segments.items():
        segment.SetLabelValue(part.value)
        segment.AddRepresentation(BINARY_LABELMAP, pictures[part.layer])
        node.GetSegmentation().AddSegment(segment, part.id)


def _key(part: Part) -> str:
    return part.name.strip().casefold()


def _named_labels(node: Any, segments: list[Part]) -> list[Part]:
    """The labels of a volume that its colour table calls as the segments are called."""
    colors = node.GetDisplayNode() and node.GetDisplayNode().GetColorNode()
    wanted = {_key(part) for part in segments}
    labels = (Part("", colors.GetColorName(n), 0, n) for n in range(1, colors.GetNumberOfColors() if colors else 0))
    return [part for part in labels if _key(part) in wanted]


def _segments(node: Any, name: str, segment: str, ignoring: tuple[Any, ...]) -> tuple[list[Part], dict[int, Snapshot]]:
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
    parts = [
        Part(i, each.GetName(), segmentation.GetLayerIndex(i, BINARY_LABELMAP), each.GetLabelValue())
        for i, each in zip(ids, map(segmentation.GetSegment, ids), strict=True)
    ]
    transform = geometry.world_from_local(node, ignoring)
    return parts, {
        layer: Snapshot.of_image(name, image, image.GetImageToWorldMatrix, transform, is_labels=True)
        for layer in {part.layer for part in parts}
        if has_voxels(image := segmentation.GetLayerDataObject(layer, BINARY_LABELMAP))
    }
