"""Find a lower point along a line. No length here depends on the scale of the loss."""

import math
import warnings

import numpy as np

from qcompile._support.arrays import Array, all_finite
from qcompile._support.errors import InvalidValueError
from qcompile.training.objective import Objective, rounding_of

_MOST_TRIALS = 20
_SINGLE_PRECISION = 1e-5
"""The share of a loss's range that a simulation in single precision can get wrong."""


def downhill(objective: Objective, vector: Array, gradient: Array, length: float) -> Array:
    """A move of some length against the gradient; or a shorter one, if the objective refuses that point."""
    direction = -gradient / np.abs(gradient).max()  # the squares of a tiny gradient would underflow
    direction *= length / np.linalg.norm(direction)
    for _ in range(_MOST_TRIALS):
        try:
            objective.remembered(vector + direction)
            break
        except InvalidValueError:  # such as a noise strength above 1
            direction /= 4
    return np.asarray(direction)


def search(
    objective: Objective, vector: Array, direction: Array, loss: float, gradient: Array
) -> Array | None:
    """A lower point along a direction: one that meets Wolfe's conditions, or else any."""
    from scipy.optimize import line_search

    def value(point: Array) -> float:
        found = objective.remembered(point)[0]
        return found if math.isfinite(found) else math.inf

    if not all_finite(direction):
        return None
    # SciPy only halves a move that is far too long, and gives up after ten tries. So shorten it here.
    for _ in range(_MOST_TRIALS):
        promised = -float(gradient @ direction)
        if not promised > math.ulp(loss):
            return None
        if (rise := value(vector + direction) - loss) < 0:
            break
        lowest_of_parabola = promised / (2 * (promised + rise))
        direction = direction * (max(lowest_of_parabola, 1e-3) if math.isfinite(rise) else 0.25)
    else:
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*line search", RuntimeWarning)
        length, *_ = line_search(
            value, lambda x: objective.remembered(x)[1], vector, direction, gradient, loss
        )
    if length and value(vector + length * direction) < loss:
        return np.asarray(vector + length * direction)
    return vector + direction


def is_gradient_wrong(objective: Objective, vector: Array, length: float, fall_so_far: float) -> bool:
    """Where a search found nothing lower: whether the gradients along its line promise more than rounding.

    At a minimum, even a kink, the slope turns at once and they promise next to nothing.
    """
    loss, gradient = objective.remembered(vector)
    if not gradient.any():
        return False
    direction = downhill(objective, vector, gradient, length)
    change = abs(objective.remembered(vector + direction)[0] - loss)
    spread = max(fall_so_far, change if math.isfinite(change) else 0.0)
    negligible = _SINGLE_PRECISION * spread + rounding_of(loss)
    gentlest = -float(gradient @ direction)
    for power in reversed(range(_MOST_TRIALS)):
        if gentlest <= negligible:
            return False
        share = 0.25**power
        descent = -float(objective.remembered(vector + share * direction)[1] @ direction)
        gentlest = min(gentlest, descent) if math.isfinite(descent) else 0.0
        if share * gentlest > negligible:
            return True
    return False
