"""The program for a tape's structure, which runs in NumPy or inside a framework that differentiates it."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pennylane as qml

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits import outputs
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.recording import Bit
from qcompile.interop.autodiff import BroadcastingProgram
from qcompile.pennylane import autograd_function, gates, observables
from qcompile.pennylane.outcomes import Outcome
from qcompile.pennylane.structure import OutputStructure, SplitTape, TapeStructure
from qcompile.programs.compilation import compile
from qcompile.programs.program import Program


class TapeProgram:
    """Runs any tape of one structure. `trained` has the indices of the parameters to differentiate by."""

    def __init__(self, structure: TapeStructure, options: Mapping[str, Any]) -> None:
        self._labels = _wire_order(structure)
        wire_of = {label: wire for wire, label in enumerate(self._labels)}
        self._constant_params = structure.constant_params()
        self._column_of = {index: column for column, index in enumerate(structure.broadcast_params)}

        circuit = Circuit(len(self._labels))
        symbols = list(circuit.parameter("shared", structure.num_params))
        if self._column_of:
            by_row = circuit.parameter("by_row", len(self._column_of))
            for index, column in self._column_of.items():
                symbols[index] = by_row[column]
        for index, shape in structure.array_params:
            symbols[index] = circuit.parameter(f"array_{index}", shape, dtype=complex)
        remaining = iter(symbols)
        bits: dict[Hashable, Bit] = {}
        for gate in structure.gates:
            angles = list(islice(remaining, gate.num_params))
            if gate.kind is not qml.StatePrep:
                gates.add(circuit, gate, angles, wire_of, bits)
        for output in filter(_reads_outcomes, structure.outputs):  # only a sampler's has wires beside them
            bits |= {label: circuit.measure(wire_of[label]) for label in output.labels if label in wire_of}
        built = tuple(_build_output(output, remaining, wire_of, bits) for output in structure.outputs)
        self._program = compile(circuit, built, **options)
        self._functions: dict[str, Callable[..., Any]] = {}

    def run(self, tape: SplitTape, random: np.random.Generator | None = None) -> tuple[Any, ...]:
        return tuple(map(_as_numpy, self._program(**self._arguments(tape), seed=random)))

    def run_in(self, framework: str, tape: SplitTape) -> tuple[Any, ...]:
        """The results as arrays of the framework, which can differentiate them to any order."""
        if framework not in self._functions:
            self._functions[framework] = _framework_function(self._program, framework)
        start = None if tape.preparation is None else self._initial_state(tape.preparation)
        return tuple(self._functions[framework](tape.by_name(framework), initial_state=start))

    def jacobians(self, tape: SplitTape, trained: Sequence[int]) -> list[list[Array]]:
        """For each output, its derivative by each trained parameter."""
        return [self._select(each, trained) for each in self._program.jacobian(**self._arguments(tape))]

    def vjp(self, tape: SplitTape, cotangents: Sequence[Array], trained: Sequence[int]) -> list[Array]:
        conjugates = tuple(map(np.conj, cotangents))  # PennyLane's cotangents follow Autograd's convention
        return self._select(self._program.vjp(cotangent=conjugates, **self._arguments(tape)), trained)

    def _arguments(self, tape: SplitTape) -> dict[str, Any]:
        start = None if tape.preparation is None else np.asarray(self._initial_state(tape.preparation))
        return {"values": tape.by_name("numpy"), "initial_state": start}

    def _initial_state(self, preparation: Any) -> Any:
        state = preparation.state_vector(wire_order=self._labels)
        if hasattr(state, "toarray"):
            state = state.toarray()
        rows = preparation.batch_size
        return qml.math.reshape(state, (-1,) if rows is None else (rows, -1))

    def _select(self, derivatives: Mapping[str, Array], trained: Sequence[int]) -> list[Array]:
        return [self._derivative(derivatives, index) for index in trained]

    def _derivative(self, derivatives: Mapping[str, Array], index: int) -> Array:
        if index in self._constant_params:
            raise InvalidValueError(
                f"parameter {index} of the tape belongs to {self._constant_params[index]}, which is a "
                "constant in this Jacobian; mark it as not trainable"
            )
        if index in self._column_of:
            return derivatives["by_row"][..., self._column_of[index]]
        return derivatives["shared"][..., index]


def _framework_function(program: Program, framework: str) -> Callable[..., Any]:
    """As on default.qubit, the derivative by a prepared state includes the change of its norm."""
    model = BroadcastingProgram("qcompile.qubit", program)
    if framework == "torch":
        from qcompile import torch

        return torch._function(model, normalizes=False)
    if framework == "jax":
        from qcompile import jax

        return jax._function(model, normalizes=False)
    return autograd_function.function(model)


def _wire_order(structure: TapeStructure) -> list[Hashable]:
    """The label of each wire. A state output decides the order, and otherwise neighbours stay together."""
    labels: list[Any] = structure.labels() or [0]
    state_orders = [output.labels for output in structure.outputs if output.name == "state"]
    if not state_orders:
        return sorted(labels) if all(type(label) is int for label in labels) else labels
    if len(set(state_orders)) > 1 or len(state_orders[0]) < len(labels):
        raise InvalidValueError("a state must be over all the wires of its tape, in one order")
    return list(state_orders[0])


def _reads_outcomes(output: OutputStructure) -> bool:
    return any(isinstance(label, Outcome) for label in output.labels)


def _build_output(
    output: OutputStructure,
    symbols: Iterator[Any],
    wire_of: Mapping[Hashable, int],
    bits: Mapping[Hashable, Bit],
) -> Any:
    for _ in range(output.num_unused_params):
        next(symbols)
    function = getattr(outputs, output.name)
    if _reads_outcomes(output):
        listed = [bits[label] for label in output.labels]
        return function(bits=listed) if output.shots is None else function(output.shots, bits=listed)
    wires = [wire_of[label] for label in output.labels]
    if output.observable is not None:
        return function(observables.build(output.observable, symbols, wire_of))
    if output.name == "fidelity":
        return function(next(symbols) if output.target is None else output.target.array, wires)
    if output.shots is not None:
        return function(output.shots, wires)
    return function() if output.name == "state" else function(wires)


def _as_numpy(result: Any) -> Any:
    return np.float64(result) if isinstance(result, float) else result
