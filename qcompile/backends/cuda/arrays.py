"""States in a GPU's memory: the back end's own, and a caller's through `__cuda_array_interface__`."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile.backends.cuda import driver


@dataclass(frozen=True)
class DeviceArray:
    """A C-contiguous array, with the part of NumPy's interface that a call needs of a batch of states."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object
    """Keeps the memory allocated."""

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> "DeviceArray":
        size = math.prod(shape) * dtype.itemsize
        with driver.gpu() as gpu:
            gpu.require(size, "this call", "use fewer rows or wires, or dtype='complex64'")
            block = gpu.allocate(size)
        return DeviceArray(block.address, shape, dtype, block)

    @staticmethod
    def upload(data: Any) -> "DeviceArray":
        array = np.asarray(data)
        result = DeviceArray.empty(array.shape, array.dtype)
        with driver.gpu() as gpu:
            gpu.call("cuMemcpyHtoD_v2", result.address, array.ctypes.data, array.nbytes)
        return result

    @staticmethod
    def from_interface(value: Any, dtype: np.dtype[Any]) -> "DeviceArray":
        """A caller's initial state, where it lies. Whatever was writing to it has finished on return."""
        # torch only flags a conjugate or a negation, and the interface leaves the flags out.
        if hasattr(value, "resolve_conj"):
            value = value.resolve_conj().resolve_neg()
        interface = value.__cuda_array_interface__
        address, _ = interface["data"]
        array = DeviceArray(address, tuple(interface["shape"]), np.dtype(interface["typestr"]), value)
        if (
            array.dtype != dtype
            or interface.get("mask")
            or not array._is_contiguous(interface.get("strides"))
        ):
            raise InvalidTypeError(
                f"initial_state: an array on the GPU must be C-contiguous and of the program's dtype "
                f"{dtype}, got {array.dtype} with the strides {interface.get('strides')}; convert it first"
            )
        with driver.gpu() as gpu:
            owner = gpu.owner_of(array.address) if array.size else 0
            if owner != 0:
                raise InvalidValueError(
                    f"initial_state is on GPU {owner}, and programs run on GPU 0; copy it there"
                )
            gpu.call("cuCtxSynchronize")
        return array

    def _is_contiguous(self, strides: tuple[int, ...] | None) -> bool:
        return all(
            stride == self.itemsize * math.prod(self.shape[axis + 1 :]) or self.shape[axis] <= 1
            for axis, stride in enumerate(strides or ())
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice | None) -> "DeviceArray":
        """A row, consecutive rows, or the whole with one more axis."""
        if index is None:
            return replace(self, shape=(1, *self.shape))
        rows = range(len(self))[index]
        first, axis = (rows, ()) if isinstance(rows, int) else (rows.start, (len(rows),))
        address = self.address + first * math.prod(self.shape[1:]) * self.itemsize
        return replace(self, address=address, shape=(*axis, *self.shape[1:]))

    def fill_from(self, source: "DeviceArray") -> None:
        with driver.gpu() as gpu:
            gpu.call("cuMemcpyDtoD_v2", self.address, source.address, self.nbytes)

    def copy(self) -> "DeviceArray":
        result = DeviceArray.empty(self.shape, self.dtype)
        result.fill_from(self)
        return result

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        result = np.empty(self.shape, self.dtype)
        with driver.gpu() as gpu:
            gpu.call("cuMemcpyDtoH_v2", result.ctypes.data, self.address, self.nbytes)
        return result
