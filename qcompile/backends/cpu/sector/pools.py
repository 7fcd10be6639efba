"""The three pools that a sector's plan is written into."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from qcompile._support.arrays import Array
from qcompile.backends.common.allocation import aligned
from qcompile.backends.cpu.native.sector_records import VECTOR_BYTES, Pairs
from qcompile.backends.cpu.sector.strings import Linked


class _Pool:
    def __init__(self, dtype: DTypeLike, multiple: int) -> None:
        self._dtype, self._multiple = dtype, multiple
        self._parts: list[tuple[int, Array]] = []
        self.length = 0

    def add(self, values: Array) -> int:
        position = self.length
        self._parts.append((position, values.astype(self._dtype).ravel()))
        self.length += values.size + -values.size % self._multiple
        return position

    def array(self) -> Array:
        whole = aligned(self.length, self._dtype)
        whole.fill(0)
        for position, values in self._parts:
            whole[position : position + len(values)] = values
        return whole


class SectorPools:
    def __init__(self, real_bytes: int) -> None:
        self.code: list[int] = []
        self.indices = _Pool(np.int32, 1)
        self.reals = _Pool(f"f{real_bytes}", VECTOR_BYTES // real_bytes)
        self._pairs: dict[int, tuple[Linked, Pairs]] = {}

    def record(self, integers: Iterable[int]) -> int:
        position = len(self.code)
        self.code += integers
        return position

    def pairs(self, linked: Linked) -> Pairs:
        if id(linked) not in self._pairs:
            firsts, seconds = map(self.indices.add, linked[:2])
            self._pairs[id(linked)] = linked, Pairs(firsts, seconds, linked.positive, len(linked.firsts))
        return self._pairs[id(linked)][1]
