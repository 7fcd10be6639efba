"""Split a tape into a hashable structure, which is compiled once, and the numbers of one call.

The numbers are in the order of the tape's parameters. Unless an array is traced, a parameter has the same
index here as in the tape.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane import measurements
from scipy import sparse

from qcompile._support.errors import InvalidValueError
from qcompile.ir.operations import Constant
from qcompile.pennylane import gates, observables
from qcompile.pennylane.frameworks import framework_of, is_traced, real_vector
from qcompile.pennylane.gates import GateStructure
from qcompile.pennylane.observables import ObservableStructure
from qcompile.pennylane.outcomes import Outcome, Outcomes, on_outcomes
from qcompile.pennylane.trained_arrays import TracedArray

_OUTPUTS_OF_WIRES = {
    measurements.StateMP: "state",
    measurements.DensityMatrixMP: "density_matrix",
    measurements.ProbabilityMP: "probabilities",
    measurements.PurityMP: "purity",
}
_OUTPUTS_OF_OBSERVABLES = {measurements.ExpectationMP: "expval", measurements.VarianceMP: "variance"}
OUTPUTS = _OUTPUTS_OF_WIRES | _OUTPUTS_OF_OBSERVABLES
"""The measurements that a program gives directly, with the name of the output for each."""


class OutputStructure(NamedTuple):
    """One of qcompile's outputs, as the name of its function and the arguments for it."""

    name: str
    labels: tuple[Hashable, ...] = ()
    observable: ObservableStructure | None = None
    shots: int | None = None
    target: Constant | None = None
    """The state of a fidelity. Without it, a fidelity takes its state from a parameter."""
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
    array_params: tuple[tuple[int, tuple[int, ...]], ...]
    """The index and the shape of each parameter that is a traced array."""

    def labels(self) -> list[Hashable]:
        """The label of every wire, in the order of first use."""
        labels = [label for gate in self.gates for label in gate.labels]
        for output in self.outputs:
            labels += output.labels
            labels += [label for node in output.nodes() for label in node.labels]
        return [label for label in dict.fromkeys(labels) if not isinstance(label, Outcome)]

    def constant_params(self) -> dict[int, str]:
        """The index of each parameter that has no derivative, with the words for what it belongs to."""
        owners = [gate.array_name for gate in self.gates for _ in range(gate.num_params)]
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
    values: list[Any]
    """A value for each parameter: a number, a number for each row, or a TracedArray."""
    preparation: Any
    """The StatePrep that starts the tape, or None. It becomes the initial state of the call."""

    @staticmethod
    def of(tape: Any) -> "SplitTape":
        """Split a tape without shots."""
        values: list[Any] = []
        outcomes: Outcomes = {}
        gate_structures, preparation = split_operations(tape.operations, values, outcomes)
        outputs = [_split_measurement(on_outcomes(each, outcomes), values) for each in tape.measurements]
        return SplitTape.from_parts(gate_structures, outputs, values, preparation)

    @staticmethod
    def from_parts(
        gates: Sequence[GateStructure],
        outputs: Sequence[OutputStructure],
        values: list[Any],
        preparation: Any,
    ) -> "SplitTape":
        broadcast = tuple(index for index, value in enumerate(values) if getattr(value, "ndim", 0))
        arrays = tuple((index, each.shape) for index, each in enumerate(values) if type(each) is TracedArray)
        structure = TapeStructure(tuple(gates), tuple(outputs), len(values), broadcast, arrays)
        return SplitTape(structure, values, preparation)

    def framework(self) -> str:
        arrays = [self.values[index].value for index, _ in self.structure.array_params]
        start = () if self.preparation is None else self.preparation.data
        numbers = [value for value in self.values if type(value) is not TracedArray]
        return framework_of([*numbers, *arrays, *start])

    def by_name(self, framework: str) -> dict[str, Any]:
        """The values of the program's parameters. "shared" has the placeholder 0 for those of the others."""
        shared = self.values.copy()
        named = {}
        if self.structure.broadcast_params:
            rows = [shared[index] for index in self.structure.broadcast_params]
            named["by_row"] = real_vector(rows, framework)
        for index in self.structure.broadcast_params:
            shared[index] = 0.0
        for index, _ in self.structure.array_params:
            named[f"array_{index}"] = shared[index].value
            shared[index] = 0.0
        return {"shared": real_vector(shared, framework), **named}


def split_operations(
    operations: Sequence[Any], values: list[Any], outcomes: Outcomes
) -> tuple[list[GateStructure], Any]:
    """Return the operations' structures and the StatePrep that starts them, and append to `values`."""
    if not operations or not isinstance(operations[0], qml.StatePrep):
        return [gates.split(operation, values, outcomes) for operation in operations], None
    preparation, *rest = operations
    values.append(0.0)
    first = GateStructure(qml.StatePrep, preparation.wires.labels, 1, array_name="StatePrep")
    return [first, *(gates.split(operation, values, outcomes) for operation in rest)], preparation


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
        state, labels = _projected_state(observable), observable.wires.labels
        if is_traced(state):
            values.append(TracedArray(state, (2 ** len(labels),)))
            return OutputStructure("fidelity", labels)
        values.append(0.0)
        return OutputStructure("fidelity", labels, target=Constant(state), num_unused_params=1)
    return OutputStructure(OUTPUTS[kind], (), observables.split(observable, values))


def _projected_state(projector: Any) -> Any:
    """A Projector holds either the amplitudes of its state, or a bit for each wire."""
    given, count = projector.data[0], len(projector.wires)
    if not is_traced(given):
        given = np.asarray(qml.math.unwrap(given))
    if len(given) > count:
        return given
    index = sum(bit * 2**place for place, bit in enumerate(given[::-1]))
    return 1.0 * (index == np.arange(2**count))
