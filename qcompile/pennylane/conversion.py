"""`from_pennylane`: give each label a wire, and convert a tape or an operator."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

import autoray
import numpy as np
import pennylane as qml

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_sequence, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.pennylane import gates, observables
from qcompile.pennylane.decomposition import decompose
from qcompile.pennylane.outcomes import Outcomes
from qcompile.pennylane.trained_arrays import TracedArray
from qcompile.pennylane.wire_order import default_wire_order

# PennyLane's templates do their arithmetic through autoray, and a symbolic array supports NumPy's functions.
autoray.register_backend(Symbolic, "numpy")

_READOUTS = (qml.measurements.SampleMP, qml.measurements.CountsMP, qml.measurements.ProbabilityMP)
"""The final measurements that become measurements of wires in the circuit."""


def convert(x: Any, wires: Iterable[Any] | None) -> Circuit | PauliSum:
    with qml.QueuingManager.stop_recording():
        if isinstance(x, qml.pauli.PauliWord | qml.pauli.PauliSentence):
            x = x.operation()
        is_operator = isinstance(x, qml.operation.Operator)
        if not is_operator and not isinstance(x, qml.tape.QuantumScript):
            message = f"from_pennylane: expected a tape or an operator, got {show(x)}"
            if isinstance(x, qml.QNode):
                message += "; qml.workflow.construct_tape(qnode)(*arguments) gives a QNode's"
            raise InvalidTypeError(message)
        if x.batch_size is not None:
            raise InvalidValueError(
                f"from_pennylane: the {'operator' if is_operator else 'tape'} is broadcast; convert one row, "
                "and call its program with a batch"
            )
        wire_of = _default_wires(x.wires, is_operator) if wires is None else _listed_wires(x.wires, wires)
        if not is_operator:
            return _Converter(wire_of, [] if wires is None else list(wire_of)).convert(x)
        values: list[Any] = []
        structure = observables.split(x, values)
        observable = observables.build(structure, map(_unwrap, values), wire_of)
        observable._labels = frozenset((wire_of[label], label) for label in x.wires)
        return observable


def _is_wire_number(label: Any) -> bool:
    """PennyLane compares labels by equality, so 1.0 is the same wire as 1."""
    return isinstance(label, int | float | np.integer | np.floating) and bool(label >= 0 and label % 1 == 0)


def _default_wires(used: Sequence[Hashable], is_operator: bool) -> dict[Hashable, int]:
    others = [label for label in used if not _is_wire_number(label)]
    if not others:
        return {label: int(label) for label in used}  # type: ignore[call-overload]
    if is_operator:
        raise InvalidValueError(
            f"from_pennylane: the label {show(others[0])} is not a wire number, and an operator does not "
            "know the order of its circuit's labels; pass them, as in wires=tape.wires, for both"
        )
    return {label: wire for wire, label in enumerate(used)}


def _listed_wires(used: Sequence[Hashable], listed: Iterable[Any]) -> dict[Hashable, int]:
    if isinstance(listed, Iterable):
        listed = list(listed)
    labels = check_sequence("from_pennylane", "wires", listed)
    try:
        wire_of = {label: wire for wire, label in enumerate(labels)}
    except TypeError:
        raise InvalidTypeError(f"from_pennylane: each label must be hashable, got {show(labels)}") from None
    if len(wire_of) < len(labels):
        raise InvalidValueError(f"from_pennylane: wires must not repeat a label, got {show(labels)}")
    for label in used:
        if label not in wire_of:
            raise InvalidValueError(
                f"from_pennylane: the label {show(label)} is not among wires={show(labels)}"
            )
    return wire_of


class _Converter:
    def __init__(self, wire_of: Mapping[Hashable, int], listed_labels: Sequence[Hashable]) -> None:
        self._wire_of = wire_of
        self._listed_labels = listed_labels
        self._circuit = Circuit(max(wire_of.values(), default=0) + 1)
        self._circuit._wire_of = wire_of
        self._outcomes: Outcomes = {}
        self._bits: dict[Hashable, Bit] = {}

    def convert(self, tape: Any) -> Circuit:
        for operation in self._operations_with_symbols(tape):
            self._add(operation)
        self._add_readouts(tape)
        return self._circuit

    def _add_readouts(self, tape: Any) -> None:
        """Measure the wires of each final sample, counts or probs, in the eigenbasis of its observable."""
        finals = [each for each in tape.measurements if each.mv is None]
        readouts = [each for each in finals if isinstance(each, _READOUTS)]
        labels: list[Hashable] = []
        for readout in readouts:
            labels += readout.wires or self._listed_labels or default_wire_order(tape)
        rotations = _basis_change(readouts, finals)
        for rotation in rotations:
            self._add(rotation)
        for label in dict.fromkeys(labels):
            self._circuit.measure(self._wire_of[label])
        for rotation in reversed(rotations):  # so that an output of the same observable is still right
            self._add(qml.ops.Adjoint(rotation))

    def _operations_with_symbols(self, tape: Any) -> list[Any]:
        """The tape's operations, with entries of the parameter "theta" in place of the trainable values."""
        values = tape.get_parameters(trainable_only=False, operations_only=True)
        shapes = {
            index: tuple(qml.math.shape(values[index]))
            for index in tape.trainable_params
            if index < len(values) and qml.math.requires_grad(values[index])
        }
        if shapes:
            theta = self._circuit.parameter("theta", sum(map(math.prod, shapes.values())))
            start = 0
            for index, shape in shapes.items():
                values[index] = theta[start : start + math.prod(shape)].reshape(shape)
                start += math.prod(shape)
        remaining = iter(values)
        return [_rebind(each, [next(remaining) for _ in each.data]) for each in tape.operations]

    def _add(self, operation: Any) -> None:
        if isinstance(operation, qml.Snapshot):
            raise InvalidValueError(
                "from_pennylane: a circuit cannot hold a Snapshot; convert the operations before it as a "
                "tape of their own, or leave it out"
            )
        with _explaining_symbolic_failures(operation):
            parts = decompose([operation], _is_symbolic)
        for part in parts:
            angles: list[Any] = []
            gate = gates.split(part, angles, self._outcomes)
            gates.add(self._circuit, gate, list(map(_unwrap, angles)), self._wire_of, self._bits)


def _basis_change(readouts: Sequence[Any], finals: Sequence[Any]) -> list[Any]:
    """The gates that take the readouts to the computational basis. A conflict of bases is an error."""
    rotations: list[Any] = []
    rotated: set[Hashable] = set()
    for readout in readouts:
        if readout.obs is None:
            continue
        if not readout.obs.has_diagonalizing_gates:
            raise InvalidValueError(f"from_pennylane: {readout} has no eigenbasis to be measured in")
        own = observables.diagonalizing_gates(readout.obs)
        wires = {label for gate in own for label in gate.wires}
        for other in finals:
            shared = wires & set(other.wires or wires)
            if isinstance(other, _READOUTS):
                theirs = observables.diagonalizing_gates(other.obs)
                agrees = _gates_on(shared, theirs) == _gates_on(shared, own)
            else:
                agrees = not shared or other.obs == readout.obs
            if not agrees:
                raise InvalidValueError(
                    f"from_pennylane: {readout} and {other} need different bases on a wire; convert a tape "
                    "for each, such as tape.copy(measurements=tape.measurements[:1])"
                )
        rotations += [gate for gate in own if rotated.isdisjoint(gate.wires)]
        rotated |= wires
    return rotations


def _gates_on(labels: set[Hashable], operations: Sequence[Any]) -> dict[Hashable, list[Any]]:
    return {label: [each for each in operations if label in each.wires] for label in labels}


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, Symbolic)


def _unwrap(value: Any) -> Any:
    """Take a value out of its framework's tensor. A symbol or a sparse matrix stays as it is."""
    if isinstance(value, TracedArray):
        value = value.value
    if isinstance(value, float | Symbolic) or hasattr(value, "toarray"):
        return value
    return qml.math.unwrap([value])[0]


def _rebind(operation: Any, values: list[Any]) -> Any:
    if not any(map(_is_symbolic, values)):
        return operation
    if isinstance(operation, qml.ops.Evolution):  # its constructor would make the time complex
        operation = copy(operation)
        operation.data = tuple(values)
        return operation
    with _explaining_symbolic_failures(operation):
        return qml.ops.functions.bind_new_parameters(operation, list(map(_unwrap, values)))


@contextmanager
def _explaining_symbolic_failures(operation: Any) -> Iterator[None]:
    try:
        yield
    except (
        TypeError,
        AttributeError,
        ImportError,
    ) as error:  # autoray cannot import a function that it lacks
        raise InvalidValueError(
            f"from_pennylane: PennyLane cannot decompose {operation.name} with symbolic values ({error}); "
            "mark them as not trainable, or decompose the tape first"
        ) from error
