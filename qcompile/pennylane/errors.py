"""The error for what the device cannot run."""

from pennylane.exceptions import DeviceError

from qcompile._support.errors import InvalidValueError


class UnsupportedError(InvalidValueError, DeviceError):  # type: ignore[misc]
    """It is also a DeviceError, because PennyLane catches that class to find out what a device can do."""
