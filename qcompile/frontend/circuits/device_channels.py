"""The methods of `Circuit` for the channels by which devices are described."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MATRIX_TOLERANCE, check_sequence, show
from qcompile.frontend.circuits.nonunitary import NonunitaryOperations
from qcompile.frontend.gates.channels import check_strength, strengths_of
from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.symbolic.arrays import Angle
from qcompile.ir.channels import check_levels
from qcompile.ir.expression import Scalar

_NEVER = 1e300
"""Stands for an infinite time of relaxation, since expressions and files hold only finite numbers."""


class DeviceChannels(NonunitaryOperations):
    def thermal_relax(self, t1: Angle, t2: Angle, time: Angle, wire: int, *, excited: Angle = 0.0) -> Self:
        """A qubit relaxes for `time`: its level as exp(-time/t1), and its coherence as exp(-time/t2).

        `excited` is the chance of level 1 at equilibrium. t2 is at most 2·t1, and either may be infinite.
        """
        name = "thermal_relax"
        wires = self._wires(name, (wire,), "; the order is t1, t2, time, wire")
        self._check_qubits(name, wires, "kraus")
        duration = self._angle(name, time, "the time")
        if isinstance(duration, float) and duration < 0:
            raise InvalidValueError(f"{name}: the time must not be negative, got {duration!r}")
        lifetimes = self._lifetime("t1", t1), self._lifetime("t2", t2)
        angles = (*lifetimes, duration, self._angle(name, excited, "excited"))
        return self._record_channel(Instruction(name, angles, wires))

    def pauli_channel(self, chances: Mapping[str, Angle] | Sequence[Angle], *wires: int) -> Self:
        """One of some Pauli errors, such as `{"XI": 0.01, "ZZ": 0.02}`, with a letter for each wire.

        With the chance that is left, nothing happens. For one qubit, the chances of (X, Y, Z) serve too.
        """
        name = "pauli_channel"
        wires, size = self._matrix_wires(name, wires, "chances")
        self._check_qubits(name, wires, "depolarize or kraus")
        check_levels(name, size)
        errors = {
            word: self._angle(name, chance, f"the chance of {word}")
            for word, chance in _by_word(chances, len(wires)).items()
        }
        identity = "I" * len(wires)
        if identity in errors:
            numbers = [chance for chance in errors.values() if isinstance(chance, float)]
            if len(numbers) < len(errors) or abs(math.fsum(numbers) - 1) > MATRIX_TOLERANCE:
                raise InvalidValueError(
                    f"{name}: with {identity!r} among them, the chances must be numbers that sum to 1; "
                    "leave it out, and it gets the chance that is left"
                )
            check_strength(name, numbers[list(errors).index(identity)], role=f"the chance of {identity}")
            del errors[identity]
        errors = errors or {"Z" * len(wires): 0.0}
        return self._record_channel(Instruction(name, tuple(errors.values()), wires, (), " ".join(errors)))

    def _lifetime(self, role: str, given: Angle) -> Scalar:
        if isinstance(given, float) and given == math.inf:
            return _NEVER
        value = self._angle("thermal_relax", given, role)
        if isinstance(value, float) and value <= 0:
            raise InvalidValueError(f"thermal_relax: {role} must be above 0, got {value!r}")
        return value

    def _record_channel(self, channel: Instruction) -> Self:
        for role, strength in strengths_of(channel):
            if isinstance(strength, float):  # an expression is checked when it gets its value
                check_strength(channel.name, strength, role=role)
        self._recording.add(channel)
        return self


def _by_word(chances: Mapping[str, Angle] | Sequence[Angle], width: int) -> Mapping[str, Angle]:
    if not isinstance(chances, Mapping):
        listed = check_sequence("pauli_channel", "the chances", chances)
        if width != 1 or len(listed) != 3:
            raise InvalidValueError(
                "pauli_channel: the chances are a dict such as {'XI': 0.01} or, for one qubit, those of "
                f"(X, Y, Z); got {show(chances)}"
            )
        return dict(zip("XYZ", listed, strict=True))
    for word in chances:
        if not isinstance(word, str) or len(word) != width or set(word) - set("IXYZ"):
            raise InvalidValueError(
                f"pauli_channel: a word has one of I, X, Y and Z for each of the {width} wires, got "
                f"{show(word)}"
            )
    return chances
