"""Helper volumes that show the user's own in other colours, and so leave their display alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from medkernels.mrml.images import has_voxels, set_window, window_of
from medkernels.mrml.nodes import SCALAR_VOLUME, VECTOR_VOLUME, find_helper, helper_node, remove_helper

RAMP_COLORS = 256
TWIN_OF = "MedKernels.TwinOf"

_observers: dict[str, list[tuple[Any, int]]] = {}
"""For each twin, weak references to the volumes that it follows, and the observers' tags."""


def tinted(
    key: str,
    node: Any,
    color: str,
    window: tuple[float, float] | None = None,
    *,
    ignoring: tuple[Any, ...] = (),
    window_also_from: Any = None,
) -> Any:
    """A twin of `node` that follows its voxels, its place and, unless `window` is given, its window.

    It is None if there is nothing to show, and lies under the same transform unless that is in `ignoring`.
    A colour volume keeps its own colours.
    """
    for reference, tag in _observers.pop(key, ()):
        if (followed := reference.Get()) is not None:
            followed.RemoveObserver(tag)
    if node is None or not has_voxels(node.GetImageData()):
        remove_legend(find_helper(key))
        remove_helper(key)
        return None
    kind = VECTOR_VOLUME if node.IsA(VECTOR_VOLUME) else SCALAR_VOLUME
    if (twin := find_helper(key)) is not None and twin.GetClassName() != kind:
        remove_helper(key)
    twin, ignored = helper_node(kind, key), [each.GetID() for each in ignoring if each is not None]

    def copy(twin: Any, node: Any) -> None:
        with slicer.util.NodeModify(twin):
            # Not the volume's own name, or scripts that look that up could get the twin.
            twin.SetName(_("Overlay of {name}").format(name=node.GetName()))
            twin.SetAttribute(TWIN_OF, node.GetID())
            twin.CopyOrientation(node)
            twin.SetAndObserveTransformNodeID(
                None if node.GetTransformNodeID() in ignored else node.GetTransformNodeID()
            )
            twin.SetAndObserveImageData(node.GetImageData())

    set_window(twin, window or window_of(node))
    if kind == SCALAR_VOLUME:
        twin.GetDisplayNode().SetAndObserveColorNodeID(color)
    copy(twin, node)
    for event in (vtk.vtkCommand.ModifiedEvent, node.ImageDataModifiedEvent, node.TransformModifiedEvent):
        _follow(key, node, event, copy)
    for source in filter(None, (node, window_also_from) if window is None else ()):
        _follow(key, source, source.DisplayModifiedEvent, _window_copier(source))
    return twin


def add_legend(twin: Any, title: str, label_format: str) -> None:
    """Put a bar of a twin's colours in the views that show it now."""
    logic = slicer.modules.colors.logic()
    if twin is None:
        return
    if (legend := logic.GetColorLegendDisplayNode(twin)) is not None:
        legend.Modified()
        return
    legend = logic.AddDefaultColorLegendDisplayNode(twin)
    with slicer.util.NodeModify(legend):
        legend.SetSaveWithScene(False)
        legend.SetTitleText(title)
        legend.SetLabelFormat(label_format)
        legend.SetNumberOfLabels(3)
        legend.SetSize(0.1, 0.45)
        legend.SetPosition(0.98, 0.5)
        for text in (legend.GetTitleTextProperty(), legend.GetLabelTextProperty()):
            text.SetFontSize(7)
            text.SetBackgroundColor(0, 0, 0)
            text.SetBackgroundOpacity(0.7)


def remove_legend(twin: Any) -> None:
    """Slicer would leave it in a view that no longer shows the twin, which may be None."""
    if twin is not None and (legend := slicer.modules.colors.logic().GetColorLegendDisplayNode(twin)) is not None:
        legend.SetVisibility(False)
        slicer.mrmlScene.RemoveNode(legend)


def _follow(key: str, node: Any, event: int, update: Callable[[Any, Any], None]) -> None:
    def notice(caller: Any, event: str) -> None:
        if (twin := find_helper(key)) is not None and caller.GetScene() and has_voxels(caller.GetImageData()):
            update(twin, caller)

    reference = vtk.vtkWeakReference()
    reference.Set(node)
    _observers.setdefault(key, []).append((reference, node.AddObserver(event, notice)))


def _window_copier(source: Any) -> Callable[[Any, Any], None]:
    """Acts only on a change of the window, so that one dragged on the twin itself survives other events."""

    def setting(node: Any) -> Any:
        display = node.GetDisplayNode()
        return display and display.IsA("vtkMRMLScalarVolumeDisplayNode") and (display.GetWindow(), display.GetLevel())

    seen = setting(source)

    def copy(twin: Any, node: Any) -> None:
        nonlocal seen
        if seen != (seen := setting(node)):
            set_window(twin, window_of(node))

    return copy


def remove_orphans() -> None:
    """Remove the tinted helpers of volumes that have been deleted, which would keep their voxels alive."""
    for twin in slicer.util.getNodesByClass(SCALAR_VOLUME):
        if (original := twin.GetAttribute(TWIN_OF)) and slicer.mrmlScene.GetNodeByID(original) is None:
            slicer.mrmlScene.RemoveNode(twin)


def color_ramp(key: str, stops: Sequence[tuple[float, float, float, float]]) -> str:
    """The ID of a helper colour table that runs evenly through RGBA `stops`."""
    if (node := find_helper(key)) is None:
        node = helper_node("vtkMRMLColorTableNode", key)
        places = np.linspace(0, len(stops) - 1, RAMP_COLORS)
        colors = np.transpose([np.interp(places, range(len(stops)), channel) for channel in np.transpose(stops)])
        with slicer.util.NodeModify(node):
            node.SetTypeToUser()
            node.SetNumberOfColors(RAMP_COLORS)
            node.GetLookupTable().SetTableRange(0, RAMP_COLORS - 1)
            for index, color in enumerate(colors.tolist()):
                node.SetColor(index, str(index), *color)
    return node.GetID()
