"""SIFT's stages in float64, straight from Lowe (2004), with OpenCV's constants and descriptor layout."""

import numpy as np
from scipy import ndimage, optimize

LAYERS, SIGMA, BORDER = 3, 1.6, 5


def pyramid(image, octaves, upsample):
    """For each octave, its six images as one array."""
    image = image.astype(np.float64)
    if upsample:
        image = ndimage.map_coordinates(image, np.indices(2 * np.array(image.shape)) / 2, order=1, mode="nearest")
    first = ndimage.gaussian_filter(image, np.sqrt(SIGMA**2 - (1 if upsample else 0.25)), mode="mirror", radius=6)
    result = []
    for _ in range(octaves):
        sigmas = [np.sqrt((SIGMA * 2 ** (i / LAYERS)) ** 2 - SIGMA**2) for i in range(LAYERS + 3)]
        result.append(np.array([ndimage.gaussian_filter(first, sigma, mode="mirror") for sigma in sigmas]))
        first = result[-1][LAYERS, ::2, ::2][: first.shape[0] // 2, : first.shape[1] // 2]
    return result


def extrema(images, contrast, edge_ratio):
    """Rows of (x, y, layer, response) in one octave."""
    dog = np.diff(images, axis=0)
    threshold = 255 * contrast / LAYERS
    peaks = (dog == ndimage.maximum_filter(dog, 3)) & (dog > threshold / 2)
    peaks |= (dog == ndimage.minimum_filter(dog, 3)) & (dog < -threshold / 2)
    low = np.array([1, BORDER, BORDER])
    found = {}
    for at in np.argwhere(peaks):
        for _ in range(5):
            if (at < low).any() or (at >= dog.shape - low).any():
                break
            cube = dog[tuple(slice(i - 1, i + 2) for i in at)]
            slopes = np.gradient(cube, edge_order=2)
            gradient = np.array(slopes)[:, 1, 1, 1]
            hessian = np.array([np.gradient(slope) for slope in slopes])[:, :, 1, 1, 1]
            offset = -np.linalg.solve(hessian, gradient)
            if np.abs(offset).max() < 0.5:
                response = abs(cube[1, 1, 1] + gradient @ offset / 2)
                curvatures = np.linalg.eigvalsh(hessian[1:, 1:])
                if response >= threshold and 1 / edge_ratio < curvatures[0] / curvatures[1] < edge_ratio:
                    found[tuple(at)] = (*(at + offset)[::-1], response)
                break
            at = at + np.rint(offset).astype(int)
    return list(found.values())


def gradients(image, x, y):
    """For every inner pixel: its offset from (x, y) and its gradient, both as complex numbers."""
    rows, columns = np.indices(image.shape)[:, 1:-1, 1:-1]
    gradient = image[1:-1, 2:] - image[1:-1, :-2] + 1j * (image[2:, 1:-1] - image[:-2, 1:-1])
    offset = columns - x + 1j * (rows - y)
    near = np.abs(offset) < 40
    return offset[near], gradient[near]


def tent(distance, period=None):
    if period:
        distance = (distance + period / 2) % period - period / 2
    return np.maximum(0, 1 - np.abs(distance))


def angles(offset, gradient, sigma):
    near = np.maximum(np.abs(offset.real), np.abs(offset.imag)) <= 4.5 * sigma
    offset, gradient = offset[near], gradient[near]
    weights = np.abs(gradient) * np.exp(-0.5 * (np.abs(offset) / (1.5 * sigma)) ** 2)
    histogram = tent(np.angle(gradient, deg=True) / 10 - np.arange(36)[:, None], 36) @ weights
    here = ndimage.correlate1d(histogram, [1, 4, 6, 4, 1], mode="wrap")
    before, after = np.roll(here, 1), np.roll(here, -1)
    peaks = np.flatnonzero((here > before) & (here > after) & (here >= 0.8 * here.max()))
    peaks = peaks[np.argsort(-here[peaks])][:2]
    return np.radians(10 * (peaks + 0.5 * (before - after)[peaks] / (before - 2 * here + after)[peaks])) % (2 * np.pi)


def descriptor(offset, gradient, sigma, angle):
    cells = offset * np.exp(-1j * angle) / (3 * sigma)
    weights = np.abs(gradient) * np.exp(-(np.abs(cells) ** 2) / 8)
    centres = np.arange(4)[:, None] - 1.5
    directions = tent((angle - np.angle(gradient)) * 4 / np.pi - np.arange(8)[:, None], 8)
    places = (tent(cells.imag - centres)[:, None] * tent(cells.real - centres)).reshape(16, -1)
    values = (places @ (directions * weights).T).ravel()
    values = np.minimum(values, 0.2 * np.linalg.norm(values))
    return np.minimum(512 * values / np.linalg.norm(values), 255)


def sift(image, settings):
    """Rows of (x, y, sigma, angle, response, 128 values), strongest first."""
    rows = []
    for octave, images in enumerate(pyramid(image, len(settings.octave_shapes(image.shape)), settings.upsample)):
        step = 2.0 ** (octave - settings.upsample)
        for x, y, layer, response in extrema(images, settings.contrast, settings.edge_ratio):
            sigma = SIGMA * 2 ** (layer / LAYERS)
            window = gradients(images[round(layer)], x, y)
            for angle in angles(*window, sigma):
                rows.append([x * step, y * step, sigma * step, angle, response, *descriptor(*window, sigma, angle)])
    return np.array(sorted(rows, key=lambda row: -row[4]))


def matches(source, target, ratio):
    """The set of (source, target) indices that pass the ratio test; of several for one target, the nearest."""
    distances = np.linalg.norm(source[:, None].astype(np.float64) - target, axis=2)
    nearest = {}
    for index in np.argsort(distances.min(axis=1), kind="stable"):
        first, second = np.argsort(distances[index])[:2]
        if distances[index, first] < ratio * distances[index, second]:
            nearest.setdefault(first, index)
    return {(index, first) for first, index in nearest.items()}


def mapped(matrix, points):
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    return moved[:, :2] / moved[:, 2:]


def least_squares(model, pairs):
    """The transform with the least squared error in the target."""

    def matrix(p):
        p = [p[0], -p[1], p[2], p[1], p[0], p[3]] if model == "similarity" else p
        return np.eye(3) + np.append(p, np.zeros(9 - len(p))).reshape(3, 3)

    start = np.zeros({"similarity": 4, "affine": 6, "homography": 8}[model])
    fit = optimize.least_squares(lambda p: (mapped(matrix(p), pairs[:, :2]) - pairs[:, 2:]).ravel(), start, method="lm")
    return matrix(fit.x)
