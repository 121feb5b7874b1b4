"""What the three self-tests share: driving the real panel, and the checks that every panel must pass."""

import logging
import sys
import tempfile
import time
import traceback
import unittest
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleTest

from medkernels.ui import rehearsal

# A first run compiles, which takes minutes on a slow machine.
PATIENCE_SECONDS = 900
CANCEL_SECONDS = 1.0
DRAWING_SECONDS = 1.0


class _Faults(logging.Handler):
    """Collects logged errors, and the exceptions that Qt slots and VTK observers would only print."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.found: list[str] = []
        self._hook = sys.excepthook
        sys.excepthook = self._on_exception
        logging.getLogger().addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.found.append(self.format(record))

    def stop(self) -> None:
        sys.excepthook = self._hook
        logging.getLogger().removeHandler(self)

    def _on_exception(self, *exception: Any) -> None:
        self.found.append("".join(traceback.format_exception(*exception)))
        self._hook(*exception)


class PanelTest(ScriptedLoadableModuleTest):
    """A module's test class is named <Module>Test, and supplies all that comes before `setUp`."""

    outputView: tuple[str, str]
    """The view and the layer that show the main output."""

    def chooseInputs(self) -> None:
        """Generate small inputs, and choose them in the panel's own widgets."""
        raise NotImplementedError

    def chooseSettingsThatWarn(self) -> None:
        """After `chooseInputs`, change the settings so that the run warns."""
        raise NotImplementedError

    def inputNode(self) -> Any:
        """The main input that the panel has now."""
        raise NotImplementedError

    def outputNode(self) -> Any:
        """The main output volume that the panel has now."""
        raise NotImplementedError

    def setUp(self) -> None:
        slicer.mrmlScene.Clear()
        self.moduleName = type(self).__name__.removesuffix("Test")
        self.hasWindow = slicer.app.layoutManager() is not None
        self._faults = _Faults()
        self.addCleanup(self._faults.stop)
        if self.hasWindow:
            slicer.util.selectModule(self.moduleName)
        self._takePanel()
        self.logic.installPackages()
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.addCleanup(self._folder.cleanup)
        self.folder = Path(self._folder.name)

    def tearDown(self) -> None:
        self.waitUntilIdle()
        self.doCleanups()
        self.assertEqual(self._faults.found, [], "a slot or an observer failed")

    def runTest(self) -> None:
        skipped = []
        for name in self.moduleTestNames:
            self.delayDisplay(name.removeprefix("test_"))
            try:
                self.setUp()
                getattr(self, name)()
                self.tearDown()
            except unittest.SkipTest as reason:
                skipped.append(f"{name} ({reason})")
            finally:
                self.doCleanups()
        passed = f"{len(self.moduleTestNames) - len(skipped)} tests passed"
        self.delayDisplay(f"{passed}. Skipped: {', '.join(skipped)}" if skipped else f"All {passed}")

    def needWindow(self) -> None:
        if not self.hasWindow:
            self.skipTest("there is no main window")

    def waitUntil(self, condition: Callable[[], Any]) -> None:
        """Run the real event loop, as when the user waits."""
        deadline, loop, timer = time.perf_counter() + PATIENCE_SECONDS, qt.QEventLoop(), qt.QTimer()
        timer.timeout.connect(lambda: (condition() or time.perf_counter() > deadline) and loop.quit())
        timer.start(5)
        loop.exec_()
        timer.stop()
        self.assertLess(time.perf_counter(), deadline, f"still waiting, and the panel says: {self.ui.statusLabel.text}")

    def waitUntilIdle(self) -> None:
        self.waitUntil(lambda: self.panel.runner.is_idle and self.panel.deviceLine.runner.is_idle)

    def press(self, button: Any, *, idleFirst: bool = True) -> None:
        """Click, wait for all that follows, and fail if the panel reports an error."""
        if idleFirst:
            self.waitUntilIdle()
        self.assertTrue(button.enabled, button.toolTip)
        button.click()
        self.waitUntilIdle()
        self.assertNotEqual(self.panel.status.kind, "error", self.ui.statusLabel.text)

    def beginApply(self) -> None:
        """Click Apply, and return while its work is under way."""
        self.waitUntilIdle()
        self.ui.applyButton.click()
        self.assertIsNotNone(self.panel.runner.task, self.ui.statusLabel.text)
        self.assertFalse(self.ui.applyButton.enabled)
        time.sleep(0.02)

    def assertShown(self, view: str, node: Any, layer: str = "Background") -> None:
        """Check that a view of the module's layout shows the voxels of `node`."""
        if self.hasWindow:
            self.assertTrue(self.panel.views.is_shown)
            shown = getattr(self.panel.views.logic(view), f"Get{layer}Layer")().GetVolumeNode()
            self.assertIs(shown and shown.GetImageData(), node.GetImageData())

    def test_applyIsDisabledAndSaysWhatIsMissing(self) -> None:
        self.assertFalse(self.ui.applyButton.enabled)
        self.assertIn("Choose", self.ui.applyButton.toolTip)

    def test_theDeviceIsNamed(self) -> None:
        from medkernels.device import select_device

        self.waitUntilIdle()
        self.assertIn(select_device("auto").name, self.ui.deviceLabel.text)

    def test_openingThePanelReadiesTheKernels(self) -> None:
        self.needWindow()
        self.panel.enter()
        self.waitUntilIdle()
        self.waitUntil(rehearsal.is_idle)
        self.assertIsNone(rehearsal.outcomes[self.moduleName, "auto"])
        self.assertNotIn("Compiling", self.ui.deviceLabel.text)

    def test_theResultReachesTheScreen(self) -> None:
        self.needWindow()
        self.chooseInputs()
        self.press(self.ui.applyButton)
        view = self._drawnView()
        self.assertTrue(view.isVisible())
        picture = view.grab().toImage()
        across = {picture.pixel(x, picture.height() // 2) for x in range(picture.width())}
        self.assertGreater(len(across), 1, "the view is blank")

    def test_viewsThatWereLeftHalfOpenStillAppear(self) -> None:
        self.needWindow()
        self.panel.views.leave()
        next(step for step in self.panel.views.show() if self.panel.views.is_shown)
        self.assertTrue(self._drawnView().isVisible())

    def test_cancelKeepsTheEarlierOutput(self) -> None:
        self.chooseInputs()
        self.press(self.ui.applyButton)
        image = self.outputNode().GetImageData()
        voxels = slicer.util.arrayFromVolume(self.outputNode()).copy()
        self.beginApply()
        task, started = weakref.ref(self.panel.runner.task), time.perf_counter()
        self.ui.cancelButton.click()
        self.assertLess(time.perf_counter() - started, CANCEL_SECONDS)
        self.assertTrue(self.ui.applyButton.enabled)
        self.waitUntilIdle()
        self.assertIsNone(task(), "the cancelled run still holds its memory")
        self.assertIs(self.outputNode().GetImageData(), image)
        np.testing.assert_array_equal(slicer.util.arrayFromVolume(self.outputNode()), voxels)

    def test_deletingTheInputStopsTheRun(self) -> None:
        self.chooseInputs()
        self.beginApply()
        slicer.mrmlScene.RemoveNode(self.inputNode())
        self.waitUntilIdle()
        self.assertIn("deleted", self.ui.statusLabel.text)
        self.assertIsNone(self.outputNode())

    def test_closingTheSceneStopsTheRun(self) -> None:
        self.chooseInputs()
        self.beginApply()
        slicer.mrmlScene.Clear()
        self.waitUntilIdle()
        self.assertEqual(slicer.util.getNodesByClass("vtkMRMLVolumeNode"), [])
        self.assertFalse(self.ui.applyButton.enabled)
        self.chooseInputs()
        self.press(self.ui.applyButton)
        self.assertIsNotNone(self.outputNode())

    def test_reloadingStopsTheRun(self) -> None:
        self.chooseInputs()
        self.beginApply()
        runner = self.panel.runner
        slicer.util.reloadScriptedModule(self.moduleName)
        self._takePanel()
        self.waitUntil(lambda: runner.is_idle)
        self.assertIsNone(self.outputNode())
        self.press(self.ui.applyButton)
        self.assertIsNotNone(self.outputNode())

    def test_settingsAndOutputsSurviveSavingTheScene(self) -> None:
        self.chooseInputs()
        self.ui.deviceComboBox.currentIndex = 2
        self.press(self.ui.applyButton)
        options, names = self.panel.optionsForm.options, (self.inputNode().GetName(), self.outputNode().GetName())
        voxels = slicer.util.arrayFromVolume(self.outputNode()).copy()
        self.assertNotEqual(options, {})
        self.saveAndReopen()
        self.assertEqual(self.panel.optionsForm.options, options)
        self.assertEqual(self.ui.deviceComboBox.currentIndex, 2)
        self.assertShown(self.outputView[0], self.outputNode(), self.outputView[1])
        self.assertEqual((self.inputNode().GetName(), self.outputNode().GetName()), names)
        np.testing.assert_array_equal(slicer.util.arrayFromVolume(self.outputNode()), voxels)

    def test_theReportAndItsWarningsSurviveSavingTheScene(self) -> None:
        self.chooseInputs()
        self.chooseSettingsThatWarn()
        self.press(self.ui.applyButton)
        report, record = self.ui.statusLabel.text, self.logic.recordOf(self.outputNode())
        self.assertEqual(self.panel.status.kind, "warning", report)
        self.assertLessEqual(self.panel.optionsForm.options.items(), record["settings"].items())
        self.saveAndReopen()
        self.assertEqual((self.ui.statusLabel.text, self.panel.status.kind), (report, "warning"))
        self.assertEqual(self.logic.recordOf(self.outputNode()), record)

    def test_oneClickKeepsAResultFromTheNextApply(self) -> None:
        self.chooseInputs()
        self.assertFalse(self.panel.results.button.enabled)
        self.press(self.ui.applyButton)
        first, name, report = self.outputNode(), self.outputNode().GetName(), self.ui.statusLabel.text
        image = first.GetImageData()
        self.assertIn(name, self.panel.results.label.text)
        self.press(self.panel.results.button)
        self.chooseSettingsThatWarn()
        self.press(self.ui.applyButton)
        self.assertIs(first.GetImageData(), image)
        self.assertEqual(self.outputNode().GetName(), name)
        self.assertIn(
            next(iter(self.panel.optionsForm.summary(self.logic.recordOf(first)["settings"]).split())), first.GetName()
        )
        self.assertNotEqual(self.ui.statusLabel.text, report)
        self.panel.parameterNode.setValue(self.panel.resultFields().usual[0], first)
        self.assertEqual(self.ui.statusLabel.text, report)

    def test_noHelperTakesTheNameOfAnotherNode(self) -> None:
        self.chooseInputs()
        self.press(self.ui.applyButton)
        names = [node.GetName() for node in slicer.util.getNodesByClass("vtkMRMLVolumeNode")]
        self.assertEqual(len(names), len(set(names)), names)
        self.assertIs(slicer.util.getNode(self.outputNode().GetName()), self.outputNode())

    def test_numbaKeepsOutOfTheLog(self) -> None:
        self.assertFalse(logging.getLogger("numba.core.ssa").isEnabledFor(logging.DEBUG))

    def test_settingsOfAnotherReleaseAreSkipped(self) -> None:
        self.chooseInputs()
        node = self.panel.parameterNode
        node.options = '{"no_such_option": 3, "preset": "no such preset", "order": 9}'
        self.assertEqual(self.panel.optionsForm.options, {})
        self.press(self.ui.applyButton)
        self.assertIsNotNone(self.outputNode())

    def saveAndReopen(self) -> None:
        """Through a .mrb file, with the scene closed in between."""
        path = str(self.folder / "scene.mrb")
        self.assertTrue(slicer.util.saveScene(path))
        slicer.mrmlScene.Clear()
        self.assertIsNone(self.inputNode())
        slicer.util.loadScene(path)
        if self.hasWindow:
            # What was saved must be fit to draw before the panel has made its helper nodes again.
            slicer.util.forceRenderAllViews()
        self.waitUntilRestored()

    def waitUntilRestored(self) -> None:
        """After a scene loads, the module and then its panel each wait for a turn of the event loop."""
        for _turn in range(3):
            self.waitUntilIdle()

    def _drawnView(self) -> Any:
        drawn = time.perf_counter() + DRAWING_SECONDS
        self.waitUntil(lambda: time.perf_counter() > drawn)
        return slicer.app.layoutManager().viewWidget(self.panel.views.view(self.outputView[0])).sliceView()

    def _takePanel(self) -> None:
        self.panel = slicer.util.getModuleWidget(self.moduleName)
        self.ui, self.logic = self.panel.ui, self.panel.logic
