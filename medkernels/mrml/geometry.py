"""Matrices between voxels, Slicer's RAS and the engines' LPS."""

from typing import Any

import numpy as np
import slicer
import vtk

from medkernels.volume import Volume

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From RAS to LPS, and back."""


def ras_from_ijk(volume: Volume) -> np.ndarray:
    """The matrix that a volume node needs to lie where a 3D `volume` does."""
    return FLIP @ volume.lps_from_index


def volume_at(array: np.ndarray, ras_from_ijk: np.ndarray) -> Volume:
    """`array` as a `Volume`, placed as a volume node with this matrix would be."""
    lps_from_index = FLIP @ ras_from_ijk
    spacing = np.linalg.norm(lps_from_index[:3, :3], axis=0)
    return Volume(array, spacing, lps_from_index[:3, 3], lps_from_index[:3, :3] / spacing, is_vector=array.ndim == 4)


def read_matrix(getter: Any) -> np.ndarray:
    """The matrix that a VTK method such as `node.GetIJKToRASMatrix` writes into its argument."""
    matrix = vtk.vtkMatrix4x4()
    getter(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def translation(offset: Any) -> np.ndarray:
    """The 4x4 matrix that adds `offset`."""
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def moved(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Rows of (x, y, z) through an affine 4x4 matrix."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def world_from_local(node: Any, ignoring: tuple[Any, ...] = ()) -> Any:
    """A private copy of all the transforms above `node`, up to the first that is in `ignoring`."""
    top = node.GetParentTransformNode()
    while top is not None and top not in ignoring:
        top = top.GetParentTransformNode()
    shared, copy = vtk.vtkGeneralTransform(), vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), top, shared)
    slicer.vtkMRMLTransformNode.DeepCopyTransform(copy, shared)
    return copy


def linear_part(transform: Any) -> np.ndarray | None:
    """The matrix of a VTK transform, or None if it bends."""
    linear = vtk.vtkTransform()
    if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear):
        return None
    return slicer.util.arrayFromVTKMatrix(linear.GetMatrix())
