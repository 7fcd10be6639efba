"""The records of a plan on a GPU, beside those of `common.native.records` and `codegen.cuda.calling`."""

from typing import NamedTuple

from qcompile.backends.common.native.records import positions

BLOCK_ROUTINE, SUM_ROUTINE = 1, 2
"""A GPU's binder chooses its routines by number."""


class BindingJob(NamedTuple):
    """What one thread binds and collects: a `SweepRecord` for one kernel. Offsets are into the scratch."""

    sweep: int
    sums: int
    coefficients: int
    private: int
    counters: int = 0
    """The position of the loop counters' values."""


class TransferRecord(NamedTuple):
    state: int
    array: int
    offsets: int


class VarianceRecord(NamedTuple):
    result: int
    scaled_cotangent: int
    """The array in which the backward sweeps find their cotangent."""
    threads: int


class ReductionRecord(NamedTuple):
    """A sum over the `rest` for each of the `entries`, cut into `parts` that each take a thread."""

    kind: int
    result: int
    entries: int
    rest: int
    levels: int
    sweep: int
    factors: int
    """The fields up to here are those of a `TraceRecord`."""
    parts: int
    parts_first: int
    """Whether neighbouring threads take neighbouring parts or entries, whichever lie closer in memory."""
    partner: int
    """See `ViewRecord.partner`. A thread has no lanes, so these are the lowest bits of a position."""


OVERLAPS, SQUARES = 7, 8
"""Two more kinds: the first step of a pure state's fidelity, and its second."""


class SamplingRecord(NamedTuple):
    result: int
    entries: int
    rest: int
    """For a density matrix, the offsets of the diagonal entries that are traced out; otherwise NONE."""
    chunks: int
    chunk_size: int


WEIGH, ACCUMULATE, DRAW = range(3)
"""The actions of sampling."""
WARP = 32

JOB, TRANSFER, VARIANCE = positions(BindingJob), positions(TransferRecord), positions(VarianceRecord)
REDUCTION, SAMPLING = positions(ReductionRecord), positions(SamplingRecord)
JOB_SIZE = len(JOB)
