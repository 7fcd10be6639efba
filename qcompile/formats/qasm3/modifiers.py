"""What `ctrl`, `negctrl`, `inv` and `pow` do to the steps of a gate."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import schur

from qcompile._support.errors import InvalidValueError
from qcompile.formats.gate_matrices import matrix_of
from qcompile.formats.limits import MAX_MATRIX_QUBITS
from qcompile.formats.qasm3.budget import Budget
from qcompile.frontend.circuits.recording import MAX_DEPTH
from qcompile.frontend.gates.statements import Repetition, Statement, instructions, inverted, mapped, moved
from qcompile.frontend.gates.table import GATES, Instruction
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.ir.expression import Expression
from qcompile.ir.operations import Constant, Controls

_ROTATIONS = {name for name, gate in GATES.items() if gate.angles == 1}
_BRANCH_CUT = -math.pi + 1e-10  # an eigenvalue of -1 has the phase +π, whichever way it was rounded


def controlled(steps: Sequence[Statement], controls: Controls) -> list[Statement]:
    """A global phase is a step too, so it becomes a relative one."""
    raised = [control for control in controls if control[1] == 1]
    match steps:
        # `U` and its phase stay one gate, which takes noise once.
        case [Instruction("u", angles, wires, ()), Instruction("gphase", phase, (), ())] if raised:
            others = tuple(sorted(set(controls) - {raised[-1]}))
            return [Instruction("cu", angles + phase, (raised[-1][0], *wires), others)]
    return mapped(steps, lambda each: [each._replace(controls=tuple(sorted(each.controls + controls)))])


def repeated(steps: list[Statement], times: int) -> list[Statement]:
    if times < 2 or any(len(counts) == MAX_DEPTH for _, counts in instructions(steps)):
        return steps * times
    return [Repetition(times, tuple(steps))] if steps else []


def power(steps: list[Statement], exponent: float, budget: Budget) -> list[Statement]:
    size = sum(math.prod(counts) for _, counts in instructions(steps))
    budget.spend(steps=size)
    if not steps:
        return steps
    if not exponent.is_integer():
        return _principal_power(steps, exponent, size, budget)
    if len(steps) == 1 and isinstance(only := steps[0], Instruction) and only.name in _ROTATIONS:
        return [only._replace(angles=(checked_apply("multiply", exponent, only.angles[0]),))]
    times = int(abs(exponent))
    budget.spend(gates=size * max(times - 1, 0))
    return repeated(inverted(steps) if exponent < 0 else steps, times)


def _principal_power(steps: list[Statement], exponent: float, size: int, budget: Budget) -> list[Statement]:
    """Scale the phases of the eigenvalues, taken in (-π, π]."""
    found = [instruction for instruction, _ in instructions(steps)]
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
    budget.spend(steps=(size + 4 ** len(wires) // 16) * 100)
    places = np.searchsorted(wires, range(max(wires, default=0) + 1)).tolist()
    diagonal, vectors = schur(matrix_of(moved(steps, places, {}, 0, 0), len(wires)), output="complex")
    phases = np.angle(diagonal.diagonal())
    phases[phases < _BRANCH_CUT] += math.tau
    if not wires:
        return [Instruction("gphase", (exponent * float(phases[0]),), ())]
    matrix = vectors * np.exp(1j * exponent * phases) @ vectors.conj().T
    return [Instruction("unitary", (), tuple(wires), (), Constant(matrix))]
