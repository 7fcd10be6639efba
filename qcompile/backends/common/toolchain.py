"""Identify the source and the compiler that numba's machine code came from, for the keys of the cache."""

import os
from functools import cache
from importlib import metadata

from qcompile.codegen.cache import source_digest

_NUMBA_SETTINGS = (
    "OPT",
    "CPU_NAME",
    "CPU_FEATURES",
    "LOOP_VECTORIZE",
    "SLP_VECTORIZE",
    "ENABLE_AVX",
    "DEBUGINFO",
)


@cache
def toolchain() -> str:
    """Everything that a routine's machine code depends on. It is found without importing numba."""
    sources = [source_digest(package) for package in ("qcompile.backends", "qcompile.codegen", "qcompile.ir")]
    settings = [os.environ.get(f"NUMBA_{name}") for name in _NUMBA_SETTINGS]
    return repr((sources, metadata.version("numba"), settings))
