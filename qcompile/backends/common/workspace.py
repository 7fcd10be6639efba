"""The buffers of one call, on any device."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import NotFiniteError
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY
from qcompile.backends.common.plan import Plan
from qcompile.ir.expression import BINARY_OPERATORS
from qcompile.ir.functions import OPERATORS


class Division(NamedTuple):
    """How a call's work and memory are arranged."""

    threads: int
    """On a GPU, the number of rows that run at once."""
    team: int
    """How many threads share each row, and so each state."""
    external_state: bool
    """Whether the caller supplies the state's array, in order to keep it afterwards."""


class Workspace(Protocol):
    """The scratch and the states of one call at a time. After a failure it must not be used again."""

    division: Division
    threads: int
    team: int

    @property
    def size(self) -> int:
        """The bytes that it holds."""

    def attach(self, array: int, data: Any, row_stride: int = 0, thread_stride: int = 0) -> None:
        """Make `data` the plan's array of that number, until `release`. Strides are in bytes."""

    def attach_input(self, array: int, data: NDArray[Any]) -> None:
        """Attach an array that is only read, and that may therefore be copied."""

    def run(self, rows: int, first_entry: int, second_entry: int = records.NONE) -> None:
        """Run one or two of the plan's lists of instructions on each row."""

    def release(self) -> None:
        """Drop the references to the attached arrays."""


def state_sizes(plan: Plan, division: Division) -> dict[int, int]:
    """The bytes that a workspace holds, for one row, of each array of the state's size."""
    sizes = dict.fromkeys(plan.state_arrays, plan.state_bytes)
    if division.external_state:
        del sizes[ARRAY.state]
    else:
        sizes[ARRAY.state] *= plan.copies
    return sizes


def not_finite_error(signals: NDArray[np.int64], rows: int) -> NotFiniteError:
    """The error for the fault that native code has recorded in `signals`."""
    row, number, first, second = signals.view(np.float64)[records.FAULT :][:4].tolist()
    operator = OPERATORS[int(number)]
    symbol = BINARY_OPERATORS.get(operator)
    formula = f"({first}) {symbol} ({second})" if symbol else f"{operator}({first})"
    where = f"in row {row:.0f} of these values" if rows > 1 else "at these values"
    return NotFiniteError(
        f"an angle or a coefficient is not finite {where}: its expression computes {formula}"
    )
