"""Add up the threads' shares of each sum within a warp, in a fixed order."""

from collections.abc import Callable

from llvmlite import ir

from qcompile.codegen.arithmetic import Value
from qcompile.codegen.cuda.machine import WORD, Machine

_TOGETHER = 8


class WarpSums:
    """Eight sums share one butterfly, which takes 16 shuffles in place of 40.

    In each step of the butterfly, a thread keeps half of its values and hands the other half to its partner.
    Only the step between the two halves of the warp is not shared: `add` takes it as soon as a share is
    known. Otherwise the assembler delays computing the share, and spills the amplitudes that it needs.
    """

    def __init__(
        self, machine: Machine, thread: Value, lanes: int, write: Callable[[Value, Value, Value], None]
    ) -> None:
        """So many neighbouring `lanes` add up their shares. `write` takes a condition, a number and a sum."""
        self._machine, self._half, self._write = machine, lanes // 2, write
        self._lane = machine.builder.and_(thread, WORD(lanes - 1))
        self._waiting: list[Value] = []
        self._written = 0

    def add(self, share: Value) -> None:
        """Every thread of the warp must come here, with its share of the next sum."""
        if self._half:
            share = self._machine.builder.fadd(share, self._machine.shuffle(share, self._half))
        self._waiting.append(share)
        if len(self._waiting) >= min(_TOGETHER, self._half):
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        machine, builder, count = self._machine, self._machine.builder, len(self._waiting)
        zero = ir.Constant(self._waiting[0].type, 0)
        values = self._waiting + [zero] * ((1 << (count - 1).bit_length()) - count)
        distance = 1
        while distance < self._half:
            if len(values) > 1:
                is_upper = builder.icmp_unsigned("!=", builder.and_(self._lane, WORD(distance)), WORD(0))
                pairs = list(zip(values[::2], values[1::2], strict=True))
                kept = [builder.select(is_upper, odd, even) for even, odd in pairs]
                given = [builder.select(is_upper, even, odd) for even, odd in pairs]
            else:
                kept = given = values
            values = [
                builder.fadd(own, machine.shuffle(other, distance))
                for own, other in zip(kept, given, strict=True)
            ]
            distance *= 2
        is_owner = builder.icmp_unsigned("<", self._lane, WORD(count))
        self._write(is_owner, builder.add(self._lane, WORD(self._written)), values[0])
        self._waiting, self._written = [], self._written + count
