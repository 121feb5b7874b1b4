"""Checks NonRigidMIReg in the real application, on a pair whose deformation is known."""

import numpy as np
import slicer
from slicer.util import arrayFromMarkupsControlPoints, arrayFromVolume

from medkernels.mrml import geometry, sequences
from medkernels.mrml.geometry import FLIP
from medkernels.mrml.images import write_volume
from medkernels.mrml.nodes import LABEL_MAP, SEGMENTATION, SEQUENCE, TRANSFORM, add_node
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.tables import read_column
from medkernels.ui.views import PLOT
from NonRigidMIRegLib.selftest_base import GOOD_MM, SMALL
from NonRigidMIRegLib.selftest_live import CorrectionTests
from NonRigidMIRegLib.selftest_sections import SectionTests


class NonRigidMIRegTest(CorrectionTests, SectionTests):
    def test_applyAlignsTheExampleAndShowsIt(self) -> None:
        self.press(self.ui.exampleButton)
        before = arrayFromVolume(self.inputNode()).copy()
        self.press(self.ui.applyButton)
        node = self.panel.parameterNode
        self.assertGreater(self.errorMm(None), 5)
        self.assertLess(self.errorMm(node.outputTransform), 1.5)
        self.assertIn(f"After: mean {self.errorMm(node.outputTransform):.2f} mm", self.ui.landmarkErrorLabel.text)
        self.assertGreater(arrayFromVolume(node.jacobianVolume).min(), 0)
        np.testing.assert_array_equal(arrayFromVolume(self.inputNode()), before)
        self.assertIsNone(self.inputNode().GetParentTransformNode())
        self.assertShown("Before", node.fixedVolume)
        self.assertShown("Before", node.movingVolume, "Foreground")
        self.assertShown("After", node.warpedVolume, "Foreground")
        self.assertShown("Deformation", node.jacobianVolume, "Foreground")
        if self.hasWindow:
            self.assertTrue(node.outputTransform.GetNthDisplayNode(1).GetVisibility2D())
            chart = self.panel.views.view(PLOT).GetPlotChartNode()
            curve = np.array(read_column(chart.GetPlotSeriesNode().GetTableNode(), "B-spline"))
            self.assertGreater(curve[-1], max(95, 2 * curve[np.isfinite(curve)][0]))
            self.assertIn(chart.GetTitle(), self.ui.statusLabel.text)
            self.assertLegend("Jacobian")

    def test_theLikelyErrorIsShownOverTheResult(self) -> None:
        self.chooseInputs()
        uncertainty = self.ui.uncertaintySelector.addNode()
        self.press(self.ui.applyButton)
        self.assertShown("Deformation", uncertainty, "Foreground")
        self.assertLegend("Likely error, mm")
        error = self.errorMm(self.panel.parameterNode.outputTransform)
        self.assertAlmostEqual(np.log(np.median(arrayFromVolume(uncertainty)) / error), 0, delta=np.log(4))

    def test_theViewsShowTheFixedVolumeWhenTheMovingOneLiesFarAway(self) -> None:
        self.needWindow()
        self.chooseInputs()
        self.example.moving.SetOrigin(np.add(self.example.moving.GetOrigin(), 900))
        self.press(self.ui.applyButton)
        bounds = [0.0] * 6
        self.example.fixed.GetRASBounds(bounds)
        place = slicer.util.arrayFromVTKMatrix(self.panel.views.view("After").GetSliceToRAS())[:3, 3]
        np.testing.assert_allclose(place, np.reshape(bounds, (3, 2)).mean(axis=1), atol=5)

    def test_pointsMoveAlikeInTheEngineInSimpleITKAndInMRML(self) -> None:
        from medkernels.registration import register

        self.chooseInputs()
        self.press(self.ui.applyButton)
        fixed, moving = (Snapshot.of(node, "volume").in_world() for node in self.example[:2])
        found = register(fixed, moving, **self.panel.optionsForm.options).transform
        indices = np.random.default_rng(0).uniform(-0.5, np.subtract(fixed.size, 0.5), (200, 3))
        lps = geometry.moved(fixed.lps_from_index, indices)
        expected, itk = found.map_points(lps), found.to_sitk()
        np.testing.assert_allclose([itk.TransformPoint(point) for point in lps.tolist()], expected, rtol=0, atol=0.005)
        for _ in ("as written", "reopened"):
            mrml = self.ui.transformSelector.currentNode().GetTransformFromParent()
            ras = np.array([mrml.TransformPoint(point) for point in geometry.moved(FLIP, lps).tolist()])
            np.testing.assert_allclose(geometry.moved(FLIP, ras), expected, rtol=0, atol=0.005)
            self.saveAndReopen()

    def test_masksInitialTransformLabelsAndFurtherOutputs(self) -> None:
        from scipy.ndimage import binary_dilation

        from medkernels.registration.phantom import make_pair

        self.chooseInputs()
        node, pair = self.panel.parameterNode, make_pair(SMALL)
        fixedLabels, node.movingLabelMap = add_node(LABEL_MAP, "Fixed labels"), add_node(LABEL_MAP, "Moving labels")
        write_volume(fixedLabels, pair.fixed.with_array(binary_dilation(pair.fixed_labels.array, iterations=4)))
        write_volume(node.movingLabelMap, pair.moving_labels)
        mask = add_node(SEGMENTATION, "Body")
        slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(fixedLabels, mask)
        self.ui.fixedMaskSelector.setCurrentNode(mask)
        self.assertEqual(self.ui.fixedSegmentComboBox.count, 1 + mask.GetSegmentation().GetNumberOfSegments())
        node.initialTransform = self.logic.process(node.fixedVolume, node.movingVolume, model="rigid").transform
        inverse, displacement = self.ui.inverseSelector.addNode(), self.ui.displacementSelector.addNode()
        self.press(self.ui.applyButton)

        self.assertLess(self.errorMm(node.outputTransform), GOOD_MM)
        self.assertLess(self.logic.landmarkErrors(node.movingPoints, node.fixedPoints, inverse).mean(), GOOD_MM)
        carried = arrayFromVolume(node.warpedLabelMap)
        self.assertLessEqual(set(np.unique(carried)), set(np.unique(pair.moving_labels.array)))
        node.movingLabelMap.SetAndObserveTransformNodeID(node.outputTransform.GetID())
        self.assertGreater(
            (carried == Snapshot.of(node.movingLabelMap, "labels").on_grid(pair.fixed).array).mean(), 0.999
        )
        ras = (geometry.read_matrix(displacement.GetIJKToRASMatrix) @ [30, 20, 15, 1])[:3]
        moved = node.outputTransform.GetTransformFromParent().TransformPoint(ras)
        np.testing.assert_allclose(ras + arrayFromVolume(displacement)[15, 20, 30], moved, rtol=0, atol=0.01)

    def test_volumesUnderTransformsAreRegisteredWhereTheyAreShown(self) -> None:
        self.chooseInputs()
        shift = add_node(TRANSFORM, "Shift")
        shift.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(geometry.translation([300, -40, 25])))
        for node in (self.example.moving, self.example.movingPoints):
            node.SetAndObserveTransformNodeID(shift.GetID())
        self.press(self.ui.applyButton)
        found = self.ui.transformSelector.currentNode()
        shift.SetAndObserveTransformNodeID(found.GetID())
        fixed, moving = (arrayFromMarkupsControlPoints(points, world=True) for points in self.example[2:])
        self.assertLess(np.linalg.norm(fixed - moving, axis=1).mean(), GOOD_MM)
        # Running again replaces that transform, so it must not count twice.
        self.press(self.ui.applyButton)
        self.assertIs(self.ui.transformSelector.currentNode(), found)
        self.assertLess(self.errorMm(found), GOOD_MM)

    def test_aSequenceGivesATransformForEachFrame(self) -> None:
        self.chooseInputs()
        sequence = add_node(SEQUENCE, "Breathing")
        frames = zip(("0.5", "1.5"), (self.example.moving, self.example.fixed), strict=True)
        list(sequences.write_sequence(sequence, sequences.Index("time", "s"), frames))
        self.ui.modeComboBox.currentIndex = 1
        self.ui.sequenceSelector.setCurrentNode(sequence)
        self.ui.fixedFrameSpinBox.value = 1
        self.press(self.ui.applyButton)
        self.assertShown("After", sequences.proxy_of(self.ui.warpedSequenceSelector.currentNode()))
        for _ in ("as written", "reopened"):
            transforms = self.ui.transformSequenceSelector.currentNode()
            self.assertEqual([transforms.GetNthIndexValue(n) for n in range(2)], ["0.5", "1.5"])
            self.assertLess(self.errorMm(transforms.GetNthDataNode(0)), GOOD_MM)
            self.assertAlmostEqual(self.errorMm(transforms.GetNthDataNode(1)), self.errorMm(None))
            self.saveAndReopen()

    def test_theOverlaysFollowTheirVolumes(self) -> None:
        self.needWindow()
        self.chooseInputs()
        self.press(self.ui.applyButton)
        before, after = (self.panel.views.logic(view) for view in ("Before", "After"))
        layers = {
            self.example.fixed: [before.GetBackgroundLayer(), after.GetBackgroundLayer()],
            self.example.moving: [before.GetForegroundLayer(), after.GetForegroundLayer()],
            self.outputNode(): [after.GetForegroundLayer()],
        }
        for width, (node, showing) in enumerate(layers.items(), start=300):
            node.GetDisplayNode().SetAutoWindowLevel(False)
            node.GetDisplayNode().SetWindowLevel(width, 40)
            self.assertEqual({layer.GetVolumeNode().GetDisplayNode().GetWindow() for layer in showing}, {width})
        self.example.moving.SetOrigin(1, 2, 3)
        self.assertEqual(before.GetForegroundLayer().GetVolumeNode().GetOrigin(), (1, 2, 3))

    def test_aPresetSetsTheOtherSettings(self) -> None:
        from medkernels.registration import PRESETS

        self.chooseInputs()
        form = self.panel.optionsForm
        form.editors["preset"].currentIndex = [*PRESETS].index("rigid")
        self.assertEqual((form.options, form.value("model")), ({"preset": "rigid"}, "rigid"))
        self.press(self.ui.applyButton)
        self.assertTrue(self.ui.transformSelector.currentNode().IsLinear())
        self.assertLess(self.errorMm(self.ui.transformSelector.currentNode()), self.errorMm(None))
