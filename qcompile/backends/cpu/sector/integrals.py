"""The tables by which `native.sector_integrals` applies a molecule's Hamiltonian."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.backends.cpu.native.sector_records import PAIRS_AT_ONCE, Chunk, Integrals, SameSpin, Stage
from qcompile.backends.cpu.sector.pools import SectorPools
from qcompile.backends.cpu.sector.strings import Linked, Plane, StoredBlock, Transition, link
from qcompile.ir.integrals import four_axes, pair_numbers
from qcompile.ir.masks import mask_of
from qcompile.ir.operations import ObserveIntegrals
from qcompile.ir.sector import COLUMNS, ROWS, SectorGeometry

_PRODUCTS_AT_ONCE = 1 << 21
_MOVE_BYTES, _ENTRY_BYTES = 120, 48
"""The peak memory for a move of one electron, and for an entry of the Hamiltonian of one spin."""


def require_tables(integrals: ObserveIntegrals, geometry: SectorGeometry) -> None:
    """With few electrons of one spin and many of the other, the tables are far larger than the state."""
    orbitals, two_body = len(integrals.wires) // 2, integrals.two_body.array
    density = np.count_nonzero(two_body) / two_body.size
    size = 0.0
    for rows, columns in geometry.blocks:
        for electrons in (sum(ones for _, ones in groups) for groups in (rows, columns)):
            holes = orbitals - electrons
            moves = electrons * (holes + 1)
            entries = moves + density * math.comb(electrons, 2) * math.comb(holes, 2)
            size += math.comb(orbitals, electrons) * (moves * _MOVE_BYTES + entries * _ENTRY_BYTES)
    require(int(size), "applying the molecule's integrals", "use fewer orbitals")


class _Moves(NamedTuple):
    """Every move of one electron, also to its own orbital. Each array has a row for each string."""

    pairs: Array
    targets: Array
    signs: Array


def _moves(strings: Array, wires: tuple[int, ...]) -> _Moves:
    numbers, parts = pair_numbers(len(wires)), []
    for p, q in product(range(len(wires)), repeat=2):
        source, target = 1 << wires[q], 1 << wires[p]
        between = mask_of(wires[min(p, q) + 1 : max(p, q)])
        linked = link(strings, strings, Transition(source | target, source, source ^ target, between))
        parts.append(
            [linked.firsts, np.full_like(linked.firsts, numbers[p, q]), linked.seconds, linked.signs]
        )
    sources, *columns = np.hstack(parts)
    order = np.argsort(sources, kind="stable")
    return _Moves(*(column[order].reshape(len(strings), -1) for column in columns))


class IntegralTables:
    def __init__(self, integrals: ObserveIntegrals, plane: Plane, pools: SectorPools) -> None:
        self._wires, self._plane, self._pools = integrals.wires, plane, pools
        self._two_body = two_body = integrals.two_body.array.real
        exchange = np.einsum("prrq->pq", four_axes(integrals))
        self._one_body = (integrals.one_body.array.real - exchange / 2)[np.tril_indices(len(exchange))]
        # Two pairs of orbitals are in one class if integrals link them. A point group has a class per irrep.
        self._class_count, self._classes = sparse.csgraph.connected_components(sparse.csr_array(two_body))
        self._chunks = [
            (number, pairs[first : first + PAIRS_AT_ONCE])
            for number in range(self._class_count)
            for pairs in [np.flatnonzero(self._classes == number)]
            for first in range(0, len(pairs), PAIRS_AT_ONCE)
        ]
        # A row for each pair with either sign, and the columns of one chunk after another.
        table = np.zeros((2, len(two_body), len(self._chunks), PAIRS_AT_ONCE))
        for position, (_, pairs) in enumerate(self._chunks):
            table[:, :, position, : len(pairs)] = two_body[:, pairs], -two_body[:, pairs]
        self._table = pools.reals.add(table)

    def record(self, block: StoredBlock, stages: tuple[Stage, Stage]) -> int:
        """`stages` say how the block is cut into tiles of rows and of columns."""
        pools = self._pools
        moves = [_moves(block.strings[side], self._wires[side::2]) for side in (ROWS, COLUMNS)]
        row_stage, column_stage = (
            pools.record(stage._replace(tables=pools.record(self._same_spin(each, stage.strings))))
            for stage, each in zip(stages, moves, strict=True)
        )
        chunks = [
            number
            for position in range(len(self._chunks))
            for number in self._chunk(position, moves[COLUMNS], block)
        ]
        links = self._row_links(moves[ROWS], block)
        rows = len(block.strings[ROWS])
        return pools.record(
            Integrals(
                row_stage,
                column_stage,
                rows,
                self._class_count,
                *links,
                pools.record(chunks),
                len(self._chunks),
            )
        )

    def _same_spin(self, moves: _Moves, padded_rows: int) -> SameSpin:
        """Σ h(pq) E(pq) + ½ Σ (pq|rs) E(pq) E(rs), for one spin."""
        count, width = moves.pairs.shape
        parts, step = [], max(_PRODUCTS_AT_ONCE // max(width, 1) ** 2, 1)
        for first in range(0, count, step):
            pairs, middle, signs = (each[first : first + step] for each in moves)
            twice = self._two_body[pairs[..., None], moves.pairs[middle]] * moves.signs[middle] / 2
            values = signs[..., None] * np.dstack([self._one_body[pairs], twice])
            columns = np.dstack([middle, moves.targets[middle]])
            rows = np.repeat(np.arange(len(pairs)), width * (width + 1))
            parts.append(sparse.csr_array((values.ravel(), (rows, columns.ravel())), (len(pairs), count)))
            parts[-1].eliminate_zeros()
        matrix = sparse.vstack(parts, format="csr")
        parts.clear()
        lengths = np.diff(matrix.indptr)
        # The kernel takes four entries at a time, so each row is filled up with zeros to a multiple of four.
        padding = np.repeat(matrix.indptr[1:], -lengths % 4)
        starts = np.cumsum([0, *(lengths + -lengths % 4), *[0] * (padded_rows - count)])
        columns, values = (np.insert(each, padding, 0) for each in (matrix.indices, matrix.data))
        indices, reals = self._pools.indices, self._pools.reals
        return SameSpin(indices.add(starts), indices.add(columns), reals.add(values))

    def _row_links(self, moves: _Moves, block: StoredBlock) -> tuple[int, int]:
        """The moves of each row's string, sorted by class: where each class starts, and the moves."""
        groups = (
            np.arange(len(moves.pairs))[:, None] * self._class_count + self._classes[moves.pairs]
        ).ravel()
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(len(moves.pairs) * self._class_count + 1))
        in_table = (moves.pairs + len(self._two_body) * (moves.signs < 0)) * len(self._chunks) * PAIRS_AT_ONCE
        links = np.dstack([moves.targets * (block.stride // self._plane.lanes), in_table]).reshape(-1, 2)
        return self._pools.indices.add(starts), self._pools.indices.add(links[order])

    def _chunk(self, position: int, moves: _Moves, block: StoredBlock) -> tuple[int, ...]:
        """The record of a chunk, followed by the moves that its pairs of orbitals make among the columns."""
        number, pairs = self._chunks[position]
        in_chunk, columns, which = np.nonzero(moves.pairs == pairs[:, None, None])
        is_negative = moves.signs[columns, which] < 0
        products = in_chunk * (block.stride + self._plane.lanes) + moves.targets[columns, which]
        order = np.argsort(is_negative, kind="stable")
        linked = Linked(products[order], columns[order], int((~is_negative).sum()))
        return *Chunk(number, self._table + position * PAIRS_AT_ONCE), *self._pools.pairs(linked)
