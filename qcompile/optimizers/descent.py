"""Optimizers that take one step along a rescaled gradient."""

import math
from dataclasses import dataclass

import numpy as np

from qcompile._support.arrays import Array, all_finite
from qcompile.optimizers.objective import Objective
from qcompile.optimizers.optimizer import Optimizer, State, Update


@dataclass(frozen=True, kw_only=True)
class GradientDescent(Optimizer):
    """Plain descent: each step subtracts `stepsize` times the gradient."""

    stepsize: float = 0.1

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, gradient = objective.value_and_gradient(vector)
        return Update(loss, gradient, vector - self.stepsize * gradient, state)


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Adam, the first choice for a noisy loss.

    `beta1` is the decay rate of the gradient's running mean, and `beta2` that of the mean of its square.
    `epsilon` is added to the denominator of the step.
    """

    stepsize: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def _initial_state(self, size: int) -> State:
        return {"sum": np.zeros(size), "sum_of_squares": np.zeros(size)}

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, gradient = objective.value_and_gradient(vector)
        if not all_finite(gradient):
            return Update(loss, gradient, np.full_like(vector, np.nan), state)
        # The state holds decaying sums. Dividing each by its total weight gives Adam's bias-corrected mean.
        # The weights are folded into scalars, since for a small circuit each pass over an array counts.
        total = state["sum"] * self.beta1 + gradient
        squares = state["sum_of_squares"] * self.beta2 + gradient * gradient
        weight = (1 - self.beta1 ** (step + 1)) / (1 - self.beta1)
        root_weight = math.sqrt((1 - self.beta2 ** (step + 1)) / (1 - self.beta2))
        move = (
            total / (np.sqrt(squares) + self.epsilon * root_weight) * (self.stepsize * root_weight / weight)
        )
        return Update(loss, gradient, vector - move, {"sum": total, "sum_of_squares": squares})


@dataclass(frozen=True, kw_only=True)
class QNG(Optimizer):
    """The natural gradient, with the whole Fubini-Study metric plus `regularization` times the identity."""

    stepsize: float = 0.05
    regularization: float = 0.01

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, gradient = objective.value_and_gradient(vector)
        direction = natural_direction(objective.metric(vector), gradient, self.regularization)
        return Update(loss, gradient, vector - self.stepsize * direction, state)


def natural_direction(metric: Array, gradient: Array, regularization: float) -> Array:
    """Divide the gradient by the metric. A sampled metric can have negative eigenvalues, hence the `abs`."""
    if not (all_finite(metric) and all_finite(gradient)):
        return np.full_like(gradient, np.nan)
    eigenvalues, basis = np.linalg.eigh(metric)
    return np.asarray(basis @ (basis.T @ gradient / (np.abs(eigenvalues) + regularization)))
