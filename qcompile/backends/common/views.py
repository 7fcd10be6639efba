"""Index tables that relate the state's layout to arrays indexed by wires. They stay small beside it."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from qcompile.backends.common.native.records import FidelityRecord, OffsetsRecord, ViewRecord
from qcompile.backends.common.pools import Pools
from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import wires_of

_CHUNK = 1024
"""Amplitudes in a chunk of a view: enough to hide the loop over chunks, and few enough for the cache."""
_PADDING = -(1 << 48)
"""Any sum with this in it is negative."""


def _sums(digits: Iterable[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Every sum of one item from each array, the first array's position most significant."""
    table = np.zeros(1, np.int64)
    for items in digits:
        table = np.add.outer(table, items).ravel()
    return table


def multiples(wire: int, geometry: Geometry) -> NDArray[np.int64]:
    """The position in the state of each level of a wire, with all other wires at level 0."""
    return np.arange(geometry.dims[wire]) * geometry.strides[wire]


def view(
    state: int, array: int, wires: Sequence[int], geometry: Geometry, pools: Pools, *, sums: bool
) -> ViewRecord:
    """A view onto an outside array that is indexed by `wires`, the first most significant.

    It `sums` over the other wires, or else keeps to their level 0.
    """
    weights = dict(zip(wires[::-1], geometry.place_values(wires[::-1]), strict=True))

    def indices(wire: int) -> NDArray[np.int64]:
        levels = np.arange(geometry.span(wire))
        used = levels < (geometry.dims[wire] if wire in weights else 1)
        return np.where(used, levels * weights.get(wire, 0), 0 if sums else _PADDING)

    offsets = _sums(indices(wire) for wire in geometry.stored if geometry.strides[wire] < _CHUNK)
    keys = _sums(indices(wire) for wire in geometry.stored if geometry.strides[wire] >= _CHUNK)
    keys += sum(weights.get(wire, 0) for wire in wires_of(geometry.global_ones))
    chunks = np.argsort(keys, kind="stable")[np.count_nonzero(keys < 0) :]
    distinct = np.unique(keys[chunks])
    return ViewRecord(
        state=state,
        array=array,
        chunk_size=len(offsets),
        offsets=pools.append(offsets.tolist()),
        keys=pools.append(distinct.tolist()),
        key_count=len(distinct),
        chunks=pools.append(chunks.tolist()),
        chunks_per_key=len(chunks) // len(distinct),
        partner=geometry.tangent_offset,
    )


def offsets(digits: Sequence[NDArray[np.int64]], pools: Pools) -> OffsetsRecord:
    """The table of `_sums`, in two halves that stay small."""
    half = len(digits) // 2
    high, low = (tuple(_sums(part).tolist()) for part in (digits[:half], digits[half:]))
    return OffsetsRecord(len(high) * len(low), pools.shared(high), pools.shared(low), len(low))


def joint_offsets(wires: Sequence[int], geometry: Geometry) -> NDArray[np.int64]:
    """The position in the state of each joint level of some wires, the first most significant."""
    return _sums(multiples(wire, geometry) for wire in wires)


def others(wires: Sequence[int], geometry: Geometry, pools: Pools) -> OffsetsRecord:
    """The offsets of the joint levels of all other wires, in ascending order."""
    return offsets([multiples(wire, geometry) for wire in geometry.stored if wire not in wires], pools)


def split(wires: Sequence[int], geometry: Geometry, pools: Pools) -> tuple[OffsetsRecord, OffsetsRecord]:
    """The offsets of some wires' joint levels, and of those of the rest."""
    return offsets([multiples(wire, geometry) for wire in wires], pools), others(wires, geometry, pools)


def fidelity(result: int, wires: Sequence[int], geometry: Geometry, pools: Pools) -> FidelityRecord:
    """The wires that lie low in either the state or the target vary fastest, so both are read in runs."""
    in_target = dict(zip(wires[::-1], geometry.place_values(wires[::-1]), strict=True))
    order = sorted(wires, key=lambda wire: min(geometry.strides[wire], in_target[wire]), reverse=True)
    rows, columns = split(order, geometry, pools)
    entries = offsets([np.arange(geometry.dims[wire]) * in_target[wire] for wire in order], pools)
    return FidelityRecord(
        result=result,
        rows=pools.append(rows),
        entries=pools.append(entries),
        high_size=rows.size // rows.low_size,
        columns=pools.append(columns),
        partner=geometry.tangent_offset,
    )
