"""An array of results of one kind: a snapshot in each iteration, or the fidelities with several targets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common.readings import Readings
from qcompile.programs.results.exact import Result


@dataclass(frozen=True, eq=False)
class Stacked(Result):
    """Its readouts are those of one item after another."""

    item: Result = field(kw_only=True)
    """It makes each item from that item's readings."""
    axes: tuple[int, ...] = ()
    """The shape, without that of an item."""

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.item.is_linear

    def exact_values(self, readings: Readings) -> Array:
        return self._stacked([self.item.exact_values(own) for (own,) in self._by_item([readings])])

    def linearized(self, readings: Readings, centres: Readings) -> Any:
        return self._stacked([self.item.linearized(*own) for own in self._by_item([readings, centres])])

    def derivative(self, jet: Sequence[Readings]) -> Array:
        return self._stacked([self.item.derivative(own) for own in self._by_item(jet)])

    def seeds(self, cotangent: Array, readings: Readings) -> list[Array | None]:
        pairs = zip(self._cotangents(cotangent), self._by_item([readings]), strict=True)
        return [seed for each, (own,) in pairs for seed in self.item.seeds(each, own)]

    def seed_jet(self, cotangent: Array, jet: Sequence[Readings]) -> list[list[Array | None]]:
        pairs = zip(self._cotangents(cotangent), self._by_item(jet), strict=True)
        by_item = [self.item.seed_jet(each, own) for each, own in pairs]
        return [[seed for own in by_item for seed in own[along]] for along in range(len(jet))]

    def null_weight(self, readings: Readings) -> Result | None:
        parts = (self.item.null_weight(own) for (own,) in self._by_item([readings]))
        part = next(filter(None, parts), None)
        return part and replace(self, item=part)

    def of_mixture(self, dims: tuple[int, ...], cause: str) -> Result:
        return self._with_item(self.item.of_mixture(dims, cause))

    def for_tangents(self, dims: tuple[int, ...]) -> Result:
        return self._with_item(self.item.for_tangents(dims))

    def _with_item(self, item: Result) -> Result:
        """Only the item of a snapshot ever changes."""
        if item is self.item:
            return self
        at = self.readouts[0].at
        assert at is not None
        return snapshot_result(item, at[0], self.axes)

    def _by_item(self, lists: Sequence[Readings]) -> Iterator[list[Readings]]:
        size = len(self.item.readouts)
        for start in range(0, len(self.readouts), size):
            yield [readings[start : start + size] for readings in lists]

    def _cotangents(self, cotangent: Array) -> Array:
        return cotangent.reshape(len(cotangent), math.prod(self.axes), *self.item.shape).swapaxes(0, 1)

    def _stacked(self, items: Sequence[Array]) -> Array:
        return np.stack(items, axis=1).reshape(len(items[0]), *self.shape)


def snapshot_result(item: Result, number: int, loop_counts: tuple[int, ...]) -> Stacked:
    """A result that is taken each time that a snapshot is passed."""
    passes = range(math.prod(loop_counts))
    readouts = tuple(replace(readout, at=(number, before)) for before in passes for readout in item.readouts)
    return Stacked("snapshot", readouts, loop_counts + item.shape, item.dtype, item=item, axes=loop_counts)
