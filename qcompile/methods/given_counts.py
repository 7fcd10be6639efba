"""Run a module whose loops get their counts with each call."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common.readings import Readings, Shots
from qcompile.ir.module import Module
from qcompile.ir.transform import given_counts
from qcompile.methods.arguments import Arguments
from qcompile.methods.method import Executable, Gradient, Random, Seeds, Statistic

_KEPT_EXECUTABLES = 64


class GivenCounts(Executable):
    """The rows of a batch that have the same counts run together."""

    def __init__(self, for_any: Executable, build: Callable[[Mapping[str, int]], Executable]) -> None:
        """`build` compiles the module again for some counts. It is needed if `for_any` cannot take them."""
        super().__init__(for_any.module, for_any.context)
        self._for_any, self._names = for_any, given_counts(for_any.module)

        def for_counts(*counts: int) -> Executable:
            by_name = dict(zip(self._names, counts, strict=True))
            sharing_code = for_any.with_counts(by_name)
            return build(by_name) if sharing_code is None else sharing_code

        self._for_counts = lru_cache(_KEPT_EXECUTABLES)(for_counts)

    @property
    def parts(self) -> Sequence[Any]:
        return self._for_any.parts

    @property
    def scheduled(self) -> Module | None:
        return self._for_any.scheduled

    def source(self, kind: str) -> str:
        return self._for_any.source(kind)

    def describe(self) -> str:
        return self._for_any.describe()

    def run(self, arguments: Arguments, random: Random) -> Readings:
        return self.run_with_errors(arguments, random, ())[0]

    def run_with_errors(
        self, arguments: Arguments, random: Random, statistics: Sequence[Statistic]
    ) -> tuple[Readings, list[Array | float]]:
        groups, readings, errors = [], [], []
        for rows, executable in self._groups(arguments):
            own_readings, own_errors = executable.run_with_errors(arguments.sliced(rows), random, statistics)
            groups.append(rows)
            readings.append(own_readings)
            errors.append(own_errors)
        return _joined(groups, readings), _joined(groups, errors)

    def vjp(self, arguments: Arguments, seeds: Seeds) -> tuple[Readings, Gradient]:
        groups, readings = [], []
        gradient: Gradient = {}
        for rows, executable in self._groups(arguments):
            own_seeds = [seed if seed is None or len(seed) == 1 else seed[rows] for seed in seeds]
            own_readings, parts = executable.vjp(arguments.sliced(rows), own_seeds)
            groups.append(rows)
            readings.append(own_readings)
            for name, part in parts.items():
                if name not in gradient:
                    gradient[name] = np.zeros(arguments.arrays[name].shape, part.dtype)
                if name in arguments.batched:
                    gradient[name][rows] = part
                else:
                    gradient[name] += part
        return _joined(groups, readings), gradient

    def _groups(self, arguments: Arguments) -> Iterator[tuple[Array, Executable]]:
        """The numbers of the rows that share their counts, with the executable for those."""
        columns = [np.broadcast_to(arguments.arrays[name], arguments.rows).tolist() for name in self._names]
        groups: dict[tuple[float, ...], list[int]] = defaultdict(list)
        for row, counts in enumerate(zip(*columns, strict=True)):
            groups[counts].append(row)
        for counts, rows in (groups or {(0,) * len(self._names): []}).items():  # a batch may be empty
            yield np.array(rows, np.int64), self._for_counts(*map(int, counts))


def _joined(groups: Sequence[Array], lists: Sequence[Sequence[Any]]) -> list[Any]:
    """Each group has a list of readings or of errors. Join them item by item, with the rows in order."""
    if len(groups) == 1:
        return list(lists[0])
    order = np.argsort(np.concatenate(groups))
    return [_in_order(parts, order) for parts in zip(*lists, strict=True)]


def _padded(parts: Sequence[Array]) -> list[Array]:
    """The rows of a `schmidt` reading are square matrices, whose size depends on the counts."""
    sizes = [math.isqrt(part.shape[1]) for part in parts]
    return [
        np.pad(part.reshape(-1, size, size), [(0, 0), *[(0, max(sizes) - size)] * 2]).reshape(len(part), -1)
        for part, size in zip(parts, sizes, strict=True)
    ]


def _in_order(parts: Sequence[Any], order: Array) -> Any:
    if isinstance(parts[0], np.ndarray):
        if len({part.shape[1:] for part in parts}) > 1:
            parts = _padded(parts)
        return np.concatenate(parts)[order]
    if not isinstance(parts[0], Shots):  # a reading that is left out, or an error of 0
        return parts[0]
    # Each group has its own meaning for a key, so the new keys are rows in one table of all the outcomes.
    keys, tables, count = [], [], 0
    for shots in parts:
        distinct, numbers = np.unique(shots.keys, return_inverse=True)
        keys.append(count + numbers.reshape(shots.keys.shape))
        tables.append(shots.digits(distinct))
        count += len(distinct)
    table = np.concatenate(tables)
    return Shots(np.concatenate(keys)[order], digits=lambda rows: table[rows])
