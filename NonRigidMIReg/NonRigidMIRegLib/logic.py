"""Registration for scripts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from medkernels.mrml.points import landmark_errors
from medkernels.mrml.transforms import Replaced
from medkernels.progress import Progress
from medkernels.ui.module import Logic
from NonRigidMIRegLib.carrying import Carried, CarryTask
from NonRigidMIRegLib.checks import CheckTask, PictureTask
from NonRigidMIRegLib.correcting import Corrections
from NonRigidMIRegLib.example import ExampleTask
from NonRigidMIRegLib.outputs import RegistrationOutputs
from NonRigidMIRegLib.parameters import NonRigidMIRegParameterNode
from NonRigidMIRegLib.sequence import SequenceOutputs, SequenceTask, StabilizeTask
from NonRigidMIRegLib.task import RegistrationTask
from NonRigidMIRegLib.template import TemplateOutputs, TemplateTask


class NonRigidMIRegLogic(Logic):
    parameterNodeClass = NonRigidMIRegParameterNode
    exampleClass = ExampleTask

    def process(
        self, fixedNode: Any, movingNode: Any, *, progress: Progress | None = None, **options: Any
    ) -> RegistrationOutputs:
        """Register two volume nodes, in world space, and return the output nodes and the report.

        `outputs` names them: transform and warped by default, and jacobian, inverse, displacement and uncertainty. As a
        dictionary it also gives the node to overwrite for each, or None for a new one.

        `fixedMask` and `movingMask` are segmentations, ROIs, or volumes that are zero outside the region to match;
        `fixedSegment` and `movingSegment` pick one segment by name or ID. `initialTransform` is a transform node that
        roughly aligns the moving volume. `movingLabels` is a label map to carry across, and gives the output `labels`.

        These are each a pair of nodes, (fixed, moving). `points` are point lists, and `guideLabels` segmentations or
        label maps, that steer the run. `checkPoints` and `checkLabels` only measure it, into the result's `checks`.

        `channels` is a list of such pairs of volumes. `rigid` is a segmentation (or its `rigidSegment`) or a label map
        of the moving volume, whose parts stay rigid. `corrections` is a list of them that was made earlier.

        The other `options` are those of `medkernels.register`, such as `preset`, `model`, `outside` and `device`.
        """
        return self.run(RegistrationTask(fixedNode, movingNode, **options), progress)

    def corrections(self, result: RegistrationOutputs, points: Any = None) -> Corrections:
        """Something to correct a result of `process` with, in its own nodes. It holds device memory until closed.

        `points` is the list of corrections that the result already has, if any.
        """
        return Corrections(result, points)

    def carry(
        self, nodes: Any, transformNode: Any, like: Any, *, progress: Progress | None = None, **options: Any
    ) -> Carried:
        """Copy volumes, sequences of them, segmentations, models and markups from the moving side to the fixed one.

        Images arrive on the grid of the volume `like`. `inverse=True` goes from the fixed side to the moving one.
        `interpolation` and `outside` are those of `medkernels.apply_transforms`.
        """
        return self.run(CarryTask(nodes, transformNode, like, **options), progress)

    def check(
        self, fixedNode: Any, movingNode: Any, transformNode: Any, *, points: Any = None, labels: Any = None
    ) -> Any:
        """What `medkernels.check_registration` gives, for a pair of point lists and a pair of labels."""
        return self.run(CheckTask(fixedNode, movingNode, transformNode, points, labels), None)

    def checkPicture(
        self, fixedNode: Any, movingNode: Any, transformNode: Any, path: str | Path | None = None, **options: Any
    ) -> np.ndarray:
        """The RGB picture of `medkernels.draw_registration`, which is also written to `path`.

        The likely error is that of the volume node `uncertainty`, or else is computed with the masks and the `device`.
        """
        return self.run(PictureTask(fixedNode, movingNode, transformNode, path, **options), None)

    def processSequence(
        self, sequenceNode: Any, fixedFrame: int = 0, *, progress: Progress | None = None, **options: Any
    ) -> SequenceOutputs:
        """Register each frame of a sequence of volumes to the one numbered `fixedFrame`, counting from 0.

        The `outputs` are the sequences `transforms` and `warped`. `fixedMask`, `fixedSegment` and the options of
        `medkernels.register` are as for `process`.
        """
        return self.run(SequenceTask(sequenceNode, fixedFrame, **options), progress)

    def stabilize(
        self, sequenceNode: Any, fixedFrame: int = 0, *, progress: Progress | None = None, **options: Any
    ) -> SequenceOutputs:
        """As `processSequence`, but with the defaults and options of `medkernels.stabilize`, and a table `motion`."""
        return self.run(StabilizeTask(sequenceNode, fixedFrame, **options), progress)

    def buildTemplate(
        self, volumeNodes: Sequence[Any], *, progress: Progress | None = None, **options: Any
    ) -> TemplateOutputs:
        """Average volumes in their mean shape. `output` is a template to overwrite, together with its transforms.

        The other `options` are those of `medkernels.build_template`, such as `rounds` and `preset`.
        """
        return self.run(TemplateTask(volumeNodes, **options), progress)

    def landmarkErrors(self, fixedPoints: Any, movingPoints: Any, transformNode: Any = None) -> np.ndarray:
        """The distance in millimetres between the points of each pair of two point lists, after `transformNode`."""
        return landmark_errors(fixedPoints, movingPoints, transformNode, Replaced.by(transformNode).moving)
