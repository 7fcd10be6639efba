import json
import math
import random
import re
import tracemalloc
from contextlib import nullcontext

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir
from qcompile._support.errors import InvalidValueError, ParseError
from qcompile.formats import save, source
from qcompile.formats.observables import reader
from qcompile.frontend.gates.statements import instructions
from qcompile.frontend.gates.table import CHANNELS, GATES, QUDIT_GATES
from qcompile.frontend.lowering import lower_circuit
from tests.formats.support import as_json, statements_of
from tests.helpers.fuzzing import damaged_json
from tests.helpers.paths import DATA

SAMPLES = {kind: DATA / f"{kind}_version_1.json" for kind in ("circuit", "observable")}
DIMS, QUBITS = (2, 2, 3, 2, 2), (0, 1, 3, 4)
UNITARY = [*GATES, *QUDIT_GATES, "unitary", "diagonal", "pauli_rotation"]
EVERY_NAME = [*UNITARY, *CHANNELS, "measure", "reset"]


def read_observable(text):
    return reader.read(source.from_text(text), None)


class Draw:
    """Seeded random circuits and observables that use every feature of the builder."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)

    def circuit(self, count, names=EVERY_NAME):
        circuit = qx.Circuit(dims=DIMS)
        shapes = {"w": (3, 2), 'é "\n': (), "unused": (0, 2), "a": (3,)}
        arrays = {name: circuit.parameter(name, shape) for name, shape in shapes.items()}
        self.fill(
            circuit, count, names, arrays, [arrays['é "\n'], *arrays["w"].ravel(), arrays["a"][2]], [], 0
        )
        return circuit

    def mixed_circuit(self, count):
        circuit = self.circuit(count)
        circuit.append(self.circuit(count, UNITARY).inverse(), [4, 0, 2, 1, 3], share=True)
        after = {1: ("depolarize", 0.2), 2: ("depolarize", self.random.random())}
        readout = self.numbers.uniform(0, 0.3, 2)
        by_wire = {4: readout, 0: 0.1, 2: np.eye(3)[::-1]}
        return circuit.with_noise(qx.NoiseModel(after=after, readout=self.random.choice([readout, by_wire])))

    def chance(self, p):
        return self.random.random() < p

    def angle(self, leaves):
        if self.chance(0.3):
            return self.random.gauss(0, 2)
        x, y = self.random.choices(leaves, k=2)
        forms = [x, x - y / 3, x * y, np.sin(x) / (2 + np.cos(y)), np.arctan(x) ** 2, 1.5 ** np.sin(y)]
        forms += [
            np.log(np.sqrt(1 + np.exp(np.sin(x)))),
            np.tan(np.arcsin(np.sin(x) / 2) * np.arccos(np.cos(y) / 2) / 2),
        ]
        leaves.append(self.random.choice(forms))
        return leaves[-1]

    def unitary(self, size):
        return np.linalg.qr(self.numbers.normal(size=(size, size, 2)) @ [1, 1j])[0].round(7)

    def kraus(self, size):
        return self.unitary(2 * size)[:, :size].reshape(2, size, size)

    def fill(self, circuit, count, names, arrays, leaves, bits, depth):
        for _ in range(count):
            block = nullcontext()
            if bits and not depth and self.chance(0.3):
                tested = self.random.sample(bits, min(len(bits), 2))
                block = circuit.when(tested, [self.random.randrange(2) for _ in tested])
            with block:
                if depth < 3 and self.chance(0.2):
                    self.loop(circuit, names, arrays, leaves, bits, depth)
                elif self.chance(0.05):
                    field = qx.Z(0) @ qx.Y(4) + leaves[0] * qx.X(0) + 2
                    circuit.evolve(field, self.angle(leaves), steps=2, order=2, controls={2: 1})
                else:
                    self.step(circuit, self.random.choice([*names, *names[-2:] * 2]), leaves, bits)

    def loop(self, circuit, names, arrays, leaves, bits, depth):
        w, a = arrays["w"], arrays["a"]
        rows = [w, w[::-1], w[[2, 0, 1]], np.sin(w.T @ w), self.numbers.normal(size=(2, 2)), a[:1]]
        rows.append([leaves[-1], 0.5, 2 * a[0]])
        with circuit.scan(self.random.choice(rows)) as row:
            with circuit.scan(row) if row.ndim else circuit.repeat(2) as inner:
                variable = row if inner is None else inner
                circuit.rz(variable, 0)
            self.fill(circuit, 2, names, arrays, [*leaves, *[row.sum()] * 8], bits, depth + 1)

    def step(self, circuit, name, leaves, bits):
        qubits, anywhere = self.random.sample(QUBITS, 4), self.random.sample(range(5), 2)
        size, add = math.prod(DIMS[wire] for wire in anywhere), getattr(circuit, name)
        arguments, wires, options = [], anywhere[:1], {}
        if name in ("rx", "ry", "rz") and self.chance(0.5):
            arguments, wires, options = [self.angle(leaves)], [2], {"levels": self.random.sample(range(3), 2)}
        elif name in GATES:
            arguments = [self.angle(leaves) for _ in range(GATES[name].angles)]
            wires = qubits[: GATES[name].wires]
        elif name in ("unitary", "diagonal", "kraus"):
            phases = np.exp(1j * self.numbers.normal(size=size))
            arrays = {"unitary": self.unitary(size), "diagonal": phases, "kraus": self.kraus(size)}
            arguments, wires = [arrays[name]], anywhere
        elif name == "thermal_relax":
            arguments, wires = [2 + np.sin(self.angle(leaves)), 1.5, 0.3], qubits[:1]
            options = {"excited": self.random.choice([0, 0.2])}
        elif name == "pauli_channel":
            arguments, wires = [{"XI": np.sin(self.angle(leaves)) ** 2 / 2, "YZ": 0.1}], qubits[:2]
        elif name in CHANNELS:
            arguments = [np.sin(self.angle(leaves)) ** 2]
            wires = anywhere if name == "depolarize" else qubits[:1]
        elif name == "shift":
            options = {"k": self.random.randint(-4, 4)}
        elif name == "csum":
            wires = anywhere
        elif name == "pauli_rotation":
            wires = qubits[:3]
        if name in UNITARY:
            free = [wire for wire in range(5) if wire not in wires and self.chance(0.2)]
            options["controls"] = {wire: self.random.randrange(DIMS[wire]) for wire in free}
        if name == "pauli_rotation":
            add(self.angle(leaves), 0.3 * qx.X(wires[0]) @ qx.Y(wires[1]) @ qx.Z(wires[2]), **options)
        elif name == "measure":
            bits.append(add(*wires))
        else:
            add(*arguments, *wires, **options)

    def observable(self):
        circuit = qx.Circuit(1)
        leaves = [*circuit.parameter("a", 3), circuit.parameter("w", (3, 2))[1, 1]]
        total = qx.I(4) * self.random.random()
        for _ in range(3):
            first, second = self.random.sample(QUBITS, 2)
            qutrit, pair = (self.unitary(size) for size in (3, 6))
            total += self.angle(leaves) * (qx.X(first) @ (self.angle(leaves) * qx.Y(second)))
            total += self.angle(leaves) * qx.Y(first) @ qx.Hermitian(qutrit + qutrit.conj().T, 2)
        return total + qx.Hermitian(pair + pair.conj().T, 2, 0)

    def values(self, circuit):
        return {name: self.numbers.normal(size=shape) for name, shape in circuit.parameters.items()}


def assert_same_circuit(loaded, circuit):
    assert statements_of(loaded) == statements_of(circuit)  # expressions are interned, so this is exact
    assert list(loaded.parameters.items()) == list(circuit.parameters.items())
    assert (loaded.dims, len(loaded), loaded._confusion) == (circuit.dims, len(circuit), circuit._confusion)
    first, second = (
        [(bit._wire, bit._levels, bit._is_hidden) for bit in each._recording.bits]
        for each in (loaded, circuit)
    )
    assert first == second


def test_random_circuits_come_back_the_same():
    names, operators = set(), set()
    for seed in range(40):
        circuit = Draw(seed).mixed_circuit(12)
        text = as_json(circuit)
        loaded = qx.loads(text)
        assert_same_circuit(loaded, circuit)
        assert as_json(loaded) == text
        assert ir.to_text(lower_circuit(loaded).module) == ir.to_text(lower_circuit(circuit).module)
        names |= {step.name for step, _ in instructions(circuit._recording.statements)}
        operators |= {row["operator"] for row in json.loads(text)["expressions"]}
    assert names == set(EVERY_NAME)
    assert len(operators) == 16  # every one but subtract, which the builder turns into add


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 7))])
def test_loaded_files_give_the_same_results(seed, tmp_path):
    draw = Draw(seed)
    circuit, observable = draw.mixed_circuit(6 if seed else 3), draw.observable()
    save(circuit, tmp_path / "circuit.json")
    save(observable, tmp_path / "observable.json")
    loaded = qx.load(tmp_path / "circuit.json"), qx.load_observable(tmp_path / "observable.json")
    first, second = (
        qx.compile(c, (qx.expval(o), qx.probabilities())) for c, o in [(circuit, observable), loaded]
    )
    values = draw.values(circuit)
    assert second.ir("optimized") == first.ir("optimized")
    np.testing.assert_equal(second(values), first(values))


@pytest.mark.parametrize("seed", range(10))
def test_random_observables_come_back_the_same(seed):
    observable = Draw(seed).observable() * (1 + 0.1j * (seed % 2))
    text = as_json(observable)
    loaded = read_observable(text)
    assert list(loaded._weights().items()) == list(observable._weights().items())
    assert (loaded._matrices, loaded._wires) == (observable._matrices, observable._wires)
    assert as_json(loaded) == text


def test_an_observable_keeps_its_idle_wires_and_its_parameters_shapes():
    assert read_observable(as_json(qx.Z(0) @ qx.I(2))).matrix().shape == (8, 8)
    assert read_observable(as_json(qx.PauliSum())).terms == {}
    loaded = read_observable(as_json(qx.Circuit(1).parameter("h", 3)[1] * qx.Z(0)))
    other = qx.Circuit(1)
    other.parameter("h", 2)
    with pytest.raises(InvalidValueError, match=r"of shape \(3,\) belongs to another circuit"):
        qx.compile(other, qx.expval(loaded))


def test_floats_keep_every_bit():
    angles = [0.1 + 0.2, -0.0, 5e-324, 8e307, math.pi, 1e22, 3.0]
    circuit = qx.Circuit(1)
    for angle in angles:
        circuit.rx(angle, 0)
    steps = qx.loads(as_json(circuit))._recording.statements
    assert [step.angles[0].hex() for step in steps] == [angle.hex() for angle in angles]


def test_bits_that_openqasm_writes_twice_and_out_of_order():
    text = (
        "qreg q[3]; creg c[2]; measure q[0] -> c[1]; if (c == 2) measure q[1] -> c[1]; measure q[2] -> c[0];"
    )
    assert_same_circuit(qx.loads(as_json(qx.loads(text))), qx.loads(text))


def test_what_is_shared_is_written_once():
    circuit = qx.Circuit(1)
    angle = circuit.parameter("x")
    for _ in range(3000):  # as a tree it has 2**3000 leaves, and it is deeper than Python recurses
        angle = np.sin(angle) * angle
        circuit.rx(angle, 0)
    circuit = circuit.with_noise(qx.NoiseModel(after={"rx": ("kraus", Draw(0).kraus(2))}))
    text = as_json(circuit)
    assert [len(json.loads(text)[key]) for key in ("expressions", "matrices")] == [6001, 1]
    assert_same_circuit(qx.loads(text), circuit)


def test_the_samples_of_version_1():
    circuit, observable = qx.load(SAMPLES["circuit"]), qx.load_observable(SAMPLES["observable"])
    theta, field = np.array([[0.1, 0.2], [0.3, 0.4]]), 0.7
    program = qx.compile(circuit, (qx.expval(observable), qx.probabilities()))
    value, chances = program({"theta": theta, "field": field})
    # Wire 0 is turned, flipped by noise, measured and reset. If it is read as 1, the qutrit goes to level 2.
    one = (1 - 0.8 * math.cos(2 * (0.5 * 0.2 - 0.4))) / 2
    read_as_one = 0.75 * one + 0.125 * (1 - one)
    assert chances == pytest.approx([1 - read_as_one, read_as_one], abs=1e-12)
    assert value == pytest.approx(1.5 + math.sin(field) * math.cos(0.3) - 2 * read_as_one, abs=1e-12)


def circuit_of_version_2():
    circuit = qx.Circuit(2)
    z, steps = circuit.parameter("z", 2, complex), circuit.parameter("steps", dtype=int)
    circuit.prepare(z, 0).prepare([0.6, 0.8j], 1)
    with circuit.repeat(steps):
        circuit.unitary([[0, z[0] / abs(z[0])], [1, 0]], 1, controls=[0])
    with circuit.scan([1j, -1]) as phase:
        circuit.diagonal([1, phase], 0)
    return circuit.kraus([z[0] * np.eye(2), z[1] * np.diag([1, -1])], 1)


def dynamic_circuit_of_version_2():
    circuit = qx.Circuit(3)
    circuit.x(0).thermal_relax(2.0, 1.0, 1.0, 0).pauli_channel({"XI": 0.25, "IZ": 0.5}, 1, 0)
    circuit.measure(0)
    circuit.measure(1)
    done = circuit.h(2).measure(2, postselect=0)
    with circuit.repeat_until(done, most=60):
        circuit.h(2).measure(2, into=done)
        with circuit.when(done, 0):
            circuit.continue_loop()
        circuit.x(2)
    return circuit.with_noise(qx.NoiseModel(readout={1: (0.125, 0.0)}))


def test_the_sample_of_device_noise_and_control_flow():
    sample, circuit = DATA / "circuit_version_2_dynamic.json", dynamic_circuit_of_version_2()
    assert as_json(circuit) == sample.read_text(encoding="utf-8")
    assert_same_circuit(qx.load(sample), circuit)
    first, second = math.exp(-0.5), 0.25 + 0.75 * 0.125
    expected = np.kron(np.kron([1 - first, first], [1 - second, second]), [0, 1])
    assert qx.compile(qx.load(sample), qx.probabilities())() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"levels": 3', '"levels": 1', "levels"),
        ('"hidden": true', '"hidden": 1', "true or false"),
        ('"bit_and_value": [2, 0]', '"bit_and_value": [2, 2]', "values 0 to 1"),
        ('"bit_and_value": [2, 0]', '"bit_and_value": [9, 0]', "bits"),
        ('"level": 0', '"level": 2', "levels"),
        ('"most": 60', '"most": 0', "most"),
        ('["XI", "IZ"]', '["XI", "XI"]', "twice"),
        ('["XI", "IZ"]', '["XI"]', "words"),
        ('{"wire": 1, "matrix"', '{"wire": 3, "matrix"', "wires"),
        ("[2.0, 1.0, 1.0, 0.0]", "[2.0, 5.0, 1.0, 0.0]", "t2"),
    ],
)
def test_faults_in_device_noise_and_control_flow(old, new, message):
    text = (DATA / "circuit_version_2_dynamic.json").read_text(encoding="utf-8")
    assert old in text
    with pytest.raises(ParseError, match=message):
        qx.loads(text.replace(old, new))


def test_the_sample_of_version_2():
    sample, circuit = DATA / "circuit_version_2.json", circuit_of_version_2()
    assert as_json(circuit) == sample.read_text(encoding="utf-8")
    assert_same_circuit(qx.load(sample), circuit)
    value = qx.compile(qx.load(sample), qx.expval(qx.Z(1)))({"z": [0.6j, 0.8], "steps": 3})
    assert value == pytest.approx((0.36 - 0.64) ** 2, abs=1e-12)  # where wire 0 is 1, wire 1 is flipped


def test_only_a_file_that_needs_version_2_has_it():
    circuit = qx.Circuit(1)
    x, z = circuit.parameter("x"), qx.Circuit(1).parameter("z", dtype=complex)
    values = [circuit.copy(), x * qx.Z(0), circuit.diagonal([1, np.exp(1j * x)], 0), z.imag * qx.Z(0)]
    assert [json.loads(as_json(value))["version"] for value in values] == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"dtype": "int"', '"dtype": "bool"', "one of float, complex, int"),
        ('"repeat": "steps"', '"repeat": "z"', "the name of an integer parameter"),
        ('"entries": [1.0, 0.0, ', '"entries": [', "has 4 parts, found 2"),
        ('"wires": [1], "matrix": 0', '"wires": [1]', "needs the key 'matrix'"),
        ('"wires": [1], "matrix": 0', '"wires": [0], "matrix": 0', "wire 0 has been used"),
    ],
)
def test_the_steps_of_version_2_are_checked(old, new, message):
    text = as_json(circuit_of_version_2())
    with pytest.raises(ParseError, match=message):
        qx.loads(text.replace(old, new))


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    real = qx.Circuit(1)
    matrix = real.parameter("m", (2, 2))
    snapshot = qx.Circuit(1).snapshot("a", qx.state())
    for value, suffix, message in [
        (snapshot, "json", "snapshot"),
        (snapshot, "qasm", "snapshot"),
        (qx.Hermitian(matrix, 0), "json", "symbolic qx.Hermitian"),
        (circuit_of_version_2(), "qasm", "the complex parameter 'z'"),
        (real.unitary(matrix, 0), "qasm", "the symbolic unitary"),
        (qx.Circuit(1).prepare([0, 1], 0), "qasm", "the prepared state"),
    ]:
        with pytest.raises(InvalidValueError, match=message):
            qx.save(value, tmp_path / f"refused.{suffix}")


def test_each_loader_names_the_other():
    with pytest.raises(ParseError, match=r"holds an observable, not a circuit; load_observable\(\) reads it"):
        qx.load(SAMPLES["observable"])
    with pytest.raises(ParseError, match=r"holds a circuit, not an observable; load\(\) reads it"):
        qx.load_observable(SAMPLES["circuit"])
    with pytest.raises(ParseError, match=r"load_observable\(\) reads a table"):
        qx.loads('[["XZ", 0.5]]')


def test_what_cannot_be_loaded_is_not_saved(monkeypatch):
    circuit = qx.Circuit(1)
    with circuit.scan([1.0, 2.0]) as row:
        with pytest.raises(InvalidValueError, match="a loop that is still open"):
            as_json(circuit)
        with pytest.raises(InvalidValueError, match="a loop variable"):
            as_json(row * qx.Z(0))
    with pytest.raises(InvalidValueError, match="a number cannot be written"):
        as_json(qx.Z(0) * 1e300 * 1e300)
    monkeypatch.setattr("qcompile.formats.json_form.document.MAX_FILE_BYTES", 50)
    with pytest.raises(InvalidValueError, match="could not be loaded again"):
        as_json(circuit)


def circuit_with(steps="", tables="", dims="[2, 2, 3]"):
    tables += "," * bool(tables)
    return f'{{"format": "qcompile.circuit", "version": 1,\n"dims": {dims}, {tables}\n"steps": [{steps}]}}'


def observable_with(terms, tables=""):
    tables += "," * bool(tables)
    return f'{{"format": "qcompile.observable", "version": 1, "wires": [0, 1], {tables}\n"terms": [{terms}]}}'


def expressions(*rows):
    rows = ",\n".join(['{"operator": "counter", "loop": 0}', *rows])
    return f'"parameters": [{{"name": "t", "shape": [3]}}], "expressions": [{rows}]'


def loop(count, body):
    return f'{{"repeat": {count}, "steps": [{body}]}}'


def rx(angle):
    return f'{{"name": "rx", "angles": [{angle}], "wires": [0]}}'


WALK = '{"operator": "entry", "parameter": "t", "offset": 0, "shift": "#0"}'
SKEW = '"matrices": [{"real": [[1, 1], [0, 1]]}]'

# "»" marks where the error must point.
REFUSED = [
    ('{"format": "qcompile.circuit", "version": »3, "later": 1}', "newer version than 2"),
    ('{"format": "qcompile.circuit", "version": »true}', "expected a whole number, found true"),
    ('»{"format": "qcompile.circuit"}', "the key 'version' is missing"),
    ('{"format": »"cirq"}', 'expected "qcompile.circuit", found "cirq"'),
    (circuit_with()[:-1] + "»", "is the file cut short?"),
    (circuit_with() + "»[]", "not valid JSON: Extra data"),
    (circuit_with(tables='"name": »"bell"'), "name: unknown key; the keys here are format, version"),
    (circuit_with('{"name": "h", "wires": [0], "wires": »[1]}'), "the key 'wires' appears twice"),
    (circuit_with('{"name": "h", "wires": [0], "angles": »[]}'), "steps[0].angles: unknown key"),
    (circuit_with('{"name": "reset", "wires": [0], "controls": »[]}'), "unknown key"),
    (circuit_with('{"name": »"copy", "wires": []}'), "expected the name of a gate"),
    (circuit_with('{"name": "cx", "wires": »[0]}'), "expected a list of length 2"),
    (circuit_with('{"name": "h", "wires": [»0.5]}'), "steps[0].wires[0]: expected a whole number"),
    (circuit_with(loop(2, '\n»{"name": "h", "wires": [3]}')), "steps[0].steps[0]: h: wire 3 is out of range"),
    (circuit_with('»{"name": "h", "wires": [2]}'), "needs qubits"),
    (circuit_with('»{"name": "x", "wires": [0], "controls": [[2, 3]]}'), "has levels 0 to 2"),
    (circuit_with('{"name": "x", "wires": [0], "controls": [[1, 0], »[1, 1]]}'), "wire 1 is listed twice"),
    (circuit_with('»{"name": "bit_flip", "angles": [1.5], "wires": [0]}'), "must be from 0 to 1"),
    (circuit_with('{"name": "clock", "wires": [2], "power": »2}'), "1, or -1"),
    (circuit_with('{"name": "pauli_rotation", "angles": [1], "wires": [0], "word": »"XY"}'), "each of the 1"),
    (circuit_with('{"name": "measure", "wires": [0], "bit": »0}'), "the number of bits is 0"),
    (circuit_with('{"name": "measure", "wires": [2], "bit": »0}', '"bits": [0]'), "the bit has 2 levels"),
    (circuit_with('»{"name": "x", "wires": [0], "when": [[0, 2]]}', '"bits": [0]'), "the values 0 to 1"),
    (circuit_with('{"name": "unitary", "wires": [0], "matrix": »0}', SKEW), "not unitary"),
    (circuit_with('{"name": "unitary", "wires": [2], "matrix": »0}', SKEW), "shape (3, 3)"),
    (circuit_with(tables='"matrices": [{"real": [[1, 0], »[1]]}]'), "this row has the shape (1,)"),
    (circuit_with(tables='"readout": »[[1, 1], [0, 1]]'), "rows sum to 1"),
    *(
        (circuit_with(rx(f"»{x}")), "expected a finite number")
        for x in ("NaN", "-Infinity", "1e999", "9" * 400)
    ),
    (circuit_with(rx("»" + "9" * 5000)), "a number has 5,000 digits"),
    (circuit_with(rx('»"pi/2"')), "a reference to an expression"),
    (circuit_with(tables=expressions('{"operator": "sin", "operands": [»"#1"]}')), "not among the 1"),
    (circuit_with(tables=expressions('{"operator": »"eval", "operands": []}')), "one of entry"),
    (circuit_with(tables=expressions('»{"operator": "divide", "operands": ["#0", 0]}')), "divided by zero"),
    (circuit_with(tables=expressions(WALK.replace('"t"', '»"u"'))), "'u' is not declared"),
    (circuit_with(tables=expressions(WALK.replace(": 0", ": »3"))), "3 is out of range"),
    (circuit_with(rx('»"#1"'), expressions(WALK)), "used outside its loop"),
    (
        circuit_with(loop(3, rx('"#1"')) + "," + loop(4, rx('»"#1"')), expressions(WALK)),
        "steps[1].steps[0].angles[0]: an index into $t may reach position 3, outside its 3 entries",
    ),
    (
        circuit_with(
            loop(3, rx('»"#1"')), expressions('{"operator": "lookup", "table": [1], "index": "#0"}')
        ),
        "an index into a table may reach position 2",
    ),
    (
        circuit_with(loop(3, rx('»"#2"')), expressions(WALK, WALK.replace("#0", "#1"))),
        "must be made of counters and whole numbers",
    ),
    (circuit_with(tables='"parameters": [{"name": »"initial_state", "shape": []}]'), "reserved"),
    (circuit_with(tables='"parameters": [{"name": "t", "shape": »[100000, 100000]}]'), "over the limit"),
    (circuit_with(dims="»[2, 1000000000]"), "a dimension must be 2 to 1024"),
    (circuit_with(dims=f"»{[2] * 70_000}"), "the list has 70,000 items"),
    (circuit_with(loop(10**7, "»" + loop(10**7, ""))), "the limit is 1,000,000,000,000"),
    (circuit_with('{"repeat": 1, "steps": [' * 16 + "»" + loop(1, "") + "]}" * 16), "nest 17 deep"),
    (
        circuit_with(tables=expressions('{"operator": "multiply", "operands": [»1e308, "#0"]}')),
        "so must twice its value",
    ),
    ("»// exported\n" + circuit_with(), "JSON has no comments"),
    ("\n»/* exported */ " + observable_with(""), "JSON has no comments"),
    (circuit_with("»# no steps yet"), "JSON has no comments"),
    (f"»```json\n{circuit_with()}\n```", "a Markdown fence"),
    (
        circuit_with(
            f'{{"name": "unitary", "matrix": 0, "wires": »{list(range(2000))}}}', SKEW, [1024] * 2000
        ),
        "no file holds an array for 2,000 wires",
    ),
    ("[" * 100 + "»" + "[" * 10**6, "nest more than 100 deep"),
    (observable_with('{"coefficient": 1, "word": "X", "wires": »[2]}'), "not among the observable's wires"),
    (observable_with('{"coefficient": 1, "word": "XZ", "wires": »[1, 1]}'), "distinct"),
    (observable_with('{"coefficient": [1, »NaN], "word": "", "wires": []}'), "finite"),
    (observable_with('{"coefficient": 1, "product": [{"matrix": »0, "wires": [0]}]}', SKEW), "not Hermitian"),
    (
        observable_with('{"coefficient": 1, "factors": [»"#1"], "word": "", "wires": []}', expressions(WALK)),
        "used outside its loop",
    ),
]


@pytest.mark.parametrize(("text", "reason"), REFUSED, ids=[reason for _, reason in REFUSED])
def test_errors_give_the_cause_and_the_place(text, reason):
    before = text[: text.index("»")].split("\n")
    with pytest.raises(ParseError, match=re.escape(reason)) as caught:
        (read_observable if "qcompile.observable" in text else qx.loads)(text.replace("»", ""))
    assert (caught.value.line, caught.value.column) == (len(before), len(before[-1]) + 1)


@pytest.mark.parametrize("text", [circuit_with(rx(1) + ",\n"), circuit_with()[:-1] + ", }"], ids="]}")
def test_a_trailing_comma_is_named(text):
    with pytest.raises(ParseError, match=r"not valid JSON: .*comma"):
        qx.loads(text)


def test_large_declarations_take_little_memory():
    parameters = json.dumps([{"name": f"p{k}", "shape": [10_000, 10_000]} for k in range(3)])
    text = circuit_with(loop(10**12, rx(1)), f'"parameters": {parameters}')
    lists = "[" + "[]," * 10_000_000 + "[]]"
    tracemalloc.start()
    try:
        assert len(qx.loads(text)) == 10**12
        with pytest.raises(ParseError, match="more than 10,000,000 lists and objects"):
            qx.loads(lists)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_the_work_of_checking_indices_is_bounded(monkeypatch):
    monkeypatch.setattr("qcompile.formats.json_form.expressions.MAX_RECHECKS", 20)
    assert len(qx.loads(circuit_with(",".join([loop(3, rx('"#1"'))] * 30), expressions(WALK)))) == 90
    with pytest.raises(ParseError, match="loops of different counts share over 20"):
        qx.loads(circuit_with(",".join(loop(2 + k % 2, rx('"#1"')) for k in range(30)), expressions(WALK)))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", SAMPLES)
def test_a_damaged_random_file_gives_a_valid_result_or_a_parse_error(kind):
    generator, outcomes = random.Random(0), set()
    drawn = [
        Draw(seed).mixed_circuit(2) if kind == "circuit" else Draw(seed).observable() for seed in range(4)
    ]
    originals = list(map(as_json, drawn))
    for _ in range(4000):
        text = damaged_json(generator, generator.choice(originals))
        try:
            result = qx.loads(text) if kind == "circuit" else read_observable(text)
        except ParseError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        as_json(result)
        if kind == "circuit":
            ir.verify(lower_circuit(result).module)
    assert outcomes == {"read", "refused"}
