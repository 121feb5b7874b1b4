"""Two volumes, and all that steers their registration."""

from collections.abc import Sequence
from typing import Any

from medkernels.errors import InputError
from medkernels.mrml.masks import Mask
from medkernels.mrml.nodes import SCALAR_VOLUME, require, require_pair
from medkernels.mrml.points import PointPairs
from medkernels.mrml.records import names_of
from medkernels.mrml.segments import LabelPair, Labels
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.transforms import InitialTransform, Replaced
from medkernels.progress import Progress

SIDES = ("fixed", "moving")


class Inputs:
    """Taken from nodes on the main thread. `NonRigidMIRegLogic.process` describes the arguments."""

    def __init__(
        self,
        fixedNode: Any,
        movingNode: Any,
        replaced: Replaced,
        *,
        fixedMask: Any = None,
        fixedSegment: str = "",
        movingMask: Any = None,
        movingSegment: str = "",
        initialTransform: Any = None,
        points: Any = None,
        guideLabels: Any = None,
        channels: Sequence[Any] = (),
        rigid: Any = None,
        rigidSegment: str = "",
        **options: Any,
    ) -> None:
        self.fixed, self.moving = snapshots((fixedNode, movingNode), "volume", replaced)
        refuseUnder(fixedNode, "fixed volume", replaced.moving)
        refuseUnder(movingNode, "moving volume", replaced.fixed)
        self._fixedMask = optionalMask(fixedMask, "fixed mask", fixedSegment, replaced.fixed)
        self._movingMask = optionalMask(movingMask, "moving mask", movingSegment, replaced.moving)
        self._initial = initialTransform and InitialTransform(initialTransform)
        self._points = None if points is None else PointPairs.of(points, "landmarks", replaced)
        self._guides = None if guideLabels is None else LabelPair(guideLabels, "guide labels", replaced)
        self._channels = [snapshots(require_pair(pair, "channel"), "channel", replaced) for pair in channels]
        self._rigid = None
        if rigid is not None or rigidSegment:
            self._rigid = Labels(rigid, "rigid parts", rigidSegment, ignoring=replaced.moving)
        self.options = {"interpolation": "nearest", **options} if self.moving.is_labels else options
        self.warnings: list[str] = []
        if self._guides and self._guides.unmatched:
            self.warnings.append(
                f"these guides have no partner, and were left out: {', '.join(self._guides.unmatched)}"
            )
        if self._points and len(self._points.indices) < points[0].GetNumberOfControlPoints():
            self.warnings.append("landmarks that are not placed on both sides were left out, also of the numbering")
        given = {
            "fixedNode": fixedNode,
            "movingNode": movingNode,
            "fixedMask": fixedMask,
            "movingMask": movingMask,
            "initialTransform": initialTransform,
            "rigid": rigid,
            **bySide("points", points),
            **bySide("guideLabels", guideLabels),
        }
        for number, pair in enumerate(channels):
            given |= bySide(f"channels.{number}", pair)
        self.nodes = list(given.values())
        self.names = names_of(
            **given, fixedSegment=fixedSegment, movingSegment=movingSegment, rigidSegment=rigidSegment
        )

    def arguments(self, progress: Progress) -> dict[str, Any]:
        """For `register`. Any thread may call this."""
        fixed, moving = self.fixed.in_world(progress), self.moving.in_world(progress)
        given = {
            "fixed_mask": self._fixedMask and self._fixedMask.on_grid(fixed, progress),
            "moving_mask": self._movingMask and self._movingMask.on_grid(moving, progress),
            "initial": self._initial and self._initial.over(fixed, progress),
            "points": self._points and self._points.lps,
            "guide_labels": self._guides and self._guides.flat((fixed, moving), progress),
            "channels": [tuple(side.in_world(progress) for side in pair) for pair in self._channels] or None,
            "rigid": self._rigid and self._rigid.numbered(moving, progress),
        }
        steering = {name: value for name, value in given.items() if value is not None}
        return {"fixed": fixed, "moving": moving, **steering, **self.options}


def snapshots(nodes: Any, role: str, replaced: Replaced) -> list[Snapshot]:
    """Of a fixed and a moving volume, which may be in colour."""
    for node, side in zip(nodes, SIDES, strict=True):
        require(node, f"{side} {role}", SCALAR_VOLUME)
    return [
        Snapshot.of(node, f"{side} {role}", ignoring=ignoring, vectors=True)
        for node, side, ignoring in zip(nodes, SIDES, replaced, strict=True)
    ]


def bySide(name: str, pair: Any) -> dict[str, Any]:
    """A pair of nodes, or None, as a record lists it."""
    return {f"{name}.{side}": node for side, node in zip(SIDES, pair or (), strict=False)}


def optionalMask(node: Any, role: str, segment: str, ignoring: tuple[Any, ...] = ()) -> Mask | None:
    """The mask, if a node or a segment was given."""
    return Mask(node, role, segment, ignoring=ignoring) if node is not None or segment else None


def refuseUnder(node: Any, role: str, transforms: tuple[Any, ...]) -> None:
    """A result cannot hold if writing or applying it would move the other volume too."""
    if parent := liesUnder(node, transforms):
        raise InputError(f'the {role} lies under "{parent.GetName()}", which this registration would replace')


def liesUnder(node: Any, transforms: tuple[Any, ...]) -> Any:
    """The first of `transforms` above a node, or None."""
    parent = node and node.GetParentTransformNode()
    while parent is not None and parent not in transforms:
        parent = parent.GetParentTransformNode()
    return parent
