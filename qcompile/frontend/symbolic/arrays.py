"""Symbolic arrays: parameters, and expressions of them that behave like NumPy arrays.

An array consists of a source of entries, and a NumPy array of flat positions in that source. Indexing,
reshaping and broadcasting act on the positions alone, and arithmetic records a formula. An entry becomes an
IR expression only when it is picked out, so entries that are never used cost no work in Python.
A complex array is a real one that holds a second real one, its imaginary part.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from numbers import Number
from typing import Any, NoReturn, SupportsFloat, TypeAlias, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray

from qcompile._support.errors import InvalidIndexError, InvalidTypeError, InvalidValueError, MemoryLimitError
from qcompile._support.validation import check_real, show, unwrapped
from qcompile.frontend.symbolic import complex_arithmetic, numpy_functions, scopes
from qcompile.frontend.symbolic.scopes import Declaration, Scope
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
_TAKE_A_PART = "take its .real, its .imag or its abs"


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
        if not isinstance(other, _OPERAND_TYPES):
            return NotImplemented  # type: ignore[no-any-return]
        return _operate(operator, other, self) if reflected else _operate(operator, self, other)

    return method


class Symbolic:
    """An array whose entries are expressions of a circuit's parameters. `Circuit.parameter` makes one."""

    __slots__ = ("_imag", "_positions", "_scope", "_source")

    def __init__(self, source: Source, scope: Scope, positions: Positions = _SCALAR_POSITION) -> None:
        # The source of a scalar is always its value.
        if positions is not _SCALAR_POSITION and positions.ndim == 0:
            source, positions = expression_at(source, int(positions)), _SCALAR_POSITION
        self._source, self._scope, self._positions = source, scope, positions
        self._imag: Symbolic | None = None
        """For a complex array. `_source` and `_positions` then give the real part; `_scope` covers both."""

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
        return self._rearranged("T", np.transpose)

    @property
    def real(self) -> Symbolic:
        return self if self._imag is None else Symbolic(self._source, self._scope, self._positions)

    @property
    def imag(self) -> Symbolic:
        return Symbolic(0.0, self._scope, self._positions) if self._imag is None else self._imag

    def conj(self) -> Symbolic:
        return self if self._imag is None else _complex(self.real, -self._imag)

    conjugate = conj

    def reshape(self, *shape: Any) -> Symbolic:
        return self._rearranged("reshape", lambda positions: positions.reshape(*shape))

    def ravel(self) -> Symbolic:
        return self._rearranged("ravel", np.ravel)

    def sum(self, axis: _Axes = None, *, keepdims: bool = False) -> Symbolic:
        if self._imag is not None:
            return _complex(self.real.sum(axis, keepdims=keepdims), self._imag.sum(axis, keepdims=keepdims))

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
        if self._imag is not None:
            return _complex(self.real._rearranged(user, rearrange), self._imag._rearranged(user, rearrange))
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
        picked = Symbolic(self._source, self._scope, positions)
        return picked if self._imag is None else _complex(picked, self._imag[index])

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

    def __abs__(self) -> Symbolic:
        return _operate("sqrt", complex_arithmetic.squared_magnitude(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Symbolic:
        name = ufunc.__name__
        if method != "__call__" or options:
            _unsupported(f"np.{name} as a reduction, in place or with options")
        if name in numpy_functions.ENTRYWISE:
            return cast(Symbolic, numpy_functions.ENTRYWISE[name](self))
        if name not in (*FUNCTIONS, *BINARY_OPERATORS, "matmul"):
            _unsupported(f"np.{name}")
        return _operate(name, *inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        name = function.__name__
        if not arguments or options.keys() & {"out", "dtype"}:
            _unsupported(f"this call of np.{name}")
        first, *rest = arguments

        def move(positions: Any) -> Any:
            return function(positions, *rest, **options)

        if name in numpy_functions.JOINING:
            return _joined(name, list(first), move)
        if name in numpy_functions.OF_TWO_ARRAYS and len(rest) == 1 and not options:
            return numpy_functions.OF_TWO_ARRAYS[name](*map(as_symbolic, arguments))
        if first is self:
            formula = numpy_functions.OF_ONE_ARRAY.get(name)
            if formula and _accepts(formula, arguments, options):
                return formula(*arguments, **options)
            if name in numpy_functions.REARRANGING:
                return self._rearranged(name, move)
            if name in numpy_functions.PADDING:
                return _joined(name, self, move)
            if name in ("shape", "ndim", "size"):
                return move(self._positions)
            if name == "iscomplexobj":
                return self._imag is not None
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
        _unsupported("% or //")

    __mod__ = __rmod__ = __floordiv__ = __rfloordiv__ = _not_smooth

    def __repr__(self) -> str:
        if not self.ndim:
            declared = scopes.declarations_of(self._scope)
            [(real, imag)] = complex_entries(self)
            text = expression_text(real, declared)
            if self._imag is not None:
                text += f" + 1j*{expression_text(imag, declared, as_factor=True)}"
            return f"<symbolic {text}>"
        kind = "array" if self._imag is None else "complex array"
        name = f" from {self._source.name!r}" if isinstance(self._source, Parameter) else ""
        return f"<symbolic {kind} of shape {self.shape}{name}>"


_OPERAND_TYPES = (Symbolic, float, int, Number, np.generic, np.ndarray, list, tuple)
"""The test for `Number` is slow, so its common kinds come before it."""
Angle: TypeAlias = SupportsFloat | Symbolic
AnyArray: TypeAlias = ArrayLike | Symbolic | Sequence[Any]
"""A constant or symbolic array, or nested lists of numbers and symbolic arrays."""


def parameter(name: str, shape: tuple[int, ...], dtype: type = float) -> Symbolic:
    declared = Declaration(shape, dtype)
    positions = _all_positions(declared.real_shape)
    source = Parameter(name, cast(Positions, positions.base))
    array = Symbolic(source, scopes.declaration(name, declared), positions)
    return _complex(array[..., 0], array[..., 1]) if dtype is complex else array


def _complex(real: Symbolic, imag: Symbolic) -> Symbolic:
    """Join two real arrays of one shape."""
    result = Symbolic(real._source, scopes.merge(real._scope, imag._scope), real._positions)
    result._imag = imag
    return result


def complex_entries(array: Symbolic) -> list[tuple[Scalar, Scalar]]:
    """The real and the imaginary part of each entry of a real or complex array, in row-major order."""
    return list(zip(_real_entries(array.real), _real_entries(array.imag), strict=True))


def _real_entries(array: Symbolic) -> list[Scalar]:
    return [expression_at(array._source, position) for position in array._positions.ravel().tolist()]


def constant_value(array: Symbolic) -> NDArray[np.complex128] | None:
    """The value of an array in which nothing symbolic is left, as in `0 * x + 1`. Otherwise None."""
    parts: list[float] = []
    for part in (array.real, array.imag):
        for position in part._positions.flat:
            scalar = expression_at(part._source, int(position))
            if isinstance(scalar, Expression):
                return None
            parts.append(scalar)
    real, imag = np.reshape(parts, (2, *array.shape))
    return np.asarray(real + 1j * imag)


def from_entries(entries: list[tuple[Scalar, Scalar]], shape: tuple[int, ...], scope: Scope) -> Symbolic:
    """The inverse of `complex_entries`. The result is complex."""
    positions = _all_positions(shape)
    real = Symbolic([real for real, _ in entries], scope, positions)
    return _complex(real, Symbolic([imag for _, imag in entries], scope, positions))


def row_of(array: Symbolic, counter: Expression, loop: Scope) -> Symbolic:
    """Return the row of an array that a loop's counter selects."""
    if array._imag is not None:
        return _complex(row_of(array.real, counter, loop), row_of(array._imag, counter, loop))
    source, positions, scope = array._source, array._positions, scopes.merge(array._scope, loop)
    shifted = shifted_row(source, positions, counter)
    if shifted is not None:
        return Symbolic(shifted, scope, positions[0])
    return Symbolic(Row(source, positions, counter), scope, _all_positions(array.shape[1:]))


def scalar_of(user: str, role: str, value: object) -> tuple[Scalar, Scope]:
    """Check one real number or symbolic scalar, and return the IR's form of it with its scope."""
    if not isinstance(value, Symbolic):
        return check_real(user, role, value, "one real number or parameter expression"), scopes.CONSTANT
    if value._positions.ndim:
        raise InvalidTypeError(f"{user}: {role} must be a scalar, got {value!r}; index it to pick one entry")
    if value._imag is not None:
        raise InvalidTypeError(f"{user}: {role} must be real, got the complex {value!r}; {_TAKE_A_PART}")
    return value._source, value._scope  # type: ignore[return-value]


def _unsupported(what: str) -> NoReturn:
    raise InvalidTypeError(
        f"symbolic arrays do not support {what}. They support + - * / ** @, abs, sum, mean, NumPy's "
        f"{', '.join(FUNCTIONS)}, and the other functions that the manual lists, such as stack and outer"
    )


def _accepts(function: Callable[..., Any], arguments: Any, options: Any) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError:
        return False
    return True


def is_symbolic(value: object) -> bool:
    """Whether this is a symbolic array, or nested lists or a NumPy array with one inside."""
    pending: list[Any] = [value]
    seen: set[int] = set()
    while pending:
        item = pending.pop()
        if isinstance(item, Symbolic):
            return True
        holds_objects = isinstance(item, list | tuple) or getattr(item, "dtype", None) is np.dtype(object)
        if holds_objects and id(item) not in seen:  # a list may hold itself
            seen.add(id(item))
            pending.extend(item.flat if isinstance(item, np.ndarray) else item)
    return False


def lift(value: Any, user: str = "a parameter expression") -> Symbolic:
    """Convert numbers, arrays and lists of angles to a real symbolic array."""
    array = as_symbolic(value, user)
    if array._imag is not None:
        if is_symbolic(value):
            raise InvalidTypeError(f"{user}: expected real values, got {show(value)}; {_TAKE_A_PART}")
        raise InvalidTypeError(f"{user}: a constant must be real, got {show(value)}")
    return array


def as_symbolic(value: Any, user: str = "a parameter expression") -> Symbolic:
    """Convert numbers, arrays and nested lists to a real or complex symbolic array. Constants are copied."""
    if isinstance(value, Symbolic):
        return value
    if type(value) is float or type(value) is int:
        return Symbolic(check_real(user, "a constant", value), scopes.CONSTANT)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InvalidValueError(f"{user}: the rows of {show(value)} differ in length") from None
    if array.dtype.kind == "O":
        return _from_objects(user, array)
    if array.dtype.kind == "c":
        return _complex(as_symbolic(array.real, user), as_symbolic(array.imag, user))
    if array.dtype.kind not in "biuf":
        raise InvalidTypeError(f"{user}: a constant must be a number, got {show(value)}")
    positions = _all_positions(array.shape)
    values = array.astype(np.float64).ravel()
    if not np.isfinite(values).all():
        raise InvalidValueError(f"{user}: a constant must be finite, got {values[~np.isfinite(values)][0]}")
    return Symbolic(values, scopes.CONSTANT, positions)


def _from_objects(user: str, array: np.ndarray[Any, Any]) -> Symbolic:
    """Convert a NumPy array of numbers and symbolic scalars."""

    def real_array(values: list[Any]) -> Symbolic:
        items = [scalar_of(user, "an entry", value) for value in values]
        scope = reduce(scopes.merge, (scope for _, scope in items), scopes.CONSTANT)
        return Symbolic([scalar for scalar, _ in items], scope, _all_positions(array.shape))

    values = list(array.flat)
    if not any(map(_is_complex, values)):
        return real_array(values)
    real = real_array([value.real if _is_complex(value) else value for value in values])
    return _complex(real, real_array([value.imag if _is_complex(value) else 0.0 for value in values]))


def _is_complex(value: object) -> bool:
    return value._imag is not None if isinstance(value, Symbolic) else isinstance(unwrapped(value), complex)


def _joined(user: str, arrays: Any, move: Callable[[Any], Positions]) -> Symbolic:
    """Apply a function that moves the entries of an array, or of nested lists of arrays.

    All entries are put in one table, after a zero. So the zeros that the function fills in point to a zero.
    """
    entries: list[tuple[Scalar, Scalar]] = [(0.0, 0.0)]
    parts: list[Symbolic] = []

    def positions_of(value: Any) -> Any:
        if isinstance(value, list):
            return [positions_of(item) for item in value]
        array, start = as_symbolic(value, user), len(entries)
        parts.append(array)
        entries.extend(complex_entries(array))
        return _all_positions(array.shape) + start

    positions = positions_of(arrays)
    try:
        moved = move(positions)
    except (ValueError, TypeError) as error:
        kind = InvalidValueError if isinstance(error, ValueError) else InvalidTypeError
        raise kind(f"{user} of symbolic arrays: {error}") from None
    table = from_entries(entries, (len(entries),), reduce(scopes.merge, (part._scope for part in parts)))
    return table[moved] if any(map(_is_complex, parts)) else table.real[moved]


def _operate_on_complex(operator: str, operands: list[Symbolic]) -> Symbolic:
    if operator in complex_arithmetic.RULES:
        return _complex(*complex_arithmetic.RULES[operator](*operands))
    if operator != "power":
        raise InvalidTypeError(f"complex symbolic arrays do not support np.{operator}; {_TAKE_A_PART}")
    base, exponent = operands
    power = exponent._source
    if exponent.ndim or exponent._imag is not None or not (isinstance(power, float) and power.is_integer()):
        raise InvalidTypeError(
            f"a complex symbolic power needs one whole number as its exponent, got {exponent!r}; for a "
            "phase, write np.exp(1j * x)"
        )
    return _complex(*complex_arithmetic.whole_power(base, int(power)))


def _operate(operator: str, *values: Any) -> Symbolic:
    """Apply an operator to one or two operands."""
    operands = list(map(as_symbolic, values))
    first, last = operands[0], operands[-1]
    if first._imag is not None or last._imag is not None:
        return _operate_on_complex(operator, operands)
    if operator == "matmul":
        return _matmul(*operands)
    if first._positions.ndim or last._positions.ndim:
        return _formula(operator, operands)
    scalars: list[Any] = [operand._source for operand in operands]
    return Symbolic(checked_apply(operator, *scalars), scopes.merge(first._scope, last._scope))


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
