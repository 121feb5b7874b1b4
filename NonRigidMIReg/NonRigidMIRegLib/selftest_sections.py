"""The self-test of steering, carrying and checking, and of series and templates."""

from unittest import mock

import numpy as np
import qt
import slicer
from slicer.util import arrayFromMarkupsControlPoints, arrayFromVolume

from medkernels.mrml import sequences
from medkernels.mrml.images import add_volume, write_volume
from medkernels.mrml.nodes import ROI, SCALAR_VOLUME, SEQUENCE, VECTOR_VOLUME, add_node, find_helper
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.tables import read_column
from medkernels.ui.views import PLOT
from NonRigidMIRegLib.example import ExampleTask
from NonRigidMIRegLib.selftest_base import GOOD_MM, SMALL, PairTest


class SectionTests(PairTest):
    def test_everythingUnderSteerReachesTheRunAndIsSaved(self) -> None:
        self.chooseInputs()
        ui, example = self.ui, self.example
        ui.fixedLandmarksSelector.setCurrentNode(example.fixedPoints)
        self.assertIn("both lists", ui.applyButton.toolTip)
        ui.movingLandmarksSelector.setCurrentNode(example.movingPoints)
        ui.fixedGuideSelector.setCurrentNode(example.fixedSegments)
        ui.movingGuideSelector.setCurrentNode(example.movingSegments)
        ui.rigidSelector.setCurrentNode(example.movingSegments)
        self.panel.parameterNode.rigidSegmentId = "Segment_2"
        for column, volume in enumerate(example[:2]):
            second = add_volume("Second", Snapshot.of(volume, "volume").in_world())
            self.panel.connectors["channels"].selectors[column].setCurrentNode(second)
        box = add_node(ROI, "Box")
        box.SetSize(190, 210, 160)
        ui.fixedMaskSelector.setCurrentNode(box)
        self.press(ui.applyButton)
        self.assertLess(self.errorMm(ui.transformSelector.currentNode()), self.errorMm(None))
        self.assertEqual(ui.steeringTable.rowCount, example.fixedPoints.GetNumberOfControlPoints())
        inputs = self.logic.recordOf(self.outputNode())["inputs"]
        self.assertLessEqual({"points.moving", "guideLabels.fixed", "channels.0.moving", "rigid"}, inputs.keys())
        self.assertEqual((inputs["fixedMask"], inputs["rigidSegment"]), ("Box", "Segment_2"))
        self.saveAndReopen()
        self.assertEqual(self.panel.makeTask().names, inputs)

    def test_theLastResultStartsTheNextAndTheOutsideIsFilled(self) -> None:
        node = self.applyQuickly()
        first = node.outputTransform
        self.ui.initialSelector.setCurrentNode(first)
        self.ui.outsideLineEdit.text = "-77"
        self.press(self.ui.applyButton)
        self.assertIs(node.outputTransform, first)
        self.assertLess(self.errorMm(first), GOOD_MM)
        self.assertEqual(arrayFromVolume(node.warpedVolume).min(), -77)

    def test_colourVolumesAreShownAndWarpedInColour(self) -> None:
        self.chooseInputs()
        for selector in (self.ui.fixedSelector, self.ui.movingSelector):
            grey, colour = Snapshot.of(selector.currentNode(), "volume").in_world(), add_node(VECTOR_VOLUME, "Colour")
            voxels = (grey.array[..., None] * [0.25, 0.15, 0.1]).astype(np.uint8)
            write_volume(colour, grey.with_array(voxels, is_vector=True), (0, 255))
            selector.setCurrentNode(colour)
        self.press(self.ui.applyButton)
        self.assertLess(self.errorMm(self.panel.parameterNode.outputTransform), GOOD_MM)
        self.assertEqual(arrayFromVolume(self.outputNode()).shape, voxels.shape)
        self.assertShown("After", self.outputNode(), "Foreground")

    def test_oneButtonCarriesAcrossAndTheChecksFollowTheResult(self) -> None:
        node, ui = self.applyQuickly(), self.ui
        report = ui.statusLabel.text
        self.assertEqual(list(ui.carriedSelector.checkedNodes()), [self.example.movingSegments])
        ui.carriedSelector.check(self.example.movingPoints)
        node.fixedCheckLabels, node.movingCheckLabels = self.example.fixedSegments, self.example.movingSegments
        self.saveAndReopen()
        node, ui.checkSection.collapsed = self.panel.parameterNode, False
        self.addCleanup(ui.checkSection.setProperty, "collapsed", True)
        self.press(ui.carryButton)
        self.assertEqual(ui.statusLabel.text, report)
        self.assertLess(
            self.logic.landmarkErrors(node.fixedPoints, slicer.util.getNode("Moving points on Fixed")).mean(), GOOD_MM
        )
        self.assertEqual(ui.overlapTable.item(1, 0).text(), "White matter")
        before, after = (ui.overlapTable.item(1, column).data(qt.Qt.DisplayRole) for column in (1, 2))
        self.assertGreater(after, max(before, 0.85))
        # The copy agrees with the fixed segments as it lies.
        node.movingCheckLabels = slicer.util.getNode("Moving segments on Fixed")
        self.waitUntilIdle()
        self.assertEqual(ui.overlapTable.item(1, 1).data(qt.Qt.DisplayRole), after)
        self.press(ui.pictureButton)
        self.assertTrue(self.panel.checks.dialog.visible)
        with mock.patch.object(qt, "QFileDialog") as files:
            files.getSaveFileName.return_value = str(self.folder / "check")
            self.panel.checks.dialog.findChild(qt.QDialogButtonBox).button(qt.QDialogButtonBox.Save).click()
        self.assertFalse(qt.QImage(str(self.folder / "check.png")).isNull())
        ui.directionComboBox.currentIndex = 1
        ui.directionComboBox.activated(1)
        ticked = {each.GetName() for each in ui.carriedSelector.checkedNodes()}
        self.assertEqual(ticked & {"Fixed segments", "Moving segments"}, {"Fixed segments"})

    def test_aStrayLandmarkIsWarnedOfAndItsRowLeadsToIt(self) -> None:
        self.needWindow()
        node, table = self.applyQuickly(), self.ui.landmarkTable
        self.assertNotIn("Warning", self.ui.landmarkErrorLabel.text)
        fixed = arrayFromMarkupsControlPoints(node.fixedPoints)
        landed = arrayFromMarkupsControlPoints(find_helper("NonRigidMIReg fixedPoints After"))[len(fixed) :]
        self.assertLess(np.linalg.norm(landed - fixed, axis=1).mean(), GOOD_MM)
        after = self.panel.views.view("After")
        self.assertFalse(node.movingPoints.GetDisplayNode().IsDisplayableInView(after.GetID()))
        node.movingPoints.SetNthControlPointPosition(4, (fixed[4] + [0, 0, 40]).tolist())
        self.waitUntilIdle()
        self.assertIn("landmark 5 is large", self.ui.landmarkErrorLabel.text)
        table.sortItems(2, qt.Qt.DescendingOrder)
        self.addCleanup(table.sortByColumn, -1, qt.Qt.AscendingOrder)
        table.cellClicked(0, 0)
        np.testing.assert_allclose(slicer.util.arrayFromVTKMatrix(after.GetSliceToRAS())[:3, 3], fixed[4], atol=0.01)
        self.press(self.ui.applyButton)
        self.assertEqual(self.panel.status.kind, "warning")
        self.saveAndReopen()
        self.panel.exit()
        self.addCleanup(self.panel.enter)
        self.assertEqual(self.panel.parameterNode.movingPoints.GetDisplayNode().GetNumberOfViewNodeIDs(), 0)

    def test_aSequenceIsStabilizedAndItsMotionPlotted(self) -> None:
        self.applyQuickly()
        self.panel.optionsForm.reset()
        sequence, still = add_node(SEQUENCE, "Series"), Snapshot.of(self.example.fixed, "volume").in_world()
        moved = add_volume("Moved", still.with_array(np.roll(still.array, 2, axis=2)))
        list(
            sequences.write_sequence(sequence, sequences.Index("time", "s"), [("0", self.example.fixed), ("2", moved)])
        )
        self.panel.parameterNode.mode = "stabilize"
        self.assertEqual(self.panel.optionsForm.value("model"), "rigid")
        self.ui.sequenceSelector.setCurrentNode(sequence)
        self.press(self.ui.applyButton)
        self.assertLegend()
        for _ in ("as written", "reopened"):
            shifts = np.array(read_column(self.ui.motionSelector.currentNode(), "shift_x_mm"), float)
            np.testing.assert_allclose(shifts, [0, 2 * still.spacing[0]], atol=0.2)
            self.assertShown("After", sequences.proxy_of(self.ui.warpedSequenceSelector.currentNode()))
            if self.hasWindow:
                chart = self.panel.views.view(PLOT).GetPlotChartNode()
                self.assertEqual(chart.GetXAxisTitle(), "Frame")
                self.assertGreater(chart.GetYAxisRange()[1], 1.2 * shifts[1], "the legend covers the curve")
            self.saveAndReopen()

    def test_severalVolumesGiveATemplateThatLiesBetweenThem(self) -> None:
        self.example = ExampleTask(size=SMALL).run()
        self.panel.parameterNode.mode = "template"
        self.assertIn("two volumes", self.ui.applyButton.toolTip)
        for volume in self.example[:2]:
            self.ui.templateInputsSelector.check(volume)
        self.ui.roundsSpinBox.value = 2
        self.panel.optionsForm.edit("preset", "fast")
        self.press(self.ui.applyButton)
        self.assertShown("After", self.ui.templateSelector.currentNode())
        apart = self.logic.landmarkErrors(*self.example[2:]).mean()
        for points, name in zip(self.example[2:], ("Fixed", "Moving"), strict=True):
            points.SetAndObserveTransformNodeID(slicer.util.getNode(f"{name} to Average template").GetID())
        fixed, moving = (arrayFromMarkupsControlPoints(points, world=True) for points in self.example[2:])
        self.assertLess(np.linalg.norm(fixed - moving, axis=1).mean(), apart / 2)

    def test_aColourTemplateFollowsAGreyOne(self) -> None:
        self.chooseInputs()
        node = self.panel.parameterNode
        node.mode, node.rounds, node.templateVolume = "template", 2, add_node(SCALAR_VOLUME, "Grey average")
        self.panel.optionsForm.edit("preset", "rigid")
        for volume in self.example[:2]:
            grey, colour = Snapshot.of(volume, "volume").in_world(), add_node(VECTOR_VOLUME, "Colour")
            voxels = (grey.array[..., None] * [0.25, 0.15, 0.1]).astype(np.uint8)
            write_volume(colour, grey.with_array(voxels, is_vector=True), (0, 255))
            self.ui.templateInputsSelector.check(colour)
        self.press(self.ui.applyButton)
        self.assertEqual(arrayFromVolume(node.templateVolume).shape[-1], 3)
        self.assertShown("After", node.templateVolume)
