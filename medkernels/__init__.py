"""Normalized convolution, non-rigid registration and fetoscopic mosaicing, on CUDA or the CPU."""

from typing import TYPE_CHECKING

from medkernels.errors import Cancelled, DeviceError, InputError, MedKernelsError
from medkernels.lazy import on_first_use

if TYPE_CHECKING:
    from medkernels.convolution import ConvolutionParameters, normalized_convolution
    from medkernels.io.applying import apply_transforms, transform_points
    from medkernels.mosaic import Mosaicker, MosaicParameters
    from medkernels.registration import RegistrationParameters, register
    from medkernels.series import Series
    from medkernels.volume import Volume
    from medkernels.workflows.checks import check_registration
    from medkernels.workflows.picture import draw_registration
    from medkernels.workflows.series import stabilize
    from medkernels.workflows.template import build_template

__version__ = "0.1.0"

__all__ = [
    "Cancelled",
    "ConvolutionParameters",
    "DeviceError",
    "InputError",
    "MedKernelsError",
    "MosaicParameters",
    "Mosaicker",
    "RegistrationParameters",
    "Series",
    "Volume",
    "apply_transforms",
    "build_template",
    "check_registration",
    "draw_registration",
    "normalized_convolution",
    "register",
    "stabilize",
    "transform_points",
]

# Slicer imports this package at start-up, so the engines load on first use.
__getattr__ = on_first_use(
    __name__,
    {
        "convolution": "ConvolutionParameters normalized_convolution",
        "io.applying": "apply_transforms transform_points",
        "mosaic": "MosaicParameters Mosaicker",
        "registration": "RegistrationParameters register",
        "series": "Series",
        "volume": "Volume",
        "workflows.checks": "check_registration",
        "workflows.picture": "draw_registration",
        "workflows.series": "stabilize",
        "workflows.template": "build_template",
    },
)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
