"""Tell whether the process is exiting with a failure. Python gives its exit handlers no status."""

import builtins
import dis
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any


class ExitWatch:
    """Notes the status that is given to `sys.exit` or `exit`, or that `python -m mpi4py` sees at the end."""

    def __init__(self) -> None:
        self._status: object = None
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        while frame.f_back:
            frame = frame.f_back
        self._script = frame
        for module, name in (
            (sys, "exit"),
            (builtins, "exit"),
            (sys.modules.get("mpi4py.run"), "set_abort_status"),
        ):
            if hasattr(module, name):
                setattr(module, name, self._noting_status(getattr(module, name)))

    def _noting_status(self, function: Callable[[Any], Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(code: object = None) -> Any:
            self._status = code.code if isinstance(code, SystemExit) else code
            return function(code)

        return call

    def failure_status(self) -> int:
        """The status with which the process is exiting, as far as is known; 0 unless it has failed."""
        is_interactive = hasattr(sys, "ps1")
        if hasattr(sys, "last_value") and not is_interactive:  # Python has printed an uncaught exception
            return 1
        last_instruction = dis.opname[self._script.f_code.co_code[self._script.f_lasti]]
        if self._status is None or last_instruction.startswith("RETURN"):  # if so, the exit was caught
            return 0
        return self._status if isinstance(self._status, int) else 1
