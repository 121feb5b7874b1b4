"""Turns parameters and a grid into the tables that either device filters with.

Each voxel solves G c = h, where G = sum a r b b' and h = sum a r s b over its neighbours, by LDL' in the order of the
basis. A function that the samples do not determine is dropped, which lowers the order only along the axes that need it.
"""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from medkernels.convolution import basis as bases
from medkernels.convolution.parameters import MAX_DIRECT_RADIUS, ConvolutionParameters
from medkernels.convolution.result import OUTPUTS
from medkernels.convolution.window import Window, gaussian, gaussian_window, given_window, neighbourhood, sigmas_mm
from medkernels.errors import InputError
from medkernels.volume import Volume

# A function is dropped when the earlier ones explain all but this share of it: float32 could not tell the rest.
MIN_PIVOT_SHARE = 5e-4
MIN_PIVOT = 1e-30
# Leverage is how many times the fit amplifies the samples' variance, and each function adds to it. Up to this multiple
# of the leverage under full certainty a function is always kept; past it, only while the change that it makes, times
# the root of the leverage, is within the image's range.
SAFE_LEVERAGE = 5.0
# Many samples average the noise away, so the multiple grows by this much of itself over a fully trusted window.
EASING = 30.0
# A caller's basis has no natural lower order, and its coefficients need not be on the image's scale.
OWN_BASIS_SAFE_LEVERAGE = 25.0
# The fit is judged by its value and, with this weight, by what its other terms add over the window.
WINDOW_WEIGHT = 0.25
# What a dropped function counts for in the output certainty, against the share of the window that is trusted.
DROPPED_SHARE = 1e-3


@dataclass(frozen=True)
class Grid:
    """What a plan depends on of an image's geometry. `spacing_mm` and `thin` are ordered z, y, x."""

    ndim: int
    spacing_mm: tuple[float, ...]
    thin: tuple[bool, ...]
    direction: tuple[float, ...]

    @classmethod
    def of(cls, image: Volume) -> "Grid":
        spacing = (1.0, *image.spacing[::-1].tolist())[-3:]
        thin = tuple(side == 1 for side in (1, *image.shape)[-3:])
        return cls(image.ndim, spacing, thin, tuple(image.direction.ravel().tolist()))

    def flat(self, slice_by_slice: bool) -> tuple[bool, ...]:
        """The axes that a filter does not reach along."""
        return (self.thin[0] or slice_by_slice, *self.thin[1:])


@dataclass(frozen=True)
class Separable:
    """For each of z, y and x, the weights [power, tap] that correlate r and r s with that axis's powers."""

    certainty: tuple[np.ndarray, ...]
    signal: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Direct:
    """The [z, y, x] offset of each tap that has weight, its weight a, and its value of each function b."""

    offsets: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    fixed_normal: np.ndarray | None
    """G under full certainty, if the filter is reweighted: its G is that times the trusted share of the window."""

    @functools.cached_property
    def table(self) -> np.ndarray:
        """Each tap's row of a, a b_i b_j for j <= i, and a b_i."""
        weights, values, (rows, columns) = self.weights[:, None], self.values, np.tril_indices(self.values.shape[1])
        fixed = self.fixed_normal
        products = values[:, rows] * values[:, columns] if fixed is None else fixed[rows, columns]
        return np.hstack([weights, weights * products, weights * values]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Plan:
    """One filter. Coefficients are fitted in voxel units, and `maps` turns them into each linear output."""

    radii: tuple[int, ...]
    sums: Separable | Direct
    powers: np.ndarray | None
    """The monomials, or None for a caller's basis."""
    centre: np.ndarray
    """Each function at the centre."""
    inverse_pivots: np.ndarray
    """1 / D under full certainty; 0 for a function that the window never determines."""
    safe_leverage: np.ndarray
    constant: np.ndarray | None
    """The output coefficients of a constant 1, if the filter reproduces one and so may work on an offset signal."""
    maps: Mapping[str, np.ndarray]
    components: Mapping[str, int] = field(default_factory=dict)
    """The outputs asked for, and the numbers a voxel in each."""
    keep_trusted: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return len(self.centre)

    @property
    def over_window(self) -> np.ndarray:
        """Each function's weighted mean square over the window, less what the earlier ones explain."""
        return np.divide(WINDOW_WEIGHT, self.inverse_pivots, out=np.zeros(self.count), where=self.inverse_pivots > 0)

    @property
    def dims(self) -> int:
        return 3 if self.radii[0] else 2

    @property
    def order(self) -> int:
        """-1 for a caller's basis."""
        return -1 if self.powers is None else int(self.powers[-1].sum())


def make_plan(
    grid: Grid,
    parameters: ConvolutionParameters,
    outputs: tuple[str, ...],
    applicability: ArrayLike | None = None,
    basis: Iterable[ArrayLike] | None = None,
) -> Plan:
    """The plan for these settings, or an `InputError` if they do not go together."""
    if applicability is None and basis is None:
        return _gaussian_plan(grid, parameters, outputs)
    defaults = ConvolutionParameters()
    replaced = {"radius"} | ({"sigma"} if applicability is not None else set())
    for name in sorted(replaced | ({"order"} if basis is not None else set())):
        if getattr(parameters, name) != getattr(defaults, name):
            raise InputError(f"{name} has no effect with your own applicability or basis: leave it out")
    functions = None if basis is None else _Content(bases.given_basis(basis, grid.ndim))
    weights = None if applicability is None else _Content(neighbourhood("applicability", applicability, grid.ndim))
    return _own_plan(grid, parameters, outputs, weights, functions)


class _Content:
    """An array of our own as a cache's key: equal to another that has the same numbers."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __hash__(self) -> int:
        return hash(self.array.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Content) and np.array_equal(self.array, other.array)


@functools.lru_cache(maxsize=2)  # few, since a table can take 70 MB
def _own_plan(
    grid: Grid,
    parameters: ConvolutionParameters,
    outputs: tuple[str, ...],
    applicability: _Content | None,
    basis: _Content | None,
) -> Plan:
    functions = None if basis is None else basis.array
    if applicability is not None:
        window = given_window(applicability.array)
    elif functions is not None:
        sides = zip(sigmas_mm(parameters, grid.ndim), grid.spacing_mm, functions.shape[1:], strict=True)
        window = Window(factors=tuple(gaussian(sigma / spacing, side // 2) for sigma, spacing, side in sides))
    if parameters.slice_by_slice and window.radii[0]:
        raise InputError("filtering slice by slice needs a 2D applicability and basis")
    if functions is None:
        return _finished(_polynomial_plan(grid, parameters, window), parameters, outputs)
    return _finished(_own_basis_plan(parameters, window, functions), parameters, outputs)


@functools.lru_cache(maxsize=64)
def _gaussian_plan(grid: Grid, parameters: ConvolutionParameters, outputs: tuple[str, ...]) -> Plan:
    window = gaussian_window(parameters, grid.ndim, grid.spacing_mm, grid.flat(parameters.slice_by_slice))
    return _finished(_polynomial_plan(grid, parameters, window), parameters, outputs)


def _finished(plan: Plan, parameters: ConvolutionParameters, outputs: tuple[str, ...]) -> Plan:
    for name in outputs:
        if OUTPUTS[name].order and plan.powers is None:
            raise InputError(f"your own basis gives no {name}: ask for its coefficients")
        if OUTPUTS[name].order > parameters.order:
            raise InputError(f"the {name} needs order {OUTPUTS[name].order}, but the order is {parameters.order}")
    idle = parameters.keep_trusted and "value" not in outputs
    return replace(
        plan,
        components={name: len(plan.maps[name]) if OUTPUTS[name].is_vector else 1 for name in outputs},
        # Reweighting reproduces no constant in its derivatives: that is the fault it is offered to show.
        constant=None if parameters.method == "reweighted" else plan.constant,
        keep_trusted=parameters.keep_trusted and not idle,
        warnings=plan.warnings + ("keep_trusted only acts on the value, which was not asked for",) * idle,
    )


def _polynomial_plan(grid: Grid, parameters: ConvolutionParameters, window: Window) -> Plan:
    dims = 3 if window.radii[0] else 2
    powers = bases.monomials(parameters.order, dims)
    reweighted = parameters.method == "reweighted"
    sums: Separable | Direct
    if window.factors is None:
        sums, normal = _direct(window, bases.sampled(powers, window.weights.shape), reweighted)
    else:
        sums, normal = _separable(window.factors, powers, reweighted)
    centre = np.eye(len(powers))[0]
    inverse_pivots, leverage = _under_full_certainty(normal, centre)
    lost = [
        bases.monomial_name(row)
        for row, inverse in zip(powers, inverse_pivots, strict=True)
        if inverse == 0 and not row[np.array(grid.thin)].any()
    ]
    warnings = (f"the applicability does not determine the terms in {', '.join(lost)}: they are 0",) * bool(lost)
    maps = _derivative_maps(grid, parameters.order, dims)
    safe_leverage = SAFE_LEVERAGE * leverage
    return Plan(window.radii, sums, powers, centre, inverse_pivots, safe_leverage, centre, maps, warnings=warnings)


def _own_basis_plan(parameters: ConvolutionParameters, window: Window, given: np.ndarray) -> Plan:
    weights = window.weights
    if given.shape[1:] != weights.shape:
        raise InputError(f"the basis has shape {given.shape[1:]}, but the applicability has {weights.shape}")
    functions, given_from_new = bases.orthonormal(given, weights)
    sums, normal = _direct(window, functions, parameters.method == "reweighted")
    centre = functions.reshape(len(functions), -1)[:, weights.size // 2]
    inverse_pivots, leverage = _under_full_certainty(normal, centre)
    of_one = np.tensordot(functions, weights, axes=3)
    spans_constant = abs(of_one @ of_one - 1) < 1e-12 and abs(of_one @ centre - 1) < 1e-9
    constant = given_from_new @ of_one if spans_constant else None
    maps = {"value": centre[None], "coefficients": given_from_new}
    return Plan(window.radii, sums, None, centre, inverse_pivots, OWN_BASIS_SAFE_LEVERAGE * leverage, constant, maps)


def _separable(factors: tuple[np.ndarray, ...], powers: np.ndarray, reweighted: bool) -> tuple[Separable, np.ndarray]:
    """The one-axis weights, and G under full certainty."""
    order = int(powers[-1].sum())
    certainty, signal, normal = [], [], np.ones((len(powers), len(powers)))
    for axis, factor in enumerate(factors):
        offsets = np.arange(len(factor), dtype=np.float64) - len(factor) // 2
        weights = factor * offsets ** np.arange(2 * order + 1)[:, None]
        moments = weights.sum(axis=1)
        moments[1::2] = 0
        normal *= moments[powers[:, None, axis] + powers[:, axis]]
        # A reweighted filter's G is the full one times the trusted share of the window.
        certainty.append(np.outer(moments, factor) if reweighted else weights)
        signal.append(weights[: order + 1])
    return Separable(tuple(certainty), tuple(signal)), normal


def _direct(window: Window, functions: np.ndarray, reweighted: bool) -> tuple[Direct, np.ndarray]:
    """The taps of direct sums, and G under full certainty."""
    if max(window.radii) > MAX_DIRECT_RADIUS:
        raise InputError(
            f"your own basis, or an applicability that does not separate, may reach {MAX_DIRECT_RADIUS} voxels, "
            f"not {max(window.radii)}"
        )
    used = window.weights > 0
    weights, values = window.weights[used], functions[:, used].T
    normal = values.T @ (weights[:, None] * values)
    return Direct(np.argwhere(used) - window.radii, weights, values, normal if reweighted else None), normal


def _under_full_certainty(normal: np.ndarray, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse pivots, and the leverage up to each function."""
    rest, inverse_pivots = np.vstack([normal, centre]), np.zeros(len(centre))
    leverage = np.full(len(centre), WINDOW_WEIGHT)
    for k in range(len(centre)):
        if rest[k, k] > max(MIN_PIVOT_SHARE * normal[k, k], MIN_PIVOT):
            inverse_pivots[k] = 1 / rest[k, k]
            leverage[k] += rest[-1, k] ** 2 * inverse_pivots[k]
            rest = rest - np.outer(rest[:, k], rest[k]) * inverse_pivots[k]
    return inverse_pivots, np.cumsum(leverage)


@functools.lru_cache(maxsize=8)
def _derivative_maps(grid: Grid, order: int, dims: int) -> Mapping[str, np.ndarray]:
    """From coefficients in voxels to derivatives per millimetre along the physical axes."""
    powers = bases.monomials(order, dims)
    per_mm = 1 / np.prod(np.array(grid.spacing_mm) ** powers, axis=1)
    physical = np.zeros((grid.ndim, 3))
    physical[:, : grid.ndim] = np.linalg.inv(np.reshape(grid.direction, (grid.ndim, grid.ndim))).T
    gradient, hessian = np.zeros((grid.ndim, len(powers))), np.zeros((grid.ndim, grid.ndim, len(powers)))
    for k, row in enumerate(powers):
        along = physical[:, np.repeat(np.arange(3), row[::-1])].T
        if len(along) == 1:
            gradient[:, k] = along[0] * per_mm[k]
        elif len(along) == 2:
            hessian[..., k] = (np.outer(*along) + np.outer(*along[::-1])) * per_mm[k]
    return {
        "value": np.eye(len(powers))[:1],
        "gradient": gradient,
        "hessian": hessian[np.triu_indices(grid.ndim)],
        "laplacian": np.trace(hessian)[None],
        "coefficients": np.diag(per_mm),
    }
