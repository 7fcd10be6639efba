"""Resume a checkpoint of version 1, which has no digests and no start to know its run by."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from qcompile._support.arrays import Array
from qcompile.optimizers.quasi_newton import QuasiNewton
from qcompile.training.run import Position, Run
from qcompile.training.visits import NO_GRADIENT, Visit, difference, loss_difference, run_difference

_REPLAYED_STEPS = 32
_FLOOR = 1e-12
"""What the release that wrote version 1 added to a probability under a logarithm."""


def completed(arrays: dict[str, Array], start: Array) -> dict[str, Array]:
    """The file's entries, and neutral values for those that version 2 added."""
    added = {
        "start": start,
        "previous_gradient": np.zeros_like(start),
        "best_params_on_average": arrays["best_params"],
        "least_mean_loss": np.array(math.inf),
        "state_last_gain": np.zeros(()),
    }
    return (
        added | dict.fromkeys(("visited_steps", "visited_params", "visited_gradients"), np.empty(0)) | arrays
    )


@contextmanager
def released_losses(run: Run) -> Iterator[None]:
    """In this block, `KL` and `CrossEntropy` give the values that the file holds."""
    losses = [each.floored for each in (run.objective, run.validation) if each and each.floored]
    floors = [loss._floor for loss in losses]
    for loss in losses:
        loss._floor = _FLOOR
    try:
        yield
    finally:
        for loss, floor in zip(losses, floors, strict=True):
            loss._floor = floor


def replay_difference(
    run: Run,
    stored: Position,
    losses: list[float],
    validation_losses: list[float],
    after_step: Callable[[], None],
) -> str | None:
    """How a fresh run differs from the stored one: in its first steps, its last loss or its least."""
    # The steps of BFGS depend on its line search, which is no part of the format.
    searches = isinstance(run.optimizer, QuasiNewton)
    for step in range(min(stored.step, 1 if searches else _REPLAYED_STEPS)):
        run.advance()
        after_step()
        if reason := loss_difference(run.objective.role, step, run.losses[step], losses):
            return reason
    if run.position.step == stored.step and not (searches or np.allclose(run.position.vector, stored.vector)):
        return "the same steps lead to other parameters"
    ends = [Visit(0, run.layout.start, NO_GRADIENT), Visit(stored.step - 1, stored.previous, NO_GRADIENT)]
    if reason := run_difference(run, ends, losses, validation_losses):
        return reason
    watched = validation_losses or losses
    if stored.records.least_loss not in watched:  # it is that of a step that failed
        return None
    best = Visit(watched.index(stored.records.least_loss), stored.records.best, NO_GRADIENT)
    return difference(run.validation or run.objective, [best], watched)


def with_gradient(run: Run, stored: Position) -> Position:
    if not run.optimizer._takes_gradients:
        return stored
    run.objective.begin(stored.step - 1)
    return stored._replace(gradient=run.objective.value_and_gradient(stored.previous)[1])
