"""The video beside the map, with the path of the scope and the outline of its view."""

from typing import Any

import numpy as np
import slicer
from slicer.i18n import tr as _

from FetoMosaicLib.plane import HUES, Plane
from FetoMosaicLib.session import Update
from medkernels.mrml import sequences
from medkernels.mrml.nodes import MODEL, SCALAR_VOLUME, VECTOR_VOLUME, find_helper, helper_node, remove_helper
from medkernels.ui import drawing
from medkernels.ui.views import Layout

VIEWS = Layout(7103, "FetoMosaic", {"Video": _("Video"), "Map": _("Map")}, linked=False)
DRAFT_MAP = "FetoMosaic map so far"
DRAFT_PATH = "FetoMosaic path so far"
OUTLINE = "FetoMosaic current view"
VESSELS = "FetoMosaic vessels"
FRAMES = {2: (SCALAR_VOLUME, "FetoMosaic grey frame"), 3: (VECTOR_VOLUME, "FetoMosaic frame")}
PATH_COLOR = (0.0, 0.75, 1.0)
OUTLINE_COLOR = (0.3, 1.0, 0.3)


def showRecording(sequence: Any, poses: Any) -> Any:
    """Put the poses in the video's browser. Returns the node that shows the current frame."""
    browser = sequences.play_together(sequence, *filter(None, [poses]))
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    slicer.modules.sequences.showSequenceBrowser(browser)
    return browser.GetProxyNode(sequence)


def showFinished(video: Any, mosaic: Any, path: Any, marks: Any, fit: bool) -> None:
    """Any of the nodes may be None."""
    # The draft has no scale, so its zoom may not suit the map.
    wasDraft = VIEWS.background("Map") is find_helper(DRAFT_MAP) is not None
    removeDrafts()
    _showPicture("Video", video, fit)
    _showPicture("Map", mosaic, fit or wasDraft)
    _showOnlyPath(path)
    if marks is not None and marks.GetPolyData() and marks.GetPolyData().GetNumberOfPoints():
        _drawOnMap(marks, None)


def showFrame(frame: np.ndarray | None) -> None:
    """One of a file, which keeps the user's zoom."""
    node = None if frame is None else frameNode(Plane(), frame)
    if VIEWS.background("Video") is not node:
        _showPicture("Video", node, True)


def helpersOnMap() -> list[Any]:
    return [find_helper(key) for key in (DRAFT_PATH, OUTLINE, VESSELS)]


def frameNode(plane: Plane, frame: np.ndarray) -> Any:
    """A helper volume that shows a frame which is in no node of the scene."""
    node = helper_node(*FRAMES[frame.ndim])
    plane.writePicture(node, frame)
    return node


def removeDrafts() -> None:
    """Free what was drawn only while frames came."""
    for key in (DRAFT_MAP, DRAFT_PATH, OUTLINE, VESSELS):
        remove_helper(key)


class GrowingMap:
    """Draws a session's updates. Only the changed rectangle is copied into the picture that the node shows."""

    def __init__(self, plane: Plane) -> None:
        self._plane = plane
        self._canvas: np.ndarray | None = None
        self._canvasFromMap = np.eye(3)
        self._shownImage: Any = None

    @drawing.held()
    def draw(self, update: Update, mapNode: Any = None, videoNode: Any = None) -> None:
        """Without nodes of the user's, helpers show the map and the frame."""
        mapNode = mapNode or helper_node(VECTOR_VOLUME, DRAFT_MAP)
        patch = update.patch
        hasGrown = patch is not None and (self._canvas is None or self._canvas.shape[:2] != patch.canvas_shape)
        if patch is not None and patch.whole:
            self._canvas, self._canvasFromMap, self._shownImage = patch.image.copy(), patch.canvas_from_map, None
        elif patch is not None and self._canvas is not None:
            rows, columns = patch.image.shape[:2]
            self._canvas[patch.top : patch.top + rows, patch.left : patch.left + columns] = patch.image
        isNew = self._shownImage is None or self._shownImage is not mapNode.GetImageData()
        if self._canvas is not None and isNew:
            self._plane.writePicture(mapNode, self._canvas, self._canvasFromMap)
            self._shownImage = mapNode.GetImageData()
        elif patch is not None:
            slicer.util.arrayFromVolumeModified(mapNode)
        if not VIEWS.is_shown:
            return
        videoNode = videoNode or frameNode(self._plane, update.frame)
        if VIEWS.background("Video") is not videoNode:
            _showPicture("Video", videoNode, True)
        # A map that is only redrawn keeps the user's zoom.
        if hasGrown or VIEWS.background("Map") is not mapNode:
            _showPicture("Map", mapNode, True)
        isFirst = find_helper(DRAFT_PATH) is None
        self._plane.writeLine(helper_node(MODEL, DRAFT_PATH), update.path)
        if isFirst:
            _showOnlyPath(find_helper(DRAFT_PATH))
        outline = update.placement.outline
        drawOutline(self._plane, np.empty((0, 2)) if outline is None else outline)


def _showPicture(key: str, node: Any, fit: bool) -> None:
    VIEWS.set_layers(key, node)
    if fit:
        VIEWS.fit(key)


def _showOnlyPath(path: Any) -> None:
    viewId = VIEWS.view("Map").GetID()
    for display in slicer.util.getNodesByClass("vtkMRMLModelDisplayNode"):
        if display.GetViewNodeIDs() == (viewId,):
            display.SetVisibility(False)
    if path is not None:
        _drawOnMap(path, PATH_COLOR)


def drawOutline(plane: Plane, outline: np.ndarray) -> None:
    node = helper_node(MODEL, OUTLINE)
    plane.writeLine(node, np.concatenate([outline, outline[:1]]))
    _drawOnMap(node, OUTLINE_COLOR)


def _drawOnMap(modelNode: Any, color: tuple[float, float, float] | None) -> None:
    """Without a colour, in the hues of its points."""
    modelNode.CreateDefaultDisplayNodes()
    display = modelNode.GetDisplayNode()
    if display.GetVisibility() and display.GetViewNodeIDs() == (VIEWS.view("Map").GetID(),):
        return
    with slicer.util.NodeModify(display):
        display.SetViewNodeIDs([VIEWS.view("Map").GetID()])
        display.SetSliceDisplayModeToProjection()
        display.SetSliceIntersectionThickness(2)
        if color is None:
            # Through a table, since Slicer logs an error at each change of a model that has direct colours.
            display.SetAndObserveColorNodeID("vtkMRMLColorTableNodeFullRainbow")
            display.SetScalarRangeFlag(display.UseManualScalarRange)
            display.SetScalarRange(0, 1)
            display.SetActiveScalarName(HUES)
            display.SetScalarVisibility(True)
        else:
            display.SetColor(color)
        display.SetVisibility2D(True)
        display.SetVisibility(True)
