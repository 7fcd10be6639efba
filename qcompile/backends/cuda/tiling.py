"""How a block's threads divide a tile, and their selectors' tables, in the format of `cuda.calling`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qcompile.backends.common.addressing import Tiling
from qcompile.backends.common.pools import Pools
from qcompile.codegen.cuda.calling import LINE_BYTES, SelectorTables
from qcompile.codegen.placement import Selector
from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import Span, first_wire
from qcompile.ir.module import Kernel


class BlockTiling(Tiling):
    def __init__(
        self, tile: tuple[int, ...], zero: int, geometry: Geometry, amplitude_bytes: int, pools: Pools
    ) -> None:
        super().__init__(tile, zero, geometry, amplitude_bytes, pools)
        self._amplitude_bytes = amplitude_bytes
        self.in_buffer = self._swizzled(self.in_buffer)
        half = (len(self.axes) + 1) // 2
        self._halves = self.axes[:half], self.axes[half:]
        self.grid = geometry.size(self._halves[0]), geometry.size(self._halves[1])
        self._tables: dict[tuple[tuple[int, ...], tuple[int, ...], int], int] = {}

    def _swizzled(self, plain: Selector) -> Selector:
        """Let every qubit of the tile change the bank, each in its own way.

        Whichever qubits a kernel keeps in registers, the others then still reach all banks between them.
        """
        qubits = [mask for mask, _ in plain if self._geometry.extent(mask) == 2]
        bits = min((LINE_BYTES // self._amplitude_bytes).bit_length() - 1, len(qubits))
        patterns = sorted(range(1, 1 << bits), key=lambda pattern: (pattern.bit_count() > 1, pattern))
        masks = [
            sum(mask for number, mask in enumerate(qubits) if patterns[number % len(patterns)] >> bit & 1)
            for bit in range(bits)
        ]
        return (*zip(masks, (weight for _, weight in plain), strict=False), *plain[bits:])

    def copier(self, registers: int, threads: int) -> Kernel:
        """An empty kernel with its registers on the highest directions: a warp reads consecutive memory."""
        slots: list[int] = []
        for direction in reversed(self.directions):
            size = self._geometry.size([*slots, direction])
            if size > registers or self.vectors < size * threads:
                break
            slots.append(direction)
        return Kernel(tuple(slots), ())

    def free_axes(self, kernel: Kernel) -> list[int]:
        """The directions that number a kernel's iterations."""
        pivots = Span(kernel.slots).pivots
        return [direction for direction in self.directions if not pivots >> first_wire(direction) & 1]

    def iteration_axes(self, kernel: Kernel, address: Selector) -> list[int]:
        """The free axes, of which those that lead to different banks come first."""
        axes = self.free_axes(kernel)
        if not kernel.body:
            return axes
        banks, first = Span(), []
        for axis, step in zip(axes, self.along(address, axes), strict=True):
            bank = step % LINE_BYTES
            if self._geometry.extent(axis) == 2 and bank not in banks:
                banks.add(bank)
                first.append(axis)
        return first + [axis for axis in axes if axis not in first]

    def selector(self, selector: Selector, axes: Sequence[int], slots: Sequence[int]) -> int:
        (constant,) = self.along(selector, [self.one])
        low, high = self._halves
        tables = (
            self._table(selector, axes),
            self._table(selector, low, constant),
            self._table(selector, high),
        )
        return self._pools.shared(SelectorTables(*tables, self._table(selector, slots)))

    def _table(self, selector: Selector, directions: Sequence[int], constant: int = 0) -> int:
        """The selector's value at each point that the directions span, as a part to XOR and a part to add."""
        steps, extents = (
            tuple(self.along(selector, directions)),
            tuple(map(self._geometry.extent, directions)),
        )
        key = steps, extents, constant
        if key not in self._tables:
            entries: NDArray[np.int64] = np.array([[constant, 0]])
            for step, extent in zip(steps, extents, strict=True):
                if extent == 2:
                    digits = [entries ^ (step, 0)]
                else:
                    digits = [entries + np.array([0, digit * step]) for digit in range(1, extent)]
                entries = np.concatenate([entries, *digits])
            parts = entries if self.mixed_radix else entries[:, 0]
            self._tables[key] = self._pools.shared(tuple(parts.ravel().tolist()))
        return self._tables[key]
