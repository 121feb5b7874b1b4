"""DICOM: `slices` reads headers, `sorting` makes stacks of them, and `stacks` and `pixels` turn one into a volume."""

from typing import TYPE_CHECKING

from medkernels.io.dicom.finding import files_below, is_dicom
from medkernels.lazy import on_first_use

if TYPE_CHECKING:
    from medkernels.io.dicom.sorting import find_stacks, was_placed_by_itk
    from medkernels.io.dicom.times import read_time_points

__all__ = ["files_below", "find_stacks", "is_dicom", "read_time_points", "was_placed_by_itk"]

__getattr__ = on_first_use(__name__, {"sorting": "find_stacks was_placed_by_itk", "times": "read_time_points"})
