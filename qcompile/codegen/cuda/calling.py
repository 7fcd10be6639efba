"""How a general sweep is called: the shape that its code depends on, and its run-time data.

A block takes one tile of one row through a list of *phases*, with barriers between them. The first gather the
tile into shared memory and the last scatter it. Each of the others is one kernel of the IR: a thread loads
its registers, runs the kernel's steps and stores them.

Compiling for a GPU takes seconds, so a kernel is not unrolled. A *section* of the code loops over steps and
switches on their shapes, and one function has the sections of all the sweeps of a kind in a plan.

A selector's value is the sum of four table entries: by the iteration, by the two halves of the tile's number,
and by the register. With qubits alone the sum is an XOR. Otherwise an entry has parts to XOR and to add.
"""

from typing import Literal, NamedTuple

from qcompile.codegen.shapes import Mode, Step

THREADS, WARP = 256, 32
ARGUMENTS = 7
"""Every kernel takes so many integers. `backends.cuda.compiler` says what they are."""
LINE_BYTES = 128
"""A warp reads global memory in lines of this size, and shared memory has so many bytes of banks."""
SHARED_BYTES = 48 << 10
"""What every GPU gives a block without being asked for more."""


class Section(NamedTuple):
    kind: Literal["gather", "scatter", "compute", "looped"]
    mode: Mode
    registers: int = 0
    """A looped section has no fixed number."""
    has_controls: bool = False
    """A looped section has just one step, so one with controls needs a section of its own."""


class SweepShape(NamedTuple):
    real_bytes: int
    mixed_radix: bool
    in_shared: bool
    """Whether tiles fit in shared memory. Those of a very wide gate lie at the start of the block's stack."""
    sections: tuple[tuple[Section, tuple[Step, ...]], ...]


class Header(NamedTuple):
    """One call, on the device. For each array there follow its address, and its strides by the row's number
    in the batch and among the rows in flight."""

    code: int
    reals: int = 0
    real_bytes: int = 0
    amplitudes: int = 0
    arrays: int = 0
    first_row: int = 0
    rows: int = 0
    """Those in flight."""
    spread: int = 0
    """Threads add to one of this many copies of an accumulator, so that few wait. It is a power of two."""


class SweepLaunch(NamedTuple):
    phases: int
    phase_count: int
    state: int
    """The array whose copies the launch's checkpoint chooses among."""
    scratch: int
    accumulators: int
    stack: int
    """Three more arrays: of coefficients, of the accumulators' copies, and of each block's own memory."""
    stack_bytes: int


STACK = -1
"""Stands for the block's own stack where a phase names an array."""


class Phase(NamedTuple):
    section: int
    barrier: int
    iterations: int
    registers: int
    source: int
    target: int
    """Two `SelectorTables`, in bytes."""
    first: int
    second: int = 0
    """Where the tiles of ψ and λ start in the block's buffer."""
    array: int = STACK
    offset: int = 0
    """The global side of a gather, scatter or looped product: an array, or an offset in the stack."""
    steps: int = 0
    step_count: int = 0


class StepRecord(NamedTuple):
    case: int
    first_table: int
    second_table: int
    """In bytes, from the start of the sweep's scratch."""
    accumulators: int
    control_value: int
    rows: int
    controls: int
    """Two `SelectorTables`."""


class SelectorTables(NamedTuple):
    iterations: int
    low: int
    high: int
    registers: int


HEADER = Header(*range(len(Header._fields)))
LAUNCH = SweepLaunch(*range(len(SweepLaunch._fields)))
PHASE = Phase(*range(len(Phase._fields)))
STEP = StepRecord(*range(len(StepRecord._fields)))
SELECTOR = SelectorTables(*range(len(SelectorTables._fields)))
