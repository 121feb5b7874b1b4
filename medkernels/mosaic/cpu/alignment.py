"""Dense alignment: the twin of alignment.cu, whose opening comment gives the formulas."""

from collections.abc import Sequence

import numpy as np
from numba import float32, uint32

from medkernels.device.jit import jit
from medkernels.mosaic.backend import (
    LEVELS,
    MATCH_STEPS,
    MATCH_STIFFNESS,
    MATCH_WINDOW,
    MAX_STEPS,
    OUTLIER_SCALE,
    PIXELS_PER_SAMPLE,
    SETTLED,
    STIFFNESS,
    TILES,
    AlignmentKernels,
    Fit,
    level_of,
)
from medkernels.mosaic.cpu.images import HALF, ONE, project, to_pixels, to_view


class Kernels(AlignmentKernels):
    def align(
        self,
        pyramid: np.ndarray,
        references: Sequence[np.ndarray],
        starts: Sequence[np.ndarray],
        levels: range,
        freedoms: int,
    ) -> list[Fit]:
        fits = []
        for reference, start in zip(references, starts, strict=True):
            fit = Fit(start / start[2, 2], np.zeros((TILES * TILES, 4)))
            moved, scale = np.zeros(8), 1.0
            for level in reversed(levels):
                pair = level_of(pyramid, level), level_of(reference, level)
                free, row_step = min(freedoms, 8 - 2 * level), 1 if level else 2
                scale = refine(*pair, fit.matrix, moved, scale, free, row_step)
            compare(*pair, fit.matrix, fit.tiles)
            fits.append(fit)
        return fits

    def match(
        self, pyramid: np.ndarray, references: Sequence[np.ndarray], matrices: Sequence[np.ndarray]
    ) -> np.ndarray:
        found = np.zeros((len(references), TILES * TILES, 7))
        for reference, matrix, tiles in zip(references, matrices, found, strict=True):
            for level in reversed(range(LEVELS - 1)):
                match(level_of(pyramid, level), level_of(reference, level), np.ascontiguousarray(matrix), tiles)
        return found

    def learn_pattern(
        self, pyramid: np.ndarray, reference: np.ndarray, matrix: np.ndarray, pattern: np.ndarray, rate: float
    ) -> None:
        for level in range(LEVELS):
            images = (level_of(image, level) for image in (pyramid, reference, pattern))
            learn_pattern(*images, np.ascontiguousarray(matrix), rate)


@jit(inline=True)
def _sample(image: np.ndarray, u: float, v: float) -> tuple[float, float, float]:
    """Value and slopes, per pixel, at view coordinates; NaN outside."""
    side = len(image)
    x, y = to_pixels(u, side), to_pixels(v, side)
    if not (0 <= x < side - 1 and 0 <= y < side - 1):
        return float32(np.nan), float32(0), float32(0)
    column, row = uint32(x), uint32(y)
    x, y = x - float32(column), y - float32(row)
    a, b, c, d = image[row, column], image[row, column + 1], image[row + 1, column], image[row + 1, column + 1]
    top, bottom = a + x * (b - a), c + x * (d - c)
    return top + y * (bottom - top), b - a + y * (d - c - b + a), bottom - top


@jit(inline=True)
def _slopes(reference: np.ndarray, h: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    """The reference's value at a point of the frame, and its slopes along the frame's axes, per pixel."""
    u, v, w = project(h, x, y)
    value, slope_u, slope_v = _sample(reference, u, v)
    tilt = slope_u * u + slope_v * v
    along_x = slope_u * float32(h[0, 0]) + slope_v * float32(h[1, 0]) - tilt * float32(h[2, 0])
    return value, w * along_x, w * (slope_u * float32(h[0, 1]) + slope_v * float32(h[1, 1]) - tilt * float32(h[2, 1]))


@jit
def _linearise(
    image: np.ndarray, reference: np.ndarray, h: np.ndarray, row: int, cutoff: float, out: np.ndarray
) -> int:
    """Fill columns of `out` with the eight derivatives, the residual and the weight of a row's usable pixels."""
    side, count = len(image), 0
    y, quarter, inverse_cutoff = to_view(row, side), float32(side / 4), float32(1 / cutoff)
    for column in range(1, side - 1):
        own_x, own_y = image[row, column + 1] - image[row, column - 1], image[row + 1, column] - image[row - 1, column]
        if np.isnan(own_x + own_y):
            continue
        x = to_view(column, side)
        value, other_x, other_y = _slopes(reference, h, x, y)
        residual = image[row, column] - value
        if np.isnan(residual):
            continue
        gx, gy = quarter * (HALF * own_x + other_x), quarter * (HALF * own_y + other_y)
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
    image: np.ndarray, reference: np.ndarray, h: np.ndarray, moved: np.ndarray, scale: float, free: int, row_step: int
) -> float:
    """Improve `h` on one level, adding its steps to `moved`. Takes and returns the mean absolute residual."""
    terms, system = np.empty((10, len(image)), np.float32), np.empty((8, 9))
    for _ in range(MAX_STEPS):
        for index in range(72):
            system[index // 9, index % 9] = 0
        pixels, absolute = 0, 0.0
        for row in range(1, len(image) - 1, row_step):
            count = _linearise(image, reference, h, row, OUTLIER_SCALE * scale, terms)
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
        precision = row_step / (PIXELS_PER_SAMPLE * scale * scale)
        for first in range(8):
            for second in range(first, 8):
                system[first, second] = system[second, first] = precision * system[first, second]
            system[first, first] += STIFFNESS[first]
            system[first, 8] = precision * system[first, 8] - STIFFNESS[first] * moved[first]
        _solve(system, free)
        _compose(h, system[:, 8])
        largest = 0.0
        for first in range(8):
            moved[first] += system[first, 8]
            largest = max(largest, abs(system[first, 8]))
        if largest * len(image) / 2 < SETTLED:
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
                u, v, _ = project(h, to_view(column, side), to_view(row, side))
                a, b = image[row, column], _sample(reference, u, v)[0]
                if not np.isnan(a + b):
                    count, own, other, product = count + 1, own + a * a, other + b * b, product + a * b
            tile = row // width * TILES + across
            tiles[tile, 0] += share * count
            tiles[tile, 1] += share * own
            tiles[tile, 2] += share * other
            tiles[tile, 3] += share * product


@jit
def match(image: np.ndarray, reference: np.ndarray, h: np.ndarray, tiles: np.ndarray) -> None:
    """Improve each tile's shift on one level."""
    side = len(image)
    width = side // TILES
    window, half = max(width, MATCH_WINDOW), float32(side / 2)
    row_step = window // MATCH_WINDOW
    for tile in range(TILES * TILES):
        left, top = tile % TILES * width - (window - width) // 2, tile // TILES * width - (window - width) // 2
        out, scale = tiles[tile], 1.0
        for _ in range(MATCH_STEPS):
            shift_x, shift_y, inverse_cutoff = float32(out[2]), float32(out[3]), float32(1 / (OUTLIER_SCALE * scale))
            xx = xy = yy = pull_x = pull_y = both_xx = both_xy = both_yy = at_x = at_y = absolute = count = float32(0)
            for row in range(max(top, 1), min(top + window, side - 1), row_step):
                y = to_view(row, side)
                for column in range(max(left, 1), min(left + window, side - 1)):
                    own_x = HALF * half * (image[row, column + 1] - image[row, column - 1])
                    own_y = HALF * half * (image[row + 1, column] - image[row - 1, column])
                    x = to_view(column, side)
                    value, other_x, other_y = _slopes(reference, h, x + shift_x, y + shift_y)
                    residual, other_x, other_y = image[row, column] - value, half * other_x, half * other_y
                    if np.isnan(own_x + own_y + residual):
                        continue
                    weight = ONE / (ONE + (residual * inverse_cutoff) ** 2)
                    gx, gy = HALF * (own_x + other_x), HALF * (own_y + other_y)
                    xx, xy, yy = xx + weight * gx * gx, xy + weight * gx * gy, yy + weight * gy * gy
                    pull_x, pull_y = pull_x + weight * gx * residual, pull_y + weight * gy * residual
                    both_xx, both_yy = both_xx + weight * own_x * other_x, both_yy + weight * own_y * other_y
                    both_xy += weight * HALF * (own_x * other_y + own_y * other_x)
                    detail = weight * (gx * gx + gy * gy)
                    at_x, at_y = at_x + detail * x, at_y + detail * y
                    absolute, count = absolute + abs(residual), count + ONE
            if count < 0.3 * MATCH_WINDOW * window:
                out[4] = out[5] = out[6] = 0
                break
            scale = max(absolute / count, 0.01)
            precision = row_step / (PIXELS_PER_SAMPLE * scale * scale)
            a, b, d = precision * xx + MATCH_STIFFNESS, precision * xy, precision * yy + MATCH_STIFFNESS
            e, f = precision * pull_x - MATCH_STIFFNESS * out[2], precision * pull_y - MATCH_STIFFNESS * out[3]
            step_x, step_y = (d * e - b * f) / (a * d - b * b), (a * f - b * e) / (a * d - b * b)
            out[0], out[1] = at_x / (xx + yy + 1e-9), at_y / (xx + yy + 1e-9)
            out[2], out[3] = out[2] + step_x, out[3] + step_y
            out[4], out[5], out[6] = precision * both_xx, precision * both_xy, precision * both_yy
            if max(abs(step_x), abs(step_y)) * half < SETTLED:
                break


@jit
def learn_pattern(image: np.ndarray, reference: np.ndarray, pattern: np.ndarray, h: np.ndarray, rate: float) -> None:
    side = len(image)
    for row in range(side):
        for column in range(side):
            u, v, _ = project(h, to_view(column, side), to_view(row, side))
            residual = image[row, column] - _sample(reference, u, v)[0]
            if not np.isnan(residual):
                pattern[row, column] += float32(rate) * residual
