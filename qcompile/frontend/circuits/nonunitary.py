"""The methods of `Circuit` for channels, measurements, resets and conditions."""

from collections.abc import Iterable, Sequence
from typing import Self

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_integer, check_sequence, show
from qcompile.frontend.circuits.base import CircuitBase
from qcompile.frontend.circuits.blocks import ConditionBlock, UntilBlock, check_value
from qcompile.frontend.circuits.control_flow import MOST_ITERATIONS
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.gates.channels import check_strength
from qcompile.frontend.gates.statements import assignment
from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.symbolic.arrays import Angle, AnyArray
from qcompile.ir.channels import check_levels
from qcompile.ir.expression import Scalar


class NonunitaryOperations(CircuitBase):
    def depolarize(self, p: Angle, *wires: int) -> Self:
        """ρ becomes (1 - p)ρ + p·I/d, jointly on the wires."""
        strength = self._strength("depolarize", p)
        wires, _ = self._matrix_wires("depolarize", wires, "strength")
        return self._record("depolarize", (strength,), wires)

    def bit_flip(self, p: Angle, wire: int) -> Self:
        """X with probability p."""
        return self._qubit_channel("bit_flip", p, wire)

    def phase_flip(self, p: Angle, wire: int) -> Self:
        """Z with probability p."""
        return self._qubit_channel("phase_flip", p, wire)

    def amplitude_damp(self, gamma: Angle, wire: int) -> Self:
        """Level 1 decays to 0 with probability γ."""
        return self._qubit_channel("amplitude_damp", gamma, wire)

    def phase_damp(self, gamma: Angle, wire: int) -> Self:
        """The coherence between the levels shrinks by the factor √(1 - γ)."""
        return self._qubit_channel("phase_damp", gamma, wire)

    def kraus(self, matrices: Iterable[AnyArray], *wires: int) -> Self:
        """ρ becomes Σ KρK†, for operators that preserve the trace. They are constant or symbolic."""
        wires, size = self._matrix_wires("kraus", wires, "matrices")
        check_levels("kraus", size)
        return self._record_array("kraus", check_sequence("kraus", "the operators", matrices), wires)

    def measure(self, wire: int, postselect: int | None = None, *, into: Bit | None = None) -> Bit:
        """Measure a wire into a new bit, or `into` an old one. In a loop, the bit holds the latest outcome.

        With `postselect`, only that outcome is kept, and the state is renormalized.
        """
        if postselect is None:
            return self._measure(wire, into=into)
        (wire,), level = self._wires("measure", (wire,)), check_integer("measure", "postselect", postselect)
        if not 0 <= level < self._dims[wire]:
            raise InvalidValueError(f"measure: wire {wire} has no level {show(level)} to postselect")
        self._check_into(wire, into)
        self._record("postselect", (), (wire,), None, level)
        return self._assign(self._new_bit(wire, self._dims[wire]) if into is None else into, level)

    def reset(self, wire: int) -> Self:
        """Take a wire to level 0."""
        return self._record("reset", (), self._wires("reset", (wire,)))

    def when(self, bit: Bit | Sequence[Bit], value: int | Sequence[int] = 1) -> ConditionBlock:
        """A block that runs only if a bit, or a list, has this value: `with circuit.when(bit, 1):`."""
        return ConditionBlock(self._recording, bit, value)

    def repeat_until(self, bit: Bit, value: int = 1, *, most: int = MOST_ITERATIONS) -> UntilBlock:
        """A loop that runs while the bit has another value. It has to end within `most` iterations."""
        return UntilBlock(self._recording, most, (bit, value))

    def break_loop(self) -> Self:
        """Leave the innermost loop. It is meant to stand under `when`."""
        return self._jump("break")

    def continue_loop(self) -> Self:
        """Go on with the next iteration of the innermost loop."""
        return self._jump("continue")

    def _jump(self, name: str) -> Self:
        if not self._recording.open_loops:
            raise InvalidValueError(f"{name}_loop: it has to stand inside repeat, scan or repeat_until")
        return self._record(name, (), ())

    def _until_break(self, most: int = MOST_ITERATIONS) -> UntilBlock:
        return UntilBlock(self._recording, most, None)

    def _new_bit(self, wire: int, levels: int = 2, hidden: bool = False) -> Bit:
        """It is 0 until it is written."""
        return self._recording.new_bit(wire, levels, hidden)

    def _assign(self, bit: Bit, value: int) -> Bit:
        self._recording.add(assignment(self._recording.number_of("assign", bit), value))
        return bit

    def _copy_bit(self, bit: Bit) -> Bit:
        """A hidden bit with this one's present value."""
        copy = self._assign(self._new_bit(bit._wire, bit._levels, hidden=True), 0)
        for value in range(1, bit._levels):
            self._recording.add(assignment(copy._number, value, ((bit._number, value),)))
        return copy

    def _measure(self, wire: int, *, invert: bool = False, into: Bit | None = None) -> Bit:
        """With `invert`, the bit records the opposite of a qubit's level, as under Cirq's invert mask."""
        wires = self._wires("measure", (wire,))
        if invert:
            self._check_qubits("an inverted measurement", wires, "a plain one")
        self._check_into(wires[0], into)
        number = len(self._recording.bits) if into is None else into._number
        self._recording.add(Instruction("measure", (), wires, (), number, invert=invert))
        return self._new_bit(wires[0], self._dims[wires[0]]) if into is None else into

    def _check_into(self, wire: int, into: Bit | None) -> None:
        if (
            into is not None
            and check_value("measure", self._recording, into, 0)[0]._levels != self._dims[wire]
        ):
            raise InvalidValueError(
                f"measure: wire {wire} has {self._dims[wire]} levels, and {into!r} has {into._levels}"
            )

    def _make_nonterminal(self, bit: Bit) -> None:
        """Make a bit's measurement collapse the state, even if nothing uses its wire afterwards.

        A measurement is not terminal if its bit is read. So this conditions a global phase of zero on the
        bit, which changes no amplitude and gets no noise from a noise model.
        """
        with self.when(bit, 0):
            self._record("gphase", (0.0,), ())

    def _qubit_channel(self, name: str, strength: Angle, wire: int) -> Self:
        wires = self._wires(name, (wire,), "; the strength comes first, then the wire")
        self._check_qubits(name, wires, "depolarize or kraus")
        return self._record(name, (self._strength(name, strength),), wires)

    def _strength(self, name: str, strength: Angle) -> Scalar:
        value = self._angle(name, strength, "the strength")
        if isinstance(value, float):  # an expression is checked when it gets its value
            check_strength(name, value)
        return value
