"""What the panel registers: two volumes, a sequence in two ways, or several volumes to their average."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from slicer.i18n import tr as _

from medkernels.errors import InputError
from medkernels.mrml.task import Task
from medkernels.ui.results import ResultFields
from medkernels.ui.views import show_in_standard_views
from NonRigidMIRegLib import display
from NonRigidMIRegLib.carrying import drawnOn
from NonRigidMIRegLib.sequence import SequenceTask, StabilizeTask, stabilizingDefaults
from NonRigidMIRegLib.task import RegistrationTask
from NonRigidMIRegLib.template import TemplateTask, templateClass, transformsOf


class Mode:
    """One choice of Register. Its methods are those of `Panel`."""

    rows: ClassVar[tuple[str, ...]]
    """The widgets that it shows, of those that not every mode does."""
    outputs: ClassVar[Mapping[str, str]]
    """For each output that Apply always makes, the field of the parameter node. The main one comes first."""

    def __init__(self, panel: Any) -> None:
        self._panel = panel

    @property
    def node(self) -> Any:
        return self._panel.parameterNode

    def defaults(self, preset: str | None) -> Mapping[str, Any]:
        """The settings whose defaults differ from those of `register`."""
        return {}

    def missingInput(self) -> str:
        raise NotImplementedError

    def makeTask(self, **settings: Any) -> Task:
        raise NotImplementedError

    def takeResult(self, result: Any) -> None:
        self._panel.keepNodes(self.outputs, result)

    def resultFields(self) -> ResultFields:
        return ResultFields((*self.outputs.values(),))

    def showInViews(self, fit: bool) -> Iterator[None] | None:
        raise NotImplementedError

    def _segment(self, field: str) -> str:
        return self._panel.connectors[field].read()

    def _maskAndOutside(self) -> dict[str, Any]:
        return {
            "fixedMask": self.node.fixedMask,
            "fixedSegment": self._segment("fixedMaskSegmentId"),
            **outside(self.node),
        }


class PairMode(Mode):
    rows = (
        *("fixedSelector", "movingSelector", "steerSection", "carrySection", "checkSection", "outsideLineEdit"),
        *("fixedLandmarksRow", "movingLandmarksRow", "fixedGuideSelector", "movingGuideSelector", "rigidRow"),
        *("channelsBox", "movingMaskRow", "initialSelector", "movingLabelsSelector", "transformSelector"),
        *("warpedSelector", "jacobianSelector", "inverseSelector", "displacementSelector", "uncertaintySelector"),
    )
    outputs: ClassVar = {"warped": "warpedVolume", "transform": "outputTransform", "jacobian": "jacobianVolume"}
    extras: ClassVar = {
        "inverse": "inverseTransform",
        "displacement": "displacementVolume",
        "uncertainty": "uncertaintyVolume",
    }

    def missingInput(self) -> str:
        node = self.node
        if node.fixedVolume is None or node.movingVolume is None:
            return _("Choose the fixed and the moving volume, or load the example.")
        if node.fixedVolume is node.movingVolume:
            return _("Choose two different volumes.")
        halves = {
            _("Choose both lists of landmarks under Steer, or neither."): [(node.fixedLandmarks, node.movingLandmarks)],
            _("Choose both guides under Steer, or neither."): [(node.fixedGuide, node.movingGuide)],
            _("Choose both volumes of each channel under Steer."): self._channels(),
        }
        return next((text for text, pairs in halves.items() if any(pair.count(None) == 1 for pair in pairs)), "")

    def makeTask(self, **settings: Any) -> Task:
        node, panel = self.node, self._panel
        outputs = panel.nodesIn(self.outputs) | {name: out for name, out in panel.nodesIn(self.extras).items() if out}
        if node.movingLabelMap is not None:
            outputs["labels"] = node.warpedLabelMap
        landmarks = both(node.fixedLandmarks, node.movingLandmarks)
        return RegistrationTask(
            node.fixedVolume,
            node.movingVolume,
            outputs=outputs,
            movingMask=node.movingMask,
            movingSegment=self._segment("movingMaskSegmentId"),
            initialTransform=node.initialTransform,
            movingLabels=node.movingLabelMap,
            points=landmarks if any(each.GetNumberOfControlPoints() for each in landmarks or ()) else None,
            guideLabels=both(node.fixedGuide, node.movingGuide),
            channels=self._channels(),
            rigid=node.rigidParts,
            rigidSegment=self._segment("rigidSegmentId"),
            corrections=node.corrections,
            **panel.checks.arguments(),
            **self._maskAndOutside(),
            **settings,
        )

    def takeResult(self, result: Any) -> None:
        super().takeResult(result)
        node = self.node
        node.warpedLabelMap = result.labels
        if not any(node.carriedNodes):
            node.carriedNodes, node.carryDirection = drawnOn(node.movingVolume), "forward"
        self._panel.correction.take(result)
        show_in_standard_views(node.warpedVolume)

    def resultFields(self) -> ResultFields:
        return ResultFields((*self.outputs.values(), "warpedLabelMap"), (*self.extras.values(),))

    def showInViews(self, fit: bool) -> Iterator[None]:
        node = self.node
        volumes = node.fixedVolume, node.movingVolume, node.warpedVolume, node.jacobianVolume, node.uncertaintyVolume
        return display.showPair(*volumes, node.outputTransform, node.initialTransform, fit)

    def _channels(self) -> list[tuple[Any, Any]]:
        nodes = list(self.node.channels)
        return [pair for pair in zip(nodes[::2], nodes[1::2], strict=False) if any(pair)]


class SequenceMode(Mode):
    rows: ClassVar[tuple[str, ...]] = (
        *("sequenceSelector", "fixedFrameSpinBox", "steerSection", "outsideLineEdit"),
        *("transformSequenceSelector", "warpedSequenceSelector"),
    )
    outputs: ClassVar = {"transforms": "transformSequence", "warped": "warpedSequence"}
    taskClass = SequenceTask

    def missingInput(self) -> str:
        return "" if self.node.inputSequence else _("Choose the sequence.")

    def makeTask(self, **settings: Any) -> Task:
        node, outputs = self.node, self._panel.nodesIn(self.outputs)
        return self.taskClass(
            node.inputSequence, node.fixedFrame, outputs=outputs, **self._maskAndOutside(), **settings
        )

    def showInViews(self, fit: bool) -> None:
        display.showSequence(self.node.inputSequence, self.node.transformSequence, self.node.warpedSequence, fit)


class StabilizeMode(SequenceMode):
    rows = (*SequenceMode.rows, "motionSelector")
    outputs: ClassVar = {**SequenceMode.outputs, "motion": "motionTable"}
    taskClass = StabilizeTask

    def defaults(self, preset: str | None) -> Mapping[str, Any]:
        return stabilizingDefaults(preset)


class TemplateMode(Mode):
    rows = ("templateInputsSelector", "roundsSpinBox", "templateSelector")
    outputs: ClassVar = {"template": "templateVolume"}

    def missingInput(self) -> str:
        return "" if len(self._volumes()) >= 2 else _("Choose two volumes or more.")

    def makeTask(self, **settings: Any) -> Task:
        volumes, output = self._volumes(), self.node.templateVolume
        if output is not None and output.GetClassName() != templateClass(volumes):
            output = None  # a grey node cannot take a colour average, nor the reverse
        return TemplateTask(volumes, output=output, rounds=self.node.rounds, **settings)

    def takeResult(self, result: Any) -> None:
        super().takeResult(result)
        show_in_standard_views(result.template)

    def showInViews(self, fit: bool) -> None:
        display.showTemplate(self._volumes(), self.node.templateVolume, transformsOf(self.node.templateVolume), fit)

    def _volumes(self) -> list[Any]:
        return list(filter(None, self.node.templateInputs))


def both(fixed: Any, moving: Any) -> tuple[Any, Any] | None:
    """The pair, if both are chosen."""
    return (fixed, moving) if fixed and moving else None


def outside(node: Any) -> dict[str, Any]:
    """The argument for the outside value, if the parameter node holds one."""
    try:
        return {"outside": float(node.outside)} if node.outside.strip() else {}
    except ValueError:
        raise InputError(f'the outside value must be a number such as -1000, or empty, not "{node.outside}"') from None
