"""The gates that OpenQASM files need not define: Qiskit's standard gates, with its global phases."""

from collections.abc import Callable, Iterable
from math import pi
from typing import Any, NamedTuple

from qcompile.frontend.circuits.circuit import Circuit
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


def _controlled(method: str, count: int) -> Callable[..., object]:
    """The one-wire gate `method` without angles, controlled by the `count` wires before its own."""
    return lambda circuit, *wires: getattr(circuit, method)(wires[count], controls=wires[:count])


def _rccx(circuit: Circuit, a: int, b: int, target: int) -> None:
    circuit.z(target, controls={a: 1, b: 0}).y(target, controls=[a, b])


def _rc3x(circuit: Circuit, a: int, b: int, c: int, target: int) -> None:
    circuit.rz(-pi, target, controls={a: 1, b: 1, c: 0}).ry(-pi, target, controls=[a, b, c])


def _xx_minus_yy(circuit: Circuit, theta: Any, beta: Any, a: int, b: int) -> None:
    circuit.x(a).xx_plus_yy(theta, beta, a, b).x(a)


def _idle(circuit: Circuit, duration: Any, wire: int) -> None:
    circuit.id(wire)


# The gates that are methods of Circuit, by their numbers of angles and wires.
_METHODS = {
    (0, 1): "id x y z h s sdg t tdg sx sxdg",
    (1, 1): "p rx ry rz",
    (2, 1): "r",
    (3, 1): "u",
    (0, 2): "cx cy cz ch swap iswap ecr",
    (1, 2): "cp crx cry crz rxx ryy rzz rzx",
    (2, 2): "xx_plus_yy",
    (4, 2): "cu",
    (0, 3): "ccx cswap",
}

_OTHERS = [
    StandardGate("U", 3, 1, Circuit.u),
    StandardGate("CX", 0, 2, Circuit.cx),
    StandardGate("u0", 1, 1, _idle),
    StandardGate("delay", 1, 1, _idle),
    StandardGate("u1", 1, 1, Circuit.p),
    StandardGate("u2", 2, 1, lambda circuit, phi, lam, wire: circuit.u(pi / 2, phi, lam, wire)),
    StandardGate("u3", 3, 1, Circuit.u),
    StandardGate("cu1", 1, 2, Circuit.cp),
    StandardGate("cu3", 3, 2, lambda circuit, theta, phi, lam, a, b: circuit.cu(theta, phi, lam, 0.0, a, b)),
    StandardGate("cs", 0, 2, _controlled("s", 1)),
    StandardGate("csdg", 0, 2, _controlled("sdg", 1)),
    StandardGate("csx", 0, 2, _controlled("sx", 1)),
    StandardGate("dcx", 0, 2, lambda circuit, a, b: circuit.cx(a, b).cx(b, a)),
    StandardGate("xx_minus_yy", 2, 2, _xx_minus_yy),
    StandardGate("ccz", 0, 3, _controlled("z", 2)),
    StandardGate("rccx", 0, 3, _rccx),
    StandardGate("rc3x", 0, 4, _rc3x),
    StandardGate("rcccx", 0, 4, _rc3x),
    StandardGate("c3x", 0, 4, _controlled("x", 3)),
    StandardGate("c3sqrtx", 0, 4, _controlled("sx", 3)),
    StandardGate("c4x", 0, 5, _controlled("x", 4)),
]

STANDARD_GATES = {
    name: StandardGate(name, angle_count, wire_count, getattr(Circuit, name))
    for (angle_count, wire_count), names in _METHODS.items()
    for name in names.split()
} | {gate.name: gate for gate in _OTHERS}
