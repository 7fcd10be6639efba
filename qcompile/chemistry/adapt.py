"""ADAPT-VQE, which grows an ansatz by the excitation with the steepest slope."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_count, check_real, check_sequence, check_wires, show
from qcompile.chemistry.ansatze import hartree_fock
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import expval
from qcompile.frontend.gates.excitations import MAX_RANK
from qcompile.frontend.observables.molecular import MolecularHamiltonian, check_electrons
from qcompile.frontend.observables.pauli_sum import PauliSum
from qcompile.programs.compilation import compile
from qcompile.programs.program import Program
from qcompile.templates.chemistry import excitations

Excitation: TypeAlias = tuple[int, ...]
"""Its occupied wires and then its empty wires, as `templates.excitations` lists them."""

_USER = "adapt_vqe"
_SLOPE_LEFT = 0.01
"""The optimizer may leave the chosen excitations with this share of the tolerance as their slope."""


@dataclass(frozen=True, eq=False)
class AdaptResult:
    """What `adapt_vqe` found. `circuit` has one parameter, "theta", for which `params` are the values."""

    energy: float
    circuit: Circuit = field(repr=False)
    params: NDArray[np.float64] = field(repr=False)
    excitations: list[Excitation] = field(repr=False)
    energies: list[float] = field(repr=False)
    """The Hartree-Fock energy, and then the energy after each excitation was added."""
    gradient_norm: float
    """The 2-norm of the pool's gradient in the final state."""
    converged: bool


def adapt_vqe(
    hamiltonian: PauliSum,
    *,
    electrons: tuple[int, int] | None = None,
    pool: Iterable[Sequence[int]] | None = None,
    tolerance: float = 1e-3,
    max_excitations: int = 100,
    **options: Any,
) -> AdaptResult:
    """Grow an ansatz from the Hartree-Fock state until the norm of the pool's gradient is within `tolerance`.

    `electrons` is by default the Hamiltonian's own, and `pool` is `templates.excitations`. Any other
    options, such as `dtype`, go to `compile`.
    """
    from scipy.optimize import minimize

    wires, electrons = _check_system(hamiltonian, electrons)
    candidates = excitations(electrons, wires) if pool is None else _check_pool(pool, wires)
    tolerance = check_real(_USER, "tolerance", tolerance)
    if tolerance <= 0:
        raise InvalidValueError(f"{_USER}: tolerance must be above 0, got {tolerance}")
    max_excitations = check_count(_USER, "max_excitations", max_excitations, 0)

    def compiled(listed: list[Excitation]) -> Program:
        return compile(_ansatz(wires, electrons, listed), expval(hamiltonian), **options)

    chosen: list[Excitation] = []
    params = np.zeros(0)
    energies = []
    while True:
        # At an angle of 0 an excitation changes nothing, so one gradient holds the slope of each candidate.
        energy, gradient = compiled(chosen + candidates).value_and_grad(np.pad(params, (0, len(candidates))))
        energies.append(float(energy))
        slopes = gradient[len(chosen) :]
        norm = float(np.linalg.norm(slopes))
        if norm <= tolerance or len(chosen) == max_excitations:
            break
        steepest = candidates[np.abs(slopes).argmax()]
        found = minimize(
            compiled([*chosen, steepest]).value_and_grad,
            np.append(params, 0.0),
            jac=True,
            method="BFGS",
            options={"gtol": _SLOPE_LEFT * tolerance, "norm": 2},
        )
        if found.x[-1] == 0:  # rounding hides whatever is left to gain
            break
        chosen, params = [*chosen, steepest], found.x
    circuit = _ansatz(wires, electrons, chosen)
    return AdaptResult(energies[-1], circuit, params, chosen, energies, norm, norm <= tolerance)


def _ansatz(wires: int, electrons: tuple[int, int], listed: list[Excitation]) -> Circuit:
    circuit = hartree_fock(Circuit(wires), electrons)
    for angle, excitation in zip(circuit.parameter("theta", len(listed)), listed, strict=True):
        rank = len(excitation) // 2
        circuit.fermionic_excitation(angle, excitation[:rank], excitation[rank:])
    return circuit


def _check_system(hamiltonian: object, electrons: object) -> tuple[int, tuple[int, int]]:
    """Return the number of wires, and the electrons."""
    if not isinstance(hamiltonian, PauliSum):
        raise InvalidTypeError(
            f"{_USER}: expected a Hamiltonian, such as load_fcidump returns, got {show(hamiltonian)}"
        )
    if electrons is None:
        if not isinstance(hamiltonian, MolecularHamiltonian):
            raise InvalidTypeError(
                f"{_USER}: a plain PauliSum has no electrons, so pass electrons=(up, down)"
            )
        electrons = hamiltonian.electrons
    orbitals = max((hamiltonian._wires.bit_length() + 1) // 2, 1)
    return 2 * orbitals, check_electrons(_USER, electrons, orbitals)


def _check_pool(pool: object, wires: int) -> list[Excitation]:
    listed = [
        check_wires(f"{_USER}: the pool", check_sequence(_USER, "each excitation of the pool", each), wires)
        for each in check_sequence(_USER, "pool", pool)
    ]
    for excitation in listed:
        if len(excitation) not in range(2, 2 * MAX_RANK + 1, 2):
            raise InvalidValueError(
                f"{_USER}: an excitation must list 1 to {MAX_RANK} occupied wires and then as many empty "
                f"ones, got {show(excitation)}"
            )
    return listed
