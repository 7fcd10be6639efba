"""Run the routines of `iqp.native` on the worker threads. Their machine code is cached on disk."""

import importlib
import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.notices import CompileNotice
from qcompile.backends.cpu.routines import Routine, routine_key
from qcompile.backends.cpu.threads import run_together
from qcompile.codegen.cache import source_digest
from qcompile.codegen.cpu.host import host
from qcompile.codegen.cpu.linker import NativeFunction

_THREADED_WORK = 1 << 19
"""Below this many additions, starting a second worker takes longer than it saves."""
_PIECE_WORK = 1 << 29
"""The work is cut into pieces of at most this many additions, since Ctrl-C is seen only between them."""


class Scratch(NamedTuple):
    """An argument that `launch` replaces by a separate array of this many doubles for each thread."""

    size: int


@cache
def _native_function(path: str, kinds: tuple[str, ...]) -> NativeFunction:
    module, name = path.split(".")

    def build() -> Any:
        from qcompile.iqp.native.entry import compile_entry

        function = getattr(importlib.import_module(f"qcompile.iqp.native.{module}"), name)
        return compile_entry(function, name, kinds)

    key = routine_key(f"iqp.{path}{kinds} {source_digest('qcompile.iqp.native')}")
    with CompileNotice().step():
        return NativeFunction(name, key, build)


@cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy works this out in Python each time


def _kind(argument: int | Array | Scratch) -> str:
    if isinstance(argument, np.ndarray):
        assert argument.flags.c_contiguous
        return _dtype_name(argument.dtype)
    return "float64" if isinstance(argument, Scratch) else "int"


def launch(
    path: str, arguments: Sequence[int | Array | Scratch], *, items: int, work: float, threads: int | None
) -> None:
    """Run the routine "module.name" over its items, which take about `work` additions in all."""
    if not items:
        return
    function = _native_function(path, tuple(map(_kind, arguments)))
    workers = 1 if work < _THREADED_WORK else min(threads or host().cores, items)
    # A lone worker needs one piece. Several workers get a few each, so that a slow one delays no other.
    pieces = min(max(4 * workers - 3, int(work / _PIECE_WORK)), items)
    bounds = np.arange(pieces + 1, dtype=np.int64) * items // pieces
    buffers = [[np.empty(x.size) if isinstance(x, Scratch) else x for x in arguments] for _ in range(workers)]
    frames = np.array([[x.ctypes.data if isinstance(x, np.ndarray) else x for x in own] for own in buffers])
    piece_numbers = itertools.count()
    is_stopped = False

    def stop() -> None:
        nonlocal is_stopped
        is_stopped = True

    # The default argument keeps the arrays alive, since a worker may outlast a call that was interrupted.
    def job(worker: int, keep_alive: object = buffers) -> None:
        routine = Routine(function.address)
        frame = frames[worker].ctypes.data
        for piece in piece_numbers:
            if is_stopped or piece >= pieces:
                return
            routine(frame, bounds[piece:].ctypes.data, 0)

    run_together(job, workers, stop, long=False)
