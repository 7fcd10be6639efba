"""Qiskit's parameters as symbolic arrays, and its expressions as angles and coefficients."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression, ParameterVectorElement
from qiskit.circuit.parameterexpression import op_code_to_method

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import INITIAL_STATE, show
from qcompile.frontend.observables.pauli_sum import PauliSum, as_observable
from qcompile.frontend.symbolic.arrays import Symbolic, lift
from qcompile.ir.expression import FUNCTIONS

Real: TypeAlias = float | Symbolic
Scope: TypeAlias = Mapping[Parameter, Real]
_Value = TypeVar("_Value")

_BINARY = ("__add__", "__sub__", "__mul__", "__truediv__", "__pow__")
_REFLECTED = {"__rsub__": "__sub__", "__rtruediv__": "__truediv__", "__rpow__": "__pow__"}
_OPERATIONS: dict[str, Callable[..., Symbolic]] = {
    **{name: getattr(operator, name) for name in _BINARY},
    **{name: getattr(np, name) for name in FUNCTIONS},
    "conjugate": operator.pos,
    "abs": lambda x: np.sqrt(x * x),
}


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
    if not _is_compound(value):
        return _real(_leaf(value, scope))
    return _replay(value, lambda leaf: lift(_real(_leaf(leaf, scope))), _apply)


def coefficient(value: Any, scope: Scope) -> PauliSum:
    """A complex expression as a multiple of the identity.

    That is a polynomial in the parameters, so the imaginary parts of a product such as `h @ h` cancel.
    """
    return _replay(value, lambda leaf: _Complex.of(_leaf(leaf, scope)), _apply_to_complex).value


def _is_compound(value: object) -> bool:
    return isinstance(value, ParameterExpression) and not isinstance(value, Parameter)


def _leaf(value: Any, scope: Scope) -> complex | Symbolic:
    if not isinstance(value, Parameter):
        return complex(value)
    if value not in scope:
        raise InvalidValueError(
            f"a definition uses the parameter {value.name!r}, which is not among its gate's params"
        )
    return scope[value]


def _real(value: complex | Symbolic) -> Real:
    if isinstance(value, Symbolic):
        return value
    if value.imag:
        raise InvalidValueError(f"expected a real value, got {value}")
    return value.real


def _replay(expression: Any, leaf: Callable[[Any], _Value], apply: Callable[..., _Value]) -> _Value:
    """Run the stack program that Qiskit keeps for serializing an expression. It needs no SymPy."""
    if not _is_compound(expression):
        return leaf(expression)
    stack: list[_Value] = []
    try:
        for step in expression._qpy_replay:
            stack += [_replay(each, leaf, apply) for each in (step.lhs, step.rhs) if each is not None]
            method, last = op_code_to_method(step.op), stack.pop()
            if method in _REFLECTED:
                stack.append(apply(_REFLECTED[method], last, stack.pop()))
            else:
                stack.append(apply(method, stack.pop(), last) if method in _BINARY else apply(method, last))
    except InvalidValueError as error:
        raise InvalidValueError(f"in the expression {show(str(expression))}: {error}") from None
    return stack.pop()


def _apply(method: str, *operands: Symbolic) -> Symbolic:
    if method not in _OPERATIONS:
        raise InvalidValueError(f"{method} is not supported")
    return _OPERATIONS[method](*operands)


class _Complex(NamedTuple):
    value: PauliSum
    conjugate: PauliSum

    @staticmethod
    def of(number: complex | Symbolic) -> "_Complex":
        mirrored = number if isinstance(number, Symbolic) else number.conjugate()
        return _Complex(as_observable("a coefficient", number), as_observable("a coefficient", mirrored))

    def scalar(self) -> complex | Symbolic:
        """A complex number or a real expression. Anything else is refused."""
        return self.value.terms.get((), 0.0)


def _apply_to_complex(method: str, *operands: _Complex) -> _Complex:
    if method == "conjugate":
        return _Complex(operands[0].conjugate, operands[0].value)
    if method in ("__add__", "__sub__", "__mul__"):
        return _Complex(
            *map(operator.matmul if method == "__mul__" else getattr(operator, method), *operands)
        )
    if method == "__truediv__":
        return _apply_to_complex("__mul__", operands[0], _Complex.of(1 / operands[1].scalar()))
    return _Complex.of(_apply(method, *(lift(_real(operand.scalar())) for operand in operands)))
