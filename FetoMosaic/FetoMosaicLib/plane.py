"""Places pictures, points and poses of the video's plane in the scene."""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, numpy_to_vtkIdTypeArray

from medkernels.mosaic.homography import transform
from medkernels.mrml import geometry, images

FULL_RANGE = (0.0, 255.0)
IDENTITY = np.eye(3)
HUES = "Hues"


class Plane:
    """Map coordinates lie in the scene as the video's pixels do, so the map is turned and scaled like the video.

    Without a node they lie as a picture does that Slicer loads: upright in an axial view, a millimetre a pixel.
    """

    def __init__(self, videoNode: Any = None) -> None:
        self.rasFromPixel = geometry.FLIP if videoNode is None else geometry.read_matrix(videoNode.GetIJKToRASMatrix)

    def writePicture(self, node: Any, pixels: np.ndarray, pictureFromMap: np.ndarray = IDENTITY) -> None:
        """Make `node` show `pixels`, whose memory it shares."""
        rasFromIjk = self.rasFromPixel @ _inSpace(np.linalg.inv(pictureFromMap))
        window = FULL_RANGE if pixels.dtype == np.uint8 else images.sample_window(pixels)
        images.write_volume(node, geometry.volume_at(pixels[None], rasFromIjk), window)
        if pixels.ndim == 3:
            node.SetVoxelVectorType(node.VoxelVectorTypeColorRGB)

    def rasAt(self, points: np.ndarray) -> np.ndarray:
        return geometry.moved(self.rasFromPixel, np.pad(points, ((0, 0), (0, 1))))

    def pixelAt(self, ras: Any) -> np.ndarray:
        return np.linalg.solve(self.rasFromPixel, [*ras, 1])[:2]

    def writeLine(self, modelNode: Any, points: np.ndarray, hues: np.ndarray | None = None) -> None:
        """Make a model node a line through (n, 2) points of the map, with hues of 0 to 1. Each row of NaN breaks it."""
        known = np.isfinite(points[:, 0])
        starts = np.flatnonzero((known & ~np.append(False, known[:-1]))[known])
        ras = self.rasAt(points[known])
        line, corners, cells = vtk.vtkPolyData(), vtk.vtkPoints(), vtk.vtkCellArray()
        corners.SetData(numpy_to_vtk(ras, deep=True))
        offsets, ids = np.append(starts, len(ras)), np.arange(len(ras))
        cells.SetData(*(numpy_to_vtkIdTypeArray(array.astype(np.int64), deep=True) for array in (offsets, ids)))
        line.SetPoints(corners)
        line.SetLines(cells)
        if hues is not None and len(ras):
            scalars = numpy_to_vtk(hues[known].astype(np.float32), deep=True)
            scalars.SetName(HUES)
            line.GetPointData().SetScalars(scalars)
        modelNode.SetAndObserveTransformNodeID(None)
        modelNode.SetAndObservePolyData(line)

    def linearPoses(self, mapFromFrames: np.ndarray, frameShape: tuple[int, ...]) -> np.ndarray:
        """For (n, 3, 3) homographies, the RAS matrices that agree with them round the centre of a frame.

        Slicer's linear transforms cannot hold perspective.
        """
        centre = np.subtract(frameShape[1::-1], 1) / 2
        points = centre + np.array([[0, 0], [1, 0], [0, 1]])
        corners = np.pad(transform(mapFromFrames, points), ((0, 0), (0, 0), (0, 1)), constant_values=1)
        affine = corners.swapaxes(1, 2) @ np.linalg.inv(np.vstack([points.T, np.ones(3)]))
        return self.rasFromPixel @ _inSpace(affine) @ np.linalg.inv(self.rasFromPixel)


def linearTransformNode(matrix: np.ndarray) -> Any:
    """A node outside the scene, for a sequence to copy."""
    node = slicer.vtkMRMLLinearTransformNode()
    node.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    return node


def _inSpace(matrices: np.ndarray) -> np.ndarray:
    """Affine 3x3 matrices as 4x4 ones that keep z."""
    result = np.tile(np.eye(4), (*matrices.shape[:-2], 1, 1))
    result[..., :2, :2] = matrices[..., :2, :2]
    result[..., :2, 3] = matrices[..., :2, 2]
    return result
