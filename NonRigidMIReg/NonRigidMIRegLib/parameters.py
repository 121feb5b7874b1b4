"""What the panel stores in a scene. Saved scenes hold these names, so none is ever renamed or given another type."""

from typing import TypeAlias

import slicer
from slicer.parameterNodeWrapper import parameterNodeWrapper

from medkernels.ui.panel import FORMAT_VERSION

# A scene stores a union's value under the number of its member, so a new kind of node goes after the older ones.
Region: TypeAlias = (
    slicer.vtkMRMLSegmentationNode | slicer.vtkMRMLLabelMapVolumeNode | slicer.vtkMRMLMarkupsROINode | None
)
Labels: TypeAlias = slicer.vtkMRMLSegmentationNode | slicer.vtkMRMLLabelMapVolumeNode | None


@parameterNodeWrapper
class NonRigidMIRegParameterNode:
    """`options` is a JSON object of the preset and of the `RegistrationParameters` that differ from it.

    `fixedPoints` and `movingPoints` check, and the landmarks steer. `channels` holds fixed and moving volumes in turn.
    """

    formatVersion: int = FORMAT_VERSION
    options: str = "{}"
    device: str = "auto"

    mode: str = "pair"
    fixedVolume: slicer.vtkMRMLScalarVolumeNode
    movingVolume: slicer.vtkMRMLScalarVolumeNode
    inputSequence: slicer.vtkMRMLSequenceNode
    fixedFrame: int = 0
    fixedMask: Region
    fixedMaskSegmentId: str
    movingMask: Region
    movingMaskSegmentId: str
    initialTransform: slicer.vtkMRMLTransformNode
    movingLabelMap: slicer.vtkMRMLLabelMapVolumeNode
    fixedPoints: slicer.vtkMRMLMarkupsFiducialNode
    movingPoints: slicer.vtkMRMLMarkupsFiducialNode
    fixedCheckLabels: Labels
    movingCheckLabels: Labels
    fixedLandmarks: slicer.vtkMRMLMarkupsFiducialNode
    movingLandmarks: slicer.vtkMRMLMarkupsFiducialNode
    fixedGuide: Labels
    movingGuide: Labels
    channels: list[slicer.vtkMRMLScalarVolumeNode]
    rigidParts: Labels
    rigidSegmentId: str
    corrections: slicer.vtkMRMLMarkupsFiducialNode
    outside: str
    carriedNodes: list[slicer.vtkMRMLNode]
    carryDirection: str = "forward"
    templateInputs: list[slicer.vtkMRMLScalarVolumeNode]
    rounds: int = 4

    outputTransform: slicer.vtkMRMLTransformNode
    warpedVolume: slicer.vtkMRMLScalarVolumeNode
    jacobianVolume: slicer.vtkMRMLScalarVolumeNode
    warpedLabelMap: slicer.vtkMRMLLabelMapVolumeNode
    inverseTransform: slicer.vtkMRMLTransformNode
    displacementVolume: slicer.vtkMRMLVectorVolumeNode
    uncertaintyVolume: slicer.vtkMRMLScalarVolumeNode
    transformSequence: slicer.vtkMRMLSequenceNode
    warpedSequence: slicer.vtkMRMLSequenceNode
    motionTable: slicer.vtkMRMLTableNode
    templateVolume: slicer.vtkMRMLScalarVolumeNode
