"""A model's gates as flat arrays. There can be millions, so Python loops over them only to name a fault."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_sequence, check_wires, show
from qcompile.iqp.arguments import check_between

GateSet: TypeAlias = Mapping[int, Sequence[Sequence[int]]]
_MOST_PARAMETERS = 1 << 40


@dataclass(frozen=True, eq=False)
class Gates:
    """Gate g is exp(iθX) on `wires[starts[g]:starts[g + 1]]`, with θ = scale·params[index] + offset.

    The names of the fields go into a checkpoint's digest, so they must stay.
    """

    width: int
    parameters: int
    starts: Array
    wires: Array
    indices: Array
    """A constant gate has the index `parameters`, one past the last."""
    scales: Array | float = 1.0
    offsets: Array | float = 0.0

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def weights(self) -> Array:
        """The number of wires of each gate."""
        return np.diff(self.starts)

    def subsets(self) -> Iterator[list[int]]:
        wires = self.wires.tolist()
        return (wires[start:end] for start, end in pairwise(self.starts.tolist()))

    def angles(self, params: Array) -> Array:
        return wrap_angles(np.append(params, 0.0)[self.indices] * self.scales + self.offsets)

    def sum_by_parameter(self, gradient: Array) -> Array:
        """Turn derivatives by the gates' angles into derivatives by the parameters."""
        sums = np.bincount(self.indices, gradient * self.scales, self.parameters + 1)
        return sums[:-1].astype(np.float64, copy=False)  # with no gates, NumPy gives integers


def wrap_angles(angles: Array) -> Array:
    """Bring the angles within ±π, in place, so that a huge one does not swamp the others in a sum."""
    large = np.flatnonzero(np.abs(angles) > np.pi)
    angles[large] = np.arctan2(np.sin(angles[large]), np.cos(angles[large]))
    return angles


def flatten_subsets(subsets: Sequence[Iterable[int]]) -> tuple[Array, Array]:
    """Return the `starts` and the `wires` of a `Gates` on these subsets."""
    starts = np.zeros(len(subsets) + 1, np.int64)
    np.cumsum(_lengths(subsets), out=starts[1:])
    return starts, np.fromiter(chain.from_iterable(subsets), np.int64, starts[-1])


def check_gates(user: str, width: int, gates: object) -> Gates:
    if not isinstance(gates, Mapping):
        raise InvalidTypeError(
            f"{user}: gates must be a dict like {{0: [[0]], 1: [[0, 1], [1, 2]]}}, from the index of a "
            f"parameter to the wires of each of its gates, got {show(gates)}"
        )
    result = _plain_gates(width, gates)
    if result is None:  # go through the entries one at a time, to convert them or to name the fault
        result = _plain_gates(width, dict(_checked_entry(user, width, *item) for item in gates.items()))
    assert result is not None
    return result


def _lengths(items: Sequence[Any]) -> Array:
    return np.fromiter(map(len, items), np.int64, len(items))


def _all_of(kinds: set[Any], items: Iterable[object]) -> bool:
    return set(map(type, items)) <= kinds


def _plain_gates(width: int, gates: Mapping[Any, Any]) -> Gates | None:
    """Convert gates quickly, or return None unless they are valid and made of plain lists and integers."""
    lists = {list, tuple}
    integers = {int, np.int64}
    groups = list(gates.values())
    if not (_all_of(integers, gates) and _all_of(lists, groups)):
        return None
    subsets = list(chain.from_iterable(groups))
    if not (_all_of(lists, subsets) and _all_of(integers, chain.from_iterable(subsets))):
        return None
    try:
        keys = np.fromiter(gates, np.int64, len(gates))
        starts, wires = flatten_subsets(subsets)
    except OverflowError:
        return None
    weights = np.diff(starts)
    if ((keys < 0) | (keys > _MOST_PARAMETERS)).any() or ((wires < 0) | (wires >= width)).any():
        return None
    gate_and_wire = np.sort(np.repeat(np.arange(len(subsets)) * width, weights) + wires)
    repeats_a_wire = not np.diff(gate_and_wire).all()
    if repeats_a_wire or not weights.all():
        return None
    return Gates(width, int(keys.max(initial=-1)) + 1, starts, wires, np.repeat(keys, _lengths(groups)))


def _checked_entry(user: str, width: int, key: object, group: object) -> tuple[int, list[tuple[int, ...]]]:
    index = check_between(user, "the index of a parameter", key, 0, _MOST_PARAMETERS)
    user = f"{user}: gates[{index}]"
    subsets = []
    for subset in check_sequence(user, "the value", group):
        if not isinstance(subset, set | frozenset):
            subset = check_sequence(user, "each gate, as in [[0, 1]] for one gate on two wires,", subset)
        if not subset:
            raise InvalidValueError(f"{user}: a gate must have at least one wire")
        subsets.append(check_wires(user, subset, width))
    return index, subsets
