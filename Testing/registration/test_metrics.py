"""Each term's value against float64, and each gradient against finite differences."""

import dataclasses

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medkernels import RegistrationParameters, Volume
from medkernels.registration import Transform, pyramid
from medkernels.registration.backend import EXCLUDED, FIXED_POINT_ONE, TALLY_ONE
from medkernels.registration.devices import open_backend
from medkernels.registration.images import prepare
from medkernels.registration.models.affine import Affine
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.models.rigid import Rigid
from medkernels.registration.models.spline import Spline
from medkernels.registration.problem import sum_of_terms
from medkernels.registration.support import Support
from medkernels.registration.terms import bending, folding, rigidity, strain
from medkernels.registration.terms.correlation import VARIANCE_FLOOR
from medkernels.registration.terms.difference import Difference
from medkernels.registration.terms.landmarks import Landmarks
from medkernels.registration.terms.similarity import Similarity
from Testing.registration import reference

MATRIX = np.array([[1.02, 0.05, 0, 0.4], [-0.04, 0.97, 0.03, -0.7], [0, 0.02, 1.01, 0.3], [0, 0, 0, 1]])
ROD = Support(Rotation.from_rotvec([0.3, 0.2, 0]).as_matrix(), np.array([2.0, 3, 50]), np.full(3, 60.0), True)
GAINS = {"mi": 1, "nmi": 5, "lcc": 2, "mind": 3.2}


def scene(backend, *metrics, cell=False):
    """A masked oblique pair on different grids, partly overlapping, under a random spline."""
    rng = np.random.default_rng(1)
    texture = ndimage.gaussian_filter(rng.random((11, 14, 38)), 1.5)
    turn = Rotation.from_rotvec([0.05, -0.04, 0.06]).as_matrix()
    fixed = prepare(
        Volume(texture[1:-1, 1:-1, 1:-2], (1, 1.2, 1.5), (1, 1, 1), turn), rng.random((9, 12, 35)) > 0.1, ""
    )
    moving = prepare(Volume(texture**2, (0.95, 1.2, 1.4)), None, "")
    parameters = RegistrationParameters(bins=16, local_contrast=0, denoise=False)
    (level,) = pyramid.build(backend, fixed, moving, range(1), parameters)
    lattice = Lattice.single_cell(fixed) if cell else Lattice.covering(fixed, np.array([3.5, 4.0, 5.0]))
    coefficients = np.float32(rng.normal(0, 0 if cell else 0.6, lattice.shape) * [1, 1, 1, 0])
    similarity = Similarity(backend, level, lattice, metrics, parameters)
    similarity.freeze(MATRIX, backend.upload(coefficients))
    return similarity, coefficients


def places(backend, similarity, coefficients):
    """Of each fixed voxel in the moving image, as (x, y, z) indices."""
    level, lattice = similarity.positions.level, similarity.positions.lattice
    fixed = lattice.fixed.volume
    points = np.indices(fixed.size).T @ fixed.lps_from_index[:3, :3].T + fixed.origin
    return (
        Transform(MATRIX, lattice.exported(backend, backend.upload(coefficients), 3)).map_points(points)
        / level.moving.spacing
    )


def expected(backend, similarity, coefficients, metrics, used=None):
    """The float64 cost, and the voxels that it covers."""
    level, index = similarity.positions.level, places(backend, similarity, coefficients)
    if used is None:
        inside = (index >= -0.5) & (index < np.array(level.moving.size) - 0.5)
        used = similarity.positions.lattice.fixed.mask & inside.all(axis=-1)
    first = backend.download(level.fixed.values)
    second = reference.moving_values(backend.download(level.moving.values), index)
    cost = 0
    for weight, metric in zip((1, 2.5), metrics, strict=False):
        if metric == "lcc":
            value = reference.local_correlation(first, second, used, 2, VARIANCE_FLOOR)
        elif metric == "mind":
            value = reference.self_similarity(first, second, used)
        else:
            value = reference.information(first[used], second[used], 16, metric == "nmi")
        cost -= weight * GAINS[metric] * value
    return cost, used


def evaluated(backend, similarity, coefficients):
    gradient, tally = backend.empty(coefficients.shape), backend.zeros(similarity.worth.shape[1:], np.int64)
    similarity.enqueue(backend.upload(coefficients), gradient, tally)
    return similarity.worth[0] @ backend.download(tally), backend.download(gradient)


def uphill(gradient):
    return np.float32(2e-3 * np.random.default_rng(2).random(gradient.shape) * np.sign(gradient))


@pytest.mark.parametrize("metrics", ["mi", "nmi", "lcc", "mind", "mi+lcc", "mi+mind", "lcc+nmi"])
def test_value_and_gradient_match_float64(device, metrics):
    metrics = metrics.split("+")
    with open_backend(device) as backend:
        similarity, coefficients = scene(backend, *metrics)
        found, gradient = evaluated(backend, similarity, coefficients)
        cost, used = expected(backend, similarity, coefficients, metrics)
        assert 0.5 < used.mean() < 0.9
        assert similarity.sampler.count == used.sum()
        assert found == pytest.approx(cost, abs=5e-5 * sum(map(GAINS.get, metrics)))

        step = uphill(gradient)
        ahead, behind = (expected(backend, similarity, coefficients + s * step, metrics, used)[0] for s in (1, -1))
        assert np.sum(gradient * step) == pytest.approx((ahead - behind) / 2, rel=2e-3)


@pytest.mark.parametrize(("shape", "radius"), [((3, 70, 2), 1), ((1, 20, 40), 16), ((9, 5, 17), 7)])
def test_boxes_of_any_size_correlate_as_in_float64(device, shape, radius):
    rng = np.random.default_rng(0)
    fixed, samples, used = rng.random(shape, np.float32), rng.random((*shape, 4), np.float32), rng.random(shape) > 0.2
    samples[..., 3] += fixed
    with open_backend(device) as backend:
        windows, total = backend.kernels("correlation").prepare(shape, radius), backend.zeros((1,), np.int64)
        windows.describe(backend.upload(np.uint8(~used * EXCLUDED)), backend.upload(fixed))
        slopes = backend.download(windows.compare(backend.upload(samples), 1 / used.sum(), total)) * used
        found = backend.download(total)[0] / FIXED_POINT_ONE / used.sum()
    step = uphill(slopes)
    behind, here, ahead = (
        reference.local_correlation(fixed, samples[..., 3] + sign * step.astype(float), used, radius, VARIANCE_FLOOR)
        for sign in (-1, 0, 1)
    )
    assert found == pytest.approx(here, abs=2e-5)
    assert np.sum(slopes * step) == pytest.approx((ahead - behind) / 2, rel=2e-3)


def test_channels_and_guides_add_their_own_costs_over_their_own_voxels(device):
    with open_backend(device) as backend:
        main, coefficients = scene(backend, "mi")
        level, lattice = main.positions.level, main.positions.lattice
        moving = backend.download(level.moving.values)
        half = backend.upload(np.float32(np.indices(level.fixed.values.shape)[2] < 20))
        other = dataclasses.replace(level, spline=backend.upload(1 - backend.download(level.spline)))
        channel = dataclasses.replace(other, fixed=level.fixed._replace(mask=half))
        guide = dataclasses.replace(other, fixed=level.fixed._replace(mask=None))
        level = dataclasses.replace(level, channels=(channel,), guides=(guide,))
        similarity = Similarity(backend, level, lattice, ["mi"], RegistrationParameters(bins=16), True)
        similarity.freeze(MATRIX, backend.upload(coefficients))
        found, gradient = evaluated(backend, similarity, coefficients)
        index, first = places(backend, main, coefficients), backend.download(level.fixed.values)
        inside = ((index >= -0.5) & (index < np.array(level.moving.size) - 0.5)).all(axis=-1)
        used = inside & lattice.fixed.mask
        narrow = used & (backend.download(half) > 0)

        def cost(values):
            second = reference.moving_values(moving, places(backend, main, values))
            parts = (used, second), (narrow, 1 - second)
            nats = sum(at.sum() * reference.information(first[at], image[at], 16, False) for at, image in parts)
            return (Difference.gain * np.sum((first - 1 + second)[inside] ** 2) - nats / np.sqrt(2)) / used.sum()

        step = uphill(gradient)
        assert found == pytest.approx(cost(coefficients), rel=2e-4)
        assert np.sum(gradient * step) == pytest.approx(
            (cost(coefficients + step) - cost(coefficients - step)) / 2, rel=2e-3
        )


@pytest.mark.parametrize("name", ["bending", "strain", "folding", "rigidity", "landmarks"])
def test_a_penalty_matches_float64_and_adds_to_the_gradient(device, name):
    with open_backend(device) as backend:
        similarity, coefficients = scene(backend, "mi")
        sampler, lattice, coefficients = similarity.sampler, similarity.positions.lattice, 3 * coefficients
        spacing, rng, axes = lattice.spacing, np.random.default_rng(3), lattice.fixed.volume.direction
        share = np.prod(spacing / similarity.positions.level.fixed.spacing) / sampler.count
        weights = np.float32(rng.random(lattice.shape[:3]).round(0) * 0.1)
        points = lattice.fixed.centre + rng.uniform(-0.5, 0.5, (40, 3)) * lattice.fixed.extent_mm @ axes.T
        points = points, points + rng.normal(0, 1.5, points.shape)
        tolerances, pulls = rng.uniform(0.5, 3, 40), rng.uniform(0, 0.1, 40)

        def cost(values):
            if name == "landmarks":
                landed = Transform(MATRIX, lattice.exported(backend, backend.upload(values), 3)).map_points(points[0])
                excess = np.maximum(np.linalg.norm(landed - points[1], axis=1) - tolerances, 0)
                return pulls @ (np.hypot(1, excess / 1.3) - 1)
            values = values[..., :3].astype(float)
            return (
                share
                * {
                    "bending": lambda: (
                        bending.WEIGHT * 13.5 * reference.bending(values, spacing, bending.KNEE * 2 / 1.5)
                    ),
                    "strain": lambda: 0.7 * reference.strain(values, spacing, strain.KNEE),
                    "folding": lambda: folding.WEIGHT * reference.folding(values, spacing, folding.MARGIN),
                    "rigidity": lambda: np.sum(weights * reference.stretch(values, spacing, MATRIX[:3, :3] @ axes)),
                }[name]()
            )

        term = {
            "bending": lambda: bending.bending(backend, sampler, 3, 2, 1.5),
            "strain": lambda: strain.strain(backend, sampler, 0.7),
            "folding": lambda: folding.folding(backend, sampler),
            "rigidity": lambda: rigidity.rigidity(backend, sampler, MATRIX, weights),
            "landmarks": lambda: Landmarks(backend, lattice, MATRIX, points, tolerances, pulls, 1.3),
        }[name]()
        before = np.float32(np.ones_like(coefficients) * [0.01, 0.02, 0.03, 0])
        gradient, tally = backend.upload(before.copy()), backend.upload(np.array([TALLY_ONE]))
        term.enqueue(backend.upload(coefficients), gradient, tally)
        assert backend.download(tally)[0] / TALLY_ONE - 1 == pytest.approx(cost(coefficients), rel=1e-5)
        gradient = backend.download(gradient) - before
        step = uphill(gradient)
        assert np.sum(gradient * step) == pytest.approx(
            (cost(coefficients + step) - cost(coefficients - step)) / 2, rel=2e-3
        )


@pytest.mark.parametrize("kind", [Rigid, Affine, Spline])
def test_each_models_slope_matches_differences_away_from_the_start(device, kind):
    with open_backend(device) as backend:
        similarity, coefficients = scene(backend, "mi", cell=kind is not Spline)
        sampler, terms = similarity.sampler, []
        if kind is Spline:
            terms = [bending.bending(backend, sampler, 1, 1, 1.2), folding.folding(backend, sampler)]
            model, start = Spline(backend, sampler.positions.lattice, backend.upload(coefficients), True), coefficients
        else:
            model = kind(backend, sampler, [ROD])
            start = np.float32(np.random.default_rng(0).normal(0, 0.15, (4, 4)) * [1, 1, 1, 0])
        problem = sum_of_terms(backend, model, similarity, terms)

        def cost(values):
            backend.copy(problem.parameters, backend.upload(values))
            backend.copy(problem.tally, backend.zeros(problem.tally.shape, np.int64))
            problem.evaluate()
            return problem.worth[0] @ backend.download(problem.tally)

        cost(start := 3 * start)
        gradient = backend.download(problem.gradient)
        step = 5 * uphill(gradient)
        assert np.sum(gradient * step) == pytest.approx((cost(start + step) - cost(start - step)) / 2, rel=0.01)
