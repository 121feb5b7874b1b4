"""The operations that `cpu.py` and `cuda.py` both supply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from medkernels.convolution.plan import Grid, Plan
from medkernels.convolution.samples import Samples
from medkernels.progress import Progress

Box = tuple[range, ...]
"""The voxels to compute, along z, y and x."""


@dataclass(frozen=True)
class Fitted:
    """Each output, indexed [z, y, x, component]. The device may still be writing them."""

    arrays: dict[str, Any]
    finish: Callable[[], bool]
    """Waits for the outputs, and says whether any voxel had no sample within reach."""


class Backend(Protocol):
    def keep(self, array: Any) -> Any:
        """A 2D or 3D array as [z, y, x], in the place that `fit` reads fastest if there is room."""

    def survey(self, signal: Any, certainty: Any | None) -> Samples:
        """Check kept arrays, and take their figures."""

    def fill(self, samples: Samples, grid: Grid, slice_by_slice: bool, progress: Progress) -> Samples:
        """The samples with their holes filled at a low certainty."""

    def fit(self, samples: Samples, plan: Plan, box: Box, on_device: bool, progress: Progress) -> Fitted:
        """Filter a box."""
