"""The Monte Carlo estimator: the mean of Re[(-i)^y (-1)^{b·z} e^{iΔ(z)} A(z) conj(A(z⊕a))] over z."""

from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.iqp.differences import Fields, Plan, Table
from qcompile.iqp.launch import Scratch
from qcompile.iqp.phase import PhaseDifferences
from qcompile.iqp.planes import Strings, pack
from qcompile.iqp.state import InitialState
from qcompile.iqp.words import Words

_BATCH_ENTRIES = 1 << 21
"""Words are taken in batches whose rows have about this many entries, which bounds the memory."""
_SINE_COST = 16
_POWERS_OF_MINUS_I = np.array([1, -1j, -1, 1j])
_NO_FACTORS = np.empty(0, np.complex128)


class Target(NamedTuple):
    """What is differentiated: the sum over the words of linear·μ + quadratic·(μ² - e²)."""

    linear: Array
    quadratic: Array


class Estimate(NamedTuple):
    means: Array
    variances: Array
    """The squares of the standard errors."""
    gradient: dict[str, Array]
    """The target's, for each of the model's parameter arrays. It is empty if there is no target."""


def working_bytes(width: int, samples: int) -> int:
    """A bound on the arrays that grow with the samples: a few for each wire, and those of a batch."""
    return 8 * samples * (4 * width + 10)


def estimate(
    plan: Plan,
    params: Array,
    state: InitialState | None,
    phase: PhaseDifferences | None,
    words: Words,
    samples: Strings,
    target: Target | None,
) -> Estimate:
    length = 64 * samples.words
    batch = max(min(_BATCH_ENTRIES // length, words.size), 1)
    method = Table if plan.prefers_table(words.flips, samples.size) else Fields
    differences = method(plan, plan.gates.angles(params), samples, batch)
    means, variances = np.empty(words.size), np.empty(words.size)
    linear, quadratic = target or np.zeros((2, words.size))
    for start in range(0, words.size, batch):
        span = slice(start, start + batch)
        part = words.part(span)
        rows = differences.rows(part.flips)
        if phase:
            phase.add(part.flips, rows)
        factors = _factors(part, state, samples, plan.threads)
        plan.launch(
            "moments.moments",
            *(rows, length, samples.size, factors, factors.size, linear[span], quadratic[span]),
            *(Scratch(length), means[span], variances[span]),
            items=part.size,
            work=_SINE_COST * rows.size,
        )
        if target:
            differences.pull(part.flips, rows)
            if phase:
                phase.pull(part.flips, rows)
    if not target:
        return Estimate(means, variances, {})
    gradient = {"theta": plan.gates.pull(differences.gradient())}
    return Estimate(means, variances, gradient | {"phase": phase.gradient} if phase else gradient)


def _factors(words: Words, state: InitialState | None, samples: Strings, threads: int | None) -> Array:
    """All that multiplies e^{iΔ}, for each word and sample, unless that is 1."""
    factors = _NO_FACTORS if state is None else state.overlaps(words.flips, samples, threads)
    if words.signs is None:
        return factors
    powers = _POWERS_OF_MINUS_I[np.count_nonzero(words.flips & words.signs, axis=0) % 4]
    signs: Array = powers[:, None] * samples.parities(pack(words.signs), threads).signs()
    return signs if state is None else signs * factors
