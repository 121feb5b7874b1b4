"""What the caller knows beyond the two images: landmarks, labels, further channels and rigid parts."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from medkernels.errors import InputError
from medkernels.registration.images import Image
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.steering.channels import read_channels
from medkernels.registration.steering.guides import read_guides
from medkernels.registration.steering.parts import Parts, parts_warnings
from medkernels.registration.steering.points import Pairs
from medkernels.volume import Volume


class Given(NamedTuple):
    """The arguments of `register`, unchecked."""

    points: Any = None
    guide_labels: Any = None
    channels: Sequence[Any] = ()
    rigid: Any = None
    colours: Sequence[tuple[Volume, Volume]] = ()


@dataclasses.dataclass(frozen=True)
class Steering:
    """`anchors` set the start: the points, or else the centres of the guiding labels."""

    points: Pairs | None = None
    anchors: Pairs | None = None
    channels: Sequence[tuple[Image, Image]] = ()
    guides: Sequence[tuple[Image, Image]] = ()
    parts: Parts | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def read(
        cls, given: Given, volumes: tuple[Volume, Volume], pair: tuple[Image, Image], parameters: RegistrationParameters
    ) -> Steering:
        if given.rigid is not None and parameters.model == "affine":
            raise InputError("an affine transform stretches all parts alike: rigid parts need model bspline")
        points = None if given.points is None else Pairs.read(given.points, volumes, pair, parameters.point_tolerance)
        guides, centres, warnings = read_guides(given.guide_labels, volumes, pair)
        parts = None if given.rigid is None else Parts.read(given.rigid, volumes[1])
        channels = read_channels(given.channels, volumes) + read_channels(given.colours, volumes)
        return cls(
            points, points or centres, channels, guides, parts if parameters.model == "bspline" else None, warnings
        )

    def doubts(self, choices: dict[str, Any], model: str, fixed: Image) -> list[str]:
        """One line for each wish that the result does not meet. A linear one cannot meet every point."""
        found = list(self.warnings)
        if self.points:
            found += self.points.warnings(choices["points"], "point pair", least_miss(model, fixed))
        return found + (parts_warnings(choices["rigid_share"]) if self.parts else [])


def least_miss(model: str, fixed: Image) -> float:
    """The distance from which a missed point is worth a warning."""
    return 2 * fixed.voxel_mm if model == "bspline" else 0.1 * fixed.width_mm
