"""Derivatives of the first to the third order of random programs, against differences of the oracle.

`pytest tests/programs/test_campaign_derivatives.py --campaign 0:5000 -n auto` runs that range of seeds.
"""

import pickle
import sys
from copy import copy

import numpy as np
import pytest

import qcompile as qx
from qcompile import ir
from tests.helpers.oracle import assert_close, derivative
from tests.helpers.random_programs import draw_circuit
from tests.helpers.special_programs import draw_special_circuit
from tests.helpers.symmetric_programs import draw_symmetric_circuit
from tests.helpers.trained_matrices import draw_matrix_circuit, with_snapshot
from tests.programs.test_campaign import Truth, draw_options, draw_output, unit_vectors

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the guard pages need mprotect")

START = "initial_state"


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("--campaign")
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(9, 150)]
    metafunc.parametrize("seed", range(*map(int, chosen.split(":"))) if chosen else [*range(9), *slow])


def entropy_of(truth, wires):
    spectrum = np.linalg.eigvalsh(truth.reduced(wires))
    return -np.sum(spectrum * np.log(spectrum))


def draw_exact_output(case, is_pure, truth, changes_norm):
    """`truth` is at the values of the call. Off the unit sphere a variance is a matter of convention."""
    wires = case.random.permutation(len(case.dims))[:1].tolist()
    if case.random.random() < 0.3 and np.linalg.eigvalsh(truth.reduced(wires)).min() > 0.03:
        return qx.entropy(wires), lambda truth: entropy_of(truth, wires)
    while True:
        output, find = draw_output(case, is_pure)
        if not (changes_norm and output._name == "variance"):
            return output, find


class Problem:
    """A random program, and a point at which to differentiate it."""

    def __init__(self, case, options):
        random, self.case = case.random, case
        self.matrices = getattr(case, "matrices", {})
        self.point = {name: case.draw_values(shape) for name, shape in case.shapes.items()} | self.matrices
        if random.random() < 0.3:
            self.point[START] = unit_vectors(random, case.size)
        # In single precision the constant of an observable does not follow the norm of the start.
        self.names = [name for name in self.point if name != START or options["dtype"] == "complex128"]
        is_pure = not (case.names or options["method"])
        changes_norm = START in self.names or bool(self.matrices)
        count, at_end = random.choice([1, 1, 2]), self.truth(case, self.point)
        drawn = [draw_exact_output(case, is_pure, at_end, changes_norm) for _ in range(count)]
        outputs, self.finders = [output for output, _ in drawn], [(case, find) for _, find in drawn]
        if hasattr(case, "matrices") and random.random() < 0.5:
            early, cut = copy(case), int(random.integers(len(case.body) + 1))
            early.body, early.bits = case.body[:cut], []
            output, find = draw_exact_output(early, is_pure, self.truth(early, self.point), changes_norm)
            with_snapshot(case, cut, output)
            outputs.append(qx.snapshot("early"))
            self.finders.append((early, find))
        self.program = qx.compile(case.circuit, tuple(outputs), **options).bind(getattr(case, "counts", {}))
        if random.random() < 0.1:
            self.program = pickle.loads(pickle.dumps(self.program))

    def truth(self, case, point):
        return Truth(case, point, point.get(START, np.eye(1, case.size)[0]))

    def expected(self, point):
        """All the results in one vector."""
        return flat([find(self.truth(case, point)) for case, find in self.finders])

    def call(self, method, point, *arguments, **keywords):
        values = {name: value for name, value in point.items() if name != START}
        return method(values, *arguments, initial_state=point.get(START), **keywords)

    def draw_tangent(self, names):
        random = self.case.random
        tangent = {name: 0.1 * random.normal(size=np.shape(self.point[name])) for name in names}
        return tangent | ({START: unit_vectors(random, self.case.size) / 4} if START in names else {})


def flat(results):
    return np.concatenate([np.ravel(result) for result in results])


def along(function, point, tangents):
    """The mixed derivative of a function of a point."""
    if not tangents:
        return function(point)
    first, *others = tangents

    def moved(step):
        return along(function, {name: x + step * first.get(name, 0) for name, x in point.items()}, others)

    # A second difference divides the rounding errors by the step twice, so the step is a longer one.
    return derivative(lambda step: moved(2.5 * step), np.array(0.0)) / 2.5


def check_derivatives(case, options):
    random, dtype, problem = case.random, options["dtype"], Problem(case, options)
    program, point, names = problem.program, problem.point, problem.names
    results = problem.call(program, point)
    assert_close(flat(results), problem.expected(point), dtype)
    if random.random() < 0.15:
        jacobians = problem.call(program.jacobian, point, wrt=["w"])
        tangent = problem.draw_tangent(["w"])
        found = flat(jacobian["w"] @ tangent["w"] for jacobian in jacobians)
        assert_close(found, along(problem.expected, point, [tangent]), dtype)
    order = int(random.choice([0, 1, 1, 1, 2]))
    some = [[name for name in names if random.random() < 0.7] for _ in range(order)]
    tangents, last = list(map(problem.draw_tangent, some)), problem.draw_tangent(names)
    if tangents:
        found = problem.call(program._derivative, point, tangents)
        assert_close(flat(found), along(problem.expected, point, tangents), dtype)

    # A third difference of the oracle would be slow and rough, so forward mode is the witness there.
    higher = flat(problem.call(program._derivative, point, [*tangents, last]))
    if order < 2:
        assert_close(higher, along(problem.expected, point, [*tangents, last]), dtype)
    cotangents = [unit_vectors(random, np.size(result)).reshape(np.shape(result)) for result in results]
    gradient = problem.call(program._derivative_vjp, point, tangents, cotangents, wrt=names)
    slope = sum(np.vdot(gradient[name], last[name]).real for name in names)
    assert_close(slope, np.vdot(flat(cotangents), higher).real, dtype)
    engine = program._engine.activity.latest.executable
    for module in (module for part in engine.parts for module in part.schedule[:2]):
        assert ir.to_text(ir.parse(ir.to_text(module))) == ir.to_text(module)


def draw_case(seed):
    kinds = (
        draw_circuit,
        draw_matrix_circuit,
        draw_special_circuit,
        draw_matrix_circuit,
        draw_symmetric_circuit,
    )
    return kinds[seed % 5](np.random.default_rng(seed))


def test_derivatives_of_a_random_program(machine, monkeypatch, seed):
    case = draw_case(seed)
    check_derivatives(case, draw_options(case, machine, monkeypatch))
