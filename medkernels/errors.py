"""The errors that callers may catch. Each message is one line that names the cause."""


class MedKernelsError(Exception):
    """Base of every error that MedKernels raises on purpose."""


class InputError(MedKernelsError, ValueError):
    """An image, file or parameter cannot be used."""


class DeviceError(MedKernelsError, RuntimeError):
    """The device asked for is missing, out of memory or broken."""


class Cancelled(MedKernelsError):
    """Raise this from a progress callback to stop the call that it reports on."""
