"""The gate table: every named gate, what it lowers to, and what undoes it.

Matrices are Qiskit's with the first wire most significant, global phase included.
"""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qcompile.ir.expression import Scalar, scale
from qcompile.ir.operations import Constant, Controls, Dense, Gate, Permutation, Rotation, Term
from qcompile.ir.transform import swap

Angles: TypeAlias = tuple[Scalar, ...]
Wires: TypeAlias = tuple[int, ...]
_Lowering: TypeAlias = Callable[[Angles, Wires, Controls], tuple[Gate, ...]]
_Inverse: TypeAlias = Callable[[Angles], Angles]


class Location(NamedTuple):
    """Where an instruction stands in the file that it was read from."""

    file: str
    line: int


@dataclass(frozen=True)
class NamedOutput:
    """What a snapshot takes. `output` is an `Output`, a class that depends on this module."""

    name: str
    output: Any


Data: TypeAlias = Constant | NamedOutput | str | int | tuple[int, int] | None


class Instruction(NamedTuple):
    """A gate, channel, measurement, reset or snapshot, as the user wrote it.

    The digests in stored checkpoints include the names of the fields, so those names must not change.
    `name` is a key of GATES, with no `data`, or one of these:

    | name                        | data                                                    |
    |-----------------------------|---------------------------------------------------------|
    | `unitary`, `diagonal`       | the matrix, or its diagonal                             |
    | `pauli_rotation`            | the word, as a letter for each wire                     |
    | `rx`, `ry`, `rz` on a qudit | the two levels                                          |
    | one of QUDIT_GATES          | the power                                               |
    | `kraus`                     | the operators                                           |
    | `pauli_channel`             | the words, with spaces between; the angles are chances  |
    | `thermal_relax`             | none; the angles are t1, t2, the time and `excited`     |
    | another of CHANNELS         | none; the angle is the channel's strength               |
    | `measure`                   | the number of the bit                                   |
    | `reset`                     | none                                                    |
    | `postselect`                | the level that is kept                                  |
    | `assign`                    | the number of a bit, and its new value; it has no wires |
    | `limit`                     | the most iterations of the loop that has failed to end  |
    | `prepare`                   | the amplitudes                                          |
    | `snapshot`                  | its name and its output; it has no wires                |

    An array that is symbolic is not in `data` but in `angles`; see `frontend.gates.matrices`.
    """

    name: str
    angles: Angles
    wires: Wires
    controls: Controls = ()
    data: Data = None
    condition: Controls = ()
    """(bit number, value) pairs, which must all hold."""
    invert: bool = False
    """Whether a measurement records the opposite of its qubit's level."""
    location: Location | None = None
    position: int | None = None
    """Its number in the circuit. It is set only while a circuit is lowered with origins."""

    @property
    def all_wires(self) -> Wires:
        """Those of its controls, and then its own."""
        return (*dict(self.controls), *self.wires)

    def at(self, location: Location) -> "Instruction":
        """With this location. A reader asks for every gate, and `_replace` would take twice as long."""
        name, angles, wires, controls, data, condition, invert, _, position = self
        return Instruction(name, angles, wires, controls, data, condition, invert, location, position)


CHANNELS = (
    "depolarize",
    "bit_flip",
    "phase_flip",
    "amplitude_damp",
    "phase_damp",
    "pauli_channel",
    "thermal_relax",
    "kraus",
)
QUDIT_GATES = ("shift", "clock", "fourier", "csum")


def _negated(angles: Angles) -> Angles:
    return tuple(scale(-1.0, angle) for angle in angles)


@dataclass(frozen=True, slots=True)
class GateDefinition:
    """One row of the gate table. `angles` and `wires` are the numbers of such arguments."""

    name: str
    angles: int
    wires: int
    on_targets: _Lowering
    """The function that lowers the gate, given only those of its wires that are not controls."""
    help: str
    controls: int = 0
    """How many of its first wires are controls."""
    inverse: str = ""
    """The name of the gate that undoes this gate, if the names differ."""
    inverse_angles: _Inverse = _negated

    def lower(self, angles: Angles, wires: Wires, controls: Controls = ()) -> tuple[Gate, ...]:
        """Return the gate's IR operations in order, under any further controls."""
        if self.controls:
            controls, wires = _add_controls(wires[: self.controls], controls), wires[self.controls :]
        return self.on_targets(angles, wires, controls)


def _add_controls(wires: Wires, controls: Controls) -> Controls:
    """Add a control on level 1 for each of the wires."""
    if len(wires) == 1 and not controls:  # a shortcut for the most common case
        return ((wires[0], 1),)
    return tuple(sorted([*controls, *[(wire, 1) for wire in wires]]))


def pauli_rotation(angle: Scalar, word: str, wires: Wires, controls: Controls) -> Rotation:
    flips, signs = word_masks(word, wires)
    return Rotation(flips, (Term(angle, signs),), controls)


def word_masks(word: str, wires: Wires) -> tuple[int, int]:
    """Return the (flips, signs) of a word that has X, Y or Z for each wire."""
    flips = signs = 0
    for index, wire in enumerate(wires):
        if word[index] != "Z":
            flips |= 1 << wire
        if word[index] != "X":
            signs |= 1 << wire
    return flips, signs


def _pauli(word: str) -> _Lowering:
    return lambda angles, wires, controls: (pauli_rotation(angles[0], word, wires, controls),)


def _rx(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    return (Rotation(1 << wires[0], (Term(angles[0], 0),), controls),)


def _ry(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    mask = 1 << wires[0]
    return (Rotation(mask, (Term(angles[0], mask),), controls),)


def _rz(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    return (Rotation(0, (Term(angles[0], 1 << wires[0]),), controls),)


def _commuting_words(**factors: float) -> _Lowering:
    """exp(-iθ/2 Σ factor·word), for commuting words of X and Y."""

    def lower(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
        terms = [
            Term(scale(factor, angles[0]), word_masks(word, wires)[1]) for word, factor in factors.items()
        ]
        return (Rotation(sum(1 << wire for wire in wires), tuple(terms), controls),)

    return lower


def _phase(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    """Multiply by exp(iθ) the amplitudes in which every one of the wires is 1."""
    return (Rotation(0, (Term(scale(-2.0, angles[0]), 0),), _add_controls(wires, controls)),)


def _fixed_phase(angle: float) -> _Lowering:
    return lambda _, wires, controls: _phase((angle,), wires, controls)


def _dense(matrix: list[list[complex]], factor: float = 1.0) -> _Lowering:
    constant = Constant(factor * np.array(matrix))
    return lambda _, wires, controls: (Dense(wires, constant, controls),)


def _identity(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    return ()


def _x(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    return (Permutation(wires, (1, 0), controls),)


def _swap(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    return (swap(2, wires, controls),)


def _product(controls: Controls, *factors: tuple[_Lowering, Scalar, Wires]) -> tuple[Gate, ...]:
    """Lower gates of one angle each, in order. A gate whose angle is the number 0 is left out."""
    return tuple(
        gate for lower, angle, wires in factors if angle != 0 for gate in lower((angle,), wires, controls)
    )


def _u(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    """Lower `u`, or the target of `cu`, whose fourth angle is a phase. Constant angles give one matrix."""
    theta, phi, lam = angles[:3]
    gamma = angles[3] if len(angles) == 4 else 0.0
    match theta, phi, lam, gamma:
        case float(theta), float(phi), float(lam), float(gamma):
            phase = cmath.exp(1j * gamma)
            cos, sin = phase * math.cos(theta / 2), phase * math.sin(theta / 2)
            after, before = cmath.exp(1j * phi), cmath.exp(1j * lam)
            matrix = [[cos, -before * sin], [after * sin, after * before * cos]]
            return (Dense(wires, Constant(matrix), controls),)
    return _product(
        controls, (_phase, lam, wires), (_ry, theta, wires), (_phase, phi, wires), (_phase, gamma, ())
    )


def _r(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    theta, phi = angles
    if isinstance(theta, float) and isinstance(phi, float):
        cos, sin, axis = math.cos(theta / 2), -1j * math.sin(theta / 2), cmath.exp(1j * phi)
        return (Dense(wires, Constant([[cos, sin * axis.conjugate()], [sin * axis, cos]]), controls),)
    return _product(controls, (_rz, scale(-1.0, phi), wires), (_rx, theta, wires), (_rz, phi, wires))


def _xx_plus_yy(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    theta, beta = angles
    return _product(
        controls, (_rz, scale(-1.0, beta), wires[1:]), (_xx_yy, theta, wires), (_rz, beta, wires[1:])
    )


def _fsim(angles: Angles, wires: Wires, controls: Controls) -> tuple[Gate, ...]:
    theta, phi = angles
    return _product(controls, (_xx_yy, scale(2.0, theta), wires), (_phase, scale(-1.0, phi), wires))


def _first_negated(angles: Angles) -> Angles:
    return (scale(-1.0, angles[0]), *angles[1:])


def _u_inverse(angles: Angles) -> Angles:
    theta, phi, lam, *gamma = _negated(angles)
    return (theta, lam, phi, *gamma)


_xx_yy = _commuting_words(XX=1 / 2, YY=1 / 2)
_single_excitation = _commuting_words(XY=-1 / 2, YX=1 / 2)
_double_excitation = _commuting_words(
    **dict.fromkeys(("XXXY", "XXYX", "XYYY", "YXYY"), -1 / 8),
    **dict.fromkeys(("XYXX", "YXXX", "YYXY", "YYYX"), 1 / 8),
)
_y = _dense([[0, -1j], [1j, 0]])
_z = _fixed_phase(math.pi)
_h = _dense([[1, 1], [1, -1]], math.sqrt(0.5))
_sx = _dense([[0.5 + 0.5j, 0.5 - 0.5j], [0.5 - 0.5j, 0.5 + 0.5j]])
_sxdg = _dense([[0.5 - 0.5j, 0.5 + 0.5j], [0.5 + 0.5j, 0.5 - 0.5j]])
_iswap = _dense([[1, 0, 0, 0], [0, 0, 1j, 0], [0, 1j, 0, 0], [0, 0, 0, 1]])
_ecr = _dense([[0, 0, 1, 1j], [0, 0, 1j, 1], [1, -1j, 0, 0], [-1j, 1, 0, 0]], math.sqrt(0.5))

GATES: dict[str, GateDefinition] = {
    gate.name: gate
    for gate in (
        GateDefinition("id", 0, 1, _identity, "The identity."),
        GateDefinition("x", 0, 1, _x, "Pauli X."),
        GateDefinition("y", 0, 1, _y, "Pauli Y."),
        GateDefinition("z", 0, 1, _z, "Pauli Z."),
        GateDefinition("h", 0, 1, _h, "Hadamard: (X + Z)/√2."),
        GateDefinition("s", 0, 1, _fixed_phase(math.pi / 2), "diag(1, i).", inverse="sdg"),
        GateDefinition("sdg", 0, 1, _fixed_phase(-math.pi / 2), "diag(1, -i).", inverse="s"),
        GateDefinition("t", 0, 1, _fixed_phase(math.pi / 4), "diag(1, exp(iπ/4)).", inverse="tdg"),
        GateDefinition("tdg", 0, 1, _fixed_phase(-math.pi / 4), "diag(1, exp(-iπ/4)).", inverse="t"),
        GateDefinition("sx", 0, 1, _sx, "√X: exp(iπ/4) rx(π/2).", inverse="sxdg"),
        GateDefinition("sxdg", 0, 1, _sxdg, "The inverse of sx.", inverse="sx"),
        GateDefinition("p", 1, 1, _phase, "diag(1, exp(iθ))."),
        GateDefinition("rx", 1, 1, _rx, "exp(-iθX/2)."),
        GateDefinition("ry", 1, 1, _ry, "exp(-iθY/2)."),
        GateDefinition("rz", 1, 1, _rz, "exp(-iθZ/2)."),
        GateDefinition("r", 2, 1, _r, "exp(-iθ(X cos φ + Y sin φ)/2).", inverse_angles=_first_negated),
        GateDefinition("u", 3, 1, _u, "p(λ), then ry(θ), then p(φ).", inverse_angles=_u_inverse),
        GateDefinition("cx", 0, 2, _x, "Controlled x.", controls=1),
        GateDefinition("cy", 0, 2, _y, "Controlled y.", controls=1),
        GateDefinition("cz", 0, 2, _z, "Controlled z.", controls=1),
        GateDefinition("ch", 0, 2, _h, "Controlled h.", controls=1),
        GateDefinition("cp", 1, 2, _phase, "Controlled p.", controls=1),
        GateDefinition("crx", 1, 2, _rx, "Controlled rx.", controls=1),
        GateDefinition("cry", 1, 2, _ry, "Controlled ry.", controls=1),
        GateDefinition("crz", 1, 2, _rz, "Controlled rz.", controls=1),
        GateDefinition(
            "cu", 4, 2, _u, "Controlled exp(iγ) u(θ, φ, λ).", controls=1, inverse_angles=_u_inverse
        ),
        GateDefinition("swap", 0, 2, _swap, "Exchanges two wires of equal dimension."),
        GateDefinition(
            "iswap",
            0,
            2,
            _iswap,
            "exp(iπ(XX + YY)/4).",
            inverse="xx_plus_yy",
            inverse_angles=lambda _: (math.pi, 0.0),
        ),
        GateDefinition("ecr", 0, 2, _ecr, "Echoed cross-resonance: (XI - YX)/√2."),
        GateDefinition("rxx", 1, 2, _pauli("XX"), "exp(-iθXX/2)."),
        GateDefinition("ryy", 1, 2, _pauli("YY"), "exp(-iθYY/2)."),
        GateDefinition("rzz", 1, 2, _pauli("ZZ"), "exp(-iθZZ/2)."),
        GateDefinition("rzx", 1, 2, _pauli("ZX"), "exp(-iθZX/2), with Z on the first wire."),
        GateDefinition(
            "xx_plus_yy",
            2,
            2,
            _xx_plus_yy,
            "exp(-iθ(XX + YY)/4), after rz(-β) and before rz(β) on the second wire.",
            inverse_angles=_first_negated,
        ),
        GateDefinition("ccx", 0, 3, _x, "Toffoli: x with two controls.", controls=2),
        GateDefinition("cswap", 0, 3, _swap, "Fredkin: controlled swap.", controls=1),
        GateDefinition("gphase", 1, 0, _phase, "The global phase exp(iθ)."),
        GateDefinition("fsim", 2, 2, _fsim, "exp(-iθ(XX + YY)/2), then cp(-φ)."),
        GateDefinition("single_excitation", 1, 2, _single_excitation, "Turns 01 by θ/2 towards 10."),
        GateDefinition("double_excitation", 1, 4, _double_excitation, "Turns 0011 by θ/2 towards 1100."),
    )
}
GATE_NAMES = frozenset({*GATES, *QUDIT_GATES, "unitary", "diagonal", "prepare", "pauli_rotation"})


def _adjoint(parts: Angles, *, is_square: bool) -> Angles:
    """`parts` has the real and the imaginary part of each entry of a matrix, or of its diagonal."""
    order = np.arange(len(parts) // 2)
    if is_square:
        order = order.reshape(math.isqrt(len(order)), -1).T.ravel()
    return tuple(part for at in order.tolist() for part in (parts[2 * at], scale(-1.0, parts[2 * at + 1])))


def inverse_of(instruction: Instruction) -> Instruction:
    """Return the instruction that undoes a gate."""
    name, angles, data = instruction.name, instruction.angles, instruction.data
    if name in GATES:
        return instruction._replace(
            name=GATES[name].inverse or name, angles=GATES[name].inverse_angles(angles)
        )
    if isinstance(data, Constant):
        return instruction._replace(data=Constant(data.array.conj().T))
    if name in ("unitary", "diagonal"):
        return instruction._replace(angles=_adjoint(angles, is_square=name == "unitary"))
    if isinstance(data, int):  # the power of a qudit gate
        return instruction._replace(data=-data)
    return instruction._replace(angles=_negated(angles))
