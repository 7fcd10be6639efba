"""A training run, one update at a time."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qcompile.errors import InvalidValueError
from qcompile.training.convergence import Status, verdict
from qcompile.training.descent import QNG, Adam, GradientDescent
from qcompile.training.layout import Layout
from qcompile.training.objective import TRAINING, VALIDATION, Objective
from qcompile.training.optimizer import Optimizer, State
from qcompile.training.quasi_newton import BFGS, LBFGS, QuasiNewton
from qcompile.training.spsa import QNSPSA, SPSA
from qcompile.validation import check_count, show
from qcompile.values import Array, all_finite

_ROUNDING = 1e-5
"""The share of a loss that a simulation in single precision can get wrong."""
_BY_NAME: dict[str, Any] = {
    "gd": GradientDescent,
    "adam": Adam,
    "bfgs": BFGS,
    "lbfgs": LBFGS,
    "qng": QNG,
    "spsa": SPSA,
    "qnspsa": QNSPSA,
}


class Position(NamedTuple):
    """A run moves on by replacing this in one assignment, so an interruption leaves it at a whole step."""

    step: int
    vector: Array
    state: State
    previous: Array
    """The vector before the last update."""
    best: Array
    least_loss: float = math.inf
    has_failed: bool = False
    """Whether the last step met a number that is not finite. Its update was then withheld."""


@dataclass(frozen=True, eq=False)
class TrainingStep:
    """A run after a chunk of updates, with the losses of that chunk."""

    step: int
    params: Any
    state: dict[str, Array]
    losses: Array
    validation_losses: Array | None


class Run:
    def __init__(
        self,
        user: str,
        objective: Any,
        params: Any,
        optimizer: Any,
        stepsize: Any,
        objective_kwargs: Any,
        validation: Any,
        validation_kwargs: Any,
        seed: Any,
    ) -> None:
        self.optimizer, self.seed = _choose(user, optimizer, stepsize), check_count(user, "seed", seed, 0)
        declared = getattr(objective, "parameters", None)
        self.layout = layout = Layout(params, declared if isinstance(declared, Mapping) else ())
        self.objective = Objective(objective, layout, objective_kwargs, self.seed, TRAINING)
        self.validation: Objective | None = None
        if validation is not None or validation_kwargs is not None:
            subject = objective if validation is None else validation
            self.validation = Objective(subject, layout, validation_kwargs, self.seed, VALIDATION)
        start = layout.start
        self.position = Position(0, start, self.optimizer._start(len(start)), start, start)
        self.losses: list[float] = []
        self.validation_losses: list[float] = []
        """After an interruption, either may be one ahead of the position."""

    def advance(self) -> None:
        step, vector, state, previous, best, least_loss, _ = self.position
        self.objective.begin(step)
        loss, updated, new_state = self.optimizer._update(self.objective, vector, state, step)
        self.losses.append(watched := loss)
        if self.validation:
            self.validation.begin(step)
            self.validation_losses.append(watched := self.validation.value(vector))
        are_finite = math.isfinite(loss) and math.isfinite(watched)
        if are_finite and watched < least_loss:
            best, least_loss = vector, watched
        if are_finite and all_finite(updated):
            self.position = Position(step + 1, updated, new_state, vector, best, least_loss)
        else:
            self.position = Position(step + 1, vector, state, previous, best, least_loss, True)

    def status(self, interval: int | None, tolerance: float) -> Status | None:
        position = self.position
        if position.has_failed:
            return "diverged"
        if interval is None:
            return None
        # An optimizer that searches has found nothing lower, twice, on what must be the same function.
        if (
            isinstance(self.optimizer, QuasiNewton)
            and position.step > 1
            and self.losses[-1] == self.losses[-2]
            and np.array_equal(position.vector, position.previous)
        ):
            return self._status_at_rest(self.optimizer, tolerance)
        return verdict(self.losses, self.validation_losses, interval, tolerance)

    def _status_at_rest(self, optimizer: QuasiNewton, tolerance: float) -> Status:
        fall = optimizer._promised_fall(self.objective, self.position.vector)
        if fall <= _ROUNDING * max(1, *map(abs, self.losses)) + tolerance:
            return "converged"
        warnings.warn(
            f"train: {type(optimizer).__name__} stopped without converging: the gradient says that the loss "
            f"falls by {fall:.3g} or more, and no lower value was found; check the objective's gradient",
            RuntimeWarning,
            stacklevel=5,
        )
        return "diverged"

    def history(self, first: int = 0) -> tuple[Array, Array | None]:
        steps = slice(first, self.position.step)
        validation_losses = np.array(self.validation_losses[steps]) if self.validation else None
        return np.array(self.losses[steps]), validation_losses

    def since(self, first: int) -> TrainingStep:
        step, vector, state, *_ = self.position
        copies = {name: array.copy() for name, array in state.items()}
        return TrainingStep(step, self.layout.params(vector), copies, *self.history(first))


def _choose(user: str, optimizer: object, stepsize: Any) -> Optimizer:
    if isinstance(optimizer, str) and optimizer.lower() in _BY_NAME:
        optimizer = _BY_NAME[optimizer.lower()]()
    if not isinstance(optimizer, Optimizer):
        raise InvalidValueError(
            f"{user}: unknown optimizer {show(optimizer)}; use one of {', '.join(map(repr, _BY_NAME))}, or "
            "an object such as qcompile.optimizers.Adam(beta1=0.8)"
        )
    return optimizer if stepsize is None else replace(optimizer, stepsize=stepsize)
