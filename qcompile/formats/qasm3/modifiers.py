"""What `ctrl`, `negctrl`, `inv` and `pow` do to the statements of a gate."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import schur

from qcompile._support.errors import InvalidValueError
from qcompile.formats.gate_matrices import matrix_of
from qcompile.formats.limits import MAX_MATRIX_QUBITS
from qcompile.formats.qasm3.budget import Budget
from qcompile.frontend.circuits.recording import MAX_DEPTH
from qcompile.frontend.gates.statements import (
    Repetition,
    Statement,
    instructions,
    inverted,
    mapped,
    moved,
    unrolled_size,
)
from qcompile.frontend.gates.table import GATES, Instruction
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.ir.expression import Expression
from qcompile.ir.operations import Constant, Controls

_ROTATIONS = {name for name, gate in GATES.items() if gate.angles == 1}
_BRANCH_CUT = -math.pi + 1e-10
"""An eigenvalue of -1 has the phase +π, whichever way it was rounded."""


def controlled(statements: Sequence[Statement], controls: Controls) -> list[Statement]:
    """A global phase is an instruction too, so under a control it becomes a relative phase."""
    on_one = [control for control in controls if control[1] == 1]
    match statements:
        # `U` and its phase stay one gate, which takes noise once.
        case [Instruction("u", angles, wires, ()), Instruction("gphase", phase, (), ())] if on_one:
            others = tuple(sorted(set(controls) - {on_one[-1]}))
            return [Instruction("cu", angles + phase, (on_one[-1][0], *wires), others)]
    return mapped(statements, lambda each: [each._replace(controls=tuple(sorted(each.controls + controls)))])


def repeated(statements: list[Statement], times: int) -> list[Statement]:
    """A loop of the statements, or copies of them if loops cannot nest any deeper."""
    if times < 2 or any(len(counts) == MAX_DEPTH for _, counts in instructions(statements)):
        return statements * times
    return [Repetition(times, tuple(statements))] if statements else []


def power(statements: list[Statement], exponent: float, budget: Budget) -> list[Statement]:
    size = unrolled_size(statements)
    budget.count_steps(size)
    if not statements:
        return statements
    if not exponent.is_integer():
        return _principal_power(statements, exponent, size, budget)
    first = statements[0]
    if len(statements) == 1 and isinstance(first, Instruction) and first.name in _ROTATIONS:
        return [first._replace(angles=(checked_apply("multiply", exponent, first.angles[0]),))]
    times = int(abs(exponent))
    budget.count_repeated_gates(size * max(times - 1, 0))
    return repeated(inverted(statements) if exponent < 0 else statements, times)


def _principal_power(
    statements: list[Statement], exponent: float, size: int, budget: Budget
) -> list[Statement]:
    """Scale the phases of the eigenvalues, taken in (-π, π]."""
    found = [instruction for instruction, _ in instructions(statements)]
    if any(isinstance(angle, Expression) for each in found for angle in each.angles):
        raise InvalidValueError(
            f"pow({exponent:g}) needs a gate with constant angles; scale the angle of a rotation instead"
        )
    wires = sorted({wire for each in found for wire in (*each.wires, *dict(each.controls))})
    if len(wires) > MAX_MATRIX_QUBITS:
        raise InvalidValueError(
            f"pow({exponent:g}) needs the matrix of a gate on {len(wires)} qubits; "
            f"the limit is {MAX_MATRIX_QUBITS}"
        )
    # The interpreter takes about 100 steps for a gate, and the decomposition one for 4 entries.
    budget.count_steps(100 * size + 4 ** len(wires) // 4)
    # The matrix is taken with the gate's wires renumbered from 0.
    places = np.searchsorted(wires, range(max(wires, default=0) + 1)).tolist()
    diagonal, vectors = schur(matrix_of(moved(statements, places, {}, 0, 0), len(wires)), output="complex")
    phases = np.angle(diagonal.diagonal())
    phases[phases < _BRANCH_CUT] += math.tau
    if not wires:
        return [Instruction("gphase", (exponent * float(phases[0]),), ())]
    matrix = vectors * np.exp(1j * exponent * phases) @ vectors.conj().T
    return [Instruction("unitary", (), tuple(wires), (), Constant(matrix))]
