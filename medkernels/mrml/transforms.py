"""Registration results to and from transform nodes, and any transform node as a starting point."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import slicer
import vtk

from medkernels.errors import InputError
from medkernels.mrml import geometry
from medkernels.mrml.geometry import FLIP
from medkernels.mrml.images import image_data, voxels
from medkernels.mrml.nodes import TRANSFORM, require
from medkernels.progress import Progress
from medkernels.registration import Transform
from medkernels.volume import Volume

# A bending initial transform is sampled at this many points along the longest side; registration then refines it.
INITIAL_SAMPLES = 48
# A transform that is read back must move points as its node does, to within this.
READ_BACK_MM = 1e-3
# Saved scenes hold these references from a result: to the transforms that it started from, and to its inverse.
INCLUDES, INVERSE = "MedKernels.Includes", "MedKernels.Inverse"


class Replaced(NamedTuple):
    """The transform nodes that a result stands in for, on each side. What lies under one counts as it lay before."""

    fixed: tuple[Any, ...] = ()
    moving: tuple[Any, ...] = ()

    @classmethod
    def by(cls, result: Any, *initial: Any) -> "Replaced":
        """For a result's transform node, or None."""
        if result is None:
            return cls((), initial)
        count = result.GetNumberOfNodeReferences(INCLUDES)
        included = (result.GetNthNodeReference(INCLUDES, n) for n in range(count))
        return cls((result.GetNodeReference(INVERSE),), (result, *initial, *included))

    def store(self, result: Any, inverse: Any) -> None:
        """Let `by` find these again."""
        result.RemoveNodeReferenceIDs(INCLUDES)
        for node in dict.fromkeys(self.moving):
            if node is not None and node is not result:
                result.AddNodeReferenceID(INCLUDES, node.GetID())
        result.SetNodeReferenceID(INVERSE, inverse and inverse.GetID())


def write_transform(node: Any, transform: Transform, *, inverse: bool = False) -> None:
    """Make `node` the transform to put the moving image under, or with `inverse` the one for the fixed image."""
    with slicer.util.NodeModify(node):
        node.SetAndObserveTransformNodeID(None)
        write = node.SetAndObserveTransformToParent if inverse else node.SetAndObserveTransformFromParent
        write(moving_from_fixed(transform.to_3d()))


def moving_from_fixed(transform: Transform) -> Any:
    """A 3D transform as VTK's, in RAS."""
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


def read_transform(node: Any) -> Transform:
    """What `write_transform` wrote, also after saving and loading, or any linear transform. Others are refused."""
    require(node, "transform", TRANSFORM)
    whole, flat = vtk.vtkGeneralTransform(), vtk.vtkCollection()
    node.GetTransformFromWorld(whole)
    if (matrix := geometry.linear_part(whole)) is not None:
        return Transform(FLIP @ matrix @ FLIP)
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(flat, whole)
    splines = [part for part in flat if part.IsA("vtkOrientedBSplineTransform")]
    if len(splines) == 1:
        matrix = np.eye(4)
        for part in flat:
            if part.IsA("vtkLinearTransform"):
                matrix = slicer.util.arrayFromVTKMatrix(part.GetMatrix()) @ matrix
        grid = _coefficients(splines[0])
        found = Transform(FLIP @ matrix @ FLIP, grid)
        # This one test covers the order of the parts, their directions, bulk transforms and parts of other kinds.
        probes = geometry.moved(grid.lps_from_index, np.linspace(0.3, 0.7, 5)[:, None] * np.subtract(grid.size, 1))
        shown = [whole.TransformPoint(point) for point in geometry.moved(FLIP, probes).tolist()]
        if np.abs(geometry.moved(FLIP, found.map_points(probes)) - shown).max() < READ_BACK_MM:
            return found
    raise InputError(f'the transform "{node.GetName()}" is neither linear nor a result as this module writes it')


def _coefficients(spline: Any) -> Volume:
    spline.Update()
    image, directions = spline.GetCoefficientData(), spline.GetGridDirectionMatrix()
    ras_from_ijk = geometry.translation(image.GetOrigin())
    axes = slicer.util.arrayFromVTKMatrix(directions)[:3, :3] if directions else np.eye(3)
    ras_from_ijk[:3, :3] = axes * image.GetSpacing()
    return geometry.volume_at(voxels(image) * np.diag(FLIP)[:3], ras_from_ijk)


class InitialTransform:
    """A private copy of a transform that roughly aligns the moving image when that is put under it."""

    def __init__(self, node: Any) -> None:
        require(node, "initial transform", TRANSFORM)
        shared, self._moving_from_fixed = vtk.vtkGeneralTransform(), vtk.vtkGeneralTransform()
        node.GetTransformFromWorld(shared)
        slicer.vtkMRMLTransformNode.DeepCopyTransform(self._moving_from_fixed, shared)
        self._exact = None
        with contextlib.suppress(InputError):
            self._exact = read_transform(node)

    def over(self, fixed: Volume, progress: Progress) -> Any:
        """What `register` takes as `initial`: an LPS matrix, an earlier result, or a field that covers `fixed`."""
        if (matrix := geometry.linear_part(self._moving_from_fixed)) is not None:
            return FLIP @ matrix @ FLIP
        if self._exact is not None:
            return self._exact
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
