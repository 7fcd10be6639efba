"""Run a tape that has shots, with the joint distribution that default.qubit gives.

Pauli words share their samples within each qubit-wise commuting group, and so do the measurements without an
observable. The terms of a sum are grouped among themselves. All groups share the outcomes of mid-circuit
measurements, unless those are many and no results are paired shot by shot.
The change of basis is a pair of rotations on each wire, whose angles are parameters, so that
one program serves every basis.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import pennylane as qml
from pennylane import measurements

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.pennylane import gates
from qcompile.pennylane.decomposition import decompose
from qcompile.pennylane.gates import GateStructure, Measured
from qcompile.pennylane.observables import diagonalizing_gates
from qcompile.pennylane.outcomes import Outcome, Outcomes, on_outcomes
from qcompile.pennylane.structure import OutputStructure, SplitTape, split_operations

SHADOWS = (measurements.ClassicalShadowMP, measurements.ShadowExpvalMP)
_LETTERS = {qml.X: "X", qml.Y: "Y", qml.Z: "Z"}
_BASIS_ANGLES = {"X": (0.0, -np.pi / 2), "Y": (np.pi / 2, 0.0), "Z": (0.0, 0.0)}
"""The angles of RX and then RY that take each Pauli matrix to Z."""
_STATISTICS: dict[type, Any] = {
    measurements.ExpectationMP: np.mean,
    measurements.VarianceMP: np.var,
    measurements.SampleMP: np.asarray,
}
_ROUNDING = 1e-12
_INVALID_SAMPLE = np.iinfo(np.int32).min
"""Under JAX, PennyLane keeps this in the place of a sample that postselection discards."""
_SMALL_TABLE = 1024
"""A table of so many histories of outcomes is cheap, however few the shots."""
_MAX_SHARED_STATE_WIRES = 24
"""A state that several groups share is copied for each group, which must not exhaust the memory."""

_Word: TypeAlias = tuple[tuple[Hashable, str], ...]
"""A Pauli word, as (label, letter) pairs."""
_Basis: TypeAlias = Mapping[Hashable, Sequence[Any]]
"""The two angles that change the basis, for each wire that needs them."""


class TapeSampler:
    """Samples one tape. A result here is a list, with an item for each entry of the tape's shot vector."""

    def __init__(
        self,
        tape: Any,
        run: Callable[..., tuple[Any, ...]],
        random: np.random.Generator,
        postselect_mode: Any,
        method: str | None,
    ) -> None:
        self._tape, self._run, self._random, self._postselect_mode = tape, run, random, postselect_mode
        self._holds_amplitudes = method in (None, "statevector")
        self._shot_ranges = [slice(start, stop) for start, stop in tape.shots.bins()]
        self._values: list[Any] = []
        self._labels: Outcomes = {}
        self._gates, self._preparation = split_operations(tape.operations, self._values, self._labels)
        self._outcomes: Array | None = None
        """For each shot, the outcomes of the mid-circuit measurements, once they are drawn."""
        self._required: dict[int, int] = {}
        """The shots are discarded unless the outcomes of these numbers have these values."""
        if postselect_mode != "fill-shots":
            self._postselect_by_discarding()

    def _postselect_by_discarding(self) -> None:
        for position, gate in enumerate(self._gates):
            if gate.measured and gate.measured.outcome and gate.measured.postselect is not None:
                self._required[gate.measured.outcome.number] = gate.measured.postselect
                self._gates[position] = gate._replace(measured=gate.measured._replace(postselect=None))

    def _kept(self, shots: slice) -> Any:
        """An index of the shots in a range that pass the postselections."""
        if not self._required or self._outcomes is None:
            return shots
        passes = self._outcomes[shots][:, list(self._required)] == list(self._required.values())
        return shots.start + np.flatnonzero(passes.all(-1))

    def results(self) -> list[list[Any]]:
        """The result of each measurement."""
        with qml.QueuingManager.stop_recording():
            simplified = [_simplified(on_outcomes(each, self._labels)) for each in self._tape.measurements]
            results: dict[int, list[Any]] = {}
            pauli_words: dict[int, _Word] = {}
            without_observable: dict[int, _Word] = {}
            for position, measurement in enumerate(simplified):
                if isinstance(measurement, SHADOWS):
                    results[position] = [self._shadow(measurement, shots) for shots in self._tape.shots]
                elif not isinstance(measurement, measurements.SampleMeasurement):
                    raise InvalidValueError(f"the measurement {measurement} is not supported with shots")
                elif measurement.obs is None:
                    without_observable[position] = ()
                elif (word := _word_of(measurement)) is not None:
                    pauli_words[position] = word
                elif isinstance(measurement, measurements.ExpectationMP):
                    results[position] = self._expval_by_terms(measurement.obs)
                else:
                    results[position] = self._measure_in_eigenbasis(measurement)
            for words in (pauli_words, without_observable):
                positions = list(words)
                labels = list(dict.fromkeys(label for each in positions for label in simplified[each].wires))
                for members, samples in self._sample_groups(tuple(words.values()), labels):
                    for position in (positions[member] for member in members):
                        results[position] = self._process(simplified[position], samples, labels)
        return [results[position] for position in range(len(simplified))]

    def _sample_groups(
        self, words: tuple[_Word, ...], labels: Sequence[Hashable]
    ) -> Iterator[tuple[Sequence[int], Array]]:
        """For each commuting group, yield its words' positions and the wires' samples in its basis."""
        # Every group rotates the same wires, some by zero, so that all groups run the same program.
        rotated = dict.fromkeys(label for word in words for label, letter in word if letter != "Z")
        groups = _commuting_groups(words)
        if len(groups) > 1 and self._holds_amplitudes:
            self._simulate_once(labels)
        for members in groups:
            letters = {label: letter for member in members for label, letter in words[member]}
            basis = {label: _BASIS_ANGLES[letters.get(label, "Z")] for label in rotated}
            yield members, self._sample(labels, basis)

    def _simulate_once(self, sampled: Sequence[Hashable]) -> None:
        """Replace the gates by the state that they prepare, so that each group only changes its basis.

        The gates stay if the state is mixed or large, or if the sampled wires may have a narrower light cone.
        """
        labels = tuple(dict.fromkeys(label for gate in self._gates for label in gate.labels))
        is_mixed = any(gate.is_channel or gate.measured for gate in self._gates)
        if is_mixed or not 0 < len(labels) <= _MAX_SHARED_STATE_WIRES or not set(labels) <= set(sampled):
            return
        start = qml.StatePrep(self._compute(OutputStructure("state", labels), {}), labels)
        self._values = []
        self._gates, self._preparation = split_operations([start], self._values, {})

    def _expval_by_terms(self, observable: Any) -> list[Any]:
        weights: dict[_Word, Any] = {}
        totals: list[Any] = [0.0] * len(self._shot_ranges)

        def add(weight: Any, means: list[Any]) -> None:
            totals[:] = [total + _real(weight) * mean for total, mean in zip(totals, means, strict=True)]

        for weight, term in _terms(observable):
            if isinstance(term, qml.pauli.PauliWord):
                word = tuple(sorted(term.items(), key=lambda pair: repr(pair[0])))
                weights[word] = weights.get(word, 0.0) + weight
            else:
                add(weight, self._measure_in_eigenbasis(measurements.ExpectationMP(term)))
        words = tuple(weights)
        labels = list(dict.fromkeys(label for word in words for label, _ in word))
        column_of = {label: column for column, label in enumerate(labels)}
        for members, samples in self._sample_groups(words, labels):
            for word in (words[member] for member in members):
                parities = samples[..., [column_of[label] for label, _ in word]].sum(-1) % 2
                signs = 1.0 - 2 * parities
                add(weights[word], [_mean(signs[..., self._kept(shots)]) for shots in self._shot_ranges])
        return totals

    def _measure_in_eigenbasis(self, measurement: Any) -> list[Any]:
        if not measurement.obs.has_diagonalizing_gates:
            raise InvalidValueError(f"the observable {measurement.obs.name} has no eigenbasis to sample in")
        labels = list(measurement.wires)
        samples = self._sample(labels, {}, decompose(diagonalizing_gates(measurement.obs)))
        return self._process(measurement, samples, labels)

    def _process(self, measurement: Any, samples: Array, labels: Sequence[Hashable]) -> list[Any]:
        order = qml.wires.Wires(labels)
        results = []
        for shots in self._shot_ranges:
            kept = samples[..., self._kept(shots), :]
            if kept.shape[-2]:
                result = _result_of(measurement, kept, order)
            else:
                result = _without_shots(measurement, _result_of(measurement, samples, order))
            is_padded = self._required and self._postselect_mode == "pad-invalid-samples"
            if is_padded and type(measurement) is measurements.SampleMP:
                padded = np.full((len(samples), *result.shape[1:]), _INVALID_SAMPLE, result.dtype)
                padded[self._kept(shots)] = result
                result = padded[shots]
            results.append(result)
        return results

    def _shadow(self, measurement: Any, shots: int) -> Any:
        """Each shot has its own basis, so it is a row of a batch. The bases are drawn as in PennyLane."""
        if self._required:
            raise InvalidValueError(
                "a classical shadow with postselection needs postselect_mode='fill-shots'"
            )
        labels = measurement.wires.labels
        recipes = np.random.RandomState(measurement.seed).randint(0, 3, (shots, len(labels)))
        angles = np.array([_BASIS_ANGLES[letter] for letter in "XYZ"])[recipes]  # by shot, wire and rotation
        basis = {label: list(angles[:, column].T) for column, label in enumerate(labels)}
        bits = self._compute(OutputStructure("samples", labels, shots=1), basis)[:, 0]
        if isinstance(measurement, measurements.ClassicalShadowMP):
            return np.array([bits, recipes], np.int8)
        return qml.ClassicalShadow(bits, recipes, list(labels)).expval(measurement.H, measurement.k)

    def _sample(self, labels: Sequence[Hashable], basis: _Basis, last_gates: Iterable[Any] = ()) -> Array:
        """Sample the wires. The first call draws the mid-circuit outcomes, and later calls keep them."""
        labels = list(labels) or [0]  # the identity has no wire, but a sample needs one
        count, shots = len(self._labels), self._tape.shots.total_shots
        joint = tuple(dict.fromkeys([*map(Outcome, range(count)), *labels]))
        has_table = 2**count <= max(shots, _SMALL_TABLE) and len(joint) <= _MAX_SHARED_STATE_WIRES
        pairs_shots = sum(type(each) is measurements.SampleMP for each in self._tape.measurements) > 1
        if self._outcomes is None or not (has_table or pairs_shots):
            bits = self._compute(OutputStructure("samples", joint, shots=shots), basis, last_gates)
            if count == 0:
                return bits
            self._outcomes = bits[:, :count]
        elif len(joint) == count:
            bits = self._outcomes
        else:
            histories, numbers = np.unique(self._outcomes, axis=0, return_inverse=True)
            if has_table:
                table = self._compute(OutputStructure("probabilities", joint), basis, last_gates)
                chances: Iterable[Array] = table.reshape(2**count, -1)[
                    histories @ 2 ** np.arange(count)[::-1]
                ]
            else:
                output = OutputStructure("probabilities", joint[count:])
                chances = (self._compute(output, basis, last_gates, history) for history in histories)
            states = _draw_given_histories(numbers.ravel(), chances, self._random)
            bits = np.hstack([self._outcomes, (states[:, None] >> np.arange(len(joint) - count)[::-1]) & 1])
        return bits[..., [joint.index(label) for label in labels]]

    def _compute(
        self,
        output: OutputStructure,
        basis: _Basis,
        last_gates: Iterable[Any] = (),
        forced: Array | None = None,
    ) -> Array:
        """Run the tape's gates, the `last_gates` and the change of basis, and return the output."""
        if forced is None:
            structures, values = self._gates.copy(), self._values.copy()
        else:
            structures, values = _forcing_outcomes(self._gates, self._values, forced)
        structures += [gates.split(operation, values, {}) for operation in last_gates]
        for label, angles in basis.items():
            structures += [GateStructure(qml.RX, (label,), 1), GateStructure(qml.RY, (label,), 1)]
            values += angles
        split = SplitTape.from_parts(structures, [output], values, self._preparation)
        result: Array = self._run(split, self._random)[0]
        return result


def _forcing_outcomes(
    structures: Iterable[GateStructure], values: Iterable[Any], outcomes: Array
) -> tuple[list[GateStructure], list[Any]]:
    """The gates and values of a circuit that has these outcomes, by postselecting 0 between two flips."""
    new_structures, new_values, remaining = [], [], iter(values)
    for gate in structures:
        if gate.measured and gate.measured.outcome:
            flip = GateStructure(qml.RY, gate.targets, 1)
            new_structures += [flip, gate._replace(measured=Measured(None, postselect=0)), flip]
            new_values += [np.pi * outcomes[gate.measured.outcome.number]] * 2
        new_structures.append(gate)
        new_values += islice(remaining, gate.num_params)
    return new_structures, new_values


def _draw_given_histories(numbers: Array, chances: Iterable[Array], random: np.random.Generator) -> Array:
    """Draw a basis state for each shot. `numbers` has each shot's history, and `chances` a row for each."""
    states = np.zeros_like(numbers)
    for number, row in enumerate(chances):
        shots, weights = numbers == number, np.maximum(row, 0.0)
        states[shots] = random.choice(len(weights), shots.sum(), p=weights / weights.sum())
    return states


def _result_of(measurement: Any, samples: Array, order: Any) -> Any:
    """PennyLane would tabulate a function of mid-circuit outcomes for all their values."""
    function = measurement.mv
    statistic = _STATISTICS.get(type(measurement))
    if (
        statistic
        and isinstance(function, qml.ops.MeasurementValue)
        and 2 ** len(function.measurements) > _SMALL_TABLE
    ):
        return statistic(1.0 * function.processing_fn(*samples[:, order.indices(function.wires)].T))
    return measurement.process_samples(samples, order)


def _mean(signs: Array) -> Any:
    return signs.mean(-1) if signs.shape[-1] else np.float64(np.nan)


def _without_shots(measurement: Any, example: Any) -> Any:
    """The result if postselection has left no shot. `example` is a result of the same measurement."""
    if isinstance(measurement, measurements.CountsMP):
        return dict.fromkeys(example if measurement.all_outcomes else (), 0)
    return example[:0] if isinstance(measurement, measurements.SampleMP) else example * np.nan


def _simplified(measurement: Any) -> Any:
    """Rewrite an observable that equals a multiple of one Pauli word, such as Z + Z, as that multiple."""
    observable = measurement.obs
    if (
        observable is None
        or isinstance(measurement, measurements.ProbabilityMP)  # the result's shape depends on the spelling
        or observable.pauli_rep is None
    ):
        return measurement
    terms = {word: _real(weight) for word, weight in observable.pauli_rep.items() if weight != 0}
    if len(terms) > 1 or _word_of(measurement) is not None:
        return measurement
    sentence = qml.pauli.PauliSentence(terms or {qml.pauli.PauliWord({}): 0.0})
    simplified = copy(measurement)
    simplified.obs = sentence.operation(wire_order=observable.wires)
    return simplified


def _word_of(measurement: Any) -> _Word | None:
    """The observable's Pauli word, or None if the observable is not written as a multiple of one."""
    letters: dict[Hashable, str] = {}
    stack = [measurement.obs]
    while stack:
        observable = stack.pop()
        if isinstance(observable, qml.ops.SProd) and observable.batch_size is None:
            stack.append(observable.base)
        elif isinstance(observable, qml.ops.Prod) and not observable.has_overlapping_wires:
            stack += observable.operands
        elif type(observable) in _LETTERS:
            letters[observable.wires[0]] = _LETTERS[type(observable)]
        elif not isinstance(observable, qml.Identity):
            return None
    if isinstance(measurement, measurements.ProbabilityMP):  # an identity's wires are in the result too
        letters = dict.fromkeys(measurement.wires, "Z") | letters
    return tuple(letters.items())


def _terms(observable: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the weight and the operator of each term. The operator is a PauliWord wherever possible."""
    if observable.pauli_rep is not None:
        yield from ((weight, word) for word, weight in observable.pauli_rep.items())
    elif isinstance(observable, qml.ops.Sum):
        for operand in observable.operands:
            yield from _terms(operand)
    elif isinstance(observable, qml.ops.SProd):
        yield from ((observable.scalar * weight, term) for weight, term in _terms(observable.base))
    else:
        yield 1.0, observable


def _real(weight: Any) -> Any:
    if np.any(np.abs(np.imag(weight)) > _ROUNDING * max(1.0, np.abs(weight).max())):
        raise InvalidValueError(
            f"an observable must be Hermitian, but one of its terms has the weight {weight}"
        )
    return np.real(weight)


@lru_cache(64)
def _commuting_groups(words: tuple[_Word, ...]) -> tuple[Sequence[int], ...]:
    """The positions of the words in each group that PennyLane forms."""
    if not words:
        return ()
    operators = [qml.pauli.PauliWord(dict(word)).operation() for word in words]
    return tuple(qml.pauli.compute_partition_indices(operators))
