"""Tell whether the process is exiting with a failure. Python gives its exit handlers no status."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

_status: object = None
"""What the latest request to exit has given."""


def watch_exits() -> None:
    """Note the status that is given to `sys.exit`, or that `python -m mpi4py` sees leave the script."""
    sys.exit = _noting_status(sys.exit)
    if runner := sys.modules.get("mpi4py.run"):
        vars(runner)["set_abort_status"] = _noting_status(runner.set_abort_status)


def _noting_status(function: Callable[[Any], Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(status: object = None) -> Any:
        global _status
        _status = status.code if isinstance(status, SystemExit) else status
        return function(status)

    return call


def failure_status() -> int:
    """The status with which the process is exiting, as far as is known; 0 unless it has failed."""
    has_crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    if has_crashed:
        return 1
    if isinstance(_status, int):
        return _status
    return 0 if _status is None else 1
