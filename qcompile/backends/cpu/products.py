"""Encode a reduced density matrix, and its backward pass, as the matrix products of `native.products`."""

from collections.abc import Sequence

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common import views
from qcompile.backends.common.native.records import ARRAY, OffsetsRecord, ProductRecord
from qcompile.backends.common.pools import Pools
from qcompile.backends.cpu.sweeps import CpuSweepEncoder
from qcompile.codegen.cpu.host import host
from qcompile.codegen.cpu.products import PLANES, Patch, patch_multiplier, strip_gatherer
from qcompile.ir.geometry import Geometry

_DEPTH = 128
"""The terms of a sum that are taken at once. More would push a strip out of the level 1 cache."""
_BAND = 128
"""The lanes of the right strips that stay in the level 2 cache while the left strips pass by."""
_FEW_LEVELS, _SMALLEST_SLICE, _MOST_SLICES = 64, 1024, 32
"""A matrix of few levels has too few patches to share out, so its sum is cut into slices instead.

Their number ignores the team's size, so that `threads` cannot change the sum.
"""


class ProductEncoder:
    def __init__(self, geometry: Geometry, real_bytes: int, sweeps: CpuSweepEncoder, pools: Pools) -> None:
        self._geometry, self._real_bytes, self._sweeps, self._pools = geometry, real_bytes, sweeps, pools
        self._lanes = max(host().vector_bytes // 8, 4)  # with fewer, a patch would have too few sums

    def forward(self, wires: Sequence[int], result: int) -> ProductRecord:
        rows, columns = self._rows(wires), views.others(wires, self._geometry, self._pools)
        levels, depth = len(rows), min(columns.size, _DEPTH)
        patch = self._patch(levels, levels, conjugates_right=True)
        rows = _padded(rows, patch.columns)
        panel = _panel_bytes(len(rows), depth) * (2 if self._geometry.tangents else 1)
        slices = min(columns.size // _SMALLEST_SLICE, _MOST_SLICES)
        if levels <= _FEW_LEVELS and slices > 1:
            self._need(patch, own=panel, shared=16 * slices * levels**2)
        else:
            slices = 1
            self._need(patch, own=0, shared=panel)
        # Strips that share cache lines of the state are gathered one after another.
        order = np.argsort(rows[:: patch.left_lanes])
        return self._record(result, levels, rows, order, columns, patch)._replace(slices=slices)

    def backward(self, wires: Sequence[int], result: int) -> ProductRecord:
        rows, columns = self._rows(wires), views.others(wires, self._geometry, self._pools)
        levels, depth = len(rows), min(len(rows), _DEPTH)
        patch = self._patch(levels, columns.size, conjugates_right=False)
        # The rows are taken as they lie in the state, so that a patch touches few of its cache lines.
        # With few columns it is the seed that takes longer to read, and so the seed's order is kept.
        order = np.argsort(rows) if columns.size >= _BAND else np.arange(levels)
        order = _padded(order, patch.left_lanes)
        band = min(_BAND, columns.size + patch.columns)
        self._need(patch, own=_panel_bytes(band, depth), shared=_panel_bytes(len(order), depth))
        gather_seed = self._pools.address(strip_gatherer(8, 1, patch.left_lanes))
        return self._record(result, levels, rows[order], order, columns, patch)._replace(
            gather_seed=gather_seed
        )

    def _rows(self, wires: Sequence[int]) -> Array:
        """Where the real part of each row's first amplitude lies."""
        amplitudes = views.joint_offsets(wires, self._geometry)
        return amplitudes + (amplitudes & -self._geometry.width)

    def _patch(self, rows: int, columns: int, *, conjugates_right: bool) -> Patch:
        """For a product of this shape."""
        left, right = (min(1 << (count - 1).bit_length(), self._lanes) for count in (rows, columns))
        return Patch(left, right, 2 if columns > right else 1, conjugates_right)

    def _need(self, patch: Patch, own: int, shared: int) -> None:
        self._sweeps.need(ARRAY.starts, 8 * max(patch.left_lanes + _DEPTH, _BAND))
        self._sweeps.need(ARRAY.sums, 16 * patch.left_lanes * patch.columns + own)
        self._sweeps.need(ARRAY.shared, shared)

    def _record(
        self, result: int, levels: int, rows: Array, order: Array, columns: OffsetsRecord, patch: Patch
    ) -> ProductRecord:
        pools = self._pools
        return ProductRecord(
            result=result,
            levels=levels,
            rows=pools.append(rows.tolist()),
            order=pools.append(order.tolist()),
            strips=len(rows) // patch.left_lanes,
            columns=pools.append(columns),
            partner=self._geometry.tangent_offset,
            depth=_DEPTH,
            band=_BAND,
            planes=PLANES,
            left_lanes=patch.left_lanes,
            right_lanes=patch.right_lanes,
            patch_columns=patch.columns,
            multiply=pools.address(patch_multiplier(patch)),
            gather_state=pools.address(
                strip_gatherer(self._real_bytes, self._geometry.width, patch.right_lanes)
            ),
        )


def _panel_bytes(lanes: int, depth: int) -> int:
    return 8 * PLANES * lanes * depth


def _padded(items: Array, multiple: int) -> Array:
    """The last item is repeated to fill the last strip. What comes of the repeats is never stored."""
    return np.pad(items, (0, -len(items) % multiple), mode="edge")
