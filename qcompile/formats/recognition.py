"""Tell when a file's `gate` definition is one of our gates, so that it takes noise as that one gate.

The name says which gate it may be, and the body decides. Any other definition is expanded.
"""

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from qcompile._support.errors import QCompileError
from qcompile.formats.gate_matrices import diagonal_of, matrix_of
from qcompile.formats.limits import MAX_DIAGONAL_QUBITS, MAX_MATRIX_QUBITS
from qcompile.formats.standard_gates import STANDARD_GATES, TABLE_GATES, StandardGate
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import Statement, instructions, unrolled_size
from qcompile.frontend.gates.table import Instruction
from qcompile.frontend.observables.operators import I
from qcompile.ir.expression import Expression, Scalar, entry, postorder

Body: TypeAlias = Callable[[tuple[Scalar, ...]], list[Statement]]
"""A function that expands a definition at the given angles, on the wires 0, 1, ..."""


def _identity_rotation(level: int) -> Callable[..., object]:
    return lambda circuit, angle, wire: circuit.pauli_rotation(angle, I(wire), controls={wire: level})


# The gates that `save` defines, beside those of the gate table.
_EXPORTED = [
    StandardGate("shift", 0, 1, Circuit.shift),
    StandardGate("shift_twice", 0, 1, lambda circuit, wire: circuit.shift(wire, 2)),
    StandardGate("clock", 0, 1, Circuit.clock),
    StandardGate("fourier", 0, 1, Circuit.fourier),
    StandardGate("csum", 0, 2, Circuit.csum),
    StandardGate("identity_rotation_if_0", 1, 1, _identity_rotation(0)),
    StandardGate("identity_rotation_if_1", 1, 1, _identity_rotation(1)),
]
_NAMED = TABLE_GATES | {gate.name: gate for gate in _EXPORTED} | STANDARD_GATES
PAULI_ROTATION = re.compile(r"(?:pauli_)?r([xyz]+)")
_MATRIX_NAME = re.compile(r"(?:unitary|diagonal)_?\d*|matrix\d+")
"""The names that Qiskit and `save` give to matrices. Release 0.1.0 called both kinds `matrix`."""

_MAX_GATES = 20_000
"""A body's matrix comes from the slow interpreter. The largest matrix that `save` writes has about 6,000."""
_TOLERANCE = 1e-13
_PROBE = ""
"""The parameter that stands for a definition's angles. No file can declare this name."""
_ARITHMETIC = ("add", "multiply", "divide")


def recognized(name: str, angle_count: int, wire_count: int, body: Body) -> StandardGate | None:
    """The single gate that a definition amounts to, with the body's global phase, or None."""
    known = _NAMED.get(name)
    rotation = PAULI_ROTATION.fullmatch(name)
    try:
        if known and (known.angle_count, known.wire_count) == (angle_count, wire_count):
            return _as_named_gate(known, body)
        if rotation and (angle_count, wire_count) == (1, len(rotation[1])):
            return _as_pauli_rotation(name, rotation[1].upper(), body)
        if _MATRIX_NAME.fullmatch(name) and angle_count == 0:
            return _as_matrix(name, wire_count, body(()))
    except QCompileError:
        pass  # The body may fail only at the trial angles. If it fails at the file's too, expansion says so.
    return None


def pauli_rotation_instructions(word: str, angle: Scalar) -> list[Instruction]:
    """A Pauli rotation in standard gates: each letter is turned into Z, and their parity is rotated."""

    def change_of_basis(quarter_turn: float) -> list[Instruction]:
        return [
            Instruction("h", (), (wire,)) if letter == "X" else Instruction("rx", (quarter_turn,), (wire,))
            for wire, letter in enumerate(word)
            if letter != "Z"
        ]

    ladder = [Instruction("cx", (), pair) for pair in pairwise(range(len(word)))]
    rotation = Instruction("rz", (angle,), (len(word) - 1,))
    return [
        *change_of_basis(math.pi / 2),
        *ladder,
        rotation,
        *reversed(ladder),
        *change_of_basis(-math.pi / 2),
    ]


def _as_named_gate(known: StandardGate, body: Body) -> StandardGate | None:
    """Compare the matrices at a few random angles, which is enough if the body is analytic in its angles."""
    statements = body(tuple(entry(_PROBE, position) for position in range(known.angle_count)))
    if not (_is_short(statements) and _is_analytic(statements)):
        return None
    trial_count = 3 if known.angle_count else 1
    trials = np.random.default_rng(0).uniform(-10, 10, (trial_count, known.angle_count))
    phase = None
    for angles in trials.tolist():
        circuit = Circuit(known.wire_count)
        known.apply(circuit, *angles, *range(known.wire_count))
        expected = matrix_of(circuit._recording.statements, known.wire_count)
        found = matrix_of(body(tuple(angles)), known.wire_count)
        if phase is None:
            phase = float(np.angle(np.vdot(expected, found)))
        if np.abs(found - np.exp(1j * phase) * expected).max() > _TOLERANCE:
            return None
    if phase is None or abs(phase) < _TOLERANCE:
        return known

    def with_phase(circuit: Circuit, *arguments: Any) -> None:
        known.apply(circuit, *arguments)
        circuit.gphase(phase)

    return known._replace(apply=with_phase)


def _as_pauli_rotation(name: str, word: str, body: Body) -> StandardGate | None:
    """A word can be too long for a matrix, so the statements themselves are compared."""
    probe = entry(_PROBE, 0)
    if body((probe,)) != pauli_rotation_instructions(word, probe):
        return None

    def apply(circuit: Circuit, angle: Any, *wires: int) -> None:
        circuit._record("pauli_rotation", (circuit._angle(name, angle),), wires, None, word)

    return StandardGate(name, 1, len(word), apply)


def _as_matrix(name: str, wire_count: int, statements: Sequence[Statement]) -> StandardGate | None:
    """The matrix is taken from the body, so any body with constant angles is accepted."""
    found = [instruction for instruction, _ in instructions(statements)]
    is_symbolic = any(isinstance(angle, Expression) for each in found for angle in each.angles)
    if is_symbolic or not _is_short(statements):
        return None
    if name.startswith("diagonal"):
        if wire_count > MAX_DIAGONAL_QUBITS or any(each.name not in ("rz", "gphase") for each in found):
            return None
        entries = diagonal_of(statements, wire_count)
        return StandardGate(name, 0, wire_count, lambda circuit, *wires: circuit.diagonal(entries, *wires))
    if wire_count > MAX_MATRIX_QUBITS:
        return None
    matrix = matrix_of(statements, wire_count)
    return StandardGate(name, 0, wire_count, lambda circuit, *wires: circuit.unitary(matrix, *wires))


def _is_short(statements: Sequence[Statement]) -> bool:
    return unrolled_size(statements) <= _MAX_GATES


def _is_analytic(statements: Sequence[Statement]) -> bool:
    """Whether each angle is plain arithmetic on the definition's angles. Functions can have branches."""
    nodes = postorder(angle for instruction, _ in instructions(statements) for angle in instruction.angles)
    return all(
        node.payload[0] == _PROBE if node.operator == "entry" else node.operator in _ARITHMETIC
        for node in nodes
    )
