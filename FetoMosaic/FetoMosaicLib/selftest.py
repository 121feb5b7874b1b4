"""Checks FetoMosaic in the real application, on video whose path is known."""

import csv
import functools
from typing import Any

import numpy as np
import slicer
from slicer.util import arrayFromVolume

from FetoMosaicLib import markups
from FetoMosaicLib.display import VIEWS
from FetoMosaicLib.example import ExampleTask
from FetoMosaicLib.plane import Plane
from FetoMosaicLib.posetable import MATRIX_COLUMNS
from medkernels.mosaic.homography import transform
from medkernels.mrml import geometry, sequences
from medkernels.mrml.nodes import VECTOR_VOLUME, add_node, find_helper
from medkernels.mrml.tables import read_column
from medkernels.progress import silent
from medkernels.ui import selftest

FRAMES = 30
SIZE = 192
GOOD_PIXELS = 1.5


@functools.cache
def _generated() -> ExampleTask:
    task = ExampleTask(frames=FRAMES, size=SIZE, turns=0.7)
    task.work(silent)
    return task


class FetoMosaicTest(selftest.PanelTest):
    outputView = ("Map", "Background")

    def chooseInputs(self) -> None:
        list(_generated().finish())
        self.sequence, self.truth = _generated().result
        self.ui.sequenceSelector.setCurrentNode(self.sequence)
        self.panel.optionsForm.editors["max_canvas"].value = 4096

    def chooseSettingsThatWarn(self) -> None:
        self.panel.optionsForm.edit("min_correlation", 0.99)

    def inputNode(self) -> Any:
        return self.ui.sequenceSelector.currentNode()

    def outputNode(self) -> Any:
        return self.ui.mosaicSelector.currentNode()

    def posesInTable(self) -> np.ndarray:
        table = self.ui.tableSelector.currentNode()
        return np.transpose([read_column(table, name) for name in MATRIX_COLUMNS]).reshape(-1, 3, 3)

    def test_applyPlacesEveryFrameAndShowsTheMap(self) -> None:
        self.chooseInputs()
        self.press(self.ui.applyButton)
        self.assertLess(self.truth.errors(self.posesInTable()).mean(), GOOD_PIXELS)
        self.assertGreater(arrayFromVolume(self.outputNode()).any(axis=-1).sum(), 1.2 * self.truth.mask.sum())
        self.assertEqual(self.ui.pathSelector.currentNode().GetPolyData().GetNumberOfPoints(), FRAMES)
        self.assertShown("Map", self.outputNode())
        self.assertShown("Video", sequences.proxy_of(self.sequence))

    def test_eachPoseLaysItsFrameOnTheMap(self) -> None:
        self.chooseInputs()
        self.press(self.ui.applyButton)
        middle = np.array([[SIZE / 2, SIZE / 2]])
        expected = transform(self.posesInTable()[-1], middle)[0]
        for _ in ("as written", "reopened"):
            poses, frame = self.ui.posesSelector.currentNode(), self.inputNode().GetNthDataNode(FRAMES - 1)
            pose = poses.GetDataNodeAtValue(self.inputNode().GetNthIndexValue(FRAMES - 1))
            steps = self.outputNode().GetRASToIJKMatrix, pose.GetMatrixTransformToParent, frame.GetIJKToRASMatrix
            found = np.linalg.multi_dot([geometry.read_matrix(step) for step in steps]) @ [*middle[0], 0, 1]
            np.testing.assert_allclose(found[:2], expected, rtol=0, atol=0.05)
            self.saveAndReopen()

    def test_videoFileInAndExportOut(self) -> None:
        import av

        from medkernels.io import read_picture

        self.chooseInputs()
        path = self.folder / "scope é 1.mkv"
        with av.open(str(path), "w") as container:
            stream: Any = container.add_stream("ffv1", rate=25, width=SIZE, height=SIZE, pix_fmt="bgr0")
            for frame in self.truth:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())
        self.ui.sourceComboBox.currentIndex = 1
        self.ui.videoPathEdit.currentPath = str(path)
        self.press(self.ui.applyButton)
        self.assertEqual(self.outputNode().GetName(), "scope é 1 mosaic")
        self.saveAndReopen()
        self.assertTrue(self.ui.exportButton.enabled)
        self.panel.export(self.folder / "map.png")
        self.waitUntilIdle()
        np.testing.assert_array_equal(read_picture(self.folder / "map.png"), arrayFromVolume(self.outputNode())[0])
        with (self.folder / "map.csv").open() as file:
            poses = np.array([[row[name] for name in MATRIX_COLUMNS] for row in csv.DictReader(file)], float)
        self.assertLess(self.truth.errors(poses.reshape(-1, 3, 3)).mean(), GOOD_PIXELS)

    def test_aPartOfAFolderIsReplayedAndAClickSeeksItsFrame(self) -> None:
        from medkernels.io import write_picture

        self.needWindow()
        self.chooseInputs()
        for number, frame in enumerate(self.truth):
            write_picture(self.folder / f"{number}.png", frame)
        self.ui.sourceComboBox.currentIndex = 2
        self.ui.folderPathEdit.currentPath = str(self.folder)
        self.ui.firstSpinBox.value, self.ui.lastSpinBox.value, self.ui.stepSpinBox.value = 3, 27, 2
        self.press(self.ui.applyButton)
        self.assertEqual(read_column(self.ui.tableSelector.currentNode(), "frame"), [*range(3, 28, 2)])
        for _ in ("as written", "reopened"):
            self.waitUntil(lambda: self.ui.frameLabel.text == "Frame 27: Tracked")
            self.click("Map", transform(self.posesInTable()[0], np.array([[SIZE / 2, SIZE / 2]]))[0])
            number = 3 + 2 * self.ui.frameSlider.value
            self.assertLess(number, 13)
            np.testing.assert_array_equal(arrayFromVolume(VIEWS.background("Video"))[0], self.truth[number])
            self.ui.playButton.click()
            self.waitUntil(lambda: self.ui.frameSlider.value > 5)
            self.ui.playButton.click()
            self.saveAndReopen()
            list(self.panel.showViews())

    def test_pinsStayOnTheTissueAndAKnownLengthGivesMillimetres(self) -> None:
        self.needWindow()
        self.send(camera := self.startLive(), 1)
        self.waitUntil(lambda: VIEWS.is_shown and self.panel.review.shown == 1)
        self.ui.pinButton.click()
        pixel = self.click("Video", (110, 90))
        for number in range(2, FRAMES):
            self.send(camera, number)
            if number == 8:
                self.waitUntil(lambda: self.panel.review.shown == 8)
                self.assertPinned(find_helper(markups.IN_VIDEO), camera, self.truly(1, pixel, 8))
        self.press(self.ui.pauseButton, idleFirst=False)
        self.assertPinned(
            self.panel.parameterNode.pins, self.outputNode(), transform(self.posesInTable()[1], pixel[None])[0]
        )
        self.assertIn("No scale", self.ui.scaleLabel.text)
        self.ui.rulerButton.click()
        ends = [self.click("Map", end) for end in transform(self.posesInTable()[5], np.array([[60, 96], [130, 96]]))]
        self.ui.lengthSpinBox.value = 7
        self.waitUntil(lambda: "mm a pixel" in self.ui.scaleLabel.text)
        self.saveAndReopen()
        world = geometry.linear_part(geometry.world_from_local(self.outputNode()))
        found = geometry.moved(world, Plane(self.outputNode()).rasAt(np.array(ends)))  # type: ignore[arg-type]
        self.assertAlmostEqual(float(np.linalg.norm(found[0] - found[1])), 7, delta=0.01)

    def test_aMapWithAScaleStillFillsItsViewAfterApply(self) -> None:
        self.needWindow()
        self.chooseInputs()
        self.ui.lastSpinBox.value = 8
        self.press(self.ui.applyButton)
        self.waitUntil(lambda: "No scale" in self.ui.scaleLabel.text and self.panel.review.shown is not None)
        self.ui.rulerButton.click()
        for end in ((60, 96), (130, 96)):
            self.click("Map", end)
        self.ui.lengthSpinBox.value = 7
        self.waitUntil(lambda: "mm a pixel" in self.ui.scaleLabel.text)
        self.press(self.ui.applyButton)
        self.waitUntil(self.outputNode().GetTransformNodeID)
        self.outputNode().GetRASBounds(bounds := [0.0] * 6)
        filled = np.diff(bounds)[:3:2] / VIEWS.view("Map").GetFieldOfView()[:2]
        self.assertAlmostEqual(filled.max(), 1, delta=0.3)

    def test_marksAreDrawnInTheirColoursWithoutErrors(self) -> None:
        self.needWindow()
        self.chooseInputs()
        self.ui.lastSpinBox.value = 8
        self.press(self.ui.applyButton)
        marks = self.panel.parameterNode.marksModel
        for _ in ("drawn", "changed"):
            Plane().writeLine(marks, np.array([[60.0, 96], [130, 96]]), np.full(2, 1 / 6))
            self.panel.showInViews(fit=False)
        self.assertEqual(marks.GetDisplayNode().GetScalarRange(), (0, 1), "Slicer logs an error for an empty range")
        marks.GetDisplayNode().GetColorNode().GetColor(256 // 6, colour := [0.0] * 4)
        np.testing.assert_allclose(colour, [1, 1, 0, 1], atol=0.05)

    def test_theMapCanBeShownAsFirstSeenAndWithItsVessels(self) -> None:
        self.needWindow()
        self.chooseInputs()
        self.press(self.ui.applyButton)
        report = self.ui.statusLabel.text
        for index, name in enumerate(("Fetoscopy mosaic", "Fetoscopy as first seen", "FetoMosaic vessels")):
            self.ui.pictureComboBox.currentIndex = index
            self.ui.pictureComboBox.activated(index)
            self.waitUntil(lambda name=name: VIEWS.background("Map").GetName() == name)  # type: ignore[misc]
            self.assertEqual(arrayFromVolume(VIEWS.background("Map")).shape, arrayFromVolume(self.outputNode()).shape)
        self.assertEqual(self.ui.statusLabel.text, report)

    def test_liveStartPauseResumeAndReset(self) -> None:
        camera = self.startLive()
        for number in range(1, FRAMES):
            if number == FRAMES // 2:
                self.press(self.ui.pauseButton, idleFirst=False)
                self.assertEqual(self.ui.posesSelector.currentNode().GetNumberOfDataNodes(), number)
                self.assertFalse(self.ui.advancedSection.enabled)
                self.ui.startButton.click()
            self.send(camera, number)
        self.waitUntil(lambda: "frames a second" in self.ui.statusLabel.text)
        self.assertShown("Map", self.outputNode())
        self.assertShown("Video", camera)
        self.assertTrue(self.ui.frameLabel.isHidden(), "it would name the frame of the pause")
        paintedLive = arrayFromVolume(self.outputNode()).any(axis=-1).sum()
        self.press(self.ui.pauseButton, idleFirst=False)
        self.assertAlmostEqual(paintedLive / arrayFromVolume(self.outputNode()).any(axis=-1).sum(), 1, delta=0.1)
        self.assertLess(self.truth.errors(self.posesInTable()).mean(), GOOD_PIXELS)
        finished = self.outputNode()
        self.press(self.ui.resetButton)
        self.assertIsNone(self.outputNode())
        self.assertIsNotNone(finished.GetImageData())
        self.assertTrue(self.ui.advancedSection.enabled)

    def test_resetWhileRunningBeginsANewMap(self) -> None:
        camera = self.startLive()
        self.send(camera, 1)
        abandoned = self.outputNode()
        self.ui.resetButton.click()
        self.assertFalse(slicer.mrmlScene.IsNodePresent(abandoned))
        self.waitUntil(lambda: self.panel.live.session.indexValues)
        self.press(self.ui.pauseButton, idleFirst=False)
        self.assertEqual(read_column(self.ui.tableSelector.currentNode(), "status"), ["tracked"])

    def test_liveDropsFramesRatherThanLagFar(self) -> None:
        camera = self.startLive()
        frames = [self.truth[number % 3] for number in range(100)]
        for frame in frames:
            slicer.util.updateVolumeFromArray(camera, frame[None])
        live = self.panel.live
        self.waitUntil(lambda: len(live.session.indexValues) + live.feed.dropped == 1 + len(frames))
        self.assertGreater(live.feed.dropped, 0)
        slicer.mrmlScene.RemoveNode(camera)
        self.waitUntilIdle()
        self.assertIsNone(self.panel.live)

    def test_liveTracksEveryFrameOfABurst(self) -> None:
        camera = self.startLive()
        for number in range(1, 9):
            slicer.util.updateVolumeFromArray(camera, self.truth[number][None])
        self.press(self.ui.pauseButton, idleFirst=False)
        self.assertEqual(read_column(self.ui.tableSelector.currentNode(), "status"), ["tracked"] * 9)

    def test_aSceneSavedWhileLiveSaysThatTheMapIsUnfinished(self) -> None:
        self.send(self.startLive(), 1)
        self.waitUntil(lambda: self.outputNode().GetImageData())
        self.saveAndReopen()
        self.assertIn("still growing", self.ui.statusLabel.text)

    def test_liveFollowsSequencePlayback(self) -> None:
        self.chooseInputs()
        self.ui.sourceComboBox.currentIndex = 3
        self.ui.liveSelector.setCurrentNode(sequences.proxy_of(self.sequence))
        self.waitUntilIdle()
        self.ui.startButton.click()
        for count in range(1, 6):
            self.waitUntil(lambda count=count: len(self.panel.live.session.indexValues) >= count)  # type: ignore[misc]
            sequences.browser_of(self.sequence).SelectNextItem()
        self.waitUntil(lambda: len(self.panel.live.session.indexValues) >= 6)
        self.press(self.ui.pauseButton, idleFirst=False)
        self.assertEqual(read_column(self.ui.tableSelector.currentNode(), "status"), ["tracked"] * 6)

    def click(self, key: str, pixel: Any) -> np.ndarray:
        """With the mouse, as near to a pixel of a view's picture as the screen allows. Returns the one hit."""
        plane, view = Plane(VIEWS.background(key)), VIEWS.view(key)
        rasFromScreen = slicer.util.arrayFromVTKMatrix(view.GetXYToRAS())
        at = np.rint(np.linalg.solve(rasFromScreen, [*plane.rasAt(np.array([pixel], float))[0], 1])[:2]).astype(int)
        slicer.util.clickAndDrag(
            slicer.app.layoutManager().viewWidget(view), start=at.tolist(), end=at.tolist(), steps=1
        )
        return plane.pixelAt((rasFromScreen @ [*at, 0, 1])[:3])

    def truly(self, frame: int, pixel: np.ndarray, other: int) -> np.ndarray:
        """Where a pixel of one frame lies in another."""
        return transform(np.linalg.solve(self.truth.poses[other], self.truth.poses[frame]), pixel[None])[0]

    def assertPinned(self, pins: Any, volume: Any, pixel: np.ndarray) -> None:
        self.waitUntil(lambda: pins.GetNumberOfControlPoints() == 1 and pins.GetNthControlPointVisibility(0))
        np.testing.assert_allclose(
            Plane(volume).pixelAt(pins.GetNthControlPointPosition(0)), pixel, rtol=0, atol=GOOD_PIXELS
        )

    def startLive(self) -> Any:
        """Start on a volume that holds the first frame, and return it."""
        self.chooseInputs()
        camera = add_node(VECTOR_VOLUME, "Camera")
        Plane().writePicture(camera, self.truth[0])
        self.ui.sourceComboBox.currentIndex = 3
        self.ui.liveSelector.setCurrentNode(camera)
        self.waitUntilIdle()
        self.ui.startButton.click()
        self.waitUntil(lambda: self.panel.live is None or self.panel.live.session.indexValues)
        return camera

    def send(self, camera: Any, number: int) -> None:
        """Show a frame, and wait until it has been taken."""
        slicer.util.updateVolumeFromArray(camera, self.truth[number][None])
        self.waitUntil(lambda: self.panel.runner.task is None or len(self.panel.live.session.indexValues) > number)
