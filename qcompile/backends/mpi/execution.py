"""Run a plan on one rank's part of the state, and add up what the ranks find."""

from collections.abc import Mapping, Sequence

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidValueError
from qcompile.backends.common.execution import Gradients, Inputs
from qcompile.backends.common.readings import Readings, Shots
from qcompile.backends.common.workspace import Division, Workspace
from qcompile.backends.cpu.encoding import CpuPlan
from qcompile.backends.cpu.execution import CpuExecutor
from qcompile.backends.mpi.cluster import Cluster
from qcompile.backends.mpi.exchanges import Exchanger


class DistributedExecutor(CpuExecutor):
    """States, given or returned, are this rank's slices. All else is whole, and the same on every rank."""

    def __init__(self, plan: CpuPlan, threads: int, cluster: Cluster, exchanger: Exchanger) -> None:
        super().__init__(plan, threads)
        self._cluster, self._exchanger = cluster, exchanger

    def divide(self, rows: int, external_state: bool) -> Division:
        """One row at a time, so that the exchanges come in the same order on every rank."""
        team = super().divide(1, external_state).team
        return Division(team, team, external_state)

    def forward(
        self,
        inputs: Inputs,
        random: np.random.Generator | None,
        states: Array | None = None,
        shots: Mapping[int, Array] | None = None,
    ) -> Readings:
        readings = super().forward(inputs, random, states, shots)
        for readout, reading in zip(self._readouts, readings, strict=True):
            if readout.kind in ("expval", "probabilities"):
                self._cluster.total(reading)
        if not self._sampled:
            return readings
        assert random is not None
        rank_probabilities = readings[0]  # for samples, the pass `distribute` has put this readout first
        for number in self._sampled:
            self._choose_shots(readings[number], rank_probabilities, random)
        return readings[1:]

    def backward(
        self, inputs: Inputs, seeds: Sequence[Array | None], states: Array | None = None
    ) -> tuple[Readings, Gradients]:
        readings, gradients = super().backward(inputs, seeds, states)
        for array in (*readings, gradients.values):
            if array is not None:
                self._cluster.total(array)
        return readings, gradients

    def _run(self, workspace: Workspace, rows: int, *entry_points: int) -> None:
        self._exchanger.error = None
        try:
            super()._run(workspace, rows, *entry_points)
        except InvalidValueError as fault:
            raise self._exchanger.error or fault from None

    def _choose_shots(self, shots: Shots, rank_probabilities: Array, random: np.random.Generator) -> None:
        """Each rank has drawn every shot from its own part. Keep one rank's, picked by its probability."""
        keys, cluster = shots.keys, self._cluster
        keys += cluster.rank * self.plan.geometry.amplitudes
        for row, chances in zip(keys, rank_probabilities, strict=True):
            chosen = random.choice(cluster.size, len(row), p=chances / chances.sum())
            row[chosen != cluster.rank] = 0
        cluster.total(keys)
