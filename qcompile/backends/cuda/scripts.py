"""A *script* is a plan's list of launches, with its loops written out and its binding launches put in."""

from collections import defaultdict
from typing import NamedTuple

from qcompile.backends.common.native.records import NONE
from qcompile.backends.common.pools import Pools
from qcompile.backends.cuda.launches import GridLaunch, Launch
from qcompile.backends.cuda.records import ACROSS_PARTS, WITHIN_PARTS, BindingJob, TotalRecord
from qcompile.ir.expression import evaluate

_BATCH_BYTES = 1 << 20
"""Sweeps are bound together, until their coefficients take so much for each row."""


class ScriptLine(NamedTuple):
    launch: Launch
    action: int = 0
    checkpoint: int = 0
    """Which copy of the state it works on."""
    scratch: int = 0
    """Where its part of the scratch starts."""


class ScriptWriter:
    """Launches that need binding are gathered in batches. One launch binds a batch, and one collects it."""

    def __init__(self, pools: Pools) -> None:
        self.lines: list[ScriptLine] = []
        self._pools, self._checkpoint = pools, 0
        self._batch: list[ScriptLine] = []
        self._jobs: list[BindingJob] = []
        self._scratch_bytes = 0
        self._has_sums = False
        self._cells: dict[tuple[int, int, int], list[int]] = defaultdict(list)
        """For each entry of a result or of the gradient, the cells that hold its shares."""

    def add(self, launch: Launch, action: int, counters: tuple[int, ...]) -> None:
        if launch.kernel == "vectors.switch":
            self._checkpoint += action
            if action > 0:  # going back to the earlier copy takes no launch
                self._batch.append(ScriptLine(launch, checkpoint=self._checkpoint))
            return
        if not launch.jobs:  # it may need the batch's results, or change its inputs
            self.end_batch()
            self.lines.append(ScriptLine(launch, action, self._checkpoint))
            return
        if self._scratch_bytes > _BATCH_BYTES:
            self.end_batch()
        start, position = self._scratch_bytes, self._pools.shared(counters)
        self._jobs += [
            BindingJob(job.sweep, start + job.sums, start + job.coefficients, start + job.private, position)
            for job in launch.jobs
        ]
        self._batch.append(ScriptLine(launch, action, self._checkpoint, start))
        self._batch += [ScriptLine(*follower, self._checkpoint, start) for follower in launch.followers]
        self._has_sums |= launch.has_sums
        for cell, array, parameter, offset, shift in launch.shares:
            entry = array, parameter, offset + round(evaluate(shift, {}, dict(enumerate(counters))))
            self._cells[entry].append(start + cell)
        self._scratch_bytes += launch.scratch_bytes

    def end_batch(self) -> None:
        if self._jobs:
            table, count = self._pools.records(self._jobs), len(self._jobs)
            self._batch.insert(0, ScriptLine(GridLaunch("binding.prepare", table, count)))
            if self._has_sums:
                self._batch.append(ScriptLine(GridLaunch("binding.finish", table, count)))
        if self._cells:
            totals = [
                TotalRecord(*entry, self._pools.append(cells), len(cells))
                for entry, cells in self._cells.items()
            ]
            launch = GridLaunch("sums.total", self._pools.records(totals), len(totals))
            self._batch.append(ScriptLine(launch, WITHIN_PARTS))
            if any(total.parameter != NONE for total in totals):
                self._batch.append(ScriptLine(launch, ACROSS_PARTS))
            self._cells.clear()
        self.lines += self._batch
        self._batch, self._jobs, self._scratch_bytes, self._has_sums = [], [], 0, False
