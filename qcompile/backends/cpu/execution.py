"""Run a plan on the CPU's threads."""

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.backends.common.execution import Executor
from qcompile.backends.common.workspace import Division, Workspace
from qcompile.backends.cpu.encoding import CpuPlan
from qcompile.backends.cpu.workspace import CpuWorkspace, workspace_bytes

_THREADED_WORK = 1.5e5
"""Less work than this is done before another thread has started."""
_ROW_PER_THREAD_BYTES = 16 << 20
"""Larger states are shared by all threads, a row at a time."""
_ONE_THREAD = {external: Division(1, 1, external) for external in (False, True)}
"""Made once, since building a named tuple shows in the time of a call on two qubits."""


class CpuExecutor(Executor):
    plan: CpuPlan

    def __init__(self, plan: CpuPlan, threads: int) -> None:
        super().__init__(plan)
        self._threads = threads

    def divide(self, rows: int, external_state: bool) -> Division:
        plan = self.plan
        if rows * plan.work < _THREADED_WORK or not rows:
            return _ONE_THREAD[external_state]
        team = min(self._threads, plan.tiles)
        if rows >= max(team, 2) and plan.state_bytes * plan.copies <= _ROW_PER_THREAD_BYTES:
            return Division(min(self._threads, rows), 1, external_state)
        return Division(team, team, external_state)

    def workspace_bytes(self, division: Division) -> int:
        return workspace_bytes(self.plan, division)

    def new_workspace(self, division: Division, other_bytes: int) -> Workspace:
        require(other_bytes + self.workspace_bytes(division))
        return CpuWorkspace(self.plan, division)

    def new_states(self, rows: int) -> Array:
        return self.new_host_states(rows)

    def copy_states(self, states: Array, rows: Array) -> Array:
        # In its default mode, NumPy would first copy the rows to a buffer of its own.
        return np.take(states, rows, axis=0, out=self.new_states(len(rows)), mode="clip")
