"""Takes images from nodes on the main thread, cheaply, so that any thread can later put them in world space."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

import numpy as np
import slicer
import vtk

from medkernels.errors import InputError
from medkernels.mrml import geometry
from medkernels.mrml.images import has_voxels, image_data, voxels
from medkernels.mrml.nodes import require
from medkernels.progress import Progress, silent
from medkernels.volume import ORTHONORMAL_TOLERANCE, Volume

# VTK holds Python's lock while it resamples, so the window can move only between pieces of about this long.
PIECE_SECONDS = 0.02
# Points along each axis at which a bending transform is sampled to find the box that it fills.
BOX_SAMPLES = 7
# A transform that spreads an image over more than this many times its voxels is a mistake.
MAX_GROWTH = 16


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Voxels, shared with the node that they came from, and a private copy of where they lay."""

    name: str
    array: np.ndarray
    local_from_ijk: np.ndarray
    world_from_local: Any
    is_labels: bool = False

    @classmethod
    def of(
        cls, node: Any, role: str, *, ignoring: tuple[Any, ...] = (), placed_as: Any = None, vectors: bool = False
    ) -> Snapshot:
        """The image of a volume node, under the transforms above it, or above `placed_as`.

        Transforms from the first in `ignoring` upwards are left out. Only with `vectors` may it have components.
        """
        require(node, role, "vtkMRMLVolumeNode")
        name = f'the {role} "{node.GetName()}"'
        image = node.GetImageData()
        if not has_voxels(image):
            raise InputError(f"{name} holds no image")
        if (components := image.GetNumberOfScalarComponents()) != 1 and not vectors:
            raise InputError(f"{name} has {components} components a voxel: convert it with Vector to Scalar Volume")
        transform = geometry.world_from_local(placed_as or node, ignoring)
        return cls.of_image(name, image, node.GetIJKToRASMatrix, transform, node.IsA("vtkMRMLLabelMapVolumeNode"))

    @classmethod
    def of_image(cls, name: str, image: Any, matrix_getter: Any, world_from_local: Any, is_labels: bool) -> Snapshot:
        """A vtkImageData, whose extent may start anywhere."""
        local_from_ijk = geometry.read_matrix(matrix_getter) @ geometry.translation(image.GetExtent()[::2])
        return cls(name, voxels(image), local_from_ijk, world_from_local, is_labels)

    def in_world(self, progress: Progress = silent) -> Volume:
        """The image where the views show it. It is resampled only if it is sheared or bent."""
        return self._unchanged() or self.on_grid(self._enclosing_grid(), progress)

    def grid(self) -> Volume:
        """Where `in_world` would lie, without the work. Its voxels mean nothing."""
        return self._unchanged() or self._enclosing_grid()

    def on_grid(self, grid: Volume, progress: Progress = silent, outside: float | None = None) -> Volume:
        """The image at the voxels of `grid`. Beyond it, labels are 0 and other images `outside`, by default NaN."""
        unchanged, components = self._unchanged(), self.array.shape[3:]
        if unchanged is not None and unchanged.same_grid(grid):
            return grid.with_array(self.array, is_vector=bool(components))
        ijk_from_grid = vtk.vtkGeneralTransform()
        ijk_from_grid.PostMultiply()
        ijk_from_grid.Concatenate(geometry.ras_from_ijk(grid).ravel())
        ijk_from_grid.Concatenate(self.world_from_local.GetInverse())
        ijk_from_grid.Concatenate(np.linalg.inv(self.local_from_ijk).ravel())
        reslice = vtk.vtkImageReslice()
        reslice.SetInputData(image_data(self.array))
        if (matrix := geometry.linear_part(ijk_from_grid)) is None:
            reslice.SetResliceTransform(ijk_from_grid)
        else:
            reslice.SetResliceAxes(slicer.util.vtkMatrixFromArray(matrix))
        reslice.SetOutputOrigin(0, 0, 0)
        reslice.SetOutputSpacing(1, 1, 1)
        if not self.is_labels:
            reslice.SetInterpolationModeToLinear()
            reslice.SetOutputScalarType(vtk.VTK_FLOAT)
            reslice.SetBackgroundLevel(np.nan if outside is None else outside)
        result = np.empty(grid.shape + components, self.array.dtype if self.is_labels else np.float32)
        _fill_in_pieces(result, reslice, lambda done: progress(done, f"Resampling {self.name}"))
        return grid.with_array(result, is_vector=bool(components))

    def _unchanged(self) -> Volume | None:
        matrix = geometry.linear_part(self.world_from_local)
        if matrix is None:
            return None
        ras_from_ijk = matrix @ self.local_from_ijk
        axes = ras_from_ijk[:3, :3]
        if not np.isfinite(ras_from_ijk).all() or np.linalg.det(axes) == 0:
            raise InputError(f"{self.name} is flattened by its spacing or by a transform above it")
        axes = axes / np.linalg.norm(axes, axis=0)
        if np.abs(axes.T @ axes - np.eye(3)).max() > ORTHONORMAL_TOLERANCE:
            return None
        return geometry.volume_at(self.array, ras_from_ijk)

    def _enclosing_grid(self) -> Volume:
        """A rectangular grid round the image that keeps its rows and slices, as far as they stay straight."""
        ticks = [np.linspace(0, max(n - 1, 1e-3), BOX_SAMPLES) for n in self.array.shape[2::-1]]
        ijk = np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 3)
        local = geometry.moved(self.local_from_ijk, ijk)
        world = np.array([self.world_from_local.TransformPoint(point) for point in local.tolist()])
        axes = np.linalg.lstsq(ijk - ijk.mean(axis=0), world - world.mean(axis=0))[0].T
        directions, triangle = np.linalg.qr(axes)
        steps = directions * np.diag(triangle)
        indices = world @ np.linalg.pinv(steps).T
        size = np.ceil(np.ptp(indices, axis=0) - 0.01) + 1
        if not size.prod() <= MAX_GROWTH * np.prod(self.array.shape[:3]):
            raise InputError(f"{self.name} is too distorted by the transform above it: harden that transform first")
        ras_from_ijk = geometry.translation(steps @ indices.min(axis=0))
        ras_from_ijk[:3, :3] = steps
        return geometry.volume_at(np.broadcast_to(np.uint8(0), size.astype(int)[::-1]), ras_from_ijk)


def _fill_in_pieces(result: np.ndarray, reslice: Any, report: Any) -> None:
    slices, height, width = result.shape[:3]
    rows = 4
    for k in range(slices):
        j = 0
        while j < height:
            report((k + j / height) / slices)
            count = min(rows, height - j)
            started = time.perf_counter()
            reslice.SetOutputExtent(0, width - 1, j, j + count - 1, k, k)
            reslice.UpdateWholeExtent()
            result[k, j : j + count] = voxels(reslice.GetOutput())[0]
            quick = time.perf_counter() - started < PIECE_SECONDS
            rows = min(height, rows * 2) if quick else max(1, count // 2)
            j += count
