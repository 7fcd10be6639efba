"""Find the ground state of the hydrogen molecule with a variational quantum eigensolver."""

import sys
import time

import numpy as np

import qcompile as qx

# H2 in the STO-3G basis under the Jordan-Wigner mapping: a qubit for each spin orbital, energies in hartree.
# The coefficients are from the Tangelo project (SandboxAQ, Apache-2.0), github.com/sandbox-quantum/Tangelo,
# file tangelo/linq/tests/data/mol_H2_qubitham.data.
TERMS = [
    ("IIII", -0.09883484730799699),
    ("ZIII", 0.17120123806595913),
    ("IZII", 0.17120123806595913),
    ("IIZI", -0.22279639651093153),
    ("IIIZ", -0.22279639651093153),
    ("ZZII", 0.16862327595071594),
    ("ZIZI", 0.12054612740556855),
    ("ZIIZ", 0.16586801132367487),
    ("IZZI", 0.16586801132367487),
    ("IZIZ", 0.12054612740556855),
    ("IIZZ", 0.1743494875700707),
    ("XXYY", -0.04532188391810631),
    ("XYYX", 0.04532188391810631),
    ("YXXY", 0.04532188391810631),
    ("YYXX", -0.04532188391810631),
]
hamiltonian = qx.PauliSum.from_labels(TERMS, label_order="wire0_first")

# Start from the Hartree-Fock state |1100>, and mix in the state with both electrons excited, |0011>.
circuit = qx.Circuit(4)
theta = circuit.parameter("theta")
circuit.x(0).x(1)
circuit.double_excitation(theta, 0, 1, 2, 3)

# Compile once. The angle stays symbolic, so the first call makes the machine code for every later one.
start = time.perf_counter()
program = qx.compile(circuit, qx.expval(hamiltonian))
program.value_and_grad(0.0)
compile_seconds = time.perf_counter() - start

# Plain gradient descent. Each call runs the circuit forward for the energy and backward for the gradient.
angle = 0.0
rate = 0.8
history = []
start = time.perf_counter()
for _ in range(21):
    energy, gradient = program.value_and_grad(angle)
    history.append((angle, energy, gradient))
    angle -= rate * gradient
step_seconds = (time.perf_counter() - start) / len(history)

print("step      theta   energy (Ha)    gradient")
for step in (0, 1, 2, 5, 10, 20):
    print("{:4} {:10.6f} {:13.9f} {:11.2e}".format(step, *history[step]))

exact = np.linalg.eigvalsh(hamiltonian.matrix())[0]
print(f"\nVQE energy             {energy:.10f} Ha")
print(f"exact diagonalisation  {exact:.10f} Ha")

# A sweep is one pass over the state. Without fusion every operation makes its own.
print("\nfusion  gates  operations  sweeps")
for fusion in (False, True):
    stats = qx.compile(circuit, qx.expval(hamiltonian), fusion=fusion).stats
    print(f"{'on' if fusion else 'off':6} {stats.gates:6} {stats.operations:11} {stats.sweeps:7}")

print("\nThe optimized program:\n")
print(program.ir("optimized"))

print(f"compile and first call  {compile_seconds:.2f} s (the machine code is cached for later runs)")
print(f"energy and gradient     {step_seconds * 1e6:.0f} microseconds a step")

if not abs(energy - exact) < 1e-10:
    sys.exit(f"The VQE missed the exact energy by {energy - exact:.1e} Ha.")
