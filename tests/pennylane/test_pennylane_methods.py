"""The methods that the device reaches, and its mid-circuit measurements, against default.qubit."""

import numpy as np
import pytest

import qcompile as qx
from qcompile.methods.sector import Sector

qml = pytest.importorskip("pennylane")
from qcompile.pennylane import device as device_module  # noqa: E402
from tests.pennylane.test_campaign_pennylane import gradient_of  # noqa: E402

INTERFACES = ["autograd", "torch", "jax"]
ENERGY = qml.dot([0.3, 0.5, 0.2], [qml.Z(0) @ qml.Z(5), qml.X(0) @ qml.X(1) @ qml.Y(4) @ qml.Y(5), qml.Z(2)])
ANSATZE = ["UCCSD", "kUpCCGSD", "AllSinglesDoubles", "BasisState"]


def chemistry(name, width):
    """A function that returns an energy, and a point."""
    wires, filled, moves = range(width), qml.qchem.hf_state(2, width), qml.qchem.excitations(2, width)
    shape = qml.kUpCCGSD.shape(1, width, 0) if name == "kUpCCGSD" else sum(map(len, moves))

    def function(x):
        if name == "UCCSD":
            qml.UCCSD(x, wires, *qml.qchem.excitations_to_wires(*moves), filled)
        elif name == "kUpCCGSD":
            qml.kUpCCGSD(x, wires, init_state=filled)
        elif name == "AllSinglesDoubles":
            qml.AllSinglesDoubles(x, wires, filled, *moves)
        else:
            qml.BasisState(filled, wires)
            for number, double in enumerate(moves[1]):
                qml.DoubleExcitation(x[number], double)
        return qml.expval(ENERGY)

    return function, np.random.default_rng(0).normal(size=shape)


def node(function, shots=None, device=None, **options):
    return qml.QNode(function, device or qml.device("qcompile.qubit", seed=1), shots=shots, **options)


def assert_agrees(function, x, interface="autograd", **options):
    ours, theirs = node(function, **options), node(function, device=qml.device("default.qubit"))
    assert np.allclose(ours(x), theirs(x), rtol=0, atol=1e-9)
    assert np.allclose(gradient_of(ours, x, interface), gradient_of(theirs, x, "autograd"), rtol=0, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSATZE)
def test_chemistry_templates_run_in_the_sector_by_default(name, monkeypatch):
    built, build = [], Sector.build
    monkeypatch.setattr(Sector, "build", lambda *arguments: built.append(name) or build(*arguments))
    device_module._compile.cache_clear()
    function, x = chemistry(name, 12)
    gradient_of(node(function), x, "autograd")
    assert built


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "interface"), list(zip(ANSATZE, ["torch", "autograd", "jax", "torch"], strict=True))
)
def test_chemistry_templates_in_the_sector(name, interface):
    function, x = chemistry(name, 6)
    ours = node(function, device=qml.device("qcompile.qubit", method="sector"))
    theirs, step = node(function, device=qml.device("default.qubit")), 1e-5 * np.cos(7 * x)
    assert np.isclose(ours(x), theirs(x), rtol=0, atol=1e-10)
    change = np.sum(gradient_of(ours, x, interface) * step)
    assert np.isclose(change, (theirs(x + step) - theirs(x - step)) / 2, rtol=0, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["best", "parameter-shift"])
def test_excitations_under_controls_and_inverted(method):
    def function(x):
        for wire in range(6):
            qml.Rot(wire, 0.4 + wire, 0.2, wire)
        qml.ctrl(qml.FermionicSingleExcitation(x[0], wires=[4, 0, 2]), 1, 0)
        qml.adjoint(qml.FermionicDoubleExcitation(x[1], wires1=[1, 3, 0], wires2=[5, 4]))
        qml.ctrl(qml.FermionicDoubleExcitation(x[2], wires1=[0, 1], wires2=[2, 4, 5]), 3)
        return qml.expval(ENERGY + qml.X(1) + qml.Y(3))

    assert_agrees(function, np.array([0.7, -1.1, 0.5]), diff_method=method)


def chain(x, width=6):
    for wire in range(width):
        qml.RY(x[0] + wire % 3, wire)
    for wire in range(width - 1):
        qml.IsingXX(x[1], [wire, wire + 1]), qml.CRZ(x[2], [wire, wire + 1])
    return qml.expval(qml.Z(0) @ qml.X(3) + 0.5 * qml.Y(width - 1))


@pytest.mark.slow
@pytest.mark.parametrize("interface", INTERFACES)
def test_gradients_of_a_matrix_product_state(interface):
    device = qml.device("qcompile.qubit", method="mps", max_bond=8, cutoff=1e-20)
    assert_agrees(chain, np.array([0.7, -1.1, 0.5]), interface, device=device)


@pytest.mark.slow
def test_the_options_of_a_method_take_effect():
    x = np.array([0.7, -1.1, 0.5])
    with pytest.warns(RuntimeWarning, match="max_bond"):
        node(chain, device=qml.device("qcompile.qubit", method="mps", max_bond=1))(x)
    coarse = node(chain, device=qml.device("qcompile.qubit", method="mps", cutoff=0.3))(x)
    assert abs(coarse - node(chain)(x)) > 1e-4
    with pytest.raises(qx.QCompileError, match="sector"):
        node(chain, device=qml.device("qcompile.qubit", method="sector"))(x)
    with pytest.raises(qx.QCompileError, match="max_bond"):
        qml.device("qcompile.qubit", max_bond=4)


def heralded(*measures, angle=1.0):
    def function():
        qml.RY(angle, 0), qml.CNOT([0, 1])
        outcome = qml.measure(0, postselect=1, reset=True)
        return tuple(measure(outcome) for measure in measures)

    return function


def test_postselection_discards_shots_unless_they_are_filled():
    function = heralded(
        qml.sample, lambda _: qml.sample(wires=[0, 1]), lambda _: qml.expval(qml.Z(1) + qml.Z(0))
    )
    for outcomes, bits, mean in node(function, [1000, 1000])():
        assert (
            160 < len(outcomes) == len(bits) < 300 and outcomes.all() and (bits == [0, 1]).all() and mean == 0
        )
    assert node(function, 50, postselect_mode="fill-shots")()[1].shape == (50, 2)


@pytest.mark.slow
def test_postselection_that_leaves_no_shot():
    measures = qml.sample, qml.counts, qml.expval, lambda _: qml.expval(qml.Z(0) + qml.X(1))
    samples, counts, *means = node(heralded(*measures, angle=0.0), 10)()
    assert len(samples) == 0 and counts == {} and np.isnan(means).all()


@pytest.mark.slow
def test_jax_keeps_the_places_of_discarded_samples():
    jax = pytest.importorskip("jax")

    def function(x):
        return heralded(lambda _: qml.sample(wires=1), angle=x)()

    for name in ("qcompile.qubit", "default.qubit"):
        (samples,) = jax.jit(node(function, 30, qml.device(name, seed=1)))(jax.numpy.array(1.5))
        assert samples.shape == (30, 1) and set(np.ravel(samples).tolist()) == {1, -(2**31)}


@pytest.mark.slow
def test_many_rounds_need_no_more_wires_and_all_groups_share_their_outcomes():
    def function():
        outcomes = []
        for _ in range(40):
            qml.H(0), qml.CNOT([0, 1])
            outcomes.append(qml.measure(0, reset=True))
        return qml.sample(outcomes), qml.sample(qml.Z(1)), qml.sample(qml.X(1)), qml.var(sum(outcomes))

    outcomes, signs, others, spread = node(function, 200, qml.device("qcompile.qubit", wires=2, seed=1))()
    assert np.array_equal(signs, 1 - 2 * (outcomes.sum(1) % 2)) and abs(np.mean(signs * others)) < 0.4
    assert np.isclose(spread, outcomes.sum(1).var())


def test_a_channel_under_a_condition():
    def function(x):
        qml.H(1), qml.cond(qml.measure(1), qml.BitFlip)(x, 0)
        return qml.expval(qml.Z(0))

    assert np.isclose(node(function)(0.3), 0.7)


@pytest.mark.slow
def test_execute_takes_a_tape_that_was_not_preprocessed():
    operations = [qml.BasisState([1, 0], [0, 1]), qml.adjoint(qml.SX(0)), qml.CRX(0.4, [0, 1])]
    tape = qml.tape.QuantumScript(operations, [qml.probs(), qml.vn_entropy(0)])
    for found, right in zip(
        *(qml.device(name).execute(tape) for name in ("qcompile.qubit", "default.qubit")), strict=True
    ):
        assert np.allclose(found, right)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mps", "density", "trajectories"])
def test_several_groups_of_shots_on_a_named_method(method):
    def bell():
        qml.H(0)
        qml.CNOT([0, 1])
        return qml.expval(qml.X(0) @ qml.X(1) + qml.Z(0) @ qml.Z(1))

    assert node(bell, 50, qml.device("qcompile.qubit", method=method))() == 2


@pytest.mark.slow
@pytest.mark.parametrize(("method", "width"), [("mps", 3), ("cones", 3), ("mps", 31), (None, 31)])
def test_a_prepared_state_where_no_initial_state_fits(method, width):
    def embedded(x, width=width):
        qml.AmplitudeEmbedding(np.array([0.1, 0.5j, -0.3, 0.8]), [1, 0], normalize=True)
        qml.RX(x[0], 0)
        for wire in range(2, width):
            qml.H(wire)
        return qml.expval(qml.Z(0) @ qml.X(1))

    x = qml.numpy.array([0.4])
    ours = node(embedded, device=qml.device("qcompile.qubit", method=method))
    theirs = node(lambda x: embedded(x, 2), device=qml.device("default.qubit"))
    assert np.allclose([ours(x), *qml.grad(ours)(x)], [theirs(x), *qml.grad(theirs)(x)], rtol=0, atol=1e-9)


@pytest.mark.slow
def test_a_deferred_postselection():
    @qml.defer_measurements
    def function(x):
        qml.RY(x[0], 0)
        qml.CRY(x[1], [0, 1])
        qml.H(0)
        qml.cond(qml.measure(0, postselect=1, reset=True), qml.RX)(0.3, 1)
        return qml.expval(qml.Z(1) + qml.Z(0))

    x = qml.numpy.array([0.7, 1.2])
    assert_agrees(function, x)
    with pytest.raises(qx.QCompileError, match="before a postselection"):
        qml.grad(node(function, diff_method="parameter-shift"))(x)


@pytest.mark.slow
def test_each_repetition_of_a_postselection_discards_shots():
    one_round = qml.tape.make_qscript(lambda: (qml.H(0), qml.measure(0, postselect=1)))().operations
    tape = qml.tape.QuantumScript(3 * one_round, [qml.sample(wires=0)], shots=4000)
    assert len(qml.device("qcompile.qubit", seed=1).execute(tape)) == pytest.approx(500, abs=100)
