"""Slicer runs this file for the panels' benchmark, as `timing.py JOB DEVICE FOLDER`."""

import itertools
import json
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import qt
import slicer

PRESSES = 7
LIVE_SECONDS, LIVE_RATE = 10, 25


def report(what, value, unit):
    print("ROW", json.dumps([what, float(value), unit]), flush=True)


def watch(action, is_over, linger=0.5):
    """Run the event loop from `action` until `is_over`, and a little longer for the redraw.

    Returns the seconds until it was over, and the longest that a timer was kept waiting, in milliseconds.
    """
    loop, timer, ticks, ends = qt.QEventLoop(), qt.QTimer(), [time.perf_counter()], []

    def tick():
        ticks.append(time.perf_counter())
        if not ends and is_over():
            ends.append(ticks[-1])
        if ends and ticks[-1] > ends[0] + linger:
            loop.quit()

    action()
    timer.timeout.connect(tick)
    timer.start(2)
    loop.exec_()
    timer.stop()
    return ends[0] - ticks[0], 1000 * np.diff(ticks).max()


def pause(seconds):
    watch(lambda: None, lambda: True, seconds)


def time_apply(panel):
    def is_idle():
        return panel.runner.is_idle

    report("longest stall, first run", watch(panel.ui.applyButton.click, is_idle)[1], "ms")
    alone, computing, whole, stalls, cancels = [], [], [], [], []
    for press in range(PRESSES):
        task, start = panel.makeTask(), time.perf_counter()
        task.work(lambda fraction, message: None)
        alone.append(time.perf_counter() - start)
        seconds, stall = watch(panel.ui.applyButton.click, lambda: panel.runner.is_writing or is_idle(), 0)
        rest, later_stall = watch(lambda: None, is_idle)
        computing.append(seconds), whole.append(seconds + rest), stalls.append(max(stall, later_stall))
        panel.ui.applyButton.click()
        pause(alone[-1] * press / PRESSES)
        cancels.append(watch(panel.ui.cancelButton.click, is_idle)[0])
    report("the work alone", np.median(alone), "s")
    report("in the background, over that", np.median(np.divide(computing, alone)), "times")
    report("until all is shown, over that", np.median(np.divide(whole, alone)), "times")
    report("longest stall, later runs", max(stalls), "ms")
    report("longest from Cancel until the work has stopped", max(cancels), "s")


def time_live(panel, folder):
    from medkernels.io import read_frames

    frames = list(read_frames(folder))
    video = itertools.cycle(frames + frames[::-1])
    camera = slicer.util.addVolumeFromArray(next(video)[None], nodeClassName="vtkMRMLVectorVolumeNode")
    panel.logic.process(folder, device=panel.parameterNode.device)  # compiles
    panel.parameterNode.source, panel.parameterNode.liveVolume = "live", camera
    timer, end = qt.QTimer(), time.perf_counter() + LIVE_SECONDS
    timer.timeout.connect(lambda: slicer.util.updateVolumeFromArray(camera, next(video)[None]))
    timer.start(1000 // LIVE_RATE)
    stall = watch(panel.ui.startButton.click, lambda: time.perf_counter() > end, 0)[1]
    report(f"rate, of {LIVE_RATE} offered", panel.live.feed.framesPerSecond(), "frames/s")
    timer.stop()
    report("longest stall", max(stall, watch(panel.ui.pauseButton.click, lambda: panel.runner.is_idle)[1]), "ms")


def main(job, device, folder):
    slicer.util.mainWindow().resize(1500, 950)
    for name in {"UncertaintyNC": ["image"], "NonRigidMIReg": ["fixed", "moving"]}.get(job, []):
        slicer.util.loadVolume(str(folder / f"{name}.nrrd"))
    module = "FetoMosaic" if job == "live" else job
    slicer.util.selectModule(module)
    panel = slicer.util.getModuleWidget(module)
    panel.logic.installPackages()
    panel.parameterNode.device = device
    if job == "FetoMosaic":
        panel.parameterNode.source, panel.parameterNode.folderPath = "folder", str(folder / "frames")
    pause(2)
    if job == "live":
        time_live(panel, folder / "frames")
    else:
        time_apply(panel)
    assert panel.status.kind != "error", panel.ui.statusLabel.text


try:
    main(*sys.argv[1:3], Path(sys.argv[3]))
except Exception:
    traceback.print_exc()
    slicer.util.exit(1)
else:
    print("CHECK PASSED")
    slicer.util.exit(0)
