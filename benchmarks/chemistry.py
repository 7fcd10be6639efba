"""Molecules in their sector, on one thread: UCCSD gradients, and LUCJ beside ffsim.

Run `python -m benchmarks.chemistry`. It needs ffsim. The exit status is 1 if a mark is missed.
"""

import argparse
import resource
import sys
import time
from functools import partial

import ffsim
import numpy as np
from pyscf import gto, scf
from qiskit import QuantumCircuit
from threadpoolctl import threadpool_limits

import qcompile as qx
from benchmarks.derivatives import best_times
from benchmarks.marks import verdict
from qcompile import chemistry, templates

MOLECULES = {
    **{f"H{atoms}": "; ".join(f"H 0 0 {z}" for z in range(atoms)) for atoms in (6, 8, 10, 16)},
    "H2O": "O 0 0 0; H 0 0.7575 0.5865; H 0 -0.7575 0.5865",
    "C2H2": "C 0 0 0.6015; C 0 0 -0.6015; H 0 0 1.6645; H 0 0 -1.6645",
}
MOST_DENSE_ORBITALS = 10
LEAST_SPEEDUP, MOST_BYTES = 3, 2 << 30


def molecule(name: str, charge: int = 0) -> chemistry.MolecularHamiltonian:
    """In the STO-3G basis."""
    symmetry = "C2v" if name == "H2O" else "D2h"
    return chemistry.from_pyscf(
        scf.RHF(gto.M(atom=MOLECULES[name], charge=charge, symmetry=symmetry, verbose=0)).run()
    )


def uccsd(name: str) -> bool:
    hamiltonian = molecule(name)
    circuit = qx.Circuit(2 * hamiltonian.orbitals)
    count = len(templates.excitations(hamiltonian.electrons, circuit.num_wires))
    templates.uccsd(circuit, circuit.parameter("theta", count), hamiltonian.electrons)
    methods = [None, "statevector"] if hamiltonian.orbitals <= MOST_DENSE_ORBITALS else [None]
    programs = [
        qx.compile(circuit, qx.expval(hamiltonian), method=each, threads=1, tier="fused") for each in methods
    ]
    angles = np.random.default_rng(0).normal(0, 0.1, count)
    sector, *dense = best_times(*(partial(each.value_and_grad, angles) for each in programs))
    beside = "".join(f", and {each * 1e3:.3g} ms as a state vector" for each in dense)
    print(f"UCCSD gradient of {name}, {circuit.num_wires} qubits: {sector * 1e3:.3g} ms{beside}")
    return verdict(programs[0].stats.method == "sector", "the sector is chosen")


def lucj_state(orbitals: int = 13, electrons: tuple[int, int] = (4, 3), repetitions: int = 2) -> bool:
    neighbours, sites = [(p, p + 1) for p in range(orbitals - 1)], [(p, p) for p in range(orbitals)]
    operator = ffsim.random.random_ucj_op_spin_balanced(
        orbitals,
        n_reps=repetitions,
        interaction_pairs=(neighbours, sites),
        with_final_orbital_rotation=True,
        seed=0,
    )
    source = QuantumCircuit(2 * orbitals)
    source.append(ffsim.qiskit.PrepareHartreeFockJW(orbitals, electrons), source.qubits)
    source.append(ffsim.qiskit.UCJOpSpinBalancedJW(operator), source.qubits)
    circuit, start = qx.from_qiskit(source), ffsim.hartree_fock_state(orbitals, electrons)
    peer = partial(ffsim.apply_unitary, start, operator, norb=orbitals, nelec=electrons)
    state, shots = (qx.compile(circuit, each, threads=1) for each in (qx.state(), qx.samples(1000)))
    assert np.allclose(np.sort(np.abs(state()))[-len(start) :], np.sort(np.abs(peer())))
    whole, drawn, theirs = best_times(state, shots, peer)
    print(
        f"LUCJ of {2 * orbitals} qubits: {whole * 1e3:.3g} ms for all 2ⁿ amplitudes, {drawn * 1e3:.3g} ms "
        f"for 1,000 shots, and {theirs * 1e3:.3g} ms for ffsim's amplitudes of the sector"
    )
    return verdict(theirs >= LEAST_SPEEDUP * drawn, f"the shots come {theirs / drawn:.2f} times as fast")


def lucj_gradient() -> bool:
    """It has to run first, since the peak of memory is that of the process."""
    hamiltonian = molecule("H16", charge=8)
    circuit, orbitals = qx.Circuit(2 * hamiltonian.orbitals), hamiltonian.orbitals
    shape = 2, orbitals**2 + orbitals - 1
    chemistry.lucj(chemistry.hartree_fock(circuit, hamiltonian.electrons), circuit.parameter("theta", shape))
    program, angles = (
        qx.compile(circuit, qx.expval(hamiltonian), threads=1),
        np.random.default_rng(0).normal(size=shape),
    )
    program.value_and_grad(angles)
    start = time.perf_counter()
    program.value_and_grad(angles)
    print(f"LUCJ gradient of 32 qubits and 4 + 4 electrons: {time.perf_counter() - start:.3g} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return verdict(peak <= MOST_BYTES, f"the process has taken {peak >> 20} MiB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--molecules", nargs="*", choices=MOLECULES, default=["H6", "H2O", "H8", "H10", "C2H2"]
    )
    names = parser.parse_args().molecules
    with threadpool_limits(1):
        verdicts = [lucj_gradient(), lucj_state(), *map(uccsd, names)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
