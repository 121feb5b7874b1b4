"""Each operation on both devices, against float64 references and known truth."""

import cv2
import numpy as np
import pytest
from scipy import ndimage

from medkernels.mosaic import backend as constants
from medkernels.mosaic.backend import CELLS, FINE, LEVEL_STARTS, UNSEEN, Optics, level_of
from medkernels.mosaic.devices import open_backend
from medkernels.mosaic.homography import motion, shape_of, transform
from medkernels.mosaic.view.field import Field, whole_frame
from medkernels.mosaic.view.geometry import SIDE, View, cell_centres
from medkernels.mosaic.view.lens import Lens
from medkernels.mosaic.view.shots import hidden_by
from medkernels.mosaic.warps import BENDS, Warp
from Testing.mosaic.scenes import picture


@pytest.fixture
def backend(device):
    backend = open_backend(device)
    with backend.active():
        yield backend


def optics_for(backend, shape, circle=None, lens=None):
    view = View(shape, Field(whole_frame(shape), circle), lens)
    table = None if lens is None else backend.upload(view.table)
    return Optics(view, backend.upload(view.centrality), table, backend.zeros(LEVEL_STARTS[-1:], np.float32))


def pyramid_of(backend, frame, optics):
    return backend.frames.condition(
        backend.frames.develop(np.ascontiguousarray(frame), 1, optics), optics, hidden_by(None)
    )[0]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("dtype", "top"), [(np.uint8, 255), (np.uint16, 4095)])
def test_develop_crops_and_scales(backend, channels, dtype, top):
    frame = np.random.default_rng(0).integers(0, top + 1, (81, 133, channels)).astype(dtype)
    optics = optics_for(backend, (81, 133), circle=(70, 30, 40))
    found = backend.download(backend.frames.develop(frame, 255 / top, optics))
    assert (optics.view.left, optics.view.top, found.shape) == (31, 0, (70, 79, 4))
    assert abs(found[..., :3] - frame[:70, 31:110, :3] * (255 / top)).max() <= 0.501


def test_develop_undistorts_as_opencv_does(backend):
    frame = np.ascontiguousarray(picture()[200:320, 200:360])
    matrix, coefficients = np.array([[150, 0, 82], [0, 155, 58], [0, 0, 1.0]]), np.array([-0.25, 0.06, 0.002, -0.003])
    optics = optics_for(backend, frame.shape[:2], lens=Lens.checked(matrix, coefficients))
    found = backend.download(backend.frames.develop(frame, 1, optics))[-optics.view.top :, -optics.view.left :]
    assert abs(found[:120, :160, :3].astype(int) - cv2.undistort(frame, matrix, coefficients)).max() <= 2


def area_means(image, count):
    """Exact means over `count` equal spans of the first axis."""
    edges = np.linspace(0, len(image), count + 1)
    spans = np.minimum(edges[1:, None], np.arange(len(image)) + 1) - np.maximum(edges[:-1, None], np.arange(len(image)))
    return np.tensordot(spans.clip(0) * count / len(image), image, 1)


@pytest.mark.parametrize(("shape", "circle"), [((331, 331), (165, 165, 150)), ((97, 150), None)])
def test_condition_matches_float64(backend, shape, circle):
    frame = np.ascontiguousarray(picture()[100 : 100 + shape[0], 100 : 100 + shape[1]])
    optics = optics_for(backend, shape, circle)
    developed = backend.frames.develop(frame, 1, optics)
    hidden = np.zeros((CELLS, CELLS), bool)
    hidden[3:6, 9] = True
    pyramid, cells = backend.frames.condition(developed, optics, hidden)

    view, rgb = optics.view, backend.download(developed)[..., :3]
    padding = [(pad, view.side - pad - length) for pad, length in zip(view.padding, rgb.shape, strict=False)]
    working = area_means(area_means(np.pad(rgb, [*padding, (0, 0)], "edge"), SIDE).swapaxes(0, 1), SIDE).swapaxes(0, 1)
    weight = (view.centrality > 0).astype(float)
    sums = (np.dstack([working, np.ones_like(weight)]) * weight[..., None]).reshape(CELLS, 16, CELLS, 16, 4).sum((1, 3))
    np.testing.assert_allclose(cells, sums, atol=40)
    weight *= np.kron(~hidden, np.ones((16, 16)))
    weighted = np.log(working @ constants.LUMA + constants.LOG_OFFSET) * weight
    for level, sigmas in enumerate(constants.SIGMAS):
        value, share = (area_means(area_means(part, SIDE >> level).T, SIDE >> level).T for part in (weighted, weight))
        known = share > constants.MIN_WEIGHT
        blur = {"mode": "constant", "radius": constants.BLUR_RADIUS}
        fine, wide = (
            np.divide(*(ndimage.gaussian_filter(x, s, **blur)[known] for x in (value, share))) for s in sigmas
        )
        found = level_of(backend.download(pyramid), level)
        np.testing.assert_array_equal(np.isfinite(found), known)
        np.testing.assert_allclose(constants.KNEE * np.sinh(found[known]), fine - wide, atol=0.003)


def two_views(backend, amounts):
    """Pyramids of the placenta and of it moved by known amounts; the optics; and the true matrix."""
    optics, truth = optics_for(backend, (200, 200), (99.5, 99.5, 98)), motion(np.array(amounts))
    in_frame = optics.view.frame_from_view @ truth @ optics.view.view_from_frame
    crop = np.array([[1, 0, 180], [0, 1, 210], [0, 0, 1.0]])
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    frames = [
        cv2.warpPerspective(picture(), crop @ matrix, (200, 200), flags=flags) for matrix in (in_frame, np.eye(3))
    ]
    return [pyramid_of(backend, frame, optics) for frame in frames], optics, truth


@pytest.mark.parametrize("freedoms", [4, 6, 8])
def test_align_recovers_each_model(backend, freedoms):
    amounts = np.array([0.05, -0.04, 0.03, 0.02, 0.01, -0.012, 0.006, -0.008]) * (np.arange(8) < freedoms)
    (moved, reference), _, truth = two_views(backend, amounts)
    good, unrelated = backend.alignment.align(
        moved, [reference] * 2, [np.eye(3), np.diag([-1, -1, 1.0])], range(3), freedoms
    )
    probes = 0.7 * cell_centres(3)
    assert abs(transform(good.matrix, probes) - transform(truth, probes)).max() * SIDE / 2 < 0.1
    assert abs(shape_of(good.matrix)[freedoms:]).max(initial=0) < 1e-5
    correlations = [fit.tiles[:, 3].sum() / np.sqrt(fit.tiles[:, 1:3].sum(axis=0).prod()) for fit in (good, unrelated)]
    assert correlations[0] > 0.97 and correlations[1] < 0.3


def test_align_without_overlap_keeps_its_start(backend):
    (moved, reference), _, _ = two_views(backend, np.zeros(8))
    start = motion(np.array([5.0, 0, 0, 0, 0, 0, 0, 0]))
    (fit,) = backend.alignment.align(moved, [reference], [start], range(3), 8)
    np.testing.assert_array_equal(fit.matrix, start)
    assert not fit.tiles.any()


def test_devices_align_alike(cpu, cuda):
    fits = []
    for backend in map(open_backend, (cpu, cuda)):
        with backend.active():
            (moved, reference), _, _ = two_views(backend, [0.05, -0.04, 0.03, 0.02, 0.01, 0, 0.005, 0])
            fits += backend.alignment.align(moved, [reference], [np.eye(3)], range(3), 8)
    np.testing.assert_allclose(fits[0].matrix, fits[1].matrix, atol=1e-4)
    np.testing.assert_allclose(fits[0].tiles, fits[1].tiles, atol=0.03)


def test_match_finds_how_each_tile_departs_from_the_homography(backend):
    optics, matrix = (
        optics_for(backend, (200, 200), (99.5, 99.5, 98)),
        motion(np.array([0.3, -0.1, 0.05, 0, 0, 0, 0.04, 0])),
    )
    truth = Warp(matrix, np.random.default_rng(0).normal(0, 0.004, len(BENDS)))
    pixels = transform(optics.view.view_from_frame, np.indices((200, 200)).T.reshape(-1, 2))
    frames = [
        cv2.remap(picture(), np.float32(transform(optics.view.frame_from_view, at) + 200).reshape(200, 200, 2), None, 2)
        for at in (truth.forward(pixels), pixels)
    ]
    moved, reference = (pyramid_of(backend, frame, optics) for frame in frames)
    tiles, far = backend.alignment.match(moved, [reference] * 2, [matrix, motion(5 * np.eye(8)[0])])
    tiles = tiles[tiles[:, 4] * tiles[:, 6] > tiles[:, 5] ** 2]
    wanted = transform(np.linalg.inv(matrix), truth.forward(tiles[:, :2])) - tiles[:, :2]
    assert len(tiles) > 30 and not far.any()
    assert np.median(abs(tiles[:, 2:4] - wanted)) * SIDE / 2 < 0.1 < np.median(abs(wanted)) * SIDE / 10


def test_differences_match_float64(backend):
    rng = np.random.default_rng(0)
    looks, others = ndimage.gaussian_filter(rng.normal(0, 2, (2, 3, FINE, FINE, 4)), (0, 0, 1, 1, 0)).astype("f4")
    looks[:, :5], others[:, 20:25] = np.nan, np.nan
    own, other = np.array([0, 2, 2]), np.array([1, 0, 2])
    first, second = (Warp(motion(rng.normal(0, 0.1, (3, 8))), rng.normal(0, 0.005, (3, len(BENDS)))) for _ in "ab")
    found = backend.painting.differences(backend.upload(looks), own, first, backend.upload(others), other, second)
    for pair, there in enumerate(second.backward(first.forward(cell_centres(FINE)), 2)):
        column, row = np.clip((there.T + 1) * FINE / 2 - 0.5, 0, FINE - 2).astype(int)
        corners = np.array([others[other[pair], row + j, column + i, :3] for i in (0, 1) for j in (0, 1)], float)
        value = looks[own[pair], ..., :3].reshape(-1, 3)
        wanted = 100 * abs(value - np.clip(value, corners.min(axis=0), corners.max(axis=0))).max(axis=1)
        wanted = np.where(np.isnan(wanted) | (abs(there).max(axis=1) >= 1), UNSEEN, np.minimum(wanted, UNSEEN - 1))
        assert np.mean(wanted < UNSEEN) > 0.4 and np.mean(abs(found[pair].ravel() - wanted) > 0.51) < 1e-3


def test_learn_pattern_adds_the_residual(backend):
    own, other, pattern = np.random.default_rng(0).standard_normal((3, LEVEL_STARTS[-1]), np.float32)
    own[::7] = np.nan
    matrix, learnt = motion(np.array([0.3, 0.1, 0.1, 0, 0, 0, 0.05, 0])), backend.upload(pattern.copy())
    backend.alignment.learn_pattern(backend.upload(own), backend.upload(other), matrix, learnt, 0.25)
    for level in range(constants.LEVELS):
        side = SIDE >> level
        at = (transform(matrix, cell_centres(side)).T[::-1] + 1) * side / 2 - 0.5
        there = ndimage.map_coordinates(level_of(other, level), at, order=1, cval=np.nan).reshape(side, side)
        wanted = level_of(pattern, level) + 0.25 * np.nan_to_num(level_of(own, level) - there)
        assert np.mean(abs(level_of(backend.download(learnt), level) - wanted) > 1e-3) < 1e-3


@pytest.mark.parametrize("cells", [CELLS, FINE])
def test_paint_matches_float64(backend, cells):
    rng, frame = np.random.default_rng(0), np.ascontiguousarray(picture()[200:300, 200:300])
    optics, before = optics_for(backend, (100, 100), (50, 50, 48)), rng.integers(0, 256, (90, 120, 4), np.uint8)
    before[:30] = 0
    gains = rng.uniform(0.6, (1.4, 1.4, 1.4, 1), (cells, cells, 4)).astype(np.float32)
    gains[: cells // 4, : cells // 2, 3] = 0
    matrix = np.array([[0.02, 0.004, -1.4], [-0.003, 0.022, -0.8], [0.0004, 0, 1]])
    warp = Warp(np.linalg.inv(matrix), rng.normal(0, 0.005, len(BENDS)), motion(rng.normal(0, 0.03, 8)))
    canvas, developed = backend.upload(before.copy()), backend.frames.develop(frame, 1, optics)
    backend.painting.paint(canvas, (5, 3, 110, 85), warp, developed, optics, backend.upload(gains))

    points = warp.backward(np.indices((120, 90)).T.reshape(-1, 2), 2)

    def sample(image, at):
        planes = np.atleast_3d(image).astype(float).transpose(2, 0, 1)
        values = [ndimage.map_coordinates(plane, at.T[::-1], order=1, mode="nearest") for plane in planes]
        return np.stack(values, -1).reshape(90, 120, -1)

    gain = sample(gains, (points + 1) * cells / 2 - 0.5)
    colour = sample(backend.download(developed)[..., :3], transform(optics.view.picture_from_view, points))
    central = 255 * sample(optics.view.centrality, (points + 1) * SIDE / 2 - 0.5)
    claim, best = central * gain[..., 3:] + 1e-9, before[..., 3:]
    blended = before[..., :3] + (np.minimum(colour * gain[..., :3], 255) - before[..., :3]) / (1 + (best / claim) ** 16)
    touched = (central >= 1) & (best <= 1.5 * np.minimum(central, claim)) & (gain[..., 3:] >= constants.LEAST_CLAIM)
    touched[:3] = touched[85:] = touched[:, :5] = touched[:, 110:] = False
    wanted = np.where(touched, np.dstack([blended, np.maximum(claim, best).clip(1)]), before)
    assert touched.mean() > 0.2 and np.mean(abs(backend.download(canvas) - wanted) > 0.6) < 1e-3


@pytest.mark.parametrize(("box", "step"), [((3, 4, 20, 9), 1), ((-5, -3, 45, 37), 2), ((-7, 2, 9, 42), 4)])
def test_crop_pads_with_nothing(backend, box, step):
    canvas = np.random.default_rng(0).integers(1, 256, (30, 33, 4), np.uint8)
    left, top, right, bottom = np.array(box) + 20
    wanted = np.pad(canvas, ((20, 20), (20, 20), (0, 0)))[top:bottom:step, left:right:step]
    np.testing.assert_array_equal(backend.download(backend.painting.crop(backend.upload(canvas), box, step)), wanted)
