"""Tell a user at a terminal why nothing seems to happen."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

PATIENCE_SECONDS = 2.0
NOTICE = b"qcompile: still compiling; later calls will reuse the result\n"

_this_thread = threading.local()


class CompileNotice:
    """It is given at most once, at the moment when a compile of one or more steps outlasts the patience."""

    def __init__(self) -> None:
        self._is_given = False

    @contextmanager
    def step(self, seconds_so_far: float = 0.0) -> Iterator[None]:
        is_inner_step = getattr(_this_thread, "is_watched", False)
        if is_inner_step or self._is_given or (terminal := _terminal()) is None:
            yield
            return
        ended: SimpleQueue[None] = SimpleQueue()
        arguments = ended, max(PATIENCE_SECONDS - seconds_so_far, 0), terminal
        watcher = threading.Thread(target=self._watch, args=arguments, name="qcompile-notice", daemon=True)
        try:
            _this_thread.is_watched = True
            watcher.start()
            yield
        finally:
            _this_thread.is_watched = False
            ended.put(None)
            if watcher.is_alive():  # Ctrl-C may have come before it started
                watcher.join()

    def _watch(self, ended: SimpleQueue[None], seconds: float, terminal: int) -> None:
        try:
            ended.get(timeout=seconds)
        except Empty:
            self._is_given = True
            with suppress(OSError):  # the terminal has gone
                os.write(terminal, NOTICE)  # sys.stderr has a lock, which a forked child could inherit held


def _terminal() -> int | None:
    """The file descriptor of stderr, if that is a terminal."""
    try:
        return sys.stderr.fileno() if sys.stderr.isatty() else None
    except (AttributeError, OSError, ValueError):  # stderr is absent, no real file, or closed
        return None
