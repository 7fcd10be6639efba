"""A model's gates as flat arrays. Nothing here loops over them in Python unless it has a fault to name."""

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
    """Gate g is exp(iθX) on `wires[starts[g]:starts[g + 1]]`, with θ = scale·params[index] + offset."""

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
        return np.diff(self.starts)

    def subsets(self) -> Iterator[list[int]]:
        wires = self.wires.tolist()
        return (wires[start:end] for start, end in pairwise(self.starts.tolist()))

    def angles(self, params: Array) -> Array:
        return wrapped(np.append(params, 0.0)[self.indices] * self.scales + self.offsets)

    def pull(self, gradient: Array) -> Array:
        """The transpose of `angles`."""
        sums = np.bincount(self.indices, gradient * self.scales, self.parameters + 1)
        return sums[:-1].astype(np.float64, copy=False)  # with no gates, NumPy gives integers


def wrapped(angles: Array) -> Array:
    """The angles, brought within ±π in place so that a huge one does not swamp the others in a sum."""
    large = np.flatnonzero(np.abs(angles) > np.pi)
    angles[large] = np.arctan2(np.sin(angles[large]), np.cos(angles[large]))
    return angles


def flatten(subsets: Sequence[Iterable[int]]) -> tuple[Array, Array]:
    """The `starts` and `wires` of subsets."""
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
    if result is None:
        result = _plain_gates(width, dict(_checked(user, width, *item) for item in gates.items()))
    assert result is not None
    return result


def _lengths(items: Sequence[Any]) -> Array:
    return np.fromiter(map(len, items), np.int64, len(items))


def _all_of(kinds: set[Any], items: Iterable[object]) -> bool:
    return set(map(type, items)) <= kinds


def _plain_gates(width: int, gates: Mapping[Any, Any]) -> Gates | None:
    """The gates, if they are valid and made of plain lists and integers."""
    lists, integers, groups = {list, tuple}, {int, np.int64}, list(gates.values())
    if not (_all_of(integers, gates) and _all_of(lists, groups)):
        return None
    subsets = list(chain.from_iterable(groups))
    if not (_all_of(lists, subsets) and _all_of(integers, chain.from_iterable(subsets))):
        return None
    try:
        keys = np.fromiter(gates, np.int64, len(gates))
        starts, wires = flatten(subsets)
    except OverflowError:
        return None
    weights = np.diff(starts)
    if ((keys < 0) | (keys > _MOST_PARAMETERS)).any() or ((wires < 0) | (wires >= width)).any():
        return None
    places = np.sort(np.repeat(np.arange(len(subsets)) * width, weights) + wires)
    if not (weights.all() and np.diff(places).all()):
        return None
    return Gates(width, int(keys.max(initial=-1)) + 1, starts, wires, np.repeat(keys, _lengths(groups)))


def _checked(user: str, width: int, key: object, group: object) -> tuple[int, list[tuple[int, ...]]]:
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
