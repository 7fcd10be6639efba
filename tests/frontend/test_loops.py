"""scan, repeat and evolve, against the same gates written out and against plain NumPy."""

import copy
import pickle
from contextlib import suppress
from functools import reduce

import numpy as np
import pytest
from scipy.linalg import expm

import qcompile as qx
from qcompile.frontend.circuits.recording import MAX_DEPTH, MAX_ITERATIONS
from qcompile.frontend.lowering import gate_count, lower_circuit
from qcompile.ir import verify
from qcompile.ir.expression import postorder
from qcompile.ir.interpreter import interpret
from qcompile.ir.module import Loop
from qcompile.ir.transform import operations, walk, weights
from tests.helpers.oracle import apply, assert_close, derivative, gate_matrix, word_matrix, word_observable

SHAPE = (4, 3, 2)
VALUES = np.random.default_rng(0).normal(size=SHAPE)
TABLE = np.random.default_rng(1).normal(size=SHAPE)
OBSERVABLE = qx.Z(0) @ qx.X(1) + 0.5 * qx.Y(2)
MATRIX = word_matrix("ZXI") + 0.5 * word_matrix("IIY")


class Looped:
    """A model's body is written once, and run on this, on `Unrolled` or on `Plain`."""

    def __init__(self, model, shape=SHAPE):
        self.circuit = qx.Circuit(3)
        model(self, self.circuit.parameter("w", shape))

    def gate(self, name, angles, *wires):
        getattr(self.circuit, name)(*angles, *wires)

    def scan(self, body, *arrays):
        with self.circuit.scan(*arrays) as rows:
            body(*rows) if len(arrays) > 1 else body(rows)

    def repeat(self, count, body):
        with self.circuit.repeat(count):
            body()


class Unrolled(Looped):
    def scan(self, body, *arrays):
        for rows in zip(*arrays, strict=True):
            body(*rows)

    def repeat(self, count, body):
        for _ in range(count):
            body()


class Plain(Unrolled):
    def __init__(self, model, values):
        self.state = np.eye(1, 8).reshape(2, 2, 2)
        model(self, values)
        self.state = self.state.ravel()
        self.energy = np.vdot(self.state, MATRIX @ self.state).real

    def gate(self, name, angles, *wires):
        self.state = apply(self.state, gate_matrix(name, [float(angle) for angle in angles]), wires)


def mix(target, *angles):
    """Gates that do not commute, so that the order of the iterations shows."""
    for number, angle in enumerate(angles):
        target.gate("ry", [angle], number % 3)
        target.gate("rzx", [0.7 * angle + 0.2], number % 3, (number + 1) % 3)
    target.gate("cx", [], 2, 0)


def over(operand):
    """A model that scans an array of three axes at three depths."""

    def model(target, w):
        def layer(rows):
            mix(target, rows[-1][0])
            target.scan(
                lambda pair: (mix(target, pair[1]), target.scan(lambda x: mix(target, x), pair)), rows
            )

        target.scan(layer, operand(w))

    return model


def several(target, w):
    def layer(a, b, time):
        target.repeat(2, lambda: mix(target, a[0, 1] * time, b.sum(), w[0, 0, 0]))
        target.scan(lambda x, y: mix(target, x[0] - y), np.cos(a + b[::-1]) * time, w[1, :, 0])
        target.scan(lambda x: mix(target, x), [time, a[1, 1], 0.3, a[2, 0], b[0, 0] ** 2, b[1, 1] ** 3])

    target.scan(layer, w, w[::-1], [0.1, 0.4, 0.2, 0.9])


def long(target, w):
    target.scan(
        lambda x, time: mix(target, x * time), w.ravel()[np.arange(70) * 7 % 24], np.linspace(0, 1, 70)
    )


MODELS = {
    "parameter": over(lambda w: w),
    "view": over(lambda w: w.T[::-1, ::2, 1:3]),
    "broadcast": over(lambda w: np.broadcast_to(w[0, :, :], (2, 3, 2))),
    "shuffled": over(lambda w: w[[2, 0, 3, 3]][:, [1, 2, 0]]),
    "copied": over(lambda w: w.T.reshape(SHAPE)),
    "scaled": over(lambda w: 2 * w[::-1]),
    "product": over(lambda w: np.sin(w @ w[0, :2] + TABLE)),
    "normalised": over(lambda w: w / np.sqrt((w**2).sum(axis=1, keepdims=True))),
    "constant": over(lambda w: TABLE),
    "one row": over(lambda w: w[2:3]),
    "no rows": over(lambda w: 1 / w[:0]),
    "list": over(
        lambda w: [[[w[k, 0, 0], 0.5 * k]] for k in (3, 0, 1)] + [[[np.sin(w[1, 1, 1]), w[0, 2, 1]]]]
    ),
    "several": several,
    "long": long,
}


def state_of(circuit, start=None, **values):
    module = lower_circuit(circuit).module
    verify(module)
    return interpret(module, values, start)


def loops_of(circuit):
    return [(x.counter, x.count) for x in walk(lower_circuit(circuit).module.body) if isinstance(x, Loop)]


@pytest.mark.parametrize("name", MODELS)
def test_loops_and_their_inverses_mean_what_numpy_says(name):
    circuit, unrolled = Looped(MODELS[name]).circuit, Unrolled(MODELS[name]).circuit
    expected = Plain(MODELS[name], VALUES).state
    assert_close(state_of(circuit, w=VALUES), expected)
    assert_close(state_of(circuit.inverse(), expected, w=VALUES), np.eye(8)[0])
    assert len(circuit) == len(circuit.inverse()) == gate_count(circuit) == len(unrolled)
    for clone in (circuit.copy(), copy.deepcopy(circuit), pickle.loads(pickle.dumps(circuit))):
        assert (lower_circuit(clone).module, len(clone), str(clone)) == (
            lower_circuit(circuit).module,
            len(circuit),
            str(circuit),
        )


@pytest.mark.parametrize("name", ["parameter", "shuffled", "product", "list", "several", "long"])
def test_compiled_value_and_gradient_equal_the_unrolled_circuits(name):
    model, output = MODELS[name], qx.expval(OBSERVABLE)
    value, gradient = qx.compile(Unrolled(model).circuit, output).value_and_grad(VALUES)
    direction = TABLE / 10
    assert_close(value, Plain(model, VALUES).energy)
    slope = derivative(lambda step: Plain(model, VALUES + step * direction).energy, np.zeros(()))
    assert_close(np.sum(gradient * direction), slope)
    for disable in ([], ["unroll_loops"]):
        looped = qx.compile(Looped(model).circuit, output, disable=disable).value_and_grad(VALUES)
        assert_close(looped[0], value)
        assert_close(looped[1], gradient)


def rearranged(random, array):
    """A random view, copy or formula of an array, the same for symbolic and NumPy arrays."""
    for kind in random.integers(8, size=random.integers(4)):
        length = len(array)
        if kind == 0:
            array = array.T
        elif kind == 1:
            array = array[:: random.choice([-2, -1, 2])]
        elif kind == 2:
            array = array[random.integers(length, size=random.integers(1, 4))]
        elif kind == 3:
            array = np.broadcast_to(array, (2, *array.shape))
        elif kind == 4:
            array = array.T.reshape(array.shape)
        elif kind == 5:
            array = array * random.normal(size=array.shape[-1]) + array[::-1]
        else:
            array = array[random.integers(length) :]
    return array


@pytest.mark.parametrize("seed", range(60))
def test_indices_are_in_bounds_and_right_however_the_arrays_are_arranged(seed):
    def nest(target, array, depth):
        array = rearranged(np.random.default_rng([seed, depth]), array)
        target.gate("rx", [array.ravel()[-1]], 0)
        if array.ndim > 1 and depth < 2:
            target.scan(lambda row: nest(target, row, depth + 1), array)
        else:
            target.scan(lambda x: target.gate("u", [x, 0.3, 0.1], 0), array.ravel()[::-3])

    def model(target, w):
        nest(target, w, 0)

    circuit, expected = Looped(model).circuit, Plain(model, VALUES).state
    assert_close(state_of(circuit, w=VALUES), expected)
    undone = qx.Circuit(3)
    with undone.repeat(1):
        undone.append(circuit.inverse(), rename={"w": "v"})
    assert_close(state_of(undone, expected, v=VALUES), np.eye(8)[0])


def test_a_pickled_array_is_still_scanned_in_its_own_order():
    def model(target, w):
        target.scan(lambda row: mix(target, row[1, 0]), pickle.loads(pickle.dumps(w[[3, 0, 1]], protocol=5)))

    assert_close(state_of(Looped(model).circuit, w=VALUES), Plain(model, VALUES).state)


@pytest.mark.parametrize("name", ["parameter", "view", "scaled", "normalised"])
def test_the_module_does_not_grow_with_the_number_of_rows(name):
    def nodes(rows):
        body = lower_circuit(Looped(MODELS[name], (rows, 3, 2)).circuit).module.body
        return [node.operator for node in postorder(x for gate in operations(body) for x in weights(gate))]

    assert nodes(16) == nodes(1600)
    assert "lookup" not in nodes(1600)


def test_nested_rows_of_a_parameter_need_no_table():
    circuit = qx.Circuit(1)
    w = np.broadcast_to(circuit.parameter("w", 10**5), (10**6, 10**5))
    with circuit.scan(w) as row, circuit.scan(row[::-1]) as angle:
        circuit.rx(angle, 0)
    verify(lower_circuit(circuit).module)
    assert len(circuit) == 10**11


def test_a_circuit_with_loops_is_appended_inside_a_loop():
    inner = Looped(several).circuit
    looped, unrolled = qx.Circuit(4), qx.Circuit(4)
    with looped.scan(looped.parameter("x", 2)) as angle:
        looped.rx(angle, 3).append(inner, [3, 0, 2], rename={"w": "v"}).ry(angle, 0)
    for angle in unrolled.parameter("x", 2):
        unrolled.rx(angle, 3).append(Unrolled(several).circuit, [3, 0, 2], rename={"w": "v"}, share=True)
        unrolled.ry(angle, 0)
    assert len(looped) == len(unrolled)
    assert_close(state_of(looped, x=[0.3, 0.8], v=VALUES), state_of(unrolled, x=[0.3, 0.8], v=VALUES))


def test_loops_that_do_nothing_are_dropped():
    circuit = qx.Circuit(1)
    with circuit.repeat(0), circuit.scan([1.0, 2.0]) as angle:
        circuit.rx(angle, 0)
    with circuit.repeat(5), circuit.repeat(2):
        pass
    with circuit.repeat(3):
        circuit.id(0)
    assert (lower_circuit(circuit).module.body, len(circuit)) == ((), 3)


def test_the_largest_count_and_the_deepest_nest_are_accepted():
    circuit = qx.Circuit(1)
    with circuit.repeat(MAX_ITERATIONS):
        circuit.h(0)
    assert (len(circuit), loops_of(circuit)) == (MAX_ITERATIONS, [(0, MAX_ITERATIONS)])
    assert loops_of(deep(MAX_DEPTH)) == [(depth, 1) for depth in range(MAX_DEPTH)]


def test_loops_are_drawn_once():
    circuit = qx.Circuit(2)
    theta = circuit.parameter("theta", (16, 2))
    with circuit.scan(theta, theta[::-1], np.arange(16)) as (layer, backward, number):
        circuit.rx(layer[1], 0).ry(backward[0], 1)
        with circuit.repeat(3):
            circuit.rz(number, 1).gphase(0.5)
    text = str(circuit)
    for part in ("0: -[i0<16", "rx(theta[i0,1])", "ry(theta.flat[-2*i0+30])", "[i1<3", "rz([0,1,...][i0])"):
        assert text.count(part) == 1
    assert text.endswith("global phase: gphase(0.5) for i0<16 for i1<3")


def deep(depth):
    circuit = qx.Circuit(1).h(0)
    for _ in range(depth):
        inner, circuit = circuit, qx.Circuit(1)
        with circuit.repeat(1):
            circuit.append(inner)
    return circuit


def inside(action):
    def run(circuit, w):
        with circuit.scan(w) as row:
            circuit.h(1).parameter("late")
            action(circuit, row[0])

    return run


def after(action):
    def run(circuit, w):
        with circuit.scan(w) as row:
            pass
        action(circuit, row)

    return run


def in_later_loop(circuit, row):
    with circuit.repeat(2):
        circuit.rx(row[0], 0)


def in_another_circuit(_, angle):
    other = qx.Circuit(1)
    with other.scan(other.parameter("w", (3, 2))):
        other.rx(angle, 0)


def entered_twice(circuit, w):
    loop = circuit.scan(w)
    with loop, loop:
        circuit.h(0)


def entered_again(circuit, w):
    with (loop := circuit.repeat(2)):
        pass
    with loop:
        circuit.h(0)


def ended_out_of_order(circuit, w):
    (outer := circuit.repeat(2)).__enter__()
    circuit.scan(w).__enter__()
    circuit.h(0)
    outer.__exit__(None, None, None)


OUTSIDE, UNENTERED, OPEN = "outside the body of its loop", "never entered.*with circuit", "still open"
REFUSALS = [
    (lambda c, w: c.scan(w, [1, 2]), r"same length.*\[3, 2\]"),
    (lambda c, w: c.scan(w, 3), "3 is a scalar.*repeat"),
    (lambda c, w: c.scan(w[0, 0]), r"w\[0,0\]> is a scalar"),
    (lambda c, w: c.scan(), "at least one array"),
    (lambda c, w: c.scan(["a"]), "scan: a constant must be a number"),
    (lambda c, w: c.scan([np.nan]), "scan: a constant must be finite"),
    (lambda c, w: c.scan(qx.Circuit(1).parameter("v", 2)), "another circuit"),
    (lambda c, w: c.repeat(-1), "0 to 1,000,000,000,000, got -1"),
    (lambda c, w: c.repeat(10**30), "0 to 1,000,000,000,000"),
    (lambda c, w: c.repeat(2.0), "must be an integer"),
    (lambda c, w: list(c.scan(w)), "write `with"),
    (lambda c, w: (c.scan(w), c.h(0)), UNENTERED),
    (lambda c, w: (c.repeat(2), c.repeat(2)), UNENTERED),
    (lambda c, w: (c.repeat(2), qx.compile(c)), UNENTERED),
    (lambda c, w: (c.repeat(2), c.copy()), UNENTERED),
    (lambda c, w: (c.repeat(2), c.append(qx.Circuit(1).h(0))), UNENTERED),
    (lambda c, w: (c.repeat(2), c.measure(0)), UNENTERED),
    (inside(lambda c, x: c.repeat(2)), UNENTERED),
    (entered_twice, "entered before"),
    (entered_again, "entered before"),
    (ended_out_of_order, "innermost first"),
    (after(lambda c, row: c.rx(row[0], 0)), OUTSIDE),
    (after(lambda c, row: c.scan(2 * row)), OUTSIDE),
    (after(lambda c, row: c.scan([row[0], 1.0])), OUTSIDE),
    (after(lambda c, row: c.evolve(row[0] * qx.X(0), 1.0)), OUTSIDE),
    (after(lambda c, row: qx.compile(c, qx.expval(row[0] * qx.Z(0)))), OUTSIDE),
    (after(in_later_loop), OUTSIDE),
    (inside(in_another_circuit), OUTSIDE),
    (inside(lambda c, x: qx.compile(c)), OPEN),
    (inside(lambda c, x: c.copy()), OPEN),
    (inside(lambda c, x: c.inverse()), OPEN),
    (inside(lambda c, x: pickle.dumps(c)), OPEN),
    (inside(lambda c, x: qx.Circuit(2).append(c)), OPEN),
    (inside(lambda c, x: c.h(x)), "a wire.*loop variable"),
    (inside(lambda c, x: c.x(0, controls=[x])), "a wire.*loop variable"),
    (inside(lambda c, x: qx.Z(x)), "a wire.*loop variable"),
    (inside(lambda c, x: c.h([0, 1][x])), "loop variable"),
    (inside(lambda c, x: c.repeat(x)), "count.*loop variable"),
    (inside(lambda c, x: c.parameter("v", 3)[x]), "scan it"),
    (inside(lambda c, x: c.repeat(MAX_ITERATIONS)), "limit is 1,000,000,000,000"),
    (inside(lambda c, x: c.append(deep(MAX_DEPTH))), "17 deep, and the limit is 16"),
    (lambda c, w: c.parameter("initial_state"), "reserved"),
    (lambda c, w: c.append(c, rename={"w": "initial_state"}), "reserved"),
    (lambda c, w: c.evolve(qx.X(0), 1.0, steps=0), "steps must be 1 to"),
    (lambda c, w: c.evolve(qx.X(0), 1.0, order=3), "order must be 1, or even"),
    (lambda c, w: c.evolve(qx.X(0), 1.0, order=12), "2 to 10"),
    (lambda c, w: c.evolve(qx.X(0), w), "the time must be a scalar"),
    (lambda c, w: c.evolve(1j * qx.X(0), 1.0), "not Hermitian"),
    (lambda c, w: c.evolve(qx.X(0) + qx.Z(2), 1.0), "wire 2 is out of range"),
    (lambda c, w: c.evolve(1 + qx.X(0) + qx.Z(1), 1.0, controls=[1]), "both a control"),
    (lambda c, w: c.evolve(np.eye(2), 1.0), "expected an observable"),
]


@pytest.mark.parametrize(("action", "message"), REFUSALS)
def test_a_refusal_says_why_and_leaves_the_circuit_as_it_was(action, message):
    circuit = qx.Circuit(2).h(0)
    w = circuit.parameter("w", (3, 2))
    before = lower_circuit(circuit).module
    with pytest.raises(qx.QCompileError, match=message):
        action(circuit, w)
    assert (lower_circuit(circuit).module, len(circuit)) == (before, 1)


def test_a_variable_that_passed_inside_its_loop_is_refused_after_it():
    circuit = qx.Circuit(1)
    with circuit.scan([1.0, 2.0]) as outer:
        with circuit.scan([1.0, 2.0, 3.0]) as inner:
            circuit.rx(angle := outer * inner, 0)
        with pytest.raises(qx.QCompileError, match=OUTSIDE):
            circuit.rx(angle, 0)
        circuit.ry(outer, 0)
    assert len(circuit) == 8


def test_an_exception_takes_back_only_the_loop_that_it_leaves():
    circuit = qx.Circuit(1)
    with circuit.repeat(2):
        with suppress(KeyboardInterrupt), circuit.repeat(3):
            circuit.rx(late := circuit.parameter("late"), 0)
            raise KeyboardInterrupt
        circuit.h(0)
    assert (len(circuit), loops_of(circuit), circuit.parameters) == (2, [(0, 2)], {})
    with pytest.raises(qx.QCompileError, match="'late'"):
        circuit.rx(late, 0)


def test_modules_and_observables_pickle_in_linear_size():
    def sizes(count):
        circuit = qx.Circuit(10)
        w = circuit.parameter("w", count)
        labels = [f"{number:010b}".translate(str.maketrans("01", "XZ")) for number in range(count)]
        observable = qx.PauliSum.from_labels(zip(labels, w / w.sum(), strict=True), label_order="wire0_first")
        module = lower_circuit(circuit.evolve(observable, 1.0, steps=2)).module
        data = pickle.dumps(module), pickle.dumps(observable)
        assert pickle.loads(data[0]) == module
        assert pickle.loads(data[1])._weights() == observable._weights()
        return np.array([len(part) for part in data])

    assert (sizes(400) < 2.3 * sizes(200)).all()


# evolve

TERMS = {"XXI": 0.7, "IZI": -0.4, "III": 0.3, "YIZ": 0.5, "IYY": 0.9}
HAMILTONIAN = sum(weight * word_observable(word, range(3)) for word, weight in TERMS.items())


def unitary_of(circuit):
    return np.array([state_of(circuit, column) for column in np.eye(2**circuit.num_wires)]).T


def trotter_step(terms, time, order):
    if order == 1:
        factors = [expm(-1j * time * weight * word_matrix(word)) for word, weight in terms]
        return reduce(np.matmul, factors[::-1])
    if order == 2:
        return trotter_step(terms[::-1], time / 2, 1) @ trotter_step(terms, time / 2, 1)
    p = 1 / (4 - 4 ** (1 / (order - 1)))
    outer = trotter_step(terms, p * time, order - 2)
    return outer @ outer @ trotter_step(terms, (1 - 4 * p) * time, order - 2) @ outer @ outer


@pytest.mark.parametrize("order", [1, 2, 4, 6])
def test_evolve_is_the_product_formula_and_has_its_order(order):
    exact = expm(-0.8j * sum(weight * word_matrix(word) for word, weight in TERMS.items()))
    errors = []
    for steps in (2, 4):
        circuit = qx.Circuit(3).evolve(HAMILTONIAN, 0.8, steps, order)
        actual = unitary_of(circuit)
        assert loops_of(circuit) == [(0, steps)]
        assert_close(
            actual, np.linalg.matrix_power(trotter_step([*TERMS.items()], 0.8 / steps, order), steps)
        )
        errors.append(np.linalg.norm(actual - exact))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order, abs=0.15)


def test_controlled_evolution_keeps_the_phase_of_the_identity_term():
    circuit = qx.Circuit(4).evolve(HAMILTONIAN, 0.8, order=2, controls={3: 0})
    expected = np.kron(trotter_step([*TERMS.items()], 0.8, 2), np.diag([1, 0]))
    assert_close(unitary_of(circuit), expected + np.kron(np.eye(8), np.diag([0, 1])))
    assert loops_of(circuit) == []
    assert len(qx.Circuit(1).evolve(qx.PauliSum(), 1.0, steps=3, order=4)) == 0


def test_evolve_is_differentiated_through_its_time_and_a_scanned_coefficient():
    def state(w):
        result = np.eye(8)[0]
        for field in w[1:]:
            step = trotter_step([*TERMS.items(), ("XII", field)], w[0] / 3, 2)
            result = np.linalg.matrix_power(step, 3) @ result
        return result

    circuit = qx.Circuit(3)
    w, values = circuit.parameter("w", 3), np.array([0.6, -0.3, 1.1])
    with circuit.scan(w[1:]) as field:
        circuit.evolve(HAMILTONIAN + field * qx.X(0), w[0], steps=3, order=2)
    assert_close(qx.compile(circuit)(values), state(values))
    gradient = qx.compile(circuit, qx.expval(OBSERVABLE)).value_and_grad(values)[1]
    assert_close(gradient, derivative(lambda w: np.vdot(state(w), MATRIX @ state(w)).real, values))
