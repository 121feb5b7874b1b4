"""Rigid, affine and B-spline registration by mutual information, local correlation and self-similarity."""

from typing import TYPE_CHECKING

from medkernels.lazy import on_first_use

if TYPE_CHECKING:
    from medkernels.registration.engine import register
    from medkernels.registration.parameters import PRESETS, RegistrationParameters
    from medkernels.registration.result import Iteration, RegistrationResult, Report
    from medkernels.registration.transform import Transform

__all__ = ["PRESETS", "Iteration", "RegistrationParameters", "RegistrationResult", "Report", "Transform", "register"]

__getattr__ = on_first_use(
    __name__,
    {
        "engine": "register",
        "parameters": "PRESETS RegistrationParameters",
        "result": "Iteration RegistrationResult Report",
        "transform": "Transform",
    },
)
