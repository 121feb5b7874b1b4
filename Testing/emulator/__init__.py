"""A third driver, for tests: it builds the real `.cu` files with the host's C++ compiler."""

import functools

from medkernels.device import CudaDevice
from Testing.emulator.driver import EmulatedDriver


@functools.cache
def emulated_device():
    return CudaDevice(EmulatedDriver())
