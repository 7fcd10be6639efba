"""The gates that OpenQASM files need not define: Qiskit's standard gates, with its global phases."""

from collections.abc import Callable, Iterable
from math import pi
from typing import Any, NamedTuple

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.table import GATES
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.ir.expression import Expression, Scalar


class StandardGate(NamedTuple):
    """A gate that is added to a circuit by calling the circuit's methods."""

    name: str
    angle_count: int
    wire_count: int
    apply: Callable[..., object]
    """A function of (circuit, *angles, *wires)."""


def as_arguments(angles: Iterable[Scalar]) -> list[Symbolic | float]:
    """Wrap angles so that any circuit takes them, whether or not it has declared their parameters."""
    return [Symbolic(x, scopes.CONSTANT) if isinstance(x, Expression) else x for x in angles]


def controlled(method: str, count: int) -> Callable[..., object]:
    """The one-wire gate `method` without angles, controlled by the `count` wires before its own."""
    return lambda circuit, *wires: getattr(circuit, method)(wires[count], controls=wires[:count])


def _rccx(circuit: Circuit, a: int, b: int, target: int) -> None:
    circuit.z(target, controls={a: 1, b: 0}).y(target, controls=[a, b])


def _rc3x(circuit: Circuit, a: int, b: int, c: int, target: int) -> None:
    circuit.rz(-pi, target, controls={a: 1, b: 1, c: 0}).ry(-pi, target, controls=[a, b, c])


def _xx_minus_yy(circuit: Circuit, theta: Any, beta: Any, a: int, b: int) -> None:
    circuit.x(a).xx_plus_yy(theta, beta, a, b).x(a)


def idle(circuit: Circuit, duration: Any, wire: int) -> None:
    circuit.id(wire)


TABLE_GATES = {
    name: StandardGate(name, gate.angles, gate.wires, getattr(Circuit, name)) for name, gate in GATES.items()
}
_STANDARD_IN_TABLE = """
    id x y z h s sdg t tdg sx sxdg p rx ry rz r u
    cx cy cz ch swap iswap ecr cp crx cry crz rxx ryy rzz rzx xx_plus_yy cu ccx cswap
"""

_OTHERS = [
    StandardGate("U", 3, 1, Circuit.u),
    StandardGate("CX", 0, 2, Circuit.cx),
    StandardGate("u0", 1, 1, idle),
    StandardGate("delay", 1, 1, idle),
    StandardGate("u1", 1, 1, Circuit.p),
    StandardGate("u2", 2, 1, lambda circuit, phi, lam, wire: circuit.u(pi / 2, phi, lam, wire)),
    StandardGate("u3", 3, 1, Circuit.u),
    StandardGate("cu1", 1, 2, Circuit.cp),
    StandardGate("cu3", 3, 2, lambda circuit, theta, phi, lam, a, b: circuit.cu(theta, phi, lam, 0.0, a, b)),
    StandardGate("cs", 0, 2, controlled("s", 1)),
    StandardGate("csdg", 0, 2, controlled("sdg", 1)),
    StandardGate("csx", 0, 2, controlled("sx", 1)),
    StandardGate("dcx", 0, 2, lambda circuit, a, b: circuit.cx(a, b).cx(b, a)),
    StandardGate("xx_minus_yy", 2, 2, _xx_minus_yy),
    StandardGate("ccz", 0, 3, controlled("z", 2)),
    StandardGate("rccx", 0, 3, _rccx),
    StandardGate("rc3x", 0, 4, _rc3x),
    StandardGate("rcccx", 0, 4, _rc3x),
    StandardGate("c3x", 0, 4, controlled("x", 3)),
    StandardGate("c3sqrtx", 0, 4, controlled("sx", 3)),
    StandardGate("c3sx", 0, 4, controlled("sx", 3)),
    StandardGate("c4x", 0, 5, controlled("x", 4)),
]

STANDARD_GATES = {name: TABLE_GATES[name] for name in _STANDARD_IN_TABLE.split()}
STANDARD_GATES.update({gate.name: gate for gate in _OTHERS})
