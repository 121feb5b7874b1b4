"""How a registration went."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple


class Iteration(NamedTuple):
    """The similarity after one iteration: higher is better. Values compare only within a level."""

    stage: str
    level: int
    iteration: int
    metric: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """How a registration went. `str` gives a summary, and `as_dict` everything, ready for JSON.

    The metrics are measured at the finest level. The one before is under the initial transform, or else as the
    headers place the images (as the search does, if that hardly overlaps). `overlap` is the share of the fixed image,
    or of its mask, that lands in the moving one. `largest_deformation_mm` leaves out the affine part. `sharpness` is
    how many times better the images' detail agrees than when shifted. `choices` holds what was decided from them.
    """

    metric: str
    metric_before: float
    metric_after: float
    largest_displacement_mm: float
    largest_deformation_mm: float
    smallest_jacobian: float
    overlap: float
    device: str
    seconds: float
    stage_seconds: dict[str, float]
    warnings: tuple[str, ...]
    history: tuple[Iteration, ...] = dataclasses.field(repr=False)
    sharpness: float = math.nan
    choices: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Plain numbers, text, lists and dictionaries."""
        return {**vars(self), "warnings": list(self.warnings), "history": [step._asdict() for step in self.history]}

    def __str__(self) -> str:
        return (
            f"{self.metric.upper()}: {self.metric_before:.4f} to {self.metric_after:.4f}"
            f" in {len(self.history)} iterations\n"
            f"Largest displacement: {self.largest_displacement_mm:.1f} mm"
            f" ({self.largest_deformation_mm:.1f} mm non-rigid)\n"
            f"Smallest Jacobian: {self.smallest_jacobian:.2f}\n"
            f"Overlap: {self.overlap:.0%}\n"
            + "".join(f"{line}\n" for line in self._choice_lines())
            + f"Time: {self.seconds:.2f} s on {self.device}"
        )

    def _choice_lines(self) -> Iterator[str]:
        if len(starts := self.choices.get("starts", ())) > 1:
            yield "Starts compared: " + ", ".join(f"{start['origin']} {start['evidence']:.2f}" for start in starts)
        if len(terms := self.choices.get("terms", ())) > 1:
            yield f"Terms: {' and '.join(terms)}" + (", since the contrasts match" if "lcc" in terms else "")
        if tests := self.choices.get("strain_tests"):
            gains = ", ".join(f"{test['gain']:+.1%} at {test['strain']:g}" for test in tests)
            yield f"Strain weight: {self.choices['strain']:g}, since withheld voxels gained {gains}"
        if spacing := self.choices.get("grid_spacing_mm"):
            sides = " x ".join(f"{side:.3g}" for side in spacing)
            refused = any(not test["taken"] for test in self.choices.get("grid_tests", ()))
            why = "; a finer one did not help withheld voxels" * refused
            yield f"Grid: {sides} mm, with stiffness {self.choices['stiffness']:.1f}{why}"
        for kind in "padding", "erased":
            for role, part in self.choices.get(kind, {}).items():
                yield f"Left out as {kind}: {part['voxels']:,} voxels of {part['value']:g} in the {role} image"
        for role in "fixed", "moving":
            if regions := [region for region in self.choices.get("unmatched", ()) if region["image"] == role]:
                which = "one region" if len(regions) == 1 else f"{len(regions)} regions, the largest"
                place = ", ".join(f"{value:.1f}" for value in regions[0]["centre_mm"])
                yield (
                    f"Left out, since only the {role} image has it: {which}"
                    f" about {regions[0]['size_mm']:.3g} mm across, at LPS ({place})"
                )
        for name in "points", "corrections":
            if errors := [pair["error_mm"] for pair in self.choices.get(name, ()) if not pair["contradicts"]]:
                yield f"Steering {name}: {len(errors)}, met to {max(errors):.3g} mm at worst"
        if (share := self.choices.get("rigid_share", math.nan)) >= 0:
            yield f"Rigid parts: {share:.1%} keep their volume to 2%"
