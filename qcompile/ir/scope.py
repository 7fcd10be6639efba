"""The verifier's checks of expressions. They prove that no index leaves its array, in any iteration."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from qcompile.ir.expression import BINARY_OPERATORS, FUNCTIONS, Expression, Scalar, postorder
from qcompile.ir.module import Loop, Module
from qcompile.ir.printer import parameter_text

_ARITIES = {
    "counter": 0,
    **dict.fromkeys(("entry", "lookup", "stop_gradient", *FUNCTIONS), 1),
    **dict.fromkeys(BINARY_OPERATORS, 2),
}


class _Range(NamedTuple):
    """Bounds on a whole-number expression. Any other expression has the bounds of `_UNBOUNDED`."""

    low: float
    high: float


_UNBOUNDED = _Range(-math.inf, math.inf)


class Scope:
    """The parameters and the open loops that an expression may use."""

    def __init__(self, module: Module, fail: Callable[[str], NoReturn]) -> None:
        self.fail = fail
        self.sizes = {name: math.prod(shape) for name, shape in module.parameters}
        self.loops: list[tuple[Loop, list[Expression]]] = []  # each with the nodes whose ranges end with it
        self.ranges: dict[Expression, _Range] = {}
        self.depths: dict[Expression, int] = {}  # how many of the enclosing loops a node needs

    def enter(self, loop: Loop) -> None:
        self.loops.append((loop, []))

    def leave(self) -> None:
        for node in self.loops.pop()[1]:
            del self.ranges[node]

    def check_scalar(self, value: Scalar) -> None:
        if not isinstance(value, Expression):
            if not math.isfinite(value):
                self.fail(f"the constant {value} is not finite")
        elif value not in self.ranges:
            for node in postorder([value], self.ranges):
                depth = self.check_expression(node)
                self.ranges[node], self.depths[node] = self.bound(node), depth
                if depth:
                    self.loops[depth - 1][1].append(node)

    def check_expression(self, node: Expression) -> int:
        """Check a node whose operands have passed, and return how many loops it needs."""
        if _ARITIES.get(node.operator) != len(node.operands):
            self.fail(f"{node.operator!r} is not an operator with {len(node.operands)} operands")
        if node.operator == "counter":
            if not 0 <= node.payload < len(self.loops):
                self.fail(f"the counter i{node.payload} is used outside its loop")
            if self.loops[node.payload][0].given is not None:
                self.fail(f"the counter i{node.payload} is used, but its loop's count is given with the call")
            return int(node.payload) + 1
        depth = -1
        for operand in node.operands:
            if isinstance(operand, Expression):
                depth = max(depth, self.depths[operand])
            else:
                self.check_scalar(operand)
        if depth < 0 and (node.operator, node.operands) != ("entry", (0.0,)):
            self.fail(f"the {node.operator} has only constant operands, which must be folded")
        if node.operator == "divide" and node.operands[1] == 0:
            self.fail("an expression is divided by zero")
        if node.operator == "entry":
            name, offset = node.payload
            if name not in self.sizes:
                self.fail(f"parameter {parameter_text(name)} is not declared")
            self.check_index(node.operands[0], offset, self.sizes[name], name)
        elif node.operator == "lookup":
            self.check_index(node.operands[0], 0, len(node.payload), None)
            if not all(map(math.isfinite, node.payload)):
                self.fail("a table holds a number that is not finite")
        return max(depth, 0)

    def check_index(self, index: Scalar, offset: int, size: int, parameter: str | None) -> None:
        low, high = self.range_of(index)
        if low < -offset or high >= size - offset:
            name = "a table" if parameter is None else parameter_text(parameter)
            if math.isinf(low):
                self.fail(
                    f"an index into {name} must be made of counters and whole numbers, by +, -, * and tables"
                )
            position = offset + int(low if low < -offset else high)
            self.fail(f"an index into {name} may reach position {position}, outside its {size} entries")

    def range_of(self, value: Scalar) -> _Range:
        return self.ranges[value] if isinstance(value, Expression) else _hull([value])

    def bound(self, node: Expression) -> _Range:
        if node.trained:
            return _UNBOUNDED
        match node.operator, [self.range_of(operand) for operand in node.operands]:
            case "counter", _:
                return _hull([0, max(self.loops[node.payload][0].count - 1, 0)])
            case "lookup", [index]:
                return _hull(node.payload[int(index.low) : int(index.high) + 1])
            case "add", [left, right]:
                return _hull([left.low + right.low, left.high + right.high])
            case "subtract", [left, right]:
                return _hull([left.low - right.high, left.high - right.low])
            case "multiply", [left, right]:
                return _hull([x * y for x in left for y in right])
        return _UNBOUNDED


def _hull(values: Sequence[float]) -> _Range:
    """The range of some numbers, if they are whole and small enough for float arithmetic to be exact."""
    if all(abs(value) < 2**53 and value == int(value) for value in values):
        return _Range(min(values), max(values))
    return _UNBOUNDED
