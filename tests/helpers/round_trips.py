"""What the campaigns on files share: the NumPy oracle, run on the steps that a loaded circuit has recorded.

Nothing is compiled, so a case is cheap, and a difference is the reader's or the writer's.
"""

import numpy as np
import pytest

import qcompile as qx
from qcompile.frontend.gates.statements import Repetition
from qcompile.frontend.gates.table import GATES
from qcompile.ir.expression import evaluate
from tests.helpers import mixed_oracle, oracle
from tests.helpers.mixed_oracle import DYNAMIC, NOISE
from tests.helpers.oracle import assert_close
from tests.helpers.random_programs import Leaf, RandomCircuit
from tests.helpers.special_programs import SpecialCircuit


def parametrize_seeds(metafunc, quick, slow):
    if "seed" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--campaign")
        usual = [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, slow))]
        metafunc.parametrize("seed", range(*map(int, chosen.split(":"))) if chosen else usual)


def random_state(random, size):
    state = random.normal(size=(size, 2)) @ [1, 1j]
    return state / np.linalg.norm(state)


def unrolled(steps, values, counters=()):
    """Each instruction as it runs, with numbers for angles."""
    for step in steps:
        if isinstance(step, Repetition):
            for iteration in range(step.times):
                yield from unrolled(step.body, values, (*counters, iteration))
        else:
            yield step._replace(angles=[evaluate(x, values, dict(enumerate(counters))) for x in step.angles])


def leaves_of(instruction, dims):
    name, angles, wires, controls, data, condition, invert, *_ = instruction
    data, functions = getattr(data, "array", data), [lambda _, x=x: x for x in angles]
    wires, controls, condition = list(wires), dict(controls), dict(condition)
    if name == "measure":
        flips = [Leaf(oracle.Step("x", wires), condition)] if invert else []
        return [*flips, Leaf(mixed_oracle.Step(name, wires), condition, data), *flips]
    if name in ("rx", "ry", "rz") and data:
        name, data = "level", (name[1], data)
    elif name in ("clock", "fourier", "csum"):
        (matrix,) = mixed_oracle.kraus_operators(name, [dims[wire] for wire in wires], None, None)
        name, data = "unitary", np.linalg.matrix_power(matrix, data)
    elif name == "pauli_rotation" or (name in GATES and name != "swap"):
        return [Leaf(oracle.Step(name, wires, controls, functions, data), condition)]
    return [Leaf(mixed_oracle.Step(name, wires, data, *functions, controls=controls), condition)]


class Replay(RandomCircuit):
    """A case whose steps are given."""

    def __init__(self, dims, bit_levels, body, confusion=None):
        self.dims, self.bit_levels, self.body, self.confusion = tuple(dims), bit_levels, body, confusion
        self.terminal = []

    @classmethod
    def of(cls, circuit, values):
        steps = unrolled(circuit._recording.statements, values)
        body = [leaf for step in steps for leaf in leaves_of(step, circuit.dims)]
        confusion = circuit._confusion and circuit._confusion.array.real
        return cls(circuit.dims, [bit._levels for bit in circuit._recording.bits], body, confusion)


NO_WEIGHTS = {"w": 0, "x": 0}


def densities(case, values, start):
    """For each value of the bits, its probability times the density matrix that goes with it."""
    tensor = np.outer(start, start.conj()).reshape(2 * case.dims)
    parts = case.evolved(
        {(0,) * len(case.bit_levels): tensor}, case.body + case.terminal, NO_WEIGHTS | values
    )
    result = np.zeros((*case.bit_levels, *tensor.shape), complex)
    for bits, part in parts.items():
        result[bits] = part
    return result


def draw_case(random, *, qudits, noise):
    """A small circuit, generic or special, and values for it."""
    kinds = [(), (), DYNAMIC, *([NOISE, NOISE + DYNAMIC] if noise else [])]
    names, count = kinds[random.integers(len(kinds))], int(random.choice([0, 1, 2, 3, 5, 8]))
    wires = random.integers(1, 4 if names else 5)
    if random.random() < 0.5:
        case = SpecialCircuit(random, [2] * wires, min(count, 5), names)
    else:
        case = RandomCircuit(
            random, random.choice([2, 2, 3] if qudits else [2], wires).tolist(), count, names
        )
    return case, {name: case.draw_values(shape) for name, shape in case.shapes.items()}


def assert_is_the_case(loaded, case, values):
    """By the oracle, from a random start. One case in fifty is compiled too."""
    assert list(loaded.parameters.items()) == list(case.shapes.items())
    start, replay = random_state(case.random, case.size), Replay.of(loaded, values)
    if case.names or case.terminal:
        expected = densities(case, values, start)
        assert_close(densities(replay, values, start), expected)
        return
    expected = case.state(values, start)
    assert_close(replay.state(NO_WEIGHTS, start), expected)
    if case.random.random() < 0.02:
        assert_close(qx.compile(loaded, threads=1)(values, initial_state=start), expected)


def assert_takes_the_same_noise(loaded, case, values):
    """Each name and each width has a strength of its own, so the channels tell which rule was applied."""
    gates = [
        step
        for step in unrolled(case.circuit._recording.statements, values)
        if step.name not in NOISE + DYNAMIC
    ]
    widths = {(step.name, len(step.wires + step.controls)) for step in gates if step.wires or step.controls}
    keys = [name for name, _ in sorted(widths) if case.random.random() < 0.5]
    keys += sorted({width for _, width in widths})
    model = qx.NoiseModel(after={key: ("depolarize", 1 / (2 + rank)) for rank, key in enumerate(keys)})

    def outline(circuit):
        steps = unrolled(circuit.with_noise(model)._recording.statements, values)
        return [
            (step.name, {*step.wires, *dict(step.controls)}, step.angles if step.name in NOISE else None)
            for step in steps
            if step.wires or step.controls
        ]

    assert outline(loaded) == outline(case.circuit)
