"""The mouse's side of a correction: drags in the views of the result, and the arrows that they leave."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import qt
import slicer
import vtk

from medkernels.mrml.nodes import MODEL, helper_node, remove_helper
from NonRigidMIRegLib.corrections import addDrag, readDrags
from NonRigidMIRegLib.display import RESULT_VIEWS, VIEWS

STILL_PIXELS = 3  # a shorter drag is a click, and corrects nothing
BEFORE_SLICER = 1.0  # an observer's priority: Slicer's own would keep some events to itself
ARROWS = "NonRigidMIReg correction arrows"
COLOR = (0.1, 0.85, 1.0)
# Of an arrow, as shares of a view's height: the half widths of its shaft and its head, and the length of its head.
SHAFT, HEAD, HEAD_LENGTH = 0.002, 0.011, 0.04


class Dragging:
    """A drag that begins on the image adds a point. Slicer itself moves and deletes the points that are there."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._points: Any = None
        self._transform: Any = None
        self._observed: list[tuple[Any, int]] = []
        self._new: tuple[str, Any] | None = None
        """The ID of the point in hand, and the pixel of the press."""
        self.isHeld = False
        """Whether the button is down on a point."""
        self.isUndecided = False
        """Whether the last point may yet turn out to be a click."""

    def attach(self, points: Any, transform: Any) -> None:
        self.detach()
        self._points, self._transform = points, transform
        mode = slicer.app.applicationLogic().GetInteractionNode()
        mode.SetCurrentInteractionMode(mode.ViewTransform)
        self._observe(points, points.PointStartInteractionEvent, functools.partial(self._hold, True))
        self._observe(points, points.PointEndInteractionEvent, functools.partial(self._hold, False))
        handlers = {"LeftButtonPress": self._press, "MouseMove": self._move, "LeftButtonRelease": self._release}
        for key, view in _views().items():
            view.setDefaultViewCursor(qt.QCursor(qt.Qt.CrossCursor))
            view.setViewCursor(qt.QCursor(qt.Qt.CrossCursor))
            for event, handler in handlers.items():
                self._observe(view.interactor(), f"{event}Event", functools.partial(handler, key))
        _style(points)
        self.drawArrows()

    def detach(self) -> None:
        if self._points is None:
            return
        while self._observed:
            subject, tag = self._observed.pop()
            subject.RemoveObserver(tag)
        for view in _views().values():
            view.setDefaultViewCursor(qt.QCursor(qt.Qt.ArrowCursor))
            view.unsetViewCursor()
        self._points.SetDisplayVisibility(False)
        self._points = self._transform = self._new = None
        self.isHeld = self.isUndecided = False
        remove_helper(ARROWS)

    def drawArrows(self) -> None:
        """Each is a solid, of which a view shows the outline in its slice."""
        if self._points is None or not VIEWS.is_shown:
            return
        scale, arrows = VIEWS.view("After").GetFieldOfView()[1], vtk.vtkAppendPolyData()
        arrows.AddInputData(vtk.vtkPolyData())
        for number, (index, drag) in enumerate(readDrags(self._points).items(), 1):
            # A warning names a correction by its place in the list.
            if self._points.GetNthControlPointLabel(index) != str(number):
                self._points.SetNthControlPointLabel(index, str(number))
            if (length := math.dist(drag.start, drag.end)) > SHAFT * scale:
                arrows.AddInputData(_arrow(drag.start, (drag.end - drag.start) / length, length, scale))
        arrows.Update()
        model = helper_node(MODEL, ARROWS)
        model.SetAndObservePolyData(arrows.GetOutput())
        with slicer.util.NodeModify(model.GetDisplayNode()) as display:
            display.SetViewNodeIDs(_viewIds())
            display.SetColor(COLOR)
            display.SetVisibility2D(True)
            display.SetSliceIntersectionThickness(2)

    def drawNow(self) -> None:
        """The After view, ahead of all else that a correction sets off."""
        if VIEWS.is_shown:
            _views()["After"].forceRender()

    def _observe(self, subject: Any, event: Any, handler: Callable[[Any], None]) -> None:
        tag = subject.AddObserver(event, lambda caller, event: handler(caller), BEFORE_SLICER)
        self._observed.append((subject, tag))

    def _hold(self, isHeld: bool, points: Any) -> None:
        self.isHeld = isHeld
        self._changed()

    def _press(self, key: str, interactor: Any) -> None:
        mode = slicer.app.applicationLogic().GetInteractionNode()
        isPlain = not (interactor.GetShiftKey() or interactor.GetControlKey() or interactor.GetAltKey())
        markups = slicer.util.getNodesByClass("vtkMRMLMarkupsDisplayNode")
        isOnPoint = any(display.GetVisibility() and display.HasActiveComponent() for display in markups)
        if isPlain and mode.GetCurrentInteractionMode() == mode.ViewTransform and not isOnPoint:
            self.isHeld = self.isUndecided = True
            at = _rasAt(key, interactor)
            index = addDrag(self._points, self._transform, at, at)
            self._new = self._points.GetNthControlPointID(index), interactor.GetEventPosition()

    def _move(self, key: str, interactor: Any) -> None:
        if self._new is not None and (index := self._points.GetNthControlPointIndexByID(self._new[0])) >= 0:
            self.isUndecided &= math.dist(interactor.GetEventPosition(), self._new[1]) <= STILL_PIXELS
            self._points.SetNthControlPointPositionWorld(index, _rasAt(key, interactor).tolist())

    def _release(self, key: str, interactor: Any) -> None:
        if self._new is None:
            return
        self._move(key, interactor)
        if self.isUndecided and (index := self._points.GetNthControlPointIndexByID(self._new[0])) >= 0:
            self._points.RemoveNthControlPoint(index)
        self._new, self.isUndecided = None, False
        self._hold(False, self._points)


def _views() -> dict[str, Any]:
    manager = slicer.app.layoutManager()
    widgets = {key: manager.viewWidget(node) for key in RESULT_VIEWS if manager and (node := VIEWS.view(key))}
    return {key: widget.sliceView() for key, widget in widgets.items() if widget}


def _viewIds() -> list[str]:
    return [VIEWS.view(key).GetID() for key in _views()]


def _rasAt(key: str, interactor: Any) -> np.ndarray:
    return (slicer.util.arrayFromVTKMatrix(VIEWS.view(key).GetXYToRAS()) @ [*interactor.GetEventPosition(), 0, 1])[:3]


def _style(points: Any) -> None:
    points.CreateDefaultDisplayNodes()
    points.SetControlPointLabelFormat("")
    with slicer.util.NodeModify(points.GetDisplayNode()) as display:
        display.SetViewNodeIDs(_viewIds())
        display.SetSelectedColor(COLOR)
        display.SetActiveColor(1, 1, 1)
        display.SetGlyphScale(2.5)
        display.SetTextScale(4)
        display.SetVisibility(True)


def _arrow(start: np.ndarray, direction: np.ndarray, length: float, scale: float) -> Any:
    source, place, moved = vtk.vtkArrowSource(), np.eye(4), vtk.vtkTransformPolyDataFilter()
    source.SetTipLength(min(HEAD_LENGTH * scale / length, 0.6))
    source.SetTipRadius(HEAD)
    source.SetShaftRadius(SHAFT)
    source.SetTipResolution(15)
    source.SetShaftResolution(7)
    across = np.linalg.svd(direction[None])[2][1:]
    place[:3] = np.column_stack([direction * length, *(across * scale), start])
    moved.SetTransform(transform := vtk.vtkTransform())
    transform.SetMatrix(place.ravel())
    moved.SetInputConnection(source.GetOutputPort())
    moved.Update()
    return moved.GetOutput()
