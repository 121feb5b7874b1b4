"""What a run is given, and what it leaves for a correction to go on from."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from medkernels.registration import pyramid
from medkernels.registration.backend import Backend
from medkernels.registration.images import Image
from medkernels.registration.initial import Initial
from medkernels.registration.models.lattice import Lattice
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.recipe import Recipe
from medkernels.registration.steering import Steering
from medkernels.registration.unmatched import Region


class Plan(NamedTuple):
    """The checked inputs, and the levels and lattice chosen for them."""

    fixed: Image
    moving: Image
    ndim: int
    initial: Initial | None
    built: range
    used: range
    finest: Lattice
    steering: Steering
    kept: dict[object, Any] | None = None
    """See `pyramid.build`."""


class Ending(NamedTuple):
    """Where a run ended, and what it had decided, all on the host."""

    plan: Plan
    recipe: Recipe
    matrix: np.ndarray
    lattice: Lattice
    coefficients: np.ndarray
    unmatched: list[Region]


def levels_of(backend: Backend, plan: Plan, parameters: RegistrationParameters) -> list[pyramid.Level]:
    levels = pyramid.build(backend, plan.fixed, plan.moving, plan.built, parameters, plan.kept)
    return pyramid.steered(backend, levels, plan.steering.channels, plan.steering.guides, parameters)
