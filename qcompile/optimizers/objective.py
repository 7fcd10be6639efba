"""Present the caller's objective to an optimizer as a set of functions of one flat vector.

An objective is either *built in* (a Program, one of `qcompile.losses` or an `iqp.MMD`), and we can then ask
it whether it is random, or it is the user's own function or object, which we can only call.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from qcompile._support.arrays import Array, number_array, real_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.programs.program import Program
from qcompile.programs.signature import Layout

TRAINING, VALIDATION, OPTIMIZER = range(3)
"""A run has these three independent streams of seeds."""


def step_seed(seed: int, stream: int, step: int) -> int:
    """Derive the seed of one step from the run's, so that a run can resume at any step.

    It has 32 bits, which every library accepts.
    """
    return int(np.random.SeedSequence(seed, spawn_key=(stream, step)).generate_state(1)[0])


def rounding_error(loss: float) -> float:
    """Bound the rounding error of a loss. A value that fits in a float32 is assumed to come from one."""
    mantissa, _ = math.frexp(loss)
    is_single = float(np.float32(mantissa)) == mantissa
    return abs(loss) * (1e-6 if is_single else 4e-15)


def is_from_qcompile(value: object) -> bool:
    return type(value).__module__.startswith("qcompile.")


class Objective:
    """The training or the validation objective of a run.

    The run sets `step` before it calls the objective. All calls within a step get the same seed, so that
    an optimizer takes its differences on the same minibatch.
    """

    def __init__(self, given: Any, layout: Layout, keywords: Any, seed: int, stream: int) -> None:
        self.role = "validation" if stream == VALIDATION else "objective"
        self.builtin = _builtin_behind(given)
        """The built-in objective that was given, or whose method was given. Otherwise it is None."""
        self._check(given, keywords)
        self.floored_loss: Any = None
        """If the built-in loss can be infinite, this finite copy is trained in its place."""
        if getattr(self.builtin, "_can_be_infinite", False):
            self.floored_loss = self.builtin._with_floor()
            is_method = inspect.ismethod(given)
            given = getattr(self.floored_loss, given.__name__) if is_method else self.floored_loss
        self.keywords = dict(keywords or {})
        self.step = 0
        self._given = given
        self._layout = layout
        self._seed = seed
        self._stream = stream
        self._cached: tuple[Array, float, Array] | None = None

        differentiate = getattr(given, "value_and_grad", given)
        self._differentiate = self._with_keywords(differentiate)
        # Calling a user's model may give a prediction, so only qcompile's own are asked for the value alone.
        gives_value = callable(given) and is_from_qcompile(given)
        self._evaluate = self._with_keywords(given) if gives_value else self._differentiate

        self.takes_seed = _takes_seed(differentiate)
        self.is_known_exact = self.builtin is not None and not _is_random(self.builtin)
        self.is_known_sampled = _is_random(self.builtin) and self.takes_seed and "seed" not in self.keywords
        """Whether each step draws a new sample. A user's function is known neither to do so nor not to."""

    def _check(self, given: Any, keywords: Any) -> None:
        if not (callable(given) or hasattr(given, "value_and_grad")):
            raise InvalidTypeError(
                f"the {self.role} must be a Program, a function or an object with value_and_grad, "
                f"got {show(given)}; for data, make such an object with qx.losses"
            )
        if not isinstance(keywords, Mapping | None):
            raise InvalidTypeError(f"{self.role}_kwargs must be a dict, got {show(keywords)}")
        for name in keywords or ():
            if isinstance(given, Program) and name in given.parameters:
                raise InvalidValueError(
                    f"{self.role}_kwargs: {name!r} is a parameter; fix it with program.bind"
                )
        if isinstance(self.builtin, Program) and self.builtin._is_tuple:
            raise InvalidValueError(
                f"the {self.role}'s value must be one number, and this program's output is a tuple"
            )

    def _with_keywords(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Make a function get the caller's keywords, and the step's seed unless the keywords have one."""
        keywords = dict(self.keywords)
        if _takes_seed(function) and "seed" not in keywords:
            return lambda *params: function(*params, seed=self._step_seed(self._stream), **keywords)
        if isinstance(self._given, Program) and not _takes_seed(function):
            keywords.pop("seed", None)  # the caller meant it for the program's call, not for its methods
        return partial(function, **keywords)

    def _step_seed(self, stream: int) -> int:
        return step_seed(self._seed, stream, self.step)

    def random(self) -> np.random.Generator:
        """Make the generator for the optimizer's own random numbers in this step."""
        return np.random.default_rng(self._step_seed(OPTIMIZER))

    def value(self, vector: Array) -> float:
        result = self._evaluate(self._layout.unflatten(vector))
        return self._as_number(result[0] if _is_pair(result) else result)

    def value_and_gradient(self, vector: Array) -> tuple[float, Array]:
        result = self._differentiate(self._layout.unflatten(vector))
        if not _is_pair(result):
            raise InvalidTypeError(
                f"the objective must return (value, gradient), got {show(result)}; with only a value, use "
                "optimizer='spsa'"
            )
        return self._as_number(result[0]), _as_vector(result[1], self._layout)

    def cached(self, vector: Array) -> tuple[float, Array]:
        """Like `value_and_gradient`, but keep the last result: a line search asks for each part in turn."""
        if self._cached is None or not np.array_equal(self._cached[0], vector):
            self._cached = vector, *self.value_and_gradient(vector)
        return self._cached[1:]

    def is_repeatable(self, vector: Array) -> bool:
        """Tell whether a call with another seed gives the same result, up to rounding."""
        loss, gradient = self.cached(vector)
        self.step += 1
        other_loss, other_gradient = self.value_and_gradient(vector)
        self.step -= 1
        slope = np.abs(gradient).max()
        rounding = rounding_error(loss)
        is_loss_same = abs(other_loss - loss) <= 1e-12 * slope + rounding
        return bool(is_loss_same and np.abs(other_gradient - gradient).max() <= 1e-6 * slope + rounding)

    @property
    def has_exact_full_loss(self) -> bool:
        """Whether this is one of `qcompile.losses` whose program is exact, so that `full_loss` is too."""
        program = getattr(self.builtin, "_program", None)
        return program is not None and not _is_random(program)

    def full_loss(self, vector: Array) -> float:
        """Evaluate a built-in loss on all its rows, and without the floor under its logarithm."""
        return self._as_number(self.builtin(self._layout.unflatten(vector)))

    def is_infinite(self, vector: Array) -> bool:
        """Tell whether the loss is finite here only because of the floor under its logarithm."""
        if self.floored_loss is None or not self.has_exact_full_loss:
            return False
        return math.isinf(self.full_loss(vector))

    def metric(self, vector: Array) -> Array:
        metric_tensor = self._method("metric_tensor", "qng")
        metric = real_array("the metric", metric_tensor(self._layout.unflatten(vector)))
        shape = len(vector), len(vector)
        if metric.shape != shape:
            raise InvalidValueError(f"the metric must have shape {shape}, got {metric.shape}")
        return metric

    def fidelities(self, vector: Array, others: Array) -> Array:
        """Compute the fidelity between the state at `vector` and the state at each row of `others`."""
        unflatten = self._layout.unflatten
        if isinstance(self._given, Program):
            return np.asarray(self._method("kernel_matrix", "qnspsa")(unflatten(vector), unflatten(others)))
        fidelity = self._method("fidelity", "qnspsa")
        return np.array([self._as_number(fidelity(unflatten(vector), unflatten(row))) for row in others])

    def _method(self, name: str, optimizer: str) -> Callable[..., Any]:
        if not hasattr(self._given, name):
            raise InvalidTypeError(
                f"{optimizer} needs the circuit's states: the objective must be a Program, one of "
                f"qcompile.losses, or an object with a method {name}; got {show(self._given)}"
            )
        return self._with_keywords(getattr(self._given, name))

    def _as_number(self, value: Any) -> float:
        if isinstance(value, float):
            return float(value)
        array = real_array(f"the {self.role}'s value", value)
        if array.size != 1:
            raise InvalidValueError(
                f"the {self.role}'s value must be one number, got an array of shape {array.shape}; for a "
                "batch, use one of qcompile.losses"
            )
        return float(array.item())


def _as_vector(gradient: Any, layout: Layout) -> Array:
    """Check that a gradient has the form of the parameters, and flatten it. It need not be finite."""
    shapes = layout.shapes
    if layout.is_bare:
        (name,) = shapes
        return layout.flatten(_checked_part("the gradient", gradient, layout, name))
    if not isinstance(gradient, Mapping) or gradient.keys() != shapes.keys():
        found = f"the keys {show(list(gradient))}" if isinstance(gradient, Mapping) else show(gradient)
        raise InvalidValueError(
            f"the gradient must be a dict with the keys of params, {show(list(shapes))}, got {found}"
        )
    return layout.flatten(
        {name: _checked_part(f"the gradient by {name!r}", gradient[name], layout, name) for name in shapes}
    )


def _checked_part(role: str, value: Any, layout: Layout, name: str) -> Array:
    shape = layout.shapes[name]
    array = number_array(role, value, "fiubc") if name in layout.complex_names else real_array(role, value)
    if array.shape != shape:
        raise InvalidValueError(f"{role} must have the parameter's shape {shape}, got {array.shape}")
    return array


def _is_pair(result: object) -> bool:
    return isinstance(result, tuple | list) and len(result) == 2


def _builtin_behind(given: Any) -> Any:
    if inspect.ismethod(given) and given.__name__ in ("value_and_grad", "__call__"):
        given = given.__self__
    return given if is_from_qcompile(given) and hasattr(given, "_identity") else None


def _is_random(builtin: Any) -> bool:
    if isinstance(builtin, Program):
        return builtin._engine.draws
    return builtin is not None and builtin._is_random


def _takes_seed(function: Callable[..., Any]) -> bool:
    try:
        return "seed" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # some of Python's own functions have no signature
        return False
