"""Each module's own layout of labelled views, which leaves the standard views as the user set them."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
import slicer

from medkernels.mrml import geometry
from medkernels.mrml.images import has_voxels
from medkernels.ui import drawing

PLOT = "Plot"
HEADER_COLOR = "#8fb3c9"


class Layout:
    """Rows of views, each as key: label. The key `PLOT` makes a plot view.

    Scenes store `number` and the views' names, so they never change.
    """

    users_own: int = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView

    def __init__(self, number: int, module: str, *rows: Mapping[str, str], linked: bool = True) -> None:
        self.number = number
        self._module = module
        self._rows = rows
        self._linked = linked
        self._slice_keys = [key for row in rows for key in row if key != PLOT]

    @property
    def is_shown(self) -> bool:
        """Whether the window has this layout now."""
        manager = slicer.app.layoutManager()
        return manager is not None and manager.layout == self.number

    def register(self) -> None:
        """Tell Slicer of this layout, so that scenes saved with it open with it."""
        manager = slicer.app.layoutManager()
        if manager is None or (node := manager.layoutLogic().GetLayoutNode()).IsLayoutDescription(self.number):
            return
        rows = ("".join(f"<item>{self._view_xml(*view)}</item>" for view in row.items()) for row in self._rows)
        body = "".join(f'<item splitSize="500"><layout type="horizontal">{row}</layout></item>' for row in rows)
        node.AddLayoutDescription(self.number, f'<layout type="vertical" split="true">{body}</layout>')

    def show(self) -> Iterator[None]:
        """Switch to this layout, one view at a time since each takes Slicer a while to make, and to draw first."""
        self.register()
        for row in self._rows:
            for key, label in row.items():
                if self.view(key) is None:
                    self._add_view(key, label)
                    yield
                self.view(key).SetViewGroup(self.number)  # closing a scene resets it
        if not self.is_shown:
            manager = slicer.app.layoutManager()
            if manager.layout < slicer.vtkMRMLLayoutNode.SlicerLayoutCustomView:
                Layout.users_own = manager.layout
            for key in itertools.chain(*self._rows):
                widget = manager.viewWidget(self.view(key))
                drawing.veil(widget.plotView() if key == PLOT else widget.sliceView())
            manager.setLayout(self.number)
            yield
        while drawing.unveil_one():
            yield

    def leave(self) -> None:
        """If this layout is up, go back to the standard one that the user last had."""
        if self.is_shown:
            slicer.app.layoutManager().setLayout(Layout.users_own)

    def view(self, key: str) -> Any:
        """The view node, or None before the layout is first shown."""
        return slicer.mrmlScene.GetSingletonNode(self._module + key, _view_class(key))

    def logic(self, key: str) -> Any:
        """The slice logic of a view."""
        return slicer.app.layoutManager().sliceWidget(self._module + key).sliceLogic()

    def background(self, key: str) -> Any:
        """The volume at the back of a view."""
        return self.logic(key).GetBackgroundLayer().GetVolumeNode()

    def set_layers(self, key: str, back: Any, front: Any = None, opacity: float = 0.5) -> None:
        """Show `front` over `back`. A volume without voxels counts as None."""
        back, front = (node if node and has_voxels(node.GetImageData()) else None for node in (back, front))
        composite = self.logic(key).GetSliceCompositeNode()
        # A linked view would pass its opacity on to the others.
        composite.SetLinkedControl(False)
        with slicer.util.NodeModify(composite):
            composite.SetBackgroundVolumeID(back and back.GetID())
            composite.SetForegroundVolumeID(front and front.GetID())
            composite.SetLabelVolumeID(None)
            composite.SetForegroundOpacity(opacity)
        composite.SetHotLinkedControl(self._linked)
        composite.SetLinkedControl(self._linked)

    def follow(self, key: str, volume: Any, may_move: bool) -> None:
        """Fit all the views to `volume`, the background of one, unless the user has been looking round it already."""
        if volume is None:
            return
        subject = f"{volume.GetID()} {geometry.read_matrix(volume.GetIJKToRASMatrix).round(3).tolist()}"
        composite = self.logic(key).GetSliceCompositeNode()
        if may_move and composite.GetAttribute("MedKernels.FittedTo") != subject:
            self.fit(key)
            self.align(key)
        composite.SetAttribute("MedKernels.FittedTo", subject)

    def fit(self, key: str) -> None:
        """Turn a view to the slices of its background, and fill it with them."""
        logic = self.logic(key)
        volume, view = self.background(key), logic.GetSliceNode()
        if volume is None or volume.GetImageData() is None:
            return
        with slicer.util.NodeModify(view):
            view.SetOrientation(_nearest_orientation(volume))
            if (parent := volume.GetParentTransformNode()) is None or parent.IsTransformToWorldLinear():
                view.RotateToVolumePlane(volume, False)
            logic.FitSliceToFirst()  # the other layer may lie far away
            logic.SnapSliceOffsetToIJK()

    def align(self, key: str) -> None:
        """Make the other views show the same place as this one."""
        leader = self.view(key)
        for view in map(self.view, self._slice_keys):
            if view is leader:
                continue
            zoom = leader.GetFieldOfView()[0] / leader.GetDimensions()[0]
            with slicer.util.NodeModify(view):
                view.GetSliceToRAS().DeepCopy(leader.GetSliceToRAS())
                view.SetXYZOrigin(*leader.GetXYZOrigin())
                view.SetFieldOfView(*(zoom * n for n in view.GetDimensions()[:2]), leader.GetFieldOfView()[2])
                view.UpdateMatrices()

    def go_to(self, ras: Any) -> None:
        """Centre this layout's views on a point, or all slice views if it is not up."""
        for view in (
            map(self.view, self._slice_keys) if self.is_shown else slicer.util.getNodesByClass("vtkMRMLSliceNode")
        ):
            view.JumpSliceByCentering(*map(float, ras))

    def _view_xml(self, key: str, label: str) -> str:
        properties = {"viewlabel": escape(label), "viewcolor": HEADER_COLOR, "viewgroup": self.number}
        body = "".join(
            f'<property name="{name}" action="default">{text}</property>' for name, text in properties.items()
        )
        return f'<view class="{_view_class(key)}" singletontag="{self._module}{key}">{body}</view>'

    def _add_view(self, key: str, label: str) -> None:
        view = slicer.mrmlScene.CreateNodeByClass(_view_class(key))
        view.UnRegister(None)
        view.SetLayoutName(self._module + key)
        view.SetName(self._module + key)
        view.SetLayoutLabel(label)
        view.SetLayoutColor([channel / 255 for channel in bytes.fromhex(HEADER_COLOR[1:])])
        view.SetViewGroup(self.number)
        slicer.mrmlScene.AddNode(view)


def show_in_standard_views(volume: Any) -> None:
    """Put `volume` in the red, yellow and green views too, for when the user goes back to them."""
    for name in ("Red", "Yellow", "Green"):
        if (composite := slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode")) is not None:
            composite.SetBackgroundVolumeID(volume.GetID())


def _view_class(key: str) -> str:
    return "vtkMRMLPlotViewNode" if key == PLOT else "vtkMRMLSliceNode"


def _nearest_orientation(volume: Any) -> str:
    """The standard plane that is nearest to the volume's slices: its thinnest direction if it has just one."""
    size = volume.GetImageData().GetDimensions()
    across = size.index(1) if 1 in size else 2
    parent = geometry.linear_part(geometry.world_from_local(volume))
    ras_from_ijk = (np.eye(4) if parent is None else parent) @ geometry.read_matrix(volume.GetIJKToRASMatrix)
    return ("Sagittal", "Coronal", "Axial")[np.abs(ras_from_ijk[:3, across]).argmax()]
