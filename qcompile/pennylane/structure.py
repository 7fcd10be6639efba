"""Split a tape into a hashable structure, which is compiled once, and the numbers of one call.

The numbers are in the order of the tape's parameters, so a parameter has the same index here as in the tape.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane import measurements
from scipy import sparse

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.ir.operations import Constant
from qcompile.pennylane import gates, observables
from qcompile.pennylane.gates import GateStructure
from qcompile.pennylane.observables import ObservableStructure
from qcompile.pennylane.trained_arrays import TrainedStatePrep

_OUTPUTS_OF_WIRES = {
    measurements.StateMP: "state",
    measurements.DensityMatrixMP: "density_matrix",
    measurements.ProbabilityMP: "probabilities",
    measurements.PurityMP: "purity",
}
_OUTPUTS_OF_OBSERVABLES = {measurements.ExpectationMP: "expval", measurements.VarianceMP: "variance"}
OUTPUTS = _OUTPUTS_OF_WIRES | _OUTPUTS_OF_OBSERVABLES
"""The measurements that a program gives directly, with the name of the output for each."""
PREPARATIONS = (qml.StatePrep, TrainedStatePrep)


class OutputStructure(NamedTuple):
    """One of qcompile's outputs, as the name of its function and the arguments for it."""

    name: str
    labels: tuple[Hashable, ...] = ()
    observable: ObservableStructure | None = None
    shots: int | None = None
    target: Constant | None = None
    num_unused_params: int = 0
    """The number of the tape's parameters that belong to an observable which the output has replaced."""

    def nodes(self) -> Iterator[ObservableStructure]:
        if self.observable is not None:
            yield from self.observable.nodes()


class TapeStructure(NamedTuple):
    gates: tuple[GateStructure, ...]
    outputs: tuple[OutputStructure, ...]
    num_params: int
    broadcast_params: tuple[int, ...]
    """The indices of the parameters that have a value for each row."""

    def labels(self) -> list[Hashable]:
        """The label of every wire, in the order of first use."""
        labels = [label for gate in self.gates for label in gate.labels]
        for output in self.outputs:
            labels += output.labels
            labels += [label for node in output.nodes() for label in node.labels]
        return list(dict.fromkeys(labels))

    def constant_params(self) -> dict[int, str]:
        """The index of each parameter that has no derivative, with the words for what it belongs to."""
        owners = [gate.constant_name for gate in self.gates for _ in range(gate.num_params)]
        for output in self.outputs:
            owners += ["an observable's matrix"] * output.num_unused_params
            for node in output.nodes():
                if node.kind == "matrix":
                    owners += ["an observable's matrix"] * node.num_params
                elif node.kind == "scaled":
                    owners.append(None if node.complex_factor is None else "a complex coefficient")
        return {index: owner for index, owner in enumerate(owners) if owner}


class SplitTape(NamedTuple):
    structure: TapeStructure
    shared: Array
    """A value for each parameter. A broadcast parameter has the placeholder 0."""
    by_row: Array | None
    """A column for each broadcast parameter, if there are any."""
    preparation: Any
    """The StatePrep that starts the tape, or None. It becomes the initial state of the call."""

    @staticmethod
    def of(tape: Any) -> "SplitTape":
        """Split a tape without shots."""
        values: list[Any] = []
        gate_structures, preparation = split_operations(tape.operations, values)
        outputs = [_split_measurement(measurement, values) for measurement in tape.measurements]
        return SplitTape.from_parts(gate_structures, outputs, values, preparation)

    @staticmethod
    def from_parts(
        gates: Sequence[GateStructure],
        outputs: Sequence[OutputStructure],
        values: list[Any],
        preparation: Any,
    ) -> "SplitTape":
        broadcast = tuple(index for index, value in enumerate(values) if getattr(value, "ndim", 0))
        by_row = None
        if broadcast:
            by_row = _real_array([values[index] for index in broadcast]).T
            values = [0.0 if getattr(value, "ndim", 0) else value for value in values]
        structure = TapeStructure(tuple(gates), tuple(outputs), len(values), broadcast)
        return SplitTape(structure, _real_array(values), by_row, preparation)


def split_operations(operations: Sequence[Any], values: list[Any]) -> tuple[list[GateStructure], Any]:
    """Return the operations' structures and the StatePrep that starts them, and append to `values`."""
    if not operations or not isinstance(operations[0], PREPARATIONS):
        return [gates.split(operation, values) for operation in operations], None
    preparation, *rest = operations
    labels, num_params = preparation.wires.labels, len(preparation.data)
    values += [0.0] * num_params
    if isinstance(preparation, TrainedStatePrep):
        first = GateStructure(TrainedStatePrep, labels, num_params)
    else:
        first = GateStructure(qml.StatePrep, labels, num_params, constant_name="StatePrep")
    return [first, *(gates.split(operation, values) for operation in rest)], preparation


def _split_measurement(measurement: Any, values: list[Any]) -> OutputStructure:
    kind, observable = type(measurement), measurement.obs
    if kind in _OUTPUTS_OF_WIRES:
        if observable is not None and observable.diagonalizing_gates():
            raise InvalidValueError(f"the measurement {measurement} needs the device's preprocessing")
        num_params = 0 if observable is None else len(observable.data)
        values += [0.0] * num_params
        return OutputStructure(OUTPUTS[kind], measurement.wires.labels, num_unused_params=num_params)
    if kind not in _OUTPUTS_OF_OBSERVABLES:
        raise InvalidValueError(f"the measurement {measurement} is not supported without shots")
    if observable is None:
        diagonal = sparse.diags(1.0 * measurement.eigvals())
        return OutputStructure(OUTPUTS[kind], (), observables.matrix_structure(diagonal, measurement.wires))
    if isinstance(observable, qml.Projector) and kind is measurements.ExpectationMP:
        # As a sum of Pauli words, a projector on n wires would have at least 2ⁿ terms.
        values.append(0.0)
        target = Constant(_projected_state(observable))
        return OutputStructure("fidelity", observable.wires.labels, target=target, num_unused_params=1)
    return OutputStructure(OUTPUTS[kind], (), observables.split(observable, values))


def _projected_state(projector: Any) -> Array:
    """A Projector holds either the amplitudes of its state, or a bit for each wire."""
    amplitudes_or_bits = np.asarray(projector.data[0])
    if len(amplitudes_or_bits) > len(projector.wires):
        return amplitudes_or_bits
    state = np.zeros((2,) * len(projector.wires))
    state[tuple(amplitudes_or_bits.astype(int))] = 1
    return state.ravel()


def _real_array(values: list[Any]) -> Array:
    try:
        array = np.array(values)
    except ValueError:
        raise InvalidValueError("the broadcast parameters of a tape must all have one length") from None
    if array.dtype.kind == "c" and array.imag.any():
        raise InvalidValueError(f"an angle must be real, got {array[array.imag != 0][0]}")
    return array.real
