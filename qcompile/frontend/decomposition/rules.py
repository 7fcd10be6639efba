"""The rules that write a gate as simpler ones, global phase included. Wires count from 0 within a gate."""

from collections.abc import Callable, Sequence
from math import pi
from typing import NamedTuple

from qcompile.frontend.gates.table import Instruction, Wires
from qcompile.ir.expression import Scalar


def gate(name: str, wires: int | Wires, *angles: Scalar) -> Instruction:
    return Instruction(name, angles, (wires,) if isinstance(wires, int) else wires)


class Rule(NamedTuple):
    """The `outer` gates come before the `inner` ones, and are undone after them. They need no controls."""

    inner: Sequence[Instruction]
    outer: Sequence[Instruction] = ()


WORDS = {"rx": "X", "ry": "Y", "rz": "Z", "rxx": "XX", "ryy": "YY", "rzz": "ZZ", "rzx": "ZX"}
"""The Pauli word of each named rotation."""


def to_z(letter: str, wire: int) -> list[Instruction]:
    """The gates after which Z does what a Pauli matrix did before them."""
    return {"X": [gate("h", wire)], "Y": [gate("sx", wire)], "Z": []}[letter]


RULES: dict[str, Callable[..., Rule]] = {
    "id": lambda: Rule([]),
    "x": lambda: Rule([gate("z", 0)], to_z("X", 0)),
    "y": lambda: Rule([gate("z", 0)], to_z("Y", 0)),
    "z": lambda: Rule([gate("p", 0, pi)]),
    "h": lambda: Rule([gate("z", 0)], [gate("ry", 0, -pi / 4)]),
    "s": lambda: Rule([gate("p", 0, pi / 2)]),
    "sdg": lambda: Rule([gate("p", 0, -pi / 2)]),
    "t": lambda: Rule([gate("p", 0, pi / 4)]),
    "tdg": lambda: Rule([gate("p", 0, -pi / 4)]),
    "sx": lambda: Rule([gate("s", 0)], to_z("X", 0)),
    "sxdg": lambda: Rule([gate("sdg", 0)], to_z("X", 0)),
    "p": lambda angle: Rule([gate("rz", 0, angle), gate("gphase", (), angle / 2)]),
    "r": lambda theta, phi: Rule([gate("rx", 0, theta)], [gate("rz", 0, -phi)]),
    "u": lambda theta, phi, lam: Rule([gate("p", 0, lam), gate("ry", 0, theta), gate("p", 0, phi)]),
    "cu": lambda theta, phi, lam, gamma: Rule(
        [
            gate("p", 0, gamma + (lam + phi) / 2),
            gate("p", 1, (lam - phi) / 2),
            gate("cx", (0, 1)),
            gate("u", 1, -theta / 2, 0.0, -(lam + phi) / 2),
            gate("cx", (0, 1)),
            gate("u", 1, theta / 2, phi, 0.0),
        ]
    ),
    "swap": lambda: Rule([gate("cx", (0, 1))], [gate("cx", (1, 0))]),
    "iswap": lambda: Rule([gate("xx_plus_yy", (0, 1), -pi, 0.0)]),
    "ecr": lambda: Rule([gate("rzx", (0, 1), pi / 2), gate("x", 0)]),
    "xx_plus_yy": lambda theta, beta: Rule(
        [gate("rx", 0, theta / 2), gate("rz", 1, theta / 2)],
        [gate("rz", 1, -beta), gate("sx", 0), gate("sx", 1), gate("cx", (0, 1))],
    ),
    "fsim": lambda theta, phi: Rule([gate("xx_plus_yy", (0, 1), 2 * theta, 0.0), gate("cp", (0, 1), -phi)]),
    "single_excitation": lambda theta: Rule([gate("xx_plus_yy", (0, 1), theta, -pi / 2)]),
    "double_excitation": lambda theta: Rule(
        [Instruction("ry", (theta,), (0,), ((1, 0), (2, 1), (3, 1)))],
        [gate("cx", (0, 1)), gate("cx", (0, 2)), gate("cx", (0, 3))],
    ),
}

_RZZ_TO_CZ = [gate("rz", 0, -pi / 2), gate("rz", 1, -pi / 2), gate("gphase", (), -pi / 4)]
CZ_RULES: dict[str, Rule] = {
    "cz": Rule([gate("cz", (0, 1))]),
    "cx": Rule([gate("cx", (0, 1))], [gate("h", 1)]),
    "cy": Rule([gate("cy", (0, 1))], [gate("sxdg", 1)]),
    "ecr": Rule([gate("h", 1), gate("ecr", (0, 1)), gate("x", 0), gate("h", 1), *_RZZ_TO_CZ]),
    "cp": Rule([gate("cp", (0, 1), pi)]),
    **dict.fromkeys(("rzz", "rxx", "ryy", "rzx"), Rule([gate("rzz", (0, 1), pi / 2), *_RZZ_TO_CZ])),
}
"""For each gate that can do the entangling, in order of preference, how it makes a cz."""


def controlled_rz(angle: Scalar, wire: int, controls: Wires) -> list[Instruction]:
    """An rz under k controls, as about k² cx gates. Each half of the controls flips the wire twice."""
    if len(controls) == 1:
        return [gate("rz", wire, angle / 2), gate("rzz", (*controls, wire), -angle / 2)]

    def flip(half: Wires, turn: float) -> Instruction:
        """The two turns of a half have opposite phases."""
        if len(half) == 1:
            return gate("cx", (*half, wire))
        return Instruction("rx", (turn,), (wire,), tuple((control, 1) for control in half))

    first, second = controls[: len(controls) // 2], controls[len(controls) // 2 :]
    back, forth = gate("rz", wire, -angle / 4), gate("rz", wire, angle / 4)
    return [part for turn in (pi, -pi) for part in (flip(first, turn), back, flip(second, turn), forth)]
