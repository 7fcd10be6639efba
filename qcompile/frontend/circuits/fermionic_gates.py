"""The methods of `Circuit` for fermions. Under the Jordan-Wigner mapping, each wire is a spin orbital."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import check_sequence, check_unitary
from qcompile.frontend.circuits.base import CircuitBase, ControlWires
from qcompile.frontend.gates.excitations import MAX_RANK, excitation_gates
from qcompile.frontend.gates.orbital_rotations import constant_rotation_gates, symbolic_rotation_gates
from qcompile.frontend.gates.statements import controlled
from qcompile.frontend.gates.table import Instruction, Wires
from qcompile.frontend.symbolic.arrays import Angle, AnyArray, as_symbolic, complex_entries, constant_value


class FermionicGates(CircuitBase):
    def fermionic_excitation(
        self,
        angle: Angle,
        occupied: int | Iterable[int],
        empty: int | Iterable[int],
        *,
        controls: ControlWires = None,
    ) -> Self:
        """exp(angle·(T - T†)), where T moves electrons from the wires `occupied` to the wires `empty`.

        For (i, j, …) and (a, b, …), T is a†(a) a†(b) … a(j) a(i).
        """
        name = "fermionic_excitation"
        sources, targets = _listed(name, "occupied", occupied), _listed(name, "empty", empty)
        if len(sources) != len(targets) or not 1 <= len(sources) <= MAX_RANK:
            raise InvalidValueError(
                f"{name}: occupied and empty must have the same number of wires, from 1 to {MAX_RANK}; "
                f"got {len(sources)} and {len(targets)}"
            )
        rank, wires = len(sources), self._wires(name, sources + targets)
        gates = excitation_gates(self._angle(name, angle), wires[:rank], wires[rank:], range(self.num_wires))
        self._check_qubits(name, gates[0].wires)  # every word has the same wires, its string of Zs included
        return self._record_gates(name, gates, gates[0].wires, controls)

    def orbital_rotation(
        self, matrix: AnyArray, *, wires: Iterable[int] | None = None, controls: ControlWires = None
    ) -> Self:
        """Takes a†(p) to Σ matrix[q, p] a†(q) for both spins. The matrix is unitary, and may be symbolic.

        `wires`, by default all, lists the up and then the down wire of each orbital in turn.
        """
        name = "orbital_rotation"
        qubits = self._wires(
            name, range(self.num_wires) if wires is None else check_sequence(name, "wires", wires)
        )
        self._check_qubits(name, qubits)
        array = as_symbolic(matrix, name)
        if array.ndim != 2 or array.shape[0] != array.shape[1] or not array.size:
            raise InvalidValueError(
                f"{name}: the matrix must have the shape (orbitals, orbitals), got {array.shape}"
            )
        if len(qubits) != 2 * len(array):
            raise InvalidValueError(
                f"{name}: a matrix of {len(array)} spatial orbitals acts on {2 * len(array)} wires, and is "
                f"put on {len(qubits)}; pass wires=[...] with two for each orbital"
            )
        self._recording.check_scope(name, array._scope)
        constant = constant_value(array)
        if constant is not None:
            gates = constant_rotation_gates(check_unitary(name, constant, len(array)), qubits)
            return self._record_gates(name, gates, qubits, controls)
        self._record_gates(name, symbolic_rotation_gates(array, qubits), qubits, controls)
        parts = tuple(part for pair in complex_entries(array) for part in pair)
        self._recording.require_unitary([Instruction(name, parts, qubits)])
        return self

    def _record_gates(
        self, name: str, gates: Sequence[Instruction], wires: Wires, controls: ControlWires
    ) -> Self:
        levels = self._controls(name, controls, wires)
        self._recording.extend(name, controlled(gates, levels) if levels else gates)
        return self


def _listed(user: str, role: str, wires: object) -> list[object]:
    return [wires] if isinstance(wires, int | np.integer) else check_sequence(user, role, wires)
