"""The records of a plan on a GPU, beside those of `common.native.records` and `codegen.cuda.calling`."""

from typing import NamedTuple

from qcompile.backends.common.native.records import ARRAY, positions

BLOCK_ROUTINE, SUM_ROUTINE = 1, 2
"""A GPU's binder chooses its routines by number."""

STRAIGHT_STACK, WARP_SUMS, FOLDED_SUMS = ARRAY.starts, ARRAY.shared, ARRAY.cotangent_tile
"""The arrays of straight-line sweeps take numbers that only the CPU uses otherwise."""


class BindingJob(NamedTuple):
    """What one thread binds and collects: a `SweepRecord` for one kernel. Offsets are into the scratch."""

    sweep: int
    sums: int
    coefficients: int
    private: int
    counters: int = 0
    """The position of the loop counters' values."""


class FoldRecord(NamedTuple):
    """So many `warps` have each written all the `sums`. They are added up in `parts`, and then those are."""

    sums: int
    warps: int
    parts: int


class TotalRecord(NamedTuple):
    """An entry of a result or of the gradient, and the cells of the scratch that are added to it."""

    array: int
    parameter: int
    """NONE for a result."""
    offset: int
    cells: int
    cell_count: int


WITHIN_PARTS, ACROSS_PARTS = range(2)
"""The two steps of a fold. For a total, the parts are the rows of a batch."""


class ElementRecord(NamedTuple):
    """Three strided arrays of one shape, each as its address and its kind. Their `Axis` records follow."""

    target: int
    target_kind: int
    first: int
    first_kind: int
    second: int
    second_kind: int
    terms: int
    step: int
    """A SUM takes so many entries of the first array, so many bytes apart. With one, it is a copy."""
    axes: int


class Axis(NamedTuple):
    extent: int
    target: int
    first: int
    second: int
    """The strides of the three arrays."""


FLOAT32, FLOAT64, COMPLEX64, COMPLEX128 = range(4)
SUM, ADD, DIVIDE, CONJUGATE, FLAG_NOT_FINITE, FLAG_DIFFERENT = range(1, 7)
"""The actions on such arrays. A divisor is real. A flag sets the target to 1 where its condition holds."""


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

JOB, TRANSFER, VARIANCE = positions(BindingJob), positions(TransferRecord), positions(VarianceRecord)
REDUCTION, SAMPLING = positions(ReductionRecord), positions(SamplingRecord)
FOLD, TOTAL = positions(FoldRecord), positions(TotalRecord)
ELEMENT, AXIS = positions(ElementRecord), positions(Axis)
JOB_SIZE, TOTAL_SIZE, ELEMENT_SIZE, AXIS_SIZE = map(len, (JOB, TOTAL, ELEMENT, AXIS))
