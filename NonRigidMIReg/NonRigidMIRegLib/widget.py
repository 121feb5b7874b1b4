"""The panel of NonRigidMIReg."""

from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

import slicer
from slicer.i18n import tr as _

from medkernels.errors import InputError
from medkernels.mrml.nodes import scalar_volumes
from medkernels.mrml.task import Task
from medkernels.mrml.transforms import landmark_errors
from medkernels.registration import PRESETS, RegistrationParameters
from medkernels.ui.connectors import Choice, Segment
from medkernels.ui.options import OptionsForm, show_rows
from medkernels.ui.panel import Panel
from medkernels.ui.status import sentence
from medkernels.ui.views import PLOT, show_in_standard_views
from NonRigidMIRegLib import convergence, display
from NonRigidMIRegLib.labels import describe, optionRows
from NonRigidMIRegLib.logic import NonRigidMIRegLogic
from NonRigidMIRegLib.sequence import SequenceOutputs, SequenceTask
from NonRigidMIRegLib.task import RegistrationTask

PAIR_OUTPUTS = {"transform": "outputTransform", "warped": "warpedVolume", "jacobian": "jacobianVolume"}
EXTRA_OUTPUTS = {"inverse": "inverseTransform", "displacement": "displacementVolume"}
SEQUENCE_OUTPUTS = {"transforms": "transformSequence", "warped": "warpedSequence"}


class NonRigidMIRegWidget(Panel):
    logicClass = NonRigidMIRegLogic
    views = display.VIEWS
    outputsOf = MappingProxyType(
        {
            "fixedVolume": (*PAIR_OUTPUTS.values(), "warpedLabelMap"),
            "movingVolume": (*PAIR_OUTPUTS.values(), "warpedLabelMap"),
            "inputSequence": (*SEQUENCE_OUTPUTS.values(),),
        }
    )
    isWatched = True

    def setupControls(self) -> dict[str, Any]:
        ui = self.ui
        self._history: Any = ()
        self._watchedPoints = slicer.util.VTKObservationMixin()
        layouts = ui.inputsSection.layout(), ui.optionsGroup.layout()
        return {
            "options": OptionsForm(
                RegistrationParameters, *layouts, optionRows(), main=("preset",), presets=[*PRESETS]
            ),
            "mode": Choice(ui.modeComboBox, {"pair": _("Two volumes"), "sequence": _("A 4D sequence")}),
            "fixedMaskSegmentId": Segment(ui.fixedSegmentComboBox, ui.fixedMaskSelector, _("All segments")),
            "movingMaskSegmentId": Segment(ui.movingSegmentComboBox, ui.movingMaskSelector, _("All segments")),
        }

    def cleanup(self) -> None:
        self._watchedPoints.removeObservers()
        super().cleanup()

    @property
    def isSequence(self) -> bool:
        return self.parameterNode.mode == "sequence"

    def updateControls(self) -> None:
        ui, node = self.ui, self.parameterNode
        show_rows(self.isSequence, ui.sequenceSelector, ui.fixedFrameSpinBox)
        show_rows(self.isSequence, ui.transformSequenceSelector, ui.warpedSequenceSelector)
        show_rows(not self.isSequence, ui.fixedSelector, ui.movingSelector, ui.transformSelector, ui.warpedSelector)
        show_rows(not self.isSequence, ui.movingMaskRow, ui.initialSelector, ui.movingLabelsSelector)
        show_rows(not self.isSequence, ui.jacobianSelector, ui.inverseSelector, ui.displacementSelector)
        show_rows(not self.isSequence and node.movingLabelMap is not None, ui.warpedLabelsSelector)
        ui.landmarksSection.visible = not self.isSequence
        ui.fixedFrameSpinBox.minimum = 0
        self._watchedPoints.removeObservers()
        for points in {node.fixedPoints, node.movingPoints} - {None}:
            for event in (points.PointModifiedEvent, points.PointRemovedEvent, points.TransformModifiedEvent):
                self._watchedPoints.addObserver(points, event, self._updateLandmarkError)
        self._updateLandmarkError()

    def chooseInputs(self) -> None:
        node, volumes = self.parameterNode, scalar_volumes()
        if node.fixedVolume is None and node.movingVolume is None and len(volumes) >= 2:
            node.fixedVolume, node.movingVolume = volumes[:2]

    def missingInput(self) -> str:
        node = self.parameterNode
        if self.isSequence:
            return "" if node.inputSequence else _("Choose the sequence.")
        if node.fixedVolume is None or node.movingVolume is None:
            return _("Choose the fixed and the moving volume, or load the example.")
        return _("Choose two different volumes.") if node.fixedVolume is node.movingVolume else ""

    def makeTask(self) -> Task:
        node = self.parameterNode
        common = {
            "fixedMask": node.fixedMask,
            "fixedSegment": self.connectors["fixedMaskSegmentId"].read(),
            "device": node.device,
            **self.optionsForm.options,
        }
        if self.isSequence:
            return SequenceTask(node.inputSequence, node.fixedFrame, outputs=self.nodesIn(SEQUENCE_OUTPUTS), **common)
        outputs = self.nodesIn(PAIR_OUTPUTS) | {name: out for name, out in self.nodesIn(EXTRA_OUTPUTS).items() if out}
        if node.movingLabelMap is not None:
            outputs["labels"] = node.warpedLabelMap
        return RegistrationTask(
            node.fixedVolume,
            node.movingVolume,
            outputs=outputs,
            movingMask=node.movingMask,
            movingSegment=self.connectors["movingMaskSegmentId"].read(),
            initialTransform=node.initialTransform,
            movingLabels=node.movingLabelMap,
            **common,
        )

    def onProgress(self, fraction: float, message: str) -> None:
        super().onProgress(fraction, message)
        history = tuple(getattr(self.runner.task, "history", ()))
        if history and history != self._history:
            self._history = history
            self._plot()

    def keepResult(self, result: Any) -> str:
        node = self.parameterNode
        if isinstance(result, SequenceOutputs):
            self.keepNodes(SEQUENCE_OUTPUTS, result)
            self._history = [*result.reports.values()][-1].history
            summary = _("Registered {count} frames in {seconds:.1f} s on {device}.\nSmallest Jacobian: {jacobian:.2f}")
            smallest = min(report.smallest_jacobian for report in result.reports.values())
            return summary.format(
                count=len(result.reports), seconds=self.seconds, device=result.device.name, jacobian=smallest
            )
        self.keepNodes(PAIR_OUTPUTS, result)
        node.warpedLabelMap = result.labels
        self._history = result.report.history
        show_in_standard_views(node.warpedVolume)
        return describe(result.report, self.seconds, result.device)

    def useExample(self, example: Any) -> None:
        node = self.parameterNode
        node.mode = "pair"
        node.fixedVolume, node.movingVolume, node.fixedPoints, node.movingPoints = example
        for field in ("fixedMask", "movingMask", "initialTransform", "movingLabelMap"):
            node.setValue(field, None)
        self._history = ()
        self.ui.landmarksSection.collapsed = False

    def showInViews(self, fit: bool) -> Iterator[None]:
        node = self.parameterNode
        if self.isSequence:
            display.showSequence(node.inputSequence, node.transformSequence, node.warpedSequence, fit)
        else:
            volumes = node.fixedVolume, node.movingVolume, node.warpedVolume, node.jacobianVolume
            yield from display.showPair(*volumes, node.outputTransform, fit)
        yield
        self._plot()

    def onSceneClosing(self, *unused: Any) -> None:
        self._history = ()
        self._watchedPoints.removeObservers()
        super().onSceneClosing()

    def _plot(self) -> None:
        if self.views.is_shown:
            convergence.plot(self._history, self.views.view(PLOT))

    def _updateLandmarkError(self, *unused: Any) -> None:
        node = self.parameterNode
        if node is None or node.fixedPoints is None or node.movingPoints is None:
            self.ui.landmarkErrorLabel.text = _("Choose two point lists that mark the same places in the same order.")
            return
        stages = {_("Before"): None} | ({_("After"): node.outputTransform} if node.outputTransform else {})
        lines = []
        try:
            for stage, transform in stages.items():
                replaced = (node.outputTransform, node.initialTransform)
                errors = landmark_errors(node.fixedPoints, node.movingPoints, transform, replaced)
                line = _("{stage}: mean {mean:.2f} mm, largest {largest:.2f} mm")
                lines.append(line.format(stage=stage, mean=errors.mean(), largest=errors.max()))
        except InputError as error:
            lines = [sentence(str(error))]
        self.ui.landmarkErrorLabel.text = "\n".join(lines)
