"""PennyLane's operations, each split into a hashable form and the numbers that may change between calls."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.operators import X, Y, Z
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.ir.operations import Constant
from qcompile.pennylane.trained import FixedUnitary

PAULIS = {"X": X, "Y": Y, "Z": Z}
WIDEST_MATRIX = 10
"""An operation that has no decomposition is taken by its matrix, on up to so many wires."""


def _in_turn(*names: str) -> Callable[..., None]:
    """One rotation for each angle, on one wire."""

    def add(circuit: Circuit, *arguments: Any, controls: Any) -> None:
        *angles, wire = arguments
        for name, angle in zip(names, angles, strict=True):
            getattr(circuit, name)(angle, wire, controls=controls)

    return add


def _phase_at(first: int, second: int) -> Callable[..., Any]:
    return lambda c, x, a, b, controls: c.gphase(x, controls=controls | {a: first, b: second})


def _fermionic_swap(circuit: Circuit, angle: Any, a: int, b: int, *, controls: Any) -> None:
    circuit.xx_plus_yy(angle, 0.0, a, b, controls=controls)
    circuit.p(angle / 2, a, controls=controls).p(angle / 2, b, controls=controls)


# Each takes a circuit, PennyLane's parameters and wires, and `controls`. Other gates are decomposed to these.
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
    qml.Rot: _in_turn("rz", "ry", "rz"),
    qml.CNOT: Circuit.cx,
    qml.CY: Circuit.cy,
    qml.CZ: Circuit.cz,
    qml.CRX: Circuit.crx,
    qml.CRY: Circuit.cry,
    qml.CRZ: Circuit.crz,
    qml.ControlledPhaseShift: Circuit.cp,
    qml.CPhaseShift00: _phase_at(0, 0),
    qml.CPhaseShift01: _phase_at(0, 1),
    qml.CPhaseShift10: _phase_at(1, 0),
    qml.SWAP: Circuit.swap,
    qml.ISWAP: Circuit.iswap,
    qml.IsingXX: Circuit.rxx,
    qml.IsingYY: Circuit.ryy,
    qml.IsingZZ: Circuit.rzz,
    qml.IsingXY: lambda c, x, a, b, controls: c.xx_plus_yy(-x, 0.0, a, b, controls=controls),
    qml.FermionicSWAP: _fermionic_swap,
    qml.SingleExcitation: Circuit.single_excitation,
    qml.DoubleExcitation: Circuit.double_excitation,
    qml.Identity: lambda c, *wires, controls: None,
    qml.GlobalPhase: lambda c, x, *wires, controls: c.gphase(-x, controls=controls),
}
_CHANNELS: dict[type, Callable[..., Any]] = {
    qml.BitFlip: Circuit.bit_flip,
    qml.PhaseFlip: Circuit.phase_flip,
    qml.AmplitudeDamping: Circuit.amplitude_damp,
    qml.PhaseDamping: Circuit.phase_damp,
    qml.DepolarizingChannel: lambda c, p, wire: c.depolarize(4 / 3 * p, wire),
}
_WITHOUT_EFFECT = (qml.Barrier, qml.WireCut, qml.Snapshot)
_MATRICES = (qml.QubitUnitary, qml.DiagonalQubitUnitary, FixedUnitary)


class Form(NamedTuple):
    """An operation without its angles."""

    kind: type | str
    wires: tuple[Hashable, ...]
    slots: int
    """How many of the tape's parameters it has."""
    constant: Constant | str | None = None
    controls: tuple[tuple[Hashable, int], ...] = ()

    @property
    def labels(self) -> tuple[Hashable, ...]:
        return (*(label for label, _ in self.controls), *self.wires)


def has_angles(operation: Any) -> bool:
    """Whether all of its parameters become angles or strengths, which can be rebound and differentiated."""
    kind = type(operation)
    if kind in _GATES or kind in _CHANNELS or kind in (qml.PauliRot, qml.MultiRZ, *_WITHOUT_EFFECT):
        return True
    return isinstance(operation, qml.ops.Controlled) and has_angles(operation.base)


def has_constant(operation: Any) -> bool:
    """Whether it is best taken by its matrix, or by its Kraus operators."""
    if isinstance(operation, qml.ops.Controlled):
        return has_constant(operation.base)
    if isinstance(operation, qml.operation.Channel) or type(operation) in _MATRICES:
        return True
    return bool(
        not operation.has_decomposition
        and len(operation.wires) <= WIDEST_MATRIX
        and (operation.has_matrix or operation.has_sparse_matrix)
    )


def is_channel(form: Form) -> bool:
    return form.kind in _CHANNELS or (isinstance(form.constant, Constant) and form.constant.array.ndim == 3)


def split(operation: Any, values: list[Any]) -> Form:
    """The operation's form. One value is added for each of its parameters: 0 for those of a constant."""
    kind, wires, data = type(operation), operation.wires.labels, operation.data
    if kind in _GATES or kind is qml.MultiRZ or (kind in _CHANNELS and not _is_too_strong(operation)):
        values += data
        return Form(kind, wires, len(data))
    if kind is qml.PauliRot:
        values += data
        return Form(kind, wires, 1, operation.hyperparameters["pauli_word"])
    if kind in _WITHOUT_EFFECT:
        return Form(qml.Identity, (), 0)
    if isinstance(operation, qml.ops.Controlled):
        if isinstance(operation.base, qml.operation.Channel):
            raise InvalidValueError(
                f"the channel {operation.base.name} cannot be controlled, or depend on a measurement"
            )
        base = split(operation.base, values)
        controls = zip(operation.control_wires, map(int, operation.control_values), strict=True)
        return base._replace(controls=(*controls, *base.controls))
    if not has_constant(operation):
        raise InvalidValueError(f"the operation {operation.name} is not supported, and was not decomposed")
    values += [0.0] * len(data)
    name = "QubitUnitary" if kind is FixedUnitary else operation.name
    return Form(name, wires, len(data), Constant(_array_of(operation)))


def _is_too_strong(channel: Any) -> bool:
    """Past 3/4, PennyLane's depolarizing channel overshoots the mixed state, which qcompile's cannot."""
    return isinstance(channel, qml.DepolarizingChannel) and (
        isinstance(channel.data[0], float | int | np.ndarray) and bool(np.any(channel.data[0] > 0.75))
    )


def _array_of(operation: Any) -> Any:
    if operation.batch_size is not None:
        raise InvalidValueError(f"{operation.name}: a broadcast matrix must be expanded to one for each tape")
    if isinstance(operation, qml.operation.Channel):
        return qml.math.unwrap(operation.kraus_matrices())
    if isinstance(operation, qml.DiagonalQubitUnitary):
        return qml.math.unwrap(operation.data[0])
    return (
        qml.math.unwrap(operation.matrix()) if operation.has_matrix else operation.sparse_matrix().toarray()
    )


def add(circuit: Circuit, form: Form, angles: Sequence[Any], wire_of: Mapping[Hashable, int]) -> None:
    kind, constant = form.kind, form.constant
    wires = [wire_of[label] for label in form.wires]
    controls = {wire_of[label]: level for label, level in form.controls}
    if isinstance(constant, Constant):
        try:
            if is_channel(form):
                circuit.kraus(constant.array, *wires)
            else:
                method = circuit.unitary if constant.array.ndim == 2 else circuit.diagonal
                method(constant.array, *wires, controls=controls)
        except InvalidValueError as error:
            raise InvalidValueError(f"{kind} on wires {list(form.wires)}: {error}") from None
    elif kind in _GATES:
        _GATES[kind](circuit, *angles, *wires, controls=controls)
    elif kind in _CHANNELS:
        _CHANNELS[kind](circuit, *angles, *wires)
    else:
        word = PauliSum() + 1.0
        for letter, wire in zip(constant or "Z" * len(wires), wires, strict=True):
            if letter != "I":
                word @= PAULIS[letter](wire)
        circuit.pauli_rotation(angles[0], word, controls=controls)
