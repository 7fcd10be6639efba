"""Optimizers that search along a line, in a direction from the gradients so far."""

import math
import warnings
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from qcompile.runtime.memory import require
from qcompile.training.objective import Objective
from qcompile.training.optimizer import Optimizer, State, Update
from qcompile.values import Array, all_finite

_LENGTHS = [0.25**power for power in range(20)]
"""Tried along a direction, where Wolfe's conditions cannot be met."""


@dataclass(frozen=True, kw_only=True)
class QuasiNewton(Optimizer):
    """`scipy.optimize.minimize` keeps its loop and its state to itself, so this steps SciPy's line search."""

    stepsize: float = 1.0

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
            updated = _search(objective, vector, self._downhill(gradient), loss, gradient)
        if updated is None:
            return loss, vector, state
        move, change = updated - vector, objective.remembered(updated)[1] - gradient
        is_convex = move @ change > 1e-10 * np.linalg.norm(move) * np.linalg.norm(change) > 1e-150
        return loss, updated, self._learn(state, move, change) if is_convex else state

    def _downhill(self, gradient: Array) -> Array:
        return -self.stepsize * gradient / max(float(np.linalg.norm(gradient)), 1)

    def _promised_fall(self, objective: Objective, vector: Array) -> float:
        """How far the gradient says that the loss falls, along the line that a failed step searched last.

        At a minimum, even a kink, the slope turns at once and this is next to nothing.
        """
        direction = self._downhill(objective.remembered(vector)[1])
        fall, gentlest = 0.0, math.inf
        for length in reversed(_LENGTHS):
            descent = -float(objective.remembered(vector + length * direction)[1] @ direction)
            if not descent > 0:
                break
            gentlest = min(gentlest, descent)
            fall = max(fall, length * gentlest)
        return fall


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
    for trial in [length] * bool(length) + _LENGTHS:
        if value(point := vector + trial * direction) < loss:
            return np.asarray(point)
    return None


@dataclass(frozen=True, kw_only=True)
class BFGS(QuasiNewton):
    """BFGS with a Wolfe line search in each step, for an exact loss. It holds an n × n matrix.

    `stepsize` scales the first guess, which is along the gradient.
    """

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
class LBFGS(QuasiNewton):
    """`BFGS` from only the last `memory` steps, the first choice for an exact loss."""

    memory: int = 10

    def _start(self, size: int) -> State:
        require(64 * self.memory * size, f"L-BFGS on {size} parameters", "give it a smaller memory")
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
