"""A straight-line sweep's identity. It holds every address, so only the coefficients are run-time data.

A row's threads take a tile through the sweep's *phases*, one for each kernel of the IR. In a phase a thread
loads its registers, runs the steps and stores them. The first phase loads from the state and the last one
stores to it. Between phases the amplitudes change threads, through shared memory.
"""

from typing import Literal, NamedTuple

from qcompile.codegen.cuda.calling import WARP
from qcompile.codegen.shapes import Mode, Step


class Affine(NamedTuple):
    """A selector: its value at the origin, and its change with one step along each axis of three kinds."""

    origin: int
    by_thread: tuple[int, ...]
    by_tile: tuple[int, ...]
    by_slot: tuple[int, ...]


class Place(NamedTuple):
    """Where the registers of one state are loaded from or stored to."""

    memory: Literal["array", "checkpoint", "shared", "stack"]
    """Of a checkpoint there are several copies, and the launch chooses. The stack is the tile's own."""
    start: int
    """The number of an array or a checkpoint, or an offset in bytes."""
    address: Affine


class StraightStep(NamedTuple):
    shape: Step
    tables: tuple[int, int]
    """In bytes, from the start of the sweep's scratch."""
    rows: Affine
    controls: Affine
    control_value: int
    words: tuple[int, ...]
    """For each term of a Pauli step, the bits of the row's number whose parity is its sign."""
    sums: int
    """How many it has. A Pauli step has one for each term."""


class StraightPhase(NamedTuple):
    mode: Mode
    thread_extents: tuple[int, ...]
    slot_extents: tuple[int, ...]
    sources: tuple[Place, ...]
    steps: tuple[StraightStep, ...]
    targets: tuple[Place | None, ...]
    """For ψ, and for λ if the mode has it. A state that nothing changes or reads again has no target."""


class StraightSweep(NamedTuple):
    real_bytes: int
    threads: int
    """For each row: a power of two."""
    rows: int
    """In a block. A small state leaves room for several."""
    blocks: int
    """How many blocks the code must leave room for on a multiprocessor."""
    shared_bytes: int
    stack_bytes: int
    """Both are for one tile of one row."""
    tile_extents: tuple[int, ...]
    phases: tuple[StraightPhase, ...]
    stack_array: int
    scratch_array: int
    sums_array: int
    """The array to which each warp writes its sums."""

    @property
    def sums(self) -> int:
        return sum(step.sums for phase in self.phases for step in phase.steps)

    @property
    def warps(self) -> int:
        """For each row. A row of fewer threads than a warp has counts as one."""
        return max(self.threads // WARP, 1)
