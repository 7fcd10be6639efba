"""Take another library's array on the GPU where it lies, by DLPack or by `__cuda_array_interface__`."""

from typing import Any

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile.backends.cuda import dlpack, driver
from qcompile.backends.cuda.arrays import DeviceArray


def adopt(role: str, value: Any) -> Any:
    """A `DeviceArray` if the value is on a GPU, and otherwise the value."""
    if isinstance(value, DeviceArray):
        return value
    kind, number = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (dlpack.CPU, 0)
    by_dlpack = kind in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    if not by_dlpack and not hasattr(value, "__cuda_array_interface__"):
        return value
    if hasattr(value, "resolve_conj"):  # torch only flags a conjugate or a negation, and passes on no flags
        value = value.detach().resolve_conj().resolve_neg()
    if not by_dlpack:
        return _from_interface(role, value)
    _check_owner(role, number)
    try:
        return DeviceArray(dlpack.outline_of(value, driver.stream()))
    except (BufferError, RuntimeError) as error:
        raise InvalidTypeError(f"{role} cannot be read on the GPU ({error}); convert it to float32") from None


def _from_interface(role: str, value: Any) -> DeviceArray:
    interface = value.__cuda_array_interface__
    if interface.get("mask"):
        raise InvalidTypeError(f"{role} is a masked array; fill it first")
    address, shape = interface["data"][0], tuple(interface["shape"])
    if 0 in shape:
        return DeviceArray.empty(shape, interface["typestr"])
    with driver.gpu() as gpu:
        _check_owner(role, gpu.owner_of(address))
        gpu.call("cuCtxSynchronize")  # not every library says which stream is writing to it
    return DeviceArray.at(address, shape, interface["typestr"], interface.get("strides"), value)


def _check_owner(role: str, number: int) -> None:
    if number != 0:
        raise InvalidValueError(f"{role} is on GPU {number}, and programs run on GPU 0; copy it there")
