"""The methods of `Circuit` for the gates of the gate table."""

from collections.abc import Iterable
from typing import Self, TypeAlias

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_integer, check_sequence, show
from qcompile.frontend.circuits.base import CircuitBase, ControlWires
from qcompile.frontend.gates.table import Angles, Wires
from qcompile.frontend.symbolic.arrays import Angle

Levels: TypeAlias = Iterable[int] | None

_ANGLES_FIRST = "; angles come first, then wires"


class NamedGates(CircuitBase):
    def _gate(self, name: str, angles: tuple[Angle, ...], wires: Wires, controls: ControlWires) -> Self:
        if not self._are_plain_qubits(wires):
            wires = self._wires(name, wires, _ANGLES_FIRST if angles else "")
            self._check_qubits(name, wires)
        scalars: Angles = ()
        for angle in angles:
            scalars += (self._angle(name, angle),)
        return self._record(name, scalars, wires, controls)

    def _are_plain_qubits(self, wires: Wires) -> bool:
        """Whether the wires are distinct qubits given as Python integers, which need no further check."""
        dims = self._dims
        for wire in wires:
            if type(wire) is not int or not 0 <= wire < len(dims) or dims[wire] != 2:
                return False
        return len(wires) < 2 or len(set(wires)) == len(wires)

    def _rotation(self, name: str, angle: Angle, wire: int, levels: Levels, controls: ControlWires) -> Self:
        if levels is None:
            return self._gate(name, (angle,), (wire,), controls)
        wires = self._wires(name, (wire,), _ANGLES_FIRST)
        pair = [check_integer(name, "a level", level) for level in check_sequence(name, "levels", levels)]
        if len(pair) != 2 or pair[0] == pair[1] or not all(0 <= level < self._dims[wire] for level in pair):
            raise InvalidValueError(
                f"{name}: levels must be two different ones of wire {wire}, from 0 to "
                f"{self._dims[wire] - 1}, got {show(levels)}"
            )
        return self._record(name, (self._angle(name, angle),), wires, controls, (pair[0], pair[1]))

    def id(self, wire: int, *, controls: ControlWires = None) -> Self:
        """The identity."""
        return self._gate("id", (), (wire,), controls)

    def x(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Pauli X."""
        return self._gate("x", (), (wire,), controls)

    def y(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Pauli Y."""
        return self._gate("y", (), (wire,), controls)

    def z(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Pauli Z."""
        return self._gate("z", (), (wire,), controls)

    def h(self, wire: int, *, controls: ControlWires = None) -> Self:
        """Hadamard: (X + Z)/√2."""
        return self._gate("h", (), (wire,), controls)

    def s(self, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, i)."""
        return self._gate("s", (), (wire,), controls)

    def sdg(self, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, -i)."""
        return self._gate("sdg", (), (wire,), controls)

    def t(self, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, exp(iπ/4))."""
        return self._gate("t", (), (wire,), controls)

    def tdg(self, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, exp(-iπ/4))."""
        return self._gate("tdg", (), (wire,), controls)

    def sx(self, wire: int, *, controls: ControlWires = None) -> Self:
        """√X: exp(iπ/4) rx(π/2)."""
        return self._gate("sx", (), (wire,), controls)

    def sxdg(self, wire: int, *, controls: ControlWires = None) -> Self:
        """The inverse of sx."""
        return self._gate("sxdg", (), (wire,), controls)

    def p(self, theta: Angle, wire: int, *, controls: ControlWires = None) -> Self:
        """diag(1, exp(iθ))."""
        return self._gate("p", (theta,), (wire,), controls)

    def rx(self, theta: Angle, wire: int, *, levels: Levels = None, controls: ControlWires = None) -> Self:
        """exp(-iθX/2). On a qudit it acts on two `levels`, the first of which stands for 0."""
        return self._rotation("rx", theta, wire, levels, controls)

    def ry(self, theta: Angle, wire: int, *, levels: Levels = None, controls: ControlWires = None) -> Self:
        """exp(-iθY/2). On a qudit it acts on two `levels`, the first of which stands for 0."""
        return self._rotation("ry", theta, wire, levels, controls)

    def rz(self, theta: Angle, wire: int, *, levels: Levels = None, controls: ControlWires = None) -> Self:
        """exp(-iθZ/2). On a qudit it acts on two `levels`, the first of which stands for 0."""
        return self._rotation("rz", theta, wire, levels, controls)

    def r(self, theta: Angle, phi: Angle, wire: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθ(X cos φ + Y sin φ)/2)."""
        return self._gate("r", (theta, phi), (wire,), controls)

    def u(self, theta: Angle, phi: Angle, lam: Angle, wire: int, *, controls: ControlWires = None) -> Self:
        """p(λ), then ry(θ), then p(φ)."""
        return self._gate("u", (theta, phi, lam), (wire,), controls)

    def cx(self, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled x."""
        return self._gate("cx", (), (control, target), controls)

    def cy(self, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled y."""
        return self._gate("cy", (), (control, target), controls)

    def cz(self, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled z."""
        return self._gate("cz", (), (control, target), controls)

    def ch(self, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled h."""
        return self._gate("ch", (), (control, target), controls)

    def cp(self, theta: Angle, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled p."""
        return self._gate("cp", (theta,), (control, target), controls)

    def crx(self, theta: Angle, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled rx."""
        return self._gate("crx", (theta,), (control, target), controls)

    def cry(self, theta: Angle, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled ry."""
        return self._gate("cry", (theta,), (control, target), controls)

    def crz(self, theta: Angle, control: int, target: int, *, controls: ControlWires = None) -> Self:
        """Controlled rz."""
        return self._gate("crz", (theta,), (control, target), controls)

    def cu(
        self,
        theta: Angle,
        phi: Angle,
        lam: Angle,
        gamma: Angle,
        control: int,
        target: int,
        *,
        controls: ControlWires = None,
    ) -> Self:
        """Controlled exp(iγ) u(θ, φ, λ)."""
        return self._gate("cu", (theta, phi, lam, gamma), (control, target), controls)

    def swap(self, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Exchanges two wires of equal dimension."""
        wires = self._wires("swap", (a, b))
        first, second = self._dims[wires[0]], self._dims[wires[1]]
        if first != second:
            raise InvalidValueError(
                f"swap: wires {a} and {b} have the unequal dimensions {first} and {second}"
            )
        return self._record("swap", (), wires, controls)

    def iswap(self, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(iπ(XX + YY)/4)."""
        return self._gate("iswap", (), (a, b), controls)

    def ecr(self, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Echoed cross-resonance: (XI - YX)/√2."""
        return self._gate("ecr", (), (a, b), controls)

    def rxx(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθXX/2)."""
        return self._gate("rxx", (theta,), (a, b), controls)

    def ryy(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθYY/2)."""
        return self._gate("ryy", (theta,), (a, b), controls)

    def rzz(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθZZ/2)."""
        return self._gate("rzz", (theta,), (a, b), controls)

    def rzx(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθZX/2), with Z on the first wire."""
        return self._gate("rzx", (theta,), (a, b), controls)

    def xx_plus_yy(self, theta: Angle, beta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθ(XX + YY)/4), after rz(-β) and before rz(β) on the second wire."""
        return self._gate("xx_plus_yy", (theta, beta), (a, b), controls)

    def ccx(self, control_a: int, control_b: int, target: int, *, controls: ControlWires = None) -> Self:
        """Toffoli: x with two controls."""
        return self._gate("ccx", (), (control_a, control_b, target), controls)

    def cswap(self, control: int, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Fredkin: controlled swap."""
        return self._gate("cswap", (), (control, a, b), controls)

    def gphase(self, theta: Angle, *, controls: ControlWires = None) -> Self:
        """The global phase exp(iθ)."""
        return self._gate("gphase", (theta,), (), controls)

    def fsim(self, theta: Angle, phi: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """exp(-iθ(XX + YY)/2), then cp(-φ)."""
        return self._gate("fsim", (theta, phi), (a, b), controls)

    def single_excitation(self, theta: Angle, a: int, b: int, *, controls: ControlWires = None) -> Self:
        """Turns 01 by θ/2 towards 10."""
        return self._gate("single_excitation", (theta,), (a, b), controls)

    def double_excitation(
        self, theta: Angle, a: int, b: int, c: int, d: int, *, controls: ControlWires = None
    ) -> Self:
        """Turns 0011 by θ/2 towards 1100."""
        return self._gate("double_excitation", (theta,), (a, b, c, d), controls)
