"""The sector against PySCF, ffsim and closed forms, and when it is chosen or refused."""

import math
import pickle
from itertools import pairwise
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import qcompile as qx
from qcompile import chemistry, ir, templates
from tests.helpers.oracle import assert_close

UCCSD_ENERGIES = {"h6": -1.9970206440, "h8": -1.4866220073, "n2": -105.0843373122, "h10": -0.8516327462}


def uccsd(electrons, wires):
    circuit, count = qx.Circuit(wires), len(templates.excitations(electrons, wires))
    templates.uccsd(circuit, circuit.parameter("theta", count), electrons)
    return circuit, np.random.default_rng(0).normal(0, 0.1, count)


def sector_of(program):
    return [(ir.wires_of(mask), ones) for mask, ones in program.module("optimized").sector]


@pytest.mark.parametrize(
    "name", ["h6", *(pytest.param(name, marks=pytest.mark.slow) for name in ("h8", "n2", "h10"))]
)
def test_the_energy_of_uccsd_by_default(corpus, name):
    molecule = chemistry.load_fcidump(corpus / "fcidump" / f"{name}.fcidump")
    circuit, angles = uccsd(molecule.electrons, 2 * molecule.orbitals)
    program = qx.compile(circuit, qx.expval(molecule))
    assert program.value_and_grad(angles)[0] == pytest.approx(UCCSD_ENERGIES[name], abs=1e-10)
    assert program.stats.method == "sector" and "real amplitudes" in program.explain()
    assert pickle.loads(pickle.dumps(program))(angles) == pytest.approx(UCCSD_ENERGIES[name], abs=1e-10)


@pytest.mark.slow
def test_an_open_shell_against_the_hamiltonian_of_pyscf(corpus):
    fci = pytest.importorskip("pyscf.fci")
    molecule = chemistry.load_fcidump(corpus / "fcidump" / "ch2_triplet.fcidump")
    circuit, angles = uccsd(molecule.electrons, 12)
    state, energy, variance = qx.compile(
        circuit, (qx.state(), qx.expval(molecule), qx.variance(molecule)), method="sector"
    )(angles)
    vector = np.zeros([math.comb(6, count) for count in molecule.electrons])
    ups, downs = (fci.cistring.gen_occslst(range(6), count) for count in molecule.electrons)
    for row, column in np.ndindex(vector.shape):
        wires = [*2 * ups[row], *2 * downs[column] + 1]
        crossings = sum(down < up for up in ups[row] for down in downs[column])
        vector[row, column] = (-1) ** crossings * state[sum(1 << 11 - int(wire) for wire in wires)].real
    shape = 6, molecule.electrons
    integrals = fci.direct_spin1.absorb_h1e(molecule.one_body, molecule.two_body, *shape, 0.5)
    image = np.asarray(fci.direct_spin1.contract_2e(integrals, vector, *shape))
    mean = np.vdot(vector, image)
    assert_close([energy, variance], [mean + molecule.constant, np.vdot(image, image) - mean**2])


@pytest.mark.slow
def test_the_qiskit_gates_of_ffsim():
    ffsim, qiskit = pytest.importorskip("ffsim"), pytest.importorskip("qiskit")
    operator = ffsim.random.random_ucj_op_spin_balanced(7, n_reps=2, with_final_orbital_rotation=True, seed=0)
    source = qiskit.QuantumCircuit(14)
    source.append(ffsim.qiskit.PrepareHartreeFockJW(7, (3, 2)), source.qubits)
    source.append(ffsim.qiskit.UCJOpSpinBalancedJW(operator), source.qubits)
    program = qx.compile(qx.from_qiskit(source), qx.state())
    expected = ffsim.apply_unitary(ffsim.hartree_fock_state(7, (3, 2)), operator, norb=7, nelec=(3, 2))
    in_qiskits_order = program().reshape([2] * 14).transpose().ravel()
    assert_close(ffsim.qiskit.qiskit_vec_to_ffsim_vec(in_qiskits_order, 7, (3, 2)), expected)
    assert sector_of(program) == [(tuple(range(7)), 3), (tuple(range(7, 14)), 2)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["UCCSD", "AllSinglesDoubles"])
def test_the_templates_of_pennylane(name):
    qml = pytest.importorskip("pennylane")
    singles, doubles = qml.qchem.excitations(2, 12)
    start, angles = qml.qchem.hf_state(2, 12), np.linspace(0.1, 1, len(singles) + len(doubles))
    if name == "UCCSD":
        gate = qml.UCCSD(angles, range(12), *qml.qchem.excitations_to_wires(singles, doubles), start)
    else:
        gate = qml.AllSinglesDoubles(angles, range(12), start, singles, doubles)
    tape = qml.tape.QuantumScript([gate], [qml.probs(range(12))])
    program = qx.compile(qx.from_pennylane(tape), qx.probabilities(), tier="fused")
    assert_close(program(), qml.execute([tape], qml.device("default.qubit"))[0])
    assert sector_of(program) == [(tuple(range(0, 12, 2)), 1), (tuple(range(1, 12, 2)), 1)]


def test_free_fermions_on_a_chain_of_sixty_wires():
    """The chain has one group of wires, which is split between the sides."""
    circuit, single = qx.Circuit(60).x(28).x(31), np.eye(60, dtype=complex)
    bonds = [*pairwise(range(60))]
    with circuit.repeat(6):
        for p, q in bonds[::2] + bonds[1::2]:
            circuit.rxx(0.4, p, q).ryy(0.4, p, q)
    for p, q in 6 * (bonds[::2] + bonds[1::2]):
        single[[p, q]] = np.cos(0.4) * single[[p, q]] - 1j * np.sin(0.4) * single[[q, p]]
    program = qx.compile(circuit, qx.expval([qx.Z(wire) for wire in range(60)]))
    assert_close(program(), 1 - 2 * (np.abs(single[:, [28, 31]]) ** 2).sum(axis=1))
    assert program.stats.method == "sector"


def test_an_xy_mixer_keeps_one_colour_for_each_node():
    circuit = qx.Circuit(12)
    gamma, beta = circuit.parameter("angles", 2)
    for node in range(4):
        templates.dicke(circuit, 1, wires=range(3 * node, 3 * node + 3))
    for wire in range(9):
        circuit.rzz(gamma, wire, wire + 3)
    for wire in range(12):
        circuit.xx_plus_yy(beta, 0, wire, wire // 3 * 3 + (wire + 1) % 3)
    cost = qx.expval(sum(qx.Z(wire) @ qx.Z(wire + 3) for wire in range(9)))
    sector, dense = (qx.compile(circuit, cost, method=name) for name in (None, "statevector"))
    assert_close(sector.hessian([0.3, 0.8]), dense.hessian([0.3, 0.8]))
    assert sector_of(sector) == [((wire, wire + 1, wire + 2), 1) for wire in range(0, 12, 3)]


def test_double_excitations_alone_keep_each_spin():
    circuit = chemistry.hartree_fock(qx.Circuit(8), (2, 2))
    for excitation in templates.excitations(4, 8)[8:]:
        circuit.fermionic_excitation(0.2, excitation[:2], excitation[2:])
    assert sector_of(qx.compile(circuit, method="sector")) == [((0, 2, 4, 6), 2), ((1, 3, 5, 7), 2)]


def hop(wires=2):
    circuit = qx.Circuit(wires).x(0)
    return circuit.single_excitation(circuit.parameter("t"), 0, 1)


def with_two_angles():
    circuit = qx.Circuit(2).x(0)
    a, b = circuit.parameter("t", 2)
    return circuit.rxx(a, 0, 1).ryy(b, 0, 1)


@pytest.mark.parametrize(
    ("circuit", "output", "message"),
    [
        (hop().ry(0.1, 1), qx.state(), r"`rotate Y1 \(0.1\)`, from gate 2, is not known to conserve"),
        (hop().cx(0, 1), qx.state(), r"`permute q1 \[1 0\] if q0=1`"),
        (hop().rxx(0.1, 0, 1).ryy(0.1 + 1e-9, 0, 1), qx.state(), r"X0 X1 \(0.1\)"),
        (with_two_angles(), qx.state(), r"X0 X1 \(\$t\[0\]\)"),
        (hop().bit_flip(0.1, 0), qx.probabilities(), "cannot hold the noise"),
        (hop(), qx.variance(qx.X(0)), "a variance needs an observable that conserves"),
        (hop(65), qx.probabilities([0]), "at most 64 wires"),
    ],
)
def test_forcing_it_names_what_rules_it_out(circuit, output, message):
    with pytest.raises(ValueError, match=f"method='sector' cannot be used, because .*{message}"):
        qx.compile(circuit, output, method="sector").explain()


def test_a_given_start_takes_the_whole_vector():
    circuit, angles = uccsd(2, 12)
    hamiltonian = chemistry.hubbard(nx.path_graph(6), interaction=2)
    program = qx.compile(circuit, qx.expval(hamiltonian))
    assert_close(program(angles, initial_state=np.eye(1, 4096)[0]), program(angles))
    with pytest.raises(ValueError, match="it needs a start of"):
        qx.compile(circuit, method="sector")(angles, initial_state=np.eye(1, 4096)[0])


def test_the_views_show_the_sector():
    program = qx.compile(hop(), qx.expval(qx.Z(0)), method="sector")
    assert "sector 1 [0 1]\n" in program.ir() and "excite Y q0 -> q1 (" in program.ir(
        "scheduled", adjoint=True
    )
    assert "find_excitations" in program.explain() and "excite" in program.draw()
    assert program.stats.sweeps == 1


@pytest.mark.slow
def test_the_source_is_that_of_its_kernels():
    assert "@run_doubles(" in qx.compile(hop(), qx.expval(qx.Z(0)), method="sector").source()


def test_an_angle_that_overflows_and_an_empty_batch():
    circuit = qx.Circuit(2).x(0)
    circuit.single_excitation(1e10 * circuit.parameter("t"), 0, 1)
    program = qx.compile(circuit, qx.expval(qx.Z(0)), method="sector")
    with pytest.raises(ValueError, match="not finite"):
        program(1e300)
    assert [np.shape(each) for each in program.value_and_grad(np.zeros(0))] == [(0,), (0,)]
    assert program(1e-10) == pytest.approx(-math.cos(1))


def test_the_text_of_a_sector():
    text = (Path(__file__).parents[1] / "data" / "ir_version_2_sector.txt").read_text()
    module = ir.parse(text)
    assert ir.to_text(module) == text
    # Both electrons are in orbital 0 or both in orbital 1, and (01|01) couples the two.
    c, s = np.cos(0.35), np.sin(0.35)
    expected = c * c * (2 * -1.25 + 0.67) + s * s * (2 * -0.48 + 0.7) + 2 * c * s * 0.18
    for method in ("sector", "statevector"):
        assert_close(qx.compile(module, method=method)(0.7), expected)


def test_tables_of_integrals_that_cannot_fit_are_refused_before_they_are_built():
    """The state takes 80 MiB, and the tables would take terabytes."""
    molecule = chemistry.MolecularHamiltonian(np.eye(26), np.ones((26,) * 4), electrons=(13, 0))
    circuit = chemistry.hartree_fock(qx.Circuit(52), molecule.electrons)
    with pytest.raises(MemoryError, match="applying the molecule's integrals needs"):
        qx.compile(circuit, qx.expval(molecule))()


@pytest.mark.slow
@pytest.mark.parametrize(("wires", "method"), [(10, "statevector"), (30, "sector")])
def test_a_scan_is_written_out_only_where_that_pays(wires, method):
    circuit = qx.Circuit(wires).x(2).x(5)
    with circuit.scan(np.linspace(0, 1, 1000)) as angle:
        for wire in range(wires - 1):
            circuit.single_excitation(angle, wire, wire + 1)
    assert bool(qx.compile(circuit, qx.expval(qx.Z(1))).module("optimized").sector) == (method == "sector")


def test_a_given_count_that_cannot_fit_is_refused():
    circuit = qx.Circuit(2).x(0)
    with circuit.repeat(circuit.parameter("outer", dtype=int)), circuit.repeat(1000):
        circuit.single_excitation(0.1, 0, 1)
    with pytest.raises(MemoryError, match="a loop in the sector needs"):
        qx.compile(circuit, qx.expval(qx.Z(0)), method="sector")(10**9)
