"""Translate a routine from Python to LLVM IR that suits every processor of this architecture.

numba does only the translating. Left to itself it would optimize for the processor at hand, and would
optimize each function again in each of its callers.
"""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

from qcompile._support.collector import collector_paused
from qcompile._support.errors import SettingError
from qcompile.backends.common.native.primitives import OPTIONS
from qcompile.codegen.cpu import llvm


def translate_path(path: str) -> Any:
    """The module of the routine at a path within `backends`, such as "cpu.native.driver.run"."""
    module, _, name = path.rpartition(".")
    return translate(getattr(importlib.import_module(f"qcompile.backends.{module}"), name), name)


def translate(source: Callable[..., None], name: str) -> Any:
    """An LLVM module that exports only the routine, under a name, and needs nothing from numba."""
    if numba.config.DISABLE_JIT:
        raise SettingError(
            "NUMBA_DISABLE_JIT is set, but qcompile runs only as machine code; unset it for this process"
        )
    pointer = numba.types.CPointer(numba.types.int64)
    with collector_paused(), _optimizer_off():
        compiled = numba.cfunc(numba.types.void(pointer, pointer, numba.types.int64), **OPTIONS)(source)
    module = llvm.parse(compiled.inspect_llvm())
    # With nothing else exported LLVM can prove that no call fails, and drops numba's error reporting.
    llvm.isolate(module, compiled.native_name, name)
    llvm.simplify(module)
    needed = [
        f.name for f in module.functions if f.is_declaration and f.name.startswith(("numba_", "Py", "NRT_"))
    ]
    assert not needed, f"the routine {name} depends on {needed}"
    return module


@contextmanager
def _optimizer_off() -> Iterator[None]:
    """numba has no such option for one function. Its lock keeps the user's own functions out meanwhile."""
    with global_compiler_lock:
        # Either would otherwise happen below, and undo the setting or keep it for good.
        numba.config.reload_config()
        cpu_target.target_context.refresh()
        level, numba.config.OPT = numba.config.OPT, type(numba.config.OPT)(0)
        try:
            yield
        finally:
            numba.config.OPT = level
