"""Says when a result looks like a failure, and when a setting had no effect."""

from __future__ import annotations

import numpy as np

from medkernels.parameters import unread
from medkernels.registration.images import Image
from medkernels.registration.likeness import agreement
from medkernels.registration.parameters import RegistrationParameters

LEAST_AGREEMENT = {"bspline": 0.35, "affine": 0.1, "rigid": 0.1}
LEAST_OVERLAP = 0.2
MOST_STRETCH = 1.6
MOST_DEFORMATION = 0.4  # of the image's width


def doubts(
    findings: dict[str, float], model: str, change: np.ndarray, fixed: Image, moving: Image, warped: np.ndarray
) -> list[str]:
    """One line for each reason to distrust the result. `change` is the matrix that the linear stages added."""
    found = []
    if findings["smallest_jacobian"] <= 0:
        found.append("the transform folds the image: its Jacobian determinant is not positive everywhere")
    smaller = min(1.0, moving.share * moving.extent_mm.prod() / (fixed.share * fixed.extent_mm.prod()))
    if (overlap := findings["overlap"]) < LEAST_OVERLAP * (1 if fixed.is_flat else smaller):
        found.append(f"only {overlap:.0%} of the fixed image overlaps the moving image")
    scales = np.linalg.svd(change[:-1, :-1], compute_uv=False)
    if (stretch := max(scales[0], 1 / scales[-1])) > MOST_STRETCH:
        found.append(f"the affine stage changed a length {stretch:.1f} times: check the images' spacing")
    if (bent := findings["largest_deformation_mm"]) > MOST_DEFORMATION * fixed.width_mm:
        found.append(f"the deformation reaches {bent:.3g} mm, which is implausibly far for an image of this size")
    if (shared := agreement(fixed, warped)) < LEAST_AGREEMENT[model]:
        found.append(
            f"the aligned images share little detail (local agreement {shared:.2f}): the registration may have failed"
        )
    return found


def idle(parameters: RegistrationParameters, has_initial: bool) -> list[str]:
    """One line for each setting that was changed from its default, but that this kind of run does not read."""
    spline = "grid_spacing", "grid_voxels", "smoothness", "prevent_folding", "local_search", "optimizer"
    reasons = dict.fromkeys(() if parameters.model == "bspline" else spline, f"with model {parameters.model}")
    reasons["bins" if parameters.metric == "lcc" else "window_radius"] = f"with metric {parameters.metric}"
    if parameters.model == "rigid":
        reasons["prealign"] = "with model rigid"
    if parameters.model == "bspline" and parameters.grid_spacing is not None:
        reasons["grid_voxels"] = "beside grid_spacing"
    if has_initial:
        reasons["start"] = "with an initial transform"
    return unread(parameters, reasons)
