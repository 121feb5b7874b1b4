"""Chooses where a job runs, and gives the engines one way to compile, allocate, copy and launch."""

from typing import TYPE_CHECKING

from medkernels.lazy import on_first_use

if TYPE_CHECKING:
    from medkernels.device.base import Device
    from medkernels.device.cpu import CpuDevice
    from medkernels.device.cuda import CudaDevice
    from medkernels.device.memory import DeviceArray
    from medkernels.device.selection import DEVICE_CHOICES, forget_devices, select_device
    from medkernels.device.stream import Stream

__all__ = [
    "DEVICE_CHOICES",
    "CpuDevice",
    "CudaDevice",
    "Device",
    "DeviceArray",
    "Stream",
    "forget_devices",
    "select_device",
]

__getattr__ = on_first_use(
    __name__,
    {
        "base": "Device",
        "cpu": "CpuDevice",
        "cuda": "CudaDevice",
        "memory": "DeviceArray",
        "selection": "DEVICE_CHOICES forget_devices select_device",
        "stream": "Stream",
    },
)
