"""Nodes for the tests, built with Slicer's own helpers rather than with the code under test."""

import functools

import numpy as np
import slicer
import vtk
from scipy.spatial.transform import Rotation

from medkernels.mosaic import phantom

SLOPE = np.array([2.0, -1.0, 0.5])


def placement(seed=0, spacing=(1.0, 1.3, 2.0), origin=(10, -20, 5)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.random(random_state=seed).as_matrix() * spacing
    matrix[:3, 3] = origin
    return matrix


def volume_node(array, ras_from_ijk=None, class_name="vtkMRMLScalarVolumeNode", name="Image"):
    node = slicer.mrmlScene.AddNewNodeByClass(class_name, name)
    slicer.util.updateVolumeFromArray(node, array)
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(np.eye(4) if ras_from_ijk is None else ras_from_ijk))
    return node


def matrix_of(node):
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def centres(shape, matrix):
    """Where a matrix puts each voxel, as [k, j, i, 3]."""
    return np.moveaxis(np.indices(shape)[::-1], 0, -1) @ matrix[:3, :3].T + matrix[:3, 3]


def ramp_node(shape=(8, 12, 14), seed=0):
    """Its value at any point is that point's own RAS times `SLOPE`."""
    matrix = placement(seed)
    return volume_node((centres(shape, matrix) @ SLOPE).astype(np.float32), matrix)


def linear_node(matrix):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    return node


def bending_node(reach=60.0, size=3.0):
    rng = np.random.default_rng(1)
    corners = rng.uniform(-reach, reach, (12, 3))
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    for setter, points in (
        (spline.SetSourceLandmarks, corners),
        (spline.SetTargetLandmarks, corners + rng.uniform(-size, size, corners.shape)),
    ):
        landmarks = vtk.vtkPoints()
        for point in points:
            landmarks.InsertNextPoint(point)
        setter(landmarks)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformFromParent(spline)
    return node


def through(transform, points):
    return np.reshape([transform.TransformPoint(point) for point in np.reshape(points, (-1, 3))], np.shape(points))


def sequence_node(nodes, values=None):
    sequence = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", "Frames")
    for number, node in enumerate(nodes):
        sequence.SetDataNodeAtValue(node, values[number] if values else str(number))
    return sequence


def shift(*offset):
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def point_list(points, class_name="vtkMRMLMarkupsFiducialNode"):
    node = slicer.mrmlScene.AddNewNodeByClass(class_name, "Points")
    for point in points:
        node.AddControlPoint([float(value) for value in point])
    return node


def segmentation(regions, ras_from_ijk=None):
    """From a mask for each name. Those that overlap get layers of their own."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Segments")
    for name, region in regions.items():
        labels = volume_node(region.astype(np.uint8), ras_from_ijk, "vtkMRMLLabelMapVolumeNode")
        image = slicer.vtkSlicerSegmentationsModuleLogic.CreateOrientedImageDataFromVolumeNode(labels)
        node.AddSegmentFromBinaryLabelmapRepresentation(image, name)
    node.GetSegmentation().CollapseBinaryLabelmaps(False)
    return node


@functools.cache
def placenta():
    """For views 192 pixels wide. It is slow to make."""
    return phantom.placenta(round(192 / phantom.VIEW_WIDTH), 0)
