"""Index tables that relate the state's layout to arrays indexed by wires. They stay small beside it."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from qcompile.ir.geometry import Geometry
from qcompile.runtime.native.records import OffsetsRecord, ViewRecord
from qcompile.runtime.pools import Pools

_CHUNK = 1024
"""Amplitudes in a chunk of a view: enough to hide the loop over chunks, and few enough for the cache."""


def _sums(wires: Iterable[int], weights: Mapping[int, int], geometry: Geometry) -> NDArray[np.int64]:
    """Σ level·weight for each joint level of the wires, the first wire most significant."""
    table = np.zeros(1, np.int64)
    for wire in wires:
        table = np.add.outer(table, np.arange(geometry.dims[wire]) * weights.get(wire, 0)).ravel()
    return table


def view(state: int, array: int, wires: Sequence[int], geometry: Geometry, pools: Pools) -> ViewRecord:
    """A view onto an outside array that is indexed by `wires`, the first most significant."""
    weights = dict(zip(wires[::-1], geometry.place_values(wires[::-1]), strict=True))
    offsets = _sums([wire for wire in geometry.layout if geometry.strides[wire] < _CHUNK], weights, geometry)
    keys = _sums([wire for wire in geometry.layout if geometry.strides[wire] >= _CHUNK], weights, geometry)
    key_count = math.prod(geometry.dims[wire] for wire in wires if geometry.strides[wire] >= _CHUNK)
    chunks = np.argsort(keys, kind="stable")
    return ViewRecord(
        state=state,
        array=array,
        chunk_size=len(offsets),
        offsets=pools.append(offsets.tolist()),
        keys=pools.append(keys[chunks[:: len(keys) // key_count]].tolist()),
        key_count=key_count,
        chunks=pools.append(chunks.tolist()),
        chunks_per_key=len(keys) // key_count,
    )


def offsets(wires: Sequence[int], geometry: Geometry, pools: Pools) -> OffsetsRecord:
    """The position in the state of each joint level of the wires, with all other wires at level 0."""
    half = len(wires) // 2
    high, low = (_sums(part, geometry.strides, geometry).tolist() for part in (wires[:half], wires[half:]))
    return OffsetsRecord(len(high) * len(low), pools.append(high), pools.append(low), len(low))
