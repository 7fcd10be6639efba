"""The base class of the optimizers."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, fields
from typing import ClassVar, NamedTuple, Self, TypeAlias

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_count, check_flag, check_real
from qcompile.optimizers.objective import Objective

State: TypeAlias = dict[str, Array]
"""What an optimizer carries between steps: float64 arrays of fixed shapes, which are never modified."""

_MAY_BE_ZERO = {"beta1", "beta2", "stepsize_decay", "perturbation_decay", "stability"}


class Update(NamedTuple):
    """The loss and the gradient (or its estimate) before a step, and the vector and the state after it."""

    loss: float
    gradient: Array
    vector: Array
    state: State


@dataclass(frozen=True, kw_only=True)
class Optimizer(ABC):
    """An optimizer's fields are its settings, and `_update` is its rule for one step."""

    stepsize: float
    _uses_gradient: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for field in fields(self):
            checked = _check_setting(type(self).__name__, field.name, field.type, getattr(self, field.name))
            object.__setattr__(self, field.name, checked)

    def _with_stepsize(self, stepsize: float) -> Self:
        """Return a copy for one step of a schedule, which unlike a setting may be 0."""
        optimizer = copy(self)
        object.__setattr__(optimizer, "stepsize", stepsize)
        return optimizer

    def _initial_state(self, size: int) -> State:
        return {}

    @abstractmethod
    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update:
        """Take one step from `vector`. To report a failure, return a vector that is not finite."""


def _check_setting(user: str, name: str, kind: object, value: object) -> float:
    if kind is int:
        return check_count(user, name, value, 1)
    if kind is bool:
        return check_flag(user, name, value)
    if name == "stepsize" and callable(value):
        raise InvalidTypeError(
            f"{user}: stepsize must be a number; give a schedule to train, as its stepsize"
        )
    number = check_real(user, name, value)
    if number <= 0 and name not in _MAY_BE_ZERO:
        raise InvalidValueError(f"{user}: {name} must be positive, got {number}")
    if number < 0:
        raise InvalidValueError(f"{user}: {name} must not be negative, got {number}")
    if number >= 1 and name.startswith("beta"):
        raise InvalidValueError(f"{user}: {name} must be below 1, got {number}")
    return number
