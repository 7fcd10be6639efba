"""Search along a line for a point with a lower loss. Multiplying the loss by a constant changes nothing."""

import math
import warnings

import numpy as np

from qcompile._support.arrays import Array, all_finite
from qcompile._support.errors import InvalidValueError
from qcompile.optimizers.objective import Objective, rounding_error

_MOST_TRIALS = 20
_SINGLE_PRECISION = 1e-5
"""The fraction of a loss's range that a simulation in single precision can get wrong."""


def steepest_descent(objective: Objective, vector: Array, gradient: Array, length: float) -> Array:
    """Return a move of this length against the gradient, shortened until the objective accepts its end."""
    move = -gradient / np.abs(gradient).max()  # the squares of a tiny gradient would underflow
    move *= length / np.linalg.norm(move)
    for _ in range(_MOST_TRIALS):
        try:
            objective.cached(vector + move)
            break
        except InvalidValueError:  # such as a noise strength above 1
            move /= 4
    return np.asarray(move)


def search(objective: Objective, vector: Array, move: Array, loss: float, gradient: Array) -> Array | None:
    """Find a lower point in the direction of `move`, if possible one that meets Wolfe's conditions.

    `loss` and `gradient` are those at `vector`. The result is None if no lower point was found.
    """
    from scipy.optimize import line_search

    def value(point: Array) -> float:
        found = objective.cached(point)[0]
        return found if math.isfinite(found) else math.inf

    if not all_finite(move):
        return None
    # SciPy only halves a move that is far too long, and gives up after ten tries. So shorten it here.
    for _ in range(_MOST_TRIALS):
        predicted_fall = -float(gradient @ move)
        if not predicted_fall > math.ulp(loss):
            return None
        rise = value(vector + move) - loss
        if rise < 0:
            break
        minimum_of_parabola = predicted_fall / (2 * (predicted_fall + rise))
        move = move * (max(minimum_of_parabola, 1e-3) if math.isfinite(rise) else 0.25)
    else:
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*line search", RuntimeWarning)
        factor, *_ = line_search(value, lambda x: objective.cached(x)[1], vector, move, gradient, loss)
    if factor and value(vector + factor * move) < loss:
        return np.asarray(vector + factor * move)
    return vector + move


def is_gradient_wrong(objective: Objective, vector: Array, length: float, fall_so_far: float) -> bool:
    """At a point where the search found nothing lower, tell whether the gradient is to blame.

    This follows the gradient along the search's line, from very near the point outwards. It is wrong if it
    predicts a fall that rounding cannot hide. At a true minimum, even a kink, the slope turns at once.
    """
    loss, gradient = objective.cached(vector)
    if not gradient.any():
        return False
    move = steepest_descent(objective, vector, gradient, length)
    change = abs(objective.cached(vector + move)[0] - loss)
    spread = max(fall_so_far, change if math.isfinite(change) else 0.0)
    negligible = _SINGLE_PRECISION * spread + rounding_error(loss)
    least_descent = -float(gradient @ move)
    for power in reversed(range(_MOST_TRIALS)):
        if least_descent <= negligible:
            return False
        fraction = 0.25**power
        descent = -float(objective.cached(vector + fraction * move)[1] @ move)
        least_descent = min(least_descent, descent) if math.isfinite(descent) else 0.0
        if fraction * least_descent > negligible:
            return True
    return False
