"""Live correction in the panel: decides when the result must follow the list of corrections."""

from typing import Any

import numpy as np
from slicer.i18n import tr as _

from medkernels.mrml.task import Call
from medkernels.ui import rehearsal
from medkernels.ui.runner import Runner
from medkernels.ui.watching import Watcher
from NonRigidMIRegLib import display
from NonRigidMIRegLib.correcting import CorrectionTask, Resident
from NonRigidMIRegLib.corrections import Pairs, addCorrections, readCorrections
from NonRigidMIRegLib.dragging import Dragging

# The grid and the plot wait this long after a correction, in case another follows.
REST_MS = 300


class LiveCorrection:
    """Runs one correction at a time. During a drag the next waits for it, and any other change overtakes it."""

    def __init__(self, panel: Any) -> None:
        self._panel, self._ui = panel, panel.ui
        self.runner, self.watcher = Runner(), Watcher(self._advance)
        self._resting = Watcher(self._rest, REST_MS)
        self.dragging = Dragging(self.watcher.poke)
        self._run: Any = None
        self._volumes: Any = None
        self._resident: Resident | None = None
        self._asked = readCorrections(None)
        """What the outputs hold, or will once the runner is done."""
        self._points: Any = None
        """The list, while dragging is on."""
        self._beginsAfterApply = self._isGridHidden = False
        self._ui.correctButton.connect("clicked(bool)", lambda isOn: self.begin() if isOn else self.end())
        self._ui.undoButton.connect("clicked()", self._undo)
        self._ui.clearButton.connect("clicked()", self._clear)

    @property
    def isBusy(self) -> bool:
        """Whether the outputs are about to change."""
        return isinstance(self.runner.task, CorrectionTask)

    def take(self, result: Any) -> None:
        """What Apply has just written, with the corrections that there are."""
        node = self._panel.parameterNode
        self._run, self._asked = result._run, readCorrections(node.corrections)
        self._volumes = node.fixedVolume, node.movingVolume

    def begin(self) -> None:
        """Let the user drag. A result from a saved scene is first computed again."""
        panel, node = self._panel, self._panel.parameterNode
        if self._run is None:
            panel.apply()
            self._beginsAfterApply = True
            return
        rehearsal.stop()
        if not panel.views.is_shown:
            list(panel.showViews(fit=False))
        if node.corrections is None:
            node.corrections = addCorrections(
                f"{node.outputTransform.GetName().removesuffix(' transform')} corrections"
            )
        self._points = node.corrections
        self.dragging.attach(self._points, node.outputTransform)
        if self._resident is None:
            resident = self._resident = Resident(self._run)
            self.runner.start(Call(lambda progress: resident.corrector()), lambda unused: None, self._fail)
        self.watcher.poke()
        panel.update()

    def end(self) -> None:
        """Give the mouse back. The last correction is still finished."""
        self._points, self._beginsAfterApply = None, False
        self.dragging.detach()
        self.watcher.poke()
        self._show()

    def drop(self) -> None:
        """Stop at once, and free the device's memory."""
        if self.isBusy:
            self._asked = Pairs(np.full((1, 3), np.nan), np.full((1, 3), np.nan))  # equal to no list
        self.runner.cancel()
        self._release()
        self.end()

    def close(self) -> None:
        """Let go of the scene."""
        self.drop()
        self.watcher.close()
        self._resting.close()
        display.revealGridSoon()
        self._run = self._volumes = None

    def onApplied(self) -> None:
        """Apply has ended, well or not."""
        if self._beginsAfterApply and self._run is not None:
            self.begin()
        self._beginsAfterApply = False

    def update(self) -> None:
        """Follow the parameter node."""
        node = self._panel.parameterNode
        chosen = (node.fixedVolume, node.movingVolume), self._panel.pairOutputs()
        if self._run is not None and (self._volumes, self._run.outputs.nodes) != chosen:
            self.close()
        if self._points is not None and (self._points is not node.corrections or not self._panel.isPair):
            self.drop()
        self.watcher.watch(node.corrections)
        self._show()

    def _advance(self) -> None:
        node = self._panel.parameterNode
        if node is None:
            return
        self.dragging.drawArrows()
        pairs = readCorrections(node.corrections)
        if self._resident is None or self.dragging.isUndecided or (self.isBusy and self.dragging.isHeld):
            self._show()
        elif not self._holds(pairs):
            self._start(self._resident, pairs)
        elif not self.isBusy and not self.dragging.isHeld:
            if self._isGridHidden:
                self._resting.poke()
            if self._points is None:
                self._release()
            self._show()

    def _rest(self) -> None:
        """Draw what is slow to draw."""
        if self._isGridHidden and not self.isBusy and not self.dragging.isHeld:
            self._isGridHidden = False
            display.revealGridSoon()
            self._panel.plotResult()

    def _start(self, resident: Resident, pairs: Pairs) -> None:
        self._asked = pairs
        try:
            task = CorrectionTask(resident, pairs)
        except Exception as error:
            self._fail(error)
            return
        display.hideGrid()
        self._isGridHidden = True
        self.runner.start(task, lambda result: self.dragging.drawNow(), self._fail, self._onProgress, self._onEnded)
        self._panel.update()

    def _onProgress(self, fraction: float, message: str) -> None:
        from medkernels.device.activity import compiling

        self._show(_("Compiling for this machine. Only the first correction waits for this") if compiling() else "")

    def _onEnded(self) -> None:
        self._panel.update()
        self._advance()

    def _fail(self, error: Exception) -> None:
        self._panel.status.show_error(error)

    def _holds(self, pairs: Pairs) -> bool:
        return all(map(np.array_equal, pairs, self._asked))

    def _release(self) -> None:
        if self._resident is not None:
            self.runner.afterwards(self._resident.close)
            self._resident = None

    def _clear(self) -> None:
        self._points.RemoveAllControlPoints()

    def _undo(self) -> None:
        self._points.RemoveNthControlPoint(self._points.GetNumberOfControlPoints() - 1)

    def _show(self, news: str = "") -> None:
        ui, node, panel = self._ui, self._panel.parameterNode, self._panel
        if node is None:
            return
        isOn, pairs = self._points is not None, readCorrections(node.corrections)
        count = len(pairs.fixed)
        ui.correctionBox.visible = panel.isPair and (panel.hasResult or count > 0)
        ui.correctButton.enabled = panel.runner.task is None and not panel.missingInput()
        ui.correctButton.checked = ui.undoButton.visible = ui.clearButton.visible = isOn
        ui.undoButton.enabled = ui.clearButton.enabled = count > 0
        if self.isBusy:
            text = news or _("Following the corrections...")
        elif isOn and count:
            text = _("Corrections: {count}. Drag an arrow's tip to move it, or right-click the tip to delete it.")
        elif isOn:
            text = _("In the After view, drag a spot of the moving volume (green) to where it belongs (magenta).")
        elif self._run is not None and not self._holds(pairs):
            text = _("The corrections have changed. Press this button or Apply to follow them.")
        else:
            text = _("Corrections: {count}. Apply keeps them.") if count else ""
        ui.correctionLabel.text, ui.correctionLabel.visible = text.format(count=count), bool(text)
