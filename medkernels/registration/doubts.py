"""Says when a result looks like a failure, and when a setting had no effect."""

from __future__ import annotations

from typing import Any

import numpy as np

from medkernels.parameters import unread
from medkernels.registration.images import Image
from medkernels.registration.parameters import RegistrationParameters

LEAST_SHARPNESS = {"bspline": 1.5, "affine": 1.2, "rigid": 1.2}  # a linear model leaves some misfit at best
LEAST_OVERLAP = 0.2
MOST_STRETCH = 1.6
FAR_DEFORMATION = 0.24  # of the image's width; more freedom must explain more, and this much asks 1 more sharpness
CLOSE_RIVAL = 0.9  # of the best start's evidence


def doubts(
    findings: dict[str, Any], model: str, change: np.ndarray, fixed: Image, moving: Image, is_guided: bool
) -> list[str]:
    """One line for each reason to distrust the result. `change` is the matrix that the linear stages added.

    A deformation that labels have guided need not be justified by the images.
    """
    found = about_folds(findings["smallest_jacobian"])
    smaller = min(1.0, moving.share * moving.extent_mm.prod() / (fixed.share * fixed.extent_mm.prod()))
    if (overlap := findings["overlap"]) < LEAST_OVERLAP * (1 if fixed.is_flat else smaller):
        found.append(f"only {overlap:.0%} of the fixed image overlaps the moving image")
    for role, image in ("fixed", fixed), ("moving", moving):
        if image.support.is_thin:
            found.append(
                f"the {role} mask is too thin to determine the motion: trust the result only near it, or widen it"
            )
    scales = np.linalg.svd(change[:-1, :-1], compute_uv=False)
    if (stretch := max(scales[0], 1 / scales[-1])) > MOST_STRETCH:
        found.append(f"the affine stage changed a length {stretch:.1f} times: check the images' spacing")
    bent = findings["largest_deformation_mm"]
    if (
        findings["sharpness"]
        < LEAST_SHARPNESS[model] + (not is_guided) * (bent / fixed.width_mm / FAR_DEFORMATION) ** 2
    ):
        after = f", after a deformation of up to {bent:.3g} mm" * (model == "bspline")
        found.append(f"the images' detail agrees poorly{after}: the registration may have failed")
    return found + _about_starts(findings["choices"]["starts"])


def about_folds(least: float) -> list[str]:
    return ["the transform folds the image: its Jacobian determinant is not positive everywhere"] * (least <= 0)


def _about_starts(starts: list[dict[str, Any]]) -> list[str]:
    proper = [start for start in starts if start["origin"] != "mirrored"]
    if starts and (not proper or proper[0]["evidence"] < CLOSE_RIVAL):
        return ["a mirror image fits better: check left and right in both headers, or give an initial transform"]
    if len(proper) > 1 and proper[1]["evidence"] > CLOSE_RIVAL * proper[0]["evidence"]:
        return ["another pose fits nearly as well: check the result, and give an initial transform if it is wrong"]
    if proper and proper[0]["origin"] == "turned":
        return ["the images fit only after a quarter or half turn: check the result, and their headers"]
    return []


def idle(parameters: RegistrationParameters, has_initial: bool, has_points: bool) -> list[str]:
    """One line for each setting that was changed from its default, but that this kind of run does not read."""
    spline = "grid_spacing", "grid_voxels", "smoothness", "prevent_folding", "local_search", "optimizer"
    reasons = dict.fromkeys(() if parameters.model == "bspline" else spline, f"with model {parameters.model}")
    others = {"auto": (), "lcc": ("bins",), "mind": ("bins", "window_radius")}.get(
        parameters.metric, ("window_radius",)
    )
    reasons |= dict.fromkeys(others, f"with metric {parameters.metric}")
    if parameters.model == "rigid":
        reasons["prealign"] = "with model rigid"
    if parameters.model == "bspline" and parameters.grid_spacing is not None:
        reasons["grid_voxels"] = "beside grid_spacing"
    if has_initial:
        reasons["start"] = "with an initial transform"
    if not has_points:
        reasons["point_tolerance"] = "without points"
    return unread(parameters, reasons)
