"""Where a module's wires lie in memory."""

import math
from collections.abc import Iterable

from qcompile.ir.masks import first_wire, mask_of, wires_of
from qcompile.ir.module import Module, Sweep


class Geometry:
    """The lane wires index the amplitudes within a vector; the *outer* wires index the vectors.

    Sizes are those of one rank's part of the state, in which the global wires have fixed levels.
    """

    def __init__(self, module: Module, rank: int = 0) -> None:
        self.layout = module.stored_wires
        ascending = self.layout[::-1]
        self.dims = module.dims
        self.lane_wires = ascending[: module.lanes]
        self.outer_wires = ascending[module.lanes : len(ascending) - len(module.global_wires)]
        """Both from the least significant up."""
        self.global_wires, self.rank = module.global_wires, rank
        self.global_ones = mask_of(w for bit, w in enumerate(self.global_wires[::-1]) if rank >> bit & 1)
        """The global wires that are at level 1 on this rank."""
        self.mixed_radix = any(self.dims[wire] != 2 for wire in self.outer_wires)
        """Whether there is a qudit. Its addresses take additions, where those of qubits take XORs."""
        self.lane_mask = mask_of(self.lane_wires)
        self.tangents = mask_of(module.tangents)
        self.width = 1 << module.lanes
        self.strides = dict(zip(ascending, self.place_values(ascending), strict=True))
        """In amplitudes. A packed qudit has that of its lowest qubit."""
        self.tangent_offset = sum(self.strides[wire] for wire in module.tangents)
        """From an amplitude of the state to that of its highest derivative."""
        self.packed = dict(module.packed)
        self.strides |= {wire: self.strides[qubits[-1]] for wire, qubits in module.packed}
        owners = {qubit: wire for wire, qubits in module.packed for qubit in qubits}
        local = self.layout[len(self.global_wires) :]
        self.stored = tuple(dict.fromkeys(owners.get(wire, wire) for wire in local))
        """The local part of the layout, with each packed qudit in place of its qubits."""
        self.vectors = self.size(1 << wire for wire in self.outer_wires)
        self.amplitudes = self.vectors * self.width
        self.is_real = module.real
        only_kernels_read = not module.doubled and all(each.kind == "expval" for each in module.readouts)
        self.parts = 1 if module.real and only_kernels_read else 2
        """The real numbers that an amplitude takes in memory. Other readouts need the imaginary zeros."""

    def span(self, wire: int) -> int:
        """How many levels a wire has room for, which is more than it has if it is packed."""
        return 1 << len(self.packed[wire]) if wire in self.packed else self.dims[wire]

    def extent(self, direction: int) -> int:
        """How many indices lie along a direction."""
        return self.dims[first_wire(direction)]

    def size(self, directions: Iterable[int]) -> int:
        if not self.mixed_radix:
            return 1 << len(tuple(directions))
        return math.prod(map(self.extent, directions))

    def touched_by(self, sweep: Sweep) -> int:
        """How many amplitudes a sweep works on, leaving out the tiles that it skips."""
        return self.amplitudes // math.prod(self.dims[wire] for wire in wires_of(sweep.zero))

    def place_values(self, ascending: Iterable[int]) -> list[int]:
        """The weight of each wire in a mixed-radix number whose lowest digit is the first wire."""
        values = [1]
        for wire in ascending:
            values.append(values[-1] * self.dims[wire])
        return values[:-1]

    def lane_bits(self, mask: int) -> int:
        """The lane wires of a mask, as bits of a lane number."""
        if not mask & self.lane_mask:
            return 0
        return sum(1 << bit for bit, wire in enumerate(self.lane_wires) if mask >> wire & 1)
