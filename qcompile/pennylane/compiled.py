"""The program for an outline, and its derivatives in PennyLane's order of parameters."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits import outputs
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.pennylane import gates, observables
from qcompile.pennylane.outline import CONSTANT_PREPARATION, Job, Outline, Request, constant_slots, labels_of
from qcompile.pennylane.trained import Amplitudes
from qcompile.programs.compilation import compile


class Compiled:
    def __init__(self, outline: Outline, slots: int, options: Mapping[str, Any]) -> None:
        self._labels = _wire_order(outline)
        self._constant_slots = constant_slots(outline)
        self._columns = {slot: column for column, slot in enumerate(outline.broadcast)}
        wire_of = {label: wire for wire, label in enumerate(self._labels)}
        self._amplitudes = _amplitude_indices(outline, wire_of)
        circuit = Circuit(len(self._labels))
        shared = circuit.parameter("shared", slots)
        by_row = circuit.parameter("by_row", len(self._columns)) if self._columns else shared
        angles = (
            by_row[self._columns[slot]] if slot in self._columns else shared[slot] for slot in range(slots)
        )
        for form in outline.forms:
            own = list(islice(angles, form.slots))
            if form.kind not in (CONSTANT_PREPARATION, Amplitudes):
                gates.add(circuit, form, own, wire_of)
        requested = tuple(_output(request, angles, wire_of) for request in outline.requests)
        self.is_scalar = [request.name for request in outline.requests] == ["expval"]
        self._program = compile(circuit, requested[0] if self.is_scalar else requested, **options)

    def _arguments(self, job: Job) -> dict[str, Any]:
        values = {"shared": job.shared} | ({} if job.by_row is None else {"by_row": job.by_row})
        if job.preparation is None:
            return {"values": values}
        state = job.preparation.state_vector(wire_order=self._labels)
        state = np.asarray(state.toarray() if hasattr(state, "toarray") else state)
        rows = job.preparation.batch_size
        return {"values": values, "initial_state": state.reshape((-1,) if rows is None else (rows, -1))}

    def _derivative_arguments(self, job: Job) -> dict[str, Any]:
        arguments = self._arguments(job)
        if self._amplitudes:
            arguments["wrt"] = [*arguments["values"], "initial_state"]
        return arguments

    def run(self, job: Job, random: np.random.Generator | None = None) -> tuple[Any, ...]:
        results = self._program(**self._arguments(job), seed=random)
        return tuple(map(_as_numpy, [results] if self.is_scalar else results))

    def value_and_grad(self, job: Job, trained: Sequence[int]) -> tuple[Any, list[Array]]:
        value, gradient = self._program.value_and_grad(**self._derivative_arguments(job))
        return _as_numpy(value), self._by_slot(gradient, trained)

    def jacobians(self, job: Job, trained: Sequence[int]) -> list[list[Array]]:
        """For each output, its derivative by each trained parameter."""
        jacobians = self._program.jacobian(**self._derivative_arguments(job))
        return [self._by_slot(each, trained) for each in ([jacobians] if self.is_scalar else jacobians)]

    def vjp(self, job: Job, cotangents: Sequence[Array], trained: Sequence[int]) -> list[Array]:
        conjugates = tuple(map(np.conj, cotangents))  # PennyLane's are in Autograd's convention
        cotangent = conjugates[0] if self.is_scalar else conjugates
        return self._by_slot(
            self._program.vjp(cotangent=cotangent, **self._derivative_arguments(job)), trained
        )

    def _by_slot(self, derivatives: Mapping[str, Array], trained: Sequence[int]) -> list[Array]:
        for slot in self._constant_slots.keys() & trained:
            raise InvalidValueError(
                f"parameter {slot} of the tape belongs to {self._constant_slots[slot]}, which the adjoint "
                "method cannot differentiate; mark it as not trainable, or use another diff_method"
            )
        return [self._derivative(derivatives, slot) for slot in trained]

    def _derivative(self, derivatives: Mapping[str, Array], slot: int) -> Array:
        count = len(self._amplitudes)
        if slot < 2 * count:
            entry = derivatives["initial_state"][..., self._amplitudes[slot % count]]
            return entry.real if slot < count else entry.imag
        if slot in self._columns:
            return derivatives["by_row"][..., self._columns[slot]]
        return derivatives["shared"][..., slot]


def _amplitude_indices(outline: Outline, wire_of: Mapping[Hashable, int]) -> list[int]:
    """Where each amplitude of a trained preparation lies in the state of all wires."""
    if not outline.forms or outline.forms[0].kind is not Amplitudes:
        return []
    indices = [0]
    for label in outline.forms[0].wires:
        stride = 1 << (len(wire_of) - 1 - wire_of[label])
        indices = [index + step for index in indices for step in (0, stride)]
    return indices


def _as_numpy(result: Any) -> Any:
    return np.float64(result) if isinstance(result, float) else result


def _wire_order(outline: Outline) -> list[Hashable]:
    """The wires of a requested state come in its order. Elsewhere, neighbours should stay together."""
    listed = [request.wires for request in outline.requests if request.name == "state"]
    labels = list(dict.fromkeys(labels_of(outline))) or [0]
    if not listed:
        return sorted(labels) if all(type(label) is int for label in labels) else labels  # type: ignore[type-var]
    if len(set(listed)) > 1 or len(listed[0]) < len(labels):
        raise InvalidValueError("a state must be over all the wires of its tape, in one order")
    return list(listed[0])


def _output(request: Request, angles: Iterator[Any], wire_of: Mapping[Hashable, int]) -> outputs.Output:
    list(islice(angles, request.slots))
    wires = [wire_of[label] for label in request.wires]
    if request.tree is not None:
        observable = observables.build(request.tree, angles, wire_of)
        if request.name == "variance":
            return outputs.variance(observable)
        return outputs.expval(observable)
    if request.target is not None:
        return outputs.fidelity(request.target.array, wires)
    if request.shots:
        return outputs.samples(request.shots, wires)
    output: outputs.Output = (
        outputs.state() if request.name == "state" else getattr(outputs, request.name)(wires)
    )
    return output
