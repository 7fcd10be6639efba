"""The Monte Carlo estimator: the mean of Re[(-i)^y (-1)^{b·z} e^{iΔ(z)} A(z) conj(A(z⊕a))] over z.

Here a is an operator's mask, b marks its X and Y, and y counts its Ys. A comes from the initial state.
"""

from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.iqp.differences import Fields, PreparedGates, Table
from qcompile.iqp.launch import Scratch
from qcompile.iqp.paulis import PauliWords
from qcompile.iqp.phase import PhaseDifferences
from qcompile.iqp.planes import BitStrings, pack
from qcompile.iqp.state import InitialState

_BATCH_ENTRIES = 1 << 21
"""Operators are taken in batches whose rows have about this many entries, which bounds the memory."""
_SINE_COST = 16
_POWERS_OF_MINUS_I = np.array([1, -1j, -1, 1j])
_NO_FACTORS = np.empty(0, np.complex128)


class LossWeights(NamedTuple):
    """The loss to differentiate is Σ linear·μ + quadratic·(μ² - e²), over operators of mean μ and error e."""

    linear: Array
    quadratic: Array


class Estimate(NamedTuple):
    means: Array
    variances: Array
    """The squares of the standard errors."""
    gradient: dict[str, Array]
    """The loss's gradient by each of the model's parameter arrays, or nothing if no loss was given."""


def estimate(
    prepared: PreparedGates,
    theta: Array,
    state: InitialState | None,
    phase: PhaseDifferences | None,
    operators: PauliWords,
    samples: BitStrings,
    weights: LossWeights | None,
) -> Estimate:
    """Estimate the mean of each operator, and with `weights` the gradient of a loss too."""
    length = 64 * samples.words
    batch = max(min(_BATCH_ENTRIES // length, operators.size), 1)
    algorithm = Table if prepared.prefers_table(operators.masks, samples.size) else Fields
    differences = algorithm(prepared, prepared.gates.angles(theta), samples, batch)
    means, variances = np.empty(operators.size), np.empty(operators.size)
    linear, quadratic = weights or np.zeros((2, operators.size))
    for start in range(0, operators.size, batch):
        span = slice(start, start + batch)
        part = operators.part(span)
        rows = differences.forward(part.masks)
        if phase:
            phase.add_to(part.masks, rows)
        factors = _factors(part, state, samples, prepared.threads)
        # This also replaces each Δ in `rows` by its cotangent.
        inputs = rows, length, samples.size, factors, factors.size, linear[span], quadratic[span]
        arguments = *inputs, Scratch(length), means[span], variances[span]
        prepared.launch("moments.moments", arguments, items=part.size, work=_SINE_COST * rows.size)
        if weights:
            differences.backward(part.masks, rows)
            if phase:
                phase.backward(part.masks, rows)
    gradient = {}
    if weights:
        gradient["theta"] = prepared.gates.sum_by_parameter(differences.gradient())
        if phase:
            gradient["phase"] = phase.gradient
    return Estimate(means, variances, gradient)


def _factors(
    operators: PauliWords, state: InitialState | None, samples: BitStrings, threads: int | None
) -> Array:
    """Return the factor on e^{iΔ} for each operator and sample, or an empty array if all of them are 1."""
    factors = _NO_FACTORS if state is None else state.overlaps(operators.masks, samples, threads)
    if operators.signs is None:
        return factors
    powers = _POWERS_OF_MINUS_I[np.count_nonzero(operators.masks & operators.signs, axis=0) % 4]
    signs: Array = powers[:, None] * samples.parities(pack(operators.signs), threads).signs()
    return signs if state is None else signs * factors
