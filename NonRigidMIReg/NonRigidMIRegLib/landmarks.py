"""Two point lists in the panel: a table of their errors, and their places in the views."""

import contextlib
from typing import Any

import numpy as np
import slicer
import vtk
from slicer.i18n import tr as _

from medkernels.errors import InputError
from medkernels.mrml.nodes import POINT_LIST, helper_node, remove_helper
from medkernels.mrml.points import PointPairs, through
from medkernels.mrml.transforms import Replaced
from medkernels.ui import tables
from medkernels.ui.status import sentence
from medkernels.ui.watching import Watcher
from NonRigidMIRegLib.checks import CheckTask
from NonRigidMIRegLib.display import FIXED_COLOR, MOVING_COLOR, VIEWS

# After a correction has been drawn.
QUIET_MS = 120


class Landmarks:
    """`fields` name the lists in the parameter node. `hint` is shown until both are chosen."""

    def __init__(self, panel: Any, fields: tuple[str, str], label: Any, table: Any, hint: str) -> None:
        self._panel, self._fields, self._label, self._table, self._hint = panel, fields, label, table, hint
        self._pairs: PointPairs | None = None
        self.watcher = Watcher(self.refresh, QUIET_MS)
        table.connect("cellClicked(int,int)", self._goTo)
        table.connect("cellActivated(int,int)", self._goTo)
        label.visible = table.visible = False

    def nodes(self) -> tuple[Any, Any]:
        """The fixed and the moving list, either of which may be None."""
        node = self._panel.parameterNode
        if node is None or not self._panel.isPair:
            return None, None
        return node.getValue(self._fields[0]), node.getValue(self._fields[1])

    def update(self) -> None:
        """Follow the parameter node."""
        node = self._panel.parameterNode
        self.watcher.watch(*self.nodes(), node.outputTransform, node.initialTransform, node.fixedVolume)

    def close(self) -> None:
        """Let go of the scene."""
        self.watcher.close()

    def refresh(self) -> None:
        node, nodes, self._pairs = self._panel.parameterNode, self.nodes(), None
        if node is None:
            return
        lines, columns, warned = [self._hint] if self._panel.isPair else [], [], []
        try:
            if all(nodes):
                self._pairs = PointPairs.of(nodes, "points", Replaced.by(node.outputTransform, node.initialTransform))
        except InputError as error:
            lines = [sentence(str(error))]
        if self._pairs is not None:
            stages = {_("Before"): None} | ({_("After"): node.outputTransform} if node.outputTransform else {})
            errors = {stage: self._pairs.errors(transform) for stage, transform in stages.items()}
            line = _("{stage}: mean {mean:.2f} mm, largest {largest:.2f} mm")
            lines = [line.format(stage=stage, mean=each.mean(), largest=each.max()) for stage, each in errors.items()]
            columns = [[index + 1 for index in self._pairs.indices], *(each.tolist() for each in errors.values())]
            with contextlib.suppress(InputError):  # there is no result to judge
                task = CheckTask(node.fixedVolume, node.movingVolume, node.outputTransform, nodes)
                lines += [_("Warning: {text}").format(text=sentence(text)) for text in task.run().warnings]
                warned = np.flatnonzero(np.array(columns[-1]) > task.largeErrorMm).tolist()
        self._label.text = "\n".join(lines)
        self._label.visible = bool(self._label.text)
        headers = [_("Pair"), _("Before, mm"), _("After, mm")]
        tables.fill(self._table, headers, [(*row, None)[:3] for row in zip(*columns, strict=True)], warned)
        self._draw(nodes, node.outputTransform)

    def _goTo(self, row: int, column: int) -> None:
        if self._pairs is not None:
            VIEWS.go_to(self._pairs.fixed[tables.number_of(self._table, row)])

    def _draw(self, nodes: tuple[Any, Any], transform: Any) -> None:
        """Fixed points in magenta, and moving ones in green: where they lie, and where they land."""
        pairs, places = self._pairs, {}
        if pairs is not None and VIEWS.is_shown:
            places["Before"] = pairs.moving
            if transform is not None:
                transform.GetTransformToWorld(landing := vtk.vtkGeneralTransform())
                places["After"] = through(landing, pairs.moving)
        for view in ("Before", "After"):
            key = f"NonRigidMIReg {self._fields[0]} {view}"
            if pairs is None or view not in places:
                remove_helper(key)
                continue
            helper, count = _helper(key, view), len(pairs.indices)
            with slicer.util.NodeModify(helper):
                slicer.util.updateMarkupsControlPointsFromArray(helper, np.vstack([pairs.fixed, places[view]]))
                for n in range(2 * count):
                    helper.SetNthControlPointSelected(n, n >= count)
                    helper.SetNthControlPointLabel(n, str(pairs.indices[n] + 1) if n < count else "")
            helper.GetDisplayNode().SetPointLabelsVisibility(not nodes[0].GetDisplayVisibility())


def styleNew(points: Any, isFixed: bool) -> None:
    """Give a list that the user has just made short labels, and the colour of its side."""
    points.SetControlPointLabelFormat("%d")
    points.CreateDefaultDisplayNodes()
    points.GetDisplayNode().SetSelectedColor((FIXED_COLOR if isFixed else MOVING_COLOR)[:3])


def _helper(key: str, view: str) -> Any:
    helper = helper_node(POINT_LIST, key)
    helper.SetLocked(True)
    with slicer.util.NodeModify(helper.GetDisplayNode()) as display:
        display.SetViewNodeIDs([VIEWS.view(view).GetID()])
        display.SetColor(FIXED_COLOR[:3])
        display.SetSelectedColor(MOVING_COLOR[:3])
        display.SetGlyphType(display.ThickCross2D)
        display.SetGlyphScale(3)
        display.SetTextScale(4)
    return helper
