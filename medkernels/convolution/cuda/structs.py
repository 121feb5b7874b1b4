"""What the convolution's kernels are told, and what they report."""

import functools
from typing import Any

import numpy as np

from medkernels.convolution.plan import Plan
from medkernels.convolution.result import OUTPUTS
from medkernels.convolution.samples import PROBES
from medkernels.device.structs import Struct

LAYOUT = Struct(
    "Layout",
    offset="double",
    **dict.fromkeys(("scale", "spread_squared", "easing"), "float"),
    **dict.fromkeys(
        ("width", "height", "depth", "box_x", "box_y", "box_z", "box_width", "box_height", "box_depth"), "int"
    ),
)
"""The slices that are on the device, and the box in them that a launch computes. `Samples` describes the first three
fields, and SAFE_LEVERAGE in plan.py the easing."""

OUTPUT_ARRAYS = Struct("Outputs", **dict.fromkeys(OUTPUTS, "float*"), has_empty="int*")

SURVEY = Struct("Survey", values=("double", PROBES), certainties=("double", PROBES), outside="int", not_mask="int")
"""A few voxels; whether any certainty lies outside 0..1; and whether any is neither 0 nor the level of a mask.
NaN is neither fault: it is missing."""


@functools.cache
def fit_struct(count: int, is_polynomial: bool) -> Struct:
    """Maps from coefficients in voxels to outputs in millimetres, and the solver's constants."""
    by_function = "centre", "inverse_full_pivot", "over_window", "safe_leverage", "constant"
    return Struct(
        "Fit",
        gradient=("float", 3, 3),
        hessian=("float", 6, 6),
        laplacian=("float", 3),
        **dict.fromkeys(by_function, ("float", count)),
        coefficients=("float", count, 1 if is_polynomial else count),  # monomials need only the diagonal
        certainty_exponent="float",
    )


@functools.lru_cache(maxsize=8)
def fit_of(plan: Plan) -> tuple[Struct, Any]:
    """The plan's `Fit`: its declaration, and the record."""
    gradient, hessian, laplacian = np.zeros((3, 3)), np.zeros((6, 6)), np.zeros((1, 3))
    coefficients = plan.maps["coefficients"]
    if plan.powers is not None:
        coefficients, squares = np.diag(coefficients)[:, None], 1 + plan.dims
        for target, columns in (
            (gradient, plan.maps["gradient"][:, 1:squares]),
            (hessian, plan.maps["hessian"][:, squares:]),
            (laplacian, plan.maps["laplacian"][:, squares : squares + plan.dims]),
        ):
            target[: len(columns), : columns.shape[1]] = columns
    struct = fit_struct(plan.count, plan.powers is not None)
    return struct, struct(
        gradient=gradient,
        hessian=hessian,
        laplacian=laplacian[0],
        centre=plan.centre,
        inverse_full_pivot=plan.inverse_pivots,
        over_window=plan.over_window,
        safe_leverage=plan.safe_leverage,
        constant=0 if plan.constant is None else plan.constant,
        coefficients=coefficients,
        certainty_exponent=1 / np.count_nonzero(plan.inverse_pivots),
    )
