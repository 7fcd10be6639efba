"""Qiskit's parameters as symbolic arrays, and its expressions as angles."""

from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from qiskit.circuit import Parameter, ParameterExpression, ParameterVectorElement
from qiskit.circuit.parameterexpression import op_code_to_method

from qcompile import origins
from qcompile.errors import InvalidValueError
from qcompile.ir.expression import FUNCTIONS, Scalar, add, scale
from qcompile.sources import checked_apply
from qcompile.symbolic import Symbolic, scalar_of
from qcompile.validation import show
from qcompile.values import INITIAL_STATE

Real: TypeAlias = float | Symbolic
Scope: TypeAlias = Mapping[Parameter, Real]

_REFLECTED = {"__rsub__": "__sub__", "__rtruediv__": "__truediv__", "__rpow__": "__pow__"}
_BINARY = ("__add__", "__mul__", *_REFLECTED.values())


def declare(parameters: Iterable[Parameter], array: Callable[[str, tuple[int, ...]], Symbolic]) -> Scope:
    """Declare an array for each vector and a scalar for each other parameter, in order of appearance."""
    groups: dict[tuple[str, bool], list[Parameter]] = {}
    for parameter in parameters:
        in_vector = isinstance(parameter, ParameterVectorElement)
        groups.setdefault((parameter.vector.name if in_vector else parameter.name, in_vector), []).append(
            parameter
        )
    taken = {name for name, _ in groups}
    scope: dict[Parameter, Real] = {}
    for (name, in_vector), members in groups.items():
        if name in ("", INITIAL_STATE) or (not in_vector and (name, True) in groups):
            while name in taken:
                name += "_"
            taken.add(name)
        if in_vector:  # an element can outlive the shrinking of its vector
            vector = array(name, (max(max(len(each.vector), each.index + 1) for each in members),))
            scope |= {each: vector[each.index] for each in members}
        else:
            scope |= dict.fromkeys(members, array(name, ()))
    return scope


def angle(value: Any, scope: Scope) -> Real:
    if type(value) is float:
        return value
    real, imaginary = complex_parts(value, scope)
    if isinstance(imaginary, Symbolic) or imaginary:
        raise InvalidValueError(f"an angle must be real, got {_text(value)}")
    return real


def complex_parts(value: Any, scope: Scope) -> tuple[Real, Real]:
    """The real and imaginary parts of a number or an expression. A constant part is a float."""
    if not isinstance(value, ParameterExpression):
        return complex(value).real, complex(value).imag
    if isinstance(value, Parameter):
        return _look_up(value, scope), 0.0
    leaves = {
        each: scalar_of("from_qiskit", "a parameter", _look_up(each, scope)) for each in value.parameters
    }
    origin = reduce(origins.merge, (origin for _, origin in leaves.values()), origins.CONSTANT)
    try:
        parts = _evaluate(value, {each: scalar for each, (scalar, _) in leaves.items()})
    except InvalidValueError as error:
        raise InvalidValueError(f"in the expression {_text(value)}, {error}") from None
    real, imaginary = (part if isinstance(part, float) else Symbolic(part, origin) for part in parts)
    return real, imaginary


def _look_up(parameter: Parameter, scope: Scope) -> Real:
    if parameter not in scope:
        raise InvalidValueError(
            f"a definition uses the parameter {parameter.name!r}, which is not among its gate's params"
        )
    return scope[parameter]


def _text(value: object) -> str:
    return show(str(value))


class _Complex(NamedTuple):
    """A product of Pauli operators puts factors of i into its coefficients, so expressions are complex."""

    real: Scalar
    imaginary: Scalar = 0.0


def _evaluate(value: Any, leaves: Mapping[Parameter, Scalar]) -> _Complex:
    """Replay the stack program that Qiskit keeps for serializing an expression. It needs no SymPy."""
    if isinstance(value, Parameter):
        return _Complex(leaves[value])
    if not isinstance(value, ParameterExpression):
        return _Complex(complex(value).real, complex(value).imag)
    stack: list[_Complex] = []
    for step in value._qpy_replay:
        stack += [_evaluate(operand, leaves) for operand in (step.lhs, step.rhs) if operand is not None]
        method, last = op_code_to_method(step.op), stack.pop()
        if method in _REFLECTED:
            stack.append(_binary(_REFLECTED[method], last, stack.pop()))
        else:
            stack.append(_binary(method, stack.pop(), last) if method in _BINARY else _unary(method, last))
    return stack.pop()


def _times(left: Scalar, right: Scalar) -> Scalar:
    return 0.0 if left == 0 or right == 0 else checked_apply("multiply", left, right)


def _squared_norm(value: _Complex) -> Scalar:
    return add(*(_times(part, part) for part in value))


def _binary(method: str, left: _Complex, right: _Complex) -> _Complex:
    (a, b), (c, d) = left, right
    match method:
        case "__add__":
            return _Complex(add(a, c), add(b, d))
        case "__sub__":
            return _Complex(add(a, scale(-1.0, c)), add(b, scale(-1.0, d)))
        case "__mul__":
            return _Complex(add(_times(a, c), scale(-1.0, _times(b, d))), add(_times(a, d), _times(b, c)))
        case "__truediv__" if d == 0:
            return _Complex(*(0.0 if part == 0 else checked_apply("divide", part, c) for part in left))
        case "__truediv__":
            numerator = _binary("__mul__", left, _unary("conjugate", right))
            return _binary(method, numerator, _Complex(_squared_norm(right)))
    if b != 0 or d != 0:
        raise InvalidValueError("a power of complex values is not supported")
    return _Complex(checked_apply("power", a, c))


def _unary(method: str, value: _Complex) -> _Complex:
    if method == "conjugate":
        return _Complex(value.real, scale(-1.0, value.imaginary))
    if method == "abs":
        return _Complex(checked_apply("sqrt", _squared_norm(value)))
    if method not in FUNCTIONS or value.imaginary != 0:
        raise InvalidValueError(f"{method}{' of a complex value' * (method in FUNCTIONS)} is not supported")
    return _Complex(checked_apply(method, value.real))
