"""Gates that stdgates.inc lacks, defined with their global phase.

None uses `U`, `u2` or `u3`, whose phases differ between the standard and Qiskit. Each has a name by which
`recognition` finds the one gate again, even if it is another gate's matrix, since noise goes by name.
"""

import math
import re
from collections.abc import Iterable, Sequence

from qcompile.formats.qasm3 import inversion
from qcompile.formats.recognition import PAULI_ROTATION, pauli_rotation_instructions
from qcompile.ir.expression import Scalar, entry

STANDARD = frozenset(
    "CX ccx ch cp cphase crx cry crz cswap cu cx cy cz gphase h id p phase rx ry rz s sdg swap sx t tdg "  # noqa: SIM905
    "u1 u2 u3 x y z".split()
)

_FAN_OUT = "cx q0, q1; cx q0, q2; cx q0, q3"
DEFINED = {
    "sxdg": "inv @ sx q0",
    "r": "rz(-p1) q0; rx(p0) q0; rz(p1) q0",
    "u": "p(p2) q0; ry(p0) q0; p(p1) q0",
    "iswap": "s q0; s q1; cz q0, q1; swap q0, q1",
    "ecr": "s q0; rx(pi / 2) q1; cx q0, q1; x q0",
    "xx_plus_yy": "rz(-p1) q1; rxx(p0 / 2) q0, q1; ryy(p0 / 2) q0, q1; rz(p1) q1",
    "fsim": "rxx(p0) q0, q1; ryy(p0) q0, q1; cp(-p1) q0, q1",
    "single_excitation": "cx q0, q1; cry(p0) q1, q0; cx q0, q1",
    "double_excitation": f"{_FAN_OUT}; negctrl @ ctrl(2) @ ry(p0) q1, q2, q3, q0; {_FAN_OUT}",
    "shift": "x q0",
    "shift_twice": "id q0",
    "clock": "z q0",
    "fourier": "h q0",
    "csum": "cx q0, q1",
    "identity_rotation_if_0": "negctrl @ gphase(-p0 / 2) q0",
    "identity_rotation_if_1": "ctrl @ gphase(-p0 / 2) q0",
    inversion.GATE: "x q0",
}


class Definitions:
    """The `gate` statements that a file needs, each after those that it uses."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._known = set(STANDARD)

    def require(self, name: str, angle_count: int, wire_count: int) -> None:
        """Make sure that the file has a gate of STANDARD or DEFINED, or a Pauli rotation such as `rxzy`."""
        if name in self._known:
            return
        if rotation := PAULI_ROTATION.fullmatch(name):
            body = _pauli_rotation(rotation[1].upper())
        else:
            body = DEFINED[name].split("; ")
            for used in re.findall(r"\br[xyz]{2}\b", DEFINED[name]):
                self.require(used, 1, 2)
        self.add(name, angle_count, wire_count, body)

    def add(self, name: str, angle_count: int, wire_count: int, body: Iterable[str]) -> None:
        # Qiskit binds a definition's angles in alphabetical order, which p0, p1, ... are in.
        header = call(name, [f"p{k}" for k in range(angle_count)], [f"q{k}" for k in range(wire_count)])
        self.lines += [f"gate {header} {{", *(f"  {statement};" for statement in body), "}"]
        self._known.add(name)


def call(
    name: str, angles: Sequence[str], wires: Sequence[str], controls: Sequence[tuple[str, int]] = ()
) -> str:
    """A gate's statement, without the semicolon. A control is a qubit and its level."""
    modifiers = ""
    operands = []
    for keyword, wanted in (("ctrl", 1), ("negctrl", 0)):
        if qubits := [qubit for qubit, level in controls if level == wanted]:
            modifiers += f"{keyword}({len(qubits)}) @ " if len(qubits) > 1 else f"{keyword} @ "
            operands += qubits
    arguments = f"({', '.join(angles)})" if angles else ""
    return f"{modifiers}{name}{arguments} {', '.join([*operands, *wires])}".rstrip()


def _pauli_rotation(word: str) -> list[str]:
    angle = entry("p0", 0)
    texts: dict[Scalar, str] = {angle: "p0", math.pi / 2: "pi / 2", -math.pi / 2: "-pi / 2"}
    return [
        call(gate.name, [texts[each] for each in gate.angles], [f"q{wire}" for wire in gate.wires])
        for gate in pauli_rotation_instructions(word, angle)
    ]
