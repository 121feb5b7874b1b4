"""Which of NVIDIA's wheels suit this machine."""

from medkernels.device import libcuda
from medkernels.errors import DeviceError

# The same lists as the extras in pyproject.toml.
REQUIREMENTS = {
    "cuda12": ["cuda-bindings>=12.9,<13", "nvidia-cuda-nvrtc-cu12>=12.8"],
    "cuda13": ["cuda-bindings>=13,<14", "nvidia-cuda-nvrtc>=13,<14"],
}


def extra_for(card: libcuda.Card) -> str:
    """The name of the extra to install: CUDA 13 needs driver 580, and drops cards before Turing."""
    return "cuda13" if card.driver_version >= 13000 and card.limits.capability >= 75 else "cuda12"


def gpu_requirements() -> list[str]:
    """The pip requirements that let this machine use its GPU; none when it has no usable one."""
    try:
        return list(REQUIREMENTS[extra_for(libcuda.find_card())])
    except DeviceError:
        return []
