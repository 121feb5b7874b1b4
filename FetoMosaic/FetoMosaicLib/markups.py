"""The pins and the known length as Markups, and the scale that the length gives the map."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import slicer

from FetoMosaicLib.display import VIEWS
from FetoMosaicLib.pins import Pin
from FetoMosaicLib.plane import Plane
from medkernels.mrml.nodes import add_node, find_helper, helper_node

POINTS, LINE = "vtkMRMLMarkupsFiducialNode", "vtkMRMLMarkupsLineNode"
IN_VIDEO = "FetoMosaic pins in the video"
COLOUR = (0.15, 0.3, 1.0)  # no tissue is blue, and much of it is nearly white
# Saved scenes hold both: a line's true length, and its reference to the transform that makes it so.
MILLIMETRES, SCALE = "MedKernels.Millimetres", "MedKernels.Scale"


def addMarkups(className: str, mosaicNode: Any, ending: str) -> Any:
    node = add_node(className, f"{mosaicNode.GetName().removesuffix(' mosaic')} {ending}")
    node.SetAttribute("MedKernels.Output", ending)
    node.SetControlPointLabelFormat("%d" if className == POINTS else "")
    node.CreateDefaultDisplayNodes()
    _style(node, "Map")
    node.GetDisplayNode().SetPropertiesLabelVisibility(False)  # it would state pixels as millimetres
    return node


def showOnMap(*nodes: Any) -> None:
    """These, and not the markups of other videos."""
    for display in slicer.util.getNodesByClass("vtkMRMLMarkupsDisplayNode"):
        if display.GetViewNodeIDs() == (VIEWS.view("Map").GetID(),):
            display.SetVisibility(display.GetDisplayableNode() in nodes)


def showInVideo(node: Any, pins: Sequence[Pin]) -> None:
    video = VIEWS.background("Video")
    seen = [pin for pin in pins if pin.inVideo is not None and np.isfinite(pin.inVideo).all()] if node and video else []
    if not seen and find_helper(IN_VIDEO) is None:
        return
    twin = helper_node(POINTS, IN_VIDEO)
    _style(twin, "Video")
    with slicer.util.NodeModify(twin):
        twin.SetLocked(True)
        twin.RemoveAllControlPoints()
        twin.SetAndObserveTransformNodeID(video and video.GetTransformNodeID())
        for pin in seen:
            if (index := node.GetNthControlPointIndexByID(pin.id)) >= 0:
                position = Plane(video).rasAt(np.atleast_2d(pin.inVideo))[0]  # type: ignore[arg-type]
                twin.AddControlPoint(position.tolist(), node.GetNthControlPointLabel(index))


def localPoint(node: Any, world: np.ndarray) -> np.ndarray:
    local = [0.0] * 3
    node.TransformPointFromWorld(world.tolist(), local)
    return np.array(local)


def lengthOf(line: Any) -> float:
    """What the user says that it measures, or 0."""
    return float((line and line.GetAttribute(MILLIMETRES)) or 0)


def setLength(line: Any, millimetres: float) -> None:
    line.SetAttribute(MILLIMETRES, repr(millimetres))


def applyScale(line: Any, mosaic: Any, others: Iterable[Any]) -> float | None:
    """Put the line and the nodes under the transform that gives it its true length. Returns that scale, if any."""
    transform, scale = line and line.GetNodeReference(SCALE), None
    if (
        lengthOf(line)
        and line.GetNumberOfDefinedControlPoints() == 2
        and all(map(line.GetNthControlPointVisibility, (0, 1)))
    ):
        drawn = math.dist(*(tuple(line.GetNthControlPointPosition(end)) for end in (0, 1)))
        scale = lengthOf(line) / drawn if drawn else None
    # A map that has just been written again lost its transform, and the view was fitted to it like that.
    isRewritten = transform is not None and mosaic is not None and mosaic.GetTransformNodeID() is None
    if scale is not None and transform is None:
        transform = add_node("vtkMRMLLinearTransformNode", f"{line.GetName()} scale")
        line.SetNodeReferenceID(SCALE, transform.GetID())
    view = VIEWS.view("Map")
    view.SetRulerType(view.RulerTypeNone if scale is None else view.RulerTypeThin)
    if transform is None:
        return None
    factor = scale or 1.0
    for node in filter(None, (line, mosaic, *others)):
        if node.GetTransformNodeID() is None:
            node.SetAndObserveTransformNodeID(transform.GetID())
    if (change := factor / slicer.util.arrayFromTransformMatrix(transform)[0, 0]) != 1:
        slicer.util.updateTransformMatrixFromArray(transform, np.diag([factor, factor, factor, 1]))
        # The view is scaled alike, so that the map stays as it is on the screen.
        with slicer.util.NodeModify(view):
            for row in range(3):
                view.GetSliceToRAS().SetElement(row, 3, change * view.GetSliceToRAS().GetElement(row, 3))
            view.SetXYZOrigin(*(change * each for each in view.GetXYZOrigin()))
            view.SetFieldOfView(*(change * each for each in view.GetFieldOfView()))
            view.UpdateMatrices()
    if isRewritten:
        VIEWS.fit("Map")
    return scale


def _style(node: Any, key: str) -> None:
    display, view = node.GetDisplayNode(), VIEWS.view(key).GetID()
    if display.GetViewNodeIDs() != (view,):
        with slicer.util.NodeModify(display):
            display.SetViewNodeIDs([view])
            display.SetSelectedColor(COLOUR)
            display.SetGlyphScale(2.5)
