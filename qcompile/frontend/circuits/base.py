"""What a circuit holds, and the checks of wires, angles and controls that all of its methods share."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self, TypeAlias

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import (
    MAX_DIMENSION,
    MAX_WIRES,
    check_integer,
    check_sequence,
    check_wires,
    show,
)
from qcompile.frontend.circuits.labels import placed_by_label
from qcompile.frontend.circuits.readout import Confusion
from qcompile.frontend.circuits.recording import Recording
from qcompile.frontend.gates.matrices import CONSTANT_CHECKS, checked_parts
from qcompile.frontend.gates.table import Data, Instruction, Wires
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.frontend.symbolic.arrays import as_symbolic, constant_value, is_symbolic, scalar_of
from qcompile.ir.expression import Scalar
from qcompile.ir.operations import Constant, Controls

ControlWires: TypeAlias = Iterable[int] | Mapping[int, int] | None
"""Qubits that must be 1, or the level that each wire must have."""

_QUDIT_GATES = "shift, clock, fourier, csum, swap, unitary, diagonal, or rx, ry and rz with levels=(a, b)"


class CircuitBase:
    """The base of `Circuit`. In the checks, `user` is the name of the method that an error starts with."""

    def __init__(self, num_wires: int | None = None, *, dims: Iterable[int] | None = None) -> None:
        self._dims = _check_dims(num_wires, dims)
        self._recording = Recording()
        self._wire_of: Mapping[Hashable, int] = {}
        """For a converted circuit, the wire of each of the other library's qubits."""
        self._renumbered: frozenset[Hashable] = frozenset()
        """The other library's qubits whose default wire here differs from their default in an operator."""
        self._names_changed: frozenset[str] = frozenset()
        """For a converted circuit, the names by which a noise model finds other gates than in the source."""
        self._confusion: Confusion = None

    @property
    def dims(self) -> tuple[int, ...]:
        """The dimension of each wire."""
        return self._dims

    @property
    def num_wires(self) -> int:
        """The number of qubits or qudits."""
        return len(self._dims)

    def _record(
        self,
        name: str,
        angles: tuple[Scalar, ...],
        wires: Wires,
        controls: ControlWires = None,
        data: Data = None,
    ) -> Self:
        """Add an instruction whose angles and wires have been checked."""
        levels = () if controls is None else self._controls(name, controls, wires)
        self._recording.add(Instruction(name, angles, wires, levels, data))
        return self

    def _record_array(self, name: str, value: Any, wires: Wires, controls: ControlWires = None) -> Self:
        """Add an instruction that holds an array, constant or symbolic, on wires that have been checked."""
        dims = [self._dims[wire] for wire in wires]
        if is_symbolic(value):
            array = as_symbolic(value, name)
            self._recording.check_scope(name, array._scope)
            value = constant_value(array)
            if value is None:
                return self._record(name, checked_parts(name, array, dims), wires, controls)
        return self._record(
            name, (), wires, controls, Constant(CONSTANT_CHECKS[name](value, math.prod(dims)))
        )

    def _angle(self, user: str, angle: object, role: str = "an angle") -> Scalar:
        """Check a number or an expression of this circuit's parameters, and return the IR's form of it."""
        if type(angle) is float and math.isfinite(2 * angle):  # a shortcut for the most common case
            return angle
        value, scope = scalar_of(user, role, angle)
        self._recording.check_scope(user, scope)
        return value

    def _wires(self, user: str, wires: Iterable[object], hint: str = "") -> Wires:
        return check_wires(user, wires, len(self._dims), hint)

    def _matrix_wires(self, user: str, given: Wires, first: str = "array") -> tuple[Wires, int]:
        """Check the wires that follow the argument `first`. Return them with the size of their matrix."""
        wires = self._wires(user, given)
        if not wires:
            raise InvalidValueError(f"{user}: list the wires after the {first}, as in {user}({first}, 0, 1)")
        return wires, math.prod(self._dims[wire] for wire in wires)

    def _check_qubits(self, user: str, wires: Wires, instead: str = _QUDIT_GATES) -> None:
        for wire in wires:
            if self._dims[wire] != 2:
                raise InvalidValueError(
                    f"{user}: needs qubits, but wire {wire} has dimension {self._dims[wire]}; "
                    f"for a qudit, use {instead}"
                )

    def _observable_on_own_wires(self, user: str, observable: PauliSum) -> PauliSum:
        """Put an observable on this circuit's wires. Refuse a wire or a parameter that the circuit lacks."""
        observable = placed_by_label(user, observable, self._wire_of)
        if observable._wires:
            highest_wire = observable._wires.bit_length() - 1
            self._wires(user, [highest_wire])
        self._recording.check_scope(user, observable._scope)
        return observable

    def _controls(self, name: str, controls: Any, targets: Wires) -> Controls:
        """Check the `controls` argument of a gate on `targets`, and return sorted (wire, level) pairs."""
        if controls is None:
            return ()
        user = f"{name} controls"
        has_levels = isinstance(controls, (dict, Mapping))  # the test for a Mapping alone is slower
        if not has_levels and not isinstance(controls, (set, frozenset)):
            controls = check_sequence(name, "controls", controls)
        wires = self._wires(user, controls)
        if has_levels:
            levels = [check_integer(user, "a level", level) for level in controls.values()]
        else:
            levels = [1] * len(wires)
        for wire, level in zip(wires, levels, strict=True):
            dimension = self._dims[wire]
            if wire in targets:
                raise InvalidValueError(
                    f"{name}: wire {wire} is both a control and one of the wires that it acts on, "
                    f"{show(list(targets))}"
                )
            if dimension != 2 and not has_levels:
                raise InvalidValueError(
                    f"{user}: wire {wire} has dimension {dimension}; write controls={{{wire}: level}}"
                )
            if not 0 <= level < dimension:
                raise InvalidValueError(
                    f"{user}: wire {wire} has levels 0 to {dimension - 1}, got level {show(level)}"
                )
        return tuple(sorted(zip(wires, levels, strict=True)))


def _check_dims(num_wires: object, dims: object) -> tuple[int, ...]:
    user = "Circuit"
    if (num_wires is None) == (dims is None):
        raise InvalidTypeError(f"{user}: give either a number of qubits or dims=[...]")
    if dims is None:
        count = check_integer(user, "the number of qubits", num_wires, "; for qudits, write dims=[...]")
        _check_wire_count(count)
        return (2,) * count
    result = tuple(check_integer(user, "a dimension", item) for item in check_sequence(user, "dims", dims))
    _check_wire_count(len(result))
    for dimension in result:
        if not 2 <= dimension <= MAX_DIMENSION:
            raise InvalidValueError(
                f"{user}: a dimension must be 2 to {MAX_DIMENSION}, got {show(dimension)}"
            )
    return result


def _check_wire_count(count: int) -> None:
    if not 1 <= count <= MAX_WIRES:
        raise InvalidValueError(f"Circuit: the number of wires must be 1 to {MAX_WIRES}, got {show(count)}")
