"""The operations of the IR: immutable values that compare by content.

Each one says how it meets its wires, as masks:

- `moves`: wires whose level it can change. Only these need a place in a tile or a register.
- `reads`: wires whose level its coefficients depend on.
- `directions`: the index differences between the amplitudes that it mixes.

Two operations commute when neither moves a wire that the other reads. In the index of a matrix, the first
wire is the most significant digit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcompile.ir.expression import Scalar, is_trained
from qcompile.ir.masks import mask_of, parity

Controls: TypeAlias = tuple[tuple[int, int], ...]
"""(wire, level) pairs, sorted by wire. The operation acts only where every wire is at its level."""


class Constant:
    """A read-only complex array that compares by content."""

    __slots__ = ("_bytes", "array")

    def __init__(self, array: ArrayLike) -> None:
        values = np.asarray(array, dtype=np.complex128) + 0.0  # adding zero turns -0.0 into 0.0
        self._bytes = values.tobytes()
        self.array: NDArray[np.complex128] = np.frombuffer(self._bytes, np.complex128).reshape(values.shape)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Constant)
            and self._bytes == other._bytes
            and self.array.shape == other.array.shape
        )

    def __hash__(self) -> int:
        return hash(self._bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.array,)

    def __repr__(self) -> str:
        return f"Constant({self.array.tolist()})"


class Term(NamedTuple):
    """A weighted Pauli word. Its operation supplies `flips`, which all of its terms share.

    A wire carries X if it is only in `flips`, Z if it is only in `signs`, and Y if it is in both.
    """

    weight: Scalar
    signs: int
    output: int = 0
    """Under `Observe`, which of the readout's observables the term belongs to."""


class Origin(NamedTuple):
    """A gate that an operation came from."""

    position: int
    """Its number among the circuit's gates, as they were written. The body of a loop counts once."""
    location: tuple[str, int] | None = None
    """Its file and line, if it was read from a file."""


@dataclass(frozen=True, slots=True)
class _Footprint:
    origins: tuple[Origin, ...] = field(default=(), kw_only=True, compare=False, repr=False)
    moves: int = field(init=False, compare=False, repr=False)
    reads: int = field(init=False, compare=False, repr=False)
    directions: tuple[int, ...] = field(init=False, compare=False, repr=False)
    trained: bool = field(init=False, compare=False, repr=False)

    def _declare(self, directions: tuple[int, ...], reads: int, controls: Controls, trained: bool) -> None:
        for wire, _ in controls:
            reads |= 1 << wire
        moves = 0
        for direction in directions:
            moves |= direction
        _set_directions(self, directions)
        _set_moves(self, moves)
        _set_reads(self, reads)
        _set_trained(self, trained)

    def _declare_dense(self, wires: tuple[int, ...], controls: Controls, trained: bool) -> None:
        """For an operation that both moves and reads all of its wires."""
        self._declare(tuple([1 << wire for wire in wires]), mask_of(wires), controls, trained)


def _setter(owner: type, name: str) -> Callable[[Any, Any], None]:
    """What sets a field of a frozen class. It takes half the time of `object.__setattr__`."""
    setter: Callable[[Any, Any], None] = getattr(owner, name).__set__
    return setter


_set_directions = _setter(_Footprint, "directions")
_set_moves = _setter(_Footprint, "moves")
_set_reads = _setter(_Footprint, "reads")
_set_trained = _setter(_Footprint, "trained")


@dataclass(frozen=True, slots=True)
class _PauliSum(_Footprint):
    """Pauli words that flip the same wires and commute: their counts of Ys are all odd or all even."""

    flips: int
    terms: tuple[Term, ...]
    controls: Controls = ()

    def __post_init__(self) -> None:
        signs, trained = 0, False
        for term in self.terms:
            signs |= term.signs
            trained = trained or is_trained(term.weight)
        self._declare((self.flips,) if self.flips else (), signs, self.controls, trained)

    @property
    def imaginary(self) -> bool:
        """Whether the words' matrices are imaginary, as Y's is."""
        return bool(parity(self.flips & self.terms[0].signs))


@dataclass(frozen=True, slots=True)
class Rotation(_PauliSum):
    """exp(-i/2 Σ weight·word) on qubits. With no flips it is a phase table; the empty word is a phase."""


@dataclass(frozen=True, slots=True)
class Observe(_PauliSum):
    """Σ weight·word, as a part of the observables of a readout. It has no controls."""


@dataclass(frozen=True, slots=True)
class Diagonal(_Footprint):
    """A constant diagonal matrix."""

    wires: tuple[int, ...]
    entries: Constant
    controls: Controls = ()

    def __post_init__(self) -> None:
        self._declare((), mask_of(self.wires), self.controls, False)


@dataclass(frozen=True, slots=True)
class Permutation(_Footprint):
    """Takes basis state j of its wires to `images[j]`."""

    wires: tuple[int, ...]
    images: tuple[int, ...]
    controls: Controls = ()

    def __post_init__(self) -> None:
        reads = 0 if self.images == (1, 0) else mask_of(self.wires)  # X flips a qubit without looking
        self._declare(tuple(1 << wire for wire in self.wires), reads, self.controls, False)


@dataclass(frozen=True, slots=True)
class Dense(_Footprint):
    """A constant unitary matrix."""

    wires: tuple[int, ...]
    matrix: Constant
    controls: Controls = ()

    def __post_init__(self) -> None:
        self._declare_dense(self.wires, self.controls, False)


@dataclass(frozen=True, slots=True)
class Block(_Footprint):
    """The product of its members, applied as one matrix that is rebuilt for each set of values.

    A member is a `Rotation`, or a `Dense` on exactly the block's wires. Neither has controls.
    """

    wires: tuple[int, ...]
    members: tuple[Rotation | Dense, ...]
    controls: Controls = ()

    def __post_init__(self) -> None:
        trained = any(member.trained for member in self.members)
        self._declare_dense(self.wires, self.controls, trained)


@dataclass(frozen=True, slots=True)
class LevelRotation(_Footprint):
    """RX, or RY if `imaginary`, on two levels of a wire, the first of which stands for 0."""

    wire: int
    levels: tuple[int, int]
    imaginary: bool
    angle: Scalar
    controls: Controls = ()

    def __post_init__(self) -> None:
        self._declare((1 << self.wire,), 1 << self.wire, self.controls, is_trained(self.angle))


@dataclass(frozen=True, slots=True)
class Excitation(_Footprint):
    """RX, or RY if `imaginary`, on two patterns of some qubits. It appears only in a sector.

    The pattern that stands for 0 has ones on the `occupied` wires and zeros on the `empty` ones. The other
    is its complement. The angle is negated where an odd number of the `signs` wires are 1.
    """

    occupied: int
    empty: int
    signs: int
    imaginary: bool
    angle: Scalar
    controls: Controls = ()

    def __post_init__(self) -> None:
        flips = self.occupied | self.empty
        self._declare((flips,), flips | self.signs, self.controls, is_trained(self.angle))


class Summand(NamedTuple):
    """A weighted matrix."""

    weight: Scalar
    matrix: Constant


@dataclass(frozen=True, slots=True)
class _MatrixSum(_Footprint):
    wires: tuple[int, ...]
    summands: tuple[Summand, ...]
    controls: Controls = ()

    def __post_init__(self) -> None:
        trained = any(is_trained(summand.weight) for summand in self.summands)
        self._declare_dense(self.wires, self.controls, trained)


@dataclass(frozen=True, slots=True)
class Linear(_MatrixSum):
    """Σ weight·matrix, which need not be unitary. On a density matrix, a channel becomes one of these.

    The backward pass never undoes it, but restores the state from before it.
    """


@dataclass(frozen=True, slots=True)
class ObserveMatrix(_MatrixSum):
    """One weighted Hermitian matrix, as a part of the observables of a readout. It has no controls."""

    output: int = 0


@dataclass(frozen=True, slots=True)
class ObserveIntegrals(_Footprint):
    """A molecule's Hamiltonian without its constant, as a part of the observables of a readout.

    Under the Jordan-Wigner mapping, `wires[2p]` and `wires[2p + 1]` are orbital p with spin up and spin down.
    `two_body` holds (pq|rs), with a row and a column for each pair q ≤ p. It has no controls.
    """

    wires: tuple[int, ...]
    one_body: Constant
    two_body: Constant
    controls: Controls = ()
    output: int = 0

    def __post_init__(self) -> None:
        self._declare_dense(self.wires, self.controls, False)


class Entry(NamedTuple):
    """One entry of a `Matrix`."""

    row: int
    column: int
    real: Scalar
    imag: Scalar = 0.0


@dataclass(frozen=True, slots=True)
class Matrix(_Footprint):
    """A matrix whose entries are expressions. Those that are not listed are 0.

    It is differentiated entry by entry, also in the directions that would not keep it unitary. So the passes
    never drop it, and the backward pass treats it as a `Linear`.
    """

    wires: tuple[int, ...]
    entries: tuple[Entry, ...]
    controls: Controls = ()
    postselects: bool = False
    """Whether it is the projector on a level, by whose chance all later readings are to be divided."""

    def __post_init__(self) -> None:
        trained = any(is_trained(entry.real) or is_trained(entry.imag) for entry in self.entries)
        self._declare_dense(self.wires, self.controls, trained)


def postselection(wire: int, level: int, controls: Controls = ()) -> Matrix:
    return Matrix((wire,), (Entry(level, level, 1.0),), controls, postselects=True)


@dataclass(frozen=True, slots=True)
class Tangent(_Footprint):
    """1 + |1…1⟩⟨0…0| ⊗ G, where exp(G) is the gate, and the first factor acts on the tangent `wires`.

    The gate's angles are the derivatives of those of the rotation before it, and it has no controls of its
    own. See `passes.tangents`.
    """

    wires: tuple[int, ...]
    gate: Rotation | LevelRotation
    controls: Controls = ()

    def __post_init__(self) -> None:
        directions = (*self.gate.directions, *(1 << wire for wire in self.wires))
        # These factors commute on the tangent wires, so they do not count as reading them.
        self._declare(directions, self.gate.reads, self.controls, self.gate.trained)


class Branch(NamedTuple):
    """One way through a channel: ρ becomes weight·AρA†, where A is the sum."""

    weight: Scalar
    summands: tuple[Summand, ...]
    outcome: int = 0


@dataclass(frozen=True, slots=True)
class Channel(_Footprint):
    """The sum of its branches, which preserves the trace. It writes the branch's outcome to `bit`, if any.

    Keeping the weights apart from the matrices avoids their square roots, whose slope at 0 is infinite.
    The controls of a channel, a measurement or a reset are bits.
    """

    wires: tuple[int, ...]
    branches: tuple[Branch, ...]
    bit: int | None = None
    controls: Controls = ()
    entrywise: bool = False
    """Whether it is differentiated entry by entry, as a `Matrix` is, and so is never dropped."""

    def __post_init__(self) -> None:
        trained = any(
            is_trained(branch.weight) or any(is_trained(summand.weight) for summand in branch.summands)
            for branch in self.branches
        )
        wires = self.wires if self.bit is None else (*self.wires, self.bit)
        self._declare_dense(wires, self.controls, trained)


@dataclass(frozen=True, slots=True)
class Measure(_Footprint):
    """Collapses a wire, and writes its level to `bit`, if any."""

    wire: int
    bit: int | None = None
    controls: Controls = ()

    def __post_init__(self) -> None:
        bit = 0 if self.bit is None else 1 << self.bit
        self._declare((bit,) if bit else (), bit | 1 << self.wire, self.controls, False)


@dataclass(frozen=True, slots=True)
class Reset(_Footprint):
    """Takes a wire to level 0."""

    wire: int
    controls: Controls = ()

    def __post_init__(self) -> None:
        self._declare((1 << self.wire,), 1 << self.wire, self.controls, False)


@dataclass(frozen=True, slots=True)
class Assign(_Footprint):
    """Gives a bit a value."""

    bit: int
    value: int
    controls: Controls = ()
    limit: int = 0
    """If it is not 0, the bit records that a loop has not ended in so many iterations, which is an error."""

    def __post_init__(self) -> None:
        self._declare((1 << self.bit,), 1 << self.bit, self.controls, False)


Gate: TypeAlias = Rotation | Diagonal | Permutation | Dense | Block | LevelRotation
Stochastic: TypeAlias = Channel | Measure | Reset | Assign
"""What turns a pure state into a mixture. Passes rewrite these before a back end sees the module."""
Observation: TypeAlias = Observe | ObserveMatrix | ObserveIntegrals
LinearMap: TypeAlias = Linear | Matrix
"""What the backward pass does not undo."""
Operation: TypeAlias = Gate | Excitation | LinearMap | Tangent | Stochastic | Observation
