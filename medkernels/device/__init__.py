"""Chooses where a job runs, and gives the engines one way to compile, allocate, copy and launch."""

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
