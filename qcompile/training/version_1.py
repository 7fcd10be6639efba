"""Resume a checkpoint of version 1. It stores neither digests nor the start, so its steps are run again."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from qcompile._support.arrays import Array
from qcompile.optimizers.quasi_newton import QuasiNewton
from qcompile.training.run import Position, Run
from qcompile.training.visits import Visit, loss_mismatch, mismatch, run_mismatch

_REPLAYED_STEPS = 32
_FLOOR = 1e-12
"""The release that wrote version 1 added this to a probability under a logarithm."""


def with_missing_entries(arrays: dict[str, Array], start: Array) -> dict[str, Array]:
    """Add neutral values for the entries that are new in version 2."""
    added = {
        "start": start,
        "previous_gradient": np.zeros_like(start),
        "best_params_on_average": arrays["best_params"],
        "least_mean_loss": np.array(math.inf),
        "state_last_gain": np.zeros(()),
    }
    added |= dict.fromkeys(("visited_steps", "visited_params", "visited_gradients"), np.empty(0))
    return added | arrays


@contextmanager
def old_floor(run: Run) -> Iterator[None]:
    """Within this block, `KL` and `CrossEntropy` give the values that a file of version 1 holds."""
    floors = {each.floored_loss: each.floored_loss._floor for each in run.objectives if each.floored_loss}
    for loss in floors:
        loss._floor = _FLOOR
    try:
        yield
    finally:
        for loss, floor in floors.items():
            loss._floor = floor


def replay_mismatch(
    run: Run,
    stored: Position,
    losses: list[float],
    validation_losses: list[float],
    after_step: Callable[[], None],
) -> str | None:
    """Describe how a fresh run differs from the stored one in its first steps, last loss or least loss."""
    # The steps of BFGS depend on its line search, which is no part of the format.
    has_line_search = isinstance(run.optimizer, QuasiNewton)
    for step in range(min(stored.step, 1 if has_line_search else _REPLAYED_STEPS)):
        run.advance()
        after_step()
        if reason := loss_mismatch(run.objective.role, step, run.losses[step], losses):
            return reason
    has_replayed_all = run.position.step == stored.step and not has_line_search
    if has_replayed_all and not np.allclose(run.position.vector, stored.vector):
        return "the same steps lead to other parameters"
    ends = [Visit(0, run.start), Visit(stored.step - 1, stored.previous_vector)]
    if reason := run_mismatch(run, ends, losses, validation_losses):
        return reason
    deciding_losses = validation_losses or losses
    if stored.candidates.least_loss not in deciding_losses:  # it belongs to a step that failed
        return None
    best = Visit(deciding_losses.index(stored.candidates.least_loss), stored.candidates.best)
    return mismatch(run.validation or run.objective, [best], deciding_losses)


def with_previous_gradient(run: Run, stored: Position) -> Position:
    if not run.optimizer._uses_gradient:
        return stored
    run.objective.step = stored.step - 1
    _, gradient = run.objective.value_and_gradient(stored.previous_vector)
    return stored._replace(previous_gradient=gradient)
