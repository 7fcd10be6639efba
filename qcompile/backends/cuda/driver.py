"""The first visible GPU, through the few calls of NVIDIA's driver that a plan needs.

Kernels come from the cache as PTX text, so a warm process loads neither numba nor its CUDA bindings.
"""

import ctypes
import gc
import os
import re
import sys
import threading
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any, Self

from qcompile._support.errors import DeviceError, MemoryLimitError
from qcompile._support.memory import describe_bytes
from qcompile.backends.cuda import compiler
from qcompile.codegen.cuda.calling import THREADS

PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuCtxSynchronize": (),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemsetD8_v2": (c_uint64, c_ubyte, c_size_t),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuMemcpyDtoD_v2": (c_uint64, c_uint64, c_size_t),
    "cuPointerGetAttribute": (POINTER(c_int), c_int, c_uint64),
    "cuModuleLoadData": (POINTER(c_void_p), c_char_p),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuModuleUnload": (c_void_p,),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)),
}
CONSTANTS = {
    "CUDA_ERROR_OUT_OF_MEMORY": 2,
    "CUDA_ERROR_NO_DEVICE": 100,
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
    "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
    "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL": 9,
}
"""Both are as in cuda.h."""
_OLDEST_DRIVER = 13000


def load_library() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@cache
def gpu() -> "Gpu":
    """Open the GPU, or raise a `DeviceError` that says what is missing."""
    try:
        library = load_library()
    except OSError:
        raise DeviceError(
            "CUDA needs NVIDIA's driver, and none is installed; install version 580 or later, or use "
            "device='cpu'"
        ) from None
    found = Gpu(library)
    compiler.compiler_versions()
    return found


class Gpu:
    """Use it in a `with` block, which makes its context current in the thread and then restores the caller's.

    All work goes to the default stream, so it runs in the order in which it is given.
    """

    def __init__(self, library: Any) -> None:
        self._library, self._process = library, os.getpid()
        for name, arguments in PROTOTYPES.items():
            getattr(library, name).argtypes = arguments
        if library.cuInit(0) == CONSTANTS["CUDA_ERROR_NO_DEVICE"]:
            raise DeviceError("NVIDIA's driver finds no GPU; check CUDA_VISIBLE_DEVICES, or use device='cpu'")
        self.call("cuInit", 0)
        if (version := self._get("cuDriverGetVersion", c_int)) < _OLDEST_DRIVER:
            raise DeviceError(
                f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, and CUDA 13 is "
                "needed; install version 580 or later"
            )
        device, text = self._get("cuDeviceGet", c_int, 0), ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), device)
        self.name = text.value.decode(errors="replace")
        attributes = (
            CONSTANTS[f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}"] for part in ("MAJOR", "MINOR")
        )
        major, minor = (self._get("cuDeviceGetAttribute", c_int, each, device) for each in attributes)
        self.capability = major, minor
        if self.capability < compiler.OLDEST:
            raise DeviceError(
                f"{self.name} has compute capability {major}.{minor}, and CUDA 13 needs 7.5 or more"
            )
        # The context that CuPy and torch use too.
        self._context = self._get("cuDevicePrimaryCtxRetain", c_void_p, device)
        self._functions = weakref.WeakValueDictionary[compiler.DeviceKernel, Function]()
        self._lock, self._kept = threading.Lock(), list[Function]()
        self.caches = weakref.WeakSet[Any]()
        """Whatever keeps memory only for speed. Its `release_idle` is called when memory is short."""

    def __enter__(self) -> Self:
        if os.getpid() != self._process:
            raise DeviceError(
                "CUDA does not work in a child forked after its first use; use the 'spawn' method"
            )
        self.call("cuCtxPushCurrent_v2", self._context)
        return self

    def __exit__(self, *_: object) -> None:
        self._library.cuCtxPopCurrent_v2(c_void_p())

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            text = c_char_p()
            self._library.cuGetErrorString(status, text)
            reason = f"{(text.value or b'an unknown error').decode()} ({name} returned {status})"
            if status == CONSTANTS["CUDA_ERROR_OUT_OF_MEMORY"]:
                raise MemoryLimitError(f"the GPU is {reason}; use fewer rows or wires, or dtype='complex64'")
            raise DeviceError(f"the GPU failed: {reason}")

    def _get(self, name: str, kind: Any, *arguments: Any) -> Any:
        """Call a function of the driver that writes its result to its first argument."""
        result = kind()
        self.call(name, result, *arguments)
        return result.value

    def _release(self, name: str, handle: int) -> None:
        """For finalizers, which run in any thread, and have nobody to report a failure to."""
        if os.getpid() == self._process and not self._library.cuCtxPushCurrent_v2(self._context):
            getattr(self._library, name)(handle)
            self.__exit__()

    def memory(self) -> tuple[int, int]:
        """The free bytes and the total bytes."""
        free, total = c_size_t(), c_size_t()
        self.call("cuMemGetInfo_v2", free, total)
        return free.value, total.value

    def require(self, size: int, purpose: str, advice: str) -> None:
        if size > self.memory()[0]:
            for holder in list(self.caches):
                holder.release_idle()
            gc.collect()  # a full GPU does not set the collector off
        if size > (free := self.memory()[0]):
            need, room = describe_bytes(size), describe_bytes(free)
            raise MemoryLimitError(
                f"{purpose} needs {need} of GPU memory, and {room} is free on {self.name}; {advice}"
            )

    def owner_of(self, address: int) -> int:
        """The number of the GPU that has this memory."""
        attribute = CONSTANTS["CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL"]
        return int(self._get("cuPointerGetAttribute", c_int, attribute, address))

    def allocate(self, size: int) -> "Allocation":
        block = Allocation(self._get("cuMemAlloc_v2", c_uint64, max(size, 1)), size)
        weakref.finalize(block, self._release, "cuMemFree_v2", block.address).atexit = False
        return block

    def function(self, kernel: compiler.DeviceKernel) -> "Function":
        with self._lock:
            found = self._functions.get(kernel)
            if found is None:
                text = compiler.ptx(kernel, self.capability)
                module = self._get("cuModuleLoadData", c_void_p, text.encode())
                (name,) = re.findall(r"\.entry (\S+)\(", text)
                found = self._functions[kernel] = Function(
                    self._get("cuModuleGetFunction", c_void_p, module, name.encode())
                )
                weakref.finalize(found, self._release, "cuModuleUnload", module).atexit = False
                if isinstance(kernel, str):  # these are few, and every plan uses some
                    self._kept.append(found)
            return found

    def launch(
        self, function: "Function", grid: Sequence[int], shared_bytes: int, arguments: "KernelArguments"
    ) -> None:
        """The driver copies the arguments before it returns, so the caller may then change them."""
        block, pointers = (THREADS, 1, 1), arguments.pointers
        self.call("cuLaunchKernel", function.handle, *grid, *block, shared_bytes, None, pointers, None)


class KernelArguments:
    """The values of a launch's arguments, and the array of their addresses that the driver takes."""

    def __init__(self) -> None:
        self.values = (ctypes.c_int64 * compiler.ARGUMENTS)()
        start = ctypes.addressof(self.values)
        self.pointers = (c_void_p * compiler.ARGUMENTS)(*range(start, start + 8 * compiler.ARGUMENTS, 8))


class Allocation:
    """Global memory, which is freed with this object."""

    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size


class Function:
    """A kernel, which stays loaded as long as this object lives."""

    def __init__(self, handle: int) -> None:
        self.handle = handle
