"""Convert Qiskit's classical conditions to disjoint cases, each of which is one `Circuit.when`."""

import operator
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

from qiskit.circuit import CASE_DEFAULT, ClassicalRegister, Clbit, IfElseOp, QuantumCircuit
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


def cases(
    operation: Any, number_of: Mapping[Clbit, int], known_value: Callable[[int], int | None]
) -> list[tuple[dict[int, int], QuantumCircuit]]:
    """The cases of an `if_else` or a `switch`: the values of some bits, and the block that then runs.

    Bits go by their numbers in the outermost circuit. `known_value` gives a bit's value if that is certain.
    """
    subject, block_of_value, default_block = _as_switch(operation)
    clbits = _clbits_of(subject)
    known = {bit: value for bit in clbits if (value := known_value(number_of[bit])) is not None}
    unknown = [bit for bit in dict.fromkeys(clbits) if bit not in known]
    block_of_outcome: dict[tuple[int, ...], int | None] = {}
    if isinstance(subject, expr.Expr):
        if len(unknown) > _MAX_EXPRESSION_BITS:
            raise InvalidValueError(
                f"an expression may read at most {_MAX_EXPRESSION_BITS} measured bits, not {len(unknown)}; "
                "a condition of the form (register, value) has no limit"
            )
        for outcome in product((0, 1), repeat=len(unknown)):
            result = _evaluate(subject, known | dict(zip(unknown, outcome, strict=True)))
            block_of_outcome[outcome] = block_of_value.get(result, default_block)
    else:  # a register may be wide, so only the values that the operation names are listed
        for number, block in block_of_value.items():
            digits = {bit: number >> place & 1 for place, bit in enumerate(clbits)}
            if 0 <= number < 2 ** len(clbits) and known.items() <= digits.items():
                block_of_outcome[tuple(digits[bit] for bit in unknown)] = block
    tree = decision_tree([(number_of[bit], 2) for bit in unknown], block_of_outcome, default_block)
    return [(case, operation.blocks[chosen]) for case, chosen in tree if chosen is not None]


def _as_switch(operation: Any) -> tuple[Any, dict[int, int], int | None]:
    """What an operation tests, the index of the block for each value, and that of the default block."""
    if isinstance(operation, IfElseOp):
        condition = operation.condition
        subject, value = (condition, True) if isinstance(condition, expr.Expr) else condition
        else_block = 1 if len(operation.blocks) > 1 else None
        return subject, {int(value): 0}, else_block
    block_of_value = {
        value: block for block, (values, _) in enumerate(operation.cases_specifier()) for value in values
    }
    default_block = block_of_value.pop(CASE_DEFAULT, None)
    return operation.target, {int(value): block for value, block in block_of_value.items()}, default_block


def _clbits_of(subject: Any) -> list[Clbit]:
    if isinstance(subject, Clbit):
        return [subject]
    if isinstance(subject, ClassicalRegister):
        return list(subject)
    if not isinstance(subject, expr.Expr):
        raise InvalidValueError("a condition may read bits and registers, but not a classical variable")
    return [bit for variable in expr.iter_vars(subject) for bit in _clbits_of(variable.var)]


def _evaluate(node: Any, bits: Mapping[Clbit, int]) -> int:
    if node.type.kind not in (types.Bool, types.Uint):
        raise InvalidValueError(f"a condition may use Bool and Uint values, but not {node.type}")
    value: int
    match node:
        case expr.Value():
            value = node.value
        case expr.Var():
            value = sum(bits[bit] << place for place, bit in enumerate(_clbits_of(node.var)))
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
