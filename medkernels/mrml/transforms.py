"""Registration results as transform nodes, and transform nodes as starting points."""

from typing import Any

import numpy as np
import slicer
import vtk

from medkernels.errors import InputError
from medkernels.mrml import geometry
from medkernels.mrml.geometry import FLIP
from medkernels.mrml.images import image_data
from medkernels.mrml.nodes import TRANSFORM, require
from medkernels.progress import Progress
from medkernels.registration import Transform
from medkernels.volume import Volume

# A bending initial transform is sampled at this many points along the longest side; registration then refines it.
INITIAL_SAMPLES = 48


def write_transform(node: Any, transform: Transform, *, inverse: bool = False) -> None:
    """Make `node` the transform to put the moving image under, or with `inverse` the one for the fixed image."""
    with slicer.util.NodeModify(node):
        node.SetAndObserveTransformNodeID(None)
        write = node.SetAndObserveTransformToParent if inverse else node.SetAndObserveTransformFromParent
        write(_moving_from_fixed(transform.to_3d()))


def _moving_from_fixed(transform: Transform) -> Any:
    affine = vtk.vtkTransform()
    affine.SetMatrix((FLIP @ transform.matrix @ FLIP).ravel())
    grid = transform.coefficients
    if grid is None:
        return affine
    coefficients = image_data(grid.array.astype(np.float64) * np.diag(FLIP)[:3])
    coefficients.SetOrigin(FLIP[:3, :3] @ grid.origin)
    coefficients.SetSpacing(grid.spacing)
    directions = np.eye(4)
    directions[:3, :3] = FLIP[:3, :3] @ grid.direction
    spline = slicer.vtkOrientedBSplineTransform()
    spline.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(directions))
    spline.SetCoefficientData(coefficients)
    spline.SetBorderModeToZero()
    # A spline's own bulk transform would be added rather than composed, and cannot be saved in a composite.
    composite = vtk.vtkGeneralTransform()
    composite.PostMultiply()
    composite.Concatenate(spline)
    composite.Concatenate(affine)
    return composite


class InitialTransform:
    """A private copy of a transform that roughly aligns the moving image when that is put under it."""

    def __init__(self, node: Any) -> None:
        require(node, "initial transform", TRANSFORM)
        shared, self._moving_from_fixed = vtk.vtkGeneralTransform(), vtk.vtkGeneralTransform()
        node.GetTransformFromWorld(shared)
        slicer.vtkMRMLTransformNode.DeepCopyTransform(self._moving_from_fixed, shared)

    def over(self, fixed: Volume, progress: Progress) -> Any:
        """What `register` takes as `initial`: an LPS matrix, or a displacement field that covers `fixed`."""
        if (matrix := geometry.linear_part(self._moving_from_fixed)) is not None:
            return FLIP @ matrix @ FLIP
        import SimpleITK as sitk

        extent_mm = fixed.spacing * fixed.size
        step = extent_mm.max() / INITIAL_SAMPLES
        size = np.ceil(extent_mm / step).astype(int) + 5
        origin = fixed.origin - fixed.direction.sum(axis=1) * 2 * step
        field = Volume(np.empty((*size[::-1], 3)), [step] * 3, origin, fixed.direction, is_vector=True)
        ras = geometry.moved(geometry.ras_from_ijk(field), np.moveaxis(np.indices(field.shape)[::-1], 0, -1))
        for k, plane in enumerate(ras):
            progress(k / len(ras), "Sampling the initial transform")
            mapped = [[self._moving_from_fixed.TransformPoint(point) for point in row] for row in plane.tolist()]
            field.array[k] = (mapped - plane) @ FLIP[:3, :3]
        return sitk.DisplacementFieldTransform(field.to_sitk())


def landmark_errors(fixed_points: Any, moving_points: Any, transform: Any = None, ignoring: Any = ()) -> np.ndarray:
    """The distance in millimetres between each moving point and where `transform` sends its fixed partner.

    Points are paired by their order, and a pair with an unplaced point is left out. Moving points that are already
    under one of `ignoring` count as they lay before that.
    """
    require(fixed_points, "fixed points", "vtkMRMLMarkupsNode")
    require(moving_points, "moving points", "vtkMRMLMarkupsNode")
    count = fixed_points.GetNumberOfControlPoints()
    if count != moving_points.GetNumberOfControlPoints():
        raise InputError(f"there are {count} fixed points but {moving_points.GetNumberOfControlPoints()} moving points")
    pairs = [
        index
        for index in range(count)
        if all(
            node.GetNthControlPointPositionStatus(index) == node.PositionDefined
            for node in (fixed_points, moving_points)
        )
    ]
    if not pairs:
        raise InputError("the point lists hold no placed pair of points")
    moving_from_fixed = vtk.vtkGeneralTransform()
    if transform is not None:
        transform.GetTransformFromWorld(moving_from_fixed)
    world_from_moving = geometry.world_from_local(moving_points, ignoring)
    found = [moving_from_fixed.TransformPoint(fixed_points.GetNthControlPointPositionWorld(index)) for index in pairs]
    true = [world_from_moving.TransformPoint(moving_points.GetNthControlPointPosition(index)) for index in pairs]
    return np.linalg.norm(np.subtract(found, true), axis=1)
