"""Choose `best_params`.

For an exact loss they are the parameters with the least loss. The least of many noisy losses is only the
luckiest sample, so a noisy run compares three candidates: its last parameters and the two in `Candidates`.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array, all_finite
from qcompile.optimizers.objective import Objective, rounding_error

_WINDOW = 25
_REPEATS = 4
_FEWEST_SEEDS = 16
_MOST_SEEDS = 100


class Candidates(NamedTuple):
    """The vector with the least loss so far, and the one that ended the window with the least mean loss."""

    best: Array
    best_on_average: Array
    least_loss: float = math.inf
    least_mean: float = math.inf

    def updated(self, vector: Array, losses: Sequence[float]) -> "Candidates":
        """Take in the last of the losses, which is the loss at `vector`."""
        result = self
        if losses[-1] < self.least_loss:
            result = Candidates(vector, self.best_on_average, losses[-1], self.least_mean)
        if len(losses) % _WINDOW == 0:
            mean = sum(losses[-_WINDOW:]) / _WINDOW
            if mean < self.least_mean:
                result = result._replace(best_on_average=vector, least_mean=mean)
        return result


def choose_best(
    objective: Objective, candidates: Candidates, losses: Array, last: Array, *, may_call: bool
) -> Array:
    """Choose from the recorded losses, or with `may_call` by calling the objective again."""
    if _shows_no_noise(objective, losses):
        return candidates.best
    if may_call:
        # A user's function may fail now, having had one minibatch for each step. The run keeps its result.
        with suppress(Exception):
            return _best_by_calls(objective, candidates, losses, last)
    return candidates.best_on_average if _ends_worse(candidates, losses) else last


def _best_by_calls(objective: Objective, candidates: Candidates, losses: Array, last: Array) -> Array:
    """Compare the candidates on the same data. The last vector wins unless another is clearly better."""
    if _repeats_least_loss(objective, candidates):
        return candidates.best
    vectors = [last, candidates.best_on_average, candidates.best]
    if objective.is_known_sampled and objective.has_exact_full_loss:
        return min(vectors, key=objective.full_loss)
    if not _ends_worse(candidates, losses):
        return last
    seeds = min(max(len(losses) // 20, _FEWEST_SEEDS), _MOST_SEEDS)
    values = np.empty((seeds, len(vectors)))
    for step in range(seeds):
        objective.step = step
        values[step] = [objective.value(vector) for vector in vectors]
    if not all_finite(values):
        return candidates.best_on_average
    excess_over_last = (values - values[:, :1]) / (np.abs(values).max() or 1.0)
    upper_bounds = excess_over_last.mean(axis=0) + 3 * excess_over_last.std(axis=0, ddof=1) / math.sqrt(seeds)
    return vectors[int(upper_bounds.argmin())]


def _ends_worse(candidates: Candidates, losses: Array) -> bool:
    """Tell whether the mean of the last losses is above the least mean by more than their noise explains."""
    if len(losses) < _WINDOW:
        return bool(losses[-1] - losses[0] > np.ptp(losses) / 2)
    recent = losses[-_WINDOW:]
    noise = np.median(np.abs(np.diff(recent)))  # about one standard deviation, whatever the outliers
    return bool(recent.mean() - candidates.least_mean > 3 * noise / math.sqrt(_WINDOW))


def _shows_no_noise(objective: Objective, losses: Array) -> bool:
    """A user's function counts as exact if its losses never rose before the least, and never fell after."""
    if objective.is_known_exact or not len(losses):
        return True
    least = losses.argmin()
    changes = np.diff(losses)
    return objective.builtin is None and bool(np.all(changes[:least] <= 0) and np.all(changes[least:] >= 0))


def _repeats_least_loss(objective: Objective, candidates: Candidates) -> bool:
    """Try several seeds, since a loss with few possible values, such as an error rate, repeats by chance."""
    for step in range(_REPEATS):
        objective.step = step
        difference = abs(objective.value(candidates.best) - candidates.least_loss)
        if not difference <= rounding_error(candidates.least_loss):
            return False
    return True
