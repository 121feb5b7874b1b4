"""What a registration can be asked for, and the presets."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from medkernels.errors import InputError
from medkernels.parameters import parameter, validate
from medkernels.parameters import translatable as _

INTERPOLATIONS = ("linear", "cubic", "nearest")

PRESETS: Mapping[str, Mapping[str, Any]] = MappingProxyType(
    {
        "default": {},
        "fast": {"metric": "mi", "skip_levels": 1, "iterations": 30},
        "smooth": {"smoothness": 10.0},
        "same-modality": {"metric": "lcc", "local_contrast": 0.0},
        "rigid": {"model": "rigid"},
        "affine": {"model": "affine"},
        "paper": {
            "metric": "mi",
            "optimizer": "feedback",
            "levels": 4,
            "iterations": 30,
            "tolerance": 0.0,
            "grid_voxels": 16.0,
            "smoothness": 0.0,
            "bins": 32,
            "local_search": False,
            "local_contrast": 0.0,
            "denoise": False,
        },
    }
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegistrationParameters:
    """The settings of `register`. The defaults suit CT and MR, within and between modalities."""

    model: str = parameter(
        "bspline", _("The last stage to run: rigid, then affine, then B-spline"), choices=("rigid", "affine", "bspline")
    )
    metric: str = parameter(
        "auto",
        _("Chosen from the images; or mutual information, its normalized form, local correlation or self-similarity"),
        choices=("auto", "mi", "nmi", "lcc", "mind"),
    )
    start: str = parameter(
        "search",
        _("Without an initial transform: search shifts and turns, align the centres, or trust the images' headers"),
        choices=("search", "centers", "headers"),
    )
    prealign: bool = parameter(True, _("Run the rigid and affine stages before the B-spline"))
    local_search: bool = parameter(
        True, _("Search for large local motion, such as sliding organs, before the B-spline")
    )
    grid_spacing: float | None = parameter(
        None, _("Distance between the final control points"), kind=float, unit="mm", range=(1e-6, 1e6)
    )
    grid_voxels: float | None = parameter(
        None, _("That distance in fixed voxels, unless grid_spacing is set"), kind=float, unit="voxels", range=(2, 1024)
    )
    smoothness: float = parameter(1.0, _("Weight of the bending energy; more is stiffer"), range=(0, 1000))
    prevent_folding: bool = parameter(True, _("Keep the Jacobian determinant positive"))
    levels: int | None = parameter(None, _("Resolutions, each twice as fine as the last"), kind=int, range=(1, 8))
    skip_levels: int = parameter(0, _("Finest resolutions to leave out, for speed"), range=(0, 4))
    iterations: int = parameter(40, _("Most iterations at each resolution"), range=(1, 10000))
    tolerance: float = parameter(3e-4, _("A level ends when five iterations gain less than this"), range=(0, 1))
    optimizer: str = parameter(
        "lbfgs", _("L-BFGS, or gradient descent with a feedback step, for the B-spline"), choices=("lbfgs", "feedback")
    )
    bins: int = parameter(64, _("Most histogram bins for each image, for mi and nmi"), range=(8, 96))
    local_contrast: float = parameter(
        0.4, _("Share of locally normalised detail mixed into both images; 0 compares plain intensities"), range=(0, 1)
    )
    denoise: bool = parameter(True, _("Blur the moving image slightly, or its noise draws voxels between its own"))
    window_radius: int = parameter(2, _("Half the width of the window of lcc"), unit="voxels", range=(1, 16))
    point_tolerance: float | None = parameter(
        None, _("How rough the steering points are: closer pairs do not pull"), kind=float, unit="mm", range=(1e-6, 1e6)
    )
    interpolation: str = parameter(
        "linear", _("How the warped image is sampled; nearest for label maps"), choices=INTERPOLATIONS
    )

    def __post_init__(self) -> None:
        validate(self)

    @classmethod
    def preset(cls, name: str) -> RegistrationParameters:
        """The parameters of one of `PRESETS`."""
        if name not in PRESETS:
            raise InputError(f"there is no preset {name!r}; the presets are {', '.join(PRESETS)}")
        return cls(**PRESETS[name])
