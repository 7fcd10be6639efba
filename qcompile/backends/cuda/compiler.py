"""Compile kernels to PTX with numba-cuda, through the disk cache. It needs no GPU and no driver.

Every kernel takes the same seven integers: the header's address, a record, a scratch offset, a checkpoint,
and three more. For a sweep those are the position of the launch's first block. Any other kernel takes an
action and its number of threads.
"""

import importlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import metadata
from types import SimpleNamespace
from typing import Any, TypeAlias

from qcompile._support.errors import DeviceError, SettingError
from qcompile._support.interrupts import uninterruptible
from qcompile.backends.common.toolchain import toolchain
from qcompile.codegen import cache
from qcompile.codegen.cuda.calling import THREADS, SweepShape

DeviceKernel: TypeAlias = SweepShape | str
"""A sweep's shape, or "module.function" in `backends.cuda.native`."""
Capability: TypeAlias = tuple[int, int]

ARGUMENTS = 7
OLDEST, DEFAULT = (7, 5), (8, 0)
_NEWEST = (9, 0)
"""The driver compiles this PTX for any later GPU."""
INSTALL = "install the extra, by running `pip install '.[cuda]'` in a clone of qcompile"


def compiler_versions() -> list[str]:
    try:
        return [metadata.version(name) for name in ("numba-cuda", "nvidia-nvvm")]
    except metadata.PackageNotFoundError as error:
        raise DeviceError(f"CUDA needs {error.name}, which is not installed; {INSTALL}") from None


@lru_cache(maxsize=256)
@uninterruptible
def ptx(kernel: DeviceKernel, capability: Capability = DEFAULT) -> str:
    capability = min(capability, _NEWEST)
    key = f"ptx {toolchain()} {compiler_versions()} {capability} {kernel!r}"
    code = cache.load(key)
    if code is None:
        code = _compile(kernel, capability).encode()
        cache.store(key, code)
    return code.decode()


def thread_function(name: str) -> Any:
    from qcompile.backends.common.native.primitives import native

    module, function = name.split(".")
    return native(getattr(importlib.import_module(f"qcompile.backends.cuda.native.{module}"), function))


def _compile(kernel: DeviceKernel, capability: Capability) -> str:
    from numba import config, cuda, types

    for setting in ("ENABLE_CUDASIM", "DISABLE_JIT"):
        if getattr(config, setting):
            raise SettingError(f"NUMBA_{setting} is set, so numba makes no PTX; unset it for this process")
    function = _grid_kernel(kernel) if isinstance(kernel, str) else _sweep_kernel(kernel)
    with _compiling_for(capability), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        bounds = THREADS, 1  # with no least number of blocks given, ptxas may spill to fit in more
        signature = types.void(*[types.int64] * ARGUMENTS)
        return str(cuda.compile_ptx(function, signature, cc=capability, launch_bounds=bounds)[0])


@contextmanager
def _compiling_for(capability: Capability) -> Iterator[None]:
    """To compile a function that a kernel calls, numba-cuda asks the current GPU, and there may be none."""
    dispatcher: Any = importlib.import_module("numba.cuda.dispatcher")
    original = dispatcher.get_current_device
    dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    try:
        yield
    finally:
        dispatcher.get_current_device = original


def _grid_kernel(name: str) -> Callable[..., None]:
    from numba import cuda

    from qcompile.backends.cuda.native.access import Thread, in_code

    function = thread_function(name)

    def grid(
        header: int, record: int, scratch: int, checkpoint: int, action: int, count: int, _: int
    ) -> None:
        index = cuda.blockIdx.x * THREADS + cuda.threadIdx.x  # numba widens these to 64 bits
        thread = Thread(header, cuda.blockIdx.z + 0, checkpoint, scratch)
        if index < count:
            function(thread, in_code(thread, record), action, index)

    return grid


def _sweep_kernel(shape: SweepShape) -> Callable[..., None]:
    from numba import cuda, types
    from numba.extending import intrinsic

    from qcompile.codegen.cuda.kernel import ThreadPosition, emit_sweep
    from qcompile.codegen.cuda.machine import Machine

    def define(typing_context: Any, position: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = (
                builder.extract_value(arguments[0], field) for field in range(len(ThreadPosition._fields))
            )
            emit_sweep(shape, Machine(builder), ThreadPosition(*values))
            return context.get_dummy_value()

        return types.void(types.UniTuple(types.int64, len(ThreadPosition._fields))), generate

    phases = intrinsic(define)

    def sweep(header: int, record: int, scratch: int, checkpoint: int, low: int, high: int, row: int) -> None:
        x, y, z = cuda.blockIdx.x, cuda.blockIdx.y, cuda.blockIdx.z
        block = (z * cuda.gridDim.y + y) * cuda.gridDim.x + x
        phases((header, record, scratch, checkpoint, low + x, high + y, row + z, block, cuda.threadIdx.x + 0))

    return sweep
