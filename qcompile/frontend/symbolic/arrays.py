"""Symbolic arrays: parameters, and real expressions of them that behave like NumPy arrays.

An array consists of a source of entries, and a NumPy array of flat positions in that source. Indexing,
reshaping and broadcasting act on the positions alone, and arithmetic records a formula. An entry becomes an
IR expression only when it is picked out, so entries that are never used cost no work in Python.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import reduce
from numbers import Number
from typing import Any, NoReturn, SupportsFloat, TypeAlias, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from qcompile._support.errors import InvalidIndexError, InvalidTypeError, InvalidValueError, MemoryLimitError
from qcompile._support.validation import check_real, show
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.scopes import Scope
from qcompile.frontend.symbolic.sources import (
    MAX_ENTRIES,
    Formula,
    Parameter,
    Positions,
    Row,
    Source,
    checked_apply,
    expression_at,
    shifted_row,
)
from qcompile.frontend.symbolic.text import expression_text
from qcompile.ir.expression import BINARY_OPERATORS, FUNCTIONS, Expression, Scalar

_Axes: TypeAlias = int | tuple[int, ...] | None
_SCALAR_POSITION: Positions = np.zeros((), np.int32)


def _all_positions(shape: tuple[int, ...]) -> Positions:
    """Return the positions 0, 1, 2, ... in the given shape."""
    if math.prod(max(length, 1) for length in shape) > MAX_ENTRIES:
        raise MemoryLimitError(
            f"a symbolic array of shape {show(shape)} is over the limit of {MAX_ENTRIES:,} entries"
        )
    try:
        return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    except ValueError as error:
        raise InvalidValueError(f"a symbolic array cannot have shape {show(shape)}: {error}") from None


def _binary(operator: str, reflected: bool = False) -> Callable[[Symbolic, Any], Symbolic]:
    """Make the method for one of Python's binary operators."""

    def method(self: Symbolic, other: Any) -> Symbolic:
        if not isinstance(other, Symbolic | Number | np.generic | np.ndarray | list | tuple):
            return NotImplemented  # type: ignore[no-any-return]
        return _operate(operator, other, self) if reflected else _operate(operator, self, other)

    return method


class Symbolic:
    """A real array whose entries are expressions of a circuit's parameters. `Circuit.parameter` makes one."""

    __slots__ = ("_positions", "_scope", "_source")

    def __init__(self, source: Source, scope: Scope, positions: Positions = _SCALAR_POSITION) -> None:
        if positions is not _SCALAR_POSITION and positions.ndim == 0:
            source, positions = expression_at(source, int(positions)), _SCALAR_POSITION
        self._source, self._scope, self._positions = source, scope, positions

    @property
    def shape(self) -> tuple[int, ...]:
        return self._positions.shape

    @property
    def ndim(self) -> int:
        return self._positions.ndim

    @property
    def size(self) -> int:
        return self._positions.size

    @property
    def T(self) -> Symbolic:
        return Symbolic(self._source, self._scope, self._positions.T)

    def reshape(self, *shape: Any) -> Symbolic:
        return self._rearranged("reshape", lambda positions: positions.reshape(*shape))

    def ravel(self) -> Symbolic:
        return self._rearranged("ravel", np.ravel)

    def sum(self, axis: _Axes = None, *, keepdims: bool = False) -> Symbolic:
        def merge_summed_axes(positions: Positions) -> Positions:
            """Turn the summed axes into one last axis."""
            summed = normalize_axis_tuple(range(self.ndim) if axis is None else axis, self.ndim)
            kept = [other for other in range(self.ndim) if other not in summed]
            terms = math.prod(self.shape[each] for each in summed)
            rows = positions.transpose(*kept, *summed).reshape(*[self.shape[each] for each in kept], terms)
            return np.expand_dims(rows, summed) if keepdims else rows

        return _formula("dot", [self._rearranged("sum", merge_summed_axes), lift(1.0)])

    def mean(self, axis: _Axes = None, *, keepdims: bool = False) -> Symbolic:
        total = self.sum(axis, keepdims=keepdims)
        if total.size and not self.size:
            raise InvalidValueError(f"mean: a symbolic array of shape {self.shape} has no entries to average")
        return total / (self.size // total.size) if total.size else total

    def _rearranged(self, user: str, rearrange: Callable[[Positions], Positions]) -> Symbolic:
        try:
            positions = rearrange(self._positions)
        except (ValueError, TypeError) as error:
            kind = InvalidValueError if isinstance(error, ValueError) else InvalidTypeError
            raise kind(f"{user} of a symbolic array of shape {self.shape}: {error}") from None
        return Symbolic(self._source, self._scope, positions)

    def __getitem__(self, index: Any) -> Symbolic:
        try:
            positions = self._positions[index]
        except (IndexError, TypeError, ValueError, OverflowError) as error:
            parts = index if isinstance(index, tuple) else (index,)
            symbolic = any(isinstance(part, Symbolic) for part in parts)
            reason = "an index must be known now; to step through an array, scan it" if symbolic else error
            raise InvalidIndexError(f"cannot index {self!r} with {show(index)}: {reason}") from None
        return Symbolic(self._source, self._scope, positions)

    def __len__(self) -> int:
        if not self.ndim:
            raise InvalidTypeError(f"{self!r} is a scalar: it has no length and no items")
        return len(self._positions)

    def __iter__(self) -> Iterator[Symbolic]:
        return map(self.__getitem__, range(len(self)))

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __pow__, __rpow__ = _binary("power"), _binary("power", reflected=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", reflected=True)

    def __neg__(self) -> Symbolic:
        return self * -1.0

    def __pos__(self) -> Symbolic:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Symbolic:
        name = ufunc.__name__
        if method != "__call__" or options:
            _unsupported(f"np.{name} as a reduction, in place or with options")
        if name == "negative":
            return -self
        if name not in (*FUNCTIONS, *BINARY_OPERATORS, "matmul"):
            _unsupported(f"np.{name}")
        return _operate(name, *inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        if name == "dot" and not options and len(arguments) == 2:
            left, right = map(lift, arguments)
            if right.ndim <= 2:  # with more axes, np.dot differs from @
                return left @ right if left.ndim and right.ndim else left * right
        elif arguments and arguments[0] is self:
            rest = arguments[1:]
            if name in ("sum", "mean") and len(rest) <= 1 and options.keys() <= {"axis", "keepdims"}:
                return getattr(self, name)(*rest, **options)
            if name in ("reshape", "ravel", "transpose", "broadcast_to"):
                return self._rearranged(name, lambda positions: function(positions, *rest, **options))
            if name in ("shape", "ndim", "size"):
                return function(self._positions, *rest, **options)
        _unsupported(f"this call of np.{name}")

    @property
    def _integer_hint(self) -> str:
        """`check_integer` adds this to its error."""
        if not scopes.in_loop(self._scope):
            return ""
        return "; a loop variable can only be an angle or a coefficient, so vary this with a Python for loop"

    def __index__(self) -> NoReturn:
        raise InvalidTypeError(f"{self!r} is not an integer{self._integer_hint}")

    def _needs_value(self, *_: object) -> NoReturn:
        raise InvalidTypeError(
            f"{self!r} has no value until the program is called, so it cannot be converted, rounded, "
            "compared or tested. For a function of it, use NumPy's (np.sin), not math's"
        )

    __float__ = __int__ = __complex__ = __bool__ = __round__ = _needs_value
    __lt__ = __le__ = __gt__ = __ge__ = _needs_value

    def _not_smooth(self, *_: object) -> NoReturn:
        _unsupported("abs, % or //")

    __abs__ = __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = _not_smooth

    def __repr__(self) -> str:
        if isinstance(self._source, float | Expression) and not self.ndim:
            return f"<symbolic {expression_text(self._source, scopes.shapes_of(self._scope))}>"
        name = f" from {self._source.name!r}" if isinstance(self._source, Parameter) else ""
        return f"<symbolic array of shape {self.shape}{name}>"


Angle: TypeAlias = SupportsFloat | Symbolic


def parameter(name: str, shape: tuple[int, ...]) -> Symbolic:
    positions = _all_positions(shape)
    return Symbolic(
        Parameter(name, cast(Positions, positions.base)), scopes.declaration(name, shape), positions
    )


def row_of(array: Symbolic, counter: Expression, loop: Scope) -> Symbolic:
    """Return the row of an array that a loop's counter selects."""
    source, positions, scope = array._source, array._positions, scopes.merge(array._scope, loop)
    shifted = shifted_row(source, positions, counter)
    if shifted is not None:
        return Symbolic(shifted, scope, positions[0])
    return Symbolic(Row(source, positions, counter), scope, _all_positions(array.shape[1:]))


def scalar_of(user: str, role: str, value: object) -> tuple[Scalar, Scope]:
    """Check one real number or symbolic scalar, and return the IR's form of it with its scope."""
    if not isinstance(value, Symbolic):
        return check_real(user, role, value, "one real number or parameter expression"), scopes.CONSTANT
    if value.ndim:
        raise InvalidTypeError(f"{user}: {role} must be a scalar, got {value!r}; index it to pick one entry")
    return expression_at(value._source, 0), value._scope


def _unsupported(what: str) -> NoReturn:
    raise InvalidTypeError(
        f"symbolic arrays do not support {what}. They support + - * / ** @, sum, mean, "
        f"and NumPy's {', '.join(FUNCTIONS)}"
    )


def lift(value: Any, user: str = "a parameter expression") -> Symbolic:
    """Convert numbers, arrays and lists of angles to a symbolic array. Constants are copied."""
    if isinstance(value, Symbolic):
        return value
    if type(value) is float or type(value) is int:
        return Symbolic(check_real(user, "a constant", value), scopes.CONSTANT)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InvalidValueError(f"{user}: the rows of {show(value)} differ in length") from None
    if array.dtype.kind == "O":
        items = [scalar_of(user, "an entry", item) for item in array.flat]
        scope = reduce(scopes.merge, (scope for _, scope in items), scopes.CONSTANT)
        return Symbolic([scalar for scalar, _ in items], scope, _all_positions(array.shape))
    if array.dtype.kind not in "biuf":
        raise InvalidTypeError(f"{user}: a constant must be real, got {show(value)}")
    positions = _all_positions(array.shape)
    values = array.astype(np.float64).ravel()
    if not np.isfinite(values).all():
        raise InvalidValueError(f"{user}: a constant must be finite, got {values[~np.isfinite(values)][0]}")
    return Symbolic(values, scopes.CONSTANT, positions)


def _operate(operator: str, *values: Any) -> Symbolic:
    """Apply an operator to one or two operands."""
    operands = [lift(value) for value in values]
    if operator == "matmul":
        return _matmul(*operands)
    if operands[0].ndim or operands[-1].ndim:
        return _formula(operator, operands)
    result = checked_apply(operator, *[expression_at(operand._source, 0) for operand in operands])
    return Symbolic(result, scopes.merge(operands[0]._scope, operands[-1]._scope))


def _formula(operator: str, operands: list[Symbolic]) -> Symbolic:
    shapes = [operand.shape for operand in operands]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidValueError(f"{operator}: shapes {shapes[0]} and {shapes[-1]} do not broadcast") from None
    views = [(operand._source, np.broadcast_to(operand._positions, shape)) for operand in operands]
    scope = scopes.merge(operands[0]._scope, operands[-1]._scope)
    if operator == "dot":
        return Symbolic(Formula(operator, views, width=shape[-1]), scope, _all_positions(shape[:-1]))
    return Symbolic(Formula(operator, views), scope, _all_positions(shape))


def _matmul(left: Symbolic, right: Symbolic) -> Symbolic:
    inner_axis = -2 if right.ndim > 1 else -1
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[inner_axis]:
        raise InvalidValueError(f"@: shapes {left.shape} and {right.shape} have no common inner axis")
    if right.ndim > 1:
        right = right._rearranged("@", lambda positions: positions.swapaxes(-1, -2))
        if left.ndim > 1:
            left, right = left[..., :, None, :], right[..., None, :, :]
    return _formula("dot", [left, right])
