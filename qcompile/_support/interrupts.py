"""Keep Ctrl-C and forks from breaking off a compilation.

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

compile_lock = threading.RLock()
"""It is held during each step of a compilation. Such a step may call an uninterruptible function."""
_uninterruptible_lock = threading.RLock()


def _before_fork() -> None:
    for lock in (compile_lock, _uninterruptible_lock):
        while True:
            with suppress(KeyboardInterrupt):  # Python would drop the exception, and fork all the same
                lock.acquire()
                break


def _after_fork() -> None:
    _uninterruptible_lock.release()
    compile_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def uninterruptible(function: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """Make a function run to its end, and never beside another such function.

    On Ctrl-C, its caller only stops waiting for it.
    """

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Value:
        if threading.current_thread() is threading.main_thread():  # no other thread gets signals
            return _on_another_thread(partial(call, *arguments, **keywords))
        with _uninterruptible_lock:
            return function(*arguments, **keywords)

    return call


def _on_another_thread(function: Callable[[], _Value]) -> _Value:
    outcome: SimpleQueue[tuple[_Value] | BaseException] = SimpleQueue()

    def run() -> None:
        try:
            outcome.put((function(),))
        except BaseException as error:
            outcome.put(error)

    # It is not a daemon, so that an exit does not unload LLVM under it.
    threading.Thread(target=run, name="qcompile-compiler").start()
    result = outcome.get()
    if isinstance(result, BaseException):
        raise result
    return result[0]
