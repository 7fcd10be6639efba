"""The methods of `Circuit` for channels, measurements, resets and conditions."""

from collections.abc import Iterable, Sequence
from typing import Self

from qcompile._support.validation import check_sequence
from qcompile.frontend.circuits.base import CircuitBase
from qcompile.frontend.circuits.blocks import ConditionBlock
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.gates.channels import check_strength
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

    def measure(self, wire: int) -> Bit:
        """Measure a wire into a new bit. In a loop, the bit holds the latest iteration's outcome."""
        return self._measure(wire)

    def reset(self, wire: int) -> Self:
        """Take a wire to level 0."""
        return self._record("reset", (), self._wires("reset", (wire,)))

    def when(self, bit: Bit | Sequence[Bit], value: int | Sequence[int] = 1) -> ConditionBlock:
        """A block that runs only if a bit, or a list, has this value: `with circuit.when(bit, 1):`."""
        return ConditionBlock(self._recording, bit, value)

    def _measure(self, wire: int, *, invert: bool = False) -> Bit:
        """With `invert`, the bit records the opposite of a qubit's level, as under Cirq's invert mask."""
        wires = self._wires("measure", (wire,))
        if invert:
            self._check_qubits("an inverted measurement", wires, "a plain one")
        bit_number = len(self._recording.bits)
        self._recording.add(Instruction("measure", (), wires, (), bit_number, invert=invert))
        return self._recording.new_bit(wires[0], self._dims[wires[0]])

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
