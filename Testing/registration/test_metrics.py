"""Each metric's value against float64, and each gradient against finite differences."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medkernels import RegistrationParameters, Volume
from medkernels.registration import Transform, pyramid
from medkernels.registration.backend import VARIANCE_FLOOR, opened
from medkernels.registration.deformable import DeformableProblem, Penalties
from medkernels.registration.images import prepare
from medkernels.registration.lattice import Lattice
from medkernels.registration.linear import LinearProblem
from medkernels.registration.optimizers import RING
from medkernels.registration.similarity import Similarity
from Testing.registration import reference

MATRIX = np.array([[1.02, 0.05, 0, 0.4], [-0.04, 0.97, 0.03, -0.7], [0, 0.02, 1.01, 0.3], [0, 0, 0, 1]])
METRICS = "mi", "nmi", "lcc"


def scene(backend, metric, cell=False):
    """A masked oblique pair on different grids, partly overlapping, under a random spline."""
    rng = np.random.default_rng(1)
    texture = ndimage.gaussian_filter(rng.random((11, 14, 38)), 1.5)
    turn = Rotation.from_rotvec([0.05, -0.04, 0.06]).as_matrix()
    fixed = prepare(
        Volume(texture[1:-1, 1:-1, 1:-2], (1, 1.2, 1.5), (1, 1, 1), turn), rng.random((9, 12, 35)) > 0.1, ""
    )
    moving = prepare(Volume(texture**2, (0.95, 1.2, 1.4)), None, "")
    parameters = RegistrationParameters(metric=metric, bins=16, local_contrast=0, denoise=False)
    (level,) = pyramid.build(backend, fixed, moving, range(1), parameters)
    lattice = Lattice.single_cell(fixed) if cell else Lattice.covering(fixed, np.array([3.5, 4.0, 5.0]))
    coefficients = np.float32(rng.normal(0, 0 if cell else 0.6, lattice.shape) * [1, 1, 1, 0])
    similarity = Similarity(backend, level, lattice, parameters)
    similarity.freeze(MATRIX, backend.upload(coefficients))
    return similarity, coefficients


def expected(similarity, coefficients, metric, used=None):
    """The float64 metric, and the voxels that it covers."""
    backend, level, fixed = similarity.backend, similarity.level, similarity.lattice.fixed
    points = np.indices(fixed.volume.size).T @ fixed.volume.lps_from_index[:3, :3].T + fixed.volume.origin
    index = (
        Transform(MATRIX, similarity.lattice.exported(backend, coefficients, 3)).map_points(points)
        / level.moving.spacing
    )
    if used is None:
        used = fixed.mask & ((index >= -0.5) & (index < np.array(level.moving.size) - 0.5)).all(axis=-1)
    first = backend.download(level.fixed.values)
    second = reference.moving_values(backend.download(level.moving.values), index)
    if metric == "lcc":
        return reference.local_correlation(first, second, used, 2, VARIANCE_FLOOR), used
    return reference.information(first[used], second[used], 16, metric == "nmi"), used


@pytest.mark.parametrize("metric", METRICS)
def test_value_and_gradient_match_float64(device, metric):
    with opened(device) as backend:
        similarity, coefficients = scene(backend, metric)
        gradient, resident = backend.empty(coefficients.shape), backend.upload(coefficients)
        backend.repeatable(lambda: similarity.enqueue(resident, gradient))()
        value, used = expected(similarity, coefficients, metric)
        assert 0.5 < used.mean() < 0.9
        assert similarity.count == used.sum()
        assert similarity.metric == pytest.approx(value, abs=2e-5)

        gradient = backend.download(gradient)
        step = np.float32(2e-3 * np.random.default_rng(2).random(gradient.shape) * np.sign(gradient))
        ahead, behind = (expected(similarity, coefficients + sign * step, metric, used)[0] for sign in (1, -1))
        assert np.sum(gradient * step) == pytest.approx(-similarity.gain * (ahead - behind) / 2, rel=2e-3)


def assert_slope_matches_differences(problem, length):
    """Along the first direction, whose product with the gradient the problem reports."""
    start = problem.attempt(np.zeros(2 * RING), True, 0, RING)
    step = np.eye(2 * RING)[RING] * length / start.largest
    ahead, behind = (problem.attempt(sign * step, False, 0, RING + 1).cost for sign in (1, -1))
    assert step @ start.products == pytest.approx((ahead - behind) / 2, rel=0.01)
    return start


@pytest.mark.parametrize("rigid", [True, False])
def test_linear_gradients_match_differences_away_from_the_start(device, rigid):
    with opened(device) as backend:
        problem = LinearProblem(scene(backend, "mi", cell=True)[0], rigid)
        start = problem.attempt(np.zeros(2 * RING), True, 0, RING)
        problem.attempt(np.eye(2 * RING)[RING] * -0.8 / start.largest, True, 0, RING)
        assert_slope_matches_differences(problem, 0.01)


@pytest.mark.parametrize(("smoothness", "folding"), [(300, 0), (0, 30)])
def test_penalty_gradients_match_differences_on_both_devices(cpu, cuda, smoothness, folding):
    starts = []
    for device in cpu, cuda:
        with opened(device) as backend:
            similarity, coefficients = scene(backend, "mi")
            problem = DeformableProblem(
                similarity, backend.upload(3 * coefficients), Penalties(smoothness, 1, folding, 1.2), True
            )
            starts.append(assert_slope_matches_differences(problem, 0.01))
    assert starts[0].cost > 5 * starts[0].metric, "the penalty should dominate"
    assert starts[1].cost == pytest.approx(starts[0].cost, rel=1e-4)
    assert starts[1].products == pytest.approx(starts[0].products, rel=1e-3)
