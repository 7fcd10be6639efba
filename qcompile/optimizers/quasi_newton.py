"""BFGS and L-BFGS, which estimate the curvature from the gradients so far and search along a line."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from qcompile._support.arrays import Array, all_finite
from qcompile._support.errors import InvalidValueError
from qcompile._support.memory import require
from qcompile.optimizers.line_search import is_gradient_wrong, search, steepest_descent
from qcompile.optimizers.objective import Objective
from qcompile.optimizers.optimizer import Optimizer, State, Update

_LONG_RUN = 30
"""From this step on, a small gain ends a run even if the parameters still move."""


@dataclass(frozen=True, kw_only=True)
class QuasiNewton(Optimizer):
    """Each step is one of SciPy's line searches. `scipy.optimize.minimize` cannot be paused and resumed."""

    stepsize: float = 1.0
    _long_run_tolerance: ClassVar[float] = 1.0
    """A factor on the tolerance of a long run, chosen so that each method ends about where SciPy's does."""

    @abstractmethod
    def _propose_move(self, state: State, gradient: Array) -> Array:
        """Return the move that the estimated curvature suggests."""

    @abstractmethod
    def _learn_curvature(self, state: State, move: Array, change: Array, gain: float) -> State:
        """Return the state after a move, along which the gradient had this `change` and the loss fell."""

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, gradient = objective.cached(vector)
        if not (math.isfinite(loss) and all_finite(gradient)):
            return Update(loss, gradient, np.full_like(vector, math.nan), state)
        if step == 0:
            self._require_exact(objective, vector)
        updated = None
        has_curvature = any(array.any() for array in state.values())
        if has_curvature:
            updated = search(objective, vector, self._propose_move(state, gradient), loss, gradient)
        if updated is None and gradient.any():  # forget the curvature, and search against the gradient
            state = self._initial_state(len(vector))
            move = steepest_descent(objective, vector, gradient, self.stepsize)
            updated = search(objective, vector, move, loss, gradient)
        if updated is None:
            return Update(loss, gradient, vector, state)
        new_loss, new_gradient = objective.cached(updated)
        move = updated - vector
        change = new_gradient - gradient
        # The update divides by the curvature, which must be clearly positive and must not underflow.
        least_curvature = 1e-10 * np.linalg.norm(move) * np.linalg.norm(change)
        if move @ change > least_curvature and least_curvature > 1e-150:
            state = self._learn_curvature(state, move, change, loss - new_loss)
        return Update(loss, gradient, updated, state)

    def _require_exact(self, objective: Objective, vector: Array) -> None:
        if objective.is_known_exact:
            return
        if objective.is_known_sampled or not objective.is_repeatable(vector):
            raise InvalidValueError(
                f"{type(self).__name__} needs an exact loss, and this one is stochastic: its results "
                "vary at the same parameters, as with minibatches or shots; use optimizer='adam' or 'spsa'"
            )

    def _status(
        self, objective: Objective, vector: Array, move: Array, losses: Sequence[float], tolerance: float
    ) -> Literal["converged", "diverged"] | None:
        """Decide whether the run ends, now that `move` has brought it to `vector`."""
        if move.any() and not self._has_settled(losses, objective.cached(vector)[0], move, tolerance):
            return None
        self._require_exact(objective, vector)  # again, since the noise may have been zero at the start
        if move.any() or not is_gradient_wrong(objective, vector, self.stepsize, losses[0] - losses[-1]):
            return "converged"
        warnings.warn(
            f"train: {type(self).__name__} stopped without converging: the gradient says that the loss "
            "falls, and no lower value was found; check the objective's gradient",
            RuntimeWarning,
            stacklevel=4,
        )
        return "diverged"

    def _has_settled(self, losses: Sequence[float], loss: float, move: Array, tolerance: float) -> bool:
        """Tell whether the last three updates gained next to nothing. The last was `move`, and led to `loss`.

        One is not enough: the first steps along the floor of a narrow valley are tiny too, but then grow.
        """
        if len(losses) < 3:
            return False
        gain = losses[-3] - loss
        if gain > tolerance * (losses[0] - loss):
            return False
        # After a steep start any gain is small beside the whole fall, so a second sign is needed.
        if len(losses) >= _LONG_RUN and gain <= self._long_run_tolerance * tolerance * abs(loss):
            return True  # the minimum is flat, so the moves stay long
        fall_in_second_half = losses[(len(losses) - 3) // 2] - loss
        root = math.sqrt(tolerance)  # near a minimum, a distance goes with the square root of the loss
        return bool(gain <= root * fall_in_second_half and np.abs(move).max() <= root / 3)


@dataclass(frozen=True, kw_only=True)
class BFGS(QuasiNewton):
    """BFGS with a Wolfe line search in each step, for an exact loss. It holds an n × n matrix.

    `stepsize` is the length of the first move that it tries, which is against the gradient.
    """

    _long_run_tolerance: ClassVar[float] = 0.03

    def _initial_state(self, size: int) -> State:
        require(32 * size**2, f"BFGS on {size} parameters", "use optimizer='lbfgs'")
        return {"inverse_hessian": np.zeros((size, size)), "last_gain": np.zeros(())}

    def _propose_move(self, state: State, gradient: Array) -> Array:
        move: Array = -state["inverse_hessian"] @ gradient
        # The first try expects to gain about what the last step did (Nocedal and Wright, equation 3.60).
        expected = 2.02 * float(state["last_gain"])
        predicted = -float(gradient @ move)
        return move * (expected / predicted) if 0 < expected < predicted else move

    def _learn_curvature(self, state: State, move: Array, change: Array, gain: float) -> State:
        inverse = state["inverse_hessian"]
        curvature = move @ change
        if not inverse.any():
            # Start from the identity, unless the loss's scale is far from 1. BFGS soon corrects a guess that
            # is too large, but not one that is too small.
            along_move = move @ move / curvature
            inverse = np.eye(len(move)) * np.clip(1, along_move, 1e8 * along_move)
        image = inverse @ change
        half = np.outer(move, (1 + change @ image / curvature) / 2 * move - image) / curvature
        return {"inverse_hessian": inverse + half + half.T, "last_gain": np.array(gain)}


@dataclass(frozen=True, kw_only=True)
class LBFGS(QuasiNewton):
    """`BFGS` from only the last `memory` steps, the first choice for an exact loss."""

    memory: int = 10

    def _initial_state(self, size: int) -> State:
        require(64 * self.memory * size, f"L-BFGS on {size} parameters", "give it a smaller memory")
        return {name: np.zeros((self.memory, size)) for name in ("moves", "changes")}

    def _propose_move(self, state: State, gradient: Array) -> Array:
        from scipy.optimize import LbfgsInvHessProduct

        is_filled = state["moves"].any(axis=1)
        moves = state["moves"][is_filled]
        changes = state["changes"][is_filled]
        # SciPy starts from the identity. Scaling the moves makes it start from the latest curvature.
        scale = moves[-1] @ changes[-1] / (changes[-1] @ changes[-1])
        return np.asarray(-scale * LbfgsInvHessProduct(moves / scale, changes).matvec(gradient))

    def _learn_curvature(self, state: State, move: Array, change: Array, gain: float) -> State:
        return {
            "moves": np.vstack([state["moves"][1:], move]),
            "changes": np.vstack([state["changes"][1:], change]),
        }
