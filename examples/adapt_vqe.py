"""Take lithium hydride from an FCIDUMP file to chemical accuracy with ADAPT-VQE.

`lih.fcidump` is LiH at 1.6 Å in the STO-3G basis, with lithium's 1s orbital frozen. PySCF 2.15.1 made it,
and gave the exact energy:

    molecule = gto.M(atom="Li 0 0 0; H 0 0 1.6", basis="sto-3g", symmetry=True)
    space = mcscf.CASCI(scf.RHF(molecule).run(conv_tol=1e-12), 5, 2).run()
    one_body, constant = space.get_h1eff()
    two_body = ao2mo.restore(8, space.get_h2eff(), 5)
    tools.fcidump.from_integrals("lih.fcidump", one_body, two_body, 5, 2, nuc=constant, tol=1e-12)
"""

import sys
import time
from pathlib import Path

import qcompile as qx

FCI_ENERGY = -7.8820965999
CHEMICAL_ACCURACY = 1.6e-3  # hartree

hamiltonian = qx.chemistry.load_fcidump(Path(__file__).with_name("lih.fcidump"))
print(hamiltonian)

# Each round adds the excitation along which the energy falls fastest, and then trains all the angles again.
start = time.perf_counter()
result = qx.chemistry.adapt_vqe(hamiltonian, tolerance=0.03)
seconds = time.perf_counter() - start

print("\nadded           energy (Ha)  above FCI (mHa)")
for added, energy in zip(["Hartree-Fock", *result.excitations], result.energies, strict=True):
    print(f"{added!s:14} {energy:12.8f} {1000 * (energy - FCI_ENERGY):16.3f}")
pool = qx.templates.excitations(hamiltonian.electrons, 2 * hamiltonian.orbitals)
print(f"\n{len(result.excitations)} of UCCSD's {len(pool)} excitations, found in {seconds:.1f} s")

# The result is an ordinary circuit, so anything else can be measured in its state.
electrons = [1 - (qx.Z(2 * p) + qx.Z(2 * p + 1)) / 2 for p in range(hamiltonian.orbitals)]
occupations = qx.compile(result.circuit, qx.expval(electrons))(result.params)
print("electrons in each orbital:", *(f"{count:.4f}" for count in occupations))

if not abs(result.energy - FCI_ENERGY) < CHEMICAL_ACCURACY:
    sys.exit(f"ADAPT-VQE missed the exact energy by {result.energy - FCI_ENERGY:.1e} Ha.")
