import ast
import math
import pickle
import random
import re
from dataclasses import replace
from functools import reduce
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from scipy.linalg import expm

from qcompile import ir
from qcompile._support.errors import InvalidTypeError, InvalidValueError, ParseError
from qcompile.ir import Module, gate_algebra, interpret, parse, to_text, transform, verify
from qcompile.ir.expression import (
    BINARY_OPERATORS,
    FUNCTIONS,
    Expression,
    add,
    apply,
    counter,
    entry,
    evaluate,
    is_trained,
    lookup,
    postorder,
    rewriter,
    scale,
)
from qcompile.ir.interpreter import expectations, matrix_of
from qcompile.ir.masks import Span, first_wire, mask_of, parity, union, wires_of
from qcompile.ir.module import Kernel, Loop, Readout, Sweep
from qcompile.ir.operations import (
    Block,
    Constant,
    Dense,
    Diagonal,
    Observe,
    Operation,
    Permutation,
    Rotation,
    Term,
)
from tests.helpers.paths import ROOT

SAMPLE = (ROOT / "tests/data/ir_version_1.txt").read_text(encoding="utf-8")
MIXED_SAMPLE = (ROOT / "tests/data/ir_version_1_mixed.txt").read_text(encoding="utf-8")

A, B = entry("t", 0), entry("t", 1)
PARAMETERS = (("t", (3,)),)
VALUES = {"t": np.array([0.3, -1.1, 0.7])}
DIMS = (2, 3, 2, 2)
PAULIS = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)


def rx(weight, wire=0):
    return Rotation(1 << wire, (Term(weight, 0),))


def angle_module(weight):
    return Module((2,), PARAMETERS, (rx(weight),))


def parse_angle(text):
    return parse(f"wires 1 parameter $t (3) rotate X0 ({text})").body[0].terms[0].weight


def chain(length):
    return reduce(lambda total, k: add(total, entry("t", k % 3)), range(1, length), A)


# Random gates, and their matrices by Kronecker products


def random_state(rng, dims):
    state = rng.normal(size=math.prod(dims)) + 1j * rng.normal(size=math.prod(dims))
    return state / np.linalg.norm(state)


def random_unitary(rng, size):
    return np.linalg.qr(rng.normal(size=(size, size)) + 1j * rng.normal(size=(size, size)))[0]


def random_rotation(rng, wires):
    qubits = [wire for wire in wires if DIMS[wire] == 2]
    flips, *words = (mask_of(wire for wire in qubits if rng.random() < 0.5) for _ in range(4))
    words = [signs for signs in words if parity(signs & flips) == parity(words[0] & flips)]
    weights = [float(rng.normal()), A, scale(0.5, B), apply("multiply", A, B)]
    return Rotation(flips, tuple(Term(weights[rng.integers(4)], signs) for signs in words))


def random_gate(rng):
    order = rng.permutation(len(DIMS)).tolist()
    count = rng.integers(1, 4)
    wires, size = tuple(order[:count]), math.prod(DIMS[wire] for wire in order[:count])
    dense = Dense(wires, Constant(random_unitary(rng, size)))
    gate = [
        random_rotation(rng, wires),
        Diagonal(wires, Constant(np.exp(1j * rng.normal(size=size)))),
        Permutation(wires, tuple(rng.permutation(size).tolist())),
        dense,
        Block(wires, (random_rotation(rng, wires), dense, random_rotation(rng, wires))),
    ][rng.integers(5)]
    controls = [(wire, int(rng.integers(DIMS[wire]))) for wire in sorted(order[count:]) if rng.random() < 0.4]
    return replace(gate, controls=tuple(controls))


def kron(factors, dims=DIMS):
    return reduce(np.kron, [factors.get(wire, np.eye(dimension)) for wire, dimension in enumerate(dims)])


def unit(dimension, row, column):
    return np.outer(np.eye(dimension)[row], np.eye(dimension)[column])


def embed(matrix, wires, dims=DIMS):
    states = list(product(*(range(dims[wire]) for wire in wires)))
    return sum(
        matrix[row, column]
        * kron({w: unit(dims[w], states[row][k], states[column][k]) for k, w in enumerate(wires)}, dims)
        for row, column in zip(*np.nonzero(matrix), strict=True)
    )


def word_matrix(flips, signs):
    letters = {wire: "IXZY"[(flips >> wire & 1) + 2 * (signs >> wire & 1)] for wire in range(len(DIMS))}
    return kron({wire: PAULIS[letter] for wire, letter in letters.items() if letter != "I"})


def full_matrix(*gates):
    total = identity = kron({})
    for gate in gates:
        match gate:
            case Rotation():
                words = (
                    evaluate(t.weight, VALUES, {}) * word_matrix(gate.flips, t.signs) for t in gate.terms
                )
                matrix = expm(-0.5j * sum(words))
            case Diagonal():
                matrix = embed(np.diag(gate.entries.array), gate.wires)
            case Permutation():
                matrix = embed(
                    sum(unit(len(gate.images), to, j) for j, to in enumerate(gate.images)), gate.wires
                )
            case Dense():
                matrix = embed(gate.matrix.array, gate.wires)
            case Block():
                matrix = full_matrix(*gate.members)
        projector = kron({wire: unit(DIMS[wire], level, level) for wire, level in gate.controls})
        total = (identity + projector @ (matrix - identity)) @ total
    return total


@pytest.fixture(params=range(12))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def gates(rng):
    return tuple(random_gate(rng) for _ in range(6))


# The package


def test_the_public_names_and_the_imports():
    assert {"Module", "interpret", "parse", "to_text", "verify"} < set(ir.__all__)
    assert {kind.__name__ for kind in get_args(Operation)} < set(ir.__all__)
    for path in Path(ir.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("qcompile"):
                assert node.module.startswith(("qcompile.ir", "qcompile._support")), path


@pytest.mark.parametrize("function", [parse, to_text, verify])
def test_an_argument_of_the_wrong_type_is_named(function):
    with pytest.raises(InvalidTypeError, match="not bytes"):
        function(b"wires 1")


def test_the_documented_example_runs():
    scope = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/ir.md").read_text(encoding="utf-8"), re.S)[1], scope)
    assert_close((abs(scope["state"]) ** 2).reshape(4, 2).sum(axis=1), [0.5, 0, 0, 0.5])


# Expressions


def test_equal_expressions_are_one_object():
    assert apply("sin", add(A, B)) is apply("sin", add(entry("t", 0), entry("t", 1)))
    assert add(A, B) is not add(A, entry("t", 2))
    assert entry("t", 0, 1.0) is B


def test_exact_simplifications():
    assert apply("sqrt", apply("add", 1.0, 3.0)) == 2.0
    assert apply("subtract", A, A) == scale(0.0, A) == 0.0
    assert add(0.0, A) is scale(2.0, scale(0.5, A)) is apply("power", A, 1) is A
    assert add(A, scale(2.0, A)) is apply("multiply", A, 3) is scale(3.0, A)
    assert apply("divide", A, 4.0) is scale(0.25, A)
    assert apply("divide", A, 3.0).operator == "divide"  # 1/3 is not a float
    assert lookup((0.5, 0.7), 1.0) == 0.7


@pytest.mark.parametrize(
    "arguments", [("log", 0.0), ("sqrt", -1.0), ("divide", 1.0, 0.0), ("divide", A, 0.0)]
)
def test_folding_refuses_what_is_not_finite(arguments):
    with pytest.raises(InvalidValueError, match=r"finite|zero"):
        apply(*arguments)


def test_only_parameters_make_an_expression_trained():
    assert is_trained(apply("cos", add(counter(0), A)))
    assert not is_trained(lookup((1.0, 2.0), counter(0)))
    assert not is_trained(1.0)


def test_simplified_expressions_keep_their_values(rng):
    pool = [(entry("t", k), VALUES["t"][k]) for k in range(3)] + [(x, x) for x in (0.0, 1.0, -1.0, 2.0, 0.3)]
    for _ in range(200):
        operator = str(rng.choice([*FUNCTIONS, *list(BINARY_OPERATORS) * 4]))
        count = 1 if operator in FUNCTIONS else 2
        nodes, values = zip(*(pool[k] for k in rng.integers(len(pool), size=count)), strict=True)
        with np.errstate(all="ignore"):
            expected = getattr(np, operator)(*values)
        if abs(expected) < 20:
            node = apply(operator, *nodes)
            actual = evaluate(node, VALUES, {})
            assert_close(actual, expected)
            pool.append((node, actual))


def test_postorder_gives_each_node_once_after_its_operands():
    inner = apply("sin", A)
    product_ = apply("multiply", inner, B)
    root = add(product_, inner)
    assert list(postorder([root, inner, 1.0])) == [A, inner, B, product_, root]
    assert list(postorder([root], {inner})) == [B, product_, root]


def test_the_rewriter_substitutes_once_and_folds():
    swap = rewriter(lambda node: {A: B, B: A}.get(node, node))
    assert swap(apply("divide", A, B)) is apply("divide", B, A)
    unroll = rewriter(lambda node: 1.0 if node is counter(0) else node)
    assert unroll(apply("multiply", lookup((2.0, 3.0), counter(0)), entry("t", 0, counter(0)))) is scale(
        3.0, B
    )
    assert unroll(0.5) == 0.5


def test_a_deep_chain_evaluates_rewrites_and_pickles():
    total = chain(6000)
    assert_close(evaluate(total, VALUES, {}), 2000 * VALUES["t"].sum())
    assert rewriter(lambda node: 1.0 if node.operator == "entry" else node)(total) == 6000
    data = pickle.dumps(total)
    del total
    assert pickle.loads(data) is chain(6000)


def test_a_module_pickles_with_its_footprints():
    module = parse(SAMPLE)
    copy = pickle.loads(pickle.dumps(module))
    assert copy == module
    assert hash(copy) == hash(module)
    moves = [[operation.moves for operation in transform.operations(m.body)] for m in (copy, module)]
    assert moves[0] == moves[1]


# Masks


def test_masks_and_wires():
    assert mask_of([0, 3, 70]) == 1 + 8 + 2**70
    assert wires_of(1 + 8 + 2**70) == (0, 3, 70)
    assert (first_wire(0b1100), parity(0b1101), parity(0b101), union([1, 4, 5])) == (2, 1, 0, 5)


def all_sums(vectors):
    return reduce(lambda sums, vector: sums | {x ^ vector for x in sums}, vectors, {0})


def test_a_span_agrees_with_brute_force(rng):
    for count in range(8):
        vectors = rng.integers(64, size=count).tolist()
        span, members = Span(vectors), all_sums(vectors)
        assert {vector for vector in range(64) if vector in span} == members
        assert 2 ** len(span) == len(members)
        assert span.pivots == union(vector & -vector for vector in members)
        for vector in members:
            assert (
                reduce(int.__xor__, (span.basis[k] for k in wires_of(span.coordinates(vector))), 0) == vector
            )
        assert all_sums(span.reduced()) == members
        assert [vector & span.pivots for vector in span.reduced()] == [1 << w for w in wires_of(span.pivots)]
        more = rng.integers(64, size=2).tolist()
        wider = span.extended(more)
        assert {vector for vector in range(64) if vector in wider} == all_sums(vectors + more)
        assert {vector for vector in range(64) if vector in span} == members
        assert span.extended(members) is span


# The interpreter and the transforms


def test_the_interpreter_agrees_with_kronecker_products(rng, gates):
    module, state, matrix = Module(DIMS, PARAMETERS, gates), random_state(rng, DIMS), full_matrix(*gates)
    before = state.copy()
    assert_close(interpret(module, VALUES, state), matrix @ state)
    assert_close(interpret(module, VALUES), matrix[:, 0])
    assert_close(
        interpret(replace(module, body=gates[::-1], adjoint=True), VALUES, state), matrix.conj().T @ state
    )
    assert (state == before).all()


def test_operations_that_do_not_move_what_the_other_reads_commute():
    rng = np.random.default_rng(0)
    gates = [random_gate(rng) for _ in range(40)] + [Permutation((0,), (1, 0)), rx(A)]
    pairs = product(zip(gates, map(full_matrix, gates), strict=True), repeat=2)
    commutators = [
        x @ y - y @ x for (f, x), (g, y) in pairs if not f.moves & g.reads and not g.moves & f.reads
    ]
    assert len(commutators) > 100
    assert_close(commutators, 0)


def test_loops_count_up_and_in_an_adjoint_down():
    body = (
        rx(entry("t", 0, counter(0))),
        Loop(1, 2, (Rotation(0, (Term(lookup((0.2, 0.5), counter(1)), 1),)),)),
    )
    forward = Module((2,), PARAMETERS, (Loop(0, 3, body),))
    expected = np.array([1, 0])
    for angle in VALUES["t"]:
        expected = expm(-0.35j * PAULIS["Z"]) @ expm(-0.5j * angle * PAULIS["X"]) @ expected
    assert_close(interpret(forward, VALUES), expected)
    assert_close(
        interpret(replace(forward, body=(Loop(0, 3, body[::-1]),), adjoint=True), VALUES, expected), [1, 0]
    )


def test_expectations_agree_with_matrices(rng):
    state, expected, body = random_state(rng, DIMS), np.zeros(2), []
    for _ in range(4):
        words = random_rotation(rng, range(4))
        terms = tuple(term._replace(output=int(rng.integers(2))) for term in words.terms)
        body.append(Observe(words.flips, terms))
        for weight, signs, output in terms:
            overlap = state.conj() @ word_matrix(words.flips, signs) @ state
            expected[output] += evaluate(weight, VALUES, {}) * overlap.real
    assert_close(expectations(body, 2, state.reshape(DIMS), VALUES), expected)


def test_the_matrix_of_constant_gates_follows_the_order_of_its_wires(gates):
    fixed = [transform.map_weights(gate, lambda weight: evaluate(weight, VALUES, {})) for gate in gates]
    wires = (2, 0, 3, 1)
    assert_close(embed(matrix_of(fixed, wires, DIMS), wires), full_matrix(*gates))


def test_the_inverse_is_the_conjugate_transpose(gates):
    for gate in gates:
        assert_close(full_matrix(gate_algebra.inverse(gate)), full_matrix(gate).conj().T)


def test_renaming_wires_conjugates_by_a_permutation(gates):
    names = (2, 1, 3, 0)
    (loop,) = body = (transform.map_wires(Loop(0, 1, gates), names),)
    verify(Module(DIMS, PARAMETERS, body))
    assert_close(full_matrix(*loop.body), embed(full_matrix(*gates), names))


def test_controls_can_be_added_and_written_as_words(rng):
    rotation = random_rotation(rng, (2,))
    controlled = gate_algebra.controlled(gate_algebra.controlled(rotation, ((3, 0),)), ((0, 1),))
    assert controlled == replace(rotation, controls=((0, 1), (3, 0)))
    plain = gate_algebra.without_controls(controlled)
    assert plain.controls == ()
    assert_close(full_matrix(plain), full_matrix(controlled))


def test_walking_and_rebuilding():
    first, second, third = rx(A), rx(B), rx(0.5)
    kernel = Kernel((1,), (first, second))
    sweep = Sweep((1,), (kernel,))
    loop = Loop(0, 2, (second, third, sweep))
    body = (first, second, loop, third)
    assert list(transform.walk([loop])) == [loop, second, third, sweep, kernel, first, second]
    assert list(transform.operations([loop])) == [second, third, first, second]
    assert transform.weights(Block((0,), (first, Dense((0,), Constant(np.eye(2))), third))) == [A, 0.5]
    assert transform.map_runs(body, reversed) == (second, first, Loop(0, 2, (third, second, sweep)), third)
    emptied = transform.map_sweeps(body, lambda sweep: replace(sweep, body=()))
    assert emptied == (first, second, Loop(0, 2, (second, third, Sweep((1,), ()))), third)
    module = Module((2,), body=body, readouts=(Readout("expval", body=(first, second)),))
    shortened = Module((2,), body=(first,), readouts=(Readout("expval", body=(first,)),))
    assert transform.map_sections(module, lambda nodes, _: nodes[:1]) == shortened


# The text form


def test_the_version_1_sample_keeps_its_meaning():
    module = parse(SAMPLE)
    assert to_text(module) == SAMPLE
    assert (module.layout, module.lanes, module.start) == ((6, 5, 0, 1, 2, 3, 4), 2, "zero")
    assert module.parameters == (("theta", (2, 4)), ("step size", ()))
    sweep, loop = module.body
    assert (sweep.tile, sweep.zero, sweep.body[1].slots, loop.count) == ((1, 6), 96, (6,), 2)
    theta = entry("theta", 1)
    members = (
        Rotation(17, (Term(theta, 16), Term(scale(-0.5, theta), 1))),
        Rotation(0, (Term(0.75 * math.pi, 16),)),
    )
    assert sweep.body[0].body == (
        Dense((0,), Constant([[0.6, -0.8j], [-0.8j, 0.6]])),
        Permutation((3,), (1, 0), ((0, 1),)),
        Block((0, 4), members, ((3, 0),)),
    )
    assert loop.body[0].body[2] == Rotation(
        2, (Term(entry("theta", 2, scale(4.0, counter(0))), 2),), ((5, 2),)
    )
    assert module.readouts[:3] == (
        Readout("state"),
        Readout("probabilities", (2, 0)),
        Readout("samples", (5,), 100),
    )
    assert module.readouts[3].body[1] == Observe(1, (Term(-0.25, 0, 1),))


def test_text_by_hand_needs_no_version_order_or_layout():
    text = (
        "parameter $t ()  # scalar\nwires 3 read expval 1 { observe Z0 (1.0) } rotate X0 (.5e1) if q2=0 q1=1"
    )
    gate, readout = (
        replace(rx(5.0), controls=((1, 1), (2, 0))),
        Readout("expval", (), 1, (Observe(0, (Term(1.0, 1),)),)),
    )
    assert parse(text) == Module((2, 2, 2), (("t", ()),), (gate,), (readout,))


def test_an_adjoint_prints_its_readouts_first():
    module = Module((2,), body=(rx(1.0),), readouts=(Readout("state"),), adjoint=True)
    assert to_text(module) == "qcompile-ir 1\nwires 1\nadjoint\nread state\nrotate X0 (1)\n"
    assert parse(to_text(module)) == module


def test_random_gates_read_back_exactly(gates):
    module = Module(DIMS, PARAMETERS, gates)
    assert parse(to_text(module)) == module


def test_unsimplified_expressions_read_back_exactly(rng):
    constants = [
        -1.0,
        1.0,
        2.0,
        -0.5,
        1e-300,
        -1e22,
        0.1,
        math.pi,
        -math.pi,
        math.pi / 2,
        -2 * math.pi,
        5e-324,
    ]
    nodes = [A, entry("t", 2, scale(-1.0, counter(0))), counter(0), lookup((-0.5, math.pi / 4), counter(0))]
    for _ in range(300):
        operator = str(rng.choice(["sin", "log", "multiply", *list(BINARY_OPERATORS) * 2]))
        operands = [nodes[int(len(nodes) * rng.random() ** 3)]]
        if operator in BINARY_OPERATORS:
            others = constants if rng.random() < 0.6 else nodes
            operands.insert(rng.integers(2), others[int(len(others) * rng.random() ** 2)])
        nodes.append(Expression(operator, tuple(operands)))
    module = Module((2,), PARAMETERS, (Loop(0, 2, tuple(map(rx, nodes + constants))),))
    assert parse(to_text(module)) == module


@pytest.mark.parametrize(
    ("text", "weight"),
    [
        ("pi", math.pi),
        ("-pi/2", -math.pi / 2),
        ("2*pi/3", 2 * math.pi / 3),
        ("3.1415926535897936", math.nextafter(math.pi, 4)),
        ("0.1", np.float64(0.1)),
        ("$t[0] - $t[1]", apply("subtract", A, B)),
        ("$t[0] - 0.5 * $t[1] - 1", add(add(A, scale(-0.5, B)), -1.0)),
        ("-($t[0] + $t[1])", scale(-1.0, add(A, B))),
        ("-$t[0] ** 2", scale(-1.0, apply("power", A, 2))),
        ("(-2) ** $t[0]", apply("power", -2, A)),
        ("$t[0] / (pi/2)", apply("divide", A, math.pi / 2)),
    ],
)
def test_angles_print_as_they_are_written(text, weight):
    assert to_text(angle_module(weight)).endswith(f"rotate X0 ({text})\n")
    assert parse_angle(text) == weight


def test_precedence_is_pythons():
    a, b, _ = VALUES["t"]
    weight = parse_angle("1 - $t[0] / 2 / $t[1] - -$t[0] ** 2 ** -$t[1] * 3 - 2 ** 2")
    assert_close(evaluate(weight, VALUES, {}), 1 - a / 2 / b - -(a**2**-b) * 3 - 2**2)


@pytest.mark.parametrize("name", ["θ", "pi", "a b", "", "3", "x[0]", 'say "\\" # {', "line\nbreak", "a·b"])
def test_any_parameter_name_reads_back(name):
    module = Module((2,), ((name, ()),), (rx(entry(name, 0)),))
    assert parse(to_text(module)) == module


@pytest.mark.parametrize(("shape", "offset", "shift"), [((), 2, -2.0), ((2, 3), -4, 5.0), ((2, 3), 11, -6.0)])
def test_an_offset_outside_its_parameter_reads_back_with_its_shift(shape, offset, shift):
    module = Module((2,), (("t", shape),), (Loop(0, 1, (rx(entry("t", offset, add(counter(0), shift))),)),))
    assert parse(to_text(module)) == module


@pytest.mark.parametrize("depth", [5000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_deep_and_shared_expressions_print_in_linear_space(depth):
    doubling = reduce(lambda node, _: apply("multiply", node, node), range(depth), A)
    negations = reduce(lambda node, _: Expression("multiply", (-1.0, node)), range(depth), A)
    for weight in (chain(depth), doubling, negations):
        text = to_text(angle_module(weight))
        assert len(text) < 40 * depth
        assert parse(text) == angle_module(weight)


def test_a_long_table_prints_once():
    table = tuple(k + 0.125 for k in range(12))
    body = tuple(rx(lookup(table, add(scale(3.0, counter(0)), float(k)))) for k in range(3))
    module = Module((2,), body=(Loop(0, 4, body),))
    assert to_text(module).count("11.125") == 1
    assert parse(to_text(module)) == module


@pytest.mark.parametrize(
    ("text", "reason"),
    [  # ^ marks the place of the error
        ("qcompile-ir ^3 @ anything", "version 3 of the format"),
        ("^", "a 'wires' or 'dims' line"),
        ("wires 1\n^dims 2", "the wires twice"),
        ("wires ^99999999999", "at most 65536 wires"),
        ("wires 1 loop i0 ^" + "9" * 5000, "at most 18 digits"),
        ("wires 1 parameter $t parameter ^$t", "declared twice"),
        ('wires 1 parameter ^$"open', "not a JSON string"),
        ("wires 1 read state\n^start zero", "belongs in the header"),
        ("wires 1 # note\n\n  ^hadamard q0", "found 'hadamard'"),
        ("wires 1 read ^energy", "one of state, "),
        ("wires 1 loop i0 2 {^\n", "expected '}', found the end"),
        ("wires 2 rotate X0 ^Z2 (1)", "wire 2 is outside the module's 2 wires"),
        ("wires 2 rotate X0 ^Z0 (1)", "wire 0 is repeated"),
        ("wires 2 permute q1 ^q1 [0 1 2 3]", "wire 1 is repeated"),
        ("wires 2 rotate X0 (1), ^X1 (1)", "on the same wires"),
        ("wires 1 dense q0 ^[[1, 0], [1]]", "needs 2 entries in each"),
        ("wires 1 block q0 { ^loop i0 1 {} }", "a block holds only"),
        ("wires 1 rotate X0 (^$t)", "$t is not declared"),
        ("wires 1 rotate X0 (^%0)", "%0 is not defined"),
        ("wires 1 let %0 = 1 let ^%0 = 2", "defined twice"),
        ("wires 1 rotate X0 (1 ^/ 0)", "not a finite"),
        ("wires 1 rotate X0 (^1e999)", "too large"),
        ("wires 1 rotate X0 (^__import__('os'))", "expected an expression"),
        ("wires 1 loop i0 1 { rotate X0 ([^i0][i0]) }", "only constants"),
        ("wires 1 parameter $t (2, 3) rotate X0 (^$t[0, 3])", "does not fit $t of shape (2, 3)"),
        ("wires 1 parameter $t (2, 3) rotate X0 (^$t[0])", "does not fit"),
    ],
    ids=lambda value: value[:50],
)
def test_malformed_text_is_located(text, reason):
    assert_refused_at_mark(text, reason)


def assert_refused_at_mark(text, reason):
    with pytest.raises(ParseError, match=re.escape(reason)) as caught:
        parse(text.replace("^", ""))
    lines = text[: text.index("^")].split("\n")
    assert (caught.value.line, caught.value.column) == (len(lines), len(lines[-1]) + 1)


@pytest.mark.parametrize("opening", ["(", "-", "2 ** ", "sin(", "[", "[1][", "$t[0; "])
def test_nesting_of_expressions_is_bounded(opening):
    with pytest.raises(ParseError, match="nests more than"):
        parse_angle(opening * 2000)


def test_nesting_of_statements_is_bounded():
    def nest(depth):
        return "wires 1 " + "".join(f"loop i{k} 1 {{" for k in range(depth)) + "}" * depth

    assert to_text(parse(nest(128))).count("loop") == 128
    with pytest.raises(ParseError, match="nests more than"):
        parse(nest(2000))


def test_damaged_text_gives_a_module_or_a_parse_error():
    rng = random.Random(0)
    pieces = re.findall(r"\s+|[$%]?\w+|.", SAMPLE)
    spare = [*pieces, "1e308", "9" * 18, "9" * 30, "adjoint", "subtract", "$", "%", '$"', "#", "\0", "٣", "j"]
    accepted = 0
    for _ in range(1500):
        damaged = pieces.copy()
        for _ in range(rng.randint(1, 2)):
            place = rng.randrange(len(damaged))
            damaged[place : place + rng.randint(0, 2)] = rng.choices(spare, k=rng.randint(0, 1))
        try:
            module = parse("".join(damaged))
        except ParseError:
            continue
        accepted += 1
        assert parse(to_text(module)) == module
    assert 100 < accepted < 1000


# The verifier

T = "wires 1 parameter $t (2, 3) "
ZERO = "wires 3 start zero layout 0 1 lanes 2 "
FLIP_0, SKIP_0 = "sweep tile [0] { rotate X0 (1) }", "sweep zero 0 { rotate Z0 (1) }"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("^dims 2 1", "dimension 1"),
        ("wires 2 ^layout 0 2", "wire 2 in the layout is outside"),
        ("wires 2 ^layout 0 1 lanes 1", "wire 1 is repeated in the layout"),
        ("wires 2 ^layout 1", "wire 0 is left out"),
        ("dims 2 3 ^layout 0 lanes 1", "must be a qubit"),
        ("wires 2 start zero layout 1 ^rotate X1 (1) if q0=1", "wire 0 is not in the layout"),
        ("wires 2 start zero layout 1 ^read probabilities q0", "wire 0 is not in the layout"),
        ("wires 2 start zero layout 1 ^sweep tile [0] {}", "wire 0 is not in the layout"),
        ("wires 2 ^rotate X0 (1) if q1=2", "no level 2, in `rotate X0 (1) if q1=2`"),
        ("wires 2 ^rotate X0 (1) if q1=0 q1=1", "wire 1 is repeated"),
        ("wires 2 ^rotate X0 Z1 (1) if q1=1", "both a control and a target"),
        ("wires 2 ^permute q0 [1 0] if q0=1", "both a control and a target"),
        ("dims 2 3 ^rotate X0 Z1 (1)", "wire 1 is not a qubit"),
        ("wires 1 ^rotate X0 (1), Y0 (1)", "all odd or all even"),
        ("wires 1 ^rotate X0 (1) -> 1", "cannot have an output"),
        ("dims 3 ^diagonal q0 [1, 1]", "shape (2,) does not fit"),
        ("dims 3 ^dense q0 [[0, 1], [1, 0]]", "shape (2, 2) does not fit"),
        ("wires 1 ^diagonal q0 [1, 1.0001]", "not unitary"),
        ("wires 1 ^dense q0 [[1, 0], [1e308, 1e308j]]", "not unitary"),
        ("wires 2 diagonal q0 q1 [1, 1, 1, 1] ^dense q0 [[1, 1], [1, 1]]", "not unitary"),
        ("wires 1 ^permute q0 [1 1]", "not a permutation"),
        ("wires 1 ^permute q0 [1 2 0]", "not a permutation"),
        ("wires 2 block q0 { ^rotate X0 Z1 (1) }", "not one of the block's wires"),
        ("wires 2 block q0 q1 { ^rotate X0 (1) if q1=1 }", "cannot have controls"),
        ("wires 2 block q0 q1 { ^dense q0 [[0, 1], [1, 0]] }", "exactly its block's wires"),
        ("wires 1 ^observe Z0 (1)", "observations in a readout"),
        ("wires 1 read expval 1 { ^rotate Z0 (1) }", "gates belong in the body"),
        ("wires 1 read expval 1 { ^observe Z0 (1) -> 1 }", "output 1 is outside"),
        ("wires 2 read expval 1 { ^observe Z0 (1) if q1=1 }", "cannot have controls"),
        ("wires 1 read expval 1 { ^loop i0 1 {} }", "cannot hold a loop"),
        ("wires 1 ^loop i1 2 {}", "must be its depth"),
        ("wires 1 loop i0 2 { rotate X0 (sin(i0)) } ^rotate X0 (sin(i0))", "outside its loop"),
        (T + "^rotate X0 ($t[2, 0])", "position 6, outside its 6 entries"),
        (T + "^rotate X0 ($t[0, 0] / 0)", "divided by zero"),
        (T + "^rotate X0 ([1, 2][0])", "must be folded"),
        (T + "loop i0 2 { ^rotate X0 ($t[0, 2; -3 * i0]) }", "position -1"),
        (T + "loop i0 2 { loop i1 3 { ^rotate X0 ($t[0, 1; 3 * i0 + i1]) } }", "position 6"),
        (
            T + "let %0 = $t[0, 0; 3 * i0] loop i0 2 { rotate X0 (%0) } loop i0 3 { ^rotate X0 (%0) }",
            "position 6",
        ),
        (T + "loop i0 3 { ^rotate X0 ([1, 2][i0]) }", "a table may reach position 2"),
        (T + "loop i0 2 { ^rotate X0 ($t[0, 0; [0, 6][i0]]) }", "position 6"),
        (T + "loop i0 2 { ^rotate X0 ($t[0, 0; 0.5 * i0]) }", "counters and whole numbers"),
        (T + "^rotate X0 ([1, 2][$t[0, 0]])", "counters and whole numbers"),
        ("wires 1 ^kernel {}", "directly inside a sweep"),
        ("wires 1 sweep { ^loop i0 1 {} }", "a sweep holds only"),
        ("wires 1 sweep { kernel { ^kernel {} } }", "a kernel holds only"),
        ("wires 2 ^sweep tile [0] [1] [0 1] {}", "not independent"),
        ("wires 2 sweep tile [0] { ^kernel [0] [0] {} }", "not independent"),
        (ZERO + "^sweep tile [1 2] {}", "wire 2 is a lane"),
        ("dims 2 3 ^sweep tile [0 1] {}", "a direction of its own"),
        ("wires 2 sweep tile [0 1] { ^rotate X0 (1) }", "[0] is outside the span of the sweep's tile"),
        ("wires 2 sweep tile [0] { ^kernel [1] {} }", "[1] is outside the span of the sweep's tile"),
        ("wires 2 sweep tile [0] [1] { kernel [0] { ^rotate X1 (1) } }", "span of the kernel's slots"),
        ("wires 3 sweep tile [0 1] [2] { kernel [0 1] [2] { ^rotate X2 (1) if q1=1 } }", "shares a slot"),
        ("wires 1 ^sweep zero 0 {}", "only after a zero start"),
        (ZERO + "^sweep tile [0] zero 0 {}", "in the tile or a lane"),
        (ZERO + "^sweep zero 2 {}", "in the tile or a lane"),
        (ZERO + "^sweep tile [0 1] zero 1 { rotate X0 X1 (1) }", "has been moved"),
        (f"{ZERO} {FLIP_0} ^{SKIP_0}", "has been moved"),
        (f"{ZERO} adjoint ^{SKIP_0} {FLIP_0}", "has been moved"),
        (f"{ZERO} loop i0 2 {{ loop i1 1 {{ ^{SKIP_0} }} {FLIP_0} }}", "has been moved"),
        (f"{ZERO} adjoint read expval 1 {{ ^sweep zero 0 {{}} }} {FLIP_0}", "has been moved"),
        (ZERO + "read expval 1 { ^sweep tile [0 1] zero 1 { observe X0 X1 (1) } }", "has been moved"),
    ],
)
def test_a_broken_rule_is_located(text, reason):
    assert_refused_at_mark(text, reason)


@pytest.mark.parametrize(
    "text",
    [
        "wires 0",
        "wires 2 start zero layout 1 rotate X1 (1) read state",
        "wires 1 diagonal q0 [1, 1.000001]",
        T + "loop i0 2 { loop i1 3 { rotate X0 ($t[0, 0; 3 * i0 + i1]) } }",
        T + "loop i0 2 { loop i1 3 { rotate X0 ($t[1, 2; subtract(-3 * i0, i1)]) } }",
        T + "loop i0 2 { rotate X0 ($t[0, 0; [5, 0, 99][i0]]) }",
        ZERO + "sweep tile [0] [1] { kernel [0 1] { rotate X0 X1 X2 (1) } }",
        "wires 2 sweep tile [0] [1] { kernel [0 1] [0] { rotate X0 (1) if q1=1 } }",
        f"{ZERO} {SKIP_0} {FLIP_0}",
        f"{ZERO} adjoint {FLIP_0} {SKIP_0}",
        ZERO + "read expval 1 { sweep tile [0] { observe X0 (1) } sweep zero 0 { observe Z0 (1) } }",
    ],
)
def test_modules_at_the_edge_of_a_rule_pass(text):
    module = parse(text)
    assert parse(to_text(module)) == module


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (rx(1.0, wire=3), "wire 3 is outside the module's 3 wires, in `rotate X3 (1)`"),
        (Permutation((0, 0), (0, 1, 2, 3)), "wire 0 is repeated, in `permute q0 q0 [0 1 2 3]`"),
        (replace(rx(1.0), controls=((2, 1), (1, 1))), "not sorted by wire, in `rotate X0 (1) if q2=1 q1=1`"),
        (Rotation(1, ()), "at least one term"),
        (rx(math.nan), "not finite, in `rotate X0 (nan)`"),
        (rx(add(A, math.inf)), "not finite, in `rotate X0 ($t[0] + inf)`"),
        (Loop(0, 1, (rx(lookup((math.inf,), counter(0))),)), "not finite"),
        (rx(entry("u", 0)), "$u is not declared"),
        (rx(Expression("sinh", (A,))), "'sinh' is not an operator"),
        (Diagonal((0,), Constant([1, math.nan])), "not unitary"),
        (Block((0,), (Permutation((0,), (1, 0)),)), "a block holds only"),
        (Loop(0, -1, ()), "negative, in `loop i0 -1`"),
        (Sweep((), (), ~1), "mask -2 is negative"),
    ],
)
def test_a_fault_that_text_cannot_hold_is_quoted(node, message):
    with pytest.raises(InvalidValueError, match=re.escape(message)):
        verify(Module((2, 2, 2), PARAMETERS, (node,)))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"parameters": PARAMETERS * 2}, "declared twice"),
        ({"parameters": (("t", (-1,)),)}, "negative length"),
        ({"start": "warm"}, "'warm'"),
        ({"lanes": 1}, "cannot have 1 lanes"),
        ({"readouts": (Readout("energy"),)}, "not a kind of readout"),
        ({"readouts": (Readout("samples", size=-1),)}, "negative"),
    ],
)
def test_a_faulty_field_is_refused(fields, message):
    with pytest.raises(InvalidValueError, match=message):
        verify(Module((2,), **fields))


def test_the_stored_sample_with_channels_and_qudits_reads_back():
    assert to_text(parse(MIXED_SAMPLE)) == MIXED_SAMPLE


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("fresh 2 5", "fresh 5", "is a bit, so it must be fresh"),
        ("doubled 3", "doubled 2", "as many of the same dimensions"),
        ("[6 7]", "[6]", "too many levels for 1 qubits"),
        ("[2 0]", "[3 0]", "not two levels of wire 1"),
        ("linear q0", "linear q1", "does not fit wires of 3 levels"),
        ("measure q1", "measure q1 -> q2", "too few levels for the outcomes"),
        ("measure q1", "measure q1 -> q0", "is not a bit, so it takes no outcome"),
        ("reset q1 if q2", "reset q1 if q0", "cannot control a channel"),
        ("reset q1", "reset q2", "only an outcome can change"),
        ("-1j, 0]]", "1j, 0]]", "Hermitian"),
    ],
)
def test_the_rules_for_channels_and_qudits(old, new, reason):
    with pytest.raises(ParseError, match=reason):
        parse(MIXED_SAMPLE.replace(old, new))
