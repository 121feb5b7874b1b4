"""The geometry shared by frames of one size and one field of view.

Tracking works in *view coordinates*, which run from -1 to 1 across the square that holds the field of view. The
*working image* samples that square, and the *picture* is the part of the undistorted frame that lies in it.
"""

from functools import cached_property

import numpy as np

from medkernels.errors import InputError
from medkernels.mosaic.homography import scaling, transform
from medkernels.mosaic.view.field import Field
from medkernels.mosaic.view.lens import Lens
from medkernels.mosaic.warps import Fitter

SIDE = 256  # of the working image: a fetoscope's fibres resolve no more, and any frame then costs the same
RIM_MARGIN = 4.0  # working pixels given up inside the rim, which is blurred and fringed
OUTLINE_POINTS, PROBES = 64, 8
VIEW_FROM_WORKING = scaling(2 / SIDE, 1 / SIDE - 1, 1 / SIDE - 1)


def cell_centres(count: int) -> np.ndarray:
    """View coordinates of a count x count grid's cells, row by row."""
    axis = (np.arange(count) + 0.5) * 2 / count - 1
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


class View:
    """Where the picture lies in the frame, and how central each of its points is."""

    def __init__(self, frame_shape: tuple[int, int], field: Field, lens: Lens | None) -> None:
        self.frame_shape, self.field, self.lens = frame_shape, field, lens
        self.left, self.top, width, height = self._bounds()
        self.picture_shape = height, width
        self.side = max(width, height)  # of the square, in frame pixels
        self.padding = (
            (self.side - height) // 2,
            (self.side - width) // 2,
        )  # of the square above and left of the picture
        middle = (self.side - 1) / 2
        self.picture_from_view = scaling(self.side / 2, middle - self.padding[1], middle - self.padding[0])
        self.frame_from_view = scaling(1, self.left, self.top) @ self.picture_from_view
        self.view_from_frame = np.linalg.inv(self.frame_from_view)

        x, y = self._in_frame(*transform(self.frame_from_view, cell_centres(SIDE)).T.reshape(2, SIDE, SIDE))
        in_box, in_rim = field.in_box(x, y), field.in_rim(x, y)
        depth = _depth(in_box)
        if not in_rim[in_box].all():
            rim_depth = _depth(in_rim | ~in_box) if field.circle is None else _depth(in_rim)
            depth = np.minimum(depth, np.maximum(rim_depth - RIM_MARGIN, 0))
        if (depth > 0).mean() < 0.03:
            raise InputError("the field of view is too thin to track: check the mask and the calibration")
        self.depth = depth  # in working pixels
        self.centrality = (depth / depth.max()).astype(np.float32)  # 0 outside, 1 farthest from any edge
        self.area = float((depth > 0).mean())  # share of the working image
        self.outline = _outline(depth > 0)

    @cached_property
    def table(self) -> np.ndarray | None:
        """For each pixel of the picture, its x and y in the distorted frame; None without a lens."""
        if self.lens is None:
            return None
        y, x = np.indices(self.picture_shape, float)
        return np.nan_to_num(np.stack(self.lens.distort(x + self.left, y + self.top), -1), nan=-1).astype(np.float32)

    def fitter(self) -> Fitter:
        """With probes all over the field of view."""
        step = SIDE // PROBES
        inside = self.depth[step // 2 :: step, step // 2 :: step] > 0
        return Fitter(cell_centres(PROBES)[(inside if inside.sum() >= 3 * PROBES else inside | True).ravel()])

    def feature_mask(self, working: bool) -> np.ndarray:
        """Where keypoints may lie, in the working image or else in the picture."""
        mask = (self.depth > 3).astype(np.uint8)
        if working:
            return mask
        rows, columns = (
            (np.arange(length) + padding + 0.5) * SIDE / self.side
            for length, padding in zip(self.picture_shape, self.padding, strict=True)
        )
        return np.ascontiguousarray(mask[rows.astype(int)][:, columns.astype(int)])

    def _in_frame(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (x, y) if self.lens is None else self.lens.distort(x, y)

    def _bounds(self) -> tuple[int, int, int, int]:
        """Left, top, width and height of the field in undistorted pixels, which may lie a little outside the frame."""
        spill = 0 if self.lens is None else 0.25
        rows, columns = (np.arange(-int(spill * n), n + int(spill * n)) for n in self.frame_shape)
        step = max(1, max(self.frame_shape) // 200)
        x, y = self._in_frame(*np.meshgrid(columns[::step].astype(float), rows[::step].astype(float)))
        inside = self.field.in_box(x, y) & self.field.in_rim(x, y)
        if not inside.any():
            raise InputError("the field of view is empty: check the mask and the calibration")
        spans = []
        for axis, hits in ((columns, inside.any(axis=0)), (rows, inside.any(axis=1))):
            first, last = np.flatnonzero(hits)[[0, -1]] * step
            spans.append(axis[max(first - step + 1, 0) : last + step])
        return int(spans[0][0]), int(spans[1][0]), len(spans[0]), len(spans[1])


def _depth(inside: np.ndarray) -> np.ndarray:
    """Each working pixel's distance from the nearest one outside, or beyond the image. SciPy is slow to import."""
    rows = np.arange(SIDE)[:, None]
    above, below = (rows - np.maximum.accumulate(np.where(each, -1, rows)) for each in (inside, inside[::-1]))
    squares = np.pad(np.minimum(above, below[::-1]).T ** 2, ((1, 1), (0, 0))).astype(np.uint16)
    least = squares.copy()
    for gap in range(1, SIDE // 2 + 1):
        further = squares + np.uint16(gap * gap)
        np.minimum(least[gap:], further[:-gap], out=least[gap:])
        np.minimum(least[:-gap], further[gap:], out=least[:-gap])
    return np.sqrt(least[1:-1].T, dtype=float, order="C")


def _outline(inside: np.ndarray) -> np.ndarray:
    """Points of the convex hull of a working mask, in view coordinates."""
    rows = np.flatnonzero(inside.any(axis=1))
    first, last = inside[rows].argmax(axis=1), SIDE - 1 - inside[rows, ::-1].argmax(axis=1)
    edge = np.hstack([[first, rows], [last, rows]]).T
    angles = (np.arange(OUTLINE_POINTS) + 0.5) * 2 * np.pi / OUTLINE_POINTS
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return transform(VIEW_FROM_WORKING, edge[(directions @ edge.T).argmax(axis=1)] + directions)
