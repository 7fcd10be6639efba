"""Compute a selector from the numbers of a thread and a tile, where its steps are constants."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from llvmlite import ir

from qcompile.codegen.arithmetic import Value
from qcompile.codegen.cuda.straight_shapes import Affine


class Index(NamedTuple):
    """A number whose digits, lowest first, have these extents."""

    number: Value
    extents: tuple[int, ...]


class SelectorValues:
    """A selector at each register, as a run-time value plus a constant. Most registers share the value."""

    def __init__(
        self,
        builder: ir.IRBuilder,
        kind: ir.IntType,
        selector: Affine,
        thread: Index,
        tile: Index,
        slot_extents: Sequence[int],
    ) -> None:
        self._builder, self._kind = builder, kind
        self._varying = 0
        """The bits that can differ among threads or tiles."""
        self._xor: Value = kind(0)
        self._sum: Value = kind(0)
        self._add_digits(thread, selector.by_thread)
        self._add_digits(tile, selector.by_tile)
        self._registers = [(selector.origin, 0)]
        for step, extent in zip(selector.by_slot, slot_extents, strict=True):
            if extent == 2:
                self._registers += [(xor ^ step, add) for xor, add in self._registers]
            else:
                self._registers = [
                    (xor, add + digit * step) for digit in range(extent) for xor, add in self._registers
                ]
        self._bases: dict[int, Value] = {}

    def _add_digits(self, index: Index, steps: Sequence[int]) -> None:
        """The steps of qubits combine by XOR, and those of qudits add."""
        builder, word, axis, place = self._builder, index.number.type, 0, 1
        while axis < len(steps):
            step, extent, count = steps[axis], index.extents[axis], 1
            # Qubits that lie side by side in both numbers move together.
            while extent == 2 and step.bit_count() == 1 and axis + count < len(steps):
                if (index.extents[axis + count], steps[axis + count]) != (2, step << count):
                    break
                count += 1
            if step:
                digit = builder.urem(builder.udiv(index.number, word(place)), word(extent**count))
                change = builder.mul(builder.zext(digit, self._kind), self._kind(step))
                if extent == 2:
                    self._xor = builder.xor(self._xor, change)
                    self._varying |= reduce(or_, steps[axis : axis + count])
                else:
                    self._sum = builder.add(self._sum, change)
            axis, place = axis + count, place * extent**count

    def split(self, register: int) -> tuple[Value, int]:
        """The run-time value and the constant whose sum is the selector at this register.

        A bit that no thread or tile sets can be added in place of XORed, so it goes into the constant.
        """
        xor, add = self._registers[register]
        flipped = xor & self._varying
        if flipped not in self._bases:
            self._bases[flipped] = self._builder.add(
                self._builder.xor(self._xor, self._kind(flipped)), self._sum
            )
        return self._bases[flipped], (xor & ~self._varying) + add

    def at(self, register: int) -> Value:
        base, constant = self.split(register)
        return self._builder.add(base, self._kind(constant))

    def parity(self, mask: int) -> Value | None:
        """Whether the varying bits of the mask have an odd number of ones; None if it has no such bits."""
        if not mask & self._varying:
            return None
        builder = self._builder
        return builder.trunc(builder.ctpop(builder.and_(self._xor, self._kind(mask))), ir.IntType(1))

    def constant_parity(self, mask: int, register: int) -> int:
        """With `parity`, it makes the parity of the mask at a register."""
        return (self._registers[register][0] & mask).bit_count() & 1
