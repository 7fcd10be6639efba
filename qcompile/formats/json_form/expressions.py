"""The parameters, and the table of expressions. A node is written once, however many others use it."""

import math
import re
from collections.abc import Iterable
from typing import Any, NoReturn

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_name, check_real, show
from qcompile.formats.json_form.document import Field, unless_empty
from qcompile.formats.limits import MAX_AXES, MAX_RECHECKS
from qcompile.frontend.circuits.recording import MAX_DEPTH
from qcompile.frontend.symbolic.scopes import Declaration, Declarations
from qcompile.frontend.symbolic.sources import MAX_ENTRIES, checked_apply
from qcompile.ir.expression import (
    BINARY_OPERATORS,
    FUNCTIONS,
    Expression,
    Scalar,
    counter,
    entry,
    lookup,
    postorder,
)
from qcompile.ir.module import Loop, Module
from qcompile.ir.scope import Scope

_REFERENCE = re.compile("#(0|[1-9][0-9]{0,9})")
_ARITIES = dict.fromkeys(FUNCTIONS, 1) | dict.fromkeys(BINARY_OPERATORS, 2)
_DTYPES: dict[str, type] = {"float": float, "complex": complex, "int": int}


def write_parameters(parameters: Declarations) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for name, (shape, dtype) in parameters.items():
        rows.append({"name": name, "shape": shape})
        if dtype is not float:
            rows[-1]["dtype"] = dtype.__name__
    return rows


def fit_version_1(parameters: Declarations, expressions: "ExpressionWriter") -> bool:
    has_tanh = any(row["operator"] == "tanh" for row in expressions.rows)
    return not has_tanh and all(declared.dtype is float for declared in parameters.values())


def read_parameters(fields: Iterable[Field]) -> dict[str, Declaration]:
    """Apply the checks of `Circuit.parameter`. Calling it would allocate an array of each shape."""
    parameters: dict[str, Declaration] = {}
    for field in fields:
        record = field.record(("name", "shape"), ("dtype",))
        with record["name"].locating_errors():
            name = check_name("parameter", record["name"].text())
        if name in parameters:
            raise record["name"].error(f"parameter {show(name)} is already declared")
        shape = record["shape"].integers(most=MAX_AXES)
        if any(length < 0 for length in shape):
            raise record["shape"].error("lengths must not be negative")
        if math.prod(max(length, 1) for length in shape) > MAX_ENTRIES:
            raise record["shape"].error(f"the array is over the limit of {MAX_ENTRIES:,} entries")
        dtype = record["dtype"].text() if "dtype" in record else "float"
        if dtype not in _DTYPES:
            raise record["dtype"].unexpected(f"one of {', '.join(_DTYPES)}")
        parameters[name] = Declaration(shape, _DTYPES[dtype])
    return parameters


class ExpressionWriter:
    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self._references: dict[Expression, str] = {}

    def scalar(self, value: Scalar) -> float | str:
        """A number as itself, and an expression as a reference to its row."""
        if not isinstance(value, Expression):
            return float(value)
        if value not in self._references:
            for node in postorder([value], self._references):
                self._references[node] = f"#{len(self.rows)}"
                self.rows.append({"operator": node.operator} | self._details(node))
        return self._references[value]

    def _details(self, node: Expression) -> dict[str, Any]:
        operands = [self.scalar(operand) for operand in node.operands]
        match node.operator:
            case "counter":
                return {"loop": node.payload}
            case "lookup":
                return {"table": node.payload, "index": operands[0]}
            case "entry":
                name, offset = node.payload
                return {"parameter": name, "offset": offset} | unless_empty(shift=operands[0])
        return {"operands": operands}


class ExpressionReader:
    def __init__(self, rows: Iterable[Field], parameters: Declarations) -> None:
        self._shapes = {name: declared.real_shape for name, declared in parameters.items()}
        self._nodes: list[Scalar] = []
        for row in rows:
            with row.locating_errors():
                self._nodes.append(self._node(row))
        self._indices = _IndexCheck(self._shapes)

    def scalar(self, field: Field, counts: tuple[int, ...] = ()) -> Scalar:
        """A number or a reference, to be used inside loops of these counts."""
        value = self._operand(field)
        if isinstance(value, Expression):
            with field.locating_errors():
                self._indices.check(value, counts)
        return value

    def _node(self, row: Field) -> Scalar:
        name = row.member("operator")
        operator = name.text()
        if operator == "counter":
            return counter(row.record(("operator", "loop"))["loop"].index(MAX_DEPTH, "loops that may nest"))
        if operator == "lookup":
            record = row.record(("operator", "table", "index"))
            return lookup(tuple(record["table"].numbers()), self._index(record["index"]))
        if operator == "entry":
            return self._entry(row.record(("operator", "parameter", "offset"), ("shift",)))
        if operator not in _ARITIES:
            raise name.unexpected(f"one of entry, counter, lookup, {', '.join(_ARITIES)}")
        operands = row.record(("operator", "operands"))["operands"].items(exactly=_ARITIES[operator])
        return checked_apply(operator, *map(self._operand, operands))

    def _entry(self, record: dict[str, Field]) -> Expression:
        name = record["parameter"].text()
        if name not in self._shapes:
            raise record["parameter"].error(f"parameter {show(name)} is not declared")
        offset = record["offset"].index(math.prod(self._shapes[name]), "the parameter's entries")
        return entry(name, offset, self._index(record["shift"]) if "shift" in record else 0.0)

    def _index(self, field: Field) -> Expression:
        index = self._operand(field)
        if not isinstance(index, Expression):
            raise field.unexpected("a reference to an expression of loop counters")
        return index

    def _operand(self, field: Field) -> Scalar:
        if not isinstance(field.value, str):
            with field.locating_errors():
                return check_real("expression", "a number", field.number())
        reference = _REFERENCE.fullmatch(field.value)
        if reference is None:
            raise field.unexpected('a number, or a reference to an expression such as "#0"')
        if int(reference[1]) >= len(self._nodes):
            raise field.error(f"{field.value} is not among the {len(self._nodes)} expressions before it")
        return self._nodes[int(reference[1])]


class _IndexCheck(Scope):
    """The IR's proof that each index stays inside its array in every iteration, as native code assumes."""

    def __init__(self, shapes: dict[str, tuple[int, ...]]) -> None:
        super().__init__(Module((2,), tuple(shapes.items())), _refuse)
        self._counts: tuple[int, ...] = ()
        self._rechecks = 0

    def check(self, value: Expression, counts: tuple[int, ...]) -> None:
        # What was proved in the outer loops that have the same counts as before still holds.
        while self._counts != counts[: len(self._counts)]:
            self._counts = self._counts[:-1]
            self.leave()
        for depth in range(len(self._counts), len(counts)):
            self.enter(Loop(depth, counts[depth], ()))
        self._counts = counts
        self.check_scalar(value)

    def check_expression(self, node: Expression) -> int:
        if node in self.depths:
            self._rechecks += 1
            if node.operator == "lookup":
                self._rechecks += len(node.payload) // 16  # An entry of a table costs far less than a node.
            if self._rechecks > MAX_RECHECKS:
                self.fail(f"loops of different counts share over {MAX_RECHECKS:,} expressions, the limit")
        return super().check_expression(node)


def _refuse(reason: str) -> NoReturn:
    raise InvalidValueError(reason)
