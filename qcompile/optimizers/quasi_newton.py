"""Optimizers that search along a line, in a direction from the gradients so far."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from qcompile._support.arrays import Array, all_finite
from qcompile._support.errors import InvalidValueError
from qcompile._support.memory import require
from qcompile.optimizers.line_search import downhill, is_gradient_wrong, search
from qcompile.optimizers.optimizer import Optimizer, State, Update
from qcompile.training.convergence import Status
from qcompile.training.objective import Objective

_LONG_RUN = 30


@dataclass(frozen=True, kw_only=True)
class QuasiNewton(Optimizer):
    """`scipy.optimize.minimize` keeps its loop and its state to itself, so this steps SciPy's line search."""

    stepsize: float = 1.0
    _creeping_share: ClassVar[float] = 1.0
    """Of the tolerance, for a long run. It is set so that each method ends about where SciPy's does."""

    @abstractmethod
    def _direction(self, state: State, gradient: Array) -> Array: ...

    @abstractmethod
    def _learn(self, state: State, move: Array, change: Array, gain: float) -> State:
        """From a move, and the change of the gradient and the fall of the loss along it."""

    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        loss, gradient = objective.remembered(vector)
        if not (math.isfinite(loss) and all_finite(gradient)):
            return loss, gradient, np.full_like(vector, math.nan), state  # the run withholds this update
        if step == 0:
            self._require_exact(objective, vector)
        updated = None
        has_learned_curvature = any(array.any() for array in state.values())
        if has_learned_curvature:
            updated = search(objective, vector, self._direction(state, gradient), loss, gradient)
        if updated is None and gradient.any():  # forget the curvature, and search against the gradient
            state = self._start(len(vector))
            direction = downhill(objective, vector, gradient, self.stepsize)
            updated = search(objective, vector, direction, loss, gradient)
        if updated is None:
            return loss, gradient, vector, state
        new_loss, new_gradient = objective.remembered(updated)
        move, change = updated - vector, new_gradient - gradient
        is_convex = move @ change > 1e-10 * np.linalg.norm(move) * np.linalg.norm(change) > 1e-150
        if is_convex:
            state = self._learn(state, move, change, loss - new_loss)
        return loss, gradient, updated, state

    def _require_exact(self, objective: Objective, vector: Array) -> None:
        if objective.is_exact:
            return
        if objective.is_sampled or not objective.repeats(vector):
            raise InvalidValueError(
                f"{type(self).__name__} needs an exact loss, and this one is stochastic: its results "
                "vary at the same parameters, as with minibatches or shots; use optimizer='adam' or 'spsa'"
            )

    def _status(
        self, objective: Objective, vector: Array, previous: Array, losses: Sequence[float], tolerance: float
    ) -> Status | None:
        """Whether the run should end after its update from `previous` to `vector`."""
        move = vector - previous
        is_at_rest = not move.any()
        if not (is_at_rest or self._has_settled(losses, objective.remembered(vector)[0], move, tolerance)):
            return None
        self._require_exact(objective, vector)  # again, since the noise may have vanished at the start
        if is_at_rest and is_gradient_wrong(objective, vector, self.stepsize, losses[0] - losses[-1]):
            warnings.warn(
                f"train: {type(self).__name__} stopped without converging: the gradient says that the loss "
                "falls, and no lower value was found; check the objective's gradient",
                RuntimeWarning,
                stacklevel=5,
            )
            return "diverged"
        return "converged"

    def _has_settled(self, losses: Sequence[float], loss: float, move: Array, tolerance: float) -> bool:
        """Whether three updates gained next to nothing. The last of them was `move`, and led to `loss`.

        One is not enough: the first steps along the floor of a narrow valley are tiny too, but then grow.
        """
        if len(losses) < 3 or (gain := losses[-3] - loss) > tolerance * (losses[0] - loss):
            return False
        # After a steep start any gain is small beside the whole fall, so a second sign is needed.
        if len(losses) >= _LONG_RUN and gain <= self._creeping_share * tolerance * abs(loss):
            return True  # it creeps towards a flat minimum, where the moves stay long
        later_fall = losses[(len(losses) - 3) // 2] - loss
        root = math.sqrt(tolerance)  # near a minimum, a distance goes with the root of the loss
        return bool(gain <= root * later_fall and np.abs(move).max() <= root / 3)


@dataclass(frozen=True, kw_only=True)
class BFGS(QuasiNewton):
    """BFGS with a Wolfe line search in each step, for an exact loss. It holds an n × n matrix.

    `stepsize` is the length of the first guess, which is against the gradient.
    """

    _creeping_share: ClassVar[float] = 0.03

    def _start(self, size: int) -> State:
        require(32 * size**2, f"BFGS on {size} parameters", "use optimizer='lbfgs'")
        return {"inverse_hessian": np.zeros((size, size)), "last_gain": np.zeros(())}

    def _direction(self, state: State, gradient: Array) -> Array:
        direction: Array = -state["inverse_hessian"] @ gradient
        # The first try expects to gain about what the last step did (Nocedal and Wright, equation 3.60).
        expected, promised = 2.02 * float(state["last_gain"]), -float(gradient @ direction)
        return direction * (expected / promised) if 0 < expected < promised else direction

    def _learn(self, state: State, move: Array, change: Array, gain: float) -> State:
        inverse, curvature = state["inverse_hessian"], move @ change
        if not inverse.any():
            # The identity, unless the loss's scale is far from 1. BFGS soon corrects a guess that is too
            # large, but not one that is too small.
            along_move = move @ move / curvature
            inverse = np.eye(len(move)) * np.clip(1, along_move, 1e8 * along_move)
        image = inverse @ change
        half = np.outer(move, (1 + change @ image / curvature) / 2 * move - image) / curvature
        return {"inverse_hessian": inverse + half + half.T, "last_gain": np.array(gain)}


@dataclass(frozen=True, kw_only=True)
class LBFGS(QuasiNewton):
    """`BFGS` from only the last `memory` steps, the first choice for an exact loss."""

    memory: int = 10

    def _start(self, size: int) -> State:
        require(64 * self.memory * size, f"L-BFGS on {size} parameters", "give it a smaller memory")
        return {name: np.zeros((self.memory, size)) for name in ("moves", "changes")}

    def _direction(self, state: State, gradient: Array) -> Array:
        from scipy.optimize import LbfgsInvHessProduct

        filled = state["moves"].any(axis=1)
        moves, changes = state["moves"][filled], state["changes"][filled]
        # SciPy starts from the identity. Scaling the moves starts it from the latest curvature.
        scale = moves[-1] @ changes[-1] / (changes[-1] @ changes[-1])
        return np.asarray(-scale * LbfgsInvHessProduct(moves / scale, changes).matvec(gradient))

    def _learn(self, state: State, move: Array, change: Array, gain: float) -> State:
        return {
            name: np.vstack([state[name][1:], row]) for name, row in (("moves", move), ("changes", change))
        }
