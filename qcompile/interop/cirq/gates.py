"""Cirq's gates and channels that have a counterpart here, global phase included.

A power of a gate is exp(iπ·exponent·(G + global_shift)), where G has the eigenvalues 0 and 1 for most gates.
"""

import cmath
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from operator import add, matmul
from typing import Any, TypeAlias

import cirq
import numpy as np
import sympy

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import MATRIX_TOLERANCE, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.table import Wires
from qcompile.frontend.observables import operators
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.interop.sympy_expressions import translate

Real: TypeAlias = float | Symbolic

_ACTIONS = {"_unitary_", "_apply_unitary_", "_decompose_", "_eigen_components", "_kraus_", "_mixture_"}
"""The methods by which a subclass can change what a gate does."""


class Writer:
    """Adds gates to a circuit under the current controls, with a parameter for each symbol."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.controls: dict[int, int] = {}
        self._parameters: dict[str, Symbolic] = {}
        self._phase = 0.0

    def parameter(self, name: str) -> Symbolic:
        if name not in self._parameters:
            self._parameters[name] = self.circuit.parameter(name)
        return self._parameters[name]

    def real(self, value: Any) -> Real:
        return translate(value, lambda symbol: self.parameter(symbol.name))

    def radians(self, half_turns: Any) -> Real:
        """SymPy's π cancels the one that `cirq.rx` divided by."""
        return self.real(half_turns * (sympy.pi if isinstance(half_turns, sympy.Basic) else math.pi))

    def gate(self, name: str, *arguments: Any) -> None:
        getattr(self.circuit, name)(*arguments, controls=self.controls or None)

    def phase(self, angle: Real) -> None:
        if isinstance(angle, float) and not self.controls:
            self._phase = math.remainder(self._phase + angle, math.tau)
        elif angle != 0:
            self.gate("gphase", angle)

    @contextmanager
    def block(self) -> Iterator[None]:
        """A circuit, or the body of a loop or a condition. Its constant global phases become one gate."""
        outer, self._phase = self._phase, 0.0
        yield
        if self._phase:
            self.circuit.gphase(self._phase)
        self._phase = outer

    @contextmanager
    def under(self, controls: Mapping[int, int]) -> Iterator[None]:
        outer, self.controls = self.controls, {**self.controls, **controls}
        yield
        self.controls = outer


_Rule: TypeAlias = Callable[[Writer, Any, Wires], bool]
"""It adds a gate, or returns False and adds nothing."""


def write_gate(out: Writer, gate: Any, wires: Wires) -> bool:
    """Add a gate or a channel, if there is a rule for it."""
    kind = _kind(gate.__class__)
    name = _NAMED_POWERS[kind].get(gate.exponent) if kind in _NAMED_POWERS else None
    if name and not gate.global_shift and _on_qubits(out, wires):
        out.gate(name, *wires)
        return True
    return kind in _RULES and _RULES[kind](out, gate, wires)


@cache
def _kind(gate_type: Any) -> str | None:
    """The name of the Cirq class whose action a type of gate has."""
    for base in gate_type.__mro__:
        name: str = base.__name__
        if name in _RULES and getattr(cirq, name, None) is base:
            return name
        if vars(base).keys() & _ACTIONS:
            break
    return None


def _on_qubits(out: Writer, wires: Wires) -> bool:
    return all(out.circuit.dims[wire] == 2 for wire in wires)


def _shift_phase(out: Writer, gate: Any, extra: float = 0.0) -> None:
    if shift := gate.global_shift + extra:
        out.phase(out.radians(gate.exponent * shift))


def _pauli_power(rotation: str) -> _Rule:
    """G = (1 - P)/2, for a Pauli word P."""

    def rule(out: Writer, gate: Any, wires: Wires) -> bool:
        if not _on_qubits(out, wires):
            return _qudit_power(out, gate, wires)
        if rotation == "rz" and not gate.global_shift:
            out.gate("p", out.radians(gate.exponent), *wires)
        else:
            out.gate(rotation, out.radians(gate.exponent), *wires)
            _shift_phase(out, gate, 0.5)
        return True

    return rule


def _qudit_power(out: Writer, gate: Any, wires: Wires) -> bool:
    if gate.exponent not in (1, -1) or (isinstance(gate, cirq.ZPowGate) and gate.exponent == -1):
        return write_eigen_gate(out, gate, wires)
    if isinstance(gate, cirq.XPowGate):
        out.gate("shift", *wires, int(gate.exponent))
    else:
        out.gate("clock", *wires)
    _shift_phase(out, gate)
    return True


def _controlled_power(target: Any) -> _Rule:
    """The global shift of such a gate is not under its own controls."""

    def rule(out: Writer, gate: Any, wires: Wires) -> bool:
        if target is cirq.ZPowGate and len(wires) == 2:
            out.gate("cp", out.radians(gate.exponent), *wires)
        else:
            with out.under(dict.fromkeys(wires[:-1], 1)):
                write_gate(out, target(exponent=gate.exponent), wires[-1:])
        _shift_phase(out, gate)
        return True

    return rule


def _iswap_power(out: Writer, gate: Any, wires: Wires) -> bool:
    beta = out.radians(2 * getattr(gate, "phase_exponent", 0.0))
    out.gate("xx_plus_yy", out.radians(-gate.exponent), beta, *wires)
    _shift_phase(out, gate)
    return True


def _phased_x(out: Writer, gate: Any, wires: Wires) -> bool:
    out.gate("r", out.radians(gate.exponent), out.radians(gate.phase_exponent), *wires)
    _shift_phase(out, gate, 0.5)
    return True


def write_eigen_gate(out: Writer, gate: Any, wires: Wires) -> bool:
    """A symbolic power of any constant gate, as phases in its eigenbasis."""
    if not isinstance(gate, cirq.EigenGate) or not isinstance(gate.exponent, sympy.Basic):
        return False
    try:
        generator = sum(value * np.asarray(space, complex) for value, space in gate._eigen_components())
        generator = np.asarray(generator, complex)
    except TypeError:  # more than the exponent is symbolic
        return False
    is_diagonal = cirq.is_diagonal(generator, atol=0)
    values, basis = (generator.diagonal().real, np.empty(0)) if is_diagonal else np.linalg.eigh(generator)
    # The changes of basis undo each other, so they need no controls.
    if not is_diagonal:
        out.circuit.unitary(basis.conj().T, *wires)
    angle = out.radians(gate.exponent)
    _phases(out, [value * angle if abs(value) > 1e-14 else 0.0 for value in values.tolist()], wires)
    if not is_diagonal:
        out.circuit.unitary(basis, *wires)
    _shift_phase(out, gate)
    return True


def _phases(out: Writer, angles: list[Real], wires: Wires) -> None:
    """A diagonal gate, from the phase of each entry."""
    if wires and all(isinstance(angle, float) for angle in angles):
        out.gate("diagonal", np.exp(1j * np.array(angles)), *wires)
        return
    for levels, angle in zip(np.ndindex(*(out.circuit.dims[wire] for wire in wires)), angles, strict=True):
        with out.under(dict(zip(wires, levels, strict=True))):
            out.phase(angle)


def _diagonal(out: Writer, gate: Any, wires: Wires) -> bool:
    _phases(out, [out.real(angle) for angle in gate.diag_angles_radians], wires)
    return True


def _fsim(out: Writer, gate: Any, wires: Wires) -> bool:
    out.gate("fsim", out.real(gate.theta), out.real(gate.phi), *wires)
    return True


def _cswap(out: Writer, gate: Any, wires: Wires) -> bool:
    out.gate("cswap", *wires)
    return True


def _phasor(out: Writer, gate: Any, wires: Wires) -> bool:
    """Cirq documents the identity on a qubit outside the word, but its decomposition applies Z there."""
    letters = (
        getattr(operators, str(pauli))(wire)
        for pauli, wire in zip(gate.dense_pauli_string, wires, strict=True)
    )
    word = reduce(matmul, letters, operators.I(0))
    out.gate("pauli_rotation", out.radians(gate.exponent_neg - gate.exponent_pos), word)
    out.phase(out.radians((gate.exponent_neg + gate.exponent_pos) / 2))
    return True


def with_phasor_as_matrix(operation: Any) -> Any:
    """An equal operation for Cirq's protocols, which would put Z on a phasor's identity qubits."""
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


def _pauli_string(out: Writer, gate: Any, wires: Wires) -> bool:
    out.phase(_argument(out, gate.coefficient))
    for code, wire in zip(gate.pauli_mask, wires, strict=True):
        if code:
            out.gate("ixyz"[code], wire)
    return True


def _global_phase(out: Writer, gate: Any, wires: Wires) -> bool:
    out.phase(_argument(out, gate.coefficient))
    return True


def _argument(out: Writer, factor: Any) -> Real:
    """The angle θ of a factor exp(iθ)."""
    if not getattr(factor, "free_symbols", None):
        if abs(abs(complex(factor)) - 1) <= MATRIX_TOLERANCE:
            return cmath.phase(complex(factor))
    elif factor.is_Mul:
        return reduce(add, [_argument(out, each) for each in factor.args])
    elif factor.func is sympy.exp:
        return out.real(sympy.expand_mul(factor.exp / sympy.I))
    elif factor.is_Pow and factor.base.is_number:
        return _argument(out, factor.base) * out.real(factor.exp)
    raise InvalidValueError(
        f"the coefficient {show(factor)} must have magnitude 1; write a symbolic one as sympy.exp(1j * angle)"
    )


def _channel(name: str, strength: str) -> _Rule:
    def rule(out: Writer, gate: Any, wires: Wires) -> bool:
        getattr(out.circuit, name)(out.real(getattr(gate, strength)), *wires)
        return True

    return rule


def _depolarize(out: Writer, gate: Any, wires: Wires) -> bool:
    """Cirq's p is the chance of a Pauli word other than the identity."""
    words = 4 ** len(wires)
    strength = out.real(gate.p) * words / (words - 1)
    if isinstance(strength, float) and strength > 1:
        return False  # past full mixing, it needs Kraus operators
    out.circuit.depolarize(strength, *wires)
    return True


def _random_gate(out: Writer, gate: Any, wires: Wires) -> bool:
    """These two may have a symbolic probability. Other gates need Kraus operators."""
    for flip, channel in ((cirq.X, out.circuit.bit_flip), (cirq.Z, out.circuit.phase_flip)):
        if gate.sub_gate is flip:
            channel(out.real(gate.probability), *wires)
            return True
    return False


def _reset(out: Writer, gate: Any, wires: Wires) -> bool:
    out.circuit.reset(*wires)
    return True


def _nothing(out: Writer, gate: Any, wires: Wires) -> bool:
    return True


_NAMED_POWERS: dict[str | None, dict[float, str]] = {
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

# The keys are names, because not every version of Cirq has every class.
_RULES: dict[str | None, _Rule] = {
    "XPowGate": _pauli_power("rx"),
    "YPowGate": _pauli_power("ry"),
    "ZPowGate": _pauli_power("rz"),
    "XXPowGate": _pauli_power("rxx"),
    "YYPowGate": _pauli_power("ryy"),
    "ZZPowGate": _pauli_power("rzz"),
    **dict.fromkeys(("CXPowGate", "CCXPowGate"), _controlled_power(cirq.XPowGate)),
    **dict.fromkeys(("CYPowGate", "CCYPowGate"), _controlled_power(cirq.YPowGate)),
    **dict.fromkeys(("CZPowGate", "CCZPowGate"), _controlled_power(cirq.ZPowGate)),
    **dict.fromkeys(("HPowGate", "SwapPowGate"), write_eigen_gate),
    **dict.fromkeys(("ISwapPowGate", "PhasedISwapPowGate"), _iswap_power),
    **dict.fromkeys(("DiagonalGate", "TwoQubitDiagonalGate", "ThreeQubitDiagonalGate"), _diagonal),
    **dict.fromkeys(("IdentityGate", "WaitGate"), _nothing),
    "PhasedXPowGate": _phased_x,
    "FSimGate": _fsim,
    "CSwapGate": _cswap,
    "PauliStringPhasorGate": _phasor,
    "BaseDensePauliString": _pauli_string,
    "GlobalPhaseGate": _global_phase,
    "DepolarizingChannel": _depolarize,
    "BitFlipChannel": _channel("bit_flip", "p"),
    "PhaseFlipChannel": _channel("phase_flip", "p"),
    "AmplitudeDampingChannel": _channel("amplitude_damp", "gamma"),
    "PhaseDampingChannel": _channel("phase_damp", "gamma"),
    "RandomGateChannel": _random_gate,
    "ResetChannel": _reset,
}
