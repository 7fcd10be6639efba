"""Refuse a symbolic matrix or state that is not what it should be at the values of a call.

All arrays of one kind and shape are screened together. One that looks wrong is then given to the check that
a constant gets, which decides and says what is wrong.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array, Shape
from qcompile._support.errors import InvalidValueError, NotFiniteError
from qcompile._support.states import unit_vectors
from qcompile._support.validation import MATRIX_TOLERANCE, check_unitary
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.gates.matrices import CONSTANT_CHECKS, array_shape, is_symbolic_array
from qcompile.frontend.gates.statements import instructions
from qcompile.frontend.gates.table import Angles, NamedOutput, Wires
from qcompile.frontend.observables.operators import Hermitian
from qcompile.frontend.observables.pauli_sum import HERMITIAN_TOLERANCE
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic, complex_entries
from qcompile.ir.arrays import ArrayEvaluator
from qcompile.methods.arguments import Arguments


class _Kind(NamedTuple):
    """What the arrays that are checked together have in common."""

    name: str
    shape: Shape
    loop_counts: tuple[int, ...] = ()


class MatrixCheck:
    """The check of the symbolic arrays in a circuit and in its outputs. It is false if there are none."""

    def __init__(self, circuit: Circuit, outputs: Iterable[Output]) -> None:
        self._found: dict[_Kind, dict[Angles, Wires]] = defaultdict(dict)
        self._wires = tuple(range(circuit.num_wires))
        for instruction, counts in instructions(circuit._recording.statements):
            if isinstance(instruction.data, NamedOutput):
                self._add_output(instruction.data.output)
            elif is_symbolic_array(instruction):
                name, parts, wires, *_ = instruction
                shape = array_shape(name, math.prod(circuit.dims[wire] for wire in wires), len(parts) // 2)
                self._found[_Kind(name, shape, counts)].setdefault(parts, wires)
        for (name, parts, wires, *_), counts in instructions(circuit._recording.unitaries):
            size = math.isqrt(len(parts) // 2)
            self._found[_Kind(name, (size, size), counts)].setdefault(parts, wires)
        for output in outputs:
            self._add_output(output)
        self._groups = [
            (
                kind,
                list(found.values()),
                ArrayEvaluator([x for parts in found for x in parts], kind.loop_counts),
            )
            for kind, found in self._found.items()
        ]
        self._found.clear()  # the expressions would be slow to pickle one by one

    def _add_output(self, output: Output) -> None:
        for observable in output._observables:
            for wires, parts in scopes.hermitians_of(observable._scope):
                size = math.isqrt(len(parts) // 2)
                self._found[_Kind("Hermitian", (size, size))].setdefault(parts, wires)
        if isinstance(output._target, Symbolic):
            size = output._target.shape[-1]
            pairs = complex_entries(output._target)
            for start in range(0, len(pairs), size):
                parts = tuple(part for pair in pairs[start : start + size] for part in pair)
                self._found[_Kind("fidelity", (size,))].setdefault(parts, output._wires or self._wires)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def run(self, arguments: Arguments) -> None:
        for kind, places, evaluator in self._groups:
            checked = 0
            for parts in evaluator.evaluate(arguments.arrays, arguments.batched, arguments.rows):
                arrays = np.ascontiguousarray(parts.T).view(np.complex128).reshape(-1, *kind.shape)
                with np.errstate(all="ignore"):
                    passes = _SCREENS[kind.name](arrays).reshape(len(arrays), -1).all(axis=1)
                for suspect in np.flatnonzero(~passes).tolist():
                    point, number = divmod(suspect, len(places))
                    row, *counters = evaluator.locate(checked + point)
                    where = _where(places[number], row if arguments.batched else None, counters)
                    _check_as_constant(kind.name, arrays[suspect], where)
                checked += parts.shape[1]


def _where(wires: Wires, row: int | None, counters: list[int]) -> str:
    text = f"on wires {list(wires)}"
    if row is not None:
        text += f" in row {row}"
    if counters:
        text += f" in iteration {', '.join(map(str, counters))}"
    return text


def _check_as_constant(name: str, array: Array, where: str) -> None:
    try:
        if name == "Hermitian":
            Hermitian(array, 0)
        elif name == "fidelity":
            unit_vectors("fidelity: the target", array, len(array), np.complex128, batch=False)
        elif name == "orbital_rotation":
            check_unitary(name, array, len(array))
        else:
            CONSTANT_CHECKS[name](array, array.shape[-1])
    except InvalidValueError as error:
        _, _, reason = str(error).partition(": ")
        kind = InvalidValueError if np.isfinite(array).all() else NotFiniteError
        raise kind(f"{name} {where}: {reason}") from None


# A screen takes a stack of arrays, and gives some truth values for each, of which none may be false.


def _has_orthonormal_columns(arrays: Array) -> Array:
    """Kraus operators preserve the trace if, one above the other, they have orthonormal columns."""
    size = arrays.shape[-1]
    stacked = arrays.reshape(len(arrays), -1, size)
    errors: Array = np.abs(stacked.conj().swapaxes(1, 2) @ stacked - np.eye(size))
    return errors <= MATRIX_TOLERANCE


def _are_phases(arrays: Array) -> Array:
    errors: Array = np.abs(np.abs(arrays) - 1)
    return errors <= MATRIX_TOLERANCE


def _has_norm_one(arrays: Array) -> Array:
    return _are_phases(np.linalg.norm(arrays, axis=-1))


def _is_hermitian(arrays: Array) -> Array:
    """This allows less for rounding than the check of a constant does."""
    errors: Array = np.abs(arrays - arrays.conj().swapaxes(1, 2))
    off_diagonal: Array = np.abs(np.triu(arrays, 1)).max(axis=(1, 2), keepdims=True)
    return errors <= HERMITIAN_TOLERANCE * off_diagonal


_SCREENS: dict[str, Callable[[Array], Array]] = {
    "unitary": _has_orthonormal_columns,
    "orbital_rotation": _has_orthonormal_columns,
    "kraus": _has_orthonormal_columns,
    "diagonal": _are_phases,
    "prepare": _has_norm_one,
    "fidelity": _has_norm_one,
    "Hermitian": _is_hermitian,
}
