"""Know a user's function by its results: it must give again what it gave at steps all along the run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.training.objective import Objective, rounding_of
from qcompile.training.run import Run

_STEPS, _SEEDED_STEPS = 8, 256
"""How many steps are kept. Each minibatch shows only a part of the data, so a seeded objective gets more."""
_MOST_NUMBERS = 1 << 20
"""In all the kept vectors together, which bounds the size of the file."""
_SECONDS_TO_CHECK = 30
NO_GRADIENT = np.empty(0)


class Visit(NamedTuple):
    step: int
    vector: Array
    gradient: Array
    """Empty if the optimizer took none."""


def thinned(visits: Sequence[Visit], is_seeded: bool) -> list[Visit]:
    """Evenly spaced ones from the first step on, and the latest."""
    *earlier, latest = visits
    most = max(min(_SEEDED_STEPS if is_seeded else _STEPS, _MOST_NUMBERS // len(latest.vector)), 2)
    # A power of two, so that the visits kept at a wider spacing are among those kept before.
    spacing = 2 ** (latest.step // most).bit_length()
    return [*(visit for visit in earlier if visit.step % spacing == 0 and visit.step < latest.step), latest]


def affordable(visits: Sequence[Visit], seconds: float) -> list[Visit]:
    """Fewer for a run that took long, since checking them all could take as long as starting again."""
    if not visits:
        return []
    *earlier, latest = visits
    seconds_for_all = seconds * len(visits) / (latest.step + 1)
    stride = min(math.ceil(seconds_for_all / _SECONDS_TO_CHECK), len(visits) // _STEPS)
    return [*earlier[:: max(stride, 1)], latest]


def run_difference(
    run: Run, visits: Sequence[Visit], losses: Sequence[float], validation_losses: Sequence[float]
) -> str | None:
    reason = difference(run.objective, visits, losses)
    if reason or run.validation is None:
        return reason
    values_only = [visit._replace(gradient=NO_GRADIENT) for visit in visits]
    return difference(run.validation, values_only, validation_losses)


def difference(objective: Objective, visits: Sequence[Visit], losses: Sequence[float]) -> str | None:
    """The first way in which an objective fails to repeat the losses and the gradients of the visits."""
    steepest = max((float(np.abs(visit.gradient).max(initial=0)) for visit in visits), default=0.0)
    for step, vector, gradient in visits:
        objective.begin(step)
        if not gradient.size:
            loss, gap, allowed = objective.value(vector), 0.0, 0.0
        else:
            loss, found = objective.value_and_gradient(vector)
            gap, allowed = np.abs(found - gradient).max(), _rounding(np.abs(gradient).max(), steepest)
        if reason := loss_difference(objective.role, step, loss, losses):
            return reason
        if not gap <= allowed + 1e-14 * abs(loss):
            return f"at step {step} its gradient differs from this one's by {gap:.3g}"
    return None


def loss_difference(role: str, step: int, loss: float, losses: Sequence[float]) -> str | None:
    stored = losses[step]
    if abs(loss - stored) <= _rounding(abs(stored), max(losses) - min(losses)) + rounding_of(stored):
        return None
    return f"at step {step} its {role} gave {stored:.12g}, and this one gives {loss:.12g}"


def _rounding(size: float, spread: float) -> float:
    """How far another machine may be off, even in single precision, for a number that varies by `spread`.

    A large constant in the loss does not widen this, and a steep start hardly does.
    """
    return 1e-6 * min(spread, max(size, 1)) + 1e-13 * spread
