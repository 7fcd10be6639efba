"""Real scalar expressions of parameter entries and loop counters.

A constant is a plain `float`. Other nodes are interned, so equal expressions are the same object and
comparing or hashing one costs nothing. Nothing here recurses: a sum of a million angles is a chain a
million deep.
"""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, TypeAlias
from weakref import ref

import numpy as np

from qcompile._support.errors import InvalidValueError, NotFiniteError
from qcompile.ir.functions import NUMBERS, is_undefined

FUNCTIONS = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "sqrt", "tanh")
BINARY_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "power": "**"}


def _arithmetic(operator: str) -> tuple[Callable[..., Scalar], Callable[..., Scalar]]:
    """The methods of `Expression` for a binary operator: the plain one and the reflected one."""

    def plain(left: Any, right: Any) -> Any:
        if isinstance(left, Real | Expression) and isinstance(right, Real | Expression):
            return apply(operator, left, right)  # type: ignore[arg-type]
        return NotImplemented

    return plain, lambda right, left: plain(left, right)


class _Reference(ref["Expression"]):
    """An entry of the table of nodes. With a `WeakValueDictionary`, a new node would cost twice as much."""

    __slots__ = ("key",)
    key: tuple[Any, ...]
    table: ClassVar[dict[tuple[Any, ...], _Reference]] = {}

    def forget(self) -> None:
        """Leave the table once the node has gone, unless an equal node has taken the place already."""
        if self.table.get(self.key) is self:
            self.table.pop(self.key, None)


class Expression:
    """One node. Build it with the functions of this module, which also fold constants.

    | operator          | operands      | payload        | value                           |
    |-------------------|---------------|----------------|---------------------------------|
    | `entry`           | shift         | (name, offset) | `name.flat[offset + shift]`     |
    | `lookup`          | index         | floats         | `payload[index]`                |
    | `counter`         |               | loop number    | that loop's iteration, from 0   |
    | `stop_gradient`   | an entry      |                | that entry, as untrained data   |
    | a NumPy ufunc name| its arguments |                | see FUNCTIONS, BINARY_OPERATORS |
    """

    __slots__ = ("__weakref__", "operands", "operator", "payload", "trained")

    operator: str
    operands: tuple[Scalar, ...]
    payload: Any
    trained: bool
    """Whether the value has a gradient by a parameter."""

    def __new__(cls, operator: str, operands: tuple[Scalar, ...] = (), payload: Any = None) -> Expression:
        key = (operator, operands, payload)
        reference = _Reference.table.get(key)
        node = None if reference is None else reference()
        if node is None:
            node = object.__new__(cls)
            node.operator, node.operands, node.payload = key
            node.trained = operator == "entry" or (
                operator != "stop_gradient" and any(map(is_trained, operands))
            )
            reference = _Reference.table[key] = _Reference(node, _Reference.forget)
            reference.key = key
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        numbers = {node: number for number, node in enumerate(postorder([self]))}
        rows = [
            (
                node.operator,
                [numbers[x] if isinstance(x, Expression) else x for x in node.operands],
                node.payload,
            )
            for node in numbers
        ]
        return _from_rows, (rows,)

    def __repr__(self) -> str:
        return f"<{self.operator} expression>"

    # A user's pass computes with an angle in the same way whether it is a number or an expression.
    __add__, __radd__ = _arithmetic("add")
    __sub__, __rsub__ = _arithmetic("subtract")
    __mul__, __rmul__ = _arithmetic("multiply")
    __truediv__, __rtruediv__ = _arithmetic("divide")

    def __neg__(self) -> Scalar:
        return scale(-1.0, self)


Scalar: TypeAlias = float | Expression


def _from_rows(rows: list[tuple[str, list[int | float], Any]]) -> Expression:
    nodes: list[Expression] = []
    for operator, operands, payload in rows:
        nodes.append(
            Expression(operator, tuple(nodes[x] if type(x) is int else x for x in operands), payload)
        )
    return nodes[-1]


Packed: TypeAlias = tuple[bytes, Expression]


def pack(value: object) -> Packed:
    """A value in a form that pickles in linear size, however much its expressions share.

    An expression pickles all that is under it, so they are taken out and made the operands of one node.
    """
    numbers: dict[Expression, int] = {}

    class Packer(pickle.Pickler):
        def persistent_id(self, item: object) -> int | None:
            return numbers.setdefault(item, len(numbers)) if isinstance(item, Expression) else None

    stream = io.BytesIO()
    Packer(stream).dump(value)
    return stream.getvalue(), Expression("packed", tuple(numbers))


def unpack(packed: Packed) -> Any:
    data, expressions = packed

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, number: int) -> Scalar:
            return expressions.operands[number]

    return Unpacker(io.BytesIO(data)).load()


def is_trained(value: Scalar) -> bool:
    return isinstance(value, Expression) and value.trained


def entry(name: str, offset: int, shift: Scalar = 0.0) -> Expression:
    """An entry of a parameter, by flat position. `shift` is a whole-number expression of loop counters."""
    if isinstance(shift, Expression):
        return Expression("entry", (shift,), (name, offset))
    return Expression("entry", (0.0,), (name, offset + round(shift) if shift else offset))


def counter(loop: int) -> Expression:
    return Expression("counter", (), loop)


def lookup(table: tuple[float, ...], index: Scalar) -> Scalar:
    return Expression("lookup", (index,), table) if isinstance(index, Expression) else table[round(index)]


def apply(operator: str, *operands: Scalar) -> Scalar:
    """A function or binary operator of its operands, simplified where that is exact."""
    if not isinstance(operands[0], Expression) and not isinstance(operands[-1], Expression):
        return _fold(operator, operands)
    operands = tuple([x if isinstance(x, Expression) else float(x) for x in operands])
    match operator, operands:
        case "add", (left, right):
            return add(left, right)
        case "subtract", (left, right):
            return add(left, scale(-1.0, right))
        case "multiply", (factor, other) if isinstance(factor, float):
            return scale(factor, other)
        case "multiply", (other, factor) if isinstance(factor, float):
            return scale(factor, other)
        case "divide", (_, 0.0):
            raise InvalidValueError("an angle expression is divided by zero")
        case "divide", (left, float(divisor)) if abs(math.frexp(divisor)[0]) == 0.5:
            return scale(1 / divisor, left)
        case "divide", (Expression() as left, Expression(operator="add") as right):
            return _ratio_of_exponentials(left, right) or Expression(operator, operands)
        case "power", (left, 1.0):
            return left
    return Expression(operator, operands)


def _ratio_of_exponentials(numerator: Expression, denominator: Expression) -> Scalar | None:
    """(a·eᵘ + b)/(c·eᵘ + d) as a/(c + d·e⁻ᵘ) + b/(c·eᵘ + d), which survives an overflow. Else None."""
    (a, power, b), (c, other, d) = split_affine(numerator), split_affine(denominator)
    if power is not other or not isinstance(power, Expression) or power.operator != "exp" or not d:
        return None
    inverse = apply("exp", scale(-1.0, power.operands[0]))
    first, second = apply("divide", 1.0, add(scale(d, inverse), c)), apply("divide", 1.0, denominator)
    return add(scale(a, first), scale(b, second))


def split_affine(value: Expression) -> tuple[float, Scalar, float]:
    """The a, x and b of a·x + b."""
    match value.operator, value.operands:
        case "add", (Expression() as term, float(constant)):
            return *_split_factor(term), constant
    return *_split_factor(value), 0.0


def split_multiple(value: Scalar) -> tuple[float, Expression | None]:
    """A constant factor, and what it multiplies, if that is not just 1."""
    if not isinstance(value, Expression):
        return value, None
    factor, rest = _split_factor(value)
    return (factor, rest) if isinstance(rest, Expression) else (1.0, value)


def entries_in_order(values: Iterable[Expression]) -> list[Expression]:
    """The entries of each parameter come together and in order, after all other expressions."""
    return sorted(values, key=lambda each: each.payload if each.operator == "entry" else ("", 0))


def _fold(operator: str, operands: tuple[Scalar, ...]) -> float:
    with np.errstate(all="ignore"):
        result = float(getattr(np, operator)(*operands))
    if not math.isfinite(result):
        raise InvalidValueError(f"{operator}({', '.join(map(repr, operands))}) is not a finite real number")
    return result


def saturating(operator: str, operands: Sequence[float]) -> float:
    """An operator's value, where infinity stands for an overflow that a later operator may absorb."""
    with np.errstate(all="ignore"):
        result = float(getattr(np, operator)(*operands))
    if is_undefined(NUMBERS[operator], operands[0], operands[-1], result):
        raise NotFiniteError(f"{operator}({', '.join(map(repr, operands))}) is not a finite real number")
    return result


def _split_factor(value: Expression) -> tuple[float, Scalar]:
    if value.operator == "multiply" and isinstance(value.operands[0], float):
        return value.operands[0], value.operands[1]
    return 1.0, value


def scale(factor: float, value: Scalar) -> Scalar:
    if not isinstance(value, Expression):
        return factor * value
    inner, rest = _split_factor(value)
    if math.isinf(factor * inner):  # native code takes constants to be finite, and checks all else
        return Expression("multiply", (float(factor), value))
    factor = float(factor * inner)
    if factor == 0:
        return 0.0
    return rest if factor == 1 else Expression("multiply", (factor, rest))


def add(left: Scalar, right: Scalar) -> Scalar:
    if not isinstance(left, Expression):
        if not isinstance(right, Expression):
            return left + right
        left, right = right, left
    assert isinstance(left, Expression)
    if not isinstance(right, Expression):
        return left if right == 0 else Expression("add", (left, float(right)))
    (left_factor, left_rest), (right_factor, right_rest) = _split_factor(left), _split_factor(right)
    if left_rest is right_rest and math.isfinite(left_factor + right_factor):
        return scale(left_factor + right_factor, left_rest)
    return Expression("add", (left, right))


def postorder(roots: Iterable[Scalar], known: Container[Any] = ()) -> Iterator[Expression]:
    """Each node under the roots once, operands first. It does not enter `known` nodes."""
    seen: set[Expression] = set()
    for root in roots:
        stack = [(root, False)]
        while stack:
            node, expanded = stack.pop()
            if not isinstance(node, Expression):
                continue
            if expanded:
                yield node
            elif node not in seen and node not in known:
                seen.add(node)
                stack.append((node, True))
                stack.extend((operand, False) for operand in reversed(node.operands))


def rewriter(replace: Callable[[Expression], Scalar]) -> Callable[[Scalar], Scalar]:
    """A function that substitutes nodes of an expression. `replace` returns a node itself to keep it.

    Each original node is offered once, and what replaces it is final. The function remembers its work,
    so use one for all the angles of a circuit.
    """
    done: dict[Expression, Scalar] = {}

    def rewrite(root: Scalar) -> Scalar:
        if not isinstance(root, Expression):
            return root
        for node in postorder([root], done):
            operands = tuple(done[x] if isinstance(x, Expression) else x for x in node.operands)
            result = replace(node)
            if result is node and operands != node.operands:
                result = _rebuild(node, operands)
            done[node] = result
        return done[root]

    return rewrite


def _rebuild(node: Expression, operands: tuple[Scalar, ...]) -> Scalar:
    if node.operator == "entry":
        return entry(node.payload[0], node.payload[1], operands[0])
    if node.operator == "lookup":
        return lookup(node.payload, operands[0])
    numbers = [x for x in operands if isinstance(x, float)]
    if len(numbers) == len(operands) and math.isinf(saturating(node.operator, numbers)):
        return Expression(node.operator, operands)  # a constant has to be finite
    return apply(node.operator, *operands)


def evaluate(root: Scalar, values: Mapping[str, Any], counters: Mapping[int, int]) -> float:
    """The value of an expression, computed slowly in Python."""
    results: dict[Scalar, float] = {}
    for node in postorder([root]):
        operands = [results[x] if isinstance(x, Expression) else x for x in node.operands]
        if node.operator == "entry":
            name, offset = node.payload
            results[node] = float(np.ravel(values[name])[offset + round(operands[0])])
        elif node.operator == "lookup":
            results[node] = node.payload[round(operands[0])]
        elif node.operator == "counter":
            results[node] = float(counters[node.payload])
        elif node.operator == "stop_gradient":
            results[node] = operands[0]
        else:
            results[node] = saturating(node.operator, operands)
    return finite_weight(results[root]) if isinstance(root, Expression) else root


def finite_weight(value: float) -> float:
    if math.isinf(value):
        raise NotFiniteError(
            "an angle or a coefficient is not a finite real number: its expression overflows"
        )
    return value
