"""Encode the readouts of a density matrix, for the trace routines of each back end."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from qcompile.backends.common import views
from qcompile.backends.common.native import records
from qcompile.backends.common.native.records import TraceRecord
from qcompile.backends.common.pools import Pools
from qcompile.backends.common.sweeps import Role, SweepEncoder, expval_role
from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import parity_patterns, wires_of
from qcompile.ir.module import Module, Readout
from qcompile.ir.operations import Constant, Controls, Observe, ObserveMatrix, Term

_KINDS = {
    "probabilities": records.PROBABILITIES,
    "density": records.DENSITY,
    "fidelity": records.FIDELITY,
    "samples": records.SAMPLES,
}


class TraceEncoder:
    def __init__(self, module: Module, geometry: Geometry, sweeps: SweepEncoder, pools: Pools) -> None:
        self._sweeps, self._pools, self._geometry = sweeps, pools, geometry
        wires = [wire for wire in geometry.stored if wire < module.doubled]
        self._rows = {wire: views.multiples(wire, geometry) for wire in wires}
        self._columns = {
            wire: np.zeros_like(rows)
            if module.is_bit(wire)
            else views.multiples(wire + module.doubled, geometry)
            for wire, rows in self._rows.items()
        }

    def encode(self, readout: Readout, result: int, backward: bool) -> Iterator[TraceRecord]:
        if readout.kind == "expval":
            for part in readout.body:
                assert isinstance(part, Observe | ObserveMatrix)
                yield self._observation(part, expval_role(result, backward))
        elif readout.kind in ("density", "fidelity"):
            yield self._record(_KINDS[readout.kind], result, readout.wires, self._matrix(readout.wires))
        else:
            kind = records.SIGNED_DIAGONAL if self._geometry.tangents else _KINDS[readout.kind]
            yield self._record(kind, result, readout.wires, self._diagonal(readout.wires))

    def _matrix(self, wires: Sequence[int]) -> list[NDArray[np.int64]]:
        return [side[wire] for side in (self._rows, self._columns) for wire in wires]

    def _diagonal(self, wires: Sequence[int], flips: int = 0) -> list[NDArray[np.int64]]:
        """The entries whose row is their column with the qubits of `flips` flipped."""
        rows = [self._rows[wire][::-1] if flips >> wire & 1 else self._rows[wire] for wire in wires]
        return [offsets + self._columns[wire] for offsets, wire in zip(rows, wires, strict=True)]

    def _record(
        self,
        kind: int,
        result: int,
        wires: Sequence[int],
        digits: list[NDArray[np.int64]],
        controls: Controls = (),
    ) -> TraceRecord:
        """It reads the matrix's highest derivative, but for the tangent wires that `controls` set to 0."""
        rest = self._diagonal([wire for wire in self._rows if wire not in wires])
        if self._geometry.tangents:
            lowered = sum(self._geometry.strides[wire] for wire, level in controls if level == 0)
            rest.append(np.array([self._geometry.tangent_offset - lowered]))
        entries, others = (self._pools.append(views.offsets(part, self._pools)) for part in (digits, rest))
        return TraceRecord(kind, result, entries, others, math.prod(len(self._rows[wire]) for wire in wires))

    def _observation(self, part: Observe | ObserveMatrix, role: Role) -> TraceRecord:
        """Tr(Mρ) takes entry (r, c) of ρ times entry (c, r) of M."""
        bindings = self._sweeps.new_bindings()
        if isinstance(part, Observe):
            wires = wires_of((part.moves | part.reads) & ~self._geometry.tangents)
            rows = parity_patterns([term.signs for term in part.terms], [1 << wire for wire in wires[::-1]])
            bindings.add_weights(part.terms, part.flips, rows, count=1 << len(wires), width=1)
            record = self._record(
                records.PAULI_SUM, role.result, wires, self._diagonal(wires, part.flips), part.controls
            )
            factors = Constant([-1j if part.imaginary else 1])
        else:
            ((weight, matrix),) = part.summands
            bindings.add_weights([Term(weight, 0, part.output)], flips=0, rows=[0], count=1, width=1)
            record = self._record(
                records.OBSERVED_MATRIX, role.result, part.wires, self._matrix(part.wires), part.controls
            )
            factors = Constant(matrix.array.T)
        sweep = self._pools.append(self._sweeps.record(bindings, role))
        return record._replace(sweep=sweep, factors=self._pools.constant(factors))
