"""The panel's Check section: landmarks, labels and the picture."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from medkernels.errors import InputError
from medkernels.mrml.transforms import Replaced
from medkernels.ui import requirements, tables
from medkernels.ui.runner import Runner
from medkernels.ui.status import describe_error, sentence
from medkernels.ui.watching import Watcher
from NonRigidMIRegLib.checks import Checker, CheckTask, PictureTask
from NonRigidMIRegLib.landmarks import Landmarks
from NonRigidMIRegLib.modes import both

# Labels take a while to measure, so they wait until painting or dragging has stopped.
QUIET_MS = 400
SCREEN_SHARE = 0.85


class CheckSection:
    """Works from the nodes in the parameter node, and follows them as they change."""

    def __init__(self, panel: Any) -> None:
        self._panel, ui = panel, panel.ui
        hint = _("Choose two point lists that mark the same places in the same order.")
        self.landmarks = Landmarks(
            panel, ("fixedPoints", "movingPoints"), ui.landmarkErrorLabel, ui.landmarkTable, hint
        )
        self.runner, self.watcher = Runner(), Watcher(self._measure, QUIET_MS)
        self.dialog: Any = None
        self.picturePath = Path(slicer.app.temporaryPath) / f"MedKernels check {slicer.app.applicationPid()}.png"
        ui.checkSection.connect("contentsCollapsed(bool)", self.watcher.poke)
        ui.pictureButton.connect("clicked()", lambda: panel.startBeside(self._pictureTask, self._showPicture))
        self._showLabels("")

    def arguments(self) -> dict[str, Any]:
        """For Apply. What cannot be measured does not hold up a registration: this section says why."""
        node, usable = self._panel.parameterNode, {}
        points, labels = both(*self.landmarks.nodes()), both(node.fixedCheckLabels, node.movingCheckLabels)
        with contextlib.suppress(InputError):
            usable["checkPoints"] = Checker(points, None, Replaced()) and points
        with contextlib.suppress(InputError):
            usable["checkLabels"] = Checker(None, labels, Replaced()) and labels
        return usable

    def update(self) -> None:
        """Follow the parameter node."""
        node = self._panel.parameterNode
        self.landmarks.update()
        volumes = node.fixedVolume, node.movingVolume
        self.watcher.watch(node.fixedCheckLabels, node.movingCheckLabels, node.outputTransform, *volumes)

    def close(self) -> None:
        """Let go of the scene."""
        self.landmarks.close()
        self.watcher.close()
        self.runner.cancel()
        if self.dialog is not None:
            self.dialog.close()
            self.dialog = None
            self.picturePath.unlink(missing_ok=True)

    def _measure(self) -> None:
        node = self._panel.parameterNode
        self.runner.cancel()
        labels = node and both(node.fixedCheckLabels, node.movingCheckLabels)
        if not labels or self._panel.ui.checkSection.collapsed or requirements.missing_for_cpu():
            self._showLabels("")
        elif node.outputTransform is None:
            self._showLabels(_("The labels are measured once there is a result."))
        elif not self._panel.isSettled:
            self.watcher.poke()
        else:
            try:
                task = CheckTask(node.fixedVolume, node.movingVolume, node.outputTransform, None, labels)
            except InputError as error:
                self._showLabels(describe_error(error))
                return
            self._panel.ui.overlapLabel.text = _("Measuring...")
            self.runner.start(task, self._showChecks, lambda error: self._showLabels(describe_error(error)))

    def _showChecks(self, checks: Any) -> None:
        found = checks.labels
        lines = [_("Mean Dice: {before[mean_dice]:.3f} to {after[mean_dice]:.3f}").format(**found)]
        if found["unmatched"]:
            lines.append(_("Only on one side: {names}").format(names=", ".join(map(str, found["unmatched"]))))
        lines += [_("Warning: {text}").format(text=sentence(text)) for text in checks.warnings]
        figures = [(time, key) for key in ("dice", "surface_95_mm") for time in ("before", "after")]
        rows = [(row.get("name", row["label"]), *(row[time][key] for time, key in figures)) for row in found["each"]]
        self._showLabels("\n".join(lines), rows)

    def _showLabels(self, text: str, rows: Any = ()) -> None:
        ui = self._panel.ui
        ui.overlapLabel.text, ui.overlapLabel.visible = text, bool(text)
        headers = [_("Label"), _("Dice\nbefore"), _("Dice\nafter"), _("95%, mm\nbefore"), _("95%, mm\nafter")]
        tables.fill(ui.overlapTable, headers, rows)

    def _pictureTask(self) -> PictureTask:
        node, connectors = self._panel.parameterNode, self._panel.connectors
        doubt = node.uncertaintyVolume
        # One from another run, or from before a correction, would mislead.
        isCurrent = self._panel.logic.recordOf(doubt) == self._panel.logic.recordOf(node.outputTransform) is not None
        return PictureTask(
            node.fixedVolume,
            node.movingVolume,
            node.outputTransform,
            self.picturePath,
            uncertainty=doubt if isCurrent else None,
            fixedMask=node.fixedMask,
            fixedSegment=connectors["fixedMaskSegmentId"].read(),
            movingMask=node.movingMask,
            movingSegment=connectors["movingMaskSegmentId"].read(),
            device=node.device,
        )

    def _showPicture(self, pixels: Any) -> None:
        if self.dialog is not None:
            self.dialog.close()
        dialog = self.dialog = qt.QDialog(slicer.util.mainWindow())
        dialog.windowTitle = self._panel.parameterNode.outputTransform.GetName()
        picture, buttons = qt.QLabel(), qt.QDialogButtonBox()
        # PythonQt would take these for an orientation in the constructor.
        buttons.setStandardButtons(qt.QDialogButtonBox.Save | qt.QDialogButtonBox.Close)
        height = min(len(pixels), int(SCREEN_SHARE * slicer.app.desktop().availableGeometry().height()))
        picture.setPixmap(
            qt.QPixmap.fromImage(qt.QImage(str(self.picturePath)).scaledToHeight(height, qt.Qt.SmoothTransformation))
        )
        buttons.connect("accepted()", self._savePicture)
        buttons.connect("rejected()", dialog.close)
        layout = qt.QVBoxLayout(dialog)
        layout.addWidget(picture)
        layout.addWidget(buttons)
        dialog.show()

    def _savePicture(self) -> None:
        if path := qt.QFileDialog.getSaveFileName(self.dialog, _("Save the picture"), "check.png", "PNG (*.png)"):
            with slicer.util.tryWithErrorDisplay(_("The picture was not saved.")):
                shutil.copyfile(self.picturePath, path if Path(path).suffix else f"{path}.png")
