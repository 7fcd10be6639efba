"""Open shells, LUCJ, Dicke states and ADAPT-VQE."""

import math

import numpy as np
import pytest

import qcompile as qx
from qcompile.chemistry import adapt_vqe, hartree_fock, hubbard, load_fcidump, lucj
from qcompile.templates import dicke, excitations, uccsd
from tests.chemistry.support import LIH, LIH_FCI
from tests.helpers.example_runner import run_example

DIMER = hubbard(2, interaction=4) + (2 - qx.Z(2) - qx.Z(3)) / 2  # ADAPT-VQE would stall on equal sites
DIMER_ENERGY = np.linalg.eigvalsh(
    [[4, -math.sqrt(2), 0], [-math.sqrt(2), 1, -math.sqrt(2)], [0, -math.sqrt(2), 6]]
)[0]


def test_an_open_shell_skips_wires():
    assert qx.compile(hartree_fock(qx.Circuit(8), (3, 1)))()[0b11101000] == 1
    assert excitations((2, 0), 6) == [(0, 4), (2, 4)]
    assert excitations((1, 2), 6) == [
        (0, 2),
        (0, 4),
        (1, 5),
        (3, 5),
        (0, 1, 2, 5),
        (0, 1, 4, 5),
        (0, 3, 2, 5),
        (0, 3, 4, 5),
    ]
    assert excitations((2, 2), 8) == excitations(4, 8)


def test_uccsd_is_its_excitations_on_the_hartree_fock_state():
    listed = excitations((1, 2), 6)
    weights = np.linspace(0.1, 0.9, len(listed))
    expected = hartree_fock(qx.Circuit(6), (1, 2))
    for wires, angle in sorted(zip(listed, weights, strict=True), key=lambda pair: -len(pair[0])):
        expected.fermionic_excitation(angle, wires[: len(wires) // 2], wires[len(wires) // 2 :])
    np.testing.assert_allclose(
        qx.compile(uccsd(qx.Circuit(6), weights, (1, 2)))(), qx.compile(expected)(), atol=1e-14
    )


@pytest.mark.parametrize(("wires", "ones"), [(1, 1), (3, 0), (3, 3), (5, 1), (5, 2), (6, 3), (6, 5)])
def test_dicke(wires, ones):
    circuit = dicke(qx.Circuit(wires), ones)
    expected = (np.bitwise_count(np.arange(2**wires)) == ones) / math.sqrt(math.comb(wires, ones))
    np.testing.assert_allclose(qx.compile(circuit)(), expected, atol=1e-14)
    assert circuit.count_ops().get("x", 0) == ones and len(circuit) == ones + ones * (wires - ones)


def test_lucj_trains_to_the_ground_state():
    circuit = hartree_fock(qx.Circuit(4), (1, 1))
    program = qx.compile(lucj(circuit, circuit.parameter("w", (3, 5))), qx.expval(DIMER))
    start = np.random.default_rng(0).normal(size=(3, 5))
    assert program(qx.train(program, start, optimizer="lbfgs").params) == pytest.approx(
        DIMER_ENERGY, abs=1e-6
    )


def test_adapt_vqe_finds_the_ground_state():
    result = adapt_vqe(DIMER, electrons=(1, 1), tolerance=1e-5)
    assert result.converged and result.gradient_norm <= 1e-5
    assert result.energy == pytest.approx(DIMER_ENERGY, abs=1e-9)
    assert result.energies == sorted(result.energies, reverse=True) and result.energies[0] == 4
    assert len(result.energies) - 1 == len(result.excitations) == len(result.params)
    assert qx.compile(result.circuit, qx.expval(DIMER))(result.params) == pytest.approx(result.energy)


def test_adapt_vqe_keeps_to_its_pool_and_its_limit():
    result = adapt_vqe(DIMER, electrons=(1, 1), pool=[(0, 1, 2, 3), (1, 3)], max_excitations=1)
    assert (result.excitations, result.converged) == ([(1, 3)], False)
    assert adapt_vqe(DIMER, electrons=(2, 2)).energies == [10]


@pytest.mark.slow
def test_adapt_vqe_stops_when_rounding_hides_the_rest():
    result = adapt_vqe(DIMER, electrons=(1, 1), tolerance=1e-30, dtype="complex64")
    assert len(result.excitations) < 20 and result.energy == pytest.approx(DIMER_ENERGY, abs=1e-5)


@pytest.mark.slow
def test_adapt_vqe_is_exact_for_two_electrons():
    assert adapt_vqe(load_fcidump(LIH), tolerance=1e-4).energy == pytest.approx(LIH_FCI, abs=1e-8)


@pytest.mark.slow
def test_the_example_meets_its_mark():
    assert run_example("adapt_vqe") == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hartree_fock(qx.Circuit(4), (3, 0)), "hold 0 to 2 electrons"),
        (lambda: excitations((1, 1), 5), "even number of spin orbitals"),
        (lambda: lucj(qx.Circuit(3), np.zeros((1, 1))), "two wires for each"),
        (lambda: lucj(qx.Circuit(4), np.zeros(5)), r"\(layers, 5\)"),
        (lambda: dicke(qx.Circuit(3), 4), "ones must be 0 to 3"),
        (lambda: adapt_vqe("lih.fcidump"), "expected a Hamiltonian"),
        (lambda: adapt_vqe(DIMER), r"pass electrons=\(up, down\)"),
        (lambda: adapt_vqe(DIMER, electrons=(1, 1), tolerance=0), "above 0"),
        (lambda: adapt_vqe(DIMER, electrons=(1, 1), pool=[(0, 1, 2)]), "as many empty"),
        (lambda: adapt_vqe(DIMER, electrons=(1, 1), pool=[(0, 4)]), "pool: wire 4 is out of range"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(qx.QCompileError, match=message):
        call()
