"""Numba twins of `kernels/align.cu` and `kernels/canvas.cu`, whose opening comments give the formulas."""

import numpy as np
from numba import float32, uint32

from medkernels.device.jit import jit
from medkernels.mosaic.operations import CELLS, TILES

HALF, ONE = np.float32(0.5), np.float32(1)


@jit(inline=True)
def _pixels(view: float, side: int) -> float:
    return (view + ONE) * float32(side // 2) - HALF


@jit(inline=True)
def _sample(image: np.ndarray, u: float, v: float) -> tuple[float, float, float]:
    """Value and slopes, per pixel, at view coordinates; NaN outside."""
    side = len(image)
    x, y = _pixels(u, side), _pixels(v, side)
    if not (0 <= x < side - 1 and 0 <= y < side - 1):
        return float32(np.nan), float32(0), float32(0)
    column, row = uint32(x), uint32(y)
    x, y = x - float32(column), y - float32(row)
    a, b, c, d = image[row, column], image[row, column + 1], image[row + 1, column], image[row + 1, column + 1]
    top, bottom = a + x * (b - a), c + x * (d - c)
    return top + y * (bottom - top), b - a + y * (d - c - b + a), bottom - top


@jit(inline=True)
def _project(h: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    w = ONE / (float32(h[2, 0]) * x + float32(h[2, 1]) * y + float32(h[2, 2]))
    u = (float32(h[0, 0]) * x + float32(h[0, 1]) * y + float32(h[0, 2])) * w
    return u, (float32(h[1, 0]) * x + float32(h[1, 1]) * y + float32(h[1, 2])) * w, w


@jit(inline=True)
def _centre(index: int, side: int) -> float:
    return float32(2 * index + 1 - side) * float32(1 / side)


@jit
def _linearise(
    image: np.ndarray, reference: np.ndarray, h: np.ndarray, row: int, cutoff: float, out: np.ndarray
) -> int:
    """Fill columns of `out` with the eight derivatives, the residual and the weight of a row's usable pixels."""
    side, count = len(image), 0
    y, quarter = _centre(row, side), float32(side / 4)
    a, b, c, d = float32(h[0, 0]), float32(h[0, 1]), float32(h[1, 0]), float32(h[1, 1])
    tilt_x, tilt_y, inverse_cutoff = float32(h[2, 0]), float32(h[2, 1]), float32(1 / cutoff)
    for column in range(1, side - 1):
        own_x, own_y = image[row, column + 1] - image[row, column - 1], image[row + 1, column] - image[row - 1, column]
        if np.isnan(own_x + own_y):
            continue
        x = _centre(column, side)
        u, v, w = _project(h, x, y)
        value, slope_u, slope_v = _sample(reference, u, v)
        residual = image[row, column] - value
        if np.isnan(residual):
            continue
        gx = quarter * (HALF * own_x + w * (slope_u * (a - u * tilt_x) + slope_v * (c - v * tilt_x)))
        gy = quarter * (HALF * own_y + w * (slope_u * (b - u * tilt_y) + slope_v * (d - v * tilt_y)))
        out[0, count], out[1, count], out[2, count], out[8, count] = gx, gy, x, residual
        count += 1
    for i in range(count):
        gx, gy, x, ratio = out[0, i], out[1, i], out[2, i], out[8, i] * inverse_cutoff
        radial = gx * x + gy * y
        out[2, i], out[3, i], out[4, i], out[5, i] = gy * x - gx * y, radial, gx * x - gy * y, gx * y + gy * x
        out[6, i], out[7, i], out[9, i] = -radial * x, -radial * y, ONE / (ONE + ratio * ratio)
    return count


@jit
def _solve(system: np.ndarray, free: int) -> None:
    """Gauss-Jordan on the first `free` rows and columns; column 8 turns from right-hand side to solution."""
    for pivot in range(free):
        for row in range(free):
            factor = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for column in range(9):
                system[row, column] -= factor * system[pivot, column]
    for row in range(8):
        system[row, 8] = system[row, 8] / system[row, row] if row < free else 0.0


@jit
def _compose(h: np.ndarray, step: np.ndarray) -> None:
    for row in range(3):
        a, b, c = h[row, 0], h[row, 1], h[row, 2]
        h[row, 0] += a * (step[3] + step[4]) + b * (step[5] + step[2]) + c * step[6]
        h[row, 1] += a * (step[5] - step[2]) + b * (step[3] - step[4]) + c * step[7]
        h[row, 2] += a * step[0] + b * step[1]
    for index in range(9):
        h[index // 3, index % 3] /= h[2, 2]


@jit
def refine(
    image: np.ndarray,
    reference: np.ndarray,
    h: np.ndarray,
    moved: np.ndarray,
    information: np.ndarray,
    scale: float,
    free: int,
    row_step: int,
    tuning: np.ndarray,
) -> float:
    """Improve `h` on one level, adding its steps to `moved`. Takes and returns the mean absolute residual."""
    max_steps, settled, outlier_scale, pixels_per_sample = tuning[0], tuning[1], tuning[2], tuning[3]
    terms, system = np.empty((10, len(image)), np.float32), np.empty((8, 9))
    for _ in range(int(max_steps)):
        for index in range(72):
            system[index // 9, index % 9] = 0
        pixels, absolute = 0, 0.0
        for row in range(1, len(image) - 1, row_step):
            count = _linearise(image, reference, h, row, outlier_scale * scale, terms)
            pixels += count
            for i in range(count):
                absolute += abs(terms[8, i])
            for first in range(free):
                for second in range(first, 9):
                    if second < free or second == 8:
                        total = float32(0)
                        for i in range(count):
                            total += terms[9, i] * terms[first, i] * terms[second, i]
                        system[first, second] += total
        scale = max(absolute / max(pixels, 1), 0.01)
        precision = row_step / (pixels_per_sample * scale * scale)
        for first in range(8):
            for second in range(first, 8):
                entry = precision * system[first, second]
                system[first, second] = system[second, first] = entry
                information[first, second] = information[second, first] = entry
            system[first, first] += tuning[4 + first]
            system[first, 8] = precision * system[first, 8] - tuning[4 + first] * moved[first]
        _solve(system, free)
        _compose(h, system[:, 8])
        largest = 0.0
        for first in range(8):
            moved[first] += system[first, 8]
            largest = max(largest, abs(system[first, 8]))
        if largest * len(image) / 2 < settled:
            break
    return scale


@jit
def compare(image: np.ndarray, reference: np.ndarray, h: np.ndarray, tiles: np.ndarray) -> None:
    side = len(image)
    width = side // TILES
    share = 2 / (width * width)
    for row in range(0, side, 2):
        for across in range(TILES):
            count, own, other, product = 0, float32(0), float32(0), float32(0)
            for column in range(across * width, (across + 1) * width):
                u, v, _ = _project(h, _centre(column, side), _centre(row, side))
                a, b = image[row, column], _sample(reference, u, v)[0]
                if not np.isnan(a + b):
                    count, own, other, product = count + 1, own + a * a, other + b * b, product + a * b
            tile = row // width * TILES + across
            tiles[tile, 0] += share * count
            tiles[tile, 1] += share * own
            tiles[tile, 2] += share * other
            tiles[tile, 3] += share * product


@jit
def learn_pattern(image: np.ndarray, reference: np.ndarray, pattern: np.ndarray, h: np.ndarray, rate: float) -> None:
    side = len(image)
    for row in range(side):
        for column in range(side):
            u, v, _ = _project(h, _centre(column, side), _centre(row, side))
            residual = image[row, column] - _sample(reference, u, v)[0]
            if not np.isnan(residual):
                pattern[row, column] += float32(rate) * residual


@jit(inline=True)
def _corners(x: float, y: float, width: int, height: int) -> tuple[int, int, float, float]:
    """The top left of the four pixels round a point, held inside the image, and the point's offset from it."""
    x, y = min(max(x, float32(0)), float32(width - 1)), min(max(y, float32(0)), float32(height - 1))
    column, row = uint32(min(x, float32(width - 2))), uint32(min(y, float32(height - 2)))
    return column, row, x - float32(column), y - float32(row)


@jit(inline=True)
def _mix(corners: tuple[float, float, float, float], x: float, y: float) -> float:
    a, b, c, d = corners
    top = float32(a) + x * (float32(b) - float32(a))
    return top + y * (float32(c) + x * (float32(d) - float32(c)) - top)


@jit(inline=True)
def _channel(image: np.ndarray, at: tuple[int, int, float, float], k: int) -> float:
    i, j, x, y = at
    return _mix((image[j, i, k], image[j, i + 1, k], image[j + 1, i, k], image[j + 1, i + 1, k]), x, y)


@jit
def paint(
    start: int,
    stop: int,
    left: int,
    top: int,
    right: int,
    canvas: np.ndarray,
    geometry: np.ndarray,
    picture: np.ndarray,
    centrality: np.ndarray,
    gains: np.ndarray,
) -> None:
    h, side = geometry[0], len(centrality)
    zoom, centre_x, centre_y = float32(geometry[1, 0, 0]), float32(geometry[1, 0, 2]), float32(geometry[1, 1, 2])
    for row in range(top + start, top + stop):
        for column in range(left, right):
            u, v, _ = _project(h, float32(column), float32(row))
            if not (abs(u) < ONE and abs(v) < ONE):
                continue
            i, j, x, y = _corners(_pixels(u, side), _pixels(v, side), side, side)
            corners = centrality[j, i], centrality[j, i + 1], centrality[j + 1, i], centrality[j + 1, i + 1]
            central, best = float32(255) * _mix(corners, x, y), float32(canvas[row, column, 3])
            if central < ONE or best > float32(1.5) * central:
                continue
            cell = _corners(_pixels(u, CELLS), _pixels(v, CELLS), CELLS, CELLS)
            own = max(central * _channel(gains, cell, 3), ONE)
            ratio = min(best / own, float32(2))
            for _ in range(4):
                ratio *= ratio
            share = ONE / (ONE + ratio)
            at = _corners(zoom * u + centre_x, zoom * v + centre_y, picture.shape[1], picture.shape[0])
            for k in range(3):
                new, old = (
                    min(_channel(picture, at, k) * _channel(gains, cell, k), float32(255)),
                    float32(canvas[row, column, k]),
                )
                canvas[row, column, k] = np.uint8(old + share * (new - old) + HALF)
            canvas[row, column, 3] = np.uint8(max(own, best) + HALF)
