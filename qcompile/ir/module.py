"""The structure around the operations: loops, the schedule, readouts and the module that holds them.

A module describes one row of a batch. Which parameters vary by row is run-time data, so one module
serves every batch size.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from qcompile.ir.expression import Packed, pack, unpack
from qcompile.ir.operations import Operation


@dataclass(frozen=True, slots=True)
class Loop:
    """Runs its body `count` times. `counter` is the loop's depth, by which expressions refer to it."""

    counter: int
    count: int
    body: tuple[Node, ...]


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
    that nothing has moved since a zero start: tiles that have one of them raised are empty, and skipped.
    """

    tile: tuple[int, ...]
    body: tuple[Node, ...]
    zero: int = 0


Node: TypeAlias = Operation | Loop | Kernel | Sweep

ReadoutKind: TypeAlias = Literal[
    "state", "probabilities", "samples", "expval", "variance", "density", "fidelity"
]


@dataclass(frozen=True, slots=True)
class Readout:
    """One result taken from the final state.

    `wires` are what "probabilities", "samples", "density" and "fidelity" keep. `size` counts the shots of
    "samples" or the observables of "expval"; "variance" has one. Their `body` holds `Observe` operations.
    The target of "fidelity" is run-time data.
    """

    kind: ReadoutKind
    wires: tuple[int, ...] = ()
    size: int = 0
    body: tuple[Node, ...] = ()


@dataclass(frozen=True, slots=True)
class Module:
    dims: tuple[int, ...]
    parameters: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """Names and shapes, in declaration order."""
    body: tuple[Node, ...] = ()
    readouts: tuple[Readout, ...] = ()
    start: Literal["zero", "given"] = "given"
    """Only a zero start lets a pass assume anything about the state."""
    sources: tuple[int, ...] = ()
    """Wire w starts as wire `sources[w]` of the given state. Empty means in order."""
    layout: tuple[int, ...] = ()
    """The wires as they lie in memory, most significant first. Empty until a layout is chosen."""
    lanes: int = 0
    """How many of the layout's last wires lie across the lanes of a vector."""
    adjoint: bool = False
    """In an adjoint module the readouts come first and seed the cotangent. The body then undoes each
    operation, in the order listed, on the state and the cotangent; its loops count down."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack_module, (pack({field.name: getattr(self, field.name) for field in fields(self)}),)


def _unpack_module(packed: Packed) -> Module:
    return Module(**unpack(packed))
