"""The first visible GPU, through NVIDIA's `cuda-bindings`.

Kernels come from the cache as PTX text, so a warm process does not load numba.
"""

import ctypes
import gc
import os
import re
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, Self

from qcompile._support.errors import DeviceError, MemoryLimitError
from qcompile._support.memory import describe_bytes
from qcompile.backends.cuda import compiler, toolkit
from qcompile.codegen.cuda.calling import ARGUMENTS, SHARED_BYTES
from qcompile.codegen.cuda.limits import Card

_OLDEST_DRIVER = 12000
_DEFAULT_STREAM = 1
"""The legacy default stream, as both the driver and DLPack number it."""

_stream: ContextVar[int] = ContextVar("stream", default=_DEFAULT_STREAM)


@contextmanager
def on_stream(handle: int) -> Iterator[None]:
    """The work of this block goes to that stream, after whatever it holds already."""
    token = _stream.set(handle or _DEFAULT_STREAM)
    try:
        yield
    finally:
        _stream.reset(token)


def stream() -> int:
    return _stream.get()


@cache
def gpu() -> "Gpu":
    """Open the GPU, or raise a `DeviceError` that says what is missing."""
    found = Gpu(toolkit.driver_bindings())
    toolkit.identity()
    return found


class Handle:
    """Something of the driver's, which is released with this object."""

    def __init__(self, value: int) -> None:
        self.value = value


class Allocation(Handle):
    """Global memory. Its value is its address."""

    size: int


class KernelCall(NamedTuple):
    function: Handle
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int
    arguments: tuple[int, ...]


class Gpu:
    """Use it in a `with` block, which makes its context current and then restores the caller's."""

    def __init__(self, bindings: Any) -> None:
        self._bindings, self._process = bindings, os.getpid()
        try:
            (status,) = bindings.cuInit(0)
        except RuntimeError:  # the bindings load the driver's library on their first call
            raise DeviceError(
                "CUDA needs NVIDIA's driver, and none is installed; install version 525 or later, or use "
                "device='cpu'"
            ) from None
        if status == bindings.CUresult.CUDA_ERROR_NO_DEVICE:
            raise DeviceError("NVIDIA's driver finds no GPU; check CUDA_VISIBLE_DEVICES, or use device='cpu'")
        self.call("cuInit", 0)
        if (version := self.call("cuDriverGetVersion")) < _OLDEST_DRIVER:
            raise DeviceError(
                f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, and CUDA 12 or 13 is "
                "needed; install version 525 or later"
            )
        self._major_version = version // 1000
        self._device = self.call("cuDeviceGet", 0)
        self.name = self.call("cuDeviceGetName", 256, self._device).split(b"\0")[0].decode(errors="replace")
        self.capability = (
            self._attribute("COMPUTE_CAPABILITY_MAJOR"),
            self._attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        if self.capability < compiler.OLDEST:
            major, minor = self.capability
            raise DeviceError(
                f"{self.name} has compute capability {major}.{minor}, and 7.5 or more is needed"
            )
        self.card = Card(
            self._attribute("MULTIPROCESSOR_COUNT"),
            self._attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )
        # The context that CuPy, JAX and torch use too.
        self._context = self.call("cuDevicePrimaryCtxRetain", self._device)
        self._functions = weakref.WeakValueDictionary[compiler.DeviceKernel, Handle]()
        self._lock, self._kept = threading.Lock(), list[Handle]()
        self.caches = weakref.WeakSet[Any]()
        """Whatever keeps memory only for speed. Its `release_idle` is called when memory is short."""

    def __enter__(self) -> Self:
        if os.getpid() != self._process:
            raise DeviceError(
                "CUDA does not work in a child forked after its first use; use the 'spawn' method"
            )
        self.call("cuCtxPushCurrent", self._context)
        return self

    def __exit__(self, *_: object) -> None:
        self._bindings.cuCtxPopCurrent()

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a function of the driver, and give what it returns beside its status."""
        status, *results = getattr(self._bindings, name)(*arguments)
        self._check(name, status)
        return results[0] if len(results) == 1 else results

    def _check(self, name: str, status: Any) -> None:
        if not status:
            return
        text = self._bindings.cuGetErrorString(status)[1] or b"an unknown error"
        reason = f"{text.decode()} ({name} returned {int(status)})"
        if status == self._bindings.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryLimitError(f"the GPU is {reason}; use fewer rows or wires, or dtype='complex64'")
        raise DeviceError(f"the GPU failed: {reason}")

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._bindings.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.call("cuDeviceGetAttribute", attribute, self._device))

    def _release_with(self, owner: Handle, function: str, handle: Any) -> None:
        weakref.finalize(owner, self._release, function, handle).atexit = False

    def _release(self, function: str, handle: Any) -> None:
        """For finalizers, which run in any thread, and have nobody to report a failure to."""
        if os.getpid() == self._process and not self._bindings.cuCtxPushCurrent(self._context)[0]:
            getattr(self._bindings, function)(handle)
            self.__exit__()

    # Memory

    def memory(self) -> tuple[int, int]:
        """The free bytes and the total bytes."""
        free, total = self.call("cuMemGetInfo")
        return free, total

    def require(self, size: int, purpose: str, advice: str) -> None:
        if size <= self.memory()[0]:
            return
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
        attribute = self._bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self.call("cuPointerGetAttribute", attribute, address))

    def allocate(self, size: int) -> Allocation:
        block = Allocation(int(self.call("cuMemAlloc", max(size, 1))))
        block.size = size
        self._release_with(block, "cuMemFree", block.value)
        return block

    def clear(self, address: int, size: int) -> None:
        if size:
            self.call("cuMemsetD8Async", address, 0, size, stream())

    def upload(self, address: int, source: int, size: int) -> None:
        """The driver has read pageable memory by the time that this returns."""
        if size:
            self.call("cuMemcpyHtoDAsync", address, source, size, stream())

    def download(self, target: int, address: int, size: int) -> None:
        """It waits for all the work in the stream."""
        if size:
            self.call("cuMemcpyDtoHAsync", target, address, size, stream())
        self.wait()

    def wait(self) -> None:
        self.call("cuStreamSynchronize", stream())

    # Kernels

    def function(self, kernel: compiler.DeviceKernel) -> Handle:
        with self._lock:
            found = self._functions.get(kernel)
            if found is None:
                text = compiler.ptx(kernel, self.capability)
                module, (name,) = self._module(text), re.findall(r"\.entry (\S+)\(", text)
                found = Handle(int(self.call("cuModuleGetFunction", module, name.encode())))
                self._release_with(found, "cuModuleUnload", module)
                self._functions[kernel] = found
                if isinstance(kernel, str):  # these are few, and every plan uses some
                    self._kept.append(found)
                elif self.card.block_shared_bytes > SHARED_BYTES:
                    attribute = (
                        self._bindings.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    )
                    self.call("cuFuncSetAttribute", found.value, attribute, self.card.block_shared_bytes)
            return found

    def _module(self, text: str) -> Any:
        status, module = self._bindings.cuModuleLoadData(text.encode() + b"\0")
        if status == self._bindings.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
            # A driver reads no PTX of a later toolkit, but it runs machine code of the same major version.
            return self.call("cuModuleLoadData", toolkit.assemble(text, self.capability, self._major_version))
        self._check("cuModuleLoadData", status)
        return module

    def launch(self, call: KernelCall) -> None:
        arguments = _Arguments(call.arguments)
        shape = *call.grid, call.threads, 1, 1, call.shared_bytes
        self.call("cuLaunchKernel", call.function.value, *shape, stream(), arguments.address, 0)

    def graph(self, calls: Iterable[KernelCall]) -> Handle:
        """A graph that makes these launches one after the other. Their functions must outlive it."""
        graph, previous = self.call("cuGraphCreate", 0), list[Any]()
        try:
            for call in calls:
                node, arguments = self._bindings.CUDA_KERNEL_NODE_PARAMS(), _Arguments(call.arguments)
                node.func, node.sharedMemBytes = call.function.value, call.shared_bytes
                node.gridDimX, node.gridDimY, node.gridDimZ = call.grid
                node.blockDimX, node.blockDimY, node.blockDimZ = call.threads, 1, 1
                node.kernelParams = arguments.address
                previous = [self.call("cuGraphAddKernelNode", graph, previous, len(previous), node)]
            executable = Handle(int(self.call("cuGraphInstantiate", graph, 0)))
        finally:
            self._bindings.cuGraphDestroy(graph)
        self._release_with(executable, "cuGraphExecDestroy", executable.value)
        return executable

    def launch_graph(self, graph: Handle) -> None:
        self.call("cuGraphLaunch", graph.value, stream())


class _Arguments:
    """The array of the addresses of a launch's arguments. The driver copies them before it returns."""

    def __init__(self, values: tuple[int, ...]) -> None:
        self._values = (ctypes.c_int64 * ARGUMENTS)(*values)
        start = ctypes.addressof(self._values)
        self._pointers = (ctypes.c_void_p * ARGUMENTS)(*range(start, start + 8 * ARGUMENTS, 8))
        self.address = ctypes.addressof(self._pointers)
