"""Keep the schedules of long circuits on disk, beside the machine code."""

import hashlib
import pickle
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from qcompile.codegen import cache
from qcompile.ir.module import Module

Modules: TypeAlias = tuple[Module, Module | None]
"""The scheduled forward module, and the backward one if there is a gradient."""

FEWEST_OPERATIONS = 1000
"""The passes take too little time on a shorter circuit to be worth a file."""
_SOURCES = ("qcompile.ir", "qcompile.passes", "qcompile.codegen")


def cached_schedule(module: Module, settings: object, run_passes: Callable[[], Modules]) -> Modules:
    """The result of `run_passes`, from the cache if it is there.

    The `repr` of `settings` goes into the key. It must hold all that the passes depend on besides the module.
    """
    if cache.directory() is None:
        return run_passes()
    # Equal modules may pickle differently, which costs a miss. Different ones never pickle alike.
    content = hashlib.sha256(pickle.dumps(module)).hexdigest()
    key = (
        f"schedule {content} {settings!r} {np.__version__} {[cache.source_digest(name) for name in _SOURCES]}"
    )
    if (entry := cache.load(key)) is not None:
        stored: Modules = pickle.loads(entry)
        return stored
    modules = run_passes()
    cache.store(key, pickle.dumps(modules))
    return modules
