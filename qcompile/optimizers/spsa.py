"""Optimizers that estimate the gradient from values of the loss alone."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from qcompile._support.arrays import Array, all_finite
from qcompile._support.memory import require
from qcompile.optimizers.descent import natural_direction
from qcompile.optimizers.objective import Objective
from qcompile.optimizers.optimizer import Optimizer, State, Update


@dataclass(frozen=True, kw_only=True)
class SPSA(Optimizer):
    """Gradients from values alone, along random directions of ±1.

    At step k the rate is stepsize/(k + 1 + stability)^stepsize_decay, and the values are taken at a distance
    of perturbation/(k + 1)^perturbation_decay. Each step averages over `resamplings` directions. With
    `blocking`, a step that raises the loss is refused.
    """

    stepsize: float = 0.2
    perturbation: float = 0.1
    stepsize_decay: float = 0.602
    perturbation_decay: float = 0.101
    stability: float = 0.0
    resamplings: int = 1
    blocking: bool = False
    _uses_gradient: ClassVar[bool] = False

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss = objective.value(vector)
        distance = self.perturbation / (step + 1) ** self.perturbation_decay
        # The first set of directions is for the gradient. QN-SPSA needs the second for its metric.
        signs = objective.random().choice([-1.0, 1.0], (2, self.resamplings, len(vector)))
        shifts = distance * signs
        rises = [objective.value(vector + shift) - objective.value(vector - shift) for shift in shifts[0]]
        gradient = np.array(rises) @ signs[0] / (2 * distance * self.resamplings)
        direction, state = self._direction(objective, vector, state, step, gradient, shifts)
        updated = vector - self.stepsize / (step + 1 + self.stability) ** self.stepsize_decay * direction
        if self.blocking and all_finite(updated) and not objective.value(updated) <= loss:
            updated = vector
        return Update(loss, gradient, updated, state)

    def _direction(
        self, objective: Objective, vector: Array, state: State, step: int, gradient: Array, shifts: Array
    ) -> tuple[Array, State]:
        """Return the direction to step against, and the new state."""
        return gradient, state


@dataclass(frozen=True, kw_only=True)
class QNSPSA(SPSA):
    """SPSA with a natural gradient, whose metric is a running mean of samples from four fidelities each."""

    stepsize: float = 0.05
    regularization: float = 0.01

    def _initial_state(self, size: int) -> State:
        require(48 * size**2, f"QN-SPSA on {size} parameters", "use optimizer='spsa'")
        return {"metric": np.eye(size)}

    def _direction(
        self, objective: Objective, vector: Array, state: State, step: int, gradient: Array, shifts: Array
    ) -> tuple[Array, State]:
        """Sample the metric as the fidelity's mixed second difference along each pair of shifts u and v."""
        u, v = shifts
        fidelities = objective.fidelities(vector, vector + np.vstack([u + v, u, v - u, -u])).reshape(4, -1)
        second_differences = np.array([1, -1, -1, 1]) @ fidelities
        distance = abs(u[0, 0])
        half = -(u.T * second_differences) @ v / (8 * distance**4 * self.resamplings)
        metric = ((step + 1) * state["metric"] + half + half.T) / (step + 2)
        return natural_direction(metric, gradient, self.regularization), {"metric": metric}
