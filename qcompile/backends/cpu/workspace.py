"""The buffers of one call on the CPU, and the entry into native code."""

import ctypes
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile.backends.common.allocation import LINE_PAIR, PAGE, address_of, aligned
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import ARRAY, ARRAY_FIELDS, CONTEXT, CONTEXT_SIZE, NONE, Context
from qcompile.backends.common.plan import result_array
from qcompile.backends.common.workspace import Division, not_finite_error, state_sizes
from qcompile.backends.cpu.encoding import CpuPlan
from qcompile.backends.cpu.routines import Routine
from qcompile.backends.cpu.threads import run_together

_ARRAY_ENTRY = struct.Struct(f"{ARRAY_FIELDS}q")
_LONG_WORK = 3e7
"""Roughly a twentieth of a second."""
_SAME_IN_DOUBLE_PRECISION = {ARRAY.staging: ARRAY.coefficients, ARRAY.sums: ARRAY.partial_sums}
"""Each pair differs only in precision, so a double-precision plan needs just one array for it."""


def _sizes(plan: CpuPlan, division: Division) -> dict[int, tuple[int, int]]:
    """The number of copies of each array, and the bytes of one."""

    def rounded(size: int) -> int:
        return -(-size // LINE_PAIR) * LINE_PAIR

    teams = division.threads // division.team
    states = {array: (teams, rounded(size)) for array, size in state_sizes(plan, division).items()}
    return states | {
        array: (teams if array == ARRAY.shared else division.threads, rounded(size))
        for array, size in plan.scratch.items()
    }


def workspace_bytes(plan: CpuPlan, division: Division) -> int:
    return sum(copies * size for copies, size in _sizes(plan, division).values())


class CpuWorkspace:
    def __init__(self, plan: CpuPlan, division: Division) -> None:
        self.plan, self.division = plan, division
        self.threads, self.team = division.threads, division.team
        self.size = workspace_bytes(plan, division)
        arrays = result_array(len(plan.module.readouts))
        header = Context(arrays, rows=0, threads=self.threads, team=self.team)
        self._context = (ctypes.c_int64 * (CONTEXT_SIZE + ARRAY_FIELDS * arrays))(*plan.setting, *header)
        self._driver = Routine(plan.driver)
        self._attached: dict[int, NDArray[Any]] = {}
        self._input_copies: dict[int, NDArray[Any]] = {}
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
            if plan.real_bytes == 8 and array in _SAME_IN_DOUBLE_PRECISION:
                self.attach(_SAME_IN_DOUBLE_PRECISION[array], block, thread_stride=size)
        self._own_arrays, self._attached = self._attached, {}

    def attach(self, array: int, data: NDArray[Any], row_stride: int = 0, thread_stride: int = 0) -> None:
        self._attached[array] = data
        self._input_copies.pop(array, None)
        position = 8 * (CONTEXT_SIZE + ARRAY_FIELDS * array)
        _ARRAY_ENTRY.pack_into(self._context, position, address_of(data), row_stride, thread_stride)

    def attach_input(self, array: int, data: NDArray[Any]) -> None:
        """A small input is copied to an array that stays attached, which is quicker than attaching it."""
        copy = self._input_copies.get(array)
        if copy is not None and copy.shape == data.shape:
            copy[...] = data
        elif data.nbytes > PAGE:
            self.attach(array, data)
        else:
            copy = data.copy()
            self.attach(array, copy)
            self._input_copies[array] = copy

    def release(self) -> None:
        self._attached.clear()

    def run(self, rows: int, first_entry: int, second_entry: int = NONE) -> None:
        context = self._context
        context[CONTEXT.rows] = rows
        context[CONTEXT.first_entry], context[CONTEXT.second_entry] = first_entry, second_entry
        is_long = self.plan.calls_back or rows * self.plan.work > _LONG_WORK * self.threads
        if self.threads == 1 and not is_long:
            self._driver(context, None, 0)
        else:
            run_together(self._work, self.threads, self._stop, long=is_long)
        if self._status.value != records.RUNNING:
            raise not_finite_error(self._signals, rows)

    def _work(self, thread: int) -> None:
        self._driver(self._context, None, thread)

    def _stop(self) -> None:
        self._signals[records.STATUS] = records.INTERRUPTED
