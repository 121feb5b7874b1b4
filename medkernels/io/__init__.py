"""Files in and out. The libraries that decode them load on first use."""

from typing import TYPE_CHECKING

from medkernels.lazy import on_first_use

if TYPE_CHECKING:
    from medkernels.io.calibration import Calibration, read_calibration
    from medkernels.io.frames import Frames, read_frames
    from medkernels.io.outputs import Outputs
    from medkernels.io.pictures import read_picture, write_picture
    from medkernels.io.tables import write_poses
    from medkernels.io.transforms import read_transform, write_transform
    from medkernels.io.volumes import read_volume, write_volume

__all__ = [
    "Calibration",
    "Frames",
    "Outputs",
    "read_calibration",
    "read_frames",
    "read_picture",
    "read_transform",
    "read_volume",
    "write_picture",
    "write_poses",
    "write_transform",
    "write_volume",
]

__getattr__ = on_first_use(
    __name__,
    {
        "calibration": "Calibration read_calibration",
        "frames": "Frames read_frames",
        "outputs": "Outputs",
        "pictures": "read_picture write_picture",
        "tables": "write_poses",
        "transforms": "read_transform write_transform",
        "volumes": "read_volume write_volume",
    },
)
