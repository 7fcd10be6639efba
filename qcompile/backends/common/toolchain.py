"""Identify the source and the compiler that numba's machine code came from, for the keys of the cache."""

import os
from functools import cache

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


def numba_settings() -> list[str | None]:
    return [os.environ.get(f"NUMBA_{name}") for name in _NUMBA_SETTINGS]


@cache
def toolchain() -> str:
    """Everything that the code of a GPU depends on. It is found without importing numba."""
    from importlib import metadata  # a run on the CPU does without this slow import

    sources = [source_digest(package) for package in ("qcompile.backends", "qcompile.codegen", "qcompile.ir")]
    return repr((sources, metadata.version("numba"), numba_settings()))
