"""The panel of NonRigidMIReg."""

from collections.abc import Callable, Iterator, Sequence
from types import MappingProxyType
from typing import Any

import slicer
from slicer.i18n import tr as _

from medkernels.mrml.nodes import SCALAR_VOLUME, scalar_volumes
from medkernels.mrml.records import Record
from medkernels.mrml.task import Task
from medkernels.registration import PRESETS, Iteration, RegistrationParameters
from medkernels.ui.connectors import Choice, NodePairs, Segment, Ticked
from medkernels.ui.options import OptionsForm, show_rows
from medkernels.ui.panel import Panel
from medkernels.ui.results import ResultFields
from medkernels.ui.status import sentence
from medkernels.ui.views import PLOT
from NonRigidMIRegLib import display, plots
from NonRigidMIRegLib.carrying import Carried, CarryTask, drawnOn
from NonRigidMIRegLib.checking import CheckSection
from NonRigidMIRegLib.inputs import liesUnder
from NonRigidMIRegLib.labels import describe, optionRows
from NonRigidMIRegLib.landmarks import Landmarks, styleNew
from NonRigidMIRegLib.live import LiveCorrection
from NonRigidMIRegLib.logic import NonRigidMIRegLogic
from NonRigidMIRegLib.modes import Mode, PairMode, SequenceMode, StabilizeMode, TemplateMode, outside

MODES = {"pair": PairMode, "sequence": SequenceMode, "stabilize": StabilizeMode, "template": TemplateMode}
OF_THE_PAIR = (*PairMode.outputs.values(), "warpedLabelMap", "corrections")
ON_THE_MOVING_VOLUME = "movingPoints", "movingLandmarks", "movingMask", "movingGuide", "movingCheckLabels", "rigidParts"
# What was chosen for other volumes means nothing for the example's.
OPTIONAL_INPUTS = (
    *("fixedMask", "movingMask", "initialTransform", "movingLabelMap", "fixedLandmarks", "movingLandmarks"),
    *("fixedGuide", "movingGuide", "rigidParts"),
)


class NonRigidMIRegWidget(Panel):
    logicClass = NonRigidMIRegLogic
    views = display.VIEWS
    outputsOf = MappingProxyType(
        {"fixedVolume": OF_THE_PAIR, "movingVolume": OF_THE_PAIR, "inputSequence": (*StabilizeMode.outputs.values(),)}
    )
    isWatched = True

    def setupControls(self) -> dict[str, Any]:
        ui = self.ui
        self._plotted, self._isOpen = 0, False
        self._modes = {key: kind(self) for key, kind in MODES.items()}
        self.correction, self.checks = LiveCorrection(self), CheckSection(self)
        self.steering = Landmarks(
            self, ("fixedLandmarks", "movingLandmarks"), ui.steeringErrorLabel, ui.steeringTable, ""
        )
        for placer in (ui.fixedPlaceWidget, ui.movingPlaceWidget):
            placer.buttonsVisible, placer.placeMultipleMarkups = False, placer.ForcePlaceSingleMarkup
            placer.placeButton().show()
            placer.setMRMLScene(slicer.mrmlScene)
        ui.fixedLandmarksSelector.connect("nodeAddedByUser(vtkMRMLNode*)", lambda node: styleNew(node, isFixed=True))
        ui.movingLandmarksSelector.connect("nodeAddedByUser(vtkMRMLNode*)", lambda node: styleNew(node, isFixed=False))
        ui.carryButton.connect("clicked()", lambda: self.startBeside(self._carryTask, self._showCarried))
        ui.directionComboBox.connect("activated(int)", lambda index: self._tickForDirection())
        ui.carriedLabel.visible = False
        modes = {
            "pair": _("Two volumes"),
            "sequence": _("A 4D sequence"),
            "stabilize": _("A series to stabilize"),
            "template": _("Volumes to a template"),
        }
        directions = {"forward": _("From moving to fixed"), "back": _("From fixed to moving")}
        layouts = ui.inputsSection.layout(), ui.optionsGroup.layout()
        return {
            "options": OptionsForm(
                RegistrationParameters, *layouts, optionRows(), main=("preset",), presets=[*PRESETS]
            ),
            "mode": Choice(ui.modeComboBox, modes),
            "fixedMaskSegmentId": Segment(ui.fixedSegmentComboBox, ui.fixedMaskSelector, _("All segments")),
            "movingMaskSegmentId": Segment(ui.movingSegmentComboBox, ui.movingMaskSelector, _("All segments")),
            "rigidSegmentId": Segment(ui.rigidSegmentComboBox, ui.rigidSelector, _("All segments")),
            "channels": NodePairs(ui.channelsBox, SCALAR_VOLUME, (_("(Fixed)"), _("(Moving)"))),
            "carriedNodes": Ticked(ui.carriedSelector),
            "carryDirection": Choice(ui.directionComboBox, directions),
            "templateInputs": Ticked(ui.templateInputsSelector),
        }

    def cleanup(self) -> None:
        self._closeSections()
        self.correction.runner.close()
        self.checks.runner.close()
        super().cleanup()

    def enter(self) -> None:
        self._isOpen = True
        super().enter()

    def exit(self) -> None:
        self._isOpen = False
        self.correction.end()
        display.keepAside()

    def onSceneClosing(self, *unused: Any) -> None:
        self._closeSections()
        super().onSceneClosing()

    @property
    def mode(self) -> Mode:
        return self._modes.get(self.parameterNode.mode, self._modes["pair"])

    @property
    def isPair(self) -> bool:
        return isinstance(self.mode, PairMode)

    @property
    def hasResult(self) -> bool:
        """Whether there is a transform between two volumes."""
        node = self.parameterNode
        return all((node.fixedVolume, node.movingVolume, node.outputTransform))

    @property
    def isSettled(self) -> bool:
        """Whether neither Apply nor a correction is at work."""
        return self.runner.task is None and not self.correction.isBusy

    def pairOutputs(self) -> dict[str, Any]:
        """The nodes that are chosen for the outputs of two volumes."""
        nodes = self.nodesIn({**PairMode.outputs, **PairMode.extras, "labels": "warpedLabelMap"})
        return {name: node for name, node in nodes.items() if node is not None}

    def updateControls(self) -> None:
        ui, node = self.ui, self.parameterNode
        for name in {name for mode in MODES.values() for name in mode.rows}:
            show_rows(name in self.mode.rows, getattr(ui, name))
        show_rows(self.isPair and node.movingLabelMap is not None, ui.warpedLabelsSelector)
        ui.fixedFrameSpinBox.minimum, ui.roundsSpinBox.minimum = 0, 2
        self.optionsForm.set_defaults(self.mode.defaults(self.optionsForm.options.get("preset")))
        for placer, points in (
            (ui.fixedPlaceWidget, node.fixedLandmarks),
            (ui.movingPlaceWidget, node.movingLandmarks),
        ):
            if placer.currentNode() is not points:
                placer.setCurrentNode(points)
        for section in (self.correction, self.checks, self.steering):
            section.update()
        self._keepAside()
        ui.steerSection.enabled = self.runner.task is None
        ui.pictureButton.enabled = self.hasResult and self.isSettled
        ui.carryButton.enabled = self.hasResult and self.isSettled and any(node.carriedNodes)

    def chooseInputs(self) -> None:
        node, volumes = self.parameterNode, scalar_volumes()
        if node.fixedVolume is None and node.movingVolume is None and len(volumes) >= 2:
            node.fixedVolume, node.movingVolume = volumes[:2]

    def missingInput(self) -> str:
        return self.mode.missingInput()

    def apply(self) -> None:
        self.correction.drop()
        super().apply()

    def makeTask(self) -> Task:
        return self.mode.makeTask(device=self.parameterNode.device, **self.optionsForm.options)

    def start(self, *arguments: Any, **options: Any) -> None:
        super().start(*arguments, **options)
        if self.runner.task is not None:
            display.hideGrid()

    def startBeside(self, makeTask: Callable[[], Task], onDone: Callable[[Any], None]) -> None:
        """Run a task that leaves the result as it is, and then show that result's report again."""

        def done(result: Any) -> None:
            onDone(result)
            self.results.forget()

        self.correction.end()
        self.whenInstalled(lambda: self.start(makeTask, done))

    def onTaskEnded(self) -> None:
        display.revealGridSoon()
        super().onTaskEnded()
        self.correction.onApplied()

    def onProgress(self, fraction: float, message: str) -> None:
        super().onProgress(fraction, message)
        history = getattr(self.runner.task, "history", ())
        if self.isWorthWatching and len(history) not in (0, self._plotted):
            self._plot(tuple(history), {})

    def takeResult(self, result: Any) -> None:
        self.mode.takeResult(result)

    def resultFields(self) -> ResultFields:
        return self.mode.resultFields()

    def describe(self, record: Record) -> str:
        return describe(record)

    def canKeepResult(self) -> bool:
        return self.isSettled

    def keepResult(self) -> None:
        node = self.parameterNode
        transform = node.outputTransform if self.isPair else None
        super().keepResult()
        if transform is not None and liesUnder(node.movingVolume, (transform,)):
            text = _('The moving volume lies under the kept "{name}". Take it out, or Apply will start from there.')
            self.status.show(text.format(name=transform.GetName()), "warning")

    def useExample(self, example: Any) -> None:
        node = self.parameterNode
        node.mode, node.channels, node.carriedNodes = "pair", [], []
        node.fixedVolume, node.movingVolume, node.fixedPoints, node.movingPoints = example
        node.fixedCheckLabels, node.movingCheckLabels = example.fixedSegments, example.movingSegments
        for field in OPTIONAL_INPUTS:
            node.setValue(field, None)

    def showInViews(self, fit: bool) -> Iterator[None]:
        yield from self.mode.showInViews(fit) or ()
        yield
        self.plotResult()
        self._keepAside()
        self.steering.watcher.poke()
        self.checks.landmarks.watcher.poke()

    def plotResult(self) -> None:
        """Plot what the result's record holds."""
        if self.parameterNode is None:
            return
        report, table = self.results.record.report if self.results.record else {}, self.parameterNode.motionTable
        if "stabilized" in report and table is not None and self.views.is_shown:
            plots.plotMotion(table, self.views.view(PLOT))
        else:
            self._plot([Iteration(**step) for step in report.get("history", ())], report)

    def _plot(self, history: Sequence[Iteration], report: dict[str, Any]) -> None:
        if self.views.is_shown:
            self._plotted = len(history)
            plots.plotProgress(history, report, self.views.view(PLOT))

    def _closeSections(self) -> None:
        for section in (self.correction, self.checks, self.steering):
            section.close()
        display.keepAside()
        self.ui.carriedLabel.visible = False

    def _keepAside(self) -> None:
        node, drawn = self.parameterNode, []
        if node is not None and self._isOpen and self.isPair and self.hasResult:
            drawn = [
                *map(node.getValue, ON_THE_MOVING_VOLUME),
                *(node.carriedNodes if node.carryDirection != "back" else ()),
            ]
        display.keepAside(each for each in drawn if not liesUnder(each, (node.outputTransform,)))

    def _tickForDirection(self) -> None:
        """Tick the segmentations of the side to carry from, in place of those that lie on the other already."""
        node = self.parameterNode
        sides = node.movingVolume, node.fixedVolume
        source, target = sides[::-1] if node.carryDirection == "back" else sides
        kept = (each for each in node.carriedNodes if each not in (None, target, *drawnOn(target)))
        node.carriedNodes = [*dict.fromkeys([*kept, *drawnOn(source)])]

    def _carryTask(self) -> Task:
        node = self.parameterNode
        isBack = node.carryDirection == "back"
        like = node.movingVolume if isBack else node.fixedVolume
        return CarryTask(
            [*filter(None, node.carriedNodes)], node.outputTransform, like, inverse=isBack, **outside(node)
        )

    def _showCarried(self, carried: Carried) -> None:
        made = _("Made {names}.").format(names=", ".join(f'"{node.GetName()}"' for node in carried.nodes))
        warnings = (_("Warning: {text}").format(text=sentence(text)) for text in carried.warnings)
        self.ui.carriedLabel.text, self.ui.carriedLabel.visible = "\n".join([*warnings, made]), True
