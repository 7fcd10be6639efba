"""Recognize a user's function by its results, since a checkpoint cannot hold a digest of it.

A checkpoint keeps some of the points that the run visited. To resume, the function must give the same loss
and the same gradient at each of them again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.optimizers.objective import Objective, rounding_error
from qcompile.training.run import Run

_VISITS = 8
_SEEDED_VISITS = 256
"""A minibatch shows only a part of the data, so more visits are kept for an objective that takes a seed."""
_MOST_NUMBERS = 1 << 20
"""The limit on the entries of all kept vectors together, which bounds the size of the file."""
_SECONDS_TO_CHECK = 30


class Visit(NamedTuple):
    """The vector at which a step evaluated the objective, and the gradient if the optimizer asked for one."""

    step: int
    vector: Array
    gradient: Array | None = None


def add_visit(
    visits: Sequence[Visit], latest: Visit, takes_seed: bool, validation_interval: int
) -> list[Visit]:
    """Return evenly spaced visits from the first step on, followed by the latest.

    Evenly spaced visits among the validated steps are kept too, since only those can check the validation.
    """
    wanted = _SEEDED_VISITS if takes_seed else _VISITS
    most = max(min(wanted, _MOST_NUMBERS // len(latest.vector)), 2)
    # The spacing is a power of two, so that the visits kept at a wider spacing are among those kept before.
    spacing, wider = (
        unit * 2 ** (latest.step // unit // most).bit_length() for unit in (1, validation_interval)
    )
    spaced = (visit for visit in visits if visit.step % spacing == 0 or visit.step % wider == 0)
    return [*(visit for visit in spaced if visit.step < latest.step), latest]


def visits_to_check(visits: Sequence[Visit], run_seconds: float) -> list[Visit]:
    """Skip some visits of a slow run, since checking them all could take as long as starting again."""
    if not visits:
        return []
    *earlier, latest = visits
    seconds_for_all = run_seconds * len(visits) / (latest.step + 1)
    stride = min(math.ceil(seconds_for_all / _SECONDS_TO_CHECK), len(visits) // _VISITS)
    return [*earlier[:: max(stride, 1)], latest]


def run_mismatch(
    run: Run, visits: Sequence[Visit], losses: Sequence[float], validation_losses: Sequence[float]
) -> str | None:
    """Like `mismatch`, for both the training and the validation objective."""
    reason = mismatch(run.objective, visits, losses)
    if reason or run.validation is None:
        return reason
    interval = run.validation_interval
    validated = [Visit(visit.step, visit.vector) for visit in visits if visit.step % interval == 0]
    return mismatch(run.validation, validated, validation_losses, interval)


def mismatch(
    objective: Objective, visits: Sequence[Visit], losses: Sequence[float], interval: int = 1
) -> str | None:
    """Describe the first stored loss or gradient that the objective does not repeat, if there is one.

    The losses were taken at every `interval` steps.
    """
    steepest = max((np.abs(gradient).max() for _, _, gradient in visits if gradient is not None), default=0)
    for step, vector, stored_gradient in visits:
        objective.step = step
        if stored_gradient is None:
            reason = loss_mismatch(objective.role, step, objective.value(vector), losses, interval)
        else:
            loss, gradient = objective.value_and_gradient(vector)
            reason = loss_mismatch(objective.role, step, loss, losses, interval)
            gap = np.abs(gradient - stored_gradient).max()
            allowed = _allowed_gap(np.abs(stored_gradient).max(), steepest) + 1e-14 * abs(loss)
            if reason is None and not gap <= allowed:
                reason = f"at step {step} its gradient differs from this one's by {gap:.3g}"
        if reason:
            return reason
    return None


def loss_mismatch(
    role: str, step: int, loss: float, losses: Sequence[float], interval: int = 1
) -> str | None:
    stored = losses[step // interval]
    if abs(loss - stored) <= _allowed_gap(abs(stored), max(losses) - min(losses)) + rounding_error(stored):
        return None
    return f"at step {step} its {role} gave {stored:.12g}, and this one gives {loss:.12g}"


def _allowed_gap(size: float, spread: float) -> float:
    """Bound how far another machine may be off, even in single precision, for a number of this size.

    `spread` is how much the number varied during the run. A large constant in the loss does not widen the
    bound, and a steep start hardly does.
    """
    return 1e-6 * min(spread, max(size, 1)) + 1e-13 * spread
