"""Random circuits that conserve the number of ones, in their sector and as a whole state vector.

`pytest tests/methods/test_campaign_sector.py --campaign 0:20000 -n auto` runs that range of seeds.
"""

import sys
from functools import reduce
from operator import matmul

import numpy as np
import pytest
from scipy.stats import unitary_group

import qcompile as qx
from qcompile import chemistry, ir
from qcompile.backends.cpu.sector import encoding, execution
from tests.helpers import guards
from tests.helpers.oracle import assert_close, word_observable

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the guard pages need mprotect")


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("--campaign")
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(12, 400)]
    metafunc.parametrize("seed", range(*map(int, chosen.split(":"))) if chosen else [*range(12), *slow])


class Case:
    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.count = count = int(random.choice([2, 4, 4, 5, 6, 6, 7, 8, 8, 10]))
        wires = np.arange(count)
        labels = [0 * wires, wires % 2, wires % 2, 2 * wires // count, random.integers(3, size=count)]
        labels = labels[random.integers(len(labels))]
        self.groups = [wires[labels == label] for label in set(labels.tolist())]
        self.is_real = random.random() < 0.4
        self.circuit = circuit = qx.Circuit(count)
        self.w, self.x = circuit.parameter("w", 5), circuit.parameter("x")
        self.values = {"w": random.normal(size=5), "x": random.normal(size=(3,) * (random.random() < 0.3))}
        self.outputs = []
        for wire in np.flatnonzero(random.random(count) < 0.5).tolist():
            (circuit.x if random.random() < 0.8 else circuit.y)(wire)
        for _ in range(random.integers(1, 5)):
            self.add_section()
        self.outputs += [self.draw_output() for _ in range(random.integers(1, 3))]

    def add_section(self):
        circuit, random, name = self.circuit, self.random, f"s{len(self.values)}_{len(self.outputs)}"
        match random.choice(["plain"] * 5 + ["repeat", "scan", "given", "snapshot"]):
            case "plain":
                self.add_gates(8)
            case "repeat":
                with circuit.repeat(int(random.integers(4))):
                    self.add_gates(3)
            case "scan":
                with circuit.scan(self.w[:3]) as entry:
                    self.add_gates(3, entry)
            case "given":
                self.values[name] = int(random.integers(3))
                with circuit.repeat(circuit.parameter(name, dtype=int)):
                    self.add_gates(3)
            case "snapshot":
                with circuit.repeat(2):
                    self.add_gates(2)
                    circuit.snapshot(name, self.draw_output())
                self.outputs.append(qx.snapshot(name))

    def angle(self, entry=None):
        a, b = (self.w[int(each)] for each in self.random.integers(5, size=2))
        angles = [a, a, -0.5 * b, self.x, a + b, np.sin(a * self.x), 0.7, np.pi / 2]
        return angles[self.random.integers(len(angles))] + (0 if entry is None else entry)

    def pair(self):
        return self.random.permutation(self.groups[self.random.integers(len(self.groups))])[:2].tolist()

    def add_gates(self, most, entry=None):
        for _ in range(self.random.integers(1, most + 1)):
            first, second = self.pair(), self.pair()
            if len(first) == 2:
                self.add_gate(first, second, self.angle(entry))

    def add_gate(self, pair, other, angle):
        circuit, random, (p, q) = self.circuit, self.random, pair
        rest = [wire for wire in random.permutation(self.count).tolist() if wire not in pair]
        is_double = len({*pair, *other}) == 4
        kinds = ["single", "fermionic", "double", "double", "written out", "controlled", "swap", "cz"]
        match random.choice(kinds if self.is_real else [*kinds, "xxz", "phases", "matrix", "iswap"]):
            case "single":
                circuit.single_excitation(angle, p, q)
            case "double" if is_double and random.random() < 0.5:
                circuit.double_excitation(angle, p, other[0], q, other[1])
            case "double" if is_double:
                circuit.fermionic_excitation(angle, [p, other[0]], [q, other[1]])
            case "written out":
                circuit.cx(p, q).cry(angle, q, p).cx(p, q)
            case "controlled" if rest:
                circuit.single_excitation(angle, p, q, controls={rest[0]: int(random.integers(2))})
            case "swap":
                circuit.swap(p, q, controls=rest[: random.integers(2)])
            case "cz":
                circuit.cz(p, (rest or [q])[0]).z(q)
            case "xxz":
                circuit.rxx(angle, p, q).rzz(self.angle(), p, q).ryy(angle, p, q)
            case "phases":
                circuit.rz(angle, p).cp(self.angle(), q, (rest or [p])[0]).rzz(
                    self.angle(), p, (rest or [q])[0]
                )
            case "matrix":
                matrix = np.diag(np.exp(1j * random.normal(size=4)))
                matrix[1:3, 1:3] = unitary_group.rvs(2, random_state=random)
                circuit.unitary(matrix, p, q, controls=rest[: random.integers(2)])
            case "iswap":
                circuit.iswap(p, q)
            case _:
                circuit.fermionic_excitation(angle, [p], [q])

    def molecule(self):
        """Its integrals have the zeros of a point group with two classes."""
        orbitals, random = self.count // 2, self.random
        one, two = random.normal(size=(orbitals,) * 2), random.normal(size=(orbitals,) * 4)
        two *= reduce(np.add.outer, [random.integers(2, size=orbitals)] * 4) % 2 == 0
        for axes in ((1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 0, 1)):
            two = two + two.transpose(axes)
        return chemistry.MolecularHamiltonian((one + one.T) / 8, two / 64, 0.3, electrons=(0, 0))

    def words(self):
        random, terms = self.random, []
        for _ in range(random.integers(1, 12)):
            wires = random.permutation(self.count)[: random.integers(1, 6)].tolist()
            letters = random.choice(list(random.choice(["XY", "XYZZ", "IZ"])), len(wires))
            terms.append(self.angle() / 4 * word_observable("".join(letters), wires))
        return sum(terms)

    def draw_output(self):
        random = self.random
        wires = random.permutation(self.count)[: random.integers(1, 5)].tolist()
        match random.choice(["words"] * 3 + ["molecule"] * 3 + ["variance", "other", "other", "other"]):
            case "words":
                return qx.expval([self.words(), self.words()] if random.random() < 0.3 else self.words())
            case "molecule":
                return qx.expval(self.molecule())
            case "variance" if self.count <= 6 and random.random() < 0.5:
                return qx.variance(self.molecule())
            case "variance":
                hop = qx.X(0) @ qx.Y(1) - qx.Y(0) @ qx.X(1) + qx.X(0) @ qx.X(1) + qx.Y(0) @ qx.Y(1)
                return qx.variance(hop / 2 + reduce(matmul, map(qx.Z, wires)))
        target = unitary_group.rvs(1 << len(wires), random_state=random)[0]
        outputs = [qx.state(), qx.probabilities(wires), qx.density_matrix(wires), qx.purity(wires)]
        return [*outputs, qx.fidelity(target, wires)][random.integers(5)]

    def direction(self):
        return {name: self.random.normal(size=np.shape(self.values[name])) / 4 for name in ("w", "x")}


def force_a_way_to_run(random, monkeypatch):
    """Circuits this small would otherwise never take tiles or threads."""
    costs = [{}, {"_ROW_COST": 1e9, "_LISTED_COST": 1e9}, {"_STRIP_COST": 1e9, "_MOST_LISTED": 0}]
    for name, value in costs[random.integers(3)].items():
        monkeypatch.setattr(encoding, name, value)
    guards.install_for_sector(monkeypatch, against_end=random.random() < 0.5)
    if random.random() < 0.3:
        monkeypatch.setattr(execution, "_THREADED_WORK", 0)
        monkeypatch.setattr(execution, "_SHARED_REALS", 1)


def test_a_random_program(monkeypatch, seed):
    case = Case(seed)
    random, values, outputs = case.random, case.values, tuple(case.outputs)
    force_a_way_to_run(random, monkeypatch)
    dtype = str(random.choice(["complex128", "complex128", "complex64"]))
    options = {"dtype": dtype, "fusion": random.random() < 0.85, "threads": int(random.integers(1, 4))}
    sector = qx.compile(case.circuit, outputs, method="sector", **options)
    dense = qx.compile(case.circuit, outputs, method="statevector", tier="general")

    def assert_same(found, expected):
        for left, right in zip(found, expected, strict=True):
            size = max(np.abs(right).max(initial=0), 1)
            assert_close(np.asarray(left) / size, right / size, dtype)

    results = dense(values)
    assert_same(sector(values), results)
    cotangents = tuple(np.cos(7 * each + 1) for each in results)
    found, expected = (each.vjp(values, cotangents, wrt=["w", "x"]) for each in (sector, dense))
    assert_same(found.values(), expected.values())
    match seed % 4:
        case 0:
            tangent = case.direction()
            assert_same(*(each.jvp(values, tangent)[1] for each in (sector, dense)))
        case 1:  # a third derivative
            tangents, names = [case.direction(), case.direction()], ["w", "x"]
            found, expected = (
                each._derivative_vjp(values, tangents, cotangents, wrt=names) for each in (sector, dense)
            )
            assert_same(found.values(), expected.values())
        case 2:
            shots = qx.samples(40, random.permutation(case.count).tolist())
            methods = "sector", "statevector"
            found, expected = (
                qx.compile(case.circuit, shots, method=name)(values, seed=1) for name in methods
            )
            assert np.array_equal(found, expected)
        case 3:
            program = qx.compile(case.circuit, qx.expval([case.words(), case.molecule()]), method="sector")
            module = program.module(str(random.choice(["optimized", "scheduled", "find_excitations"])))
            assert ir.parse(ir.to_text(module)) == module
            assert_close(qx.compile(module, method="statevector", tier="general")(values), program(values))
