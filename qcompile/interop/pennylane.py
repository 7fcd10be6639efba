"""Circuits from PennyLane's tapes, and observables from its operators."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from qcompile.circuits.circuit import Circuit
from qcompile.circuits.recording import Bit
from qcompile.errors import InvalidTypeError, InvalidValueError
from qcompile.extras import import_extra
from qcompile.observables.pauli_sum import PauliSum
from qcompile.pennylane import gates, observables
from qcompile.pennylane.decomposition import decomposed
from qcompile.symbolic.arrays import Symbolic
from qcompile.validation import check_sequence, show

qml = import_extra("pennylane", "pennylane")
# PennyLane's templates do their arithmetic through autoray, and a symbolic array answers NumPy's calls.
import_extra("autoray", "pennylane").register_backend(Symbolic, "numpy")

_READINGS = (qml.measurements.SampleMP, qml.measurements.CountsMP, qml.measurements.ProbabilityMP)


def convert(x: Any, wires: Iterable[Any] | None) -> Circuit | PauliSum:
    if isinstance(x, qml.pauli.PauliWord | qml.pauli.PauliSentence):
        x = x.operation()
    if isinstance(x, qml.operation.Operator):
        values: list[Any] = []
        tree = observables.split(x, values)
        return observables.build(tree, map(qml.math.unwrap, values), _numbered(x.wires, wires))
    if not isinstance(x, qml.tape.QuantumScript):
        hint = "; qml.workflow.construct_tape(qnode)(*arguments) gives a QNode's" * isinstance(x, qml.QNode)
        raise InvalidTypeError(f"from_pennylane: expected a tape or an operator, got {show(x)}{hint}")
    with qml.QueuingManager.stop_recording():
        return _Importer(_numbered(x.wires, wires)).read(x)


def _numbered(used: Sequence[Hashable], listed: Iterable[Any] | None) -> dict[Hashable, int]:
    if listed is None:
        if all(isinstance(label, int | np.integer) and label >= 0 for label in used):
            return {label: int(label) for label in used}  # type: ignore[call-overload]
        listed = used
    labels = check_sequence(
        "from_pennylane", "wires", list(listed) if isinstance(listed, Iterable) else listed
    )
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


class _Importer:
    def __init__(self, wire_of: Mapping[Hashable, int]) -> None:
        self._wire_of = wire_of
        self._circuit = Circuit(max(wire_of.values(), default=0) + 1)
        self._bits: dict[Any, Bit] = {}

    def read(self, tape: Any) -> Circuit:
        if tape.batch_size is not None:
            raise InvalidValueError(
                "from_pennylane: the tape is broadcast; convert one row, and call its program with a batch"
            )
        for operation in self._with_symbols(tape):
            self._add(operation)
        read = [
            wire
            for each in tape.measurements
            if isinstance(each, _READINGS) and each.obs is None and each.mv is None
            for wire in each.wires or sorted(self._wire_of, key=self._wire_of.__getitem__)
        ]
        for label in dict.fromkeys(read):
            self._circuit.measure(self._wire_of[label])
        return self._circuit

    def _with_symbols(self, tape: Any) -> list[Any]:
        """The operations, with entries of "theta" for the values that are being trained."""
        values = tape.get_parameters(trainable_only=False, operations_only=True)
        trained = [s for s in tape.trainable_params if s < len(values) and qml.math.requires_grad(values[s])]
        shapes = [tuple(qml.math.shape(values[slot])) for slot in trained]
        values = [value if isinstance(value, float) else _plain(value) for value in values]
        if trained:
            ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes]).tolist()
            theta = self._circuit.parameter("theta", ends[-1])
            for slot, shape, start, end in zip(trained, shapes, [0, *ends], ends, strict=False):
                values[slot] = theta[start:end].reshape(shape)
        remaining = iter(values)
        return [_rebound(each, [next(remaining) for _ in each.data]) for each in tape.operations]

    def _add(self, operation: Any) -> None:
        circuit = self._circuit
        if isinstance(operation, qml.ops.MidMeasure):
            if operation.postselect is not None:
                raise InvalidValueError(
                    f"from_pennylane: postselection on wire {operation.wires[0]!r} is not supported"
                )
            wire = self._wire_of[operation.wires[0]]
            self._bits[operation] = circuit.measure(wire)
            if operation.reset:
                circuit.reset(wire)
        elif isinstance(operation, qml.ops.Conditional):
            bits = [self._bits[measurement] for measurement in operation.meas_val.measurements]
            for outcomes, is_taken in operation.meas_val.items():
                if is_taken:
                    with circuit.when(bits, list(outcomes)):
                        self._add(operation.base)
        else:
            for part in _naming(operation, lambda: decomposed([operation], _is_symbolic)):
                angles: list[Any] = []
                gates.add(circuit, gates.split(part, angles), angles, self._wire_of)


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, Symbolic)


def _plain(value: Any) -> Any:
    """Without its framework's wrapping. A sparse matrix stays as it is."""
    return value if hasattr(value, "toarray") else qml.math.unwrap([value])[0]


def _rebound(operation: Any, values: list[Any]) -> Any:
    if all(new is old for new, old in zip(values, operation.data, strict=True)):
        return operation
    return _naming(operation, lambda: qml.ops.functions.bind_new_parameters(operation, values))


def _naming(operation: Any, work: Any) -> Any:
    try:
        return work()
    except (TypeError, AttributeError) as error:
        raise InvalidValueError(
            f"from_pennylane: PennyLane cannot decompose {operation.name} with symbolic values ({error}); "
            "mark them as not trainable, or decompose the tape first"
        ) from error
