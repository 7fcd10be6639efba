"""Pass arrays in a GPU's memory by DLPack.

NumPy reads and writes DLPack's capsules, and manages their lifetimes, without touching the data. It only
insists on the CPU. So a NumPy array stands in for the data, and the device in the capsule is changed.
"""

import ctypes
from typing import Any

import numpy as np

from qcompile._support.arrays import Array

CPU, CUDA, CUDA_MANAGED = 1, 2, 13
"""DLPack's kinds of device."""
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
"""By the name of a capsule, where in it the kind of device lies. Its number follows."""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _with_device(capsule: Any, kind: int) -> Any:
    name = _capsule_name(capsule)
    (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + _DEVICE_OFFSETS[name])[:] = [kind, 0]
    return capsule


def export(outline: Array, max_version: tuple[int, int] | None) -> Any:
    """A capsule for the memory on GPU 0 that this array describes."""
    options: dict[str, Any] = {} if max_version is None else {"max_version": max_version}
    return _with_device(outline.__dlpack__(**options), CUDA)


def outline_of(value: Any, stream: int) -> Array:
    """An array with the address, shape, strides and dtype of the value. Its entries must never be touched.

    The value's library makes the stream wait for whatever is still writing to it.
    """
    return np.from_dlpack(_AsIfOnHost(value.__dlpack__(stream=stream)))


class _AsIfOnHost:
    def __init__(self, capsule: Any) -> None:
        self._capsule = _with_device(capsule, CPU)

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU, 0
