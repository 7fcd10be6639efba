"""Run a tape that has shots, with the joint distribution that default.qubit gives.

Pauli words share their samples within each qubit-wise commuting group, and so do the measurements without an
observable. The terms of a sum are grouped among themselves. All groups share the outcomes of mid-circuit
measurements. The change of basis is a pair of rotations on each wire, whose angles are parameters, so that
one program serves every basis.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
import pennylane as qml
from pennylane import measurements

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.pennylane import gates
from qcompile.pennylane.decomposition import decomposed
from qcompile.pennylane.deferral import Outcomes
from qcompile.pennylane.gates import Form
from qcompile.pennylane.observables import diagonalizing_gates
from qcompile.pennylane.outline import Job, Request, job_of, split_operations

SHADOWS = (measurements.ClassicalShadowMP, measurements.ShadowExpvalMP)
_LETTERS = {qml.X: "X", qml.Y: "Y", qml.Z: "Z"}
_TURNS = {"X": (0.0, -np.pi / 2), "Y": (np.pi / 2, 0.0), "Z": (0.0, 0.0)}
"""The angles of RX and then RY that take each Pauli matrix to Z."""
_ROUNDING = 1e-12
_WIDEST_KEPT_STATE = 24
"""A state that is kept for several groups is copied for each, which must not exhaust the memory."""

Word = tuple[tuple[Hashable, str], ...]
"""The letter on each wire."""


class Sampler:
    def __init__(
        self,
        tape: Any,
        run: Callable[[Job, np.random.Generator], tuple[Any, ...]],
        random: np.random.Generator,
    ) -> None:
        self._tape, self._run, self._random = tape, run, random
        self._bins = [slice(start, stop) for start, stop in tape.shots.bins()]
        self._values: list[Any] = []
        operations = [each for each in tape.operations if not isinstance(each, Outcomes)]
        self._forms, self._preparation = split_operations(operations, self._values)
        self._outcome_wires = [
            w for each in tape.operations if isinstance(each, Outcomes) for w in each.wires
        ]
        self._outcomes: Array | None = None
        """For each shot, the outcomes of the mid-circuit measurements as one number, once they are drawn."""

    def results(self) -> list[list[Any]]:
        """For each measurement, its result for each entry of the shot vector."""
        with qml.QueuingManager.stop_recording():
            listed = list(map(_simplified, self._tape.measurements))
            results: dict[int, list[Any]] = {}
            words: dict[int, Word] = {}
            without_observable: dict[int, Word] = {}
            for number, each in enumerate(listed):
                if isinstance(each, SHADOWS):
                    results[number] = [self._shadow(each, shots) for shots in self._tape.shots]
                elif not isinstance(each, measurements.SampleMeasurement):
                    raise InvalidValueError(f"the measurement {each} is not supported with shots")
                elif each.obs is None:
                    without_observable[number] = ()
                elif (word := _word_of(each)) is not None:
                    words[number] = word
                elif isinstance(each, measurements.ExpectationMP):
                    results[number] = self._by_terms(each.obs)
                else:
                    results[number] = self._in_eigenbasis(each)
            for bases in (words, without_observable):
                numbers = list(bases)
                wires = list(dict.fromkeys(wire for number in numbers for wire in listed[number].wires))
                for members, samples in self._by_groups(tuple(bases.values()), wires):
                    for number in (numbers[member] for member in members):
                        results[number] = self._processed(listed[number], samples, wires)
        return [results[number] for number in range(len(listed))]

    def _by_groups(
        self, words: tuple[Word, ...], wires: Sequence[Hashable]
    ) -> Iterator[tuple[Sequence[int], Array]]:
        """For each group of words, their positions and the samples of the wires in the group's basis."""
        turned = dict.fromkeys(wire for word in words for wire, letter in word if letter != "Z")
        groups = _groups(words)
        if len(groups) > 1:
            self._simulate_once(wires)
        for members in groups:
            basis = {wire: letter for member in members for wire, letter in words[member]}
            yield members, self._samples(wires, {wire: _TURNS[basis.get(wire, "Z")] for wire in turned})

    def _simulate_once(self, sampled: Sequence[Hashable]) -> None:
        """Replace the gates by the state that they prepare, so that each group only changes its basis.

        The gates stay if the state is mixed or large, or if the sampled wires may have a narrower light cone.
        """
        wires = tuple(dict.fromkeys(label for form in self._forms for label in form.labels))
        is_mixed = any(map(gates.is_channel, self._forms))
        if is_mixed or not 0 < len(wires) <= _WIDEST_KEPT_STATE or not set(wires) <= set(sampled):
            return
        start = qml.StatePrep(self._output(Request("state", wires), {}), wires)
        self._values = []
        self._forms, self._preparation = split_operations([start], self._values)

    def _by_terms(self, observable: Any) -> list[Any]:
        weights: dict[Word, Any] = {}
        totals: list[Any] = [0.0] * len(self._bins)
        for weight, term in _terms(observable):
            if isinstance(term, qml.pauli.PauliWord):
                word = tuple(sorted(term.items(), key=lambda pair: repr(pair[0])))
                weights[word] = weights.get(word, 0.0) + weight
            else:
                means = self._in_eigenbasis(measurements.ExpectationMP(term))
                totals = [total + _real(weight) * mean for total, mean in zip(totals, means, strict=True)]
        words = tuple(weights)
        wires = list(dict.fromkeys(wire for word in words for wire, _ in word))
        column_of = {wire: column for column, wire in enumerate(wires)}
        for members, samples in self._by_groups(words, wires):
            for word in (words[member] for member in members):
                signs = 1.0 - 2 * (samples[..., [column_of[wire] for wire, _ in word]].sum(-1) % 2)
                totals = [
                    total + _real(weights[word]) * signs[..., shots].mean(-1)
                    for total, shots in zip(totals, self._bins, strict=True)
                ]
        return totals

    def _in_eigenbasis(self, measurement: Any) -> list[Any]:
        if not measurement.obs.has_diagonalizing_gates:
            raise InvalidValueError(f"the observable {measurement.obs.name} has no eigenbasis to sample in")
        wires = list(measurement.wires)
        samples = self._samples(wires, {}, decomposed(diagonalizing_gates(measurement.obs)))
        return self._processed(measurement, samples, wires)

    def _processed(self, measurement: Any, samples: Array, wires: Sequence[Hashable]) -> list[Any]:
        order = qml.wires.Wires(wires)
        return [measurement.process_samples(samples[..., shots, :], order) for shots in self._bins]

    def _shadow(self, measurement: Any, shots: int) -> Any:
        """Each shot is a row of a batch, in a basis of its own."""
        wires = measurement.wires.labels
        recipes = np.random.RandomState(measurement.seed).randint(0, 3, (shots, len(wires)))  # as PennyLane's
        angles = np.array([_TURNS[letter] for letter in "XYZ"])[recipes].transpose(1, 2, 0)
        turns = dict(zip(wires, map(list, angles), strict=True))
        bits = self._output(Request("samples", wires, shots=1), turns)[:, 0]
        if isinstance(measurement, measurements.ClassicalShadowMP):
            return np.array([bits, recipes], np.int8)
        return qml.ClassicalShadow(bits, recipes, list(wires)).expval(measurement.H, measurement.k)

    def _samples(
        self, wires: Sequence[Hashable], turns: Mapping[Hashable, Any], after: Iterable[Any] = ()
    ) -> Array:
        """Every shot's digits. After the first draw, each shot keeps its mid-circuit outcomes."""
        wires = list(wires) or [0]  # the identity needs no wire
        joint = tuple(dict.fromkeys([*self._outcome_wires, *wires]))
        count = len(self._outcome_wires)
        if self._outcomes is None:
            digits = self._output(Request("samples", joint, shots=self._tape.shots.total_shots), turns, after)
            if count:
                self._outcomes = digits[..., :count] @ (1 << np.arange(count)[::-1])
        else:
            chances = self._output(Request("probabilities", joint), turns, after)
            states = _drawn_given(
                self._outcomes, chances.reshape(*chances.shape[:-1], 1 << count, -1), self._random
            )
            digits = states[..., None] >> np.arange(len(joint))[::-1] & 1
        return digits[..., [joint.index(wire) for wire in wires]] if count else digits

    def _output(self, request: Request, turns: Mapping[Hashable, Any], after: Iterable[Any] = ()) -> Array:
        values = self._values.copy()
        forms = self._forms + [gates.split(operation, values) for operation in after]
        for wire, angles in turns.items():
            forms += [Form(qml.RX, (wire,), 1), Form(qml.RY, (wire,), 1)]
            values += angles
        output: Array = self._run(job_of(forms, [request], values, self._preparation), self._random)[0]
        return output


def _drawn_given(outcomes: Array, chances: Array, random: np.random.Generator) -> Array:
    """A basis state for each shot, among those with its outcome. `chances` has a line for each outcome."""
    states: Array = outcomes * chances.shape[-1]
    for row in np.ndindex(outcomes.shape[:-1]):
        for outcome in np.unique(outcomes[row]):
            shots, line = outcomes[row] == outcome, np.maximum(chances[row][outcome], 0.0)
            states[row][shots] += random.choice(len(line), shots.sum(), p=line / line.sum())
    return states


def _simplified(measurement: Any) -> Any:
    """An observable that comes to a single Pauli word, such as Z + Z, is written as that word."""
    observable = measurement.obs
    if (
        observable is None
        or isinstance(measurement, measurements.ProbabilityMP)  # its shape depends on how it is written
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


def _word_of(measurement: Any) -> Word | None:
    """The letters, if the observable is written as a multiple of a Pauli word."""
    letters: dict[Hashable, str] = {}
    waiting = [measurement.obs]
    while waiting:
        observable = waiting.pop()
        if isinstance(observable, qml.ops.SProd) and observable.batch_size is None:
            waiting.append(observable.base)
        elif isinstance(observable, qml.ops.Prod) and not observable.has_overlapping_wires:
            waiting += observable.operands
        elif type(observable) in _LETTERS:
            letters[observable.wires[0]] = _LETTERS[type(observable)]
        elif not isinstance(observable, qml.Identity):
            return None
    if isinstance(measurement, measurements.ProbabilityMP):  # the wires of an identity are in its result
        letters = dict.fromkeys(measurement.wires, "Z") | letters
    return tuple(letters.items())


def _terms(observable: Any) -> Iterator[tuple[Any, Any]]:
    """Weights, each with a PauliWord or with an observable that is not a sum."""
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
def _groups(words: tuple[Word, ...]) -> tuple[Sequence[int], ...]:
    """The positions of the words in each group that PennyLane forms."""
    if not words:
        return ()
    operators = [qml.pauli.PauliWord(dict(word)).operation() for word in words]
    return tuple(qml.pauli.compute_partition_indices(operators))
