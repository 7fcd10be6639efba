"""The launches of kernels that a plan on a GPU is made of."""

from dataclasses import dataclass, field

from qcompile.backends.cuda.compiler import DeviceKernel
from qcompile.backends.cuda.records import BindingJob


@dataclass(eq=False)
class Launch:
    """A kernel with its record, and what has to be bound before it runs."""

    kernel: DeviceKernel
    record: int
    jobs: list[BindingJob] = field(default_factory=list, kw_only=True)
    scratch_bytes: int = field(default=0, kw_only=True)
    accumulators: int = field(default=0, kw_only=True)
    """How many it adds to. The copies of each are summed after it."""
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
    """It runs a sweep, with a block for each tile of each row."""

    grid: tuple[int, int]
    stack_bytes: int
    """The global memory that each block needs for itself."""
