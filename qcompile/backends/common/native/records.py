"""The format of a plan, shared by the encoder that writes it and the native code that reads it.

A plan is two pools, `code` of 64-bit integers and `reals` of doubles. A record is a run of integers, and a
field that names another record or a list holds its position in a pool. Each class below is used to build a
record. A constant of the same name, in capitals, holds the positions of its fields: `sweep[SWEEP.tiles]`.
"""

from typing import Any, NamedTuple, TypeVar

_Record = TypeVar("_Record", bound=tuple[Any, ...])

NONE = -1
"""Stands in a field for a position that does not exist."""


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
    first_entry: int = NONE
    second_entry: int = NONE
    """The entry points of the instruction lists to run for each row."""


class Frame(NamedTuple):
    """A thread's own view of the call. The address of each array, for this thread and row, follows."""

    member: int
    team: int
    row: int


class Arrays(NamedTuple):
    """The arrays of every plan. Those of the readouts follow."""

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
    shared: int
    """Scratch that the members of a team have in common."""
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


ARRAYS_OF_A_READOUT = 3
TO_COTANGENT, TO_TARGET = 1, 2
"""From a readout's result array to the array of its cotangent, and to that of a fidelity's target."""
TO_UNIFORMS, TO_BOUNDS = 1, 2
"""Samples have other arrays there: ascending random numbers, and where each row's shots start."""

STATUS, ARRIVALS, GENERATION, SIGNALS_SIZE = 0, 16, 32, 48
"""Positions in `signals`, on separate cache lines."""
FAULT_CLAIMS, FAULT = 1, 2
"""With NOT_FINITE, four doubles start at FAULT: the row, the operator and its two operands."""
RUNNING, INTERRUPTED, NOT_FINITE = range(3)


class Instruction(NamedTuple):
    """One instruction of the driver. As in any machine code, the opcode says what the operands are.

    | opcode      | subject          | value               | step                  | jump               |
    |-------------|------------------|---------------------|-----------------------|--------------------|
    | CLEAR       | an array         | its first amplitude |                       |                    |
    | RUN_SWEEP   | a `SweepRecord`  |                     |                       |                    |
    | CALL        | a routine        | its record          | its action            |                    |
    | ENTER_LOOP  | a loop's counter | its first value     |                       |                    |
    | REPEAT_LOOP | a loop's counter | its last value      | what the counter adds | to the loop's body |
    """

    opcode: int
    subject: int = 0
    value: int = 0
    step: int = 0
    jump: int = 0


END, CLEAR, RUN_SWEEP, CALL, ENTER_LOOP, REPEAT_LOOP = range(6)


class SweepRecord(NamedTuple):
    nodes: int
    node_count: int
    bindings: int
    binding_count: int
    coefficient_count: int
    sum_count: int
    binds_each_tile: int
    is_backward: int
    seeds: int
    """Whether it adds a multiple of Hψ to its second state."""
    seed_factor: int
    """That multiple is this factor times the result's cotangent. With a factor of 0, it is just 1."""
    result: int
    """The result array of its readout."""
    sums_by_term: int = 0
    """Whether a `TermList` has a sum for each term, and not for each row. An observable's term is then left
    in its sum, for the caller to add to the result."""
    calls: int = 0
    call_count: int = 0
    tiles: int = 1
    extents: int = 0
    """The extent of each axis that numbers the tiles."""


class NodeRecord(NamedTuple):
    """One step of evaluating a sweep's expressions. `ir.functions` numbers the operators.

    | operator   | first                         | second                    |
    |------------|-------------------------------|---------------------------|
    | ENTRY      | the node of its shift or NONE | the parameter's number    |
    | CONSTANT   | its position in `reals`       |                           |
    | COUNTER    | the loop's depth              |                           |
    | LOOKUP     | the node of its index         | the table, in `reals`     |
    | any other  | the node of its first operand | that of its last operand  |
    """

    operator: int
    first: int
    second: int = 0
    offset: int = 0
    """Of an entry, within its parameter."""
    trained: int = 0
    is_weight: int = 0
    """Whether it is a whole angle or coefficient, which unlike a part of one may not overflow."""


class Binding(NamedTuple):
    """How to fill one step's coefficients, and how to read its sums."""

    kind: int
    record: int = 0
    """The position of the rest of the binding, in the record that its kind has."""
    first_table: int = 0
    second_table: int = 0
    """Where its coefficients go. `codegen.cpu.calling.StepData` says what each table holds."""
    sums: int = NONE
    rows: int = 1
    width: int = 1
    """A table's rows, and the lanes in each: all of a vector's, or one that they share."""


ROTATION, ROTATIONS, TANGENT, WEIGHTS = range(4)
"""The kinds of binding with a `TermList`: one rotation, a sum of them, a `Tangent`, and an observable."""
DIAGONAL, MATRIX, SUM = range(4, 7)
"""Those with a `MatrixRecord`, and the one with a `SumRecord`."""
FACTOR, RESCALE, RESCALE_IF_SMALL = range(7, 10)
"""A factor joins the deferred scale; its record is its position in `reals`. A rescale applies that scale."""


class TermList(NamedTuple):
    """So many `TermRecord`s follow it."""

    length: int
    multiplicity: int = 1
    """It is 2 where a kernel visits only one of each pair of amplitudes that add the same to a result."""
    tangent_lanes: int = 0
    """For a `Tangent`, the bits of the lane number that are its wires."""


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
    member_count: int = 0
    is_replayed: int = 0
    """Whether the block runs forward, although its sweep runs backward."""


class MemberRecord(NamedTuple):
    """A factor of a block: a rotation with this generator, or with no angle this matrix itself."""

    matrix: int
    angle: int
    """A node, or NONE."""


class SumRecord(NamedTuple):
    """So many `SummandRecord`s follow it."""

    routine: int
    length: int


class SummandRecord(NamedTuple):
    """A weight, and the numbers that it multiplies on their way into the coefficients."""

    node: int
    length: int
    positions: int
    values: int
    """Two lists of that length, in `code` and in `reals`."""


BUILD, BUILD_INVERSE, DIFFERENTIATE = range(3)
"""The actions of a block's routine, and of a sum's."""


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
    partner: int
    """A readout multiplies each amplitude by the conjugate of the one whose position differs in these bits.
    They are the tangent wires, so without any it is the amplitude itself."""


LOAD, STORE, ADD_IN, ADD_OUT = range(4)
"""The actions of a transfer: copy into the state or out of it, or add in either direction."""

CENTRE, SUM_WITH_STATE, DIFFERENCE_FROM_STATE = range(3)
"""The actions around the sweeps of a variance."""


class OffsetsRecord(NamedTuple):
    """A table in two halves: entry i is high[i // low_size] + low[i % low_size]."""

    size: int
    high: int
    low: int
    low_size: int


class FidelityRecord(NamedTuple):
    result: int
    rows: int
    entries: int
    """Two `OffsetsRecord`s with halves of equal sizes: of the kept wires in the state, and in the target."""
    high_size: int
    columns: int
    """The `OffsetsRecord` of the other wires."""
    partner: int
    """See `ViewRecord.partner`."""


class ProductRecord(NamedTuple):
    """A matrix product with the state. `codegen.cpu.products` explains strips and patches."""

    result: int
    levels: int
    rows: int
    """A list of the position of each row's first real part, padded to fill the left strips."""
    order: int
    """A list. Forward, of the strips as they are gathered; backward, of the level of each item of `rows`."""
    strips: int
    columns: int
    """The `OffsetsRecord` of the wires that are not kept."""
    partner: int
    """See `ViewRecord.partner`."""
    depth: int
    """The most terms of a sum that are taken at once."""
    band: int
    """The lanes of the right strips that stay in the cache while the left strips pass by."""
    planes: int
    left_lanes: int
    right_lanes: int
    patch_columns: int
    multiply: int
    gather_state: int
    gather_seed: int = 0
    """The addresses of three functions. Only a backward product has the last."""
    slices: int = 1
    """Forward, the columns are cut into so many slices, whose products are summed at the end."""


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


PROBABILITIES, SIGNED_DIAGONAL, DENSITY, FIDELITY, SAMPLES, PAULI_SUM, OBSERVED_MATRIX = range(7)
"""Probabilities are kept from falling below 0 by rounding. Their derivatives are a signed diagonal."""


SETTING, ARRAY = positions(Setting), positions(Arrays)
SETTING_SIZE = len(SETTING)
CONTEXT, FRAME = positions(Context, SETTING_SIZE), positions(Frame, SETTING_SIZE)
INSTRUCTION, SWEEP, CALL_RECORD = positions(Instruction), positions(SweepRecord), positions(CallRecord)
NODE, BINDING, TERM = positions(NodeRecord), positions(Binding), positions(TermRecord)
MATRIX_RECORD, VIEW, TRACE = positions(MatrixRecord), positions(ViewRecord), positions(TraceRecord)
OFFSETS, FIDELITY_RECORD, PRODUCT = (
    positions(OffsetsRecord),
    positions(FidelityRecord),
    positions(ProductRecord),
)
TERM_LIST, MEMBER, SUM_RECORD = positions(TermList), positions(MemberRecord), positions(SumRecord)
TERM_LIST_SIZE, MEMBER_SIZE, SUM_RECORD_SIZE = map(len, (TERM_LIST, MEMBER, SUM_RECORD))
SUMMAND = positions(SummandRecord)
SUMMAND_SIZE = len(SUMMAND)
CONTEXT_SIZE, FRAME_SIZE = CONTEXT[-1] + 1, FRAME[-1] + 1
INSTRUCTION_SIZE, CALL_SIZE = len(INSTRUCTION), len(CALL_RECORD)
NODE_SIZE, BINDING_SIZE, TERM_SIZE = map(len, (NODE, BINDING, TERM))
ARRAY_FIELDS = 3
LARGEST_BLOCK = 4
"""The most rows in the matrix of a `Block`."""
MATRICES_BYTES = 4 * 16 * LARGEST_BLOCK**2
