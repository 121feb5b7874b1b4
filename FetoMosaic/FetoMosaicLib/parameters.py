"""What the panel stores in a scene. Saved scenes hold these names, so none is ever renamed or given another type."""

import slicer
from slicer.parameterNodeWrapper import parameterNodeWrapper

from medkernels.ui.panel import FORMAT_VERSION


@parameterNodeWrapper
class FetoMosaicParameterNode:
    """`options` is a JSON object of the preset and of the `MosaicParameters` that differ from it."""

    formatVersion: int = FORMAT_VERSION
    options: str = "{}"
    device: str = "auto"

    source: str = "sequence"
    inputSequence: slicer.vtkMRMLSequenceNode
    videoPath: str
    folderPath: str
    liveVolume: slicer.vtkMRMLScalarVolumeNode
    mask: slicer.vtkMRMLSegmentationNode | slicer.vtkMRMLLabelMapVolumeNode | None
    maskSegmentId: str
    calibrationPath: str

    mosaicVolume: slicer.vtkMRMLVectorVolumeNode
    poseSequence: slicer.vtkMRMLSequenceNode
    poseTable: slicer.vtkMRMLTableNode
    pathModel: slicer.vtkMRMLModelNode
    coverageVolume: slicer.vtkMRMLScalarVolumeNode
