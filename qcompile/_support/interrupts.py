"""Work that must not be cut in two, by Ctrl-C or by a fork.

numba and llvmlite do not survive an exception at an arbitrary point: a half-done import of either breaks
every later one, and their destructors swallow the exception. A fork would leave their locks held for good.
"""

# A fork runs the latest hooks first. Those of logging take a lock that numba needs, so they must be older.
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from queue import SimpleQueue
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")

compiling = threading.RLock()
"""Held for each step of a compilation, which may then start sheltered work."""
_sheltering = threading.RLock()


def _wait_for_work() -> None:
    for lock in (compiling, _sheltering):
        while True:
            with suppress(KeyboardInterrupt):  # Python would drop it, and fork all the same
                lock.acquire()
                break


def _resume_work() -> None:
    _sheltering.release()
    compiling.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_work, after_in_parent=_resume_work, after_in_child=_resume_work)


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
