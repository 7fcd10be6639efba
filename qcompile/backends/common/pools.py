"""The two arrays that a plan is written into."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from qcompile.codegen.cpu.linker import NativeFunction
from qcompile.codegen.matrices import Sparse
from qcompile.ir.masks import parity
from qcompile.ir.operations import Constant


class Pools(ABC):
    """Each method appends its data, or finds it there already, and returns its position."""

    def __init__(self, width: int) -> None:
        self.code = array("q")
        self.reals = array("d")
        self.functions: set[NativeFunction] = set()
        """Keeps loaded the functions whose addresses are in `code`."""
        self._width = width
        self._shared: dict[tuple[int, ...], int] = {}
        self._constants: dict[Constant | tuple[float, ...], int] = {}
        self._sparse: dict[Sparse, tuple[int, int, int]] = {}
        self._lane_signs: dict[int, int] = {}
        self.lane_signs(0)  # the binder expects a vector of ones at the start

    def append(self, integers: Iterable[int]) -> int:
        position = len(self.code)
        self.code.fromlist(list(integers))  # three times as fast as `extend`
        return position

    def records(self, records: Iterable[Sequence[int]]) -> int:
        return self.append(chain.from_iterable(records))

    def shared(self, integers: tuple[int, ...]) -> int:
        if integers not in self._shared:
            self._shared[integers] = self.append(integers)
        return self._shared[integers]

    def constant(self, values: Constant | tuple[float, ...]) -> int:
        if values not in self._constants:
            self._constants[values] = len(self.reals)
            if isinstance(values, Constant):
                self.reals.frombytes(np.ascontiguousarray(values.array).tobytes())
            else:
                self.reals.extend(values)
        return self._constants[values]

    def sparse(self, table: Sparse) -> tuple[int, int, int]:
        """The last fields of a `SummandRecord`."""
        if table not in self._sparse:
            self._sparse[table] = len(table.values) // 8, len(self.code), len(self.reals)
            self.code.frombytes(table.positions)
            self.reals.frombytes(table.values)
        return self._sparse[table]

    def lane_signs(self, bits: int) -> int:
        if bits not in self._lane_signs:
            self._lane_signs[bits] = self.constant(
                tuple(1.0 - 2 * parity(lane & bits) for lane in range(self._width))
            )
        return self._lane_signs[bits]

    @abstractmethod
    def block_routine(self) -> int:
        """The number by which this back end's binder calls `native.blocks.block`."""

    @abstractmethod
    def sum_routine(self) -> int:
        """The number by which it calls `native.sums.combine`."""

    def address(self, function: NativeFunction) -> int:
        self.functions.add(function)
        return function.address
