"""What the compiler needs of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError
from qcompile.backends.common.execution import Executor
from qcompile.backends.common.schedule import Schedule
from qcompile.ir.limits import Limits
from qcompile.ir.module import Module
from qcompile.ir.request import Request


class DeviceStates(NamedTuple):
    """States that lie in a device's memory, and the norm of each."""

    states: Any
    norms: Array


class Backend(ABC):
    rank = 0
    """This process's number among those that share a state."""

    def __init__(self, threads: int | None) -> None:
        """`threads` is the user's limit on the host's threads, if there is one."""
        self.threads = threads

    def check_available(self) -> None:  # noqa: B027 (most machines need no check)
        """Raise a `DeviceError` that says what is missing, if this back end cannot run here."""

    @abstractmethod
    def limits(self, module: Module, real_bytes: int, request: Request, ranks: int = 1) -> Limits:
        """What the passes may assume when they schedule this module."""

    @abstractmethod
    def require_memory(self, size: int, purpose: str, advice: str) -> None:
        """Raise a `MemoryLimitError` unless states of so many bytes fit."""

    @abstractmethod
    def load(self, schedule: Schedule) -> Executor:
        """Generate the machine code of a schedule, or find it in the cache."""

    @abstractmethod
    def source(self, schedules: Sequence[Schedule], kind: str) -> str:
        """The distinct kernels of some schedules, as text. This must not need the device."""

    def device_states(self, value: Any, length: int, dtype: np.dtype[Any]) -> DeviceStates:
        """Take a caller's initial state that has a `__cuda_array_interface__`, without copying it."""
        raise InvalidTypeError(
            "initial_state is on a GPU; copy it to the host, or compile with device='cuda'"
        )
