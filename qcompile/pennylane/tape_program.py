"""The program for a tape's structure, with its derivatives in the order of the tape's parameters."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits import outputs
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.pennylane import gates, observables
from qcompile.pennylane.structure import PREPARATIONS, OutputStructure, SplitTape, TapeStructure
from qcompile.pennylane.trained_arrays import TrainedStatePrep
from qcompile.programs.compilation import compile


class TapeProgram:
    """Runs any tape of one structure. `trained` has the indices of the parameters to differentiate by."""

    def __init__(self, structure: TapeStructure, options: Mapping[str, Any]) -> None:
        self._labels = _wire_order(structure)
        wire_of = {label: wire for wire, label in enumerate(self._labels)}
        self._constant_params = structure.constant_params()
        self._column_of = {index: column for column, index in enumerate(structure.broadcast_params)}
        self._trained_amplitudes = _trained_amplitudes(structure, wire_of)

        circuit = Circuit(len(self._labels))
        symbols = list(circuit.parameter("shared", structure.num_params))
        if self._column_of:
            by_row = circuit.parameter("by_row", len(self._column_of))
            for index, column in self._column_of.items():
                symbols[index] = by_row[column]
        remaining = iter(symbols)
        for gate in structure.gates:
            angles = list(islice(remaining, gate.num_params))
            if gate.kind not in PREPARATIONS:
                gates.add(circuit, gate, angles, wire_of)
        built = tuple(_build_output(output, remaining, wire_of) for output in structure.outputs)
        self.is_scalar = [output.name for output in structure.outputs] == ["expval"]
        self._program = compile(circuit, built[0] if self.is_scalar else built, **options)

    def run(self, tape: SplitTape, random: np.random.Generator | None = None) -> tuple[Any, ...]:
        results = self._program(**self._arguments(tape), seed=random)
        return tuple(map(_as_numpy, [results] if self.is_scalar else results))

    def value_and_grad(self, tape: SplitTape, trained: Sequence[int]) -> tuple[Any, list[Array]]:
        value, gradient = self._program.value_and_grad(**self._derivative_arguments(tape))
        return _as_numpy(value), self._select(gradient, trained)

    def jacobians(self, tape: SplitTape, trained: Sequence[int]) -> list[list[Array]]:
        """For each output, its derivative by each trained parameter."""
        jacobians = self._program.jacobian(**self._derivative_arguments(tape))
        return [self._select(each, trained) for each in ([jacobians] if self.is_scalar else jacobians)]

    def vjp(self, tape: SplitTape, cotangents: Sequence[Array], trained: Sequence[int]) -> list[Array]:
        conjugates = tuple(map(np.conj, cotangents))  # PennyLane's cotangents follow Autograd's convention
        cotangent = conjugates[0] if self.is_scalar else conjugates
        gradient = self._program.vjp(cotangent=cotangent, **self._derivative_arguments(tape))
        return self._select(gradient, trained)

    def _arguments(self, tape: SplitTape) -> dict[str, Any]:
        values = {"shared": tape.shared}
        if tape.by_row is not None:
            values["by_row"] = tape.by_row
        if tape.preparation is None:
            return {"values": values}
        state = tape.preparation.state_vector(wire_order=self._labels)
        state = np.asarray(state.toarray() if hasattr(state, "toarray") else state)
        rows = tape.preparation.batch_size
        return {"values": values, "initial_state": state.reshape((-1,) if rows is None else (rows, -1))}

    def _derivative_arguments(self, tape: SplitTape) -> dict[str, Any]:
        arguments = self._arguments(tape)
        if self._trained_amplitudes:
            arguments["wrt"] = [*arguments["values"], "initial_state"]
        return arguments

    def _select(self, derivatives: Mapping[str, Array], trained: Sequence[int]) -> list[Array]:
        return [self._derivative(derivatives, index) for index in trained]

    def _derivative(self, derivatives: Mapping[str, Array], index: int) -> Array:
        if index in self._constant_params:
            raise InvalidValueError(
                f"parameter {index} of the tape belongs to {self._constant_params[index]}, which the adjoint "
                "method cannot differentiate; mark it as not trainable, or use another diff_method"
            )
        count = len(self._trained_amplitudes)
        if index < 2 * count:  # a TrainedStatePrep has the first parameters: real parts, then imaginary parts
            entry = derivatives["initial_state"][..., self._trained_amplitudes[index % count]]
            return entry.real if index < count else entry.imag
        if index in self._column_of:
            return derivatives["by_row"][..., self._column_of[index]]
        return derivatives["shared"][..., index]


def _wire_order(structure: TapeStructure) -> list[Hashable]:
    """The label of each wire. A state output decides the order, and otherwise neighbours stay together."""
    labels: list[Any] = structure.labels() or [0]
    state_orders = [output.labels for output in structure.outputs if output.name == "state"]
    if not state_orders:
        return sorted(labels) if all(type(label) is int for label in labels) else labels
    if len(set(state_orders)) > 1 or len(state_orders[0]) < len(labels):
        raise InvalidValueError("a state must be over all the wires of its tape, in one order")
    return list(state_orders[0])


def _trained_amplitudes(structure: TapeStructure, wire_of: Mapping[Hashable, int]) -> list[int]:
    """For each amplitude of a TrainedStatePrep, its index in the state of all the wires."""
    if not structure.gates or structure.gates[0].kind is not TrainedStatePrep:
        return []
    indices = [0]
    for label in structure.gates[0].targets:
        stride = 2 ** (len(wire_of) - 1 - wire_of[label])
        indices = [index + step for index in indices for step in (0, stride)]
    return indices


def _build_output(output: OutputStructure, symbols: Iterator[Any], wire_of: Mapping[Hashable, int]) -> Any:
    for _ in range(output.num_unused_params):
        next(symbols)
    function = getattr(outputs, output.name)
    wires = [wire_of[label] for label in output.labels]
    if output.observable is not None:
        return function(observables.build(output.observable, symbols, wire_of))
    if output.target is not None:
        return function(output.target.array, wires)
    if output.shots is not None:
        return function(output.shots, wires)
    return function() if output.name == "state" else function(wires)


def _as_numpy(result: Any) -> Any:
    return np.float64(result) if isinstance(result, float) else result
