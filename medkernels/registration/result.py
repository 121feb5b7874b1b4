"""What `register` returns."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from medkernels.device import Device
from medkernels.errors import InputError
from medkernels.progress import Progress, silent
from medkernels.registration.devices import open_backend
from medkernels.registration.images import host_volume
from medkernels.registration.outputs import Evaluator
from medkernels.registration.parameters import RegistrationParameters
from medkernels.registration.plan import Ending
from medkernels.registration.report import Report
from medkernels.registration.residence import is_on_gpu, with_host_copy
from medkernels.registration.transform import Transform
from medkernels.registration.uncertainty import Opinions
from medkernels.volume import Volume


class Sequel(NamedTuple):
    """What it takes to go on from a result."""

    opinions: Opinions
    ending: Ending
    outside: float | None


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RegistrationResult:
    """The transform from fixed to moving points, the moving image on the fixed grid, and further outputs on demand."""

    transform: Transform
    warped: Volume
    report: Report
    parameters: RegistrationParameters
    device: Device
    fixed: Volume
    moving: Volume
    _sequel: Sequel | None = dataclasses.field(default=None, repr=False)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to doubt the result."""
        return self.report.warnings

    def warp(self, image: Any, *, interpolation: str = "linear", outside: float | None = None) -> Volume:
        """Another image of the moving space on the fixed grid, in its own type. A bare array is on the moving grid.

        Beyond the image it holds `outside`, or else the image's background. An array on the GPU gives one there.
        """
        volume = host_volume(with_host_copy(image, self.device), "the image to warp", self.moving, colour=True)
        with self._evaluator() as evaluator:
            return evaluator.warp(volume, self.fixed, interpolation, outside, is_on_gpu(image))

    def warp_labels(self, labels: Any) -> Volume:
        """A label map of the moving space on the fixed grid. Labels are never mixed, and are 0 beyond the map."""
        return self.warp(labels, interpolation="nearest", outside=0)

    def displacement_field(self) -> Volume:
        """Moving point minus fixed point on the fixed grid: float32 vectors in LPS millimetres."""
        with self._evaluator() as evaluator:
            return evaluator.displacements(self.fixed)

    def inverse_displacement_field(self) -> Volume:
        """The inverse transform: fixed point minus moving point on the moving grid, likewise."""
        with self._evaluator() as evaluator:
            return evaluator.inverse_displacements(self.moving)

    def inverse_to_sitk(self) -> Any:
        """The inverse as a SimpleITK transform: affine if this one is, else a displacement field on the moving grid."""
        import SimpleITK as sitk

        if self.transform.coefficients is None:
            return self.transform.to_sitk().GetInverse()
        field = self.inverse_displacement_field().to_sitk()
        return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))

    def jacobian_determinant(self) -> Volume:
        """Moving volume per fixed volume on the fixed grid, float32: 1 keeps the volume, and 0 or less is a fold."""
        with self._evaluator() as evaluator:
            return evaluator.jacobians(self.fixed)

    def uncertainty(self, progress: Progress | None = None) -> Volume:
        """The likely error on the fixed grid, float32, in millimetres. It takes about as long as the run did."""
        if self._sequel is None:
            raise InputError("only a result that `register` returned has an uncertainty")
        return self._sequel.opinions.likely_error(self.transform, progress or silent)

    @contextlib.contextmanager
    def _evaluator(self) -> Iterator[Evaluator]:
        with open_backend(self.device) as backend:
            yield Evaluator(backend, self.transform)
