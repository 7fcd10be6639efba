"""Compile kernels to PTX, through the disk cache. It needs no GPU and no driver.

LLVM compiles the straight-line sweeps, and numba-cuda the others.

Every kernel takes the same seven integers: the header's address, a record, a scratch offset, a checkpoint,
and three more. For a sweep those are the position of the launch's first block. Any other kernel takes an
action, its number of threads for each row, and how many of a block's threads work on one row.
"""

import importlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import llvmlite
import numpy as np

from qcompile._support.errors import SettingError
from qcompile._support.interrupts import uninterruptible
from qcompile.backends.common.toolchain import toolchain
from qcompile.backends.cuda import toolkit
from qcompile.codegen import cache
from qcompile.codegen.cuda.calling import ARGUMENTS, HEADER, THREADS, SweepShape
from qcompile.codegen.cuda.straight_shapes import StraightSweep

DeviceKernel: TypeAlias = StraightSweep | SweepShape | str
"""A sweep's shape, or "module.function" in `backends.cuda.native`."""
Capability: TypeAlias = tuple[int, int]

OLDEST, DEFAULT = (7, 5), (8, 0)
_NEWEST = (9, 0)
"""The driver compiles this PTX for any later GPU."""


@lru_cache(maxsize=256)
@uninterruptible
def ptx(kernel: DeviceKernel, capability: Capability = DEFAULT) -> str:
    capability = min(capability, _NEWEST)
    if isinstance(kernel, StraightSweep):
        key = f"ptx {cache.source_digest('qcompile.codegen')} {llvmlite.__version__} {kernel!r}"
    else:
        key = f"ptx {toolchain()} {toolkit.identity()} {capability} {kernel!r}"
    code = cache.load(key)
    if code is None:
        code = _compile(kernel, capability).encode()
        cache.store(key, code)
    return code.decode()


def _compile(kernel: DeviceKernel, capability: Capability) -> str:
    if isinstance(kernel, StraightSweep):
        from qcompile.codegen.cuda import nvptx, straight

        return nvptx.to_ptx(straight.emit_straight_sweep(kernel))
    with _with_row_stack():
        return _compile_with_numba(kernel, capability)


@contextmanager
def _with_row_stack() -> Iterator[None]:
    """As it loads, numba-cuda refers to this name, which NumPy 2.5 has dropped."""
    is_missing = "row_stack" not in vars(np)
    vars(np).setdefault("row_stack", np.vstack)
    try:
        yield
    finally:
        if is_missing:
            del vars(np)["row_stack"]


def _compile_with_numba(kernel: SweepShape | str, capability: Capability) -> str:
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


def grid_thread(name: str) -> Any:
    """What one thread of a kernel does, from the launch's arguments and its position in the grid."""
    from qcompile.backends.common.native.primitives import count_ones, native
    from qcompile.backends.cuda.native.access import Thread, header, in_code

    module, _, function_name = name.partition(".")
    function = native(
        getattr(importlib.import_module(f"qcompile.backends.cuda.native.{module}"), function_name)
    )

    def run(arguments: Any, x: int, z: int, in_block: int) -> None:
        address, record, scratch, checkpoint, action, count, row_threads = arguments
        shift = count_ones(row_threads - 1)  # it is a power of two
        thread = Thread(address, (z * THREADS + in_block) >> shift, checkpoint, scratch)
        index = x * row_threads + (in_block & (row_threads - 1))
        if index < count and thread.row < header(thread)[HEADER.rows]:
            function(thread, in_code(thread, record), action, index)

    return native(run)


def _grid_kernel(name: str) -> Callable[..., None]:
    from numba import cuda

    run = grid_thread(name)

    def grid(
        header: int, record: int, scratch: int, checkpoint: int, action: int, count: int, row_threads: int
    ) -> None:
        arguments = header, record, scratch, checkpoint, action, count, row_threads
        run(arguments, cuda.blockIdx.x + 0, cuda.blockIdx.z + 0, cuda.threadIdx.x + 0)  # these become 64 bits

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
