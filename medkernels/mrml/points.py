"""Pairs of landmarks, from two markups nodes."""

from typing import Any, NamedTuple

import numpy as np
import vtk

from medkernels.errors import InputError
from medkernels.mrml import geometry
from medkernels.mrml.geometry import FLIP
from medkernels.mrml.nodes import MARKUPS, require, require_pair
from medkernels.mrml.transforms import Replaced


class PointPairs(NamedTuple):
    """Rows of RAS points in the world, with their indices in the lists. A pair with an unplaced point is left out."""

    indices: list[int]
    fixed: np.ndarray
    moving: np.ndarray

    @classmethod
    def of(cls, nodes: Any, role: str, replaced: Replaced) -> "PointPairs":
        """From the fixed and the moving node, whose points are paired by their order."""
        nodes = require_pair(nodes, role)
        for node, side in zip(nodes, ("fixed", "moving"), strict=True):
            require(node, f"{side} {role}", MARKUPS)
        counts = [node.GetNumberOfControlPoints() for node in nodes]
        if counts[0] != counts[1]:
            raise InputError(f"there are {counts[0]} fixed {role} but {counts[1]} moving {role}")
        indices = [
            index
            for index in range(counts[0])
            if all(node.GetNthControlPointPositionStatus(index) == node.PositionDefined for node in nodes)
        ]
        if not indices:
            raise InputError(f"the lists of {role} hold no placed pair")
        return cls(indices, *(world_points(*side, indices) for side in zip(nodes, replaced, strict=True)))

    @property
    def lps(self) -> tuple[np.ndarray, np.ndarray]:
        """As the engine takes them."""
        return geometry.moved(FLIP, self.fixed), geometry.moved(FLIP, self.moving)

    def errors(self, transform: Any = None) -> np.ndarray:
        """The distance in millimetres from each moving point to where a transform node sends its fixed partner."""
        moving_from_fixed = vtk.vtkGeneralTransform()
        if transform is not None:
            transform.GetTransformFromWorld(moving_from_fixed)
        return np.linalg.norm(through(moving_from_fixed, self.fixed) - self.moving, axis=1)


def landmark_errors(fixed_points: Any, moving_points: Any, transform: Any = None, ignoring: Any = ()) -> np.ndarray:
    """`PointPairs.errors`, where moving points that are already under one of `ignoring` count as they lay before."""
    return PointPairs.of((fixed_points, moving_points), "points", Replaced((), ignoring)).errors(transform)


def world_points(node: Any, ignoring: tuple[Any, ...], indices: list[int]) -> np.ndarray:
    """Some control points of a markups node, under its transforms up to the first in `ignoring`."""
    local = np.reshape([node.GetNthControlPointPosition(index) for index in indices], (-1, 3))
    return through(geometry.world_from_local(node, ignoring), local)


def through(transform: Any, points: np.ndarray) -> np.ndarray:
    """Rows of (x, y, z) through a VTK transform."""
    if (matrix := geometry.linear_part(transform)) is not None:
        return geometry.moved(matrix, points)
    return np.reshape([transform.TransformPoint(point) for point in points.tolist()], (-1, 3))
