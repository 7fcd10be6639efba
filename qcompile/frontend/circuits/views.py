"""The read-only form in which `Circuit.instructions` shows what a circuit has recorded."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import groupby
from types import MappingProxyType
from typing import Any, ClassVar, TypeAlias

from numpy.typing import NDArray

from qcompile.frontend.gates.matrices import array_shape, is_symbolic_array, pairs_of
from qcompile.frontend.gates.statements import Repetition, Statement
from qcompile.frontend.gates.table import QUDIT_GATES, Instruction, Location, NamedOutput, Wires
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic, from_entries, parameter
from qcompile.ir.expression import Expression, Scalar, postorder
from qcompile.ir.operations import Constant, Controls


@dataclass(frozen=True, eq=False)
class InstructionView:
    """A gate, channel, measurement or reset. Its name is that of the method of `Circuit` that adds it."""

    name: str
    wires: Wires
    angles: tuple[float | Symbolic, ...]
    controls: Mapping[int, int]
    position: int
    """Its number in program order, from 0. The body of a loop counts once."""
    location: Location | None
    array: NDArray[Any] | Symbolic | None = None
    """The array that was given to `unitary`, `diagonal`, `kraus` or `prepare`."""
    word: str | None = None
    """For `pauli_rotation`, the letter on each wire. For `pauli_channel`, the words with spaces between."""
    levels: tuple[int, int] | None = None
    power: int | None = None
    """The power to which a qudit gate is raised."""
    bit: int | None = None
    value: int | None = None
    """The level that `postselect` keeps, the value that `assign` gives, or the iterations of a `limit`."""
    inverted: bool = False
    """Whether a measurement records the opposite of its qubit's level."""
    label: str | None = None
    """The name of a snapshot."""
    output: Any = None

    def __repr__(self) -> str:
        angles = f" by {', '.join(map(repr, self.angles))}" if self.angles else ""
        controls = f" with controls {dict(self.controls)}" if self.controls else ""
        return f"<{self.position}: {self.name}{angles} on {list(self.wires)}{controls}>"


@dataclass(frozen=True, eq=False)
class _BlockView:
    """A block has the position and the location of its first instruction."""

    body: tuple[View, ...]
    angles: ClassVar[tuple[()]] = ()
    controls: ClassVar[Mapping[int, int]] = MappingProxyType({})

    @property
    def wires(self) -> Wires:
        """The wires that the body uses, as targets or as controls."""
        return tuple(sorted({wire for item in self.body for wire in (*item.wires, *item.controls)}))

    @property
    def position(self) -> int:
        return self.body[0].position

    @property
    def location(self) -> Location | None:
        return self.body[0].location


@dataclass(frozen=True, eq=False)
class LoopView(_BlockView):
    count: int | Symbolic
    name: str = field(default="loop", repr=False)


@dataclass(frozen=True, eq=False)
class ConditionView(_BlockView):
    condition: Mapping[int, int]
    """The value that each bit must have, by the bit's number."""
    name: str = field(default="when", repr=False)


View: TypeAlias = InstructionView | LoopView | ConditionView


class Viewer:
    """Makes the views of one circuit's statements, and numbers the instructions as it meets them."""

    def __init__(self, declared: scopes.Declarations, dims: Sequence[int]) -> None:
        self._dims = dims
        self._declared = declared
        self._next_position = 0
        self._scopes: dict[Expression, scopes.Scope] = {}

    def views(self, statements: Iterable[Statement]) -> tuple[View, ...]:
        """Neighbouring instructions that have the same condition are shown as one block."""
        views: list[View] = []
        for condition, group in groupby(statements, _condition_of):
            body: list[View] = []
            for statement in group:
                if condition and body and getattr(body[-1], "bit", None) in dict(condition):
                    # A measurement has overwritten a bit of the condition, which must now be tested again.
                    views.append(ConditionView(tuple(body), MappingProxyType(dict(condition))))
                    body = []
                body.append(self._view(statement))
            views += [ConditionView(tuple(body), MappingProxyType(dict(condition)))] if condition else body
        return tuple(views)

    def _view(self, statement: Statement) -> View:
        if isinstance(statement, Repetition):
            count = statement.times if statement.given is None else parameter(statement.given, (), int)
            return LoopView(self.views(statement.body), count)
        angles: tuple[float | Symbolic, ...]
        details: dict[str, Any]
        if is_symbolic_array(statement):
            angles, details = (), {"array": self._array(statement)}
        else:
            angles, details = tuple(map(self._angle, statement.angles)), _named_data(statement)
        view = InstructionView(
            statement.name,
            statement.wires,
            angles,
            MappingProxyType(dict(statement.controls)),
            self._next_position,
            statement.location,
            **details,
        )
        self._next_position += 1
        return view

    def _array(self, instruction: Instruction) -> Symbolic:
        name, parts, wires, *_ = instruction
        symbolic = [angle for angle in map(self._angle, parts) if isinstance(angle, Symbolic)]
        scope = reduce(scopes.merge, (angle._scope for angle in symbolic), scopes.CONSTANT)
        shape = array_shape(name, math.prod(self._dims[wire] for wire in wires), len(parts) // 2)
        return from_entries(pairs_of(parts), shape, scope)

    def _angle(self, angle: Scalar) -> float | Symbolic:
        """A recorded expression has lost its scope, so this rebuilds the scope from the leaves upwards."""
        if not isinstance(angle, Expression):
            return angle
        for node in postorder([angle], self._scopes):
            parts = [self._scopes[operand] for operand in node.operands if isinstance(operand, Expression)]
            if node.operator == "entry":
                name, _ = node.payload
                parts.append(scopes.declaration(name, self._declared[name]))
            elif node.operator == "counter":
                parts.append(scopes.loop())  # no circuit has this loop open, so none will accept the angle
            self._scopes[node] = reduce(scopes.merge, parts, scopes.CONSTANT)
        return Symbolic(angle, self._scopes[angle])


def _condition_of(statement: Statement) -> Controls:
    return () if isinstance(statement, Repetition) else statement.condition


def _named_data(instruction: Instruction) -> dict[str, Any]:
    """Return the fields of an `InstructionView` that only some kinds of instruction have."""
    if instruction.name == "measure":
        return {"bit": instruction.data, "inverted": instruction.invert}
    if instruction.name == "assign" and isinstance(instruction.data, tuple):
        return dict(zip(("bit", "value"), instruction.data, strict=True))
    if instruction.name in ("postselect", "limit"):
        return {"value": instruction.data}
    if instruction.name in QUDIT_GATES:
        return {"power": instruction.data}
    if instruction.name in ("pauli_rotation", "pauli_channel"):
        return {"word": instruction.data}
    if isinstance(instruction.data, NamedOutput):
        return {"label": instruction.data.name, "output": instruction.data.output}
    if isinstance(instruction.data, Constant):
        return {"array": instruction.data.array.view()}
    return {"levels": instruction.data}
