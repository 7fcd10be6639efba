"""Merge diagonal gates into phase tables, and split observables into tables of the same size."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from qcompile.ir.gate_algebra import without_controls
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, Limits
from qcompile.ir.masks import Span, union, wires_of
from qcompile.ir.module import Module, takes_module
from qcompile.ir.operations import Diagonal, Observe, Operation, Rotation, Term
from qcompile.ir.transform import derived_from, map_runs
from qcompile.passes.cancel import sum_terms
from qcompile.passes.matrices import as_rotation

_EXPANDED_WIRES = 3
"""Controls and constant diagonals become Z words up to this many wires: each one doubles the words."""
_SEARCHED_TABLES = 16


@takes_module
def merge_diagonals(module: Module, limits: Limits = DEFAULT_LIMITS) -> Module:
    """Merge commuting diagonal gates, so that a table of them costs one complex multiplication.

    Run it after `schedule_sweeps`. A table ties its wires together, which would keep the scheduler from
    running ahead on the wires of one tile.
    """
    geometry = Geometry(module)
    return replace(
        module, body=map_runs(module.body, lambda run: _merge_run(run, geometry, limits.table_cost))
    )


def split_observables(module: Module, limits: Limits) -> Module:
    """Split each group of observable terms into small tables, unless it would take many of them.

    A group that stays whole gets a table as large as a tile, which a Walsh-Hadamard transform fills for each
    tile. That costs as much as a few small tables for each wire, however many terms there are.
    """
    if module.doubled:  # its readouts are traces, which take no tables
        return module
    geometry = Geometry(module)
    most_tables = 2 * min(geometry.vectors.bit_length(), 12) if limits.tile_tables else math.inf

    def split(part: Operation) -> list[Operation]:
        if not isinstance(part, Observe) or len(part.terms) == 1:
            return [part]
        tables: list[_Table] = []
        for term in sorted(part.terms, key=lambda term: not term.signs & geometry.lane_mask):
            _place(_Entry((term,), part), tables, geometry, may_open=True)
            if len(tables) > most_tables:
                return [part]
        return [Observe(part.flips, table.terms()) for table in tables]

    readouts = tuple(
        replace(readout, body=map_runs(readout.body, lambda run: chain.from_iterable(map(split, run))))
        for readout in module.readouts
    )
    return replace(module, readouts=readouts)


@dataclass(slots=True)
class _Entry:
    """An operation, as the Z words that it adds to a table."""

    words: tuple[Term, ...]
    operation: Operation

    @property
    def cost(self) -> int:
        """Of running it alone, in rotations about one word."""
        return 1 if len(self.words) == 1 else 3


@dataclass(slots=True)
class _Table:
    """Its row is chosen by the parities in `span`. A row is a whole vector if a word reads a lane wire."""

    span: Span
    by_lane: bool
    entries: list[_Entry]

    def terms(self) -> tuple[Term, ...]:
        return tuple(term for entry in self.entries for term in entry.words)


def _place(entry: _Entry, tables: list[_Table], geometry: Geometry, *, may_open: bool) -> bool:
    """Add the entry to the table that it enlarges least, or else to a new one if that is allowed."""
    parities = [term.signs & ~geometry.lane_mask for term in entry.words]
    by_lane = bool(union(term.signs for term in entry.words) & geometry.lane_mask)
    # A table is filled on every call, so it has to be small beside the state as well as in the cache.
    outer_bits = geometry.vectors.bit_length() - 1
    most_bits_by_lane = max(min(5, outer_bits - 3), 2)
    most_bits_otherwise = max(min(8, outer_bits - 2), 3)
    best: tuple[int, _Table, Span] | None = None
    for table in tables[-_SEARCHED_TABLES:]:
        span = table.span.extended(parities)
        growth = len(span) - len(table.span)
        most_bits = most_bits_by_lane if by_lane or table.by_lane else most_bits_otherwise
        if len(span) <= most_bits and (best is None or growth < best[0]):
            best = growth, table, span
            if not growth:
                break
    if best:
        _, table, table.span = best
        table.by_lane |= by_lane
        table.entries.append(entry)
    elif may_open:
        tables.append(_Table(Span(parities), by_lane, [entry]))
    return bool(best) or may_open


def _phase_words(operation: Operation, dims: tuple[int, ...]) -> tuple[Term, ...] | None:
    """A diagonal gate as rotations about Z words; None if it is not diagonal or would take too many."""
    if operation.moves or any(dims[wire] != 2 for wire in wires_of(operation.reads)):
        return None
    if isinstance(operation, Diagonal) and len(operation.wires) + len(operation.controls) <= _EXPANDED_WIRES:
        entries = operation.entries.array
        if np.abs(np.abs(entries) - 1).max() > 1e-14:
            return None  # only nearly unitary: angles alone would change it
        operation = as_rotation(operation)
    if isinstance(operation, Rotation) and len(operation.controls) <= _EXPANDED_WIRES:
        return without_controls(operation).terms
    return None


def _merge_run(run: list[Operation], geometry: Geometry, table_cost: int) -> list[Operation]:
    """Order the run into stages, each some other gates and then some tables.

    The other gates take the earliest stage that they can. A diagonal gate then has a range of stages: it
    joins a table wherever one has room, and opens one only in the last stage of its range.
    """
    others: dict[int, list[Operation]] = defaultdict(list)
    diagonals: list[tuple[_Entry, int]] = []
    deadlines: dict[int, int] = {}
    moved: dict[int, int] = defaultdict(int)  # wire -> the latest stage that moves it
    read: dict[int, int] = defaultdict(int)  # wire -> the first stage that may move it again
    waiting: dict[int, list[int]] = defaultdict(list)  # wire -> diagonals since it last moved
    for operation in run:
        reads, moves = wires_of(operation.reads), wires_of(operation.moves)
        stage = max([0, *(moved[wire] for wire in reads), *(max(read[wire], moved[wire]) for wire in moves)])
        words = _phase_words(operation, geometry.dims)
        for wire in reads:
            read[wire] = max(read[wire], stage if words is None else stage + 1)  # a stage's tables come last
        if words is None:
            others[stage].append(operation)
            for wire in moves:
                moved[wire] = stage
                for number in waiting.pop(wire, ()):
                    deadlines[number] = min(deadlines.get(number, stage), stage - 1)
        else:
            for wire in reads:
                waiting[wire].append(len(diagonals))
            diagonals.append((_Entry(words, operation), stage))

    last_stage = max(others, default=0)
    arrivals: dict[int, list[tuple[_Entry, int]]] = defaultdict(list)
    for number, (entry, stage) in enumerate(diagonals):
        arrivals[stage].append((entry, deadlines.get(number, last_stage)))
    result: list[Operation] = []
    pending: list[tuple[_Entry, int]] = []  # each with the last stage that it may take
    for stage in range(last_stage + 1):
        pending += arrivals[stage]
        pending.sort(key=lambda item: (item[1], not item[0].operation.reads & geometry.lane_mask))
        tables: list[_Table] = []
        pending = [
            (entry, deadline)
            for entry, deadline in pending
            if not _place(entry, tables, geometry, may_open=deadline <= stage)
        ]
        result += others[stage]
        for table in tables:
            if len(table.entries) == 1 or sum(entry.cost for entry in table.entries) <= table_cost:
                result += [entry.operation for entry in table.entries]
            elif terms := sum_terms(table.terms()):
                result.append(derived_from(Rotation(0, terms), *(entry.operation for entry in table.entries)))
    return result
