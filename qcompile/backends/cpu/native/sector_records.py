"""The format of a sector's plan, in the manner of `common.native.records`.

A state is some *planes* of reals: its real part, its imaginary part if it has one, and those of each of its
derivatives. The planes of the cotangent follow. A plane holds the sector's blocks, with rows and columns
padded to whole vectors. A gate or a term of an observable is then a few *steps*, each on some pairs of reals.

A plan has three pools: `code` for the records, `indices` of 32-bit integers, and `reals`.
"""

from typing import NamedTuple

from qcompile.backends.common.native.records import positions

VECTOR_BYTES = 64
PAIRS_AT_ONCE = 4
"""The pairs of orbitals in a `Chunk`."""

ROTATE, SHEAR, MEASURE, UNROTATE, UNSHEAR, SEED = range(6)
"""For a pair (x, y) and a weight w: turn it by the angle w; add w·x to y; add w·x·y to an output."""
BACKWARD = UNROTATE - ROTATE
"""From an action to its adjoint, which also finds the derivative by w."""
TWIST = 6
"""A rotation of complex pairs about any axis of the equator, in a tile of a plan that only runs forward. The
next step has no pairs, and its angle is that of the axis."""

TILES, PRODUCTS, INTEGRALS = range(3)
"""The kinds of stage."""


class Pairs(NamedTuple):
    """Two lists in `indices`. After the first `positive` pairs, the weight changes its sign."""

    firsts: int
    seconds: int
    positive: int
    length: int


class Step(NamedTuple):
    """Two `Pairs` follow it. In a tile, only the first counts. Otherwise they are columns and then rows."""

    action: int
    weight: int
    """The call's weight that the step's factor multiplies, or NONE."""
    output: int
    first: int
    second: int
    """Where the matrices of x and of y start: in a tile, which plane; otherwise, in reals."""
    first_stride: int
    second_stride: int
    lane_factors: int
    """In a tile, the position in `reals` of a factor of 1, -1 or 0 for each string of the other side."""


class Stage(NamedTuple):
    """Steps that run between two barriers, if they are on tiles, and otherwise one by one."""

    kind: int
    reads: int
    """Whether its steps only measure."""
    first_step: int
    steps: int
    start: int = 0
    stride: int = 0
    """Of its block, in vectors."""
    strings: int = 0
    strips: int = 0
    """A *strip* is a vector's width of the other side. As a tile, it has a vector for each string."""
    is_transposed: int = 0
    """Whether the strings are the block's columns."""
    tables: int = 0
    """An `Integrals`."""


class Integrals(NamedTuple):
    """A molecule's Hamiltonian on one block. Its stage has a `MEASURE` step for each pair of planes."""

    row_stage: int
    column_stage: int
    """`Stage`s for the two ways to cut the block into tiles. Their `tables` are `SameSpin`s."""
    rows: int
    classes: int
    """Pairs of orbitals have an integral only if they are of one class, which a point group makes many."""
    link_starts: int
    links: int
    """For each row and class, the rows that one electron's move leads to, each with a row of integrals."""
    chunks: int
    chunk_count: int


class SameSpin(NamedTuple):
    """A sparse matrix by rows. Each row's length is a multiple of four."""

    starts: int
    columns: int
    values: int


class Chunk(NamedTuple):
    """Some pairs of orbitals of one class. The `Pairs` of columns that they link follow it."""

    class_number: int
    integrals: int


class Call(NamedTuple):
    """The arrays are given by their addresses. The first fields are the same in every call of a workspace."""

    code: int
    indices: int
    reals: int
    steps: int
    factors: int
    step_count: int
    script: int
    """The positions of the stages, in the order in which they run."""
    plane: int
    planes: int
    """The length of one in vectors, and how many the state has."""
    start: int
    """The position of the amplitude that starts at 1."""
    weight_count: int
    output_count: int
    relax: int
    signals: int
    states: int
    state_bytes: int
    scratch: int
    scratch_bytes: int
    coefficient_bytes: int
    """Each team has its own planes, and each thread its own scratch: coefficients, and then a tile."""
    threads: int
    team: int
    rows: int = 0
    weights: int = 0
    seeds: int = 0
    seed_stride: int = 0
    sums: int = 0
    """For each row and each member of its team: the derivative by each weight, and then each output."""
    first: int = 0
    last: int = 0
    """The part of the script to run."""
    tasks: int = 0


START, FORWARD, READ, CLEAR, REVERSE = (1 << bit for bit in range(5))
"""The tasks: prepare the state; run the gates; measure on the way; clear the cotangent; run backward."""

PAIRS, STEP, STAGE, CALL = positions(Pairs), positions(Step), positions(Stage), positions(Call)
INTEGRAL_TABLES, SAME_SPIN, CHUNK = positions(Integrals), positions(SameSpin), positions(Chunk)
INNER, OUTER, STEP_SIZE = len(STEP), len(STEP) + len(PAIRS), len(STEP) + 2 * len(PAIRS)
CHUNK_PAIRS, CHUNK_SIZE = len(CHUNK), len(CHUNK) + len(PAIRS)
