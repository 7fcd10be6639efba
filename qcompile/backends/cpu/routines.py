"""Load the numba routines of the CPU back end, each when a plan first needs it.

Their machine code goes through the same cache as the kernels'. numba's own cache would need numba imported
in every process, and raises when its files are damaged or it has nowhere to write.

An install has the routines *prebuilt*, as LLVM bitcode that is not yet optimized for any processor. Where
that is missing or was made from other source, numba makes the same bitcode again.
"""

import ctypes
import platform
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite

from qcompile._support.interrupts import uninterruptible
from qcompile.backends.common.toolchain import numba_settings
from qcompile.codegen.cache import files_digest, read_entry
from qcompile.codegen.cpu.linker import NativeFunction

Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
"""Every routine takes a frame, a record and an action. ctypes releases the GIL around the call."""

PACKAGE = Path(__file__).parents[2]
PREBUILT = PACKAGE / "backends" / "cpu" / "prebuilt"
SOURCES = (
    "backends/common/native/*.py",
    "backends/cpu/native/*.py",
    "backends/cpu/translation.py",
    "codegen/cpu/llvm.py",
    "codegen/cpu/products.py",
    "codegen/cuda/machine.py",
    "ir/functions.py",
)
"""All the files that the routines' code depends on. pyproject.toml lists them too, for uv."""


@cache
def routine(path: str) -> NativeFunction:
    """The function at a path within `backends`, such as "cpu.native.driver.run"."""
    return NativeFunction(path.rpartition(".")[2], routine_key(path), lambda: _for_host(_portable(path)))


@uninterruptible
def routine_source(path: str, kind: str) -> str:
    """Its code for this processor, as "llvm" or "asm"."""
    from qcompile.codegen.cpu import llvm

    module = _for_host(_portable(path))
    return str(llvm.target_machine().emit_assembly(module) if kind == "asm" else module)


def routine_key(path: str) -> str:
    """What a routine's bitcode depends on. numba's version is no part of it: the code never calls numba."""
    return repr((path, _sources(), platform.machine(), sys.platform, llvmlite.__version__, numba_settings()))


def prebuilt_file(folder: Path, path: str) -> Path:
    return folder / f"{path}.qcode"


def compile_routine(source: Callable[..., None], name: str) -> Any:
    """The LLVM module of a routine that is not prebuilt, which exports it under a name."""
    from qcompile.backends.cpu.translation import translate

    return _for_host(translate(source, name).as_bitcode())


@cache
def _sources() -> str:
    return files_digest(path for pattern in SOURCES for path in PACKAGE.glob(pattern))


def _portable(path: str) -> bytes:
    if (bitcode := read_entry(prebuilt_file(PREBUILT, path), routine_key(path))) is not None:
        return bitcode
    from qcompile.backends.cpu.translation import translate_path

    return bytes(translate_path(path).as_bitcode())


def _for_host(bitcode: bytes) -> Any:
    from qcompile.codegen.cpu import llvm

    module = llvm.parse(bitcode)
    llvm.optimize(module)
    return module
