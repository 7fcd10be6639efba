"""The buffers of one call, and the entry into native code."""

import ctypes
import struct
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidValueError
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, ARRAY_FIELDS, CONTEXT, CONTEXT_SIZE, Context
from qcompile.backends.common.plan import result_array
from qcompile.backends.cpu.allocation import LINE_PAIR, PAGE, address_of, aligned
from qcompile.backends.cpu.encoding import NativePlan
from qcompile.backends.cpu.routines import Routine
from qcompile.backends.cpu.threads import run_together
from qcompile.ir.expression import BINARY_OPERATORS

_ARRAY_ENTRY = struct.Struct(f"{ARRAY_FIELDS}q")
_LONG_WORK = 3e7
"""Roughly a twentieth of a second."""


def _rounded(size: int) -> int:
    return -(-size // LINE_PAIR) * LINE_PAIR


class Division(NamedTuple):
    """How a call's work and memory are arranged."""

    threads: int
    team: int
    """How many threads share each row, and so each state."""
    lends_state: bool
    """Whether the caller supplies the state's array, to keep it afterwards."""


def _sizes(plan: NativePlan, division: Division) -> dict[int, tuple[int, int]]:
    """The number of copies of each array, and the bytes of one."""
    states = plan.states[division.lends_state :]
    sizes = {
        array: (
            division.threads // division.team,
            _rounded(plan.state_bytes * plan.copies ** (array == ARRAY.state)),
        )
        for array in states
    }
    return sizes | {array: (division.threads, _rounded(size)) for array, size in plan.scratch.items()}


def workspace_bytes(plan: NativePlan, division: Division) -> int:
    return sum(copies * size for copies, size in _sizes(plan, division).values())


class Workspace(Protocol):
    """The scratch and states of one call at a time, on some device."""

    division: Division
    threads: int
    team: int

    @property
    def size(self) -> int: ...
    def attach(self, array: int, data: Any, row_stride: int = 0, thread_stride: int = 0) -> None: ...
    def attach_input(self, array: int, data: NDArray[Any]) -> None: ...
    def run(self, rows: int, first_entry: int, second_entry: int = -1) -> None: ...
    def release(self) -> None: ...


def fault(signals: NDArray[np.int64], rows: int) -> InvalidValueError:
    row, number, first, second = signals.view(np.float64)[records.FAULT :][:4].tolist()
    operator = records.OPERATORS[int(number)]
    symbol = BINARY_OPERATORS.get(operator)
    formula = f"({first}) {symbol} ({second})" if symbol else f"{operator}({first})"
    where = f"in row {row:.0f} of these values" if rows > 1 else "at these values"
    return InvalidValueError(
        f"an angle or a coefficient is not finite {where}: its expression computes {formula}"
    )


class CpuWorkspace:
    def __init__(self, plan: NativePlan, division: Division) -> None:
        self.plan, self.division = plan, division
        self.threads, self.team = threads, team = division[:2]
        self.size = workspace_bytes(plan, division)
        arrays = result_array(len(plan.module.readouts))
        header = Context(arrays, rows=0, threads=threads, team=team, first_entry=-1, second_entry=-1)
        self._context = (ctypes.c_int64 * (CONTEXT_SIZE + ARRAY_FIELDS * arrays))(*plan.setting, *header)
        self._driver = Routine(plan.driver)
        self._attached: dict[int, NDArray[Any]] = {}
        self._resident: dict[int, NDArray[Any]] = {}
        self._signals = aligned(records.SIGNALS_SIZE, np.int64)
        self._signals.fill(0)
        self._status = ctypes.c_int64.from_buffer(self._signals.data, 8 * records.STATUS)
        self.attach(ARRAY.signals, self._signals)
        for array, (copies, size) in _sizes(plan, division).items():
            # Half a page apart, a store to the state is never mistaken for one to the cotangent.
            offset = PAGE // 2 if array in (ARRAY.cotangent, ARRAY.cotangent_tile) else 0
            block = aligned(copies * size, np.uint8, page_offset=offset)
            if array == ARRAY.partial_sums:
                block.fill(0)
            self.attach(array, block, thread_stride=size if copies > 1 else 0)
            if plan.real_bytes == 8 and array in (ARRAY.staging, ARRAY.sums):
                twin = ARRAY.coefficients if array == ARRAY.staging else ARRAY.partial_sums
                self.attach(twin, block, thread_stride=size)
        self._own, self._attached = self._attached, {}

    def attach(self, array: int, data: NDArray[Any], row_stride: int = 0, thread_stride: int = 0) -> None:
        """Lend an array to native code until `release`. Strides are in bytes."""
        self._attached[array] = data
        self._resident.pop(array, None)
        _ARRAY_ENTRY.pack_into(
            self._context,
            8 * (CONTEXT_SIZE + ARRAY_FIELDS * array),
            address_of(data),
            row_stride,
            thread_stride,
        )

    def attach_input(self, array: int, data: NDArray[Any]) -> None:
        """A small input is copied to an array that stays attached, which is quicker than attaching it."""
        resident = self._resident.get(array)
        if resident is not None and resident.shape == data.shape:
            resident[...] = data
        elif data.nbytes > PAGE:
            self.attach(array, data)
        else:
            self.attach(array, resident := data.copy())
            self._resident[array] = resident

    def release(self) -> None:
        self._attached.clear()

    def run(self, rows: int, first_entry: int, second_entry: int = -1) -> None:
        """Run instruction lists on each row.

        After a failure or an interruption the workspace must not be used again.
        """
        context = self._context
        context[CONTEXT.rows] = rows
        context[CONTEXT.first_entry], context[CONTEXT.second_entry] = first_entry, second_entry
        long = self.plan.calls_back or rows * self.plan.work > _LONG_WORK * self.threads
        if self.threads == 1 and not long:
            self._driver(context, None, 0)
        else:
            run_together(self._work, self.threads, self._stop, long=long)
        if self._status.value != records.RUNNING:
            raise fault(self._signals, rows)

    def _work(self, thread: int) -> None:
        self._driver(self._context, None, thread)

    def _stop(self) -> None:
        self._signals[records.STATUS] = records.INTERRUPTED
