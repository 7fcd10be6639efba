"""The format of a plan, shared by the encoder that writes it and the native code that reads it.

A plan is two pools, `code` of 64-bit integers and `reals` of doubles. A record is a run of integers, and a
field that names another record or a list holds its position in a pool. Each class below is used to build a
record, and its upper-case twin holds the positions of its fields: `sweep[SWEEP.tiles]`.
"""

from typing import Any, NamedTuple, TypeVar

_Record = TypeVar("_Record", bound=tuple[Any, ...])


def positions(record: type[_Record], start: int = 0) -> _Record:
    return record(*range(start, start + len(record.__annotations__)))


class Setting(NamedTuple):
    """What is the same in every call of a plan. Both a context and a frame start with it."""

    code: int
    reals: int
    width: int
    real_bytes: int
    amplitudes: int
    evaluate: int
    bind: int
    collect: int
    backpropagate: int
    """The addresses of the routines around a sweep's kernels."""
    relax: int
    """The operating system's function that yields the core."""


class Context(NamedTuple):
    """One call. `ARRAY_FIELDS` integers follow for each array: its address, row stride and thread stride."""

    arrays: int
    rows: int
    threads: int
    team: int
    """How many threads work on one row together: all of them, or one."""
    first_entry: int
    second_entry: int
    """The instruction lists to run for each row; -1 for none."""


class Frame(NamedTuple):
    """A thread's own view of the call. The address of each array, for this thread and row, follows."""

    member: int
    team: int
    row: int


class Arrays(NamedTuple):
    """The arrays of every plan. Each readout adds three more: its result, its input and its constant."""

    frame: int
    signals: int
    counters: int
    starts: int
    nodes: int
    node_cotangents: int
    scales: int
    staging: int
    """A sweep's coefficients in double precision."""
    coefficients: int
    partial_sums: int
    """The kernels' accumulators, emptied into `sums` after each tile so that rounding errors stay small."""
    sums: int
    matrices: int
    state_tile: int
    cotangent_tile: int
    state: int
    cotangent: int
    spare: int
    parameters: int
    """For each parameter, its position in `values` and its row stride."""
    values: int
    gradient: int
    initial_state: int
    initial_gradient: int


STATUS, ARRIVALS, GENERATION, SIGNALS_SIZE = 0, 16, 32, 48
"""Positions in `signals`, on separate cache lines."""
FAULT_CLAIMS, FAULT = 1, 2
"""With NOT_FINITE, four doubles start at FAULT: the row, the operator and its two operands."""
RUNNING, INTERRUPTED, NOT_FINITE = range(3)


class Instruction(NamedTuple):
    opcode: int
    subject: int = 0
    """The array to clear, the sweep to run, the routine to call or the counter of a loop."""
    value: int = 0
    """The first amplitude after clearing, the routine's record, or the counter's first or last value."""
    step: int = 0
    """The request to the routine, or what the counter moves by."""
    jump: int = 0


END, CLEAR, RUN_SWEEP, CALL, ENTER_LOOP, REPEAT_LOOP = range(6)


class SweepRecord(NamedTuple):
    nodes: int
    node_count: int
    bindings: int
    binding_count: int
    calls: int
    call_count: int
    tiles: int
    extents: int
    """The extent of each axis that numbers the tiles."""
    coefficient_count: int
    sum_count: int
    binds_each_tile: int
    undo: int
    seeds: int
    share: int
    """A seeding sweep adds this multiple of the result's cotangent times Hψ; with 0, it adds Hψ itself."""
    result: int
    """A readout's result array. Its input array, the next one, holds the cotangent of the result."""


class NodeRecord(NamedTuple):
    """One step of evaluating a sweep's expressions. Operands are the numbers of earlier nodes."""

    operator: int
    first: int
    second: int
    third: int
    trained: int
    is_weight: int = 0
    """Whether it is a whole angle or coefficient, which unlike a part of one may not overflow."""


OPERATORS = (
    *("entry", "constant", "counter", "lookup", "add", "multiply", "divide", "power"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "sqrt", "tanh"),
)
(ENTRY, CONSTANT, COUNTER, LOOKUP, ADD, MULTIPLY, DIVIDE, POWER) = range(8)
(SIN, COS, TAN, ARCSIN, ARCCOS, ARCTAN, EXP, LOG, SQRT, TANH) = range(8, len(OPERATORS))


class Binding(NamedTuple):
    """How to fill one step's coefficients, and how to read its accumulators (-1 if it has none)."""

    kind: int
    first_table: int = 0
    second_table: int = 0
    sums: int = -1
    rows: int = 1
    width: int = 1
    detail: int = 0
    """A list of `TermRecord`, a `MatrixRecord`, a position in `reals`, or for a sum of matrices its routine
    and then each one's node and table."""
    length: int = 0
    option: int = 0
    """How many times an expectation value counts its sums, whether a rescale has to happen, or whether a
    block runs against its sweep's direction."""


TANGENTS, ROTATIONS, WEIGHTS, DIAGONAL, MATRIX, FACTOR, RESCALE, SUM = range(8)


class TermRecord(NamedTuple):
    node: int
    sign: int
    row: int
    lanes: int
    """The position in `reals` of the word's sign in each lane."""
    tiles: int
    """The bits of a tile's number whose parity changes the sign."""
    output: int


class MatrixRecord(NamedTuple):
    matrix: int
    size: int
    row_offsets: int
    lane_offsets: int
    shifts: int
    shift_count: int
    routine: int = 0
    """For a block, what builds its matrix and differentiates it."""
    members: int = 0
    """Pairs of a matrix and a node. With node -1 it is a factor, and otherwise a rotation's generator."""
    member_count: int = 0


DIFFERENTIATE = 2
"""A request to a block's routine. 0 asks for its matrix and 1 for the inverse."""


class CallRecord(NamedTuple):
    function: int
    steps: int
    addressing: int
    levels: int
    columns: int
    """Each selector's value at the first tile, and then how it changes along each tile axis."""
    selectors: int
    state_source: int
    cotangent_source: int
    state_target: int
    cotangent_target: int
    source_offset: int
    target_offset: int
    """In bytes, for the state alone: a replay keeps several of its tiles."""


class ViewRecord(NamedTuple):
    """Maps the amplitudes of a state to the entries of an outside array, many to one for a marginal.

    The state is cut into chunks. Amplitude i of a chunk belongs to entry key + offsets[i], and `chunks` lists
    those that share a key together. A negative offset marks padding.
    """

    state: int
    array: int
    chunk_size: int
    offsets: int
    keys: int
    key_count: int
    chunks: int
    chunks_per_key: int


LOAD, STORE, ADD_IN, ADD_OUT = range(4)
"""What a transfer does: copy into the state or out of it, or add in either direction."""

CENTRE, SUM_WITH_STATE, DIFFERENCE_FROM_STATE = range(3)
"""The steps of a variance."""


class OffsetsRecord(NamedTuple):
    """A table in two halves: entry i is high[i // low_size] + low[i % low_size]."""

    size: int
    high: int
    low: int
    low_size: int


class SubsystemRecord(NamedTuple):
    result: int
    rows: int
    columns: int
    """Two `OffsetsRecord`s: of the wires that are kept, and of the rest."""


COLUMNS_AT_ONCE = 16


class TraceRecord(NamedTuple):
    """Entries of a density matrix, each summed along the diagonal of the other wires."""

    kind: int
    result: int
    entries: int
    rest: int
    """Two `OffsetsRecord`s."""
    levels: int
    sweep: int = 0
    """For an observable: a `SweepRecord` with its one binding, and no kernels."""
    factors: int = 0
    """The position in `reals` of each entry's factor, or of the one that a Pauli sum's entries share."""


PROBABILITIES, DENSITY, FIDELITY, SAMPLES, PAULI_SUM, OBSERVED_MATRIX = range(6)


SETTING, ARRAY = positions(Setting), positions(Arrays)
SETTING_SIZE = len(SETTING)
CONTEXT, FRAME = positions(Context, SETTING_SIZE), positions(Frame, SETTING_SIZE)
INSTRUCTION, SWEEP, CALL_RECORD = positions(Instruction), positions(SweepRecord), positions(CallRecord)
NODE, BINDING, TERM = positions(NodeRecord), positions(Binding), positions(TermRecord)
MATRIX_RECORD, VIEW, TRACE = positions(MatrixRecord), positions(ViewRecord), positions(TraceRecord)
OFFSETS, SUBSYSTEM = positions(OffsetsRecord), positions(SubsystemRecord)
CONTEXT_SIZE, FRAME_SIZE = CONTEXT[-1] + 1, FRAME[-1] + 1
INSTRUCTION_SIZE, CALL_SIZE = len(INSTRUCTION), len(CALL_RECORD)
NODE_SIZE, BINDING_SIZE, TERM_SIZE = map(len, (NODE, BINDING, TERM))
ARRAY_FIELDS = 3
LARGEST_BLOCK = 4
"""The most rows in the matrix of a `Block`."""
MATRICES_BYTES = 4 * 16 * LARGEST_BLOCK**2
