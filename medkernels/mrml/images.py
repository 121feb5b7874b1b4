"""Arrays to and from the voxels of volume nodes, without copying them."""

from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from medkernels.mrml.geometry import ras_from_ijk
from medkernels.mrml.nodes import SCALAR_VOLUME, VECTOR_VOLUME, add_node
from medkernels.volume import Volume

# Enough voxels to fix a percentile, and few enough to sort in a millisecond.
WINDOW_SAMPLES = 20_000
FLIPS_PER_THREAD = 2_000_000


def voxels(image: Any) -> np.ndarray:
    """A [k, j, i] or [k, j, i, component] view of a vtkImageData, which keeps the memory alive."""
    flat = vtk_to_numpy(image.GetPointData().GetScalars())
    return flat.reshape(image.GetDimensions()[::-1] + flat.shape[1:])


def has_voxels(image: Any) -> bool:
    """Whether `image` is a vtkImageData that holds something."""
    return image is not None and image.GetNumberOfPoints() > 0 and image.GetPointData().GetScalars() is not None


def compressed_frame(node: Any) -> Any:
    """What a streaming volume node holds in place of voxels, or None."""
    return node.GetFrame() if node.IsA("vtkMRMLStreamingVolumeNode") else None


def image_data(array: np.ndarray) -> Any:
    """A vtkImageData over the memory of a [k, j, i] or [k, j, i, component] array."""
    if array.dtype == bool:
        array = array.view(np.uint8)
    image = vtk.vtkImageData()
    image.SetDimensions(array.shape[2::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(np.ascontiguousarray(array).reshape(-1, *array.shape[3:])))
    return image


def write_volume(
    node: Any, volume: Volume, window: tuple[float, float] | None = None, *, spatial: bool = False
) -> None:
    """Give `node` the voxels and the place in the world of `volume`, whose memory it then owns.

    `window` is the range to display, and spares Slicer a histogram of every voxel on the main thread.
    `spatial` marks vectors that `flip_vectors` has turned to RAS, which Slicer turns back when it saves them.
    """
    if node.GetScene() is not None:
        node.CreateDefaultDisplayNodes()
    if window is not None:
        set_window(node, window)
    with slicer.util.NodeModify(node):
        if volume.is_vector:
            node.SetVoxelVectorType(node.VoxelVectorTypeSpatial if spatial else node.VoxelVectorTypeUndefined)
        node.SetAndObserveTransformNodeID(None)
        node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ras_from_ijk(volume)))
        node.SetAndObserveImageData(image_data(volume.array))


def add_volume(name: str, volume: Volume, window: tuple[float, float] | None = None) -> Any:
    """A new scalar volume node."""
    node = add_node(SCALAR_VOLUME, name)
    write_volume(node, volume, window or sample_window(volume.array))
    return node


def copy_look(node: Any, model: Any) -> None:
    """Give a volume node the colour table of another, and what its components mean."""
    if node.IsA(VECTOR_VOLUME):
        node.SetVoxelVectorType(model.GetVoxelVectorType())
    if node.GetDisplayNode() and model.GetDisplayNode() and (table := model.GetDisplayNode().GetColorNodeID()):
        node.GetDisplayNode().SetAndObserveColorNodeID(table)


def flip_vectors(vectors: Volume) -> Volume:
    """Turn a field of vectors from LPS to RAS, in place."""
    from medkernels.device import CpuDevice

    rows = vectors.array.reshape(-1, 3 * vectors.shape[-1])
    assert np.may_share_memory(rows, vectors.array)
    signs = np.tile(np.array([-1, -1, 1], rows.dtype), vectors.shape[-1])  # NumPy is slow along an axis of three

    def flip(start: int, stop: int) -> None:
        rows[start:stop] *= signs

    CpuDevice().run(flip, len(rows), threads=1 + rows.size // FLIPS_PER_THREAD)
    return vectors


def set_window(node: Any, window: tuple[float, float]) -> None:
    """Display `node` from the first value to the second, if it is a node that has a window."""
    display = node.GetDisplayNode()
    if display is None or not display.IsA("vtkMRMLScalarVolumeDisplayNode"):
        return
    with slicer.util.NodeModify(display):
        display.SetAutoWindowLevel(False)
        display.SetWindowLevelMinMax(*window)


def window_of(node: Any) -> tuple[float, float]:
    """The range that `node` is displayed with, or a sensible one if it has none."""
    display = node.GetDisplayNode()
    if display is None or not display.IsA("vtkMRMLScalarVolumeDisplayNode"):
        return sample_window(voxels(node.GetImageData()))
    shown = display.GetWindowLevelMin(), display.GetWindowLevelMax()
    if not display.GetAutoWindowLevel():
        return shown
    # Slicer's automatic window can be out of date, and one infinite or huge voxel spoils it.
    low, high = sample_window(voxels(node.GetImageData()))
    slack = (high - low) / 10
    return shown if shown[0] <= low + slack and shown[1] >= high - slack else (low, high)


def sample_window(array: np.ndarray) -> tuple[float, float]:
    """A range that shows all but the most extreme finite values."""
    picks = np.random.default_rng(0).integers(array.size, size=min(array.size, WINDOW_SAMPLES))
    sample = array.flat[picks].astype(np.float64)
    sample = sample[np.isfinite(sample)]
    low, high = np.percentile(sample, [0.5, 99.5]).tolist() if sample.size else (0.0, 0.0)
    return (low, high) if high > low else (low, low + 1)
