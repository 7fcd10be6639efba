"""What the compiler needs of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from qcompile._support.arrays import Array
from qcompile.backends.common.execution import Executor
from qcompile.backends.common.schedule import Schedule
from qcompile.ir.limits import Limits, Tier
from qcompile.ir.module import Module
from qcompile.ir.request import Request


class TierCosts(NamedTuple):
    """What the choice between the tiers is made from."""

    lost_share: float
    lost_seconds: float
    """What the general tier loses: a share of a method's estimated time, and some time for each operation."""
    pass_seconds: float
    kernel_seconds: float
    """The fused tier's compile time for each operation in one direction, and for each distinct kernel."""
    skips_passes: bool
    """Whether the general tier leaves out the passes that fuse and rewrite."""


class Backend(ABC):
    tier_costs = TierCosts(0.5, 1e-7, pass_seconds=6e-5, kernel_seconds=0.01, skips_passes=True)
    has_own_memory = False
    rank = 0
    """This process's number among those that share a state."""

    def __init__(self, threads: int | None) -> None:
        """`threads` is the user's limit on the host's threads, if there is one."""
        self.threads = threads

    def check_available(self) -> None:  # noqa: B027 (most machines need no check)
        """Raise a `DeviceError` that says what is missing, if this back end cannot run here."""

    @abstractmethod
    def limits(self, module: Module, real_bytes: int, request: Request, tier: Tier, ranks: int = 1) -> Limits:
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

    # A back end that has its own memory also has these.

    def adopt(self, role: str, value: Any) -> Any:
        """The value as an `OnDevice` array if it lies on the device, without a copy; otherwise the value."""
        raise NotImplementedError

    def on_stream(self, handle: int) -> AbstractContextManager[None]:
        """The work of the `with` block follows what another library has put in that stream."""
        raise NotImplementedError

    def to_device(self, array: Any) -> Any:
        raise NotImplementedError

    def norms(self, states: Any) -> Array:
        """The norm of each of some C-contiguous states on the device."""
        raise NotImplementedError
