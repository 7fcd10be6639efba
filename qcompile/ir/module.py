"""The structure around the operations: loops, the schedule, readouts and the module that holds them.

A module describes one row of a batch. Which parameters vary by row is run-time data, so one module
serves every batch size.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Any, Literal, TypeAlias, TypeVar, cast

from numpy.typing import NDArray

from qcompile._support.errors import InvalidTypeError
from qcompile.ir.expression import Packed, pack, unpack
from qcompile.ir.operations import Operation


@dataclass(frozen=True, slots=True)
class Loop:
    """Runs its body `count` times. `counter` is the loop's depth, by which expressions refer to it."""

    counter: int
    count: int
    body: tuple[Node, ...]
    given: str | None = None
    """The scalar parameter that gives the count in each call, if one does. `count` then serves only for
    estimates, and the body does not use the counter."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A point of the body at which readouts can be taken. They name it by its number."""

    number: int


@dataclass(frozen=True, slots=True)
class Kernel:
    """Operations applied between one load and one store of the amplitudes in registers.

    `slots` are the directions that the registers span, beside the lane wires.
    """

    slots: tuple[int, ...]
    body: tuple[Operation, ...]


@dataclass(frozen=True, slots=True)
class Sweep:
    """One pass over the state, tile by tile. Its body is operations, or kernels once those are scheduled.

    A flip or a swap that stays outside the kernels takes no arithmetic: it changes their addresses.

    `tile` is the directions that a tile spans, beside the lane wires. `zero` masks wires outside the tile
    that nothing has moved since a zero start: a tile with one of them above level 0 is skipped as empty.
    """

    tile: tuple[int, ...]
    body: tuple[Node, ...]
    zero: int = 0


@dataclass(frozen=True, slots=True)
class Exchange:
    """Moves amplitudes between ranks. It is its own inverse.

    Each of the `global_wires` is swapped with the local wire that stands beside it in `local_wires`. With a
    local `control` in place of those, each is flipped where the control is 1. As in a sweep, only the
    amplitudes that have every `zero` wire at level 0 are touched.
    """

    global_wires: tuple[int, ...]
    local_wires: tuple[int, ...] = ()
    control: int | None = None
    zero: int = 0


Node: TypeAlias = Operation | Loop | Kernel | Sweep | Exchange | Snapshot

ReadoutKind: TypeAlias = Literal[
    "state",
    "probabilities",
    "samples",
    "expval",
    "variance",
    "density",
    "fidelity",
    "values",
    "schmidt",
    "discarded",
]


@dataclass(frozen=True, slots=True)
class Readout:
    """One result, taken from the final state or `at` a snapshot.

    `wires` are what "probabilities", "samples", "density" and "fidelity" keep. `size` counts the shots of
    "samples" or the observables of "expval"; "variance" has one. Their `body` holds observations.
    "values" is like an "expval" of constant terms, but it gives their coefficients and ignores the state.
    Only a matrix product state has the last two kinds. "schmidt" is a matrix of any size that has the nonzero
    eigenvalues of the density of its `wires`, and "discarded" is the weight that truncation has dropped.
    The `target` of "fidelity" is run-time data, which the text leaves out.
    """

    kind: ReadoutKind
    wires: tuple[int, ...] = ()
    size: int = 0
    body: tuple[Node, ...] = ()
    at: tuple[int, int] | None = None
    """A snapshot's number, and how often that snapshot has been passed before."""
    inverted: tuple[int, ...] = field(default=(), kw_only=True)
    """The positions in `wires` whose digits the result reports flipped. The methods read the levels."""
    is_check: bool = field(default=False, kw_only=True, compare=False, repr=False)
    """Whether the program has added it, to find a postselection's chance or a loop that has not ended."""
    target: NDArray[Any] | None = field(default=None, kw_only=True, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Module:
    """A circuit and its readouts, at any stage. `parse` and the passes make one."""

    dims: tuple[int, ...]
    parameters: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """Names and shapes, in declaration order."""
    body: tuple[Node, ...] = ()
    readouts: tuple[Readout, ...] = ()
    start: Literal["zero", "given", "resumed"] = "given"
    """Only a zero start lets a pass assume anything about the state. A resumed one is already in memory,
    as another module of the same layout left it."""
    fresh: int = 0
    """Wires that start at level 0 whatever the start. A given state leaves them out."""
    bits: int = 0
    """The wires that hold classical outcomes. They are fresh, and only controls and readouts read them."""
    doubled: int = 0
    """For a density matrix, the number of row wires: wire w + `doubled` is the column of wire w. A bit has
    no column, and readouts name the rows."""
    packed: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """Qudits that are stored as qubits, most significant first. Only a readout's `wires` names the qudit."""
    tangents: tuple[int, ...] = field(default=(), kw_only=True)
    """The wires that tell the state from its derivatives, one for each order. See `passes.tangents`."""
    real: bool = field(default=False, kw_only=True)
    """Whether the state stays real, so that the body's kernels leave out the imaginary parts."""
    sector: tuple[tuple[int, int], ...] = field(default=(), kw_only=True)
    """Masks of wires, each with the number of ones that it keeps after the body's opening X gates."""
    layout: tuple[int, ...] = ()
    """The wires as they lie in memory, most significant first. Empty until a layout is chosen."""
    lanes: int = 0
    """How many of the layout's last wires lie across the lanes of a vector."""
    ranks: int = 1
    """How many processes share the state: a power of two. The layout's first wires, the *global* ones,
    spell a rank's number. Operations may read them, and only an exchange moves them."""
    adjoint: bool = False
    """In an adjoint module the readouts come first and seed the cotangent. The body then undoes each
    operation, in the order listed, on the state and the cotangent; its loops count down."""
    _census: Counter[type] | None = field(default=None, init=False, compare=False, repr=False)

    @property
    def census(self) -> Counter[type]:
        """How many nodes of each class the body runs, counting every iteration. It is found once."""
        if self._census is None:
            object.__setattr__(self, "_census", _count_nodes(self.body))
        return cast(Counter[type], self._census)

    def has(self, *kinds: type) -> bool:
        return any(kind in self.census for kind in kinds)

    @property
    def global_wires(self) -> tuple[int, ...]:
        return self.layout[: self.ranks.bit_length() - 1]

    @property
    def stored_wires(self) -> tuple[int, ...]:
        """The wires that the state holds: those of the layout, or all until a layout is chosen."""
        return self.layout or tuple(range(len(self.dims)))

    @property
    def zero_wires(self) -> int:
        """The mask of the wires that are known to start at level 0."""
        return (1 << len(self.dims)) - 1 if self.start == "zero" else self.fresh

    @property
    def amplitudes(self) -> int:
        """The length of a given or a returned state, or of one rank's slice of it."""
        levels = (levels for wire, levels in enumerate(self.dims) if not self.fresh >> wire & 1)
        return math.prod(levels) // self.ranks

    def is_bit(self, wire: int) -> bool:
        return bool(self.bits >> wire & 1)

    def unused_name(self, name: str) -> str:
        """A name like this one that no parameter has."""
        while name in dict(self.parameters):
            name += "_"
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack_module, (
            pack({each.name: getattr(self, each.name) for each in fields(self) if each.init}),
        )


def _count_nodes(body: tuple[Node, ...]) -> Counter[type]:
    counts = Counter(map(type, body))
    if counts.keys() & {Loop, Sweep, Kernel}:
        for node in body:
            if isinstance(node, Loop | Sweep | Kernel):
                repeats = node.count if isinstance(node, Loop) else 1
                counts.update({kind: repeats * count for kind, count in _count_nodes(node.body).items()})
    return counts


def _unpack_module(packed: Packed) -> Module:
    return Module(**unpack(packed))


_Function = TypeVar("_Function", bound=Callable[..., Any])


def takes_module(function: _Function) -> _Function:
    """For a public function whose first argument is a module, where a user may well pass its text."""

    @wraps(function)
    def checked(module: object, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(module, Module):
            raise InvalidTypeError(
                f"{function.__name__} takes a Module, not {type(module).__name__}; "
                "qcompile.ir.parse(program.ir()) gives one"
            )
        return function(module, *arguments, **keywords)

    return cast(_Function, checked)
