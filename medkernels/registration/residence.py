"""Inputs that are already prepared, or already on the GPU."""

from __future__ import annotations

import functools
from typing import Any

from medkernels.device import CudaDevice, Device, select_device
from medkernels.errors import InputError
from medkernels.registration.images import Image, host_volume, prepare
from medkernels.volume import Volume


class Fixed:
    """Stands for the fixed image and its mask in many calls of `register`, which then prepare them only once.

    Its pyramid stays on the device for as long as it lives. The image must not change meanwhile.
    """

    def __init__(self, image: Any, mask: Any = None) -> None:
        self.volume, self.mask = host_volume(image, "the fixed image", colour=True), mask
        self._pyramids: dict[str, dict[object, Any]] = {}

    @functools.cached_property
    def prepared(self) -> Image:
        return prepare(self.volume, self.mask, "fixed")

    def layers_on(self, device: Device) -> dict[object, Any]:
        return self._pyramids.setdefault(device.name, {})


def is_on_gpu(image: Any) -> bool:
    return hasattr(image.array if isinstance(image, Volume) else image, "__cuda_array_interface__")


def device_for(choice: str | Device, *images: Any) -> Device:
    """Arrays on the GPU ask for it."""
    on_gpu = any(map(is_on_gpu, images))
    device = select_device("cuda" if on_gpu and choice == "auto" else choice)
    if on_gpu and device.kind != "cuda":
        raise InputError("an image is on the GPU, but the device is the CPU: copy it to the host first")
    return device


def with_host_copy(image: Any, device: Device) -> Any:
    """The checks, and the choice of the intensity window, read a copy. It is pinned, so both ways it moves at once."""
    if not (is_on_gpu(image) and isinstance(device, CudaDevice)):
        return image
    with device.stream() as stream:
        array = stream.borrow(image.array if isinstance(image, Volume) else image)
        copy = stream.download(array, stream.pinned(array.shape, array.dtype))
    return image.with_array(copy, is_vector=image.is_vector) if isinstance(image, Volume) else copy
