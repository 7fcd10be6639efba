"""Arrays in a GPU's memory, with enough of NumPy's interface to pass through a call.

What a call does to its arguments and its linear results runs on the GPU: views, copies, conversions, sums
and the test for finite entries. Any other use of NumPy works on a read-only copy on the host.
"""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from qcompile._support.arrays import Array, OnDevice, Shape
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.memory import require
from qcompile.backends.cuda import dlpack, driver, elementwise, records
from qcompile.backends.cuda.elementwise import DTYPES

_SMALL_BYTES = 1 << 20
"""Asking how much memory is free takes longer than allocating so little."""
_EXPORT_ALIGNMENT = 16
"""XLA takes an array at any address, but then refuses to compute with it unless it is so aligned."""


class DeviceArray(NDArrayOperatorsMixin, OnDevice):
    def __init__(self, outline: Array) -> None:
        self._outline = outline
        """A NumPy array whose data pointer is the address on the GPU. It keeps the memory alive, and works
        out the addresses and strides of views. Reading one of its entries would crash the process."""

    @staticmethod
    def at(
        address: int, shape: Shape, dtype: DTypeLike, strides: Shape | None, owner: object
    ) -> "DeviceArray":
        interface = {"shape": shape, "typestr": np.dtype(dtype).str, "strides": strides, "version": 3}
        holder = SimpleNamespace(__array_interface__=interface | {"data": (address, False)}, owner=owner)
        return DeviceArray(np.asarray(holder))

    @staticmethod
    def empty(shape: Shape, dtype: DTypeLike) -> "DeviceArray":
        size = math.prod(shape) * np.dtype(dtype).itemsize
        with driver.gpu() as gpu:
            if size > _SMALL_BYTES:
                gpu.require(size, "this call", "use fewer rows or wires, or dtype='complex64'")
            block = gpu.allocate(size)
        return DeviceArray.at(block.value, shape, dtype, None, block)

    @staticmethod
    def zeros(shape: Shape, dtype: DTypeLike = np.float64) -> "DeviceArray":
        """Unlike the other operations, this one does not wait for the stream to finish it."""
        result = DeviceArray.empty(shape, dtype)
        with driver.gpu() as gpu:
            gpu.clear(result.address, result.nbytes)
        return result

    @staticmethod
    def upload(data: Any) -> "DeviceArray":
        if isinstance(data, DeviceArray):
            return data
        array = np.asarray(data, order="C")
        result = DeviceArray.empty(array.shape, array.dtype)
        with driver.gpu() as gpu:
            gpu.upload(result.address, array.ctypes.data, array.nbytes)
            gpu.wait()
        return result

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on the GPU>"

    # Its form

    @property
    def address(self) -> int:
        return self._outline.ctypes.data

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
            return getattr(self._outline, name)
        if name.startswith("_") or name in ("ctypes", "data", "flags") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array on the GPU has no attribute {name!r}")
        return getattr(_on_host(self), name)

    def __len__(self) -> int:
        return len(self._outline)

    def __float__(self) -> float:
        return float(np.asarray(self))

    def __int__(self) -> int:
        return int(np.asarray(self))

    def __complex__(self) -> complex:
        return complex(np.asarray(self))

    def __format__(self, specification: str) -> str:
        return format(np.asarray(self), specification) if specification else str(self)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceArray.upload, (np.asarray(self),)

    # Views

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if not all(type(part) in (int, slice) or part is None or part is ... for part in parts):
            return np.asarray(self)[index]
        # Without an ellipsis, NumPy would read a single entry.
        return DeviceArray(self._outline[parts if ... in parts else (*parts, ...)])

    def __setitem__(self, index: Any, value: Any) -> None:
        target = self[index]
        if not isinstance(target, DeviceArray):
            raise InvalidValueError("an array on the GPU can be assigned to only through integers and slices")
        if self.dtype not in DTYPES:
            raise InvalidValueError(f"an array of {self.dtype} on the GPU is read-only")
        if isinstance(value, DeviceArray) and np.may_share_memory(target._outline, value._outline):
            value = value.copy()  # or one thread could overwrite what another has yet to read
        target._fill(records.SUM, value)

    def reshape(self, *shape: Any) -> "DeviceArray":
        return DeviceArray(self.contiguous()._outline.reshape(*shape))

    def ravel(self) -> "DeviceArray":
        return self.reshape(self.size)

    def view(self, dtype: DTypeLike) -> "DeviceArray":
        return DeviceArray(self._outline.view(dtype))

    def swapaxes(self, first: int, second: int) -> "DeviceArray":
        return DeviceArray(self._outline.swapaxes(first, second))

    @property
    def real(self) -> "DeviceArray":
        return DeviceArray(self._outline.real)

    @property
    def imag(self) -> "DeviceArray":
        if self.dtype.kind == "c":
            return DeviceArray(self._outline.imag)
        zeros = DeviceArray.zeros(self.shape, self.dtype)
        with driver.gpu() as gpu:
            gpu.wait()
        return zeros

    # Arithmetic

    def _fill(self, action: int, *operands: Any) -> "DeviceArray":
        """Set each entry to the action's result on the operands, which are broadcast to this shape."""
        arrays = [_as_operand(each) for each in operands]
        elementwise.apply(
            action, self._outline, [np.broadcast_to(each._outline, self.shape) for each in arrays]
        )
        return self

    def astype(self, dtype: DTypeLike, order: str = "C", *, copy: bool = True) -> Any:
        """The result is C-contiguous."""
        if not copy and self.dtype == dtype and self._outline.flags.c_contiguous:
            return self
        if self.dtype not in DTYPES or np.dtype(dtype) not in DTYPES:
            return DeviceArray.upload(np.asarray(self).astype(dtype))
        return DeviceArray.empty(self.shape, dtype)._fill(records.SUM, self)

    def copy(self) -> "DeviceArray":
        result: DeviceArray = self.astype(self.dtype)
        return result

    def contiguous(self) -> "DeviceArray":
        result: DeviceArray = self.astype(self.dtype, copy=False)
        return result

    def conj(self) -> "DeviceArray":
        if self.dtype.kind != "c":
            return self
        return DeviceArray.empty(self.shape, self.dtype)._fill(records.CONJUGATE, self)

    def sum(self, axis: int | Sequence[int] | None = None, **options: Any) -> Any:
        if options or self.dtype not in DTYPES or not self.size:
            return np.asarray(self).sum(axis, **options)
        axes = range(self.ndim) if axis is None else np.atleast_1d(axis).tolist()
        summed = DeviceArray(np.moveaxis(self._outline, axes, range(len(axes))))
        result = DeviceArray.empty(summed.shape[len(axes) :], self.dtype)
        rows = summed.reshape(-1, *result.shape)
        elementwise.apply(
            records.SUM, result._outline, [rows._outline[0, ...]], terms=len(rows), step=result.nbytes
        )
        return result

    def _is_flagged(self, action: int, *others: Any) -> bool:
        flag = DeviceArray.zeros(())
        DeviceArray(np.broadcast_to(flag._outline, self.shape))._fill(action, self, *others)
        return bool(flag)

    def all_finite(self) -> bool:
        return not self._is_flagged(records.FLAG_NOT_FINITE)

    # NumPy's protocols

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        # No kernel packs the other types, so the memory between their entries comes down too.
        source = (self.contiguous() if self.dtype in DTYPES else self)._outline
        low, high = np.lib.array_utils.byte_bounds(source) if self.size else (0, 0)
        require(high - low, "a copy of an array from the GPU")
        memory = np.empty(high - low, np.uint8)
        with driver.gpu() as gpu:
            gpu.download(memory.ctypes.data, low, high - low)
        offset = source.ctypes.data - low if self.size else 0
        return np.asarray(np.ndarray(self.shape, self.dtype, memory, offset, source.strides), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any
    ) -> Any:
        action = {np.add: records.ADD, np.divide: records.DIVIDE}.get(ufunc)  # type: ignore[call-overload]
        inputs = tuple(np.asarray(each) if isinstance(each, list | tuple) else each for each in inputs)
        dtype = np.result_type(*(getattr(each, "dtype", each) for each in inputs)) if action else None
        divides_by_complex = action == records.DIVIDE and np.iscomplexobj(inputs[1])
        if action and method == "__call__" and dtype in DTYPES and not (options or divides_by_complex):
            shape = np.broadcast_shapes(*(np.shape(each) for each in inputs))
            result = DeviceArray.empty(shape, dtype)._fill(action, *inputs)
        else:
            result = getattr(ufunc, method)(*_on_host(inputs), **options)
        if out is None:
            return result
        if not np.can_cast(result.dtype, out[0].dtype, "same_kind"):
            raise InvalidTypeError(f"cannot cast the result of {ufunc.__name__} to {out[0].dtype}")
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Callable[..., Any], _: Any, arguments: Any, options: Any) -> Any:
        if function in _ON_DEVICE:
            return _ON_DEVICE[function](*arguments, **options)
        return function(*_on_host(arguments), **{name: _on_host(each) for name, each in options.items()})

    # Other libraries' protocols. Whatever made the array has finished, so no stream has to wait.

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, 0

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if dl_device is not None and tuple(dl_device) == (dlpack.CPU, 0) and copy is not False:
            return np.asarray(self).__dlpack__(max_version=max_version)
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"the array is on GPU 0, and cannot be passed as one on the device {dl_device}")
        flags = self._outline.flags  # the older kind of capsule cannot say that an array is read-only
        needs_copy = not (flags.c_contiguous and flags.writeable) or self.address % _EXPORT_ALIGNMENT
        if needs_copy and copy is False:
            raise BufferError("a strided, read-only or unaligned view cannot be passed on without a copy")
        return dlpack.export((self.copy() if copy or needs_copy else self)._outline, max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        interface = self._outline.__array_interface__
        return {name: interface[name] for name in ("shape", "typestr", "strides", "data")} | {"version": 3}


def _as_operand(value: Any) -> DeviceArray:
    if isinstance(value, DeviceArray) and value.dtype in DTYPES:
        return value
    array = np.asarray(value)
    return DeviceArray.upload(array if array.dtype in DTYPES else array.astype(np.float64))


def _on_host(value: Any) -> Any:
    """The copies are read-only, so that a change in place cannot be lost without a word."""
    if isinstance(value, list | tuple):
        return type(value)(map(_on_host, value))
    if not isinstance(value, DeviceArray):
        return value
    array = np.asarray(value)
    array.flags.writeable = False
    return array


def _concatenate(arrays: Sequence[Any], axis: int | None = 0, dtype: DTypeLike | None = None) -> Any:
    arrays = [each if isinstance(each, DeviceArray) else np.asarray(each) for each in arrays]
    dtype = np.result_type(*(each.dtype for each in arrays)) if dtype is None else np.dtype(dtype)
    if axis is None or dtype not in DTYPES or len({tuple(np.delete(x.shape, axis)) for x in arrays}) > 1:
        return np.concatenate(_on_host(arrays), axis, dtype=dtype)  # it reports shapes that do not match
    shape, start = list(arrays[0].shape), 0
    shape[axis] = sum(each.shape[axis] for each in arrays)
    result = DeviceArray.empty(tuple(shape), dtype)
    for each in arrays:
        if each.size:
            result[(slice(None),) * (axis % len(shape)) + (slice(start, start + each.shape[axis]),)] = each
        start += each.shape[axis]
    return result


def _stack(arrays: Sequence[Any], axis: int = 0, dtype: DTypeLike | None = None) -> Any:
    new_axis = (slice(None),) * (axis % (arrays[0].ndim + 1)) + (None,)
    return _concatenate([each[new_axis] for each in arrays], axis, dtype)


def _array_equal(first: Any, second: Any) -> bool:
    first, second = _as_operand(first), _as_operand(second)
    return first.shape == second.shape and not first._is_flagged(records.FLAG_DIFFERENT, second)


_ON_DEVICE: dict[Any, Callable[..., Any]] = {
    np.array_equal: _array_equal,
    np.broadcast_to: lambda array, shape: DeviceArray(np.broadcast_to(array._outline, shape)),
    np.concatenate: _concatenate,
    np.imag: lambda array: array.imag,
    np.iscomplexobj: lambda array: array.dtype.kind == "c",
    np.ndim: lambda array: array.ndim,
    np.real: lambda array: array.real,
    np.shape: lambda array: array.shape,
    np.stack: _stack,
}
