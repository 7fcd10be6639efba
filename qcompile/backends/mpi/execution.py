"""Run a plan on one rank's part of the state, and add up what the ranks find."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile.backends.common.execution import Array, CpuExecutor, Drawn, Gradients, Inputs
from qcompile.backends.cpu.encoding import NativePlan
from qcompile.backends.cpu.workspace import Division, Workspace
from qcompile.backends.mpi.cluster import Cluster
from qcompile.backends.mpi.exchanges import Courier


class SpreadExecutor(CpuExecutor):
    """States, given or returned, are this rank's slices. All else is whole, and the same on every rank."""

    def __init__(self, plan: NativePlan, threads: int, cluster: Cluster, courier: Courier) -> None:
        super().__init__(plan, threads, {})
        self._cluster, self._courier = cluster, courier

    def divide(self, rows: int, lends_state: bool) -> Division:
        """One row at a time, so that the exchanges come in the same order on every rank."""
        team = super().divide(1, lends_state).team
        return Division(team, team, lends_state)

    def _run(self, workspace: Workspace, rows: int, *entries: int) -> None:
        self._courier.error = None
        try:
            super()._run(workspace, rows, *entries)
        except InvalidValueError as fault:
            raise self._courier.error or fault from None

    def forward(
        self,
        inputs: Inputs,
        random: np.random.Generator | None,
        states: Array | None = None,
        shots: Mapping[int, Array] | None = None,
    ) -> list[Any]:
        results = super().forward(inputs, random, states, shots)
        for readout, result in zip(self._readouts, results, strict=True):
            if readout.kind in ("expval", "probabilities"):
                self._cluster.total(result)
        if self._sampled:
            assert random is not None
            shares = results[0]
            for number in self._sampled:
                self._deal(results[number], shares, random)
        return results[bool(self._sampled) :]

    def _deal(self, drawn: Drawn, shares: Array, random: np.random.Generator) -> None:
        """Each rank has drawn every shot from its own part. One of them, picked by its share, counts."""
        keys, cluster = drawn.keys, self._cluster
        keys += cluster.rank * self.plan.geometry.amplitudes
        for row, chances in zip(keys, shares, strict=True):
            row *= random.choice(cluster.size, len(row), p=chances / chances.sum()) == cluster.rank
        cluster.total(keys)

    def backward(
        self,
        inputs: Inputs,
        cotangents: Sequence[Array | None],
        states: Array | None = None,
        *,
        to_start: bool = False,
    ) -> tuple[list[Array], Gradients]:
        scalars, gradients = super().backward(inputs, cotangents, states, to_start=to_start)
        for array in (*scalars, gradients.values):
            self._cluster.total(array)
        return scalars, gradients
