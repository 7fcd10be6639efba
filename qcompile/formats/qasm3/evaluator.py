"""Evaluate expressions, types and operands, and store values in variables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from openqasm3 import ast

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_BITS, MAX_INTEGER_BITS, MAX_NESTING, MAX_QUBITS
from qcompile.formats.qasm3 import bit_patterns, durations, operators, values
from qcompile.formats.qasm3.budget import Budget
from qcompile.formats.qasm3.codes import compacted
from qcompile.formats.qasm3.outcomes import (
    Branch,
    combine,
    is_truth,
    negation,
    outcome_of,
    restricted,
    size_of,
)
from qcompile.formats.qasm3.scope import BitOf, Cell, Journal, Qubits, Scope, Variable, flattened, nested
from qcompile.formats.qasm3.tape import Tape
from qcompile.formats.qasm3.values import BIT, CONSTANTS, FLOAT, BitString, Type, describe
from qcompile.formats.source import quote

_KINDS = {
    ast.BoolType: "bool",
    ast.BitType: "bit",
    ast.IntType: "int",
    ast.UintType: "uint",
    ast.FloatType: "float",
    ast.AngleType: "angle",
    ast.ComplexType: "complex",
    ast.DurationType: "duration",
    ast.StretchType: "duration",
}
_UNSUPPORTED = {
    "ExternDeclaration": "'extern' is not supported: there is no outside function to call",
    "QuantumCallExpression": "calibrated measurements are not supported; call a subroutine as name(...)",
    "QuantumNop": "'nop' is not supported",
}


def unsupported(node: Any) -> InvalidValueError:
    name = type(node).__name__
    return InvalidValueError(_UNSUPPORTED.get(name, f"{name} is not supported here"))


class Evaluator(ABC):
    def __init__(self) -> None:
        self.budget = Budget()
        self.tape = Tape(self.budget)
        self.scope = self.globals = Scope()
        self.journal = Journal()
        self.changes = 0
        """The assignments, measurements and other events that make a loop's iterations differ."""

    @abstractmethod
    def call(self, node: Any) -> Any: ...

    @abstractmethod
    def measure(self, node: Any, target: Variable | None) -> Any: ...

    @abstractmethod
    def physical_qubit(self, wire: int) -> Qubits: ...

    def evaluate(self, node: Any, as_real: bool = False) -> Any:
        """A classical value, or the `Variable` of an array. `as_real` says that a real number is wanted."""
        match node:
            case ast.IntegerLiteral() | ast.FloatLiteral() | ast.BooleanLiteral():
                value = values.checked(node.value)
            case ast.BitstringLiteral():
                value = values.convert(values.checked(node.value), Type("bit", node.width))
            case ast.DurationLiteral():
                value = durations.of_literal(values.checked(node.value), node.unit.name)
            case ast.DurationOf():
                value = durations.UNKNOWN
            case ast.ImaginaryLiteral():
                value = complex(0, values.checked(node.value))
            case ast.Identifier() | ast.IndexExpression() | ast.IndexedIdentifier() | ast.Concatenation():
                value = self.value_in(self.locate(node))
            case ast.UnaryExpression():
                value = operators.unary(node.op.name, self.evaluate(node.expression, as_real))
            case ast.BinaryExpression(op=op) if op.name in ("&&", "||"):
                value = self._logical(node)
            case ast.BinaryExpression():
                left, right = self.evaluate(node.lhs, as_real), self.evaluate(node.rhs, as_real)
                value = self.operate(node.op.name, left, right, as_real)
            case ast.Cast():
                value = self.converted(node.argument, self.scalar_type(node.type))
            case ast.FunctionCall():
                value = self.call(node)
                if value is None:
                    raise InvalidValueError(f"{quote(node.name.name)} returns no value")
            case ast.QuantumMeasurement():
                value = self.measure(node, None)
            case ast.SizeOf():
                shape = self.variable(node.target).shape
                axis = 0 if node.index is None else self.integer(node.index, "an axis")
                value = shape[_position(axis, len(shape), "the axes")]
            case _:
                raise unsupported(node)
        self.budget.count_steps(
            sum(map(size_of, value.bits)) if isinstance(value, BitString) else size_of(value)
        )
        return value

    def operate(self, symbol: str, left: Any, right: Any, as_real: bool) -> Any:
        """Apply a binary operator. Where a real number is wanted, refuse integer results that surprise."""
        if as_real and isinstance(left, int) and isinstance(right, int):
            # In OpenQASM 2, and in some readers of 3, these are a true division and a power.
            text = f"{describe(left)} {symbol} {describe(right)}"
            if symbol == "/" and right and left % right:
                raise InvalidValueError(
                    f"{text} divides integers, which drops the remainder; write {describe(left)}.0 / "
                    f"{describe(right)} or float(...) for the fraction, or int({text}) to drop it"
                )
            if symbol == "^" and not isinstance(left, bool):
                raise InvalidValueError(f"{text} is an exclusive or; write '**' for a power, or int({text})")
            if symbol == "-" and left < right and operators.binary(symbol, left, right) > 0:
                raise InvalidValueError(
                    f"{text} subtracts unsigned integers, which wraps around; convert them with float(...) "
                    "for the negative number, or store the difference in a uint"
                )
        return operators.binary(symbol, left, right)

    def _logical(self, node: Any) -> Any:
        left = values.truth(self.evaluate(node.lhs))
        is_and = node.op.name == "&&"
        # The right side may call a subroutine, whose gates run only if the left side leaves the answer open.
        with self.tape.when(left if is_and else negation(left)) as is_reachable:
            if not is_reachable:
                return left
            right = values.truth(self.evaluate(node.rhs))
        return operators.binary("&" if is_and else "|", left, right)

    def converted(self, node: Any, target: Type) -> Any:
        return values.convert(self.evaluate(node, target.is_real), target)

    def integer(self, node: Any, role: str) -> int:
        return values.integer(self.evaluate(node), role)

    def size(self, node: Any, role: str, limit: int) -> int:
        size = self.integer(node, role)
        if not 1 <= size <= limit:
            raise InvalidValueError(f"{role} must be 1 to {limit:,}, not {describe(size)}")
        return size

    def register_size(self, node: Any) -> int:
        """The number of qubits in a declaration, whose size is None for a single qubit."""
        return 1 if node is None else self.size(node, "a register's size", MAX_QUBITS)

    def scalar_type(self, node: Any) -> Type:
        kind = _KINDS.get(type(node))
        if kind is None:
            raise unsupported(node)
        if getattr(node, "size", None) is None:
            return Type(kind)
        limit = MAX_BITS if kind == "bit" else MAX_INTEGER_BITS
        return Type(kind, self.size(node.size, f"the size of {kind}", limit))

    def new_variable(self, node: Any) -> Variable:
        """A variable of a declared type, with each cell at 0."""
        is_array = isinstance(node, ast.ArrayType)
        cell_type = self.scalar_type(node.base_type if is_array else node)
        shape = [self.size(length, "a length", MAX_BITS) for length in node.dimensions] if is_array else []
        if cell_type.kind == "bit" and cell_type.width:
            shape.append(cell_type.width)
            cell_type = BIT
        size = math.prod(shape)
        if len(shape) > MAX_NESTING or size > MAX_BITS:
            raise InvalidValueError(f"an array is limited to {MAX_BITS:,} entries and {MAX_NESTING} axes")
        if shape:
            self.scope.array_entries += size
        if self.scope.array_entries > MAX_BITS:
            raise InvalidValueError(f"this passes the limit of {MAX_BITS:,} entries in all arrays together")
        self.budget.count_steps(size * max(len(shape), 1))
        if cell_type.kind == "duration":
            zero = durations.UNKNOWN if isinstance(node, ast.StretchType) else durations.Duration()
        else:
            zero = values.convert(0, cell_type)
        return Variable(cell_type, nested([Cell(zero, self.tape.condition) for _ in range(size)], shape))

    def locate(self, node: Any) -> Variable | Qubits:
        """What a name, a part of one or a concatenation refers to."""
        match node:
            case ast.Identifier(name=name):
                if name.startswith("$"):  # A very long number is not converted, but refused as too large.
                    return self.physical_qubit(int(name[1:]) if len(name) < 20 else MAX_QUBITS)
                found = self.scope.find(name)
                if isinstance(found, Variable):
                    found.used = True
                elif found is None and name not in CONSTANTS:
                    raise InvalidValueError(f"{quote(name)} is not declared")
                return found or Variable(FLOAT, Cell(CONSTANTS[name]), constant=True)
            case ast.IndexExpression():
                return self._part(self.locate(node.collection), node.index, _name_of(node.collection))
            case ast.IndexedIdentifier():
                place = self.locate(node.name)
                for index in node.indices:
                    place = self._part(place, index, _name_of(node.name))
                return place
            case ast.Concatenation():
                return self._joined(self.locate(node.lhs), self.locate(node.rhs))
        value = self.evaluate(node)
        return value if isinstance(value, Variable) else _temporary(value)

    def _joined(self, left: Variable | Qubits, right: Variable | Qubits) -> Variable | Qubits:
        if isinstance(left, Qubits) and isinstance(right, Qubits):
            wires = [*flattened(left.wires), *flattened(right.wires)]
            self._check_no_overlap(wires)
            return Qubits(wires)
        if isinstance(left, Qubits) or isinstance(right, Qubits) or left.type != right.type:
            raise InvalidValueError("'++' joins two registers or arrays of one type")
        if left.shape[1:] != right.shape[1:]:
            raise InvalidValueError(f"'++' cannot join the shapes {left.shape} and {right.shape}")
        parts = [item for side in (left, right) for item in (side.cells if side.shape else [side.cells])]
        self._check_no_overlap(list(flattened(parts)))
        return Variable(left.type, parts, left.constant or right.constant)

    def _check_no_overlap(self, items: list[Any]) -> None:
        self.budget.count_steps(len(items))
        if len(set(items)) < len(items):
            raise InvalidValueError("'++' cannot join parts that overlap")

    def _part(self, whole: Variable | Qubits, index: Any, name: str) -> Variable | Qubits:
        selectors = index if isinstance(index, list) else [index]
        if isinstance(whole, Qubits):
            return Qubits(self._pick(whole.wires, selectors, name))
        if not whole.shape and whole.type.kind in ("int", "uint", "angle"):
            width = bit_patterns.width_of(whole.cells.value, whole.type)
            self.budget.count_steps(width)
            whole = Variable(BIT, [BitOf(whole.cells, whole.type, k) for k in range(width)], whole.constant)
        return Variable(whole.type, self._pick(whole.cells, selectors, name), whole.constant)

    def _pick(self, items: Any, selectors: Sequence[Any], name: str) -> Any:
        """Index nested lists with one selector for each axis: an index, a set or a range."""
        if not selectors:
            return items
        if not isinstance(items, list):
            raise InvalidValueError(f"{name} is given more indices than it has")
        first, *rest = selectors
        positions: Sequence[int]
        if isinstance(first, ast.DiscreteSet):
            positions = [_position(self.integer(each, "an index"), len(items), name) for each in first.values]
        elif isinstance(first, ast.RangeDefinition):
            start, step, end = self._bounds(first)
            default_start, default_end = (0, -1) if step > 0 else (-1, 0)
            start = _position(default_start if start is None else start, len(items), name)
            end = default_end if end is None else end
            positions = _inclusive_range(start, step, end + len(items) if end < 0 else end)
            if positions and not 0 <= positions[-1] < len(items):  # The end itself need not be reached.
                _position(end, len(items), name)
        else:
            return self._pick(items[_position(self.integer(first, "an index"), len(items), name)], rest, name)
        if not positions:
            raise InvalidValueError(
                f"this slice of {name} is empty; a range is [first:last] or [first:step:last]"
            )
        self.budget.count_steps(len(positions))
        return [self._pick(items[position], rest, name) for position in positions]

    def _bounds(self, node: Any) -> tuple[int | None, int, int | None]:
        start, step, end = (
            None if part is None else self.integer(part, "each part of a range")
            for part in (node.start, node.step, node.end)
        )
        if step == 0:
            raise InvalidValueError("the step of a range cannot be 0; a range is [first:step:last]")
        return start, step or 1, end

    def loop_items(self, node: Any) -> Sequence[Any]:
        """The values that a `for` loop takes."""
        if isinstance(node, ast.DiscreteSet):
            return [self.evaluate(item) for item in node.values]
        if not isinstance(node, ast.RangeDefinition):
            whole = self.variable(node)
            if not whole.shape:
                raise InvalidValueError("a 'for' loop needs a range, a set, an array or a register of bits")
            return [self.value_in(Variable(whole.type, row)) for row in whole.cells]
        start, step, end = self._bounds(node)
        if start is None or end is None:
            raise InvalidValueError("the range of a 'for' loop needs both of its ends")
        self.budget.check_room_for((end - start) // step + 1)
        return _inclusive_range(start, step, end)

    def qubits(self, node: Any) -> int | list[int]:
        if (wire := self._numbered_qubit(node)) is not None:
            return wire
        place = self.locate(node)
        if not isinstance(place, Qubits):
            raise InvalidValueError(f"{_name_of(node)} is not a qubit or a register of qubits")
        return place.wires

    def _numbered_qubit(self, node: Any) -> int | None:
        """A shortcut for the most common operand, such as `q[3]`. Another or a wrong one gives None."""
        if not isinstance(node, ast.IndexedIdentifier) or len(node.indices) != 1:
            return None
        index = node.indices[0]
        if not isinstance(index, list) or len(index) != 1 or not isinstance(index[0], ast.IntegerLiteral):
            return None
        found = self.scope.find(node.name.name)
        position: int = index[0].value
        if not isinstance(found, Qubits) or isinstance(found.wires, int) or position >= len(found.wires):
            return None
        self.budget.count_steps(1)
        return found.wires[position]

    def variable(self, node: Any) -> Variable:
        place = self.locate(node)
        if not isinstance(place, Variable):
            raise InvalidValueError(f"{_name_of(node)} is {place}, not a classical variable")
        return place

    def writable(self, node: Any) -> Variable:
        place = self.variable(node)
        if place.constant:
            raise InvalidValueError(f"cannot assign to {_name_of(node)}: constants and inputs are read-only")
        self.changes += 1
        return place

    def value_in(self, place: Variable | Qubits) -> Any:
        if isinstance(place, Qubits):
            raise InvalidValueError(f"expected a classical value, not {place}")
        if isinstance(place.cells, Cell):
            value = place.cells.value
            if isinstance(value, Branch) and not is_truth(value):  # A counter is known until its loop ends.
                return restricted(value, self.tape.condition)
            return value
        if place.type == BIT and len(place.shape) == 1:
            return BitString(tuple(cell.value for cell in place.cells))
        return place

    def fill(self, place: Variable, node: Any) -> None:
        """Give a variable the value of an initializer, or of the right side of `=`."""
        if isinstance(node, ast.QuantumMeasurement):
            self.measure(node, place)
        elif not isinstance(node, ast.ArrayLiteral):
            self.store(place, self.evaluate(node, place.type.is_real))
        elif place.shape[:1] != (len(node.values),):
            raise InvalidValueError(f"a list of {len(node.values)} cannot fill the shape {place.shape}")
        else:
            for row, item in zip(place.cells, node.values, strict=True):
                self.fill(Variable(place.type, row), item)

    def store(self, place: Variable, value: Any) -> None:
        shape = place.shape
        if isinstance(value, Variable) and value.shape == shape:
            new = [values.convert(cell.value, place.type) for cell in flattened(value.cells)]
        elif not shape:
            new = [values.convert(value, place.type)]
        elif place.type == BIT and len(shape) == 1:
            new = values.convert(value, Type("bit", shape[0])).bits
        else:
            raise InvalidValueError(f"{place} cannot hold {describe(value)}")
        self.budget.count_steps(len(new))
        for cell, item in zip(flattened(place.cells), new, strict=True):
            self.store_cell(cell, item)

    def store_cell(self, cell: Cell, value: Any) -> None:
        """In a run that skips the current statement, the cell keeps its old value."""
        condition, outcome = self.tape.condition, outcome_of(value)
        is_measured = isinstance(value, Branch)
        # A skipped measurement gives 0, so its outcome can simply replace a 0.
        replaces_zero = cell.value is False and outcome is not None and outcome.condition == condition
        if condition is not True and cell.condition != condition and not replaces_zero:
            new, old = values.number(value), values.number(cell.value)
            value = combine(lambda runs, new, old: new if runs else old, condition, new, old)
            self.budget.count_steps(size_of(value))
        # A counter or the flag of a jump keeps its cases, by which later conditions make it a constant again.
        self.journal.write(cell, compacted(self.tape, value) if is_measured else value)


def _inclusive_range(start: int, step: int, end: int) -> range:
    return range(start, end + (1 if step > 0 else -1), step)


def _position(index: int, length: int, name: str) -> int:
    if not -length <= index < length:
        raise InvalidValueError(f"index {describe(index)} is outside {name}, of size {length}")
    return index % length


def _temporary(value: Any) -> Variable:
    """A read-only variable that holds a value, so that the value can be indexed."""
    if isinstance(value, BitString):
        return Variable(BIT, [Cell(bit) for bit in value.bits], constant=True)
    return Variable(bit_patterns.type_of(value), Cell(value), constant=True)


def _name_of(node: Any) -> str:
    """How a message calls an expression: by its name without any indices, if it has one."""
    while isinstance(node, ast.IndexExpression | ast.IndexedIdentifier):
        node = node.collection if isinstance(node, ast.IndexExpression) else node.name
    return quote(node.name) if isinstance(node, ast.Identifier) else "this value"
