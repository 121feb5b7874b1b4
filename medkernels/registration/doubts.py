"""Says when a result looks like a failure, and when a setting had no effect."""

from __future__ import annotations

import numpy as np

from medkernels.registration.images import Image
from medkernels.registration.parameters import RegistrationParameters

PATCHES = 1200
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
    unread = dict.fromkeys(() if parameters.model == "bspline" else spline, f"with model {parameters.model}")
    unread["bins" if parameters.metric == "lcc" else "window_radius"] = f"with metric {parameters.metric}"
    if parameters.model == "rigid":
        unread["prealign"] = "with model rigid"
    if has_initial:
        unread["start"] = "with an initial transform"
    defaults = RegistrationParameters()
    return [
        f"{name} has no effect {why}"
        for name, why in unread.items()
        if getattr(parameters, name) != getattr(defaults, name)
    ]


def agreement(fixed: Image, warped: np.ndarray) -> float:
    """The median squared correlation of small patches, among those where the fixed image has most contrast.

    It is no part of what was optimised, and it ignores the background and the sign of the contrast.
    """
    first, spacing = fixed.volume.array, fixed.volume.spacing[::-1]
    shape, rng = np.array(first.shape), np.random.default_rng(0)
    steps = np.maximum(1, np.round(fixed.width_mm / 128 / spacing)).astype(int)
    widths = np.minimum(np.where(spacing > 2 * spacing.min(), 3, 9 if fixed.is_flat else 5), (shape - 1) // steps + 1)
    offsets = np.ravel_multi_index(tuple(np.indices(widths).reshape(3, -1) * steps[:, None]), first.shape)
    room = shape - (widths - 1) * steps
    if fixed.mask is None:
        corners = rng.integers(room, size=(PATCHES, 3))
    else:
        centres = np.unravel_index(rng.choice(np.flatnonzero(fixed.mask), PATCHES), first.shape)
        corners = (np.transpose(centres) - widths // 2 * steps).clip(0, room - 1)
    voxels = np.ravel_multi_index(tuple(corners.T), first.shape)[:, None] + offsets
    a, b = first.ravel()[voxels].astype(float).clip(fixed.low, fixed.high), warped.ravel()[voxels].astype(float)
    keep = np.isfinite(a + b).all(axis=1) & (b != 0).any(axis=1) & (a != a[:, :1]).any(axis=1)
    if not keep.any():
        return 0.0
    a, b = (patches[keep] - patches[keep].mean(axis=1, keepdims=True) for patches in (a, b))
    contrast = (a * a).sum(axis=1)
    squared = (a * b).sum(axis=1) ** 2 / (contrast * (b * b).sum(axis=1) + 1e-300)
    return float(np.median(squared[contrast >= 0.2 * np.percentile(contrast, 90)]))
