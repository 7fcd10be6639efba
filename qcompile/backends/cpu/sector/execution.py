"""Run a sector's plan on the CPU's threads."""

import ctypes
import struct

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import NotFiniteError
from qcompile._support.memory import require
from qcompile.backends.common.allocation import address_of, aligned
from qcompile.backends.common.native import records
from qcompile.backends.cpu.native.sector_records import CALL, VECTOR_BYTES, Call
from qcompile.backends.cpu.routines import Routine, routine
from qcompile.backends.cpu.sector.encoding import SectorPlan
from qcompile.backends.cpu.threads import relax_address, run_together

_THREADED_WORK, _LONG_WORK = 2e5, 5e7
_SHARED_REALS = 1 << 15
"""Threads that shared a smaller state would spend their time at the barriers."""
_ROW_PER_THREAD_BYTES, _KEPT_BYTES = 16 << 20, 128 << 20
_VARYING_FIELDS = struct.Struct(f"{len(CALL) - CALL.rows}q")


def driver_path(real_bytes: int) -> str:
    return "cpu.native.sector.run_" + ("singles" if real_bytes == 4 else "doubles")


class SectorWorkspace:
    """The states and the scratch of one call at a time."""

    def __init__(self, plan: SectorPlan, has_gradient: bool, threads: int, team: int) -> None:
        self.plan, self.threads, self.team = plan, threads, team
        length, lanes = plan.plane.length, plan.plane.lanes
        # The image under a molecule's Hamiltonian lies after the cotangent. Untouched pages cost nothing.
        planes = plan.planes * (2 if has_gradient or plan.has_integrals or plan.variances else 1)
        state_bytes = (planes + plan.has_integrals) * length * plan.real_bytes
        coefficient_bytes = -(-16 * len(plan.factors) // VECTOR_BYTES) * VECTOR_BYTES
        scratch_bytes = coefficient_bytes + (plan.tile_vectors + 1) * VECTOR_BYTES
        self.size = threads // team * state_bytes + threads * scratch_bytes
        require(self.size, "the sector", "use fewer orbitals, or dtype='complex64'")
        self._states = aligned(threads // team * state_bytes, np.uint8)
        self._scratch = aligned(threads * scratch_bytes, np.uint8)
        by_team = self._states.view(f"f{plan.real_bytes}").reshape(threads // team, -1, length)
        by_team[:, planes:] = 0
        self.state, self.cotangent = by_team[0, : plan.planes], by_team[0, plan.planes : planes]
        self._signals = np.zeros(records.SIGNALS_SIZE, np.int64)
        self._status = ctypes.c_int64.from_buffer(self._signals.data, 8 * records.STATUS)
        self.columns = len(plan.weights) + max((each.stop for each in plan.outputs.values()), default=0)
        code, indices, reals = map(address_of, plan.pools)
        call = Call(
            code,
            indices,
            reals,
            steps=address_of(plan.steps),
            factors=address_of(plan.factors),
            step_count=len(plan.factors),
            script=address_of(plan.script),
            plane=length // lanes,
            planes=plan.planes,
            start=plan.start,
            weight_count=len(plan.weights),
            output_count=self.columns - len(plan.weights),
            relax=relax_address(),
            signals=address_of(self._signals),
            states=address_of(self._states),
            state_bytes=state_bytes,
            scratch=address_of(self._scratch),
            scratch_bytes=scratch_bytes,
            coefficient_bytes=coefficient_bytes,
            threads=threads,
            team=team,
        )
        self._call = (ctypes.c_int64 * len(call))(*call)
        self._driver = Routine(routine(driver_path(plan.real_bytes)).address)

    def run(self, weights: Array, seeds: Array, tasks: int, first: int, last: int) -> Array:
        """Run a part of the script on each row of the weights. See `Call.sums` for the result."""
        rows = len(weights)
        sums = np.zeros((rows * self.team, self.columns))
        seed_stride = seeds.shape[1] if len(seeds) > 1 else 0
        fields = (
            rows,
            address_of(weights),
            address_of(seeds),
            seed_stride,
            address_of(sums),
            first,
            last,
            tasks,
        )
        _VARYING_FIELDS.pack_into(self._call, 8 * CALL.rows, *fields)
        is_long = rows * self.plan.work > _LONG_WORK * self.threads
        if self.threads == 1 and not is_long:
            self._driver(self._call, None, 0)
        else:
            self._in_use = weights, seeds, sums  # a worker may outlast a call that was interrupted
            run_together(self._work, self.threads, self._stop, long=is_long)
        if self._status.value != records.RUNNING:
            raise NotFiniteError("an angle or a coefficient is not finite at these values: it overflows")
        return sums if self.team == 1 else sums.reshape(rows, self.team, self.columns).sum(axis=1)

    def _work(self, thread: int) -> None:
        self._driver(self._call, None, thread)

    def _stop(self) -> None:
        self._status.value = records.INTERRUPTED


class SectorExecutor:
    """Keeps a workspace from call to call. One that has failed must not be released."""

    def __init__(self, plan: SectorPlan, has_gradient: bool, threads: int) -> None:
        self.plan, self._has_gradient, self._threads = plan, has_gradient, threads
        self._idle: dict[tuple[int, int], SectorWorkspace] = {}

    def acquire(self, rows: int) -> SectorWorkspace:
        division = self._divide(rows)
        return self._idle.pop(division, None) or SectorWorkspace(self.plan, self._has_gradient, *division)

    def release(self, workspace: SectorWorkspace) -> None:
        if workspace.size <= _KEPT_BYTES:
            self._idle = {(workspace.threads, workspace.team): workspace}

    def _divide(self, rows: int) -> tuple[int, int]:
        """The number of threads, and how many of them share a row."""
        plan = self.plan
        if rows * plan.work < _THREADED_WORK:
            return 1, 1
        team = max(min(self._threads, plan.plane.length // _SHARED_REALS), 1)
        if rows >= team and plan.planes * plan.plane.length * plan.real_bytes <= _ROW_PER_THREAD_BYTES:
            return min(self._threads, rows), 1
        return team, team
