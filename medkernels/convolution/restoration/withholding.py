"""Chooses the spline's stiffness: trusted voxels near the damage are withheld, and the best prediction of them wins."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from medkernels.convolution.backend import Box, Workspace
from medkernels.convolution.restoration.lattice import Lattice
from medkernels.convolution.restoration.repair import Pyramid
from medkernels.convolution.restoration.spline import Problem, Stiffness
from medkernels.progress import Progress

USUAL = Stiffness(steering=3, tension=0.02)
# One setting is tried at a time.
CHOICES: dict[str, tuple[Any, ...]] = {"tension": (0.0, 0.1), "steering": (0, 2, 4)}
# A sample is small, so another setting must win by this much.
CLEAR_GAIN = 0.03
SAMPLE_SIDES = {1: 1024, 2: 128, 3: 40, 4: 28}
SAMPLE_TIME_POINTS = 5
PLACES_TRIED = 6
WITHHELD_SHARE = 0.15
MIN_WITHHELD = 100
RIM = 3
# Withheld patches are as wide as the holes, up to this many voxels.
WIDEST_PATCH = 10
MESSAGE = "Choosing the settings"


def chosen_stiffness(
    space: Workspace, problem: Problem, pyramid: Pyramid, damage: Box, progress: Progress
) -> tuple[Stiffness, float | None]:
    """The stiffness, and its RMS error on the withheld voxels if there were enough of them."""
    random = np.random.default_rng(0)
    lattice, given, trust = _sample(space, problem, damage, pyramid.top, random)
    withheld = _withheld(lattice, trust[0] > pyramid.top / 2, min(1.5 * 2 ** pyramid.depth() - 1, WIDEST_PATCH), random)
    trust = trust * ~withheld
    if withheld.sum() < MIN_WITHHELD or not lattice.axes or trust.max() <= pyramid.top / 2:
        return USUAL, None
    rest = replace(problem, lattice=lattice, given=space.upload(given * ~withheld), trust=space.upload(trust))
    trial, errors = Pyramid(space, rest, pyramid.top, pyramid.offsets), dict[Stiffness, float]()

    def error(stiffness: Stiffness) -> float:
        if stiffness not in errors:
            done = len(errors) / (1 + sum(map(len, CHOICES.values())))
            predicted = space.download(trial.solve(stiffness, lambda *_: progress(done, MESSAGE)))
            errors[stiffness] = math.sqrt(np.square((predicted - given)[:, withheld], dtype=np.float64).mean())
        return errors[stiffness]

    best = USUAL
    for name, values in CHOICES.items():
        rival = min((replace(best, **{name: value}) for value in values), key=error)
        if error(rival) < (1 - CLEAR_GAIN) * error(best):
            best = rival
    return best, error(best)


def _sample(
    space: Workspace, problem: Problem, damage: Box, top: float, random: np.random.Generator
) -> tuple[Lattice, np.ndarray, np.ndarray]:
    """Of a few boxes at the damage, the one whose trusted voxels vary most: that is where errors are made."""
    lattice = problem.lattice
    sides = np.full(4, SAMPLE_SIDES[len(lattice.axes)])
    sides[np.isinf(lattice.lengths)] = 1
    sides = np.minimum(sides, (min(SAMPLE_TIME_POINTS, lattice.shape[0]), *lattice.shape[1:]))
    centres = np.array([random.integers(axis.start, axis.stop, PLACES_TRIED) for axis in damage]).T
    found = []
    for start in np.unique(np.clip(centres - sides // 2, 0, lattice.shape - sides), axis=0):
        box = tuple(map(range, start.tolist(), (start + sides).tolist()))
        given, trust = (space.download(space.crop(array, box)) for array in (problem.given, problem.trust))
        known = given[:, trust[0] > top / 2]
        variation = known.var(axis=1, dtype=np.float64).sum() * known.size if known.size else 0
        found.append((variation, lattice.part(box), given, trust))
    return max(found, key=lambda sample: sample[0])[1:]


def _withheld(lattice: Lattice, known: np.ndarray, width: float, random: np.random.Generator) -> np.ndarray:
    """Known voxels that are shaped like the damage: whole slices or lines if it is, and else boxes of its width."""
    across = [axis for axis in lattice.axes if np.diff(known, axis=axis).any()]
    if len(across) == 1:
        lines = np.moveaxis(known.copy(), across[0], 0)
        kept = np.ones(len(lines), bool)
        kept[np.flatnonzero(lines.any(axis=(1, 2, 3)))[1:-1:3]] = False
        lines[kept] = False
        return np.moveaxis(lines, 0, across[0])
    sides = np.clip(np.round(width / lattice.lengths), 1, np.maximum(np.array(lattice.shape) // 3, 1)).astype(int)
    sides[0] = 1
    # The sample's faces are not the image's, and a patch on one would be filled from one side.
    rims = np.minimum(RIM, np.array(lattice.shape) // 5) * (0, 1, 1, 1)
    inside = np.pad(np.ones(lattice.shape - 2 * rims, bool), rims[:, None])
    return known & inside & _boxes_around(random.random(lattice.shape) < WITHHELD_SHARE / sides.prod(), sides)


def _boxes_around(seeds: np.ndarray, sides: np.ndarray) -> np.ndarray:
    for axis, side in enumerate(sides):
        lines = np.pad(np.moveaxis(seeds, axis, 0), [(side // 2, (side - 1) // 2), *[(0, 0)] * (seeds.ndim - 1)])
        seeds = np.moveaxis(np.any([lines[k : k + seeds.shape[axis]] for k in range(side)], axis=0), 0, axis)
    return seeds
