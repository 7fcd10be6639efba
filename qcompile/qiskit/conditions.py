"""Qiskit's classical conditions as disjoint cases, each of which is one `Circuit.when`."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from qiskit.circuit import CASE_DEFAULT, ClassicalRegister, Clbit, IfElseOp
from qiskit.circuit.classical import expr, types

from qcompile._support.errors import InvalidValueError

Levels: TypeAlias = dict[int, int]
"""The values of some classical bits, by their numbers in the outermost circuit."""
_Case: TypeAlias = tuple[Levels, int | None]

MOST_EXPRESSION_BITS = 12
"""An expression is tried on each value of its bits, and a parity needs a case for half of them."""

_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "BIT_AND": operator.and_,
    "BIT_OR": operator.or_,
    "BIT_XOR": operator.xor,
    "LOGIC_AND": operator.and_,
    "LOGIC_OR": operator.or_,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "SHIFT_LEFT": operator.lshift,
    "SHIFT_RIGHT": operator.rshift,
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
}


def cases(
    operation: Any, numbers: Mapping[Clbit, int], known: Callable[[int], int | None]
) -> Iterator[tuple[Levels, Any]]:
    """The block of an `if_else` or a `switch` for each case. `known` gives a bit's value, if it is fixed."""
    subject, blocks, default = _as_switch(operation)
    listed = _bits_of(subject)
    fixed = {bit: level for bit in listed if (level := known(numbers[bit])) is not None}
    free = [bit for bit in dict.fromkeys(listed) if bit not in fixed]
    if isinstance(subject, expr.Expr):
        if len(free) > MOST_EXPRESSION_BITS:
            raise InvalidValueError(
                f"an expression may read at most {MOST_EXPRESSION_BITS} measured bits, not {len(free)}; "
                "a condition of the form (register, value) has no limit"
            )
        table = {
            row: blocks.get(_value(subject, fixed | _levels(free, row)), default)
            for row in range(1 << len(free))
        }
    else:
        table = {}
        for value, block in blocks.items():
            levels = _levels(listed, value)
            if not value >> len(listed) and fixed.items() <= levels.items():
                table[_number(free, levels)] = block
    for condition, chosen in _split([numbers[bit] for bit in free], table, default):
        if chosen is not None:
            yield condition, operation.blocks[chosen]


def _as_switch(operation: Any) -> tuple[Any, dict[int, int], int | None]:
    """What is tested, the number of the block for each of its values, and that for the other values."""
    if isinstance(operation, IfElseOp):
        condition = operation.condition
        subject, value = (condition, 1) if isinstance(condition, expr.Expr) else condition
        return subject, {int(value): 0}, 1 if len(operation.blocks) > 1 else None
    blocks = {
        value: block for block, (values, _) in enumerate(operation.cases_specifier()) for value in values
    }
    default = blocks.pop(CASE_DEFAULT, None)
    return operation.target, {int(value): block for value, block in blocks.items()}, default


def _bits_of(subject: Any) -> list[Clbit]:
    if isinstance(subject, Clbit | ClassicalRegister):
        return [subject] if isinstance(subject, Clbit) else list(subject)
    if not isinstance(subject, expr.Expr):
        raise InvalidValueError("a condition may read bits and registers, but not a classical variable")
    return [bit for variable in expr.iter_vars(subject) for bit in _bits_of(variable.var)]


def _levels(bits: Sequence[Clbit], number: int) -> dict[Clbit, int]:
    return {bit: number >> place & 1 for place, bit in enumerate(bits)}


def _number(bits: Sequence[Clbit], levels: Mapping[Clbit, int]) -> int:
    return sum(levels[bit] << place for place, bit in enumerate(bits))


def _split(bits: Sequence[int], table: Mapping[int, int | None], default: int | None) -> list[_Case]:
    """A decision tree for a table whose keys have `bits[0]` lowest. It skips bits that change nothing."""
    if not table or not bits:
        return [({}, table.get(0, default))]
    halves = [
        _split(bits[1:], {key >> 1: block for key, block in table.items() if key & 1 == level}, default)
        for level in (0, 1)
    ]
    if halves[0] == halves[1]:
        return halves[0]
    return [({bits[0]: level} | rest, block) for level, half in enumerate(halves) for rest, block in half]


def _value(node: Any, levels: Mapping[Clbit, int]) -> int:
    if node.type.kind not in (types.Bool, types.Uint):
        raise InvalidValueError(f"a condition may use Bool and Uint values, but not {node.type}")
    value: int
    match node:
        case expr.Value():
            value = node.value
        case expr.Var():
            value = _number(_bits_of(node.var), levels)
        case expr.Cast():
            value = _value(node.operand, levels)
        case expr.Index():
            value = _value(node.target, levels) >> _value(node.index, levels) & 1
        case expr.Unary() if node.op.name in ("BIT_NOT", "LOGIC_NOT"):
            operand = _value(node.operand, levels)
            value = not operand if node.type.kind is types.Bool else ~operand
        case expr.Binary() if node.op.name in _BINARY:
            value = _BINARY[node.op.name](_value(node.left, levels), _value(node.right, levels))
        case _:
            name = node.op.name if isinstance(node, expr.Unary | expr.Binary) else type(node).__name__
            raise InvalidValueError(f"{name} in a condition is not supported")
    return int(bool(value)) if node.type.kind is types.Bool else value % (1 << int(node.type.width))
