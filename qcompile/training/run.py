"""The state of a training run, and how one update changes it."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qcompile import optimizers
from qcompile._support.arrays import Array, all_finite, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_count, check_real, show
from qcompile.methods.tiers import many_calls
from qcompile.optimizers.objective import TRAINING, VALIDATION, Objective
from qcompile.optimizers.optimizer import Optimizer, State
from qcompile.optimizers.quasi_newton import QuasiNewton
from qcompile.programs.signature import Layout, Signature
from qcompile.training.best import Candidates, choose_best
from qcompile.training.convergence import History, Status, is_time_to_judge, validation_history, verdict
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
        validation_interval: Any,
        seed: Any,
    ) -> None:
        self.start_time = time.perf_counter()
        self._user = user
        self.schedule: Callable[[int], Any] | None = stepsize if callable(stepsize) else None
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
        self.validation_interval = check_count(user, "validation_interval", validation_interval, 1)
        if self.validation is None and self.validation_interval != 1:
            raise InvalidValueError(f"{user}: validation_interval needs validation or validation_kwargs")
        start = self.start
        state = self.optimizer._initial_state(len(start))
        self.position = Position(0, start, state, start, np.zeros_like(start), Candidates(start, start))
        # After an interruption, each list may be one step ahead of the position.
        self.losses: list[float] = []
        self.validation_losses: list[float] = []
        """One for each step whose number is a multiple of the validation interval."""
        self.stepsizes: list[float] = []
        """What the schedule gave, if there is one."""

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start_time

    def validations_before(self, step: int) -> int:
        return len(range(0, step, self.validation_interval)) if self.validation else 0

    def scheduled_stepsize(self, step: int) -> float:
        assert self.schedule is not None
        role = f"the schedule's stepsize at step {step}"
        given = self.schedule(step)
        # A schedule that is written in JAX or torch gives one of their arrays.
        stepsize = check_real(self._user, role, given.item() if getattr(given, "ndim", None) == 0 else given)
        if stepsize < 0:
            raise InvalidValueError(f"{self._user}: {role} must not be negative, got {stepsize}")
        return stepsize

    def advance(self) -> None:
        """Take one step."""
        # A program that changed its tier on the way would round otherwise in a run that is resumed.
        with many_calls() if self.objective.builtin else nullcontext():
            self._advance()

    def _advance(self) -> None:
        step, vector, state, _, _, candidates, _ = self.position
        self.objective.step = step
        optimizer = self.optimizer
        if self.schedule is not None:
            self.stepsizes.append(self.scheduled_stepsize(step))
            optimizer = optimizer._with_stepsize(self.stepsizes[-1])
        update = optimizer._update(self.objective, vector, state, step)
        self.losses.append(update.loss)
        is_candidate = step % self.validation_interval == 0
        if self.validation and is_candidate:
            self.validation.step = step
            self.validation_losses.append(self.validation.value(vector))
        deciding_losses = self.validation_losses or self.losses
        are_finite = math.isfinite(update.loss) and math.isfinite(deciding_losses[-1])
        if are_finite and is_candidate:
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
                status = self._verdict(interval, tolerance)
        if status is None and position.step == most_steps:
            return "max_steps"
        return status

    def _verdict(self, interval: int, tolerance: float) -> Status | None:
        position = self.position
        validation = validation_history(self.validation_losses, interval, self.validation_interval)
        largest_stepsize = max(self.stepsizes, default=0.0)
        status = verdict(
            History(self.losses, interval),
            validation,
            tolerance,
            gradient=position.previous_gradient,
            move=position.vector - position.previous_vector,
            step_fraction=self.stepsizes[-1] / largest_stepsize if largest_stepsize else 1.0,
            has_left_start=not np.allclose(position.vector, self.start, rtol=1e-4, atol=1e-4),
        )
        awaits_validation = self.validation is not None and validation is None
        return None if awaits_validation and status == "converged" else status

    def report_since(self, first_step: int) -> TrainingStep:
        position = self.position
        params = self.layout.unflatten(position.vector)
        state = {name: array.copy() for name, array in position.state.items()}
        return TrainingStep(position.step, params, state, *self._losses_since(first_step))

    def best_vector(self, *, may_call: bool) -> Array:
        position = self.position
        objective, candidates = self.validation or self.objective, position.candidates
        losses = self.losses[: position.successful_steps]
        if self.validation:
            losses = self.validation_losses[: self.validations_before(position.successful_steps)]
        if may_call and losses and self.validation_interval > 1:
            # The steps since the last validation count too. As in `choose_best`, a failure loses no result.
            objective.step = position.step
            with suppress(Exception):
                if math.isfinite(last_loss := objective.value(position.vector)):
                    losses.append(last_loss)
                    candidates = candidates.updated(position.vector, losses)
        return choose_best(objective, candidates, np.array(losses), position.vector, may_call=may_call)

    def result(self, status: Status, best_vector: Array) -> TrainingResult:
        params = self.layout.unflatten(self.position.vector)
        best = self.layout.unflatten(best_vector)
        return TrainingResult(
            params,
            best,
            *self._losses_since(0),
            self.position.step,
            self.seconds,
            status,
            self.validation_interval,
        )

    def _losses_since(self, first_step: int) -> tuple[Array, Array | None]:
        steps = slice(first_step, self.position.step)
        validations = slice(self.validations_before(first_step), self.validations_before(self.position.step))
        validation_losses = np.array(self.validation_losses[validations]) if self.validation else None
        return np.array(self.losses[steps]), validation_losses


def _choose_optimizer(user: str, optimizer: object, stepsize: Any) -> Optimizer:
    if isinstance(optimizer, str) and optimizer.lower() in _OPTIMIZERS:
        optimizer = _OPTIMIZERS[optimizer.lower()]()
    if not isinstance(optimizer, Optimizer):
        raise InvalidValueError(
            f"{user}: unknown optimizer {show(optimizer)}; use one of {', '.join(map(repr, _OPTIMIZERS))}, "
            "or an object such as qcompile.optimizers.Adam(beta1=0.8)"
        )
    if callable(stepsize) and isinstance(optimizer, QuasiNewton):
        raise InvalidValueError(
            f"{user}: {type(optimizer).__name__} finds each step by a line search, so its stepsize must be a "
            "number and not a schedule"
        )
    return optimizer if stepsize is None or callable(stepsize) else replace(optimizer, stepsize=stepsize)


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
