"""Run a plan on a GPU."""

from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import MemoryLimitError
from qcompile._support.memory import ADVICE
from qcompile.backends.common.execution import Executor, Inputs
from qcompile.backends.common.native.records import ARRAY, ARRAY_FIELDS
from qcompile.backends.common.workspace import Division, Workspace
from qcompile.backends.cuda import driver
from qcompile.backends.cuda.arrays import DeviceArray
from qcompile.backends.cuda.encoding import REDUCTION_THREADS, DevicePlan
from qcompile.backends.cuda.grids import Grids
from qcompile.backends.cuda.launches import GridLaunch, Launch
from qcompile.backends.cuda.scripts import ScriptLine
from qcompile.backends.cuda.workspace import DeviceWorkspace, row_sizes, stack_bytes
from qcompile.codegen.cuda.calling import HEADER, Header

_BATCH_BYTES = 1 << 30
"""What the rows that run at once may take together."""
_MOST_ROWS = 65535
"""The limit of a grid's third axis."""


class DeviceExecutor(Executor):
    plan: DevicePlan
    kept_bytes = 2 << 30

    def __init__(self, plan: DevicePlan) -> None:
        super().__init__(plan)
        self._most_rows = _MOST_ROWS
        with driver.gpu() as gpu:
            gpu.caches.add(self)
            self._functions = {launch: gpu.function(launch.kernel) for launch in plan.launches}
        self._code, self._reals = DeviceArray.upload(plan.pools.code), DeviceArray.upload(plan.pools.reals)
        self._header = Header(
            self._code.address,
            self._reals.address,
            plan.real_bytes,
            plan.geometry.amplitudes,
            plan.arrays,
        )

    def divide(self, rows: int, external_state: bool) -> Division:
        row_bytes = sum(row_sizes(self.plan, Division(max(rows, 1), 1, external_state)).values())
        return Division(max(min(rows, _BATCH_BYTES // row_bytes, self._most_rows), 1), 1, external_state)

    def release_idle(self) -> None:
        self._idle = {}

    def workspace_bytes(self, division: Division) -> int:
        rows = division.threads
        return rows * sum(row_sizes(self.plan, division).values()) + stack_bytes(self.plan, rows)

    def new_workspace(self, division: Division, other_bytes: int) -> Workspace:
        self.release_idle()  # a workspace of another size would only hold memory
        with driver.gpu() as gpu:
            gpu.require(other_bytes + self.workspace_bytes(division), "this call", ADVICE)
        return DeviceWorkspace(self.plan, division, self._header, self._functions)

    def new_states(self, rows: int) -> DeviceArray:
        return DeviceArray.empty((rows, self.plan.geometry.amplitudes), self.dtype)

    def copy_states(self, states: Any, rows: Array) -> DeviceArray:
        copies = self.new_states(len(rows))
        for target, source in enumerate(rows.tolist()):
            copies[target] = states[source]
        return copies

    def device_zeros(self, shape: tuple[int, ...], dtype: Any = np.float64) -> DeviceArray:
        return DeviceArray.zeros(shape, dtype)

    def _acquire(self, inputs: Inputs, external_state: bool, other_bytes: int) -> Workspace:
        """Where memory is short, fewer rows run at once."""
        while True:
            try:
                return super()._acquire(inputs, external_state, other_bytes)
            except MemoryLimitError:
                rows = self.divide(inputs.rows, external_state).threads
                if rows == 1:
                    self._most_rows = _MOST_ROWS
                    raise
                self._most_rows = rows // 2


def norms(states: DeviceArray) -> Array:
    """The norm of a state, or of each in a batch."""
    amplitudes, rows = states.shape[-1], len(states) if states.ndim > 1 else 1
    squares, threads = DeviceArray.zeros((rows,)), min(amplitudes, REDUCTION_THREADS)
    header = np.zeros(len(HEADER) + ARRAY_FIELDS * len(ARRAY), np.int64)
    array_table = header[len(HEADER) :].reshape(-1, ARRAY_FIELDS)
    array_table[ARRAY.initial_state] = states.address, amplitudes * states.itemsize, 0
    array_table[ARRAY.sums] = squares.address, 8, 0
    launch = GridLaunch("vectors.norm", 0, threads)
    with driver.gpu() as gpu:
        functions: dict[Launch, driver.Handle] = {launch: gpu.function(launch.kernel)}
        for first_row in range(0, rows, _MOST_ROWS):
            in_flight = min(rows - first_row, _MOST_ROWS)
            header[: len(HEADER)] = Header(
                0, 0, states.itemsize // 2, amplitudes, len(ARRAY), first_row, in_flight
            )
            uploaded = DeviceArray.upload(header)
            for call in Grids(functions, uploaded.address, in_flight, {}, 0).calls(
                ScriptLine(launch, threads)
            ):
                gpu.launch(call)
            gpu.wait()
    result: Array = np.sqrt(np.asarray(squares))
    return result
