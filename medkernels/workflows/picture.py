"""Draws a registration, for judging it at a glance."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from medkernels.registration import RegistrationResult
from medkernels.volume import Volume
from medkernels.warp import Chain
from medkernels.workflows.checks import large_error_mm
from medkernels.workflows.poses import centre, moved, subject_points

TILE_PIXELS, LINE_PIXELS, GAP_PIXELS = 400, 24, 4
WIDTH_PIXELS = 3 * (TILE_PIXELS + GAP_PIXELS)
EDGE_COLOUR, TEXT_COLOUR, MISSING_COLOUR = (255, 150, 0), (235, 235, 235), (20, 30, 60)
EDGE_COLOUR_ON_COLOUR = (0, 200, 0)  # orange would be lost in tissue and its stains
EDGE_QUANTILES = (0.8, 0.92)  # of the gradient's length: an edge is traced down to the first, from above the second
MOST_OVERSAMPLING = 3
LEAST_OVERLAP = 0.25  # of that after, below which the headers' placement would show next to nothing
# As radiologists view them: the LPS axes that run right and down, and their signs.
_VIEWS = {
    "Axial, R to L": ((0, 1), (1, 1)),
    "Coronal, R to L": ((0, 1), (2, -1)),
    "Sagittal, A to P": ((1, 1), (2, -1)),
}

Window = tuple[Any, Any]
"""Intensities, and the brightness of each from 0 to 1."""


class _Plane(NamedTuple):
    points: np.ndarray
    """[row, column, axis] in LPS, perhaps several to a pixel."""
    pixels: tuple[int, int]
    name: str


def draw_registration(result: RegistrationResult, uncertainty: Volume | None = None) -> np.ndarray:
    """An RGB picture with a row for each of three planes, or one row for a 2D image.

    The columns are the moving image before and after, under the fixed image's edges, and the likely error over the
    fixed image. Pass `result.uncertainty()` if you have it already, since it takes about as long as the run did.
    """
    import cv2

    fixed, moving = result.fixed, result.moving
    uncertainty = result.uncertainty() if uncertainty is None else uncertainty
    subject, large = subject_points(fixed), 2 * large_error_mm(fixed, moving)
    before, after, start = Chain(), Chain.from_sitk(result.transform.to_sitk()), "Before"
    shares = [_is_known(_sample(moving, chain.map(subject))).mean() for chain in (before, after)]
    if shares[0] < LEAST_OVERLAP * shares[1]:
        shift = np.eye(fixed.ndim + 1)
        shift[:-1, -1] = centre(moving) - centre(fixed)
        before, start = Chain(shift), "Before, centred"
    shown = _is_known(_sample(moving, after.map(subject)))
    planes = list(_planes(fixed, np.median(subject[shown] if shown.any() else subject, axis=0)))
    columns = [
        [_slice(image, chain, plane) for plane in planes]
        for image, chain in ((fixed, Chain()), (moving, before), (moving, after), (uncertainty, Chain()))
    ]
    colours = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_VIRIDIS).reshape(-1, 3)[:, ::-1]
    columns[0] = [values.mean(axis=-1, keepdims=True) for values in columns[0]]
    fixed_window, moving_window = _window(columns[0]), _window(columns[2])
    if moving.is_vector:  # one straight ramp from black keeps the hues
        moving_window = [0, max(moving_window[0][-1], 1e-30)], [0, 1]
    titles = f"{start}: moving, with fixed edges", "After", f"Likely error: 0 to {large:.3g} mm"
    header = np.hstack([caption(title, TILE_PIXELS + GAP_PIXELS) for title in titles])
    header[6:-6, -GAP_PIXELS - 128 : -GAP_PIXELS] = colours[::2]
    rows = [header]
    for plane, own, first, last, error in zip(planes, *columns, strict=True):
        grey, tiles = _shown(own, fixed_window), [_shown(values, moving_window) for values in (first, last)]
        edges = _edges(grey[..., 0], _is_known(own), TILE_PIXELS / max(fixed.size))
        for tile in tiles:
            tile[edges] = EDGE_COLOUR_ON_COLOUR if moving.is_vector else EDGE_COLOUR
        tiles.append((0.45 * grey + 0.55 * colours[_shown(error, ([0, large], [0, 1]))[..., 0]]).astype(np.uint8))
        spare = TILE_PIXELS - plane.pixels[0]
        margins = (0, GAP_PIXELS), (spare // 2, spare - spare // 2 + GAP_PIXELS), (0, 0)
        rows.append(np.hstack([np.pad(tile, margins) for tile in tiles]))
        if plane.name:
            rows.insert(-1, caption(plane.name))
    return np.vstack(rows)


def caption(text: str, width: int = WIDTH_PIXELS) -> np.ndarray:
    """One line of text as a strip of picture."""
    import cv2

    strip = np.zeros((LINE_PIXELS, width, 3), np.uint8)
    plain = text.encode("ascii", "backslashreplace").decode()  # all that OpenCV 4's font has
    cv2.putText(strip, plain, (4, LINE_PIXELS - 7), cv2.FONT_HERSHEY_SIMPLEX, 0.5, TEXT_COLOUR, 1, cv2.LINE_AA)
    return strip


def _planes(grid: Volume, through: np.ndarray) -> Iterator[_Plane]:
    """The grid's own planes, so that an oblique slab fills them, each turned to the nearest anatomical view."""
    n, extent = grid.ndim, grid.spacing * grid.size
    axes = max(itertools.permutations(range(n)), key=lambda order: np.abs(grid.direction[range(n), order]).sum())
    middle = np.rint(moved(np.linalg.inv(grid.lps_from_index), through))
    pixel_mm = extent[np.array(grid.size) > 1].max() / TILE_PIXELS
    oversampling = int(np.clip(np.rint(pixel_mm / grid.spacing.min()), 1, MOST_OVERSAMPLING))
    for name, view in list(_VIEWS.items())[: 1 if n == 2 else 3]:
        if any(grid.size[axes[lps]] == 1 for lps, _ in view):
            continue
        width, height = (max(2, round(extent[axes[lps]] / pixel_mm)) for lps, _ in view)
        indices = np.tile(middle, (oversampling * height, oversampling * width, 1))
        for (lps, sign), along in zip(view, (indices, indices.swapaxes(0, 1)), strict=True):
            axis, count = axes[lps], along.shape[1]
            steps = (np.arange(count) + 0.5) * grid.size[axis] / count - 0.5
            along[..., axis] = steps if sign * grid.direction[lps, axis] > 0 else steps[::-1]
        yield _Plane(moved(grid.lps_from_index, indices), (width, height), name if n == 3 else "")


def _sample(image: Volume, points: np.ndarray) -> np.ndarray:
    """[point, 1 or 3 colours], with NaN beyond the image."""
    from scipy import ndimage

    indices = moved(np.linalg.inv(image.lps_from_index), points)
    array = image.array.astype(np.float32) if image.array.dtype == np.float16 else image.array
    channels = np.moveaxis(array, -1, 0)[:3] if image.is_vector else [array]
    values = np.stack(
        [ndimage.map_coordinates(each, indices.T[::-1], np.float32, 1, "nearest") for each in channels], -1
    )
    values[((indices < -0.5) | (indices > np.subtract(image.size, 0.5))).any(axis=1)] = np.nan
    return values


def _slice(image: Volume, chain: Chain, plane: _Plane) -> np.ndarray:
    import cv2

    values = _sample(image, chain.map(plane.points.reshape(-1, image.ndim)))
    resized = cv2.resize(values.reshape(*plane.points.shape[:2], -1), plane.pixels, interpolation=cv2.INTER_AREA)
    return np.atleast_3d(resized)


def _is_known(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values).all(axis=-1)


def _window(slices: list[np.ndarray]) -> Window:
    """Half linear, and half by rank among the brighter voxels, which gives a CT's soft tissue some contrast."""
    values = np.concatenate([each[np.isfinite(each)] for each in slices])
    values = values[values > values.min(initial=np.inf)]  # the least may be padding
    low, high = np.quantile(values, [0.02, 0.995]) if values.size else (0, 1)
    if high <= low:
        return [low - 1, low], [0, 1]
    values = values.clip(low, high)
    knots = np.union1d([low, high], np.quantile(values[values > low + (high - low) / 8], np.arange(1, 8) / 8))
    return knots, ((knots - low) / (high - low) + np.linspace(0, 1, len(knots))) / 2


def _shown(values: np.ndarray, window: Window) -> np.ndarray:
    levels = np.interp(np.nan_to_num(values), *window)
    return np.where(_is_known(values)[..., None], 255 * levels, MISSING_COLOUR).astype(np.uint8)


def _edges(grey: np.ndarray, known: np.ndarray, voxel_pixels: float) -> np.ndarray:
    import cv2

    smooth = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), float(np.clip(0.5 * voxel_pixels, 1.5, 4)))
    dx, dy = (32 * cv2.Sobel(smooth, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    low, high = np.quantile(np.hypot(dx, dy), EDGE_QUANTILES)
    return (cv2.Canny(dx.astype(np.int16), dy.astype(np.int16), float(low), float(high), L2gradient=True) > 0) & known
