"""Whatever a caller gives as an objective, as functions of one vector."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qcompile._support.arrays import Array, real_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show
from qcompile.programs.program import Program
from qcompile.training.layout import Layout

TRAINING, VALIDATION, OPTIMIZER = range(3)
"""The streams of random numbers."""


def step_seed(seed: int, stream: int, step: int) -> int:
    """It depends on nothing that came before, so a run can resume anywhere. Every library takes 32 bits."""
    return int(np.random.SeedSequence(seed, spawn_key=(stream, step)).generate_state(1)[0])


def rounding_of(loss: float) -> float:
    """How far rounding may have moved a loss. One that fits single precision may come from it."""
    mantissa, _ = math.frexp(loss)
    is_single = float(np.float32(mantissa)) == mantissa
    return abs(loss) * (1e-6 if is_single else 4e-15)


class Objective:
    """Within a step every call gets the same seed, so that differences are taken on the same sample."""

    def __init__(self, subject: Any, layout: Layout, keywords: Any, seed: int, stream: int) -> None:
        self.source = _source_of(subject)
        """The program or ready loss behind the objective; None for a user's function or object."""
        self.floored: Any = None
        """The finite copy that is trained in place of a ready loss that can be infinite."""
        if getattr(self.source, "_can_be_infinite", False):
            self.floored = self.source._with_floor()
            subject = getattr(self.floored, subject.__name__) if inspect.ismethod(subject) else self.floored
        self._subject, self._layout, self._seed, self._stream = subject, layout, seed, stream
        self.role = "validation" if stream == VALIDATION else "objective"
        if not (callable(subject) or hasattr(subject, "value_and_grad")):
            raise InvalidTypeError(
                f"the {self.role} must be a Program, a function or an object with value_and_grad, "
                f"got {show(subject)}"
            )
        if not isinstance(keywords, Mapping | None):
            raise InvalidTypeError(f"{self.role}_kwargs must be a dict, got {show(keywords)}")
        self.keywords = dict(keywords or {})
        differentiate = getattr(subject, "value_and_grad", subject)
        self._differentiate, self.is_seeded = self._caller(differentiate), _takes_seed(differentiate)
        # Calling a user's model may give a prediction, so only qcompile's own are asked for the value alone.
        gives_value = callable(subject) and is_ours(subject)
        self._evaluate = self._caller(subject) if gives_value else self._differentiate
        for name in self.keywords.keys() & subject.parameters if isinstance(subject, Program) else ():
            raise InvalidValueError(f"{self.role}_kwargs: {name!r} is a parameter; fix it with program.bind")
        if isinstance(self.source, Program) and self.source._is_tuple:
            raise InvalidValueError(
                f"the {self.role}'s value must be one number, and this program's output is a tuple"
            )
        draws = _draws(self.source)
        self.is_exact = self.source is not None and not draws
        self.is_sampled = draws and self.is_seeded and "seed" not in self.keywords
        """Whether each step is known to draw a new sample. A user's function is neither this nor exact."""
        self._latest: tuple[Array, float, Array] | None = None
        self._step = 0

    def _caller(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A seed among the keywords is the caller's choice, and stays."""
        keywords = dict(self.keywords)
        if not _takes_seed(function) and isinstance(self._subject, Program):
            keywords.pop("seed", None)
        if "seed" in keywords or not _takes_seed(function):
            return lambda *params: function(*params, **keywords)

        def seeded(*params: Any) -> Any:
            return function(*params, seed=step_seed(self._seed, self._stream, self._step), **self.keywords)

        return seeded

    def begin(self, step: int) -> None:
        self._step = step

    def random(self) -> np.random.Generator:
        """For the optimizer's own draws in this step."""
        return np.random.default_rng(step_seed(self._seed, OPTIMIZER, self._step))

    def value(self, vector: Array) -> float:
        result = self._evaluate(self._layout.params(vector))
        return self._number(result[0] if isinstance(result, tuple | list) and len(result) == 2 else result)

    @property
    def has_exact_value(self) -> bool:
        """Whether it is a ready loss whose only noise is that of its minibatches."""
        program = getattr(self.source, "_program", None)
        return self.is_sampled and program is not None and not program._engine.draws

    def exact_value(self, vector: Array) -> float:
        """The loss of all rows."""
        return self._number(self.source(self._layout.params(vector)))

    def is_infinite(self, vector: Array) -> bool:
        """Whether a ready loss is finite here only by the floor that training puts under its logarithm."""
        if self.floored is None or self.source._program._engine.draws:
            return False
        return math.isinf(self.exact_value(vector))

    def value_and_gradient(self, vector: Array) -> tuple[float, Array]:
        result = self._differentiate(self._layout.params(vector))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InvalidTypeError(
                f"the objective must return (value, gradient), got {show(result)}; with only a value, use "
                "optimizer='spsa'"
            )
        return self._number(result[0]), self._layout.vector(result[1])

    def remembered(self, vector: Array) -> tuple[float, Array]:
        """The same, for a line search, which asks for the value and the gradient separately."""
        if self._latest is None or not np.array_equal(self._latest[0], vector):
            self._latest = vector, *self.value_and_gradient(vector)
        return self._latest[1:]

    def repeats(self, vector: Array) -> bool:
        """Whether a call with another seed gives the same again, but for the order of a parallel sum."""
        loss, gradient = self.remembered(vector)
        self._step += 1
        other_loss, other_gradient = self.value_and_gradient(vector)
        self._step -= 1
        slope, rounding = np.abs(gradient).max(), rounding_of(loss)
        is_loss_same = abs(other_loss - loss) <= 1e-12 * slope + rounding
        return bool(is_loss_same and np.abs(other_gradient - gradient).max() <= 1e-6 * slope + rounding)

    def metric(self, vector: Array) -> Array:
        metric = real_array("the metric", self._method("metric_tensor", "qng")(self._layout.params(vector)))
        if metric.shape != (size := len(vector), size):
            raise InvalidValueError(f"the metric must have shape {(size, size)}, got {metric.shape}")
        return metric

    def fidelities(self, vector: Array, others: Array) -> Array:
        """Between the state at a vector and those at each row of `others`."""
        params = self._layout.params
        if isinstance(self._subject, Program):
            return np.asarray(self._method("kernel_matrix", "qnspsa")(params(vector), params(others)))
        fidelity = self._method("fidelity", "qnspsa")
        return np.array([self._number(fidelity(params(vector), params(other))) for other in others])

    def _method(self, name: str, optimizer: str) -> Callable[..., Any]:
        if not hasattr(self._subject, name):
            raise InvalidTypeError(
                f"{optimizer} needs the circuit's states: the objective must be a Program, one of "
                f"qcompile.losses, or an object with a method {name}; got {show(self._subject)}"
            )
        return self._caller(getattr(self._subject, name))

    def _number(self, value: Any) -> float:
        if isinstance(value, float):
            return float(value)
        array = real_array(f"the {self.role}'s value", value)
        if array.size != 1:
            raise InvalidValueError(
                f"the {self.role}'s value must be one number, got an array of shape {array.shape}; for a "
                "batch, use one of qcompile.losses"
            )
        return float(array.item())


def is_ours(value: object) -> bool:
    return type(value).__module__.startswith("qcompile.")


def _source_of(subject: Any) -> Any:
    if inspect.ismethod(subject) and subject.__name__ in ("value_and_grad", "__call__"):
        subject = subject.__self__
    return subject if is_ours(subject) and hasattr(subject, "_identity") else None


def _draws(source: Any) -> bool:
    if isinstance(source, Program):
        return source._engine.draws
    return source is not None and source._draws


def _takes_seed(function: Callable[..., Any]) -> bool:
    try:
        return "seed" in inspect.signature(function).parameters
    except (TypeError, ValueError):  # some built-in functions have no signature
        return False
