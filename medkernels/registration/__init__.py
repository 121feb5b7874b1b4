"""Rigid, affine and B-spline registration by mutual information, local correlation and self-similarity."""

from typing import TYPE_CHECKING

from medkernels.lazy import on_first_use

if TYPE_CHECKING:
    from medkernels.registration.corrector import Corrector
    from medkernels.registration.engine import register
    from medkernels.registration.parameters import PRESETS, RegistrationParameters
    from medkernels.registration.report import Iteration, Report
    from medkernels.registration.result import RegistrationResult
    from medkernels.registration.transform import Transform

__all__ = [
    "PRESETS",
    "Corrector",
    "Iteration",
    "RegistrationParameters",
    "RegistrationResult",
    "Report",
    "Transform",
    "register",
]

__getattr__ = on_first_use(
    __name__,
    {
        "corrector": "Corrector",
        "engine": "register",
        "parameters": "PRESETS RegistrationParameters",
        "report": "Iteration Report",
        "result": "RegistrationResult",
        "transform": "Transform",
    },
)
