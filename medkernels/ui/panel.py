"""The behaviour that the three panels share."""

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget
from slicer.util import VTKObservationMixin

from medkernels.mrml.nodes import was_made_as_output
from medkernels.mrml.records import Record
from medkernels.mrml.task import Call, Task
from medkernels.ui import drawing, packages, rehearsal, requirements
from medkernels.ui.connectors import Choice
from medkernels.ui.first_use import DeviceLine
from medkernels.ui.options import OptionsForm
from medkernels.ui.overlays import remove_orphans
from medkernels.ui.results import ResultFields, Results
from medkernels.ui.runner import Runner
from medkernels.ui.status import StatusLine
from medkernels.ui.views import Layout

FORMAT_VERSION = 1
"""Stored in each parameter node. Fields may be added freely; raise it when a stored field changes its meaning."""
# Opening the views takes about this long, so it is not worth it for a run that is more than half done by then.
WATCH_AFTER_MS = 250

_panels: "weakref.WeakSet[Panel]" = weakref.WeakSet()


class Panel(ScriptedLoadableModuleWidget, VTKObservationMixin):
    """Loads `UI/<Module>.ui`, ties it to the parameter node, and runs Apply in the background.

    A module sets the class attributes and supplies the methods down to `onProgress`.
    """

    logicClass: Any
    views: Layout
    outputsOf: ClassVar[Mapping[str, tuple[str, ...]]]
    """For fields of the parameter node that say what is worked on, the fields of the outputs made from it."""
    isWatched = False
    """Whether the views have something to show while Apply runs."""

    def setupControls(self) -> dict[str, Any]:
        """Connect the module's own widgets. Returns the connectors that the .ui file cannot name, with "options"."""
        raise NotImplementedError

    def updateControls(self) -> None:
        """Make the module's own widgets follow the parameter node."""

    def chooseInputs(self) -> None:
        """Fill empty input selectors with the likeliest nodes."""

    def missingInput(self) -> str:
        """What the user must do before Apply can work, if anything."""
        raise NotImplementedError

    def makeTask(self) -> Task:
        """What Apply does."""
        raise NotImplementedError

    def takeResult(self, result: Any) -> None:
        """Put a finished task's nodes in the parameter node."""
        raise NotImplementedError

    def resultFields(self) -> ResultFields:
        """Where the parameter node holds them."""
        raise NotImplementedError

    def describe(self, record: Record) -> str:
        """A result's report, in a few lines."""
        raise NotImplementedError

    def useExample(self, example: Any) -> None:
        """Choose the example's nodes as the inputs."""
        raise NotImplementedError

    def showInViews(self, fit: bool) -> Iterator[None] | None:
        """Fill `views` from the parameter node. If that takes long, it is a generator of short steps."""
        raise NotImplementedError

    def onProgress(self, fraction: float, message: str) -> None:
        """Called many times a second during a task."""
        self.status.show_progress(fraction, message)

    def setup(self) -> None:
        super().setup()
        self.form = slicer.util.loadUI(self.resourcePath(f"UI/{self.moduleName}.ui"))
        self.layout.addWidget(self.form)
        self.ui = ui = slicer.util.childWidgetVariables(self.form)
        self.form.setMRMLScene(slicer.mrmlScene)
        for selector in self.form.findChildren(slicer.qMRMLNodeComboBox):
            selector.setMRMLScene(slicer.mrmlScene)
        self.logic = self.logicClass()
        self.runner = Runner()
        _panels.add(self)
        self.status = StatusLine(ui.statusLabel, ui.statusIconLabel, ui.progressBar)
        self.deviceLine = DeviceLine(ui.deviceLabel, ui.installButton, self._rehearse)
        self.results = Results(self.status, ui.statusRow, self.describe)
        self.parameterNode: Any = None
        self.isWorthWatching = False
        """Whether the task in hand has run for long enough that its progress is drawn in the views."""
        self._guiTags: list[int] = []
        self._seen: dict[str, Any] = {}
        self._shown: dict[str, Any] = {}
        self._deviceChoice = ""
        self._mayRehearse = False
        devices = {"auto": _("GPU if there is one"), "cuda": _("GPU (CUDA)"), "cpu": _("CPU")}
        self.connectors = {**self.setupControls(), "device": Choice(ui.deviceComboBox, devices)}
        self.optionsForm: OptionsForm = self.connectors["options"]

        ui.applyButton.connect("clicked()", self.apply)
        ui.cancelButton.connect("clicked()", self._onCancelClicked)
        self.results.button.connect("clicked()", self.keepResult)
        ui.exampleButton.connect("clicked()", self.loadExample)
        ui.resetOptionsButton.connect("clicked()", self.optionsForm.reset)
        ui.installButton.connect("clicked()", lambda: self.whenInstalled(lambda: None, insist=True))
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartCloseEvent, self.onSceneClosing)
        self.addObserver(scene, scene.NodeAboutToBeRemovedEvent, self._onNodeRemoving)
        # Selectors lose their nodes while a scene loads or closes, and must not write that to the parameter node.
        self.addObserver(scene, scene.StartBatchProcessEvent, self._disconnectParameterNode)
        self.addObserver(scene, scene.EndBatchProcessEvent, self._connectParameterNode)
        self._connectParameterNode()

    def cleanup(self) -> None:
        self._mayRehearse = False
        rehearsal.stop()
        self.runner.close()
        self.deviceLine.runner.close()
        self._disconnectParameterNode()
        self.removeObservers()

    def enter(self) -> None:
        self._mayRehearse = True
        if self.parameterNode is not None and self.runner.task is None:
            self.chooseInputs()
            # Segments may have been added or renamed in another module.
            self.parameterNode.Modified()
            self._lookForDevice()

    def onReload(self) -> None:
        # Slicer itself reloads only the entry file.
        for name in [name for name in sys.modules if name.partition(".")[0] == f"{self.moduleName}Lib"]:
            del sys.modules[name]
        super().onReload()

    def apply(self) -> None:
        """Run the module's task in the background, and show its result."""
        self.whenInstalled(lambda: self.start(self.makeTask, self.showResult, watched=self.isWatched))

    def cancel(self, reason: str = "") -> None:
        """Stop what is running. Earlier outputs stay as they were."""
        self.deviceLine.when_known(None)
        if self.runner.task is not None:
            self.runner.cancel()
            self.status.show(reason or _("Cancelled."), "warning" if reason else "")
            self.onTaskEnded()

    def keepResult(self) -> None:
        """Keep the outputs to compare with: they are renamed after their settings, and Apply makes new ones."""
        if self.results.button.enabled:
            record = self.results.record
            label = self.optionsForm.summary(record.settings) if record else _("kept")
            self.results.keep(self.parameterNode, self.resultFields(), label)

    def canKeepResult(self) -> bool:
        """Whether nothing is still writing the outputs."""
        return self.runner.task is None

    def loadExample(self) -> None:
        """Generate the example in the background, and choose it as the input."""
        self.start(self.logic.exampleClass, self._showExample)

    def start(self, makeTask: Callable[[], Task], onDone: Callable[[Any], Any], *, watched: bool = False) -> None:
        """Run a task behind the progress bar, with the module's views if `watched`. Errors end up under Apply."""
        self.isWorthWatching = False
        try:
            packages.require_no_restart()
            task = makeTask()
        except Exception as error:
            self.status.show_error(error)
            return
        if not isinstance(task, self.logic.exampleClass):
            rehearsal.stop()
            self._mayRehearse = False  # the task itself compiles what this user needs
        self.runner.start(task, onDone, self.status.show_error, self.onProgress, self.onTaskEnded)
        self.status.begin()
        self.update()
        if watched:
            steps = iter(()) if self.views.is_shown and self._shown == self._seenIds() else self.showViews()
            openViews = functools.partial(self._openViews, weakref.ref(task), steps)
            qt.QTimer.singleShot(WATCH_AFTER_MS, lambda: self.runner.fraction < 0.5 and openViews())

    def onTaskEnded(self) -> None:
        """Called after a task has succeeded, failed or been cancelled."""
        self.update()

    def onSceneClosing(self, *unused: Any) -> None:
        """Let go of everything in the scene."""
        self.cancel()
        self.status.show("")
        self.views.leave()

    def whenInstalled(self, action: Callable[[], None], *, insist: bool = False) -> None:
        """Call `action` once the packages that it needs are there, asking the user first if they are not."""

        def afterInstalling(result: None) -> None:
            self.status.show(_("The packages are installed."))
            self._lookForDevice()
            self.deviceLine.when_known(action)

        def decide() -> None:
            missing = self.deviceLine.needed(insist=insist)
            if missing and self.deviceLine.ask(missing):
                self.start(lambda: Call(lambda progress: packages.install(missing, progress)), afterInstalling)
            elif requirements.missing_for_cpu():
                self.status.show(_("Nothing was installed. Press Install when you want to use this module."), "warning")
            else:
                action()

        self.deviceLine.when_known(decide)

    def update(self, *unused: Any) -> None:
        """Make the widgets follow the parameter node and the task in hand."""
        if self.parameterNode is None:
            return
        self._forgetOutputsOfOtherInputs()
        ui, busy, missing = self.ui, self.runner.task is not None, self.missingInput()
        for widget in (ui.inputsSection, ui.advancedSection, ui.exampleButton, ui.installButton):
            widget.enabled = not busy
        ui.applyButton.enabled = not busy and not missing
        ui.applyButton.toolTip = missing or _("Run in the background.")
        ui.progressRow.visible = busy
        if self.parameterNode.device != self._deviceChoice:
            self._lookForDevice()
        self.updateControls()
        if not busy:
            self._followResult()
        self.results.offer(self.canKeepResult())

    def showViews(self, fit: bool = True) -> Iterator[None]:
        """Switch to the module's layout and fill it, in short steps."""
        if slicer.app.layoutManager() is not None:
            yield from self.views.show()
            yield from self.showInViews(fit) or ()
            self._shown = self._seenIds()

    def showAgain(self) -> None:
        """If the module's layout is up, fill it again once the present event has been dealt with."""

        def show() -> None:
            if self.views.is_shown and self.parameterNode is not None and self.runner.task is None:
                with drawing.held():
                    list(self.showInViews(fit=False) or ())

        qt.QTimer.singleShot(0, show)

    def nodesIn(self, fields: Mapping[str, str]) -> dict[str, Any]:
        """For a mapping from outputs to fields of the parameter node, the node chosen for each output."""
        return {name: self.parameterNode.getValue(field) for name, field in fields.items()}

    def keepNodes(self, fields: Mapping[str, str], result: Any) -> None:
        """The reverse of `nodesIn`."""
        for name, field in fields.items():
            self.parameterNode.setValue(field, getattr(result, name))

    def showResult(self, result: Any) -> Iterator[None]:
        """Keep, report and show what a task gave."""
        with slicer.util.NodeModify(self.parameterNode):
            self.takeResult(result)
        self._followResult()
        yield
        yield from self.showViews()

    def _showExample(self, example: Any) -> Iterator[None]:
        with slicer.util.NodeModify(self.parameterNode):
            self.useExample(example)
        self.status.show(_("The example is loaded. Press Apply."))
        yield
        yield from self.showViews()

    def _onCancelClicked(self) -> None:
        # Once the outputs are being written, stopping would leave them half new.
        if not self.runner.is_writing:
            self.cancel()

    def _openViews(self, task: weakref.ref[Task], steps: Iterator[None]) -> None:
        if self.runner.task is None or self.runner.task is not task() or self.runner.is_writing:
            return
        with drawing.held():
            self.isWorthWatching = next(steps, "done") is not None
        if not self.isWorthWatching:
            qt.QTimer.singleShot(0, functools.partial(self._openViews, task, steps))

    def _followResult(self) -> None:
        self.results.follow(self.parameterNode.getValue(self.resultFields().usual[0]), self.moduleName)

    def _seenIds(self) -> dict[str, Any]:
        return {field: value.GetID() if hasattr(value, "GetID") else value for field, value in self._seen.items()}

    def _forgetOutputsOfOtherInputs(self) -> None:
        """A node that was named after one input is not overwritten by the next one's result. The user's own is."""
        fields = {*self.outputsOf, *itertools.chain(*self.outputsOf.values())}
        before = self._seen
        now = self._seen = {field: self.parameterNode.getValue(field) for field in fields}
        changed = {field for field in before if before[field] != now[field]}
        for output in itertools.chain(*(self.outputsOf.get(field, ()) for field in changed)):
            if output not in changed and was_made_as_output(now[output]):
                self.parameterNode.setValue(output, None)

    def _rehearse(self) -> None:
        machine = self.deviceLine.machine
        isBusy = any(panel.runner.task is not None for panel in _panels)  # such as a live mosaic
        if self._mayRehearse and machine is not None and not machine.missing_for_cpu and not isBusy:
            rehearsal.start(self.moduleName, self._deviceChoice, self.deviceLine.show_compiling)

    def _lookForDevice(self) -> None:
        self._deviceChoice = self.parameterNode.device
        self.deviceLine.look(self._deviceChoice)

    def _connectParameterNode(self, *unused: Any) -> None:
        self._disconnectParameterNode()
        node = self.parameterNode = self.logic.getParameterNode()
        self._guiTags = [node.connectGui(self.form), node.connectParametersToGui(self.connectors)]
        self.addObserver(node.parameterNode, vtk.vtkCommand.ModifiedEvent, self.update)
        self.update()
        if node.formatVersion > FORMAT_VERSION:
            later = _("A later MedKernels saved this scene. Check the settings before you apply.")
            self.status.show("\n".join(filter(None, [later, self.status.text.replace(later, "").strip()])), "warning")

    def _disconnectParameterNode(self, *unused: Any) -> None:
        if (node := self.parameterNode) is not None:
            for tag in self._guiTags:
                node.disconnectGui(tag)
            self.removeObserver(node.parameterNode, vtk.vtkCommand.ModifiedEvent, self.update)
            self.parameterNode, self._seen = None, {}

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _onNodeRemoving(self, scene: Any, event: str, node: Any) -> None:
        if self.runner.task is not None and node in self.runner.task.nodes:
            self.cancel(_('Stopped, because "{name}" was deleted.').format(name=node.GetName()))
        if node.IsA("vtkMRMLVolumeNode") and not scene.IsClosing():
            qt.QTimer.singleShot(0, remove_orphans)
