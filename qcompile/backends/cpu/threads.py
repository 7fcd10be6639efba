"""Persistent worker threads. Each call takes its own, so concurrent calls never wait for one another."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeAlias

_Inbox: TypeAlias = SimpleQueue[tuple[Callable[[int], None], int, SimpleQueue[None]]]
_idle: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # a child inherits no threads


def relax_address() -> int:
    """The operating system's function that yields the core, for native code that waits at a barrier."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _serve(inbox: _Inbox) -> None:
    while True:
        job, number, finished = inbox.get()
        job(number)
        del job  # it holds the call's buffers
        _idle.append(inbox)
        finished.put(None)


def _idle_worker() -> _Inbox:
    try:
        return _idle.pop()
    except IndexError:
        inbox: _Inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="qcompile-worker", daemon=True).start()
        return inbox


def run_together(job: Callable[[int], None], count: int, stop: Callable[[], None], *, long: bool) -> None:
    """Run `job(0)` to `job(count - 1)` at the same time.

    For a `long` job the caller only waits, because Python sees Ctrl-C only outside native code. If the wait
    is broken off, `stop` tells the workers to give up.
    """
    finished: SimpleQueue[None] = SimpleQueue()
    workers = range(0 if long else 1, count)
    try:
        for number in workers:
            _idle_worker().put((job, number, finished))
        if not long:
            job(0)
        for _ in workers:
            finished.get()
    except BaseException:
        stop()
        raise
