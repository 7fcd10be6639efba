"""Split a PennyLane operation into a hashable structure and its angles, and add it to a circuit."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.recording import Bit
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.ir.operations import Constant
from qcompile.pennylane.frameworks import is_traced
from qcompile.pennylane.outcomes import Case, Outcome, Outcomes, add_outcome, cases_of
from qcompile.pennylane.trained_arrays import FixedUnitary, traced_matrix

MAX_MATRIX_WIRES = 10
"""An operation that has no decomposition is applied as its matrix, on up to this many wires."""


def _rot(circuit: Circuit, phi: Any, theta: Any, omega: Any, wire: int, *, controls: Any) -> None:
    circuit.rz(phi, wire, controls=controls).ry(theta, wire, controls=controls)
    circuit.rz(omega, wire, controls=controls)


def _phase_on_basis_state(first: int, second: int) -> Callable[..., Any]:
    return lambda c, angle, a, b, controls: c.gphase(angle, controls=controls | {a: first, b: second})


def _fermionic_swap(circuit: Circuit, angle: Any, a: int, b: int, *, controls: Any) -> None:
    circuit.xx_plus_yy(angle, 0.0, a, b, controls=controls)
    circuit.p(angle / 2, a, controls=controls).p(angle / 2, b, controls=controls)


# Each function takes a circuit, the gate's parameters, its wires and `controls`.
_GATES: dict[type, Callable[..., Any]] = {
    qml.X: Circuit.x,
    qml.Y: Circuit.y,
    qml.Z: Circuit.z,
    qml.H: Circuit.h,
    qml.S: Circuit.s,
    qml.T: Circuit.t,
    qml.SX: Circuit.sx,
    qml.RX: Circuit.rx,
    qml.RY: Circuit.ry,
    qml.RZ: Circuit.rz,
    qml.PhaseShift: Circuit.p,
    qml.U1: Circuit.p,
    qml.U2: lambda c, phi, lam, wire, controls: c.u(np.pi / 2, phi, lam, wire, controls=controls),
    qml.U3: Circuit.u,
    qml.Rot: _rot,
    qml.CNOT: Circuit.cx,
    qml.CY: Circuit.cy,
    qml.CZ: Circuit.cz,
    qml.CRX: Circuit.crx,
    qml.CRY: Circuit.cry,
    qml.CRZ: Circuit.crz,
    qml.ControlledPhaseShift: Circuit.cp,
    qml.CPhaseShift00: _phase_on_basis_state(0, 0),
    qml.CPhaseShift01: _phase_on_basis_state(0, 1),
    qml.CPhaseShift10: _phase_on_basis_state(1, 0),
    qml.SWAP: Circuit.swap,
    qml.ISWAP: Circuit.iswap,
    qml.IsingXX: Circuit.rxx,
    qml.IsingYY: Circuit.ryy,
    qml.IsingZZ: Circuit.rzz,
    qml.IsingXY: lambda c, angle, a, b, controls: c.xx_plus_yy(-angle, 0.0, a, b, controls=controls),
    qml.FermionicSWAP: _fermionic_swap,
    qml.SingleExcitation: Circuit.single_excitation,
    qml.DoubleExcitation: Circuit.double_excitation,
    qml.Identity: lambda c, *wires, controls: None,
    qml.GlobalPhase: lambda c, angle, *wires, controls: c.gphase(-angle, controls=controls),
}
_CHANNELS: dict[type, Callable[..., Any]] = {
    qml.BitFlip: Circuit.bit_flip,
    qml.PhaseFlip: Circuit.phase_flip,
    qml.AmplitudeDamping: Circuit.amplitude_damp,
    qml.PhaseDamping: Circuit.phase_damp,
    qml.DepolarizingChannel: lambda c, p, wire: c.depolarize(4 / 3 * p, wire),
}
EXCITATIONS: dict[type, dict[str, float]] = {
    qml.FermionicSingleExcitation: {"YX": -1 / 2, "XY": 1 / 2},
    qml.FermionicDoubleExcitation: dict.fromkeys(("XXYX", "YXYY", "XYYY", "XXXY"), -1 / 8)
    | dict.fromkeys(("YXXX", "XYXX", "YYYX", "YYXY"), 1 / 8),
}
"""The letters at the ends of the strings of Zs, with the share of the angle that each word turns by.

PennyLane's decomposition changes the basis by RX gates. Their angles would become parameters, and the
compiler could then not see that the number of ones is conserved.
"""
_WITHOUT_EFFECT = (qml.Barrier, qml.WireCut, qml.Snapshot)
_WITH_ANGLES = {*_GATES, *_CHANNELS, *EXCITATIONS, qml.PauliRot, qml.MultiRZ, *_WITHOUT_EFFECT}
_MATRICES = (qml.QubitUnitary, qml.DiagonalQubitUnitary, qml.SpecialUnitary, FixedUnitary)
_ARRAY_KINDS = (qml.QubitUnitary, qml.DiagonalQubitUnitary, qml.QubitChannel)


class Measured(NamedTuple):
    """What a mid-circuit measurement does. An outcome that nothing can read has no label."""

    outcome: Outcome | None
    reset: bool = False
    postselect: int | None = None


class GateStructure(NamedTuple):
    """An operation without its angles."""

    kind: type
    targets: tuple[Hashable, ...]
    num_params: int
    pauli_word: str = ""
    """For a fermionic excitation, it has {} in the place of each letter that is not Z."""
    array: Constant | None = None
    """The matrix, the diagonal or the Kraus operators, if they are constant and not a parameter."""
    array_name: str | None = None
    """The operation's name, if it is applied as an array."""
    controls: tuple[tuple[Hashable, int], ...] = ()
    cases: tuple[Case, ...] | None = None
    """For a conditional operation, the cases in which it acts."""
    measured: Measured | None = None

    @property
    def labels(self) -> tuple[Hashable, ...]:
        return (*(label for label, _ in self.controls), *self.targets)

    @property
    def is_channel(self) -> bool:
        return self.kind in _CHANNELS or self.kind is qml.QubitChannel


def has_only_angles(operation: Any) -> bool:
    """Whether all the operation's parameters become angles or strengths, which a program takes as values."""
    if type(operation) in _WITH_ANGLES:
        return True
    return isinstance(operation, qml.ops.Controlled) and has_only_angles(operation.base)


def is_applied_as_array(operation: Any) -> bool:
    """Whether the operation is best applied as a matrix, or as Kraus operators."""
    if isinstance(operation, qml.ops.Controlled):
        return is_applied_as_array(operation.base)
    if isinstance(operation, qml.operation.Channel) or type(operation) in _MATRICES:
        return True
    return bool(
        not operation.has_decomposition
        and len(operation.wires) <= MAX_MATRIX_WIRES
        and (operation.has_matrix or operation.has_sparse_matrix)
    )


def is_accepted(operation: Any) -> bool:
    """Whether `split` takes the operation."""
    if has_only_angles(operation) or type(operation) is qml.ops.MidMeasure:
        return True
    if isinstance(operation, qml.ops.Conditional):
        return is_accepted(operation.base)
    return is_applied_as_array(operation)


def split(operation: Any, values: list[Any], outcomes: Outcomes) -> GateStructure:
    """Return the operation's structure, and append a value for each of its parameters to `values`.

    A parameter of a constant array gets the placeholder 0, so that `values` keeps the tape's numbering. A
    traced array is one value, whatever parameters it came from. A measurement is added to `outcomes`.
    """
    kind, labels, data = type(operation), operation.wires.labels, operation.data
    if kind in _GATES or (kind in _CHANNELS and not _is_past_full_mixing(operation)):
        values += data
        return GateStructure(kind, labels, len(data))
    if kind is qml.PauliRot or kind is qml.MultiRZ:
        values += data
        word = operation.hyperparameters["pauli_word"] if kind is qml.PauliRot else "Z" * len(labels)
        return GateStructure(qml.PauliRot, labels, 1, pauli_word=word)
    if kind in EXCITATIONS:
        values += data
        strings = [each for name, each in operation.hyperparameters.items() if name in ("wires1", "wires2")]
        word = "".join("{}" + "Z" * (len(string) - 2) + "{}" for string in strings or [labels])
        if sum(map(len, strings)) > len(labels):
            raise InvalidValueError(f"{operation.name}: wires1 and wires2 must not share a wire")
        return GateStructure(kind, labels, 1, pauli_word=word)
    if kind is qml.ops.MidMeasure:
        outcome = add_outcome(operation, outcomes)
        postselect = None if operation.postselect is None else int(operation.postselect)
        return GateStructure(kind, labels, 0, measured=Measured(outcome, bool(operation.reset), postselect))
    if kind is qml.ops.Conditional:
        if type(operation.base) is qml.ops.MidMeasure:
            raise InvalidValueError("a measurement or a Projector cannot be applied under a condition")
        return split(operation.base, values, outcomes)._replace(cases=cases_of(operation.meas_val, outcomes))
    if kind in _WITHOUT_EFFECT:
        return GateStructure(qml.Identity, (), 0)
    if isinstance(operation, qml.ops.Controlled):
        if isinstance(operation.base, qml.operation.Channel):
            raise InvalidValueError(f"the channel {operation.base.name} cannot be controlled")
        base = split(operation.base, values, outcomes)
        controls = zip(operation.control_wires, map(int, operation.control_values), strict=True)
        return base._replace(controls=(*controls, *base.controls))
    if not is_applied_as_array(operation):
        raise InvalidValueError(f"the operation {operation.name} is not supported, and was not decomposed")
    name = "QubitUnitary" if kind is FixedUnitary else operation.name
    kind, array = _as_array(operation)
    if is_traced(array):
        values.append(traced_matrix(name, labels, array, is_broadcast=operation.batch_size is not None))
        return GateStructure(kind, labels, 1, array_name=name)
    if operation.batch_size is not None:
        raise InvalidValueError(f"{name}: a broadcast matrix must be expanded to one for each tape")
    values += [0.0] * len(data)
    return GateStructure(kind, labels, len(data), array=Constant(qml.math.unwrap(array)), array_name=name)


def _is_past_full_mixing(channel: Any) -> bool:
    """Above 3/4, PennyLane's depolarizing channel overshoots the mixed state, and needs Kraus operators."""
    if not isinstance(channel, qml.DepolarizingChannel):
        return False
    strength = channel.data[0]
    if isinstance(strength, Symbolic):
        return False
    return bool(qml.math.is_abstract(strength) or qml.math.any(strength > 0.75))


def _as_array(operation: Any) -> tuple[type, Any]:
    """The class that applies a plain array as the operation acts, and that array."""
    if isinstance(operation, qml.operation.Channel):
        return qml.QubitChannel, qml.math.stack(operation.kraus_matrices())
    if isinstance(operation, qml.DiagonalQubitUnitary):
        return qml.DiagonalQubitUnitary, operation.data[0]
    if operation.has_matrix:
        return qml.QubitUnitary, operation.matrix()
    return qml.QubitUnitary, operation.sparse_matrix().toarray()


def add(
    circuit: Circuit,
    gate: GateStructure,
    angles: Sequence[Any],
    wire_of: Mapping[Hashable, int],
    bits: dict[Hashable, Bit],
) -> None:
    """`bits` has the bit of each outcome so far, and a measurement adds its own."""
    if gate.measured is not None:
        _add_measurement(circuit, gate.measured, wire_of[gate.targets[0]], bits)
    elif gate.cases is None or gate.cases == ((),):
        _add_gate(circuit, gate, angles, wire_of)
    else:
        for case in gate.cases:
            with circuit.when([bits[outcome] for outcome, _ in case], [value for _, value in case]):
                _add_gate(circuit, gate, angles, wire_of)


def _add_measurement(circuit: Circuit, measured: Measured, wire: int, bits: dict[Hashable, Bit]) -> None:
    bit = bits[measured.outcome] = circuit.measure(wire, measured.postselect)
    if not measured.reset:
        if measured.postselect is None:
            circuit._make_nonterminal(bit)
    elif measured.postselect is None:
        circuit.reset(wire)
    elif measured.postselect:  # the level is known, so the state stays pure
        circuit.x(wire)


def _add_gate(
    circuit: Circuit, gate: GateStructure, angles: Sequence[Any], wire_of: Mapping[Hashable, int]
) -> None:
    wires = [wire_of[label] for label in gate.targets]
    controls = {wire_of[label]: level for label, level in gate.controls}
    if gate.kind in _ARRAY_KINDS:
        array = angles[0] if gate.array is None else gate.array.array
        try:
            if gate.kind is qml.QubitChannel:
                circuit.kraus(array, *wires)
            elif gate.kind is qml.DiagonalQubitUnitary:
                circuit.diagonal(array, *wires, controls=controls)
            else:
                circuit.unitary(array, *wires, controls=controls)
        except InvalidValueError as error:
            raise InvalidValueError(f"{gate.array_name} on wires {list(gate.targets)}: {error}") from None
    elif gate.kind is qml.PauliRot:
        word = PauliSum({tuple(zip(wires, gate.pauli_word, strict=True)): 1.0})
        circuit.pauli_rotation(angles[0], word, controls=controls)
    elif gate.kind in EXCITATIONS:
        for ends, share in EXCITATIONS[gate.kind].items():
            word = PauliSum({tuple(zip(wires, gate.pauli_word.format(*ends), strict=True)): share})
            circuit.pauli_rotation(angles[0], word, controls=controls)
    elif gate.kind in _CHANNELS:
        _CHANNELS[gate.kind](circuit, *angles, *wires)
    else:
        _GATES[gate.kind](circuit, *angles, *wires, controls=controls)
