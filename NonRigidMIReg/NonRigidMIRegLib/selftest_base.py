"""The pair that the self-test works on, whose deformation is known."""

from typing import Any

import slicer

from medkernels.ui import selftest
from NonRigidMIRegLib.example import ExampleTask

SMALL = (64, 64, 44)
# Under a voxel of the small pair, and a third of its error at the start.
GOOD_MM = 2.5


class PairTest(selftest.PanelTest):
    outputView = ("After", "Foreground")

    def chooseInputs(self) -> None:
        self.example = ExampleTask(size=SMALL, same_contrast=False).run()
        self.ui.fixedSelector.setCurrentNode(self.example.fixed)
        self.ui.movingSelector.setCurrentNode(self.example.moving)
        self.ui.fixedPointsSelector.setCurrentNode(self.example.fixedPoints)
        self.ui.movingPointsSelector.setCurrentNode(self.example.movingPoints)
        self.panel.optionsForm.editors["iterations"].value = 20

    def chooseSettingsThatWarn(self) -> None:
        self.panel.optionsForm.edit("grid_voxels", 9.0)
        self.panel.optionsForm.edit("grid_spacing", 30.0)

    def inputNode(self) -> Any:
        return self.ui.movingSelector.currentNode()

    def outputNode(self) -> Any:
        return self.ui.warpedSelector.currentNode()

    def errorMm(self, transform: Any) -> float:
        node = self.panel.parameterNode
        return float(self.logic.landmarkErrors(node.fixedPoints, node.movingPoints, transform).mean())

    def waitUntilIdle(self) -> None:
        panel = self.panel
        runners = panel.runner, panel.deviceLine.runner, panel.correction.runner, panel.checks.runner
        watchers = [each.watcher for each in (panel.correction, panel.checks, panel.checks.landmarks, panel.steering)]
        self.waitUntil(lambda: all(each.is_idle for each in runners) and not any(each.is_due for each in watchers))

    def assertLegend(self, *titles: str) -> None:
        if self.hasWindow:
            view = slicer.app.layoutManager().viewWidget(self.panel.views.view("Deformation")).sliceView()
            actors = (actor for renderer in view.renderWindow().GetRenderers() for actor in renderer.GetActors2D())
            bars = [actor.GetTitle() for actor in actors if actor.IsA("vtkScalarBarActor") and actor.GetVisibility()]
            self.assertEqual(bars, [*titles])

    def applyQuickly(self) -> Any:
        """Register the small pair at half resolution, and return the parameter node."""
        self.chooseInputs()
        self.panel.optionsForm.edit("preset", "fast")
        self.press(self.ui.applyButton)
        return self.panel.parameterNode
