"""Compile kernels to PTX with numba-cuda, through the disk cache. It needs no GPU and no driver.

Every kernel takes the same seven integers: the header's address, a record, a scratch offset, a slot, and
three more. For a sweep those are the position of the launch's first block; otherwise a request and a count.
"""

import importlib
import warnings
from collections.abc import Callable
from functools import lru_cache
from importlib import metadata
from types import SimpleNamespace
from typing import Any, TypeAlias
from unittest import mock

from qcompile._support.errors import DeviceError, SettingError
from qcompile._support.interrupts import sheltered
from qcompile.backends.common.toolchain import toolchain
from qcompile.codegen import cache
from qcompile.codegen.cuda.calling import THREADS, SweepShape

Kernel: TypeAlias = SweepShape | str
"""A sweep's shape, or "module.function" in `runtime.cuda.native`."""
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
@sheltered
def ptx(kernel: Kernel, capability: Capability = DEFAULT) -> str:
    capability = min(capability, _NEWEST)
    key = f"ptx {toolchain()} {compiler_versions()} {capability} {kernel!r}"
    if (code := cache.load(key)) is None:
        cache.store(key, code := _compile(kernel, capability).encode())
    return code.decode()


def thread_function(name: str) -> Any:
    from qcompile.backends.common.native.primitives import native

    module, function = name.split(".")
    return native(getattr(importlib.import_module(f"qcompile.backends.cuda.native.{module}"), function))


def _compile(kernel: Kernel, capability: Capability) -> str:
    from numba import config, cuda, types

    for setting in ("ENABLE_CUDASIM", "DISABLE_JIT"):
        if getattr(config, setting):
            raise SettingError(f"NUMBA_{setting} is set, so numba makes no PTX; unset it for this process")
    function = _grid_kernel(kernel) if isinstance(kernel, str) else _sweep_kernel(kernel)
    # To compile a function that a kernel calls, numba-cuda asks the current GPU what it can do.
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch("numba.cuda.dispatcher.get_current_device", lambda: device), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        bounds = THREADS, 1  # with no least number of blocks given, ptxas may spill to fit in more
        signature = types.void(*[types.int64] * ARGUMENTS)
        return str(cuda.compile_ptx(function, signature, cc=capability, launch_bounds=bounds)[0])


def _grid_kernel(name: str) -> Callable[..., None]:
    from numba import cuda

    from qcompile.backends.cuda.native.places import in_code

    function = thread_function(name)

    def grid(header: int, record: int, scratch: int, slot: int, request: int, count: int, _: int) -> None:
        index = cuda.blockIdx.x * THREADS + cuda.threadIdx.x  # numba widens these to 64 bits
        place = header, cuda.blockIdx.z + 0, slot, scratch
        if index < count:
            function(place, in_code(place, record), request, index)

    return grid


def _sweep_kernel(shape: SweepShape) -> Callable[..., None]:
    from numba import cuda, types
    from numba.extending import intrinsic

    from qcompile.codegen.cuda.kernel import Place, emit_sweep
    from qcompile.codegen.cuda.machine import Machine

    def define(typing_context: Any, place: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = (builder.extract_value(arguments[0], field) for field in range(len(Place._fields)))
            emit_sweep(shape, Machine(builder), Place(*values))
            return context.get_dummy_value()

        return types.void(types.UniTuple(types.int64, len(Place._fields))), generate

    phases = intrinsic(define)

    def sweep(header: int, record: int, scratch: int, slot: int, low: int, high: int, row: int) -> None:
        x, y, z = cuda.blockIdx.x, cuda.blockIdx.y, cuda.blockIdx.z
        block = (z * cuda.gridDim.y + y) * cuda.gridDim.x + x
        phases((header, record, scratch, slot, low + x, high + y, row + z, block, cuda.threadIdx.x + 0))

    return sweep
