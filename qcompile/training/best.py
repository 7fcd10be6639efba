"""Choose `best_params`. The least of many noisy losses is only that of the luckiest sample."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array, all_finite
from qcompile.training.objective import Objective, rounding_of

_WINDOW = 25
_REPEATS = 4
_FEWEST_SAMPLES, _MOST_SAMPLES = 16, 100


class Records(NamedTuple):
    """The vector with the least loss so far, and that which ended the window with the least mean loss."""

    best: Array
    best_on_average: Array
    least_loss: float = math.inf
    least_mean: float = math.inf

    def after(self, vector: Array, losses: Sequence[float]) -> "Records":
        """`vector` is where the last of the losses was taken."""
        best, best_on_average, least_loss, least_mean = self
        if losses[-1] < least_loss:
            best, least_loss = vector, losses[-1]
        if len(losses) % _WINDOW == 0 and (mean := sum(losses[-_WINDOW:]) / _WINDOW) < least_mean:
            best_on_average, least_mean = vector, mean
        return Records(best, best_on_average, least_loss, least_mean)


def best_without_calls(objective: Objective, records: Records, losses: Array, last: Array) -> Array:
    if _shows_no_noise(objective, losses):
        return records.best
    return records.best_on_average if _ends_worse(records, losses) else last


def best_by_comparison(objective: Objective, records: Records, losses: Array, last: Array) -> Array:
    """Of the records and the last vector, the best on equal terms. In doubt it is the last."""
    if _shows_no_noise(objective, losses) or _repeats_least_loss(objective, records):
        return records.best
    candidates = [last, records.best_on_average, records.best]
    if objective.has_exact_value:
        return min(candidates, key=objective.exact_value)
    if not _ends_worse(records, losses):
        return last
    count = min(max(len(losses) // 20, _FEWEST_SAMPLES), _MOST_SAMPLES)
    rows = []
    for step in range(count):
        objective.begin(step)
        rows.append([objective.value(vector) for vector in candidates])
    values = np.array(rows)
    if not all_finite(values):
        return records.best_on_average
    excess = (values - values[:, :1]) / (np.abs(values).max() or 1.0)
    upper_bounds = excess.mean(axis=0) + 3 * excess.std(axis=0, ddof=1) / math.sqrt(count)
    return candidates[int(upper_bounds.argmin())]


def _ends_worse(records: Records, losses: Array) -> bool:
    """Whether the mean of the last losses is above the least mean, by more than their noise explains."""
    if len(losses) < _WINDOW:
        return bool(losses[-1] - losses[0] > np.ptp(losses) / 2)
    recent = losses[-_WINDOW:]
    noise = np.median(np.abs(np.diff(recent)))  # about one deviation, whatever the outliers
    return bool(recent.mean() - records.least_mean > 3 * noise / math.sqrt(_WINDOW))


def _shows_no_noise(objective: Objective, losses: Array) -> bool:
    """A user's function shows none if its losses only fell to the least, and never fell after it."""
    if objective.is_exact or not len(losses):
        return True
    least, changes = losses.argmin(), np.diff(losses)
    return objective.source is None and bool(np.all(changes[:least] <= 0) and np.all(changes[least:] >= 0))


def _repeats_least_loss(objective: Objective, records: Records) -> bool:
    """It tries several seeds, since a loss of few values, such as an error rate, can repeat by chance."""
    for step in range(_REPEATS):
        objective.begin(step)
        if not abs(objective.value(records.best) - records.least_loss) <= rounding_of(records.least_loss):
            return False
    return True
