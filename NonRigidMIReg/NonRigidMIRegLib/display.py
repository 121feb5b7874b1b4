"""The slice views: before, after, and the deformation."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from medkernels.mrml import sequences
from medkernels.mrml.images import set_window, window_of
from medkernels.mrml.nodes import MARKUPS, MODEL, SEGMENTATION, find_helper
from medkernels.mrml.transforms import Replaced
from medkernels.ui.overlays import add_legend, color_ramp, remove_legend, tinted
from medkernels.ui.views import PLOT, Layout

VIEWS = Layout(
    7102,
    "NonRigidMIReg",
    {"Before": _("Before"), "After": _("After")},
    {"Deformation": _("Deformation"), PLOT: _("Convergence")},
)
BLACK = (0.0, 0.0, 0.0, 1.0)
# These two blend to grey. They are pale to keep it bright: Slicer's additive mode logs errors when the layout changes.
FIXED_COLOR = (1.0, 0.35, 1.0, 1.0)
MOVING_COLOR = (0.35, 1.0, 0.35, 1.0)
JACOBIAN_COLORS = ((0.1, 0.3, 1.0, 1.0), (0.4, 0.4, 0.4, 1.0), (1.0, 0.15, 0.1, 1.0))
UNCERTAINTY_COLORS = ((1.0, 1.0, 0.2, 0.0), (1.0, 0.6, 0.1, 0.7), (1.0, 0.0, 0.0, 1.0))
GRID_COLOR = (1.0, 0.9, 0.4)
GRID_CELLS, GRID_AFTER_MS = 20, 50
GRID, ASIDE = "MedKernels.Grid", "MedKernels.Aside"
JACOBIAN, LIKELY_ERROR = "NonRigidMIReg Jacobian", "NonRigidMIReg likely error"
RESULT_VIEWS = ("After", "Deformation")


def showPair(
    fixed: Any, moving: Any, warped: Any, jacobian: Any, uncertainty: Any, transform: Any, initial: Any, fit: bool
) -> Iterator[None]:
    """In short steps. Any of the nodes may be None."""
    (magenta, green), replaced = _overlayColors(), Replaced.by(transform, initial)
    redAndBlue = color_ramp("NonRigidMIReg Jacobian colours", JACOBIAN_COLORS)
    yield
    fixedTwin = tinted("NonRigidMIReg fixed", fixed, magenta, ignoring=replaced.fixed)
    movingTwin = tinted("NonRigidMIReg moving", moving, green, ignoring=replaced.moving)
    yield
    warpedTwin = tinted("NonRigidMIReg warped", warped, green, window_also_from=moving)
    jacobianTwin = tinted(JACOBIAN, jacobian, redAndBlue)
    doubt = uncertainty and color_ramp("NonRigidMIReg likely error colours", UNCERTAINTY_COLORS)
    uncertaintyTwin = tinted(LIKELY_ERROR, uncertainty, doubt)
    yield
    VIEWS.set_layers("Before", fixedTwin, movingTwin)
    VIEWS.set_layers("After", warpedTwin and fixedTwin, warpedTwin)
    VIEWS.set_layers("Deformation", warped, uncertaintyTwin or jacobianTwin, 0.55)
    VIEWS.follow("Before", fixed, fit)
    yield
    add_legend(jacobianTwin, _("Jacobian"), "%.1f")
    add_legend(uncertaintyTwin, _("Likely error, mm"), "%.2g")
    _showGrid(transform, fixed)


def showSequence(inputSequence: Any, transforms: Any, warped: Any, fit: bool) -> None:
    """Put the sequences in one browser, so that playing it shows the motion before and what is left of it after."""
    before = after = transform = None
    if inputSequence is not None:
        browser = sequences.play_together(inputSequence, *filter(None, (transforms, warped)))
        slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
        slicer.modules.sequences.showSequenceBrowser(browser)
        before, after, transform = (node and browser.GetProxyNode(node) for node in (inputSequence, warped, transforms))
    if after is not None:
        set_window(after, window_of(before))
    VIEWS.set_layers("Before", before)
    VIEWS.set_layers("After", after)
    _showPlainly(after)
    VIEWS.follow("Before", before, fit)
    _showGrid(transform, before)


def showTemplate(volumes: list[Any], template: Any, transforms: dict[Any, Any], fit: bool) -> None:
    """The first two volumes over each other, the template, and how the first volume is bent onto it."""
    first, second = [*volumes, None, None][:2]
    twins = [
        tinted(f"NonRigidMIReg {side}", node, color, ignoring=(*transforms.values(),))
        for side, node, color in zip(("fixed", "moving"), (first, second), _overlayColors(), strict=True)
    ]
    VIEWS.set_layers("Before", *twins)
    VIEWS.set_layers("After", template)
    _showPlainly(template)
    VIEWS.follow("After" if template else "Before", template or first, fit)
    _showGrid(transforms.get(first), template)


def _showPlainly(volume: Any) -> None:
    """In the Deformation view, with no map over it."""
    VIEWS.set_layers("Deformation", volume)
    for key in (JACOBIAN, LIKELY_ERROR):
        remove_legend(find_helper(key))


def _overlayColors() -> tuple[str, str]:
    magenta = color_ramp("NonRigidMIReg fixed colours", (BLACK, FIXED_COLOR))
    return magenta, color_ramp("NonRigidMIReg moving colours", (BLACK, MOVING_COLOR))


def keepAside(nodes: Iterable[Any] = ()) -> None:
    """Keep these out of the views of the result, where they would show unmoved, and let all others back in.

    One whose views the user has chosen is left alone.
    """
    drawn = (node for node in nodes if node and any(map(node.IsA, (MARKUPS, SEGMENTATION, MODEL))))
    wanted = {node.GetDisplayNode() for node in drawn} if VIEWS.is_shown else set()
    for display in slicer.util.getNodesByClass("vtkMRMLDisplayNode"):
        if display not in wanted and display.GetAttribute(ASIDE):
            display.RemoveAttribute(ASIDE)
            display.RemoveAllViewNodeIDs()
        elif display in wanted and not display.GetNumberOfViewNodeIDs():
            views, results = slicer.util.getNodesByClass("vtkMRMLAbstractViewNode"), [*map(VIEWS.view, RESULT_VIEWS)]
            display.SetAttribute(ASIDE, "true")
            display.SetViewNodeIDs([view.GetID() for view in views if view not in results])


def hideGrid() -> None:
    """Slicer computes a visible grid again at each event of its transform, which takes longer than a GPU's run."""
    for display in _grids():
        display.SetVisibility(False)


def revealGridSoon() -> None:
    """Once the pictures have been drawn."""
    qt.QTimer.singleShot(GRID_AFTER_MS, lambda: [display.SetVisibility(True) for display in _grids()])


def _grids() -> list[Any]:
    return [node for node in slicer.util.getNodesByClass("vtkMRMLTransformDisplayNode") if node.GetAttribute(GRID)]


def _showGrid(transform: Any, volume: Any) -> None:
    """Draw the grid with a display node of its own, which leaves the transform's first one to the user."""
    bounds, kept = [0.0] * 6, False
    if volume is not None:
        volume.GetRASBounds(bounds)
    cell = max(high - low for low, high in zip(bounds[::2], bounds[1::2], strict=True)) / GRID_CELLS
    for display in _grids():
        if transform and display.GetDisplayableNode() is transform and math.isclose(display.GetGridSpacingMm(), cell):
            kept = True
        else:
            slicer.mrmlScene.RemoveNode(display)
    revealGridSoon()
    if transform is None or volume is None or kept:
        return
    display = slicer.vtkMRMLTransformDisplayNode()
    display.SetAttribute(GRID, "true")
    # Views look at this list only when the display node is attached.
    display.SetViewNodeIDs([VIEWS.view("Deformation").GetID()])
    display.SetVisualizationMode(display.VIS_MODE_GRID)
    display.SetGridSpacingMm(cell)
    display.SetGridResolutionMm(cell / 3)
    display.SetEditorVisibility(False)
    display.SetVisibility2D(True)
    display.SetVisibility3D(False)
    display.SetVisibility(False)
    display.SetAndObserveColorNodeID(_gridColor().GetID())
    transform.CreateDefaultDisplayNodes()
    transform.AddAndObserveDisplayNodeID(slicer.mrmlScene.AddNode(display).GetID())


def _gridColor() -> Any:
    """One colour for any displacement, since the Jacobian has the others.

    It is saved with the scene, unlike a helper: Slicer crashes on drawing a grid whose colour node is missing.
    """
    for node in slicer.util.getNodesByClass("vtkMRMLProceduralColorNode"):
        if node.GetAttribute(GRID):
            return node
    node = slicer.vtkMRMLProceduralColorNode()
    node.SetName("Deformation grid")
    node.SetAttribute(GRID, "true")
    node.SetHideFromEditors(True)
    for millimetres in (0, 1):
        node.GetColorTransferFunction().AddRGBPoint(millimetres, *GRID_COLOR)
    return slicer.mrmlScene.AddNode(node)
