"""Random tapes through the device and through `from_pennylane`, against default.qubit and default.mixed.

A seed is a whole case. `pytest tests/pennylane/test_campaign_pennylane.py --campaign 0:5000` runs that range.
"""

from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest

import qcompile as qx

qml = pytest.importorskip("pennylane")
from pennylane.devices.qubit.sampling import _group_measurements  # noqa: E402

from tests.helpers.random_tapes import NUM_PARAMETERS, Drawer  # noqa: E402

SHOTS = 1000
STEP = 1e-5


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("--campaign")
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 250)]
    metafunc.parametrize("seed", range(*map(int, chosen.split(":"))) if chosen else [*range(12), *slow])


class Case(Drawer):
    def __init__(self, seed):
        super().__init__(seed)
        self.seed = seed
        # Unfused gates reuse their kernels, which halves the time. The passes have a campaign of their own.
        self.fusion = seed % 11 == 10
        self.device_wires = None
        if self.chance(0.5):
            labels = [*self.labels, "idle"] if self.chance(0.3) else self.labels
            self.device_wires = self.some(labels, len(labels))
        self.oracle = "default.qubit"
        self.num_outcomes = 0
        self.postselections = [None, None, 0, 1]

    def draw_circuit(self, noise=0.0, feedback=0.0):
        self.body = self.steps()
        if self.chance(noise):
            self.oracle, self.device_wires = "default.mixed", self.labels
            added = [self.channel() for _ in range(self.pick([1, 2]))]
        else:
            self.num_outcomes = self.pick([1, 1, 2]) if self.chance(feedback) else 0
            added = [self.feedback(self.pick(self.postselections)) for _ in range(self.num_outcomes)]
        for step in added:
            self.body.insert(self.random.integers(min(1, len(self.body)), len(self.body) + 1), step)

    def function(self, measurements):
        def circuit(x):
            results = [step(x) for step in self.body]
            outcomes = [each for each in results if isinstance(each, qml.ops.MeasurementValue)]
            return tuple(measure(x, outcomes) for measure in measurements)

        return circuit

    def tape(self, measurements, x):
        return qml.tape.make_qscript(self.function(measurements))(x)

    def node(self, measurements, **options):
        device = qml.device("qcompile.qubit", wires=self.device_wires, seed=self.seed, fusion=self.fusion)
        return qml.QNode(self.function(measurements), device, **options)

    def exact(self, measurements, x):
        """The oracle's results. It takes broadcast rows one by one."""
        if np.ndim(x) > 1:
            return [
                np.array(each) for each in zip(*(self.exact(measurements, row) for row in x.T), strict=True)
            ]
        tape = self.tape(measurements, x)
        if self.num_outcomes:  # PennyLane's deferral overlooks NumPy's integers in looking for a free label
            (tape,), _ = qml.map_wires(tape, {label: str(label) + "'" for label in self.labels})
        if self.oracle == "default.mixed":  # it lacks most gates, and takes other roots than default.qubit
            tape = tape.copy(operations=list(map(as_matrix, tape.operations)))
        qml.ops.CompositeOp._eigs.clear()  # it confuses equal sums whose wires come in different orders
        device = qml.device(self.oracle, wires=None if self.num_outcomes else self.device_wires)
        (results,) = qml.execute([tape], device, interface=None)
        return list(results) if len(measurements) > 1 else [results]

    def exact_measurement(self):
        wires, observable, word = self.some(self.labels), self.observable(), self.word(self.labels)
        angle = self.angle()
        choices = [
            lambda x, outcomes: qml.expval(observable),
            lambda x, outcomes: qml.expval(observable),
            lambda x, outcomes: qml.var(observable),
            lambda x, outcomes: qml.probs(wires),
            lambda x, outcomes: qml.probs(op=word),
            lambda x, outcomes: qml.density_matrix(wires),
            lambda x, outcomes: qml.purity(wires),
            lambda x, outcomes: qml.vn_entropy(wires[:1], log_base=2),
        ]
        if len(wires) > 1:
            choices.append(lambda x, outcomes: qml.mutual_info(wires[:1], wires[1:2]))
        if not self.is_broadcast:
            choices.append(lambda x, outcomes: qml.expval(qml.dot([angle(x), 0.5], [word, qml.X(wires[0])])))
        if self.num_outcomes:
            choices += 2 * [
                lambda x, outcomes: qml.probs(op=outcomes),
                lambda x, outcomes: qml.var(outcomes[0] + 2 * outcomes[-1]),
            ]
        elif self.device_wires or self.tape([], self.x).wires:
            choices += 2 * [lambda x, outcomes: qml.probs()]
            choices += 2 * [lambda x, outcomes: qml.state()]
        return self.pick(choices)


def as_matrix(operation):
    if isinstance(operation, qml.operation.Channel):
        return operation
    return qml.QubitUnitary(np.array(qml.matrix(operation, wire_order=operation.wires)), operation.wires)


def assert_close(found, expected, tolerance=1e-7):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0, equal_nan=False)


def gradient_of(loss, x, interface):
    if interface == "autograd":
        return qml.grad(loss)(qml.numpy.array(x))
    if interface == "torch":
        torch = pytest.importorskip("torch")
        value = loss(x := torch.tensor(x, requires_grad=True)) + 0 * x.sum()
        return torch.autograd.grad(value, x)[0].numpy()
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        return np.array(jax.grad(loss)(jax.numpy.array(x)))


def hessian_product(loss, x, direction, interface):
    if interface == "autograd":
        return gradient_of(lambda x: qml.math.sum(qml.grad(loss)(x) * direction), x, interface)
    if interface == "torch":
        torch = pytest.importorskip("torch")
        point, tangent = torch.tensor(x), torch.tensor(direction)
        return torch.autograd.functional.vhp(lambda x: loss(x) + 0 * x.sum(), point, tangent)[1].numpy()
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        return np.array(jax.jvp(jax.grad(loss), [jax.numpy.array(x)], [jax.numpy.array(direction)])[1])


def check_values_and_gradient(case):
    case.is_broadcast = case.chance(0.15)
    case.draw_circuit(noise=0.0 if case.is_broadcast else 0.15, feedback=0.2)
    measurements = [case.exact_measurement() for _ in range(case.pick([1, 1, 2, 3]))]
    x = case.x
    if case.is_broadcast:
        rows = x[:, None] + [case.number() for _ in range(case.pick([1, 2]))]
        x = rows if case.tape([], rows).batch_size else x
    node = case.node(measurements, device_vjp=case.chance(0.3))
    expected = case.exact(measurements, x)
    for found, right in zip(node(x), expected, strict=True):
        assert_close(found, right)
    if case.chance(0.6):
        check_gradient(case, node, measurements, x)
        entropies = qml.measurements.VnEntropyMP | qml.measurements.MutualInfoMP  # singular at a pure state
        if not any(isinstance(each, entropies) for each in case.tape(measurements, x).measurements):
            check_second_derivative(case, node, measurements, x)


def random_loss(case, measurements, x):
    """A real linear function of the results."""
    weights = [
        case.random.normal(size=(*np.shape(each), 2)) @ [1, 1j] for each in case.exact(measurements, x)
    ]

    def loss(results):
        return sum(
            qml.math.sum(qml.math.real(result * qml.math.convert_like(np.asarray(weight), result)))
            for result, weight in zip(results, weights, strict=True)
        )

    return loss


def random_interface(case):
    return case.pick(["autograd"] * 26 + ["torch"] * 3 + ["jax"]) if case.seed >= 12 else "autograd"


def check_second_derivative(case, node, measurements, x):
    loss = random_loss(case, measurements, x)
    first, second = case.random.normal(size=(2, *x.shape))
    step = 5 * STEP  # a second difference magnifies the rounding more
    corners = [
        one * other * loss(case.exact(measurements, x + step * (one * first + other * second)))
        for one, other in product((1, -1), repeat=2)
    ]
    found = hessian_product(lambda x: loss(node(x)), x, first, random_interface(case))
    assert np.sum(found * second) == pytest.approx(sum(corners) / (2 * step) ** 2, rel=1e-5, abs=1e-5)


def check_gradient(case, node, measurements, x):
    loss = random_loss(case, measurements, x)
    # The slope along one random direction is wrong if any entry of the gradient is.
    direction = case.random.normal(size=x.shape)
    ahead, behind = (loss(case.exact(measurements, x + step * direction)) for step in (STEP, -STEP))
    gradient = gradient_of(lambda x: loss(node(x)), x, random_interface(case))
    assert_close(np.sum(gradient * direction), (ahead - behind) / (2 * STEP), 1e-5)


def branches(tape, labels):
    """Each sequence of mid-circuit outcomes with its state, whose norm gives its chance."""
    found = [({}, np.eye(2 ** len(labels))[0])]
    for operation in tape.operations:
        if isinstance(operation, qml.ops.MidMeasure):
            kraus = [np.outer(np.eye(2)[0 if operation.reset else bit], np.eye(2)[bit]) for bit in (0, 1)]
            found = [
                (bits | {operation: bit}, qml.math.expand_matrix(kraus[bit], operation.wires, labels) @ state)
                for (bits, state), bit in product(found, (0, 1))
                if operation.postselect in (None, bit)
            ]
        elif isinstance(operation, qml.ops.Conditional):
            matrix = qml.matrix(operation.base, wire_order=labels)
            found = [(b, matrix @ state if operation.meas_val.concretize(b) else state) for b, state in found]
        else:
            matrix = qml.matrix(operation, wire_order=labels)
            found = [(bits, matrix @ state) for bits, state in found]
    total = np.linalg.norm([state for _, state in found])
    return [(bits, state / total) for bits, state in found if np.linalg.norm(state) > 1e-7]


def projectors(measurement, bits, labels):
    """For each value of a measurement, its projector. Sampled wires have the value of their binary number."""
    if measurement.mv is not None:
        return {float(measurement.mv.concretize(bits)): np.eye(2 ** len(labels))}
    if measurement.obs is None:
        numbers = np.diag(np.arange(2.0 ** len(measurement.wires)))
        matrix = qml.math.expand_matrix(numbers, measurement.wires, labels)
    else:
        matrix = qml.matrix(measurement.obs, wire_order=labels)
    found = defaultdict(float)
    levels, vectors = np.linalg.eigh(matrix)
    for level, vector in zip(levels, vectors.T, strict=True):
        found[round(level, 6)] += np.outer(vector, vector.conj())
    return found


def joint_distribution(tape, measurements, labels):
    """Of one shot. Given the mid-circuit outcomes, default.qubit's groups are independent."""
    _, groups = _group_measurements(list(measurements))
    places = np.argsort([member for group in groups for member in group])
    chances = Counter()
    for bits, state in branches(tape, labels):
        weight = np.vdot(state, state).real
        tables = []
        for group in groups:
            parts = {(): state / np.sqrt(weight)}
            for member in group:
                by_value = projectors(measurements[member], bits, labels)
                parts = {(*key, v): p @ part for key, part in parts.items() for v, p in by_value.items()}
            tables.append([(key, np.vdot(v, v).real) for key, v in parts.items() if np.linalg.norm(v) > 1e-7])
        for entries in product(*tables):
            values = np.array([value for key, _ in entries for value in key])[places]
            chances[tuple(values)] += weight * np.prod([chance for _, chance in entries])
    return chances


def assert_drawn_from(rows, chances):
    """Each row must be possible. By Bernstein's inequality a count is out with a chance below 1e-8."""
    values, chances = np.array(list(chances)), np.array(list(chances.values()))
    distances = np.abs(np.asarray(rows, float)[:, None] - values).max(-1)
    assert distances.min(-1).max() < 1e-5
    counts = np.bincount(distances.argmin(-1), minlength=len(values))
    bound = np.sqrt(2 * 20 * len(rows) * chances * np.abs(1 - chances)) + 2 * 20 / 3
    assert (np.abs(counts - len(rows) * chances) < bound).all()


def as_numbers(samples):
    return samples @ 2 ** np.arange(samples.shape[1])[::-1] if samples.ndim == 2 else samples


def check_correlations(case):
    case.draw_circuit(feedback=0.4)

    def draw():
        wires, word = case.some(case.labels), case.word(case.labels, case.pick(["Z", "XZ", "XYZ"]))
        matrix = qml.Hermitian(case.hermitian(wires[:2]), wires[:2])
        choices = [
            lambda x, outcomes: qml.sample(word),
            lambda x, outcomes: qml.sample(word),
            lambda x, outcomes: qml.sample(0.5 * word + 0.25 * word),
            lambda x, outcomes: qml.sample(wires=wires),
            lambda x, outcomes: qml.sample(matrix),
        ]
        if case.num_outcomes:
            choices += 2 * [lambda x, outcomes: qml.sample(outcomes[-1])]
        return case.pick(choices)

    measurements = [draw() for _ in range(case.pick([2, 3]))]
    results = case.node(measurements, shots=SHOTS, postselect_mode=case.pick([None, "fill-shots"]))(case.x)
    tape = case.tape(measurements, case.x)
    rows = np.transpose(list(map(as_numbers, results)))
    assert_drawn_from(rows, joint_distribution(tape, tape.measurements, case.labels))


def check_single_shots_of_a_sum(case):
    case.draw_circuit(feedback=0.3)
    observable = qml.sum(case.pauli_sum(case.labels), 0.7 * case.word(case.labels)).simplify()
    measurements = [lambda x, outcomes: qml.expval(observable)]
    rows = case.node(measurements, shots=[(1, 200)], postselect_mode="fill-shots")(case.x)
    weights = list(observable.pauli_rep.values())
    terms = [qml.expval(word.operation(case.labels)) for word in observable.pauli_rep]
    chances = Counter()
    for values, chance in joint_distribution(case.tape([], case.x), terms, case.labels).items():
        chances[(round(np.dot(weights, values).real, 6),)] += chance
    assert_drawn_from(rows, chances)


def check_estimates(case):
    case.draw_circuit(noise=0.2, feedback=0.2)
    wires, observable, word = case.some(case.labels), case.observable(), case.word(case.labels)
    exact = [
        lambda x, outcomes: qml.expval(observable),
        lambda x, outcomes: qml.var(word),
        lambda x, outcomes: qml.probs(op=word),
        lambda x, outcomes: qml.probs(wires),
    ]
    sampled = [*exact[:-1], lambda x, outcomes: qml.counts(wires=wires, all_outcomes=True)]
    expected, vector = case.exact(exact, case.x), [4000, 6000]
    for shots, (*estimates, counts) in zip(
        vector, case.node(sampled, shots=vector, postselect_mode="fill-shots")(case.x), strict=True
    ):
        frequencies = np.array([counts[key] for key in sorted(counts)]) / shots
        assert not frequencies[expected[-1] < 1e-13].any()
        # By Hoeffding's inequality a mean of values within ±1 is further out with a chance below 1e-8.
        bound = np.sqrt(2 * 20 / shots)
        for found, right, scale in zip([*estimates, frequencies], expected, [3, 2, 0.5, 0.5], strict=True):
            assert_close(found, right, scale * bound)


def check_parameter_shift(case):
    """The rule that gives gradients with shots, on exact values."""
    case.trains_states, case.postselections = False, [None]
    case.draw_circuit(feedback=0.4)
    case.body.append(lambda x: qml.RY(x[0], case.labels[0]))  # PennyLane fails if it has only phases to shift
    observable, wires = case.observable(), case.some(case.labels)
    measurements = [lambda x, outcomes: qml.expval(observable), lambda x, outcomes: qml.probs(wires)]
    node = case.node(measurements, diff_method="parameter-shift", gradient_kwargs={"fallback_fn": None})
    check_gradient(case, node, measurements, case.x)


def check_import(case):
    case.is_symbolic = True
    case.draw_circuit(noise=0.15, feedback=0.3)
    is_numbered = all(isinstance(label, int | np.integer) and label >= 0 for label in case.labels)
    wires = None if is_numbered and case.chance(0.7) else case.some(case.labels, len(case.labels))
    observable, word, read = case.observable(), case.word(case.labels), case.some(case.labels)
    measure = case.pick(
        [
            lambda x, outcomes: qml.expval(observable),
            lambda x, outcomes: qml.expval(observable),
            lambda x, outcomes: qml.probs(read),
            lambda x, outcomes: qml.probs(op=word),
        ]
    )
    tape = case.tape([measure], qml.numpy.array(case.x + case.random.normal(size=NUM_PARAMETERS)))
    circuit, (final,) = qx.from_pennylane(tape, wires=wires), tape.measurements
    if isinstance(final, qml.measurements.ExpectationMP):
        output = qx.expval(qx.from_pennylane(final.obs, wires=wires))
    else:
        output = qx.probabilities(bits=range(case.num_outcomes, case.num_outcomes + len(final.wires)))
    # The program must also be right at other values than those it was converted with.
    values = case.tape([], qml.numpy.array(case.x)).get_parameters()
    theta = [entry for value in values if qml.math.requires_grad(value) for entry in np.ravel(value)]
    assert_close(
        qx.compile(circuit, output, fusion=case.fusion)(theta or None), case.exact([measure], case.x)[0]
    )


CHECKS = [
    *[check_values_and_gradient] * 4,
    check_parameter_shift,
    *[check_import] * 3,
    check_correlations,
    check_correlations,
    check_single_shots_of_a_sum,
    check_estimates,
]


@pytest.mark.filterwarnings(
    "ignore:Output seems independent of input", "ignore:Casting complex values to real"
)
def test_a_random_tape(seed):
    CHECKS[seed % len(CHECKS)](Case(seed))
