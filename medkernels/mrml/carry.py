"""Copies of volumes, sequences, segmentations, models and markups, carried through a registration's transform."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from medkernels.errors import InputError
from medkernels.mrml import geometry, images, sequences
from medkernels.mrml.geometry import FLIP
from medkernels.mrml.nodes import MARKUPS, MODEL, SCALAR_VOLUME, SEGMENTATION, SEQUENCE, plain_class, require
from medkernels.mrml.points import through, world_points
from medkernels.mrml.segments import Labels, write_segments
from medkernels.mrml.snapshots import Snapshot
from medkernels.mrml.transforms import Replaced, moving_from_fixed, read_transform
from medkernels.progress import Progress, span
from medkernels.volume import Volume

PROBES = 2000  # voxels of the result that are tested for whether an image reaches them


class Route:
    """A result's transform, one way, to the grid of the volume node `like`. Any thread may use it."""

    def __init__(self, transform: Any, like: Any, inverse: bool, interpolation: str | None, outside: Any) -> None:
        self._transform, replaced = read_transform(transform), Replaced.by(transform)
        self.ignoring, beyond = replaced if inverse else replaced[::-1]
        self.grid = Snapshot.of(like, "reference volume", ignoring=beyond, vectors=True).grid()
        self.like, self._inverse, self._interpolation, self._outside = like, inverse, interpolation, outside
        self._back: Any = None
        self.warnings: list[str] = []

    @property
    def back(self) -> Any:
        """The chain from where things arrive to where they came from."""
        from medkernels.warp import Chain

        if self._back is None:
            chain = Chain.from_sitk(self._transform.to_sitk())
            self._back = chain.inverse() if self._inverse else chain
        return self._back

    def image(self, snapshot: Snapshot, progress: Progress) -> Volume:
        from medkernels.warp import warp

        progress(0.0, f"Carrying {snapshot.name}")
        source = snapshot.in_world(progress)
        if snapshot.is_labels:
            return warp(source, self.back, self.grid, "nearest", 0, quiet=True)
        probes = np.random.default_rng(0).integers(self.grid.size, size=(PROBES, 3))
        places = self.back.map(geometry.moved(self.grid.lps_from_index, probes))
        indices = geometry.moved(np.linalg.inv(source.lps_from_index), places) + 0.5
        if not ((indices >= 0) & (indices <= source.size)).all(axis=1).any():
            self.warnings.append(f"little or none of {snapshot.name} lands on the grid: is it on the other side?")
        try:
            return warp(source, self.back, self.grid, self._interpolation, self._outside, quiet=True)
        except InputError as error:
            raise InputError(f"{snapshot.name}: {error}") from None

    def points(self, ras: np.ndarray, name: str) -> np.ndarray:
        arrived = geometry.moved(FLIP, self.back.inverse().map(geometry.moved(FLIP, ras)))
        if lost := np.isnan(arrived).any(axis=1).sum():
            raise InputError(f'{lost} points of "{name}" cannot be carried, since the transform folds there')
        return arrived

    def for_vtk(self) -> Any:
        transform = moving_from_fixed(self._transform)
        return transform if self._inverse else transform.GetInverse()


class Load:
    """One node on its way. The constructor reads it, `work` may run on any thread, and `write` fills the copy."""

    def __init__(self, node: Any, route: Route) -> None:
        self.node, self._route, self._name = node, route, node.GetName()
        self.class_name = node.GetClassName()
        self._read()

    @staticmethod
    def of(node: Any, route: Route) -> "Load":
        kinds = {SCALAR_VOLUME: _Image, SEQUENCE: _Frames, SEGMENTATION: _Segments, MODEL: _Mesh, MARKUPS: _Markups}
        require(node, "node to carry", *kinds)
        return next(kind for name, kind in kinds.items() if node.IsA(name))(node, route)

    def _read(self) -> None:
        raise NotImplementedError

    def work(self, progress: Progress) -> None:
        raise NotImplementedError

    def write(self, copy: Any) -> Iterator[None] | None:
        raise NotImplementedError

    def _copy_display(self, copy: Any) -> None:
        copy.CreateDefaultDisplayNodes()
        if self.node.GetDisplayNode() and copy.GetDisplayNode():
            copy.GetDisplayNode().CopyContent(self.node.GetDisplayNode())
            copy.GetDisplayNode().RemoveAllViewNodeIDs()
            copy.SetDisplayVisibility(True)


class _Image(Load):
    def _read(self) -> None:
        self._snapshot = Snapshot.of(self.node, "volume", ignoring=self._route.ignoring, vectors=True)
        self.class_name = plain_class(self.node)

    def work(self, progress: Progress) -> None:
        self._volume = self._route.image(self._snapshot, progress)
        if self._snapshot.is_labels and self._snapshot.array.any() and not self._volume.array.any():
            self._route.warnings.append(f'no label of "{self._name}" lands on the grid')

    def write(self, copy: Any) -> None:
        images.write_volume(copy, self._volume, images.window_of(self.node))
        images.copy_look(copy, self.node)


class _Frames(Load):
    def _read(self) -> None:
        node, proxy = self.node, sequences.proxy_of(self.node)
        self._frames = [
            Snapshot.of(node.GetNthDataNode(n), "frame", ignoring=self._route.ignoring, placed_as=proxy, vectors=True)
            for n in range(sequences.require_volume_sequence(node, "sequence"))
        ]
        self._values = [node.GetNthIndexValue(n) for n in range(len(self._frames))]
        self._frame_class = getattr(slicer, plain_class(node.GetNthDataNode(0)))

    def work(self, progress: Progress) -> None:
        count = len(self._frames)
        self._volumes = [
            self._route.image(frame, span(progress, n / count, (n + 1) / count)) for n, frame in enumerate(self._frames)
        ]

    def write(self, copy: Any) -> Iterator[None]:
        def frame() -> Any:
            images.write_volume(node := self._frame_class(), self._volumes.pop(0))
            return node

        items = ((value, frame()) for value in self._values)
        yield from sequences.write_sequence(copy, sequences.Index.of(self.node), items)
        if sequences.browser_of(self.node) is not None:
            sequences.play_together(self.node, copy)


class _Segments(Load):
    def _read(self) -> None:
        self._labels = Labels(self.node, "segmentation", ignoring=self._route.ignoring)
        self._segments = {}
        for part in self._labels.parts or ():
            self._segments[part] = segment = slicer.vtkSegment()
            segment.DeepCopyMetadata(self.node.GetSegmentation().GetSegment(part.id))

    def work(self, progress: Progress) -> None:
        self._layers = {}
        for layer, snapshot in self._labels.layers.items():
            self._layers[layer] = volume = self._route.image(snapshot, progress)
            before, after = (np.unique(array[array != 0]) for array in (snapshot.array, volume.array))
            gone = np.setdiff1d(before, after)
            if lost := [part.name for part in self._segments if part.layer == layer and part.value in gone]:
                self._route.warnings.append(f'these segments of "{self._name}" miss the grid: {", ".join(lost)}')

    def write(self, copy: Any) -> Iterator[None]:
        write_segments(copy, self._route.like, self._layers, self._segments)
        self._copy_display(copy)
        yield
        if self.node.GetSegmentation().ContainsRepresentation("Closed surface"):
            copy.CreateClosedSurfaceRepresentation()


class _Mesh(Load):
    def _read(self) -> None:
        mesh = self.node.GetMesh()
        if mesh is None or not mesh.GetNumberOfPoints():
            raise InputError(f'the model "{self._name}" is empty')
        self._mesh = mesh.NewInstance()
        self._mesh.DeepCopy(mesh)
        self._world_from_local = geometry.world_from_local(self.node, self._route.ignoring)

    def work(self, progress: Progress) -> None:
        progress(0.0, f'Carrying "{self._name}"')
        ras = through(self._world_from_local, vtk_to_numpy(self._mesh.GetPoints().GetData()).astype(float))
        self._mesh.GetPoints().SetData(numpy_to_vtk(self._route.points(ras, self._name), deep=True))
        had_normals = self._mesh.GetPointData().GetNormals() is not None
        for data in (self._mesh.GetPointData(), self._mesh.GetCellData()):
            data.SetNormals(None)
        if had_normals and self._mesh.IsA("vtkPolyData"):
            normals = vtk.vtkPolyDataNormals()
            normals.SetInputData(self._mesh)
            normals.SplittingOff()
            normals.ConsistencyOff()
            normals.Update()
            self._mesh.GetPointData().SetNormals(normals.GetOutput().GetPointData().GetNormals())

    def write(self, copy: Any) -> None:
        copy.SetAndObserveMesh(self._mesh)
        self._copy_display(copy)


class _Markups(Load):
    def _read(self) -> None:
        node = self.node
        placed = [
            n
            for n in range(node.GetNumberOfControlPoints())
            if node.GetNthControlPointPositionStatus(n) == node.PositionDefined
        ]
        self._points = world_points(node, self._route.ignoring, placed)

    def work(self, progress: Progress) -> None:
        self._route.points(self._points, self._name)  # VTK would only guess where there is no answer

    def write(self, copy: Any) -> None:
        # Planes and boxes have more than their points, and know how to move it.
        whole = vtk.vtkGeneralTransform()
        whole.PostMultiply()
        whole.Concatenate(geometry.world_from_local(self.node, self._route.ignoring))
        whole.Concatenate(self._route.for_vtk())
        copy.CopyContent(self.node)
        copy.ApplyTransform(whole)
        self._copy_display(copy)
