"""The Hartree-Fock state and the LUCJ ansatz."""

from collections.abc import Iterable

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.orbital_rotations import GivensStep, givens_gates, givens_order
from qcompile.frontend.gates.statements import inverted
from qcompile.frontend.gates.table import Instruction, Wires
from qcompile.ir.expression import Scalar
from qcompile.templates.arguments import Angles, adding, check_angles
from qcompile.templates.chemistry import Electrons, occupied_orbitals


def hartree_fock(circuit: Circuit, electrons: Electrons, *, wires: Iterable[int] | None = None) -> Circuit:
    """X gates that fill the first orbitals with (up, down) electrons."""
    with adding("hartree_fock", circuit, wires) as qubits:
        for orbital in occupied_orbitals("hartree_fock", electrons, len(qubits)):
            circuit.x(qubits[orbital])
    return circuit


def lucj(circuit: Circuit, weights: Angles, *, wires: Iterable[int] | None = None) -> Circuit:
    """The local unitary cluster Jastrow ansatz: U exp(iJ) U† for each row of `weights`.

    For n spatial orbitals, a row has n² + n - 1 angles: (θ, φ) for each of U's n(n - 1)/2 Givens rotations,
    then J for the n - 1 pairs of neighbouring orbitals of one spin, then J for the two spins of each orbital.
    """
    with adding("lucj", circuit, wires) as qubits:
        if len(qubits) % 2:
            raise InvalidValueError(
                f"lucj: needs two wires for each spatial orbital, got {len(qubits)} wires"
            )
        orbitals = len(qubits) // 2
        rows = check_angles("lucj", "weights", weights, "layers", "angles", angles=orbitals**2 + orbitals - 1)
        for row in rows:
            angles = [circuit._angle("lucj", angle) for angle in row]
            split = orbitals * (orbitals - 1)
            rotation = _rotation(angles[:split], qubits)
            circuit._recording.extend(
                "lucj", [*inverted(rotation), *_jastrow(angles[split:], qubits), *rotation]
            )
    return circuit


def _rotation(angles: list[Scalar], qubits: Wires) -> list[Instruction]:
    """These steps make any orbital rotation, but for phases on its right, which would commute with J."""
    places = [orbital for _, orbital in reversed(givens_order(len(qubits) // 2))]
    steps = map(GivensStep, places, angles[::2], angles[1::2])
    return [gate for step in steps for gate in givens_gates(step, qubits)]


def _jastrow(angles: list[Scalar], qubits: Wires) -> list[Instruction]:
    up, down = qubits[::2], qubits[1::2]
    same_spin, opposite_spins = angles[: len(up) - 1], angles[len(up) - 1 :]
    gates = [
        Instruction("cp", (angle,), spin[orbital : orbital + 2])
        for orbital, angle in enumerate(same_spin)
        for spin in (up, down)
    ]
    return gates + [Instruction("cp", (angle,), (up[p], down[p])) for p, angle in enumerate(opposite_spins)]
