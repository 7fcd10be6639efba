"""Convert Qiskit's classical conditions to disjoint cases, each of which is one `Circuit.when`."""

import operator
from collections.abc import Callable, Hashable, Mapping
from itertools import product
from typing import Any, TypeAlias

from qiskit.circuit import CASE_DEFAULT, ClassicalRegister, Clbit, IfElseOp, Store, WhileLoopOp
from qiskit.circuit.classical import expr, types

from qcompile._support.errors import InvalidValueError
from qcompile.interop.measurements import decision_tree

_MAX_EXPRESSION_BITS = 12
"""An expression is evaluated for every outcome of its bits, and a parity needs a case for half of those."""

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

Case: TypeAlias = dict[Hashable, int]
"""The values of some slots. A slot is a clbit's number in the outermost circuit, or a bit of a variable."""
_Known: TypeAlias = Callable[[Hashable], int | None]
"""Gives a slot's value if that is certain."""


def cases(operation: Any, number_of: Mapping[Any, int], known_value: _Known) -> list[tuple[Case, int | None]]:
    """The cases of an `if_else`, a `switch` or a `while_loop`, each with the block that runs, if one does."""
    subject, block_of_value, default_block = _as_switch(operation)
    known, unknown = _split(subject, number_of, known_value)
    block_of_outcome: dict[tuple[int, ...], int | None] = {}
    if isinstance(subject, expr.Expr):
        for outcome, result in _results(subject, known, unknown).items():
            block_of_outcome[outcome] = block_of_value.get(result, default_block)
    else:  # a register may be wide, so only the values that the operation names are listed
        clbits = bits_of(subject)
        for number, block in block_of_value.items():
            digits = {bit: number >> place & 1 for place, bit in enumerate(clbits)}
            if 0 <= number < 2 ** len(clbits) and known.items() <= digits.items():
                block_of_outcome[tuple(digits[bit] for bit in unknown)] = block
    return _tree([number_of.get(bit, bit) for bit in unknown], block_of_outcome, default_block)


def stored_bits(store: Store) -> list[Any]:
    """What a store writes, lowest first."""
    target = store.lvalue
    if not isinstance(target, expr.Index):
        return bits_of(target)
    bits = bits_of(target.target)
    if bits_of(target.index) or (place := _evaluate(target.index, {})) >= len(bits):
        raise InvalidValueError("the index that a store writes to must be a constant within the register")
    return [bits[place]]


def stored_values(
    store: Store, number_of: Mapping[Any, int], known_value: _Known
) -> dict[Hashable, list[tuple[Case, int]]]:
    """For each slot that a store writes, its new value in each case."""
    known, unknown = _split(store.rvalue, number_of, known_value)
    results, slots = _results(store.rvalue, known, unknown), [number_of.get(bit, bit) for bit in unknown]
    return {
        number_of.get(bit, bit): _tree(slots, {key: value >> place & 1 for key, value in results.items()}, 0)
        for place, bit in enumerate(stored_bits(store))
    }


def _split(
    subject: Any, number_of: Mapping[Any, int], known_value: _Known
) -> tuple[dict[Any, int], list[Any]]:
    """The bits that something reads: those whose value is certain, and the others."""
    values = {bit: known_value(number_of.get(bit, bit)) for bit in bits_of(subject)}
    known = {bit: value for bit, value in values.items() if value is not None}
    return known, [bit for bit in values if bit not in known]


def _results(node: expr.Expr, known: dict[Any, int], unknown: list[Any]) -> dict[tuple[int, ...], int]:
    if len(unknown) > _MAX_EXPRESSION_BITS:
        raise InvalidValueError(
            f"an expression may read at most {_MAX_EXPRESSION_BITS} measured bits, not {len(unknown)}; "
            "a condition of the form (register, value) has no limit"
        )
    return {
        outcome: _evaluate(node, known | dict(zip(unknown, outcome, strict=True)))
        for outcome in product((0, 1), repeat=len(unknown))
    }


def _tree(
    slots: list[Hashable], table: Mapping[tuple[int, ...], Any], default: Any
) -> list[tuple[Case, Any]]:
    tree = decision_tree([(position, 2) for position in range(len(slots))], table, default)
    return [({slots[position]: value for position, value in case.items()}, choice) for case, choice in tree]


def _as_switch(operation: Any) -> tuple[Any, dict[int, int], int | None]:
    """What an operation tests, the index of the block for each value, and that of the default block."""
    if isinstance(operation, IfElseOp | WhileLoopOp):
        condition = operation.condition
        subject, value = (condition, True) if isinstance(condition, expr.Expr) else condition
        else_block = 1 if len(operation.blocks) > 1 else None
        return subject, {int(value): 0}, else_block
    block_of_value = {
        value: block for block, (values, _) in enumerate(operation.cases_specifier()) for value in values
    }
    default_block = block_of_value.pop(CASE_DEFAULT, None)
    return operation.target, {int(value): block for value, block in block_of_value.items()}, default_block


def bits_of(subject: Any) -> list[Any]:
    """The clbits that something reads, lowest first. A variable's bits are pairs of it and a place."""
    if isinstance(subject, Clbit):
        return [subject]
    if isinstance(subject, ClassicalRegister):
        return list(subject)
    if isinstance(subject, expr.Var) and subject.standalone:
        width = subject.type.width if subject.type.kind is types.Uint else 1
        return [(subject, place) for place in range(width)]
    variables = expr.iter_vars(subject)
    return [bit for each in variables for bit in bits_of(each if each.standalone else each.var)]


def _evaluate(node: Any, bits: Mapping[Any, int]) -> int:
    if node.type.kind not in (types.Bool, types.Uint):
        raise InvalidValueError(f"a condition may use Bool and Uint values, but not {node.type}")
    value: int
    match node:
        case expr.Value():
            value = node.value
        case expr.Var():
            value = sum(bits[bit] << place for place, bit in enumerate(bits_of(node)))
        case expr.Cast():
            value = _evaluate(node.operand, bits)
        case expr.Index():
            value = _evaluate(node.target, bits) >> _evaluate(node.index, bits) & 1
        case expr.Unary() if node.op.name in ("BIT_NOT", "LOGIC_NOT"):
            operand = _evaluate(node.operand, bits)
            value = not operand if node.type.kind is types.Bool else ~operand
        case expr.Binary() if node.op.name in _BINARY:
            value = _BINARY[node.op.name](_evaluate(node.left, bits), _evaluate(node.right, bits))
        case _:
            name = node.op.name if isinstance(node, expr.Unary | expr.Binary) else type(node).__name__
            raise InvalidValueError(f"{name} in a condition is not supported")
    return int(bool(value)) if node.type.kind is types.Bool else value % (1 << int(node.type.width))
