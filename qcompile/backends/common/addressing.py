"""Work out how a kernel's selectors change along its axes. `codegen.cpu.calling` has the format."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from qcompile.backends.common.pools import Pools
from qcompile.codegen.cpu.calling import Addressing
from qcompile.codegen.placement import Selector
from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import Span, first_wire, parity
from qcompile.ir.module import Kernel, Sweep
from qcompile.ir.operations import Permutation


class KernelAddressing(NamedTuple):
    """Positions in the plan's code."""

    addressing: int
    levels: int
    columns: int


class KernelCall(NamedTuple):
    """One kernel of a sweep, with where it loads and stores: in the state itself, or in a tile buffer."""

    kernel: Kernel
    source: Selector
    buffered_source: bool
    target: Selector
    buffered_target: bool
    source_buffer: int = 0
    target_buffer: int = 0
    """Which of the state's tile buffers. Only a replay has more than one."""
    replayed: bool = False
    cotangent_only: bool = False
    """Whether a backward kernel works on λ only, which it takes for its state."""


class Tiling:
    """One way of cutting the state into tiles.

    A tile's first vector has every pivot of the tile at level 0, so the other wires number the tiles. Within
    a tile the pivots number the vectors, and that is their order in the tile buffer.
    """

    def __init__(
        self, tile: tuple[int, ...], zero: int, geometry: Geometry, vector_bytes: int, pools: Pools
    ) -> None:
        self._geometry, self._pools = geometry, pools
        span = Span(tile)
        self.directions = sorted(
            span.reduced(), key=lambda direction: geometry.strides[first_wire(direction)]
        )
        pivots = [first_wire(direction) for direction in self.directions]
        self.axes = [1 << wire for wire in geometry.outer_wires if not (span.pivots | zero) >> wire & 1]
        self.mixed_radix = geometry.mixed_radix
        self.extents = tuple(map(geometry.extent, self.axes))
        self.count = geometry.size(self.axes)
        self.vectors = geometry.size(tile)
        self.tile_bytes = self.vectors * vector_bytes
        self.is_contiguous = self.directions == [1 << wire for wire in geometry.outer_wires[: len(tile)]]
        self.in_state = _address(geometry.outer_wires, geometry, vector_bytes)
        self.in_buffer = _address(pivots, geometry, vector_bytes)
        self.one = 1 << len(geometry.dims)
        """A wire that is always at level 1, so that a selector can have a constant part."""
        self._values: dict[Selector, dict[int, int]] = {}
        self._encoded: dict[tuple[tuple[int, ...], tuple[Selector, ...]], KernelAddressing] = {}

    def route(self, sweep: Sweep, *, buffered: bool = False) -> list[KernelCall]:
        """Where each kernel of a sweep loads and stores.

        The pieces of a scattered tile compete for the same cache sets, so the first kernel stores it to a
        buffer and the last one loads it from there. That also lets the permutations between the kernels be
        done by renaming addresses.
        """
        kernels = [node for node in sweep.body if isinstance(node, Kernel)]
        gaps: list[list[Permutation]] = [[]]  # the permutations before each kernel, and after the last
        for node in sweep.body:
            if isinstance(node, Permutation):
                gaps[-1].append(node)
            else:
                gaps.append([])
        if not (buffered or any(gaps)) and (len(kernels) <= 2 or self.is_contiguous):
            return [KernelCall(kernel, self.in_state, False, self.in_state, False) for kernel in kernels]
        calls = [KernelCall(kernels[0], self._permuted(self.in_state, gaps[0]), False, self.in_buffer, True)]
        for kernel, gap in zip(kernels[1:], gaps[1:], strict=False):
            place = self._permuted(calls[-1].target, gap)
            calls.append(KernelCall(kernel, place, True, place, True))
        calls[-1] = calls[-1]._replace(
            target=self._permuted(self.in_state, gaps[-1][::-1]), buffered_target=False
        )
        return calls

    def _permuted(self, selector: Selector, permutations: Iterable[Permutation]) -> Selector:
        """Where each amplitude is to be found after some flips and swaps, given where it lay before."""
        for gate in permutations:
            # A mask that reads any of `tested` an odd number of times gains or loses `change`.
            tested = gate.moves
            if len(gate.wires) == 2:
                change = tested
            elif not gate.controls:
                change = self.one
            else:
                ((control, level),) = gate.controls
                change = 1 << control if level == 1 else 1 << control | self.one
            selector = tuple(
                (mask ^ change if parity(mask & tested) else mask, weight) for mask, weight in selector
            )
        return selector

    def encode(self, slots: tuple[int, ...], selectors: tuple[Selector, ...]) -> KernelAddressing:
        key = slots, selectors
        if key not in self._encoded:
            self._encoded[key] = self._encode(slots, selectors)
        return self._encoded[key]

    def along(self, selector: Selector, directions: Sequence[int]) -> list[int]:
        """How much the selector changes with one step along each direction."""
        known = self._values.setdefault(selector, {})
        for direction in directions:
            if direction not in known:
                known[direction] = sum(
                    weight for mask, weight in selector if (mask & direction).bit_count() & 1
                )
        return [known[direction] for direction in directions]

    def _encode(self, slots: tuple[int, ...], selectors: tuple[Selector, ...]) -> KernelAddressing:
        geometry, pools = self._geometry, self._pools
        pivots = Span(slots).pivots
        axes = [direction for direction in self.directions if not pivots >> first_wire(direction) & 1]
        slot_extents = [geometry.extent(slot) for slot in slots]
        extents = [geometry.extent(axis) for axis in axes]
        changes = [
            change
            for selector in selectors
            for change in _by_register(self.along(selector, slots), slot_extents)
        ]
        by_selector = [_by_level(self.along(selector, axes), extents) for selector in selectors]
        changes += [change for level in zip(*by_selector, strict=True) for change in level]
        header = Addressing(iterations=geometry.size(axes), registers=geometry.size(slots))
        if self.mixed_radix:
            fields = [part for change in changes for part in change]
        else:
            fields = [xor for xor, _ in changes]
        origin = self.one | geometry.global_ones
        columns = zip(*(self.along(selector, [origin, *self.axes]) for selector in selectors), strict=True)
        return KernelAddressing(
            addressing=pools.append([*header, *fields]),
            levels=pools.shared(_raised_axes(extents)) if self.mixed_radix else 0,
            columns=pools.records(columns),
        )


def _address(wires: Sequence[int], geometry: Geometry, vector_bytes: int) -> Selector:
    """The selector of a vector's offset in bytes, where these wires number the vectors."""
    place_values = zip(wires, geometry.place_values(wires), strict=True)
    return tuple((1 << wire, value * vector_bytes) for wire, value in place_values)


def _by_register(steps: list[int], extents: list[int]) -> list[tuple[int, int]]:
    """The change from the first register to each, as a part to XOR and a part to add."""
    changes = [(0, 0)]
    for step, extent in zip(steps, extents, strict=True):
        if extent == 2:
            changes += [(xor ^ step, add) for xor, add in changes]
        else:
            changes = [(xor, add + digit * step) for digit in range(extent) for xor, add in changes]
    return changes


def _by_level(steps: list[int], extents: list[int]) -> list[tuple[int, int]]:
    """The change when each axis rises and those below it wrap, and a last one for the end of the loop."""
    changes = []
    xor = add = 0
    for step, extent in zip(steps, extents, strict=True):
        if extent == 2:
            xor ^= step
            changes.append((xor, add))
        else:
            changes.append((xor, add + step))
            add -= (extent - 1) * step
    return [*changes, (0, 0)]


def _raised_axes(extents: list[int]) -> tuple[int, ...]:
    """The axis that rises after each iteration of the loop."""
    between: list[int] = []
    for axis, extent in enumerate(extents):
        between = ([*between, axis] * extent)[:-1]
    return (*between, len(extents))
