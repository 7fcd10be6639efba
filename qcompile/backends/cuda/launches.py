"""The launches of kernels that a plan on a GPU is made of."""

from dataclasses import dataclass, field
from typing import NamedTuple

from qcompile.backends.cuda.compiler import DeviceKernel
from qcompile.backends.cuda.records import BindingJob
from qcompile.ir.expression import Scalar


class Share(NamedTuple):
    """A cell of a launch's scratch that is left with a part of a result, or of a parameter's gradient."""

    cell: int
    array: int
    parameter: int
    offset: int
    shift: Scalar = 0.0
    """What the loops' counters add to the offset."""


@dataclass(eq=False)
class Launch:
    """A kernel with its record, and what has to be bound before it runs."""

    kernel: DeviceKernel
    record: int
    jobs: list[BindingJob] = field(default_factory=list, kw_only=True)
    scratch_bytes: int = field(default=0, kw_only=True)
    has_sums: bool = field(default=False, kw_only=True)
    shares: list[Share] = field(default_factory=list, kw_only=True)
    followers: "list[tuple[Launch, int]]" = field(default_factory=list, kw_only=True)
    """The launches that finish its work on the same scratch, each with its action."""
    sizes: dict[int, int] = field(default_factory=dict, kw_only=True)
    """The bytes that it needs for each row, of some arrays."""
    accumulators: int = field(default=0, kw_only=True)
    """How many a general sweep adds to."""
    shared_bytes: int = field(default=0, kw_only=True)


@dataclass(eq=False)
class GridLaunch(Launch):
    """It runs so many threads for each row."""

    threads: int


@dataclass(eq=False)
class ShotsLaunch(Launch):
    """It runs a thread for each shot of a result. How many there are is known only in a call."""

    result: int


@dataclass(eq=False)
class TileLaunch(Launch):
    """It runs a sweep in the general kernel, with a block for each tile of each row."""

    grid: tuple[int, int]
    stack_bytes: int
    """The global memory that each block needs for itself."""


@dataclass(eq=False)
class StraightLaunch(Launch):
    """It runs a straight-line sweep on so many tiles. Its action is the number of the first."""

    tiles: int
