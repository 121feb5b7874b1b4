"""The self-test of live correction, with the mouse."""

from typing import Any

import numpy as np
import slicer
from slicer.util import arrayFromVolume

from medkernels.mrml.nodes import find_helper
from NonRigidMIRegLib.dragging import ARROWS
from NonRigidMIRegLib.selftest_base import PairTest

# Of a drag's length, what may be left of it.
LEFT_OVER = 0.3


class CorrectionTests(PairTest):
    def drag(self, start: Any, end: Any) -> np.ndarray:
        """Between two (R, A) points of the After view. Returns the RAS points that the screen's pixels allow."""
        view = self.panel.views.view("After")
        rasFromScreen = slicer.util.arrayFromVTKMatrix(view.GetXYToRAS())
        wanted = [[*point[:2], view.GetSliceOffset(), 1] for point in (start, end)]
        pixels = np.rint(np.linalg.solve(rasFromScreen, np.transpose(wanted))[:2].T).astype(int).tolist()
        widget = slicer.app.layoutManager().viewWidget(view)
        slicer.util.clickAndDrag(widget, "None", pixels[0], pixels[0], steps=1)
        slicer.util.clickAndDrag(widget, "Left", *pixels, steps=5)
        return np.array([rasFromScreen @ [*pixel, 0, 1] for pixel in pixels])[:, :3]

    def shownAt(self, ras: Any) -> np.ndarray:
        """The point of the moving volume that the result shows there."""
        return np.array(self.panel.parameterNode.outputTransform.GetTransformFromParent().TransformPoint(ras))

    def beginCorrecting(self) -> Any:
        self.needWindow()
        node = self.applyQuickly()
        self.press(self.ui.correctButton)
        return node

    def assertFollowed(self, taken: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
        self.waitUntilIdle()
        self.assertNotEqual(self.panel.status.kind, "error", self.ui.statusLabel.text)
        self.assertLess(np.linalg.norm(self.shownAt(end) - taken), LEFT_OVER * np.linalg.norm(end - start))

    def test_aDragIsFollowedMovedAndTakenBack(self) -> None:
        node = self.beginCorrecting()
        warped, first = node.warpedVolume, arrayFromVolume(node.warpedVolume).copy()
        self.drag((-30, 0), (-30, 0))
        self.assertEqual(node.corrections.GetNumberOfControlPoints(), 0, "a click corrects nothing")
        start, end = self.drag((20, 20), (30, 26))
        taken = self.shownAt(start)
        self.assertFollowed(taken, start, end)
        self.assertIs(node.warpedVolume, warped)
        self.assertShown("After", warped, "Foreground")
        self.assertGreater(find_helper(ARROWS).GetPolyData().GetNumberOfCells(), 0)
        self.assertIn("Corrected", self.ui.statusLabel.text)

        end = self.drag(end, (28, 10))[1]
        self.assertEqual(node.corrections.GetNumberOfControlPoints(), 1, "the tip was moved")
        self.assertFollowed(taken, start, end)
        self.press(self.ui.undoButton)
        np.testing.assert_array_equal(arrayFromVolume(warped), first)
        self.waitUntil(node.outputTransform.GetNthDisplayNode(1).GetVisibility)  # the grid comes back

    def test_correctionsSurviveLeavingApplyingAndSaving(self) -> None:
        self.beginCorrecting()
        start, end = self.drag((20, 20), (30, 26))
        taken = self.shownAt(start)
        self.ui.correctButton.click()  # while it is still being followed
        self.assertFollowed(taken, start, end)
        self.drag((-30, 0), (-20, 0))
        self.press(self.ui.applyButton)
        self.assertFollowed(taken, start, end)
        self.saveAndReopen()
        self.assertIn("Corrections: 1", self.ui.correctionLabel.text)
        self.press(self.ui.correctButton)
        self.assertTrue(self.ui.correctButton.checked)
        self.assertFollowed(taken, start, end)
        self.press(self.ui.clearButton)
        np.testing.assert_allclose(self.shownAt(start), taken, atol=0.01)

    def test_correctingEndsWithItsResult(self) -> None:
        for stop in (lambda: slicer.mrmlScene.RemoveNode(self.outputNode()), slicer.mrmlScene.Clear):
            self.beginCorrecting()
            self.drag((20, 20), (30, 26))
            self.waitUntil(lambda: not self.panel.correction.watcher.is_due)
            stop()
            self.waitUntilIdle()
            self.assertFalse(self.ui.correctButton.checked)
            self.assertIsNone(find_helper(ARROWS))
