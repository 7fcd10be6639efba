"""Each method estimates its cost or refuses, and the cheapest exact one is taken."""

import numpy as np
import pytest

import qcompile as qx
from qcompile.methods import choice
from tests.methods.toy_method import BitString


@pytest.fixture
def toy():
    choice.METHODS.append(BitString())
    yield
    choice.METHODS.pop()


def ripple(wires):
    circuit = qx.Circuit(wires).x(0).x(1)
    for wire in range(2, wires):
        circuit.ccx(wire - 2, wire - 1, wire)
    return circuit.cx(wires - 1, 0)


def test_a_method_from_one_file_and_one_line_is_chosen_where_it_is_cheapest(toy):
    program = qx.compile(ripple(200), qx.probabilities([0, 199]))
    assert np.array_equal(program(), [0, 1, 0, 0])
    assert (program.stats.method, program.stats.peak_bytes) == ("bitstring", 200)
    assert "It holds one string of 200 bits" in program.explain()
    assert program.ir().count("permute") == 201


def test_that_method_agrees_with_the_others_and_leaves_them_the_rest(toy):
    output = qx.probabilities()
    by_name = qx.compile(ripple(5), output, method="bitstring")()
    assert np.array_equal(by_name, qx.compile(ripple(5), output, method="statevector")())
    assert qx.compile(ripple(5).h(0), output).stats.method == "statevector"
    with pytest.raises(ValueError, match="'bitstring' cannot be used, because a gate is not a controlled X"):
        qx.compile(ripple(5).h(0), output, method="bitstring")()


def rounds(qubits, measurements):
    """Each measured qubit is moved again, so no measurement can be deferred."""
    circuit = qx.Circuit(qubits)
    angle = circuit.parameter("t")
    for number in range(measurements):
        for wire in range(qubits):
            circuit.ry(angle, wire).cx(wire, (wire + 1) % qubits)
        circuit.measure(number % qubits)
    for wire in range(qubits):
        circuit.ry(angle, wire)
    return circuit


def chosen(program, gradient=False):
    return program._engine.variant("by parameters" if gradient else "none").choice.method.name


@pytest.mark.parametrize(
    ("qubits", "measurements", "shots", "value", "gradient"),
    [
        (6, 0, None, "statevector", "statevector"),
        (10, 3, None, "purified", "purified"),
        (4, 30, None, "density", "density"),
        (20, 4, None, "purified", "purified"),
        (20, 8, None, "histories", "purified"),
        (14, 100, None, "histories", "density"),
        (6, 3, 1000, "purified", None),
        (12, 12, 1000, "histories", None),
        (3, 300, 1000, "density", None),
    ],
)
def test_the_cheapest_method_depends_on_the_sizes_and_the_request(
    qubits, measurements, shots, value, gradient
):
    wires = range(qubits)
    output = qx.samples(shots, wires) if shots else qx.probabilities(wires)
    program = qx.compile(rounds(qubits, measurements), output)
    assert chosen(program) == value
    assert gradient is None or chosen(program, gradient=True) == gradient


def test_noise_is_never_approximated_unasked():
    circuit = qx.Circuit(40).h(0)
    for wire in range(39):
        circuit.cx(wire, wire + 1).amplitude_damp(0.1, wire + 1)
    assert chosen(qx.compile(circuit, qx.expval(qx.Z(39)))) == "density"


def test_a_named_method_quotes_what_rules_it_out():
    noisy = qx.Circuit(1).h(0).bit_flip(0.1, 0)
    with pytest.raises(
        ValueError, match="'purified' cannot be used, because it cannot hold the noise of `channel q0"
    ):
        qx.compile(noisy, qx.probabilities(), method="purified")()


def test_a_request_that_no_method_can_serve_gives_every_reason():
    circuit = qx.Circuit(dims=[11, 2])
    circuit.ry(circuit.parameter("t"), 1)
    flag = circuit.measure(1)
    with circuit.repeat(2), circuit.when(flag):
        circuit.shift(0).measure(0)
    program = qx.compile(circuit.shift(0), qx.probabilities())
    assert np.isclose(program(0.4).sum(), 1)
    with pytest.raises(
        ValueError, match=r"no exact method.*purified: .*older outcome.*density: .*at most 10 levels"
    ):
        program.vjp(0.4, np.ones_like(program(0.4)))
