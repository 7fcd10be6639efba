"""The checked arguments of a call."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from qcompile._support.arrays import Array


@dataclass(slots=True)
class Arguments:
    """Checked arrays for every parameter, in declaration order, and for the initial state if there is one."""

    arrays: dict[str, Array]
    batched: frozenset[str]
    """The arrays that have a first axis for the rows."""
    rows: int

    def row(self, number: int) -> "Arguments":
        arrays = {
            name: array[number] if name in self.batched else array for name, array in self.arrays.items()
        }
        return Arguments(arrays, frozenset(), 1)

    def size_in_a_row(self, name: str) -> int:
        return math.prod(self.arrays[name].shape[name in self.batched :])

    def copied(self) -> "Arguments":
        return replace(self, arrays={name: array.copy() for name, array in self.arrays.items()})

    def sliced(self, rows: slice) -> "Arguments":
        arrays = {name: array[rows] if name in self.batched else array for name, array in self.arrays.items()}
        return Arguments(arrays, self.batched, len(range(self.rows)[rows]))

    def repeated(self, names: Iterable[str], rows: int) -> "Arguments":
        """One row many times over, with a copy of some arrays in each, so that each has its own gradient."""
        copies = {name: np.repeat(np.asarray(self.arrays[name])[None], rows, axis=0) for name in names}
        return replace(self, arrays=self.arrays | copies, batched=frozenset(copies), rows=rows)
