"""Slicer runs this file, with the name of one of its checks and then that check's arguments."""

import importlib
import re
import runpy
import sys
import traceback
import unittest
from pathlib import Path
from unittest import mock

import slicer


def selftest(name):
    """Run a module's self-test."""
    assert hasattr(slicer.modules, name.lower()), f"Slicer did not load {name}"
    module = importlib.import_module(name)
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(getattr(module, f"{name}Test"))
    result = unittest.TextTestRunner(stream=sys.stdout, verbosity=2).run(suite)
    assert result.wasSuccessful(), f"the self-test of {name} failed"
    assert result.testsRun > len(result.skipped), f"the self-test of {name} ran nothing"
    if package := sys.modules.get("medkernels"):
        print(f"medkernels is in {Path(package.__file__).resolve().parent}")


def page(path):
    """Run a page's Python blocks in order, starting from the names that the console has imported."""
    blocks = re.findall(r"^```python\n(.*?)^```", Path(path).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks, f"{path} has no Python block"
    names = {}
    exec("import ctk, qt, slicer, vtk; from slicer.util import *", names)
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{path}, block {number}", "exec"), names)


def driver(name):
    """A module's self-test, set up to drive its panel."""
    test = getattr(importlib.import_module(name), f"{name}Test")()
    test.setUp()
    return test


def interruptions(name):
    """Cancel, close the scene, reload and quit, each while the device is sure to be at work."""
    test = driver(name)

    def begin():
        def endless():
            def work(progress):
                while True:
                    again = task.on_main(make_task)
                    again.on_main = task.on_main
                    rounds.append(again.work(progress))

            task = make_task()
            task.work = work
            return task

        test.chooseInputs()
        test.waitUntilIdle()
        rounds, make_task = [], test.panel.makeTask
        with mock.patch.object(test.panel, "makeTask", endless):
            test.ui.applyButton.click()
        test.waitUntil(lambda: len(rounds) >= 2 or test.panel.runner.is_idle)
        assert not test.panel.runner.is_idle, test.ui.statusLabel.text
        return test.panel.runner

    for stop in test.ui.cancelButton.click, slicer.mrmlScene.Clear, lambda: slicer.util.reloadScriptedModule(name):
        runner = begin()
        stop()
        test.waitUntil(lambda runner=runner: runner.is_idle)
        test.setUp()
        test.chooseInputs()
        test.press(test.ui.applyButton)
        assert test.outputNode().GetImageData() is not None
    print("interrupted on", test.logic.recordOf(test.outputNode())["device"])
    begin()


def stream(port, picture):
    """Mosaic what an OpenIGTLink server sends as "Scope", until it sends "End"."""
    if not hasattr(slicer, "vtkMRMLIGTLConnectorNode"):
        raise unittest.SkipTest("Slicer lacks the SlicerOpenIGTLink extension")
    test, scene = driver("FetoMosaic"), slicer.mrmlScene
    test.chooseInputs()
    test.press(test.ui.applyButton)  # compiles
    connector = scene.AddNewNodeByClass("vtkMRMLIGTLConnectorNode")
    connector.SetTypeClient("127.0.0.1", int(port))
    connector.Start()
    test.waitUntil(lambda: scene.GetFirstNodeByName("Scope"))
    test.panel.parameterNode.source, test.panel.parameterNode.liveVolume = "live", scene.GetFirstNodeByName("Scope")
    test.ui.startButton.click()
    test.waitUntil(lambda: scene.GetFirstNodeByName("End") or test.panel.runner.is_idle)
    test.press(test.ui.pauseButton, idleFirst=False)
    connector.Stop()
    test.panel.export(picture)
    test.tearDown()


def reopen(name, path):
    """A scene that an earlier release saved shows its result, and applies again into the same node."""
    test = driver(name)
    slicer.util.loadScene(path)
    test.waitUntilRestored()
    output, options = test.outputNode(), test.panel.optionsForm.options
    before = slicer.util.arrayFromVolume(output).astype(float)
    assert options and "saved without its report" in test.ui.statusLabel.text, test.ui.statusLabel.text
    test.assertShown(test.outputView[0], output, test.outputView[1])
    test.press(test.ui.applyButton)
    assert test.outputNode() is output
    after = slicer.util.arrayFromVolume(output)
    assert all(
        abs(now - then) <= 1 for now, then in zip(after.shape, before.shape, strict=True)
    )  # a map's edge may move
    shared = tuple(slice(min(sides)) for sides in zip(after.shape, before.shape, strict=True))
    compared = (after[shared] == 0) == (before[shared] == 0)  # and so may the rim of what is painted
    assert compared.mean() > 0.95, compared.mean()
    difference = abs(after[shared] - before[shared])[compared].mean() / before.std()
    assert difference < 0.05, difference
    test.tearDown()


def timing(job, device, folder):
    """Time a panel for the benchmark. This folder is not on Slicer's path."""
    runpy.run_path(str(Path(sys.argv[0]).with_name("timing.py")))["main"](job, device, Path(folder))


def main(check, *arguments):
    try:
        globals()[check](*arguments)
    except unittest.SkipTest as reason:
        print(f"CHECK SKIPPED: {reason}")
        slicer.util.exit(0)
    except Exception:
        traceback.print_exc()
        slicer.util.exit(1)
    else:
        print("CHECK PASSED")
        slicer.util.exit(0)


main(*sys.argv[1:])
