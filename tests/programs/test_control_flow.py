"""Postselection and loops on outcomes, against closed forms and a simulation that follows each outcome."""

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir
from tests.helpers.oracle import apply, assert_close, derivative, gate_matrix

WIRES, BITS = 3, 2


def draw_block(random, depth, in_loop):
    """Each statement is a tuple that starts with its kind."""
    block = []
    for _ in range(random.integers(1, 5)):
        wire, bit, value = int(random.integers(WIRES)), int(random.integers(BITS)), int(random.integers(2))
        kinds = ["ry", "ry", "cx", "measure", "measure", "reset", "postselect"]
        kinds += ["when", "when", "repeat"] * (depth < 3) + ["break", "continue"] * (in_loop and depth > 1)
        match kind := str(random.choice(kinds)):
            case "when":
                if depth:  # it could otherwise contradict a block around it
                    block.append(("measure", wire, bit, 0, 0))
                block.append((kind, bit, value, draw_block(random, depth + 1, in_loop)))
            case "repeat":
                block.append((kind, 2, draw_block(random, depth + 1, True)))
            case _:
                block.append((kind, wire, bit, value, random.uniform(0.5, 1.5)))
    return block


def record(circuit, block, bits, t):
    for kind, *fields in block:
        if kind == "when":
            with circuit.when(bits[fields[0]], fields[1]):
                record(circuit, fields[2], bits, t)
        elif kind == "repeat":
            with circuit.repeat(fields[0]):
                record(circuit, fields[1], bits, t)
        elif kind in ("break", "continue"):
            getattr(circuit, f"{kind}_loop")()
        else:
            wire, bit, value, factor = fields
            if kind in ("ry", "postselect"):  # so that each outcome can occur
                circuit.ry(factor * t, wire)
            if kind == "cx":
                circuit.cx(wire, (wire + 1) % WIRES)
            elif kind == "reset":
                circuit.reset(wire)
            elif kind != "ry":
                circuit.measure(wire, value if kind == "postselect" else None, into=bits[bit])


def follow(block, paths, t):
    """A path is its bits and the jump that it is making. Each has an unnormalized density matrix."""

    def joined(*parts):
        total = {}
        for key, matrix in (item for part in parts for item in part):
            total[key] = total.get(key, 0) + matrix
        return total

    def turned(matrix, gate, wires):
        return apply(apply(matrix, gate, wires), gate.conj(), [WIRES + wire for wire in wires])

    for kind, *fields in block:
        is_running = {
            key: key[1] is None and (kind != "when" or key[0][fields[0]] == fields[1]) for key in paths
        }
        running = {key: matrix for key, matrix in paths.items() if is_running[key]}
        waiting = [item for item in paths.items() if not is_running[item[0]]]
        if kind == "when":
            found = follow(fields[2], running, t).items()
        elif kind == "repeat":
            for _ in range(fields[0]):
                ended = follow(fields[1], running, t).items()
                running = joined(
                    [((bits, jump if jump == "break" else None), each) for (bits, jump), each in ended]
                )
            found = [((bits, None), each) for (bits, _), each in running.items()]
        else:
            found, (wire, bit, value, factor) = [], fields
            for (bits, _), matrix in running.items():
                if kind in ("ry", "postselect"):
                    matrix = turned(matrix, gate_matrix("ry", [factor * t]), [wire])
                if kind == "cx":
                    matrix = turned(matrix, np.eye(4)[[0, 1, 3, 2]], [wire, (wire + 1) % WIRES])
                if kind in ("ry", "cx", "break", "continue"):
                    found.append(((bits, None if kind in ("ry", "cx") else kind), matrix))
                    continue
                for level in [value] if kind == "postselect" else [0, 1]:
                    jump = np.outer(np.eye(2)[0 if kind == "reset" else level], np.eye(2)[level])
                    after = bits if kind == "reset" else (*bits[:bit], level, *bits[bit + 1 :])
                    found.append(((after, None), turned(matrix, jump, [wire])))
        paths = joined(waiting, found)
    return paths


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--campaign")
        slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 150)]
        metafunc.parametrize("seed", range(*map(int, chosen.split(":"))) if chosen else [*range(6), *slow])


def test_random_control_flow(monkeypatch, seed):
    random, circuit = np.random.default_rng(seed), qx.Circuit(WIRES)
    opening = [("ry", wire, 0, 0, 1.0 + wire / 3) for wire in range(WIRES)]
    block = [
        *opening,
        ("measure", 0, 0, 0, 0),
        *opening,
        *draw_block(random, 0, False),
        *draw_block(random, 0, False),
        *opening,
    ]
    bits = [circuit._new_bit(0) for _ in range(BITS)]
    record(circuit, block, bits, circuit.parameter("t"))

    def truth(t):
        start = np.eye(1, 4**WIRES).reshape([2] * 2 * WIRES)
        chances, total = np.zeros([2] * BITS), 0
        for (values, _), matrix in follow(block, {((0,) * BITS, None): start}, t).items():
            chances[values] += np.trace(matrix.reshape(8, 8)).real
            total = total + matrix.reshape(8, 8)
        return np.append(chances, total.real) / chances.sum()

    outputs, expected = (qx.probabilities(), qx.density_matrix()), truth(1.1)
    for method in (None, "histories"):
        program = qx.compile(circuit, outputs, method=method, tier="general")
        assert_close(np.append(*program(1.1)), expected)
    program = qx.compile(ir.parse(qx.compile(circuit, outputs).ir("lowered")), tier="general")
    cotangents = random.normal(size=4), random.normal(size=(8, 8))
    slope = derivative(lambda t: truth(t) @ np.append(*cotangents), np.array(1.1))
    assert_close(program.vjp(1.1, cotangents), slope)
    assert_close(np.append(*program.jvp(1.1, 1.0)[1]) @ np.append(*cotangents), slope)
    if seed % 2:
        monkeypatch.setattr("qcompile.methods.history_tree._MOST_SINGLE_RUNS", 0)
    if seed % 3 == 0:
        monkeypatch.setattr("qcompile.methods.history_tree._BATCH_BYTES", 2000)
    rows = qx.compile(circuit, qx.samples(2000), method="histories", tier="general")(1.1, seed=seed)
    assert np.abs(np.bincount(rows @ [2, 1], minlength=4) / 2000 - expected[:4]).max() < 0.055


def test_a_postselected_state_stays_pure_and_has_every_derivative():
    circuit = qx.Circuit(2)
    t = circuit.parameter("t")
    bit = circuit.ry(t, 0).cry(2 * t, 0, 1).h(0).measure(0, postselect=1)
    with circuit.when(bit, 1):
        circuit.x(0)

    def state(t):
        kept = np.array([np.cos(t / 2) - np.sin(t / 2) * np.cos(t), -np.sin(t / 2) * np.sin(t), 0, 0])
        return kept / np.linalg.norm(kept)

    program = qx.compile(circuit, (qx.state(), qx.variance(qx.Z(1)), qx.probabilities()))
    mean = state(0.8) ** 2 @ [1, -1, 1, -1]
    assert_close(np.hstack(program(0.8)), [*state(0.8), 1 - mean**2, 0, 1])
    assert_close(
        program.vjp(0.8, ([1, 2, 3, 4], None, None)),
        derivative(lambda t: state(t) @ [1, 2, 3, 4], np.array(0.8)),
    )
    energy = qx.compile(circuit, qx.expval(qx.X(1) + 2))
    assert_close(energy.hessian(0.8)[0, 0], derivative(lambda t: energy.value_and_grad(t)[1], np.array(0.8)))
    with pytest.raises(ValueError, match="no shift rule"):
        energy.parameter_shift(0.8)


@pytest.mark.parametrize("output", [qx.probabilities(), qx.samples(3)])
def test_an_outcome_that_cannot_occur(output):
    circuit = qx.Circuit(1)
    circuit.measure(0, postselect=1)
    with pytest.raises(ValueError, match="cannot occur"):
        qx.compile(circuit, output)()


def until_success(most):
    """Wire 1 has the parity of the attempts after the first."""
    circuit = qx.Circuit(2)
    t = circuit.parameter("t")
    bit = circuit.ry(t, 0).measure(0)
    with circuit.repeat_until(bit, 1, most=most):
        circuit.ry(t, 0).x(1).measure(0, into=bit)
    return circuit


@pytest.mark.parametrize("method", [None, "histories"])
def test_repeat_until_success(method):
    def odd(t):
        return np.cos(t / 2) ** 2 / (1 + np.cos(t / 2) ** 2)

    program = qx.compile(until_success(1000), qx.probabilities([1]), method=method)
    assert_close(program(1.2), [1 - odd(1.2), odd(1.2)])
    if method is None:
        assert_close(program.vjp(1.2, [0, 1]), derivative(odd, np.array(1.2)))
    assert qx.compile(until_success(10**6), qx.counts(50), method=method)(1.2, seed=0) == {"1": 50}
    for output in (qx.probabilities(), qx.samples(100)):
        with pytest.raises(ValueError, match="has not ended within its limit of 3 iterations"):
            qx.compile(until_success(3), output, method=method)(1.2, seed=0)


def test_a_wire_or_a_bit_that_is_done_with_costs_nothing():
    circuit = qx.Circuit(61).h(0)
    for ancilla in range(1, 61):
        with circuit.when(circuit.cry(0.3, 0, ancilla).measure(ancilla), 1):
            circuit.z(0)
    assert_close(qx.compile(circuit, qx.expval(qx.X(0)), tier="general")(), np.cos(0.15) ** 60)
    ones = qx.compile(circuit, qx.samples(2000), tier="general")(seed=0).mean()
    assert ones == pytest.approx(np.sin(0.15) ** 2 / 2, rel=0.15)


def test_a_final_measurement_that_is_flipped_or_reset_stays_a_state_vector():
    circuit = qx.Circuit(12)
    for wire in range(12):
        circuit.ry(0.3, wire).measure(wire)
        circuit.x(wire) if wire % 2 else circuit.reset(wire)
    assert "a state vector of 12 wires." in qx.compile(circuit, qx.samples(5)).explain()
