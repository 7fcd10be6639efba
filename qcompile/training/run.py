"""A training run, one update at a time."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array, all_finite
from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_count, show
from qcompile.optimizers.descent import QNG, Adam, GradientDescent
from qcompile.optimizers.optimizer import Optimizer, State
from qcompile.optimizers.quasi_newton import BFGS, LBFGS, QuasiNewton
from qcompile.optimizers.spsa import QNSPSA, SPSA
from qcompile.training.best import Records, best_by_comparison, best_without_calls
from qcompile.training.convergence import History, Status, is_time_to_judge, verdict
from qcompile.training.layout import Layout
from qcompile.training.objective import TRAINING, VALIDATION, Objective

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
    gradient: Array
    """At `previous`. SPSA has only an estimate."""
    records: Records
    has_failed: bool = False
    """Whether the last step met a number that is not finite. Its update was then withheld."""

    @property
    def whole_steps(self) -> int:
        return self.step - 1 if self.has_failed else self.step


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
        start, state = layout.start, self.optimizer._start(len(layout.start))
        self.position = Position(0, start, state, start, np.zeros_like(start), Records(start, start))
        self.losses: list[float] = []
        self.validation_losses: list[float] = []
        """After an interruption, either may be one ahead of the position."""

    def advance(self) -> None:
        position = self.position
        step, vector, records = position.step, position.vector, position.records
        self.objective.begin(step)
        loss, gradient, updated, state = self.optimizer._update(self.objective, vector, position.state, step)
        self.losses.append(loss)
        if self.validation:
            self.validation.begin(step)
            self.validation_losses.append(self.validation.value(vector))
        watched = self.validation_losses or self.losses
        are_finite = math.isfinite(loss) and math.isfinite(watched[-1])
        if are_finite:
            records = records.after(vector, watched)
        if are_finite and all_finite(updated):
            self.position = Position(step + 1, updated, state, vector, gradient, records)
        else:
            self.position = position._replace(step=step + 1, records=records, has_failed=True)

    def status(self, interval: int | None, tolerance: float) -> Status | None:
        position = self.position
        if position.has_failed:
            return "diverged"
        if interval is None or not position.step:
            return None
        vector, previous = position.vector, position.previous
        if isinstance(self.optimizer, QuasiNewton) and (
            status := self.optimizer._status(self.objective, vector, previous, self.losses, tolerance)
        ):
            return status
        if not is_time_to_judge(position.step, interval):
            return None
        return verdict(
            History(self.losses, interval),
            History(self.validation_losses, interval) if self.validation else None,
            tolerance,
            gradient=position.gradient,
            move=vector - previous,
            has_left_start=not np.allclose(vector, self.layout.start, rtol=1e-4, atol=1e-4),
        )

    def best(self, *, may_call: bool) -> Array:
        """With `may_call`, the objective is called again if noise leaves the choice open."""
        position = self.position
        losses = np.array((self.validation_losses or self.losses)[: position.whole_steps])
        arguments = self.validation or self.objective, position.records, losses, position.vector
        if may_call:
            # A function may have had just one minibatch for each step. That must not cost the run its result.
            with suppress(Exception):
                return best_by_comparison(*arguments)
        return best_without_calls(*arguments)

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
