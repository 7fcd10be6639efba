"""Run the kernels of `iqp.native` on the workers. Their machine code is cached as the runtime's is."""

import importlib
import itertools
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common.toolchain import toolchain
from qcompile.backends.cpu.routines import Routine
from qcompile.backends.cpu.threads import run_together
from qcompile.codegen.cache import source_digest
from qcompile.codegen.cpu.host import host
from qcompile.codegen.cpu.linker import NativeFunction

_THREADED_WORK = 1 << 19
"""In additions. Below this, waking a worker takes longer than it saves."""
_PIECE_WORK = 1 << 29
"""Python sees Ctrl-C only between pieces."""


class Scratch(NamedTuple):
    """An argument that stands for doubles of each thread's own."""

    size: int


@cache
def _kernel(path: str, kinds: tuple[str, ...]) -> NativeFunction:
    module, name = path.split(".")

    def build() -> Any:
        from qcompile.iqp.native.entry import compile_kernel

        kernel = getattr(importlib.import_module(f"qcompile.iqp.native.{module}"), name)
        return compile_kernel(kernel, name, kinds)

    source = source_digest("qcompile.iqp.native")
    return NativeFunction(name, f"iqp.{path}{kinds} {source} {toolchain()}", build)


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy works this out in Python each time


def _kind(argument: int | Array | Scratch) -> str:
    if isinstance(argument, np.ndarray):
        assert argument.flags.c_contiguous
        return _dtype_name(argument.dtype)
    return "float64" if isinstance(argument, Scratch) else "int"


def launch(
    path: str, *arguments: int | Array | Scratch, items: int, work: float, threads: int | None
) -> None:
    """Run the kernel `module.name` over its items, which take about `work` additions in all."""
    if not items:
        return
    kernel = _kernel(path, tuple(map(_kind, arguments)))
    workers = 1 if work < _THREADED_WORK else min(threads or host().cores, items)
    # Several pieces for each worker, so that one on a busy core holds nobody up.
    pieces = min(max(4 * workers - 3, int(work / _PIECE_WORK)), items)
    spans = np.arange(pieces + 1, dtype=np.int64) * items // pieces
    held = [[np.empty(x.size) if isinstance(x, Scratch) else x for x in arguments] for _ in range(workers)]
    frames = np.array([[x.ctypes.data if isinstance(x, np.ndarray) else x for x in own] for own in held])
    tickets, stopped = itertools.count(), list[bool]()

    # The job keeps the arrays alive, since a worker may outlast a call that was interrupted.
    def job(worker: int, held: object = held) -> None:
        routine, frame = Routine(kernel.address), frames[worker].ctypes.data
        while not stopped and (piece := next(tickets)) < pieces:
            routine(frame, spans[piece:].ctypes.data, 0)

    run_together(job, workers, lambda: stopped.append(True), long=False)
