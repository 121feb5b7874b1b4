"""Says when a result looks like a failure."""

from __future__ import annotations

from typing import Any

import numpy as np

from medkernels.registration.images import Image
from medkernels.registration.pyramid import Level
from medkernels.registration.stages import Stages


def doubts(
    stages: Stages, levels: list[Level], fixed: Image, moving: Image, findings: dict[str, Any]
) -> tuple[str, ...]:
    """One line for each reason to distrust the result."""
    found = []
    if findings["smallest_jacobian"] <= 0:
        found.append("the transform folds or mirrors the image: its Jacobian determinant is not positive everywhere")
    return tuple(found)
