"""Warps, and their adjustment from links with known truth."""

import cv2
import numpy as np
import pytest

from medkernels.mosaic.homography import jacobians, motion, normalised, scaling, shape_of, transform
from medkernels.mosaic.map.adjustment import Points, attach, extend, readjust
from medkernels.mosaic.map.checks import runaways
from medkernels.mosaic.map.graph import Graph
from medkernels.mosaic.map.links import Link
from medkernels.mosaic.map.scope import Scope
from medkernels.mosaic.map.systems import DENSE, solve_blocks
from medkernels.mosaic.view.geometry import cell_centres
from medkernels.mosaic.warps import BENDS, Fitter, Warp
from medkernels.progress import silent
from Testing.mosaic.bowl import Bowl
from Testing.mosaic.scenes import SIZE

TILES = 0.8 * cell_centres(5)


@pytest.mark.parametrize("seed", range(5))
def test_a_warp_is_undone_and_fitted_again(seed):
    rng, fitter = np.random.default_rng(seed), Fitter(0.8 * cell_centres(8))
    warp = Warp(motion(rng.normal(0, 0.12, (3, 8))), rng.normal(0, 0.006, (3, len(BENDS))))
    landed = warp.forward(fitter.probes)
    np.testing.assert_allclose(warp.backward(landed), np.broadcast_to(fitter.probes, landed.shape), atol=1e-4)
    found = fitter.warps(warp.matrix @ motion(rng.normal(0, 0.02, 8)), landed)
    np.testing.assert_allclose(found.forward(fitter.probes), landed, atol=1e-4)
    slopes = (transform(warp.matrix, TILES + np.array([1e-7, 0])) - transform(warp.matrix, TILES)) / 1e-7
    np.testing.assert_allclose(jacobians(warp.matrix, TILES)[..., 0], slopes, atol=1e-5)


def link(matrix, noise):
    return Link.measured(matrix, np.column_stack([TILES, 0 * TILES, np.tile([noise**-2, 0, noise**-2], (25, 1))]), 0)


def ring(count=30, noise=0.002):
    """Noisy links round a circle, chained into drifting poses; and the true poses."""
    rng, angles = np.random.default_rng(0), np.arange(count) * 2 * np.pi / count
    truth = [scaling(1, 1.5 * np.cos(angle) - 1.5, 1.5 * np.sin(angle)) for angle in angles]
    graph = Graph(dict.fromkeys(range(count)), {0: Warp(truth[0])}, dict.fromkeys(range(count), 0))
    for a in range(count):
        for b in ((a + 1) % count, (a + 2) % count):
            measured = np.linalg.inv(truth[a]) @ truth[b] @ motion(rng.normal(0, noise, 8))
            graph.links[a, b] = link(measured, 5 * noise)
            graph.warps.setdefault(b, Warp(graph.pose(a) @ measured))
    return graph, np.array(truth)


def drift(graph, truth):
    keys = [*graph.maps]
    return abs(transform(np.linalg.inv(truth[keys]) @ graph.stacked(keys), np.zeros((1, 2)))).max()


@pytest.mark.parametrize("has_false_link", [False, True])
def test_adjustment_closes_a_loop(has_false_link):
    graph, truth = ring()
    before = drift(graph, truth)
    if has_false_link:
        graph.links[5, 9] = link(np.linalg.inv(truth[5]) @ truth[9] @ scaling(1, 0.3, 0.2), 0.01)
    readjust(graph, 0, 8, 6, (), silent)
    gap = np.linalg.inv(graph.pose(29)) @ graph.pose(0) @ np.linalg.inv(graph.links[29, 0].matrix)
    assert abs(normalised(gap) - np.eye(3)).max() < 0.01
    assert drift(graph, truth) < min(0.04, before / 2)
    misfits = Points(graph, [*graph.links], [*graph.maps]).compare(graph.warps_of(graph.maps)).misfits
    assert [pair for pair, misfit in zip(graph.links, misfits, strict=True) if misfit > 0.05] == [
        (5, 9)
    ] * has_false_link


def test_new_keyframes_are_attached_without_moving_the_old():
    graph, truth = ring(noise=1e-6)
    readjust(graph, 0, 8, 6, (), silent)
    before = graph.stacked(range(20))
    graph.warps.update({key: graph.warps[key].then(scaling(1.02, 0.05, -0.03)) for key in range(20, 30)})
    attach(graph, 0, 8, 3, range(20), silent)
    np.testing.assert_array_equal(graph.stacked(range(20)), before)
    assert drift(graph, truth) < 1e-3


@pytest.mark.parametrize(("seed", "relief_so_far"), [(0, 0.002), (1, 0.002), (2, 0.0), (3, 0.0)])
def test_the_scale_holds_over_bumps_between_adjustments(seed, relief_so_far):
    bowl, keys = Bowl(40, 1 / 400, seed=seed), range(40)
    seen = np.array([bowl.tissue(key, (SIZE - 1 + TILES * SIZE) / 2) for key in keys])
    truth = Fitter(TILES).warps(np.array([cv2.findHomography(TILES, each)[0] for each in seen]), seen)
    graph = Graph(dict.fromkeys(keys), {0: truth[0]}, dict.fromkeys(keys, 0))
    graph.scopes[0] = Scope().seeing(truth, [relief_so_far])
    for key in keys[1:]:
        matrix = normalised(np.linalg.inv(truth.matrix[key - 1]) @ truth.matrix[key])
        shifts = transform(np.linalg.inv(matrix), truth[key - 1].backward(seen[key])) - TILES
        sureness = np.outer(np.hypot(*transform(matrix, TILES).T) < 0.9, [1e6, 0, 1e6])
        graph.links[key - 1, key] = Link.measured(matrix, np.column_stack([TILES, shifts, sureness]), 0)
        extend(graph, key - 1, key, 8)
    assert abs(shape_of(graph.stacked(keys)) - shape_of(truth.matrix))[:, 3].max() < np.log(1.5)


@pytest.mark.parametrize("count", [5, DENSE // 4 + 1])
def test_blocks_are_solved_as_the_whole_matrix_is(count):
    rng = np.random.default_rng(0)
    a = np.tile(np.arange(count), 2)
    b, between = (a + rng.integers(1, 3, len(a))) % count, rng.normal(size=(len(a), 4, 4))
    whole, right = 40 * np.eye(4 * count).reshape(count, 4, count, 4), rng.normal(size=(count, 4))
    for row, column, block in zip(a, b, between, strict=True):
        whole[row, :, column] += block
        whole[column, :, row] += block.T
    found = solve_blocks(np.tile(40 * np.eye(4), (count, 1, 1)), a, b, between, right)
    np.testing.assert_allclose(np.tensordot(whole, found), right, atol=1e-12)


def test_absorbing_a_keyframe_keeps_its_measurements():
    graph, truth = ring(noise=1e-6)
    for key in (7, 8, 9):
        graph.absorb(key, 10)
    assert graph.are_linked(6, 10) and not any(key in (7, 8, 9) for pair in graph.links for key in pair)
    readjust(graph, 0, 8, 6, (), silent)
    assert drift(graph, truth) < 1e-3


def test_a_scale_that_runs_away_is_found():
    poses = np.array([*(scaling(1 + 0.1 * n, n) for n in range(8)), scaling(9, 20, 3), np.diag([2.4, 0.6, 1])])
    np.testing.assert_allclose(runaways(poses)[:, :2], [(20, 3), (0, 0)])
