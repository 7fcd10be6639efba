"""Convert Qiskit's parameters to symbolic arrays, and its expressions to angles and coefficients."""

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
"""The value that stands for each of Qiskit's parameters."""
_Value = TypeVar("_Value")

_BINARY = ("__add__", "__sub__", "__mul__", "__truediv__", "__pow__")
_REFLECTED = {"__rsub__": "__sub__", "__rtruediv__": "__truediv__", "__rpow__": "__pow__"}
_REAL_METHODS: dict[str, Callable[..., Symbolic]] = {
    **{name: getattr(operator, name) for name in _BINARY},
    **{name: getattr(np, name) for name in FUNCTIONS},
    "conjugate": operator.pos,
    "abs": lambda x: np.sqrt(x * x),
}


def declare(parameters: Iterable[Parameter], new_array: Callable[[str, tuple[int, ...]], Symbolic]) -> Scope:
    """Declare an array for each ParameterVector and a scalar for each other parameter, in their order."""
    groups: dict[tuple[str, bool], list[Parameter]] = {}
    for parameter in parameters:
        is_vector = isinstance(parameter, ParameterVectorElement)
        name = parameter.vector.name if is_vector else parameter.name
        groups.setdefault((name, is_vector), []).append(parameter)
    vector_names = {name for name, is_vector in groups if is_vector}
    taken_names = {name for name, _ in groups}
    scope: dict[Parameter, Real] = {}
    for (name, is_vector), members in groups.items():
        if name in ("", INITIAL_STATE) or (not is_vector and name in vector_names):
            while name in taken_names:
                name += "_"
            taken_names.add(name)
        if is_vector:
            # An element may lie past the end of its vector, if the vector was shrunk after its use.
            vector = new_array(name, (max(max(len(each.vector), each.index + 1) for each in members),))
            scope |= {each: vector[each.index] for each in members}
        else:
            scope |= dict.fromkeys(members, new_array(name, ()))
    return scope


def angle(value: Any, scope: Scope) -> Real:
    """Convert a real number, parameter or expression."""
    if isinstance(value, float):
        return float(value)
    if not _is_compound(value):
        return _real(_leaf(value, scope))
    return _evaluate(value, lambda leaf: lift(_real(_leaf(leaf, scope))), _apply_to_reals)


def coefficient(value: Any, scope: Scope) -> PauliSum:
    """Convert a complex number, parameter or expression to that multiple of the identity.

    A PauliSum keeps a polynomial in the parameters, so the imaginary parts in a product like `h @ h` cancel.
    """
    return _evaluate(value, lambda leaf: _Complex.of(_leaf(leaf, scope)), _apply_to_complex).value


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


def _evaluate(expression: Any, leaf: Callable[[Any], _Value], apply: Callable[..., _Value]) -> _Value:
    """Run the stack program that Qiskit keeps for serializing an expression. This needs no SymPy.

    `leaf` converts a number or a parameter, and `apply` takes the name of a method and its operands.
    """
    if not _is_compound(expression):
        return leaf(expression)
    stack: list[_Value] = []
    try:
        for step in expression._qpy_replay:
            stack += [_evaluate(each, leaf, apply) for each in (step.lhs, step.rhs) if each is not None]
            method = op_code_to_method(step.op)
            top = stack.pop()
            if method in _REFLECTED:
                stack.append(apply(_REFLECTED[method], top, stack.pop()))
            elif method in _BINARY:
                stack.append(apply(method, stack.pop(), top))
            else:
                stack.append(apply(method, top))
    except InvalidValueError as error:
        raise InvalidValueError(f"in the expression {show(str(expression))}: {error}") from None
    return stack.pop()


def _apply_to_reals(method: str, *operands: Symbolic) -> Symbolic:
    if method not in _REAL_METHODS:
        raise InvalidValueError(f"{method} is not supported")
    return _REAL_METHODS[method](*operands)


class _Complex(NamedTuple):
    """A complex polynomial in the parameters, beside its conjugate, which a PauliSum cannot compute."""

    value: PauliSum
    conjugate: PauliSum

    @staticmethod
    def of(number: complex | Symbolic) -> "_Complex":
        conjugate = number if isinstance(number, Symbolic) else number.conjugate()
        return _Complex(as_observable("a coefficient", number), as_observable("a coefficient", conjugate))

    def scalar(self) -> complex | Symbolic:
        """The value as a complex number or a real expression. A complex expression raises an error."""
        return self.value.terms.get((), 0.0)


def _apply_to_complex(method: str, *operands: _Complex) -> _Complex:
    if method == "conjugate":
        return _Complex(operands[0].conjugate, operands[0].value)
    if method in ("__add__", "__sub__", "__mul__"):
        left, right = operands
        combine = operator.matmul if method == "__mul__" else getattr(operator, method)
        return _Complex(combine(left.value, right.value), combine(left.conjugate, right.conjugate))
    if method == "__truediv__":
        return _apply_to_complex("__mul__", operands[0], _Complex.of(1 / operands[1].scalar()))
    return _Complex.of(_apply_to_reals(method, *(lift(_real(operand.scalar())) for operand in operands)))
