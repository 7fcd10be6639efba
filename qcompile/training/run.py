"""The state of a training run, and how one update changes it."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qcompile import optimizers
from qcompile._support.arrays import Array, all_finite, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_count, show
from qcompile.optimizers.objective import TRAINING, VALIDATION, Objective
from qcompile.optimizers.optimizer import Optimizer, State
from qcompile.optimizers.quasi_newton import QuasiNewton
from qcompile.programs.signature import Layout, Signature
from qcompile.training.best import Candidates, choose_best
from qcompile.training.convergence import History, Status, is_time_to_judge, verdict
from qcompile.training.results import TrainingResult, TrainingStep

_OPTIMIZERS: dict[str, Any] = {
    "gd": optimizers.GradientDescent,
    "adam": optimizers.Adam,
    "bfgs": optimizers.BFGS,
    "lbfgs": optimizers.LBFGS,
    "qng": optimizers.QNG,
    "spsa": optimizers.SPSA,
    "qnspsa": optimizers.QNSPSA,
}


class Position(NamedTuple):
    """Where a run stands. An update replaces this in one assignment, so Ctrl-C cannot leave half a step."""

    step: int
    vector: Array
    state: State
    previous_vector: Array
    previous_gradient: Array
    candidates: Candidates
    has_failed: bool = False
    """Whether the last step met a number that is not finite. The step counts, but was not applied."""

    @property
    def successful_steps(self) -> int:
        return self.step - 1 if self.has_failed else self.step


class Run:
    """A run of `train` or `training_steps`, which `user` names in errors. The other arguments are theirs."""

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
        self.start_time = time.perf_counter()
        self.optimizer = _choose_optimizer(user, optimizer, stepsize)
        self.seed = check_count(user, "seed", seed, 0)
        self.layout, self.start = _flatten_params(params, objective)
        self.objective = Objective(objective, self.layout, objective_kwargs, self.seed, TRAINING)
        self.objectives = [self.objective]
        self.validation: Objective | None = None
        if validation is not None or validation_kwargs is not None:
            given = objective if validation is None else validation
            self.validation = Objective(given, self.layout, validation_kwargs, self.seed, VALIDATION)
            self.objectives.append(self.validation)
        start = self.start
        state = self.optimizer._initial_state(len(start))
        self.position = Position(0, start, state, start, np.zeros_like(start), Candidates(start, start))
        # After an interruption, either list may be one step ahead of the position.
        self.losses: list[float] = []
        self.validation_losses: list[float] = []

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start_time

    def advance(self) -> None:
        """Take one step."""
        step, vector, state, _, _, candidates, _ = self.position
        self.objective.step = step
        update = self.optimizer._update(self.objective, vector, state, step)
        self.losses.append(update.loss)
        if self.validation:
            self.validation.step = step
            self.validation_losses.append(self.validation.value(vector))
        deciding_losses = self.validation_losses or self.losses
        are_finite = math.isfinite(update.loss) and math.isfinite(deciding_losses[-1])
        if are_finite:
            candidates = candidates.updated(vector, deciding_losses)
        if are_finite and all_finite(update.vector):
            self.position = Position(
                step + 1, update.vector, update.state, vector, update.gradient, candidates
            )
        else:
            self.position = self.position._replace(step=step + 1, candidates=candidates, has_failed=True)

    def status(self, most_steps: int, interval: int | None, tolerance: float) -> Status | None:
        """Return the status that the run ends with, or None if it goes on."""
        position = self.position
        if position.has_failed:
            return "diverged"
        status: Status | None = None
        if interval is not None and position.step > 0:
            if isinstance(self.optimizer, QuasiNewton):
                move = position.vector - position.previous_vector
                status = self.optimizer._status(self.objective, position.vector, move, self.losses, tolerance)
            if status is None and is_time_to_judge(position.step, interval):
                status = verdict(
                    History(self.losses, interval),
                    History(self.validation_losses, interval) if self.validation else None,
                    tolerance,
                    gradient=position.previous_gradient,
                    move=position.vector - position.previous_vector,
                    has_left_start=not np.allclose(position.vector, self.start, rtol=1e-4, atol=1e-4),
                )
        if status is None and position.step == most_steps:
            return "max_steps"
        return status

    def report_since(self, first_step: int) -> TrainingStep:
        position = self.position
        params = self.layout.unflatten(position.vector)
        state = {name: array.copy() for name, array in position.state.items()}
        return TrainingStep(position.step, params, state, *self._losses_since(first_step))

    def best_vector(self, *, may_call: bool) -> Array:
        position = self.position
        losses = np.array((self.validation_losses or self.losses)[: position.successful_steps])
        objective = self.validation or self.objective
        return choose_best(objective, position.candidates, losses, position.vector, may_call=may_call)

    def result(self, status: Status, best_vector: Array) -> TrainingResult:
        params = self.layout.unflatten(self.position.vector)
        best = self.layout.unflatten(best_vector)
        return TrainingResult(params, best, *self._losses_since(0), self.position.step, self.seconds, status)

    def _losses_since(self, first_step: int) -> tuple[Array, Array | None]:
        steps = slice(first_step, self.position.step)
        validation_losses = np.array(self.validation_losses[steps]) if self.validation else None
        return np.array(self.losses[steps]), validation_losses


def _choose_optimizer(user: str, optimizer: object, stepsize: Any) -> Optimizer:
    if isinstance(optimizer, str) and optimizer.lower() in _OPTIMIZERS:
        optimizer = _OPTIMIZERS[optimizer.lower()]()
    if not isinstance(optimizer, Optimizer):
        raise InvalidValueError(
            f"{user}: unknown optimizer {show(optimizer)}; use one of {', '.join(map(repr, _OPTIMIZERS))}, "
            "or an object such as qcompile.optimizers.Adam(beta1=0.8)"
        )
    return optimizer if stepsize is None else replace(optimizer, stepsize=stepsize)


def _flatten_params(params: Any, objective: Any) -> tuple[Layout, Array]:
    """Check the caller's `params`, and return their layout and the vector that the run starts from."""
    # The objective says which parameters are complex, since the start of one may well be real.
    signature = getattr(getattr(objective, "__self__", objective), "_signature", None)
    complex_names: list[str] = []
    if isinstance(signature, Signature):
        signature.check_differentiable("train", signature.shapes)
        complex_names = [name for name in signature.shapes if signature.dtypes[name] is complex]
    if isinstance(params, Mapping):
        for name in params:
            if not isinstance(name, str):
                raise InvalidTypeError(f"params: a name must be a string, got {show(name)}")
        # The objective's own order of parameters comes first, since its metric tensor is in that order.
        declared = getattr(objective, "parameters", None)
        names = [name for name in declared if name in params] if isinstance(declared, Mapping) else []
        names += sorted(params.keys() - set(names))
        complex_names = [name for name in complex_names if name in params]
        arrays: Any = {
            name: finite_array(f"params[{name!r}]", params[name], allow_complex=name in complex_names)
            for name in names
        }
        layout = Layout({name: array.shape for name, array in arrays.items()}, complex_names=complex_names)
    else:
        arrays = finite_array("params", params, allow_complex=bool(complex_names))
        layout = Layout({"": arrays.shape}, is_bare=True, complex_names=[""] if complex_names else [])
    if not layout.size:
        raise InvalidValueError("params is empty, so there is nothing to train")
    return layout, layout.flatten(arrays)
