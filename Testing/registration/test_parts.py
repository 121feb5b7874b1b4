"""The bands, the optimisers and the searches, each on its own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, optimize

from medkernels.registration import pyramid, splines, unmatched
from medkernels.registration.backend import POSE, TALLY_ONE, filtered
from medkernels.registration.devices import open_backend
from medkernels.registration.images import prepare
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.optimizers import Descent, Problem
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.phantom import make_pair
from medkernels.registration.search import blocks, poses
from medkernels.volume import Volume

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def dense(band, size):
    matrix = np.zeros((len(band), size))
    for row, (first, *weights) in zip(matrix, band, strict=True):
        row[int(first) : int(first) + len(weights)] = weights
    return matrix


@quick
@given(st.integers(1, 40))
def test_prefilter_matches_scipy(size):
    values = np.random.default_rng(size).random(size)
    found = dense(splines.prefiltering(size), size) @ values
    assert found[1:-2] == pytest.approx(ndimage.spline_filter1d(values, mode="mirror"), abs=3e-5)


@quick
@given(st.integers(1, 60), st.integers(4, 30))
def test_transposed_is_the_adjoint(voxels, nodes):
    band = splines.evaluation(np.linspace(1, nodes - 2, voxels), nodes)
    assert np.array_equal(dense(splines.transposed(band, nodes), voxels), dense(band, nodes).T)


@quick
@given(st.integers(8, 50), st.floats(1, 30))
def test_refining_keeps_the_spline(voxels, spacing):
    fine = Lattice.covering(prepare(Volume(np.eye(voxels)), None, ""), np.full(3, spacing))
    coarse, values = fine.coarser(1), np.random.default_rng(0).random(fine.coarser(1).size[0])
    refined = dense(splines.refining(len(values), fine.size[0]), len(values)) @ values
    before = dense(coarse.spanning(0, voxels).band, len(values)) @ values
    assert dense(fine.spanning(0, voxels).band, len(refined)) @ refined == pytest.approx(before, abs=1e-6)


@quick
@given(st.integers(40, 200), st.floats(1.3, 4))
def test_shrinking_does_not_shift_the_image(size, ratio):
    smaller = round(size / ratio)
    centres = (np.arange(smaller) + 0.5) * size / smaller - 0.5
    assert (dense(splines.shrinking(size, smaller), size) @ np.arange(size))[3:-3] == pytest.approx(
        centres[3:-3], abs=0.03
    )


@pytest.mark.parametrize("shape", [(5, 7, 9), (3, 6, 5, 4)])
def test_filters_match_scipy(device, shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    with open_backend(device) as backend:
        found = backend.download(
            filtered(backend, backend.upload(values), [splines.blurring(n, 1.2) for n in shape[:3]])
        )
    assert found == pytest.approx(
        ndimage.gaussian_filter(values, 1.2, mode="nearest", radius=3, axes=(0, 1, 2)), abs=1e-6
    )


def descend_valley(backend, *settings):
    """Rosenbrock's function, taken on the host between the kernels: its best point, the metrics, and the calls."""
    parameters, calls = backend.upload(np.float32([[0.3, 0.3, 0.3, 0]] * 3)), []
    gradient, direction, tally = backend.zeros((3, 4)), backend.zeros((3, 4)), backend.zeros((1,), np.int64)

    def evaluate():
        point = backend.download(parameters)[:, :3].ravel().astype(float)
        slopes = optimize.rosen_der(point) * [np.ones(9), np.linspace(1, 1.5, 9)]
        for target, slope in zip((gradient, direction), slopes, strict=True):
            backend.copy(target, backend.upload(np.float32(np.pad(slope.reshape(3, 3), ((0, 0), (0, 1))))))
        backend.copy(tally, backend.upload(np.array([optimize.rosen(point) * TALLY_ONE], np.int64)))
        calls.append(point)

    def unrecorded(operations, ahead):
        while True:
            operations()
            yield backend.download(tally)

    backend.repeated = unrecorded
    worth = np.array([[1], [-1]]) / TALLY_ONE
    descent = Descent(backend, Problem(parameters, gradient, direction, tally, worth, evaluate, False), *settings)
    metrics = list(descent)
    return backend.download(descent.best)[:, :3].ravel(), metrics, calls


def test_lbfgs_is_about_as_quick_as_scipys(device):
    with open_backend(device) as backend:
        best, _, calls = descend_valley(backend, "lbfgs", 0.1, 500, 1e-8)
    assert best == pytest.approx(np.ones(9), abs=1e-3)
    peer = optimize.minimize(optimize.rosen, np.full(9, 0.3), jac=optimize.rosen_der, method="L-BFGS-B")
    assert len(calls) < 1.5 * peer.nfev


@pytest.mark.parametrize("first_step", [0.1, 30])
def test_both_devices_try_the_same_points(cpu, cuda, first_step):
    """The longer first step takes several backtracks, and twenty iterations go twice round the rings."""
    tried = []
    for device in cpu, cuda:
        with open_backend(device) as backend:
            tried.append(descend_valley(backend, "lbfgs", first_step, 20, 0)[2])
    assert np.array(tried[1]) == pytest.approx(np.array(tried[0]), abs=2e-3)


def test_feedback_descent_runs_every_iteration_and_never_gets_worse(device):
    with open_backend(device) as backend:
        best, metrics, calls = descend_valley(backend, "feedback", 2.0, 30, 0)
    assert len(calls) == len(metrics) == 31
    assert metrics == sorted(metrics)
    assert metrics[1] == metrics[0], "the first step overshoots, and is dropped"
    assert -optimize.rosen(best) == pytest.approx(metrics[-1], rel=1e-5)
    assert metrics[-1] > metrics[0] / 4


def test_pose_scores_agree_between_devices(cpu, cuda):
    rng = np.random.default_rng(0)
    moving = rng.random((8, 9, 10), np.float32)
    moving[2, 3:5, 4] = np.nan
    points, turns = np.float32(rng.random((300, 4)) * [8, 7, 5, 1]), np.zeros(6, POSE.dtype)
    turns["turn"][..., :3], turns["place"][:, :3] = (
        poses.rotations(rng.normal(0, 0.2, (6, 3))),
        rng.normal(0, 1, (6, 3)),
    )
    scores = []
    for device in cpu, cuda:
        with open_backend(device) as backend:
            found = backend.kernels("poses").score(backend.upload(points), backend.upload(moving)[:-1], turns)
            scores.append(np.array(found.tolist()))
    assert 50 < scores[0][:, 0].min() < scores[0][:, 0].max() < 300
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)


def test_block_search_finds_two_halves_sliding_past_each_other(device):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).random((4, 40, 40), np.float32), 1)
    slid = np.concatenate([np.roll(texture[:, :20], 4, axis=2), np.roll(texture[:, 20:], -3, axis=2)], axis=1)
    fixed = prepare(Volume(texture, (2, 2, 4)), None, "")
    lattice = Lattice.covering(fixed, np.full(3, 8.0))
    with open_backend(device) as backend:
        (level,) = pyramid.build(backend, fixed, fixed, range(1), RegistrationParameters(local_contrast=0))
        found = backend.download(blocks.propose(backend, level.fixed, 1 - 5 * slid, np.ones(slid.shape, bool), lattice))
    assert found[2, 3, 4:9, :3] == pytest.approx(np.tile([8, 0, 0], (5, 1)), abs=0.5)
    assert found[2, -4, 4:9, :3] == pytest.approx(np.tile([-6, 0, 0], (5, 1)), abs=0.5)


@pytest.mark.parametrize("filler", [-3024, -32768])
def test_padding_is_left_out_and_metal_does_not_take_the_bins(filler):
    values = make_pair((32, 32, 16)).fixed.array - np.int16(1000)
    values[:, :6], values[5:7, 15:20, 15:20] = filler, np.arange(50).reshape(2, 5, 5) * 300 + 9000
    image = prepare(Volume(values), None, "")
    assert np.array_equal(image.mask, values != filler)
    assert image.low >= -1000
    assert image.high < 1700


def test_a_small_object_in_an_empty_image_sets_the_window():
    values = np.zeros((40, 100, 100), np.float32)
    values[20, 50:52, 50:55] = np.arange(1, 11).reshape(2, 5)
    image = prepare(Volume(values), None, "")
    assert image.low < 1 < 9 < image.high


@quick
@given(st.integers(0, 10**6), st.floats(0.1, 0.7))
def test_connected_voxels_are_scipys(seed, share):
    mask = np.random.default_rng(seed).random((seed % 5 + 1, 11, 9)) < share
    found = unmatched._connected(np.flatnonzero(mask), np.array(np.nonzero(mask)), mask.shape)
    assert np.array_equal(found + 1, ndimage.label(mask)[0][mask])
