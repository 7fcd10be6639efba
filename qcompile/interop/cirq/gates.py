"""Convert those of Cirq's gates and channels that have a counterpart here, with their global phases.

A power of a gate is exp(iπ·exponent·(G + global_shift)), where G has the eigenvalues 0 and 1 for most gates.
"""

import cmath
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from operator import add
from typing import Any

import cirq
import numpy as np
import sympy

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MATRIX_TOLERANCE, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.table import Wires
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.interop.sympy_expressions import Real, real_value

_ACTIONS = {"_unitary_", "_apply_unitary_", "_decompose_", "_eigen_components", "_kraus_", "_mixture_"}
"""The methods by which a class says what its gates do."""

# Classes go by their names in this file, because not every version of Cirq has every class.
_NAMED_POWERS: dict[str, dict[float, str]] = {
    "XPowGate": {1: "x", -1: "x", 0.5: "sx", -0.5: "sxdg"},
    "YPowGate": {1: "y", -1: "y"},
    "ZPowGate": {1: "z", -1: "z", 0.5: "s", -0.5: "sdg", 0.25: "t", -0.25: "tdg"},
    "HPowGate": {1: "h", -1: "h"},
    "CXPowGate": {1: "cx", -1: "cx"},
    "CYPowGate": {1: "cy", -1: "cy"},
    "CZPowGate": {1: "cz", -1: "cz"},
    "CCXPowGate": {1: "ccx", -1: "ccx"},
    "SwapPowGate": {1: "swap", -1: "swap"},
    "ISwapPowGate": {1: "iswap"},
}
_PAULI_ROTATIONS = {
    "XPowGate": "rx",
    "YPowGate": "ry",
    "ZPowGate": "rz",
    "XXPowGate": "rxx",
    "YYPowGate": "ryy",
    "ZZPowGate": "rzz",
}


class Writer:
    """Adds gates to a circuit under the current controls, and declares a parameter for each symbol."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.controls: dict[int, int] = {}
        self._parameters: dict[str, Symbolic] = {}
        self._pending_phase = 0.0

    def parameter(self, name: str) -> Symbolic:
        if name not in self._parameters:
            self._parameters[name] = self.circuit.parameter(name)
        return self._parameters[name]

    def real(self, value: Any) -> Real:
        return real_value(value, lambda symbol: self.parameter(symbol.name))

    def radians(self, half_turns: Any) -> Real:
        # SymPy's π cancels the one that `cirq.rx` divided its angle by.
        return self.real(half_turns * (sympy.pi if isinstance(half_turns, sympy.Basic) else math.pi))

    def gate(self, name: str, *arguments: Any) -> None:
        getattr(self.circuit, name)(*arguments, controls=self.controls or None)

    def phase(self, angle: Real) -> None:
        if isinstance(angle, float) and not self.controls:
            self._pending_phase = math.remainder(self._pending_phase + angle, math.tau)
        elif angle != 0:
            self.gate("gphase", angle)

    @contextmanager
    def merging_phases(self) -> Iterator[None]:
        """Write the constant global phases of a circuit, a loop's body or a branch as one gate at its end."""
        outer = self._pending_phase
        self._pending_phase = 0.0
        yield
        if self._pending_phase:
            self.circuit.gphase(self._pending_phase)
        self._pending_phase = outer

    @contextmanager
    def controlled_by(self, controls: Mapping[int, int]) -> Iterator[None]:
        outer = self.controls
        self.controls = {**outer, **controls}
        yield
        self.controls = outer


def write_gate(writer: Writer, gate: Any, wires: Wires) -> bool:
    """Add a gate or a channel. If it has no counterpart here, add nothing and return False."""
    kind = _defining_class(gate.__class__)
    on_qubits = all(writer.circuit.dims[wire] == 2 for wire in wires)
    if kind in _NAMED_POWERS and gate.exponent in _NAMED_POWERS[kind] and not gate.global_shift and on_qubits:
        writer.gate(_NAMED_POWERS[kind][gate.exponent], *wires)
        return True
    match kind:
        case "XPowGate" if not on_qubits and gate.exponent in (1, -1):
            writer.gate("shift", *wires, int(gate.exponent))
            _write_global_shift(writer, gate)
        case "ZPowGate" if not on_qubits and gate.exponent == 1:
            writer.gate("clock", *wires)
            _write_global_shift(writer, gate)
        case "ZPowGate" if on_qubits and not gate.global_shift:
            writer.gate("p", writer.radians(gate.exponent), *wires)
        case _ if kind in _PAULI_ROTATIONS and on_qubits:  # G = (1 - P)/2, for a Pauli word P
            writer.gate(_PAULI_ROTATIONS[kind], writer.radians(gate.exponent), *wires)
            _write_global_shift(writer, gate, extra=0.5)
        case "PhasedXPowGate":
            writer.gate("r", writer.radians(gate.exponent), writer.radians(gate.phase_exponent), *wires)
            _write_global_shift(writer, gate, extra=0.5)
        case "CZPowGate":
            writer.gate("cp", writer.radians(gate.exponent), *wires)
            _write_global_shift(writer, gate)
        case "CXPowGate" | "CCXPowGate" | "CYPowGate" | "CCYPowGate" | "CCZPowGate":
            target = getattr(cirq, kind.lstrip("C"))(exponent=gate.exponent)
            with writer.controlled_by(dict.fromkeys(wires[:-1], 1)):
                write_gate(writer, target, wires[-1:])
            _write_global_shift(writer, gate)  # it is not under the gate's own controls
        case "ISwapPowGate" | "PhasedISwapPowGate":
            beta = writer.radians(2 * getattr(gate, "phase_exponent", 0.0))
            writer.gate("xx_plus_yy", writer.radians(-gate.exponent), beta, *wires)
            _write_global_shift(writer, gate)
        case "DiagonalGate" | "TwoQubitDiagonalGate" | "ThreeQubitDiagonalGate":
            _write_diagonal(writer, [writer.real(angle) for angle in gate.diag_angles_radians], wires)
        case "FSimGate":
            writer.gate("fsim", writer.real(gate.theta), writer.real(gate.phi), *wires)
        case "CSwapGate":
            writer.gate("cswap", *wires)
        case "PauliStringPhasorGate":
            # Cirq documents the identity on a qubit outside the word, but its decomposition applies Z there.
            word = PauliSum({tuple(zip(wires, map(str, gate.dense_pauli_string), strict=True)): 1.0})
            writer.gate("pauli_rotation", writer.radians(gate.exponent_neg - gate.exponent_pos), word)
            writer.phase(writer.radians((gate.exponent_neg + gate.exponent_pos) / 2))
        case "BaseDensePauliString":
            writer.phase(_phase_angle(writer, gate.coefficient))
            for code, wire in zip(gate.pauli_mask, wires, strict=True):
                if code:
                    writer.gate("ixyz"[code], wire)
        case "GlobalPhaseGate":
            writer.phase(_phase_angle(writer, gate.coefficient))
        case "IdentityGate" | "WaitGate":
            pass
        case _:
            return _write_channel(writer, kind, gate, wires) or _write_symbolic_power(writer, gate, wires)
    return True


@cache
def _defining_class(gate_type: Any) -> str:
    """The name of the class that says what gates of a type do, or "" if that class is not Cirq's own."""
    for base in gate_type.__mro__:
        if vars(base).keys() & _ACTIONS:
            name: str = base.__name__
            return name if getattr(cirq, name, None) is base else ""
    return ""


def _write_channel(writer: Writer, kind: str, gate: Any, wires: Wires) -> bool:
    circuit = writer.circuit
    match kind:
        case "BitFlipChannel":
            circuit.bit_flip(writer.real(gate.p), *wires)
        case "PhaseFlipChannel":
            circuit.phase_flip(writer.real(gate.p), *wires)
        case "RandomGateChannel" if gate.sub_gate is cirq.X:
            circuit.bit_flip(writer.real(gate.probability), *wires)
        case "RandomGateChannel" if gate.sub_gate is cirq.Z:
            circuit.phase_flip(writer.real(gate.probability), *wires)
        case "AmplitudeDampingChannel":
            circuit.amplitude_damp(writer.real(gate.gamma), *wires)
        case "PhaseDampingChannel":
            circuit.phase_damp(writer.real(gate.gamma), *wires)
        case "DepolarizingChannel":  # Cirq's p is the chance of a Pauli word other than the identity
            num_words = 4 ** len(wires)
            strength = writer.real(gate.p) * num_words / (num_words - 1)
            if isinstance(strength, float) and strength > 1:
                return False  # past full mixing, the channel needs Kraus operators
            circuit.depolarize(strength, *wires)
        case "ResetChannel":
            circuit.reset(*wires)
        case _:
            return False
    return True


def _write_symbolic_power(writer: Writer, gate: Any, wires: Wires) -> bool:
    """Add a symbolic power of any constant gate, as a diagonal gate in its eigenbasis."""
    if not isinstance(gate, cirq.EigenGate) or not isinstance(gate.exponent, sympy.Basic):
        return False
    try:
        generator = sum(value * np.asarray(space, complex) for value, space in gate._eigen_components())
        generator = np.asarray(generator, complex)
    except TypeError:  # more than the exponent is symbolic
        return False
    angle = writer.radians(gate.exponent)

    def write_phases(eigenvalues: Any) -> None:
        angles = [value * angle if abs(value) > 1e-14 else 0.0 for value in eigenvalues.tolist()]
        _write_diagonal(writer, angles, wires)

    if cirq.is_diagonal(generator, atol=0):
        write_phases(generator.diagonal().real)
    else:  # the two changes of basis undo each other, so they need no controls
        eigenvalues, basis = np.linalg.eigh(generator)
        writer.circuit.unitary(basis.conj().T, *wires)
        write_phases(eigenvalues)
        writer.circuit.unitary(basis, *wires)
    _write_global_shift(writer, gate)
    return True


def _write_global_shift(writer: Writer, gate: Any, extra: float = 0.0) -> None:
    shift = gate.global_shift + extra
    if shift:
        writer.phase(writer.radians(gate.exponent * shift))


def _write_diagonal(writer: Writer, angles: list[Real], wires: Wires) -> None:
    """Add the diagonal gate with the entries exp(i·angle)."""
    if wires and all(isinstance(angle, float) for angle in angles):
        writer.gate("diagonal", np.exp(1j * np.array(angles)), *wires)
        return
    for levels, angle in zip(np.ndindex(*(writer.circuit.dims[wire] for wire in wires)), angles, strict=True):
        with writer.controlled_by(dict(zip(wires, levels, strict=True))):
            writer.phase(angle)


def _phase_angle(writer: Writer, factor: Any) -> Real:
    """The angle θ of a factor exp(iθ), which is a number or a SymPy expression."""
    if not getattr(factor, "free_symbols", None):
        if abs(abs(complex(factor)) - 1) <= MATRIX_TOLERANCE:
            return cmath.phase(complex(factor))
    elif factor.is_Mul:
        return reduce(add, [_phase_angle(writer, each) for each in factor.args])
    elif factor.func is sympy.exp:
        return writer.real(sympy.expand_mul(factor.exp / sympy.I))
    elif factor.is_Pow and factor.base.is_number:
        return _phase_angle(writer, factor.base) * writer.real(factor.exp)
    raise InvalidValueError(
        f"the coefficient {show(factor)} must have magnitude 1; write a symbolic one as sympy.exp(1j * angle)"
    )


def with_phasor_as_matrix(operation: Any) -> Any:
    """Replace a PauliStringPhasor by its matrix, since Cirq's protocols put Z on its identity qubits."""
    gate = operation.gate
    if isinstance(gate, cirq.RandomGateChannel):
        inner = with_phasor_as_matrix(gate.sub_gate.on(*operation.qubits))
        return inner.with_probability(gate.probability)
    if not isinstance(gate, cirq.PauliStringPhasorGate) or cirq.is_parameterized(gate):
        return operation
    word = cirq.unitary(gate.dense_pauli_string)
    positive, negative = np.exp(1j * np.pi * np.array([gate.exponent_pos, gate.exponent_neg], float))
    matrix = (positive + negative) / 2 * np.eye(len(word)) + (positive - negative) / 2 * word
    return cirq.MatrixGate(matrix).on(*operation.qubits)
