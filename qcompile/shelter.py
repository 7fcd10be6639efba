"""Work that must not be cut in two, by Ctrl-C or by a fork.

numba and llvmlite do not survive an exception at an arbitrary point: a half-done import of either breaks
every later one, and their destructors swallow the exception. A fork would leave their locks held for good.
"""

import os
import threading
from collections.abc import Callable
from functools import partial, wraps
from queue import SimpleQueue
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")

compiling = threading.RLock()
"""Held for each step of a compilation, which may then start sheltered work."""
_sheltering = threading.RLock()
if hasattr(os, "register_at_fork"):
    for _lock in (_sheltering, compiling):  # a fork takes them in the reverse order
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def sheltered(work: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """Make a function run alone, and to its end. On Ctrl-C its caller only stops waiting for it."""

    @wraps(work)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Value:
        if threading.current_thread() is threading.main_thread():  # only that one gets signals
            return _on_another_thread(partial(call, *arguments, **keywords))
        with _sheltering:
            return work(*arguments, **keywords)

    return call


def _on_another_thread(work: Callable[[], _Value]) -> _Value:
    outcome: SimpleQueue[tuple[_Value] | BaseException] = SimpleQueue()

    def run() -> None:
        try:
            outcome.put((work(),))
        except BaseException as error:
            outcome.put(error)

    # Not a daemon, so that an exit does not unload LLVM under it.
    threading.Thread(target=run, name="qcompile-compiler").start()
    if isinstance(result := outcome.get(), BaseException):
        raise result
    return result[0]
