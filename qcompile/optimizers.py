"""Optimizers for `qx.train`. Each holds only its settings, so one object can serve many runs."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from qcompile.errors import InvalidTypeError, InvalidValueError
from qcompile.runtime.memory import require
from qcompile.validation import check_count, check_real, show
from qcompile.values import Array, all_finite

if TYPE_CHECKING:
    from qcompile.training.objective import Objective

__all__ = ["BFGS", "LBFGS", "QNG", "QNSPSA", "SPSA", "Adam", "GradientDescent"]

State: TypeAlias = dict[str, Array]
"""Float64 arrays whose shapes never change. An update makes new ones, and leaves the old as they are."""
Update: TypeAlias = tuple[float, Array, State]
"""The loss before the update, and the vector and the state after it."""

_MAY_BE_ZERO = {"beta1", "beta2", "stepsize_decay", "perturbation_decay", "stability"}


@dataclass(frozen=True, kw_only=True)
class Optimizer(ABC):
    stepsize: float
    _takes_gradients: ClassVar[bool] = True
    _searches: ClassVar[bool] = False
    """Whether it stays where it is only if it finds nothing lower."""

    def __post_init__(self) -> None:
        user = type(self).__name__
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type == "int":
                value = check_count(user, name, value, 1)
            elif field.type == "bool":
                if not isinstance(value, bool):
                    raise InvalidTypeError(f"{user}: {name} must be True or False, got {show(value)}")
            elif (value := check_real(user, name, value)) < 0 or not (value or name in _MAY_BE_ZERO):
                raise InvalidValueError(f"{user}: {name} must be positive, got {value}")
            elif name.startswith("beta") and value >= 1:
                raise InvalidValueError(f"{user}: {name} must be below 1, got {value}")
            object.__setattr__(self, name, value)

    def _start(self, size: int) -> State:
        return {}

    @abstractmethod
    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update: ...


@dataclass(frozen=True, kw_only=True)
class GradientDescent(Optimizer):
    stepsize: float = 0.1

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, gradient = objective.value_and_gradient(vector)
        return loss, vector - self.stepsize * gradient, state


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    stepsize: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def _start(self, size: int) -> State:
        return {"sum": np.zeros(size), "sum_of_squares": np.zeros(size)}

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, gradient = objective.value_and_gradient(vector)
        if not all_finite(gradient):
            return loss, gradient, state
        # Beside a small circuit each pass over the arrays counts. So the state is decaying sums, and their
        # weights, which make them the usual corrected means, go into the numbers.
        total = state["sum"] * self.beta1 + gradient
        squares = state["sum_of_squares"] * self.beta2 + gradient * gradient
        weight = (1 - self.beta1 ** (step + 1)) / (1 - self.beta1)
        root = math.sqrt((1 - self.beta2 ** (step + 1)) / (1 - self.beta2))
        move = total / (np.sqrt(squares) + self.epsilon * root) * (self.stepsize * root / weight)
        return loss, vector - move, {"sum": total, "sum_of_squares": squares}


@dataclass(frozen=True, kw_only=True)
class QNG(Optimizer):
    """The natural gradient, with the whole Fubini-Study metric plus `regularization` times the identity."""

    stepsize: float = 0.05
    regularization: float = 0.01

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, gradient = objective.value_and_gradient(vector)
        direction = _natural(objective.metric(vector), gradient, self.regularization)
        return loss, vector - self.stepsize * direction, state


def _natural(metric: Array, gradient: Array, regularization: float) -> Array:
    if not (all_finite(metric) and all_finite(gradient)):
        return np.full_like(gradient, np.nan)
    eigenvalues, basis = np.linalg.eigh(metric)
    return np.asarray(basis @ (basis.T @ gradient / (np.abs(eigenvalues) + regularization)))


@dataclass(frozen=True, kw_only=True)
class _QuasiNewton(Optimizer):
    """`scipy.optimize.minimize` keeps its loop and its state to itself, so this steps SciPy's line search.

    `stepsize` scales the first guess, which is along the gradient.
    """

    stepsize: float = 1.0
    _searches: ClassVar[bool] = True

    @abstractmethod
    def _times_inverse_hessian(self, state: State, gradient: Array) -> Array: ...

    @abstractmethod
    def _learn(self, state: State, move: Array, change: Array) -> State:
        """From a move, and the change of the gradient along it."""

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, gradient = objective.remembered(vector)
        if not (math.isfinite(loss) and all_finite(gradient)):
            return loss, gradient, state
        updated = None
        if any(array.any() for array in state.values()):
            direction = -self._times_inverse_hessian(state, gradient)
            updated = _search(objective, vector, direction, loss, gradient)
        if updated is None:
            state = self._start(len(vector))
            direction = -self.stepsize * gradient / max(float(np.linalg.norm(gradient)), 1)
            updated = _search(objective, vector, direction, loss, gradient)
        if updated is None:
            return loss, vector, state
        move, change = updated - vector, objective.remembered(updated)[1] - gradient
        is_convex = move @ change > 1e-10 * np.linalg.norm(move) * np.linalg.norm(change) > 1e-150
        return loss, updated, self._learn(state, move, change) if is_convex else state


def _search(
    objective: Objective, vector: Array, direction: Array, loss: float, gradient: Array
) -> Array | None:
    """A lower point along a direction: one that meets Wolfe's conditions, or else any."""
    from scipy.optimize import line_search

    def value(point: Array) -> float:
        return objective.remembered(point)[0]

    if not (all_finite(direction) and gradient @ direction < 0):
        return None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*line search", RuntimeWarning)
        length, *_ = line_search(
            value, lambda x: objective.remembered(x)[1], vector, direction, gradient, loss
        )
    for trial in [length] * bool(length) + [0.25**power for power in range(20)]:
        if value(point := vector + trial * direction) < loss:
            return np.asarray(point)
    return None


@dataclass(frozen=True, kw_only=True)
class BFGS(_QuasiNewton):
    def _start(self, size: int) -> State:
        require(32 * size**2, f"BFGS on {size} parameters", "use optimizer='lbfgs'")
        return {"inverse_hessian": np.zeros((size, size))}

    def _times_inverse_hessian(self, state: State, gradient: Array) -> Array:
        return np.asarray(state["inverse_hessian"] @ gradient)

    def _learn(self, state: State, move: Array, change: Array) -> State:
        inverse, curvature = state["inverse_hessian"], move @ change
        if not inverse.any():
            inverse = np.eye(len(move))
        image = inverse @ change
        half = np.outer(move, (1 + change @ image / curvature) / 2 * move - image) / curvature
        return {"inverse_hessian": inverse + half + half.T}


@dataclass(frozen=True, kw_only=True)
class LBFGS(_QuasiNewton):
    memory: int = 10

    def _start(self, size: int) -> State:
        return {name: np.zeros((self.memory, size)) for name in ("moves", "changes")}

    def _times_inverse_hessian(self, state: State, gradient: Array) -> Array:
        from scipy.optimize import LbfgsInvHessProduct

        filled = state["moves"].any(axis=1)
        moves, changes = state["moves"][filled], state["changes"][filled]
        # SciPy starts from the identity. Scaling the moves starts it from the latest curvature.
        scale = moves[-1] @ changes[-1] / (changes[-1] @ changes[-1])
        return np.asarray(scale * LbfgsInvHessProduct(moves / scale, changes).matvec(gradient))

    def _learn(self, state: State, move: Array, change: Array) -> State:
        return {
            name: np.vstack([state[name][1:], row]) for name, row in (("moves", move), ("changes", change))
        }


@dataclass(frozen=True, kw_only=True)
class SPSA(Optimizer):
    """Gradients from values alone, along random directions of ±1.

    At step k the rate is stepsize/(k + 1 + stability)^stepsize_decay, and the values are taken at a distance
    of perturbation/(k + 1)^perturbation_decay. With `blocking`, a step that raises the loss is refused.
    """

    stepsize: float = 0.2
    perturbation: float = 0.1
    stepsize_decay: float = 0.602
    perturbation_decay: float = 0.101
    stability: float = 0.0
    resamplings: int = 1
    blocking: bool = False
    _takes_gradients: ClassVar[bool] = False

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, distance = objective.value(vector), self.perturbation / (step + 1) ** self.perturbation_decay
        signs = objective.random().choice([-1.0, 1.0], (2, self.resamplings, len(vector)))
        rises = [
            objective.value(vector + shift) - objective.value(vector - shift) for shift in distance * signs[0]
        ]
        gradient = np.array(rises) @ signs[0] / (2 * distance * self.resamplings)
        direction, state = self._direction(objective, vector, state, step, gradient, distance * signs)
        updated = vector - self.stepsize / (step + 1 + self.stability) ** self.stepsize_decay * direction
        if self.blocking and all_finite(updated) and not objective.value(updated) <= loss:
            updated = vector
        return loss, updated, state

    def _direction(
        self, objective: Objective, vector: Array, state: State, step: int, gradient: Array, shifts: Array
    ) -> tuple[Array, State]:
        return gradient, state


@dataclass(frozen=True, kw_only=True)
class QNSPSA(SPSA):
    """SPSA with a natural gradient, whose metric is a running mean of samples from four fidelities each."""

    stepsize: float = 0.05
    regularization: float = 0.01

    def _start(self, size: int) -> State:
        require(48 * size**2, f"QN-SPSA on {size} parameters", "use optimizer='spsa'")
        return {"metric": np.eye(size)}

    def _direction(
        self, objective: Objective, vector: Array, state: State, step: int, gradient: Array, shifts: Array
    ) -> tuple[Array, State]:
        u, v = shifts
        fidelities = objective.fidelities(vector, vector + np.vstack([u + v, u, v - u, -u])).reshape(4, -1)
        differences = np.array([1, -1, -1, 1]) @ fidelities
        half = -(u.T * differences) @ v / (8 * u[0, 0] ** 4 * self.resamplings)
        metric = ((step + 1) * state["metric"] + half + half.T) / (step + 2)
        return _natural(metric, gradient, self.regularization), {"metric": metric}


_BY_NAME: dict[str, Any] = {
    "gd": GradientDescent,
    "adam": Adam,
    "bfgs": BFGS,
    "lbfgs": LBFGS,
    "qng": QNG,
    "spsa": SPSA,
    "qnspsa": QNSPSA,
}


def choose(user: str, optimizer: object, stepsize: Any) -> Optimizer:
    if isinstance(optimizer, str) and optimizer.lower() in _BY_NAME:
        optimizer = _BY_NAME[optimizer.lower()]()
    if not isinstance(optimizer, Optimizer):
        raise InvalidValueError(
            f"{user}: unknown optimizer {show(optimizer)}; use one of {', '.join(map(repr, _BY_NAME))}, or "
            "an object such as qcompile.optimizers.Adam(beta1=0.8)"
        )
    return optimizer if stepsize is None else replace(optimizer, stepsize=stepsize)
