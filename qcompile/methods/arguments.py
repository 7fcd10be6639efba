"""The checked arguments of a call."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile._support.validation import INITIAL_STATE
from qcompile.backends.common.execution import Inputs
from qcompile.ir.masks import wires_of
from qcompile.ir.request import Tangents

_NO_VALUES = np.empty(0)


@dataclass(slots=True)
class Arguments:
    """Checked arrays for every parameter, in declaration order, and for the initial state if there is one."""

    arrays: dict[str, Array]
    batched: frozenset[str]
    """The names of the arrays that have a first axis for the rows."""
    rows: int
    tangents: tuple["Arguments", ...] = ()
    """The directions along which to differentiate. Each has as many rows, and leaves out what is zero."""
    on_device: bool = False
    """Whether a method may leave its readings and gradients in the device's memory."""

    @property
    def is_batch(self) -> bool:
        return bool(self.batched or (self.tangents and any(each.batched for each in self.tangents)))

    @property
    def tangent_names(self) -> Tangents:
        return tuple(tuple(each.without_start().arrays) for each in self.tangents)

    def row(self, number: int) -> "Arguments":
        arrays = {
            name: array[number] if name in self.batched else array for name, array in self.arrays.items()
        }
        return Arguments(arrays, frozenset(), 1, tuple(each.row(number) for each in self.tangents))

    def sliced(self, rows: slice | Array) -> "Arguments":
        arrays = {name: array[rows] if name in self.batched else array for name, array in self.arrays.items()}
        count = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        return Arguments(arrays, self.batched, count, tuple(each.sliced(rows) for each in self.tangents))

    def along(self, subset: int) -> "Arguments":
        """The arguments with only some tangents: bit j of `subset` keeps tangent j."""
        return replace(self, tangents=tuple(self.tangents[number] for number in wires_of(subset)))

    def shape_in_a_row(self, name: str) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.arrays[name].shape
        return shape[1:] if name in self.batched else shape

    def size_in_a_row(self, name: str) -> int:
        return math.prod(self.shape_in_a_row(name))

    def copied(self) -> "Arguments":
        return replace(self, arrays={name: array.copy() for name, array in self.arrays.items()})

    def with_array(self, name: str, array: Array) -> "Arguments":
        return replace(self, arrays=self.arrays | {name: array})

    def without_start(self) -> "Arguments":
        arrays = {name: each for name, each in self.arrays.items() if name != INITIAL_STATE}
        return Arguments(arrays, self.batched, self.rows, tuple(map(Arguments.without_start, self.tangents)))

    def values_on_host(self) -> "Arguments":
        arrays = {name: np.asarray(each) for name, each in self.without_start().arrays.items()}
        return Arguments(arrays, self.batched, self.rows, tuple(map(Arguments.values_on_host, self.tangents)))

    def with_start_derivatives(self) -> "Arguments":
        """The form that an executable takes, in which the start has the tangent wires."""
        if not self.tangents or INITIAL_STATE not in self.arrays:
            return self
        order = len(self.tangents)
        parts = {0: self.arrays[INITIAL_STATE]}
        for number, tangent in enumerate(self.tangents):
            if INITIAL_STATE in tangent.arrays:
                parts[1 << (order - 1 - number)] = tangent.arrays[INITIAL_STATE]
        shape = np.broadcast_shapes(*(part.shape for part in parts.values()))
        require(math.prod(shape) * parts[0].itemsize << order, "the start and its derivatives")
        start = np.zeros((*shape, 1 << order), parts[0].dtype)
        for levels, part in parts.items():
            start[..., levels] = part
        return Arguments(
            self.arrays | {INITIAL_STATE: start.reshape(*shape[:-1], shape[-1] << order)},
            self.batched | {INITIAL_STATE} if len(shape) > 1 else self.batched,
            self.rows,
            self.without_start().tangents,
        )

    def repeated(self, names: Iterable[str], rows: int) -> "Arguments":
        """One row many times over, with a copy of some arrays in each, so that each has its own gradient."""
        copies = {name: np.repeat(np.asarray(self.arrays[name])[None], rows, axis=0) for name in names}
        return replace(self, arrays=self.arrays | copies, batched=frozenset(copies), rows=rows)

    def packed(self) -> Inputs:
        """The arguments as a back end takes them."""
        start, flat, layout = None, [], []
        for each in (self, *self.tangents):
            for name, array in each.arrays.items():
                if name == INITIAL_STATE:
                    start = array if array.ndim == 2 else array[None]
                else:
                    flat.append(array.ravel())
                    layout.append(
                        (array.size, array.size // max(self.rows, 1) if name in each.batched else 0)
                    )
        # A copy, so that no other thread can change a value between its check and its use.
        values = flat[0].copy() if len(flat) == 1 else np.concatenate([_NO_VALUES, *flat])
        return Inputs(values, _positions(tuple(layout)), self.rows, start, self.on_device)


@lru_cache(maxsize=64)
def _positions(layout: tuple[tuple[int, int], ...]) -> Array:
    """From each parameter's size and row stride to its start and row stride."""
    starts = accumulate((size for size, _ in layout), initial=0)
    return np.array([(start, stride) for start, (_, stride) in zip(starts, layout, strict=False)], np.int64)
