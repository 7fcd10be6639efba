"""Load the numba routines of the CPU back end, each when a plan first needs it.

Their machine code goes through the same cache as the kernels'. numba's own cache would need numba imported
in every process, and raises when its files are damaged or it has nowhere to write.
"""

import ctypes
import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

from qcompile._support.errors import SettingError
from qcompile.backends.common.toolchain import toolchain
from qcompile.codegen.cpu.linker import NativeFunction

Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
"""Every routine takes a frame, a record and an action. ctypes releases the GIL around the call."""

_UNSET = "unset it for this process"


@cache
def routine(path: str) -> NativeFunction:
    """The function at a path within `backends`, such as "cpu.native.driver.run"."""
    module, _, name = path.rpartition(".")
    return NativeFunction(name, f"{path} {toolchain()}", lambda: _compile(module, name))


def _compile(module_name: str, name: str) -> Any:
    return compile_routine(getattr(importlib.import_module(f"qcompile.backends.{module_name}"), name), name)


def compile_routine(source: Callable[..., None], name: str) -> Any:
    """An LLVM module that exports the routine under a name, and needs nothing from numba."""
    import numba

    from qcompile.backends.common.native.primitives import OPTIONS
    from qcompile.codegen.cpu import llvm

    if numba.config.DISABLE_JIT:
        raise SettingError(f"NUMBA_DISABLE_JIT is set, but qcompile runs only as machine code; {_UNSET}")
    pointer = numba.types.CPointer(numba.types.int64)
    compiled = numba.cfunc(numba.types.void(pointer, pointer, numba.types.int64), **OPTIONS)(source)
    module = llvm.parse(compiled.inspect_llvm())
    # With nothing else exported LLVM can prove that no call fails, and drops numba's error reporting.
    llvm.isolate(module, compiled.native_name, name)
    needed = [
        f.name for f in module.functions if f.is_declaration and f.name.startswith(("numba_", "Py", "NRT_"))
    ]
    if needed and numba.config.OPT == 0:
        raise SettingError(f"NUMBA_OPT is 0, but qcompile's routines link only once optimized; {_UNSET}")
    assert not needed, f"the routine {name} depends on {needed}"
    return module
