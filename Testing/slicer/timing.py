"""The part of the panels' benchmark that runs inside Slicer."""

import itertools
import json
import time

import numpy as np
import qt
import slicer

from medkernels.ui import rehearsal

PRESSES = 5
LIVE_SECONDS, LIVE_RATES = 10, {"cpu": 25, "cuda": 60}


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

    def press():
        """The seconds of the work alone, those from Apply until all is shown, and the longest stall."""
        task, start = panel.makeTask(), time.perf_counter()
        task.work(lambda fraction, message: None)
        return time.perf_counter() - start, *watch(panel.ui.applyButton.click, is_idle)

    def cancel(after):
        panel.ui.applyButton.click()
        pause(after)
        return watch(panel.ui.cancelButton.click, is_idle)[0]

    report("longest stall, first run", watch(panel.ui.applyButton.click, is_idle)[1], "ms")
    alone, shown, stalls = np.transpose([press() for _ in range(PRESSES)])
    report("longest stall, later runs", stalls.max(), "ms")
    report("the work alone", np.median(alone), "s")
    report("Apply, until all is shown", np.median(shown), "s")
    report("Cancel, longest", max(map(cancel, np.linspace(0, alone.min(), PRESSES, endpoint=False))), "s")
    slicer.util.mainWindow().hide()
    alone, unseen, _ = np.transpose([press() for _ in range(PRESSES)])
    report("Apply with nothing drawn", np.median(unseen), "s")
    report("of that, beyond the work", np.median(unseen - alone), "s")


def time_correction(panel):
    """Drags of 8 mm in the After view, each added to those before, and then taken back."""

    def is_idle():
        return panel.correction.runner.is_idle and not panel.correction.watcher.is_due

    def until_drawn(action):
        """The seconds until the nodes were written and until the view had drawn them, and the longest stall."""
        image, times = warped.GetImageData(), {}

        def note(what):
            if warped.GetImageData() is not image:
                times.setdefault(what, time.perf_counter() - start)

        subjects = {"written": (warped, warped.ImageDataModifiedEvent), "drawn": (window, "EndEvent")}
        tags = [(of, of.AddObserver(event, lambda *_, what=what: note(what))) for what, (of, event) in subjects.items()]
        start = time.perf_counter()
        stall = watch(action, lambda: "drawn" in times or panel.status.kind == "error", 0)[1]
        for subject, tag in tags:
            subject.RemoveObserver(tag)
        watch(lambda: None, is_idle)
        return times["written"], times["drawn"], stall

    def drag(number):
        angle, (width, height, _) = 2 * np.pi * number / (1 + PRESSES), view.GetDimensions()
        step = np.array([np.cos(angle), np.sin(angle)])
        start = np.array([width, height]) / 2 + 0.15 * height * step
        end = start + 8 * height / view.GetFieldOfView()[1] * step[::-1]
        start, end = (point.astype(int).tolist() for point in (start, end))
        slicer.util.clickAndDrag(widget, "None", start, start, 1)
        return until_drawn(lambda: slicer.util.clickAndDrag(widget, "Left", start, end, 1))

    watch(panel.ui.applyButton.click, lambda: panel.runner.is_idle)
    view, warped = panel.views.view("After"), panel.parameterNode.warpedVolume
    widget = slicer.app.layoutManager().viewWidget(view)
    window = widget.sliceView().renderWindow()
    report("Correct, until ready", watch(panel.ui.correctButton.click, is_idle)[0], "s")
    written, drawn, stalls = np.transpose([drag(number) for number in range(1 + PRESSES)][1:])
    report("a correction, until written", np.median(written), "s")
    report("a correction, until drawn", np.median(drawn), "s")
    report("longest stall in a correction", stalls.max(), "ms")
    report("Undo, until drawn", np.median([until_drawn(panel.ui.undoButton.click)[1] for _ in range(PRESSES)]), "s")


def time_gradient(panel):
    def once():
        start = time.perf_counter()
        outputs["gradient"] = panel.logic.process(node.inputVolume, outputs=outputs, device=node.device).gradient
        return time.perf_counter() - start

    node, outputs = panel.parameterNode, {"gradient": None}
    report("gradient by process", np.median([once() for _ in range(1 + PRESSES)][1:]), "s")


def time_live(panel, folder):
    from medkernels.io import read_frames

    frames = list(read_frames(folder))
    video = itertools.cycle(frames + frames[::-1])
    camera = slicer.util.addVolumeFromArray(next(video)[None], nodeClassName="vtkMRMLVectorVolumeNode")
    panel.logic.process(folder, device=panel.parameterNode.device)  # compiles
    panel.parameterNode.source, panel.parameterNode.liveVolume = "live", camera
    timer, rate, sent = qt.QTimer(), LIVE_RATES[panel.parameterNode.device], 1

    def send():
        """All that are due, since a camera does not wait while the window is redrawn."""
        nonlocal sent
        while sent < min(time.perf_counter() - start, LIVE_SECONDS) * rate:
            slicer.util.updateVolumeFromArray(camera, next(video)[None])
            sent += 1

    timer.timeout.connect(send)
    timer.start(2)
    start = time.perf_counter()
    stall = watch(panel.ui.startButton.click, lambda: sent >= LIVE_SECONDS * rate, 0)[1]
    timer.stop()
    report(
        f"lag at the end, at {rate} a second",
        sent - len(panel.live.session.indexValues) - panel.live.feed.dropped,
        "frames",
    )
    report("longest stall", max(stall, watch(panel.ui.pauseButton.click, lambda: panel.runner.is_idle)[1]), "ms")
    report(f"tracked, of {sent} offered", len(panel.live.session.indexValues), "frames")


def main(job, device, folder):
    slicer.util.mainWindow().resize(1500, 950)
    module = {"live": "FetoMosaic", "correction": "NonRigidMIReg"}.get(job, job)
    for name in {"UncertaintyNC": ["image"], "NonRigidMIReg": ["fixed", "moving"]}.get(module, []):
        slicer.util.loadVolume(str(folder / f"{name}.nrrd"))
    slicer.util.selectModule(module)
    panel = slicer.util.getModuleWidget(module)
    panel.logic.installPackages()
    panel.parameterNode.device = device
    if job == "UncertaintyNC":
        panel.parameterNode.task, panel.parameterNode.certaintySource = "smooth", "none"
    if job == "FetoMosaic":
        panel.parameterNode.source, panel.parameterNode.folderPath = "folder", str(folder / "frames")
    pause(2)
    watch(lambda: None, rehearsal.is_idle)
    if job == "live":
        time_live(panel, folder / "frames")
    elif job == "correction":
        time_correction(panel)
    else:
        time_apply(panel)
    if job == "UncertaintyNC":
        time_gradient(panel)
    assert panel.status.kind != "error", panel.ui.statusLabel.text
