"""Random programs that mix the features and the settings, against the oracle, with guarded buffers.

Each seed is a whole case: one in five is generic, one has a symmetry, and three are made of what generic
draws never meet.
`pytest tests/programs/test_campaign.py --campaign 0:20000 -n auto` runs that range of them.
"""

import math
import pickle
import sys
from collections import Counter
from functools import cached_property, reduce

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir, passes
from qcompile.backends.common import checkpoints
from qcompile.backends.cpu import execution, workspace
from tests.helpers import guards
from tests.helpers.oracle import apply, assert_close, derivative, word_matrix, word_observable
from tests.helpers.random_programs import draw_circuit
from tests.helpers.special_programs import draw_special_circuit
from tests.helpers.symmetric_programs import draw_symmetric_circuit
from tests.helpers.user_passes import halve_rotations, through_text
from tests.methods.test_mixed_conformance import force_histories

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the guard pages need mprotect")

SHOTS = 1500
TO_Z = {
    "X": np.array([[1, 1], [1, -1]]) / 2**0.5,
    "Y": np.array([[1, -1j], [1, 1j]]) / 2**0.5,
    "Z": np.eye(2),
}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--campaign")
        counts = {
            "dump": (12, 300),
            "gpu": (6, 150),
            "cones": (8, 250),
            "mps": (10, 300),
            "program": (60, 1500),
        }
        quick, every = counts[metafunc.function.__name__.rpartition("_")[2]]
        slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, every)]
        metafunc.parametrize(
            "seed", range(*map(int, chosen.split(":"))) if chosen else [*range(quick), *slow]
        )


class Truth:
    """What the oracle finds for one row. It holds ρ as left·right†, which is small for a pure state."""

    def __init__(self, case, values, start):
        self.case, self.values, self.start = case, values, start
        if case.names or start.ndim == 2:
            self.left = sum(self.parts.values()).reshape(case.size, case.size)
            self.right = np.eye(case.size)
        else:
            self.left = self.right = case.state(values, start)[:, None]

    @cached_property
    def parts(self):
        case, start = self.case, self.start
        density = start if start.ndim == 2 else np.outer(start, start.conj())
        return case.evolved(
            {(0,) * len(case.bit_levels): density.reshape(2 * case.dims)}, case.body, self.values
        )

    def reduced(self, wires):
        size = math.prod(self.case.dims[wire] for wire in wires)
        left, right = (
            np.moveaxis(side.reshape(*self.case.dims, -1), wires, range(len(wires))).reshape(size, -1)
            for side in (self.left, self.right)
        )
        return left @ right.conj().T

    def marginal(self, wires):
        misreading = reduce(np.kron, [self.case.misreading(self.case.dims[wire]) for wire in wires])
        return self.reduced(wires).diagonal().real @ misreading

    def of_word(self, letters, wires):
        """The chances of the outcomes that are read when these qubits are measured along these axes."""
        turn = reduce(np.kron, [TO_Z[letter] for letter in letters])
        misreading = reduce(np.kron, [self.case.misreading(2)] * len(wires))
        return (turn @ self.reduced(wires) @ turn.conj().T).diagonal().real @ misreading

    def of_bits(self):
        case = self.case
        if not case.measured:
            return self.marginal([leaf.step.wires[0] for leaf in case.terminal])
        chances = np.zeros(case.bit_levels)
        for bits, tensor in case.evolved(self.parts, case.terminal, self.values).items():
            chances[bits] = np.trace(tensor.reshape(case.size, -1)).real
        return chances.ravel()

    def moment(self, terms, power):
        image = self.left.reshape(*self.case.dims, -1)
        for _ in range(power):
            image = sum(
                factor(self.values["w"]) / 4 * apply(image, matrix, wires)
                for factor, matrix, wires, _ in terms
            )
        return np.vdot(self.right, image).real


def draw_observable(case):
    """Pauli words and matrices, with coefficients that may be trained."""
    random, terms = case.random, []
    qubits = [wire for wire, levels in enumerate(case.dims) if levels == 2]
    for _ in range(random.integers(1, 5)):
        if qubits and random.random() < 0.8:
            wires = random.permutation(qubits)[: random.integers(1, 6)].tolist()
            letters = "".join(random.choice(list(random.choice(["XYZ", "IXYZ", "Z"])), len(wires)))
            terms.append((case.angle(), word_matrix(letters), wires, word_observable(letters, wires)))
        else:
            factor, matrix, wires = case.draw_term()
            terms.append((factor, matrix / 3, wires, qx.Hermitian(matrix / 3, *wires)))
    if random.random() < 0.1:  # it cancels to nothing, or to its other terms
        factor, matrix, wires, operator = terms[0]
        terms.append((factor, -matrix, wires, -operator))
    return sum(factor(case.symbols["w"]) / 4 * operator for factor, _, _, operator in terms), terms


def draw_output(case, is_pure):
    """An exact output, and the function that finds it in a Truth."""
    random = case.random
    wires = random.permutation(len(case.dims))[: random.integers(1, 4)].tolist()
    kinds = ["expval", "expval", "expvals", "variance", "probabilities", "density", "purity", "fidelity"]
    match random.choice(kinds + ["state"] * 3 * is_pure + ["bits"] * 3 * bool(case.bits)):
        case "state":
            return qx.state(), lambda truth: truth.left[:, 0]
        case "expval":
            observable, terms = draw_observable(case)
            slope, constant = random.choice([0, 0, 0.5]), random.choice([0, 0, -2])
            return (
                qx.expval(observable + slope * case.symbols["x"] + constant),
                lambda truth: (
                    truth.moment(terms, 1) + (slope * truth.values["x"] + constant) * truth.moment([], 0)
                ),
            )
        case "expvals":
            observables, lists = zip(*(draw_observable(case) for _ in range(3)), strict=True)
            return qx.expval(observables), lambda truth: [truth.moment(terms, 1) for terms in lists]
        case "variance":
            observable, terms = draw_observable(case)
            return qx.variance(observable), lambda truth: truth.moment(terms, 2) - truth.moment(terms, 1) ** 2
        case "probabilities":
            return qx.probabilities(wires), lambda truth: truth.marginal(wires)
        case "bits":
            return qx.probabilities(), Truth.of_bits
        case "density":
            return qx.density_matrix(wires), lambda truth: truth.reduced(wires)
        case "purity":
            return qx.purity(wires), lambda truth: np.linalg.norm(truth.reduced(wires)) ** 2
        case "fidelity":
            target = unit_vectors(random, math.prod(case.dims[wire] for wire in wires))
            return qx.fidelity(
                target, wires
            ), lambda truth: np.vdot(target, truth.reduced(wires) @ target).real


def unit_vectors(random, *shape):
    vectors = random.normal(size=shape) + 1j * random.normal(size=shape)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def draw_options(case, machine, monkeypatch):
    random = case.random
    tiles = {"tile": 2 ** int(random.integers(1, 8)), "run": int(random.choice([1, 2]))}
    machine(int(random.choice([128, 256, 512])), **(tiles if random.random() < 0.8 else {}))
    guards.install(monkeypatch, against_end=random.random() < 0.5)
    if random.random() < 0.3:
        monkeypatch.setattr(execution, "_ROW_PER_THREAD_BYTES", 0)
    if random.random() < 0.3:
        monkeypatch.setattr(checkpoints, "_BUDGET", 0)
    if random.random() < 0.15:  # on so small a state a block would never pay
        monkeypatch.setattr("qcompile.passes.dense._Costs.of_block", lambda *_: 1)
    monkeypatch.setattr("qcompile.passes.tapering._RESTORING_WORK", 0)  # nor would tapering, for most outputs
    if random.random() < 0.3 and case.stochastic_steps < 8:
        force_histories(monkeypatch, int(random.choice([1, 1 << 20])))
    return {
        "dtype": str(random.choice(["complex64", "complex128"])),
        "threads": int(random.integers(1, 4)),
        "fusion": random.random() < 0.9,
        "disable": [name for name in passes.__all__ if random.random() < 0.05],
        "tier": str(random.choice(["general", "fused", "fused"])),
        "method": "density" if case.size <= 32 and random.random() < 0.1 else None,
    }


class Call:
    """Values and a start, any of which may be a batch."""

    def __init__(self, case, may_be_mixed, may_have_start=True):
        random, self.case = case.random, case
        self.rows = int(random.choice([0, 1, 2, 2, 3, 5]))
        shapes = dict(case.shapes)
        if random.random() < 0.3 and may_have_start:
            shapes["start"] = (case.size,)
        self.batched = {name for name in shapes if random.random() < 0.4} if random.random() < 0.35 else set()
        shapes = {name: (self.rows,) * (name in self.batched) + shape for name, shape in shapes.items()}
        self.arrays = {name: case.draw_values(shape) for name, shape in shapes.items()}
        self.keyword = "initial_state"
        if "start" in shapes:
            states = unit_vectors(random, *shapes["start"])
            if random.random() < 0.3:
                states = np.eye(1, case.size, random.integers(case.size), complex)[0] + 0 * states
            self.arrays["start"] = states
            if may_be_mixed and random.random() < 0.3:
                pure = states[..., :, None] * states[..., None, :].conj()
                self.arrays["start"] = 0.8 * pure + 0.2 * np.eye(case.size) / case.size
                self.keyword = "initial_density"
        self.values = {name: self.arrays[name] for name in case.shapes}
        rounding = 1 + random.choice([0, 0, 4e-6])  # of the norm, which must not reach the results
        self.keywords = {self.keyword: rounding * self.arrays["start"]} if "start" in shapes else {}

    def truths(self, arrays):
        for number in range(self.rows if self.batched else 1):
            row = {name: array[number] if name in self.batched else array for name, array in arrays.items()}
            yield Truth(self.case, row, row.get("start", np.eye(1, self.case.size)[0]))

    def rows_of(self, result):
        assert not self.batched or len(result) == self.rows
        return result if self.batched else [result]


def check_exact(case, call, options):
    random, dtype = case.random, options["dtype"]
    is_pure = not (
        case.names or options["method"] in ("density", "cones") or call.keyword == "initial_density"
    )
    outputs, finders = zip(
        *(draw_output(case, is_pure) for _ in range(random.choice([1, 1, 2, 3]))), strict=True
    )
    is_tuple = len(outputs) > 1
    program = qx.compile(case.circuit, outputs if is_tuple else outputs[0], **options)
    if random.random() < 0.1:
        program = pickle.loads(pickle.dumps(program))
    wrt = [*case.shapes] + ["initial_state"] * ("initial_state" in call.keywords and random.random() < 0.5)
    way = random.choice(["forward", "linearize", "linearize", "vjp"])
    if way == "linearize":
        results, pullback = program.linearize(call.values, wrt=wrt, **call.keywords)
    else:
        results = program(call.values, **call.keywords)
    results, truths = results if is_tuple else [results], list(call.truths(call.arrays))
    for result, find in zip(results, finders, strict=True):
        for row, truth in zip(call.rows_of(result), truths, strict=True):
            assert_close(row, find(truth), dtype)
    if way == "forward":
        return

    cotangents = [unit_vectors(random, np.size(result)).reshape(np.shape(result)) for result in results]
    if way == "linearize":
        gradient = pullback(cotangents if is_tuple else cotangents[0])
    elif not is_tuple and np.ndim(results[0]) == bool(call.batched):
        cotangents = [np.ones_like(results[0])]
        value, gradient = program.value_and_grad(call.values, wrt=wrt, **call.keywords)
        assert_close(value, results[0], dtype)
    else:
        gradient = program.vjp(
            call.values, cotangents if is_tuple else cotangents[0], wrt=wrt, **call.keywords
        )

    # The slope along one random direction is wrong if any entry of the gradient is.
    directions = {name: 0.1 * random.normal(size=array.shape) for name, array in call.values.items()}
    if "initial_state" in wrt:
        start, gradient["start"] = call.arrays["start"], gradient.pop("initial_state")
        change = unit_vectors(random, *start.shape) / 4  # and at right angles, since the norm has no meaning
        directions["start"] = change - start * np.sum(start.conj() * change, axis=-1, keepdims=True).real

    def loss(step):
        moved = {name: array + step * directions.get(name, 0) for name, array in call.arrays.items()}
        return sum(
            np.vdot(call.rows_of(cotangent)[number], find(truth)).real
            for number, truth in enumerate(call.truths(moved))
            for cotangent, find in zip(cotangents, finders, strict=True)
        )

    assert {name: np.shape(gradient[name]) for name in gradient} == {
        n: np.shape(d) for n, d in directions.items()
    }
    slope = sum(np.vdot(gradient[name], direction).real for name, direction in directions.items())
    assert_close(slope, derivative(loss, np.array(0.0)), dtype)


def check_shots(case, call, options):
    random = case.random
    wires = None if case.bits else random.permutation(len(case.dims))[:3].tolist()
    levels = case.bit_levels or [case.dims[wire] for wire in wires]
    if case.names and call.keyword != "initial_density" and random.random() < 0.5:
        options = options | {"method": "trajectories"}
    output = qx.counts if random.random() < 0.5 else qx.samples
    outputs = output(SHOTS, wires), qx.samples(SHOTS, wires), qx.samples(10, wires)
    program = qx.compile(case.circuit, outputs[: random.choice([1, 1, 3])], **options)
    results, *shared = program(call.values, seed=0, **call.keywords)
    for result, same, first in zip(*map(call.rows_of, [results, *shared]), strict=True) if shared else ():
        if output is qx.counts:
            assert result == Counter("".join(map(str, shot)) for shot in same)
        else:
            assert np.array_equal(result, same)
        assert np.array_equal(first, same[:10])
    for result, truth in zip(call.rows_of(results), call.truths(call.arrays), strict=True):
        counts = np.zeros(levels)
        for key, count in (result if output is qx.counts else Counter(map(tuple, result))).items():
            counts[tuple(map(int, key))] = count
        chances = np.clip(truth.of_bits() if case.bits else truth.marginal(wires), 0, 1)
        assert counts.sum() == SHOTS and not counts.ravel()[chances < 1e-12].any()
        # By Bernstein's inequality a count is further out with a chance below 2·exp(-20).
        bound = np.sqrt(2 * 20 * SHOTS * chances * (1 - chances)) + 2 * 20 / 3
        assert (np.abs(counts.ravel() - SHOTS * chances) < bound).all()


def check_estimates(case, call, options):
    """Words that agree on each wire, and so can share their shots."""
    random, qubits = case.random, [wire for wire, levels in enumerate(case.dims) if levels == 2]
    wires = random.permutation(qubits)[:3].tolist()
    letters, grouping = random.choice(list("XYZ"), len(wires)), random.choice([None, "qubitwise"])
    subsets = [subset for subset in np.ndindex(*[2] * len(wires)) if any(subset)]
    subsets = np.array(subsets)[random.permutation(len(subsets))[:3]]
    weights = random.choice([1.0, -1.0, 0.5], len(subsets))
    words = [word_observable(np.where(subset, letters, "I"), wires) for subset in subsets]
    observable = 1e6 + sum(weight * word for weight, word in zip(weights, words, strict=True))
    program = qx.compile(case.circuit, qx.expval(observable, shots=SHOTS, grouping=grouping), **options)
    results = program(call.values, seed=0, **call.keywords)
    values = weights * (-1.0) ** (np.array(list(np.ndindex(*[2] * len(wires)))) @ subsets.T)
    if grouping:
        values = values.sum(axis=1, keepdims=True)
    for result, truth in zip(call.rows_of(results), call.truths(call.arrays), strict=True):
        chances = np.clip(truth.of_word(letters, wires), 0, 1)
        means = chances @ values
        variance = (chances @ (values - means) ** 2).sum()
        bound = np.sqrt(2 * 20 * variance / SHOTS) + 2 * 20 / 3 * 2 * np.abs(weights).sum() / SHOTS
        assert abs(result - 1e6 - means.sum()) < (bound if variance > 1e-12 else 1e-8)


def draw_case(seed):
    draw = [draw_circuit, draw_symmetric_circuit, *[draw_special_circuit] * 3][seed % 5]
    return draw(np.random.default_rng(seed))


def test_a_random_program(machine, monkeypatch, seed):
    case = draw_case(seed)
    check_program(case, draw_options(case, machine, monkeypatch), seed)


def test_a_random_program_on_a_gpu(gpu, machine, monkeypatch, seed):
    case = draw_case(seed)
    options, random = draw_options(case, machine, monkeypatch), case.random
    tile, registers = 2 ** int(random.integers(3, 10)), int(random.choice([2, 4, 4, 8, 16]))
    machine(
        tile=tile,
        shared_tile=tile,
        run=int(random.choice([1, 4])),
        registers=registers,
        backward_registers=registers,
        smallest_stage=8,
    )
    if random.random() < 0.3:
        monkeypatch.setattr("qcompile.backends.cuda.sweeps._PART_BYTES", 64)
    if gpu:
        gpu.order = random.choice(["forward", "reversed", "random"])
    check_program(case, options | {"device": "cuda"}, seed)


def test_a_random_program_in_cones(machine, monkeypatch, seed):
    case = draw_case(seed)
    options = draw_options(case, machine, monkeypatch)
    check_program(case, options | {"method": "cones", "disable": [], "tier": "general"}, seed)


def test_a_random_program_as_an_mps(monkeypatch, seed):
    case = next(each for each in map(draw_case, range(seed, 10**9, 100_003)) if not each.names)
    if case.random.random() < 0.7:  # states this small would otherwise never be compressed
        monkeypatch.setattr("qcompile.methods.mps.evolution._FIRST_LIMIT", 1)
        monkeypatch.setattr("qcompile.methods.mps.evolution._LARGEST_UNCOMPRESSED", 1)
    if case.random.random() < 0.3:
        monkeypatch.setattr("qcompile.methods.mps.run._KEPT_BYTES", 0)
    options = {"method": "mps", "cutoff": 0, "dtype": "complex128", "fusion": case.random.random() < 0.8}
    check_program(case, options, seed)


def check_program(case, options, seed):
    call = Call(case, case.size <= 32, may_have_start=options["method"] not in ("cones", "mps"))
    if seed % 7 == 0:
        options["passes"] = [through_text, halve_rotations]
    before = {name: array.copy() for name, array in call.arrays.items()}
    check = case.random.choice([check_exact, check_shots, check_estimates], p=[0.8, 0.12, 0.08])
    (check if 2 in case.dims or check is not check_estimates else check_shots)(case, call, options)
    assert all(np.array_equal(before[name], array) for name, array in call.arrays.items())


def test_a_random_program_compiled_from_its_dump(machine, monkeypatch, seed):
    case = [draw_circuit, draw_special_circuit, draw_symmetric_circuit][seed // 3 % 3](
        np.random.default_rng(seed)
    )
    options = draw_options(case, machine, monkeypatch)
    observables, lists = zip(*(draw_observable(case) for _ in range(2)), strict=True)
    wires = case.random.permutation(len(case.dims))[:2].tolist()
    outputs = qx.expval([observables[0] + 3, observables[1]]), qx.density_matrix(wires)
    program = qx.compile(case.circuit, outputs[: 1 + seed % 3 // 2], **options)
    ran = [
        name
        for name in ("cancel_and_merge", "unroll_loops")
        if options["fusion"] and name not in options["disable"]
    ]
    text = program.ir(str(case.random.choice(["lowered", "optimized", "optimized", *ran])))
    again = qx.compile(ir.parse(text), dtype=options["dtype"], fusion=case.random.random() < 0.8)

    def truth(values):
        return Truth(case, values, np.eye(1, case.size)[0])

    values = {name: case.draw_values(shape) for name, shape in case.shapes.items()}
    results, pullback = again.linearize(values)
    means, *density = results if isinstance(results, tuple) else [results]
    assert_close(
        means, [truth(values).moment(lists[0], 1) + 3, truth(values).moment(lists[1], 1)], options["dtype"]
    )
    for matrix in density:
        assert_close(matrix, truth(values).reduced(wires), options["dtype"])
    gradient = pullback(([0, 1], None) if density else [0, 1])
    directions = {name: 0.1 * case.random.normal(size=np.shape(value)) for name, value in values.items()}

    def moved(step):
        return truth({name: values[name] + step * directions[name] for name in values}).moment(lists[1], 1)

    slope = sum(np.vdot(gradient[name], directions[name]) for name in values)
    assert_close(slope, derivative(moved, np.array(0.0)), options["dtype"])


def test_the_guards_see_a_buffer_that_is_too_short(monkeypatch):
    guards.install(monkeypatch, against_end=False)
    sizes = workspace._sizes
    shortened = {workspace.ARRAY.state: (1, (16 << 8) - 64)}
    monkeypatch.setattr(workspace, "_sizes", lambda *arguments: sizes(*arguments) | shortened)
    circuit = reduce(qx.Circuit.h, range(8), qx.Circuit(8))
    with pytest.raises(AssertionError, match="outside a buffer"):
        qx.compile(circuit, qx.probabilities())()
