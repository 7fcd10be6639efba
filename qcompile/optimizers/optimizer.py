"""What every optimizer is: checked settings, and a rule for one update."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import ClassVar, TypeAlias

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_count, check_flag, check_real
from qcompile.training.objective import Objective

State: TypeAlias = dict[str, Array]
"""Float64 arrays whose shapes never change. An update makes new ones, and leaves the old as they are."""
Update: TypeAlias = tuple[float, Array, Array, State]
"""The loss and the gradient or its estimate before the update, and the vector and the state after it."""

_MAY_BE_ZERO = {"beta1", "beta2", "stepsize_decay", "perturbation_decay", "stability"}


@dataclass(frozen=True, kw_only=True)
class Optimizer(ABC):
    stepsize: float
    _takes_gradients: ClassVar[bool] = True

    def __post_init__(self) -> None:
        user = type(self).__name__
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type is int:
                value = check_count(user, name, value, 1)
            elif field.type is bool:
                value = check_flag(user, name, value)
            elif (value := check_real(user, name, value)) < 0 or not (value or name in _MAY_BE_ZERO):
                rule = "not be negative" if name in _MAY_BE_ZERO else "be positive"
                raise InvalidValueError(f"{user}: {name} must {rule}, got {value}")
            elif name.startswith("beta") and value >= 1:
                raise InvalidValueError(f"{user}: {name} must be below 1, got {value}")
            object.__setattr__(self, name, value)

    def _start(self, size: int) -> State:
        return {}

    @abstractmethod
    def _update(self, objective: Objective, vector: Array, state: State, step: int) -> Update: ...
