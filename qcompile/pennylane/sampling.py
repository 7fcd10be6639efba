"""Run a tape that has shots.

Measurements that agree on the basis of every wire share their samples. The change of basis is a pair of
rotations on each wire, whose angles are parameters, so that one program serves every basis.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements

from qcompile.errors import InvalidValueError
from qcompile.pennylane import gates
from qcompile.pennylane.decomposition import decomposed
from qcompile.pennylane.gates import Form
from qcompile.pennylane.outline import Job, Request, job_of, request_for, split_operations
from qcompile.values import Array

SHADOWS = (measurements.ClassicalShadowMP, measurements.ShadowExpvalMP)
_LETTERS = {qml.X: "X", qml.Y: "Y", qml.Z: "Z"}
_TURNS = {"X": (0.0, -np.pi / 2), "Y": (np.pi / 2, 0.0), "Z": (0.0, 0.0)}
"""The angles of RX and then RY that take each Pauli matrix to Z."""

Basis = dict[Hashable, str]


class Sampler:
    def __init__(self, tape: Any, run: Callable[[Job], tuple[Any, ...]]) -> None:
        self._tape, self._run = tape, run
        self._values: list[Any] = []
        self._forms, self._preparation = split_operations(tape.operations, self._values)

    def results(self) -> list[list[Any]]:
        """For each measurement, its result for each entry of the shot vector."""
        listed = self._tape.measurements
        results: dict[int, list[Any]] = {}
        bases: dict[int, Basis] = {}
        for number, measurement in enumerate(listed):
            if isinstance(measurement, SHADOWS):
                results[number] = [self._shadow(measurement, shots) for shots in self._tape.shots]
            elif not isinstance(measurement, measurements.SampleMeasurement):
                raise InvalidValueError(f"the measurement {measurement} is not supported with shots")
            elif (basis := _basis_of(measurement)) is not None:
                bases[number] = basis
            elif _is_pauli_average(measurement):
                results[number] = [self._by_terms(measurement, shots) for shots in self._tape.shots]
            else:
                results[number] = self._processed(measurement, *self._in_eigenbasis(measurement))
        wires = list(dict.fromkeys(wire for number in bases for wire in listed[number].wires))
        turned = list(dict.fromkeys(w for basis in bases.values() for w, x in basis.items() if x != "Z"))
        for basis, members in _groups(bases):
            turns = {wire: _TURNS[basis.get(wire, "Z")] for wire in turned}
            samples = self._samples(wires, self._tape.shots.total_shots, turns)
            results |= {number: self._processed(listed[number], samples, wires) for number in members}
        return [results[number] for number in range(len(listed))]

    def _samples(
        self, wires: Sequence[Hashable], shots: int, turns: Mapping[Hashable, Any], after: Iterable[Any] = ()
    ) -> Array:
        values = self._values.copy()
        forms = self._forms + [gates.split(operation, values) for operation in after]
        for wire, angles in turns.items():
            forms += [Form(qml.RX, (wire,), 1), Form(qml.RY, (wire,), 1)]
            values += angles
        request = Request("samples", tuple(wires) or (0,), shots=shots)  # the identity needs no wire
        samples: Array = self._run(job_of(forms, [request], values, self._preparation))[0]
        return samples

    def _processed(self, measurement: Any, samples: Array, wires: Sequence[Hashable]) -> list[Any]:
        order = qml.wires.Wires(wires)
        return [
            measurement.process_samples(samples[..., start:stop, :], order)
            for start, stop in self._tape.shots.bins()
        ]

    def _in_eigenbasis(self, measurement: Any) -> tuple[Array, list[Hashable]]:
        if not measurement.obs.has_diagonalizing_gates:
            raise InvalidValueError(f"the observable {measurement.obs.name} has no eigenbasis to sample in")
        after = decomposed(measurement.diagonalizing_gates(), lambda _: False)
        wires = list(measurement.wires)
        return self._samples(wires, self._tape.shots.total_shots, {}, after), wires

    def _by_terms(self, measurement: Any, shots: int) -> Any:
        values = self._values.copy()
        request = request_for(measurement, values, shots)
        return self._run(job_of(self._forms, [request], values, self._preparation))[0]

    def _shadow(self, measurement: Any, shots: int) -> Any:
        """Each shot is a row of a batch, in a basis of its own."""
        wires = list(measurement.wires)
        recipes = np.random.RandomState(measurement.seed).randint(0, 3, (shots, len(wires)))  # as PennyLane's
        angles = np.array([_TURNS[letter] for letter in "XYZ"])[recipes].transpose(1, 2, 0)
        bits = self._samples(wires, 1, dict(zip(wires, map(list, angles), strict=True)))[:, 0]
        if isinstance(measurement, measurements.ClassicalShadowMP):
            return np.array([bits, recipes], np.int8)
        return qml.ClassicalShadow(bits, recipes, wires).expval(measurement.H, measurement.k)


def _basis_of(measurement: Any) -> Basis | None:
    """The letter on each wire, if the eigenvalues are listed in the basis of a Pauli word."""
    if measurement.obs is None:
        return dict.fromkeys(measurement.wires, "Z")
    basis: Basis = {}
    waiting = [measurement.obs]
    while waiting:
        observable = waiting.pop()
        if isinstance(observable, qml.ops.SProd):
            waiting.append(observable.base)
        elif isinstance(observable, qml.ops.Prod) and not observable.has_overlapping_wires:
            waiting += observable.operands
        elif type(observable) in _LETTERS:
            basis[observable.wires[0]] = _LETTERS[type(observable)]
        elif not isinstance(observable, qml.Identity):
            return None
    return basis


def _is_pauli_average(measurement: Any) -> bool:
    return isinstance(measurement, measurements.ExpectationMP) and measurement.obs.pauli_rep is not None


def _groups(bases: Mapping[int, Basis]) -> list[tuple[Basis, list[int]]]:
    groups: list[tuple[Basis, list[int]]] = []
    for number, basis in bases.items():
        for joint, members in groups:
            if all(joint.get(wire, letter) == letter for wire, letter in basis.items()):
                joint |= basis
                members.append(number)
                break
        else:
            groups.append((dict(basis), [number]))
    return groups
