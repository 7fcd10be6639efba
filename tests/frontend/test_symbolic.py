"""Symbolic arrays against the same NumPy code on numbers."""

import math
import pickle

import numpy as np
import pytest

from qcompile._support.errors import QCompileError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.lowering import lower_circuit
from qcompile.ir.expression import FUNCTIONS, entry, evaluate, postorder

RNG = np.random.default_rng(0)
VALUES = {name: RNG.uniform(0.1, 0.9, shape) for name, shape in (("a", (2, 3, 4)), ("v", (4,)), ("s", ()))}
MATRIX = RNG.normal(size=(4, 4))


def declared():
    circuit = Circuit(1)
    return circuit, *(circuit.parameter(name, value.shape) for name, value in VALUES.items())


def angles_of(circuit, array):
    for angle in array.ravel():
        circuit.rx(angle, 0)
    return [gate.terms[0].weight for gate in lower_circuit(circuit).module.body]


CASES = [
    lambda a, v, s: s,
    lambda a, v, s: a[1, -1, np.int64(2)],
    lambda a, v, s: a[::-1, 1:, ::2][1],
    lambda a, v, s: a[..., None, [3, 0, 0]],
    lambda a, v, s: v[np.array([True, False, True, True])],
    lambda a, v, s: a.T.reshape(6, -1)[4],
    lambda a, v, s: a[:, 1].reshape((4, 2)).T.ravel(),
    lambda a, v, s: (s * 2).reshape(1, 1),
    lambda a, v, s: np.transpose(a, (1, 0, 2)) + np.reshape(v, (1, 4)),
    lambda a, v, s: np.broadcast_to(s, (2, 2)) * np.ravel(a)[5],
    lambda a, v, s: (a + v) * s - a / v[::-1] + a**v,
    lambda a, v, s: 1 - 2 / v + 3**v - (-v) ** 2 + (+s),
    lambda a, v, s: np.float32(2) * s + np.int64(3) - np.array(0.5) / s + np.negative(s),
    lambda a, v, s: MATRIX * v + (MATRIX[:, :1] - v[:, None]) / MATRIX,
    lambda a, v, s: v * [1, 0, 2, 3] + (True, False, True, True) * v,
    lambda a, v, s: v * np.array([s, 2, v[0], v[1] * s]),
    lambda a, v, s: (a * v).T[1:3, ::-1][1] + s,
    lambda a, v, s: v - v,
    lambda a, v, s: a.sum(),
    lambda a, v, s: s.sum() + s.mean(),
    lambda a, v, s: a.sum(1) + np.sum(a, axis=(0, -2), keepdims=True)[0],
    lambda a, v, s: a.mean() + np.mean(a, -1) + a.mean(axis=(2, 0)),
    lambda a, v, s: a[:, :0].sum(1),
    lambda a, v, s: a[:0].mean(1),
    lambda a, v, s: v / v.sum(),
    lambda a, v, s: sum(a) + sum(v),
    lambda a, v, s: v @ v + np.dot(v, MATRIX[0]) + np.dot(2, s),
    lambda a, v, s: MATRIX @ v + v @ MATRIX + [1, 2, 3, 4] @ v,
    lambda a, v, s: a @ v + np.dot(a, MATRIX)[..., 0],
    lambda a, v, s: a[0].T @ a,
    lambda a, v, s: v[:3] @ a,
    lambda a, v, s: MATRIX[:2, :3] @ a @ MATRIX,
    lambda a, v, s: np.stack([v, 2 * v, MATRIX[0], [s, 1, 2, v[0]]], axis=1),
    lambda a, v, s: np.concatenate((v[::-1], [s], a[0, 0], np.ones(2))),
    lambda a, v, s: np.vstack([a[0], v]) + np.hstack([v[:3], s]),
    lambda a, v, s: np.block([[a[0], np.ones((3, 1))], [v[None], s.reshape(1, 1)]]),
    lambda a, v, s: np.diag(v) + np.triu(np.outer(v, MATRIX[1]), 1) + np.tril(np.square(MATRIX * s)),
    lambda a, v, s: np.diag(a[0], 1) + np.diagonal(a[1]) + np.trace(a[0]) + abs(v[:3] - 0.5),
    lambda a, v, s: np.kron(a[0], v[:2]) + np.kron(MATRIX[:1, :2], a[1]),
    lambda a, v, s: np.roll(np.flip(a, 1), 1, axis=2) + np.tile(v[:2], 2) + np.repeat(v[:2], 2),
    lambda a, v, s: np.dot(v[:3], a) + np.linalg.norm(a, axis=1) + np.linalg.norm(v),
    lambda a, v, s: np.conj(v) + np.real(v) + v.imag + np.vdot(a, a),
    *[lambda a, v, s, name=name: getattr(np, name)(v * s) + getattr(np, name)(s) for name in FUNCTIONS],
]


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_matches_numpy(case):
    circuit, *arrays = declared()
    result, expected = case(*arrays), case(*VALUES.values())
    assert (np.shape(result), result.ndim, result.size) == (expected.shape, expected.ndim, expected.size)
    values = [evaluate(angle, VALUES, {}) for angle in angles_of(circuit, result)]
    np.testing.assert_allclose(values, expected.ravel(), rtol=1e-13, atol=1e-13)


def test_constants_are_copied():
    circuit, _, v, _ = declared()
    factors = np.ones(4)
    scaled = v * factors
    factors[:] = 7
    assert angles_of(circuit, scaled) == [entry("v", k) for k in range(4)]


def test_only_picked_entries_of_a_large_array_are_built():
    circuit = Circuit(1)
    array = np.sin(circuit.parameter("big", (1000, 1000)).T * 2)
    [angle] = angles_of(circuit, array[3, 7])
    assert [node.payload for node in postorder([angle]) if node.operator == "entry"] == [("big", 7003)]
    assert list(array._source.known) == [3007]


def test_layers_share_their_subexpressions():
    circuit, _, v, _ = declared()
    expected = VALUES["v"]
    for _ in range(30):
        v, expected = np.sin(MATRIX @ v / 2), np.sin(MATRIX @ expected / 2)
    angles = angles_of(circuit, v)
    assert len(list(postorder(angles))) < 30 * 4 * 10
    np.testing.assert_allclose([evaluate(angle, VALUES, {}) for angle in angles], expected, atol=1e-12)


@pytest.mark.parametrize("kind", ["entries", "parameters", "rows"])
def test_long_sums_do_not_recurse(kind):
    count, circuit = 10_000 if kind == "entries" else 3000, Circuit(1)
    if kind == "parameters":
        total = sum(circuit.parameter(f"p{k}") for k in range(count))
        values = {f"p{k}": k for k in range(count)}
    else:
        total = sum(circuit.parameter("p", count if kind == "entries" else (count, 1)))
        values = {"p": np.arange(count)}
    angles_of(circuit, total)
    [gate] = lower_circuit(pickle.loads(pickle.dumps(circuit))).module.body
    assert evaluate(gate.terms[0].weight, values, {}) == count * (count - 1) / 2


def test_repr_names_the_entries():
    _, a, v, s = declared()
    assert repr(a[1]) == "<symbolic array of shape (3, 4) from 'a'>"
    assert repr((a[1, 2, 3] - s) / (v[0] * s)) == "<symbolic (a[1,2,3]-s)/(v[0]*s)>"


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda a, v, s: float(s), TypeError, "has no value"),
        (lambda a, v, s: math.sin(v[1]), TypeError, r"v\[1\].*np\.sin"),
        (lambda a, v, s: bool(s), TypeError, "has no value"),
        (lambda a, v, s: s > 0, TypeError, "compared"),
        (lambda a, v, s: len(s), TypeError, "scalar"),
        (lambda a, v, s: iter(s), TypeError, "scalar"),
        (lambda a, v, s: np.sin(1j * s), TypeError, "complex symbolic arrays do not support np.sin"),
        (lambda a, v, s: (v + 1j) ** 0.5, TypeError, "one whole number"),
        (lambda a, v, s: 1j**s, TypeError, r"np.exp\(1j"),
        (lambda a, v, s: np.stack([a, v]), ValueError, "stack .*same shape"),
        (lambda a, v, s: np.linalg.norm(a[0], 2), ValueError, "default norm"),
        (lambda a, v, s: np.linalg.inv(a), TypeError, "do not support .*np.inv"),
        (lambda a, v, s: np.sum(v, where=True), TypeError, "this call of np.sum"),
        (lambda a, v, s: v + np.array([1, 2, 3, None]), TypeError, "got None"),
        (lambda a, v, s: np.sinh(v), TypeError, "do not support np.sinh"),
        (lambda a, v, s: np.cumsum(v), TypeError, "do not support .*np.cumsum"),
        (lambda a, v, s: np.add(v, 1, out=np.zeros(4)), TypeError, "in place"),
        (lambda a, v, s: v[4], IndexError, "with 4: .*out of bounds"),
        (lambda a, v, s: v[0.5], IndexError, "with 0.5"),
        (lambda a, v, s: v[s], IndexError, "cannot index"),
        (lambda a, v, s: s[0], IndexError, "cannot index"),
        (lambda a, v, s: v.reshape(3), ValueError, r"reshape .* shape \(4,\)"),
        (lambda a, v, s: v.sum(1), ValueError, "axis 1"),
        (lambda a, v, s: v[:0].mean(), ValueError, "no entries"),
        (lambda a, v, s: a + v[:3], ValueError, "do not broadcast"),
        (lambda a, v, s: v + [[1], [1, 2]], ValueError, "differ in length"),  # noqa: RUF005
        (lambda a, v, s: v @ a, ValueError, "inner axis"),
        (lambda a, v, s: v @ v[:1], ValueError, "inner axis"),
        (lambda a, v, s: s * math.inf, ValueError, "finite"),
        (lambda a, v, s: s + 10**400, ValueError, "finite"),
        (lambda a, v, s: v * [1, 2, math.nan, 4], ValueError, "finite"),
        (lambda a, v, s: (s * 0 + 1e200) * 1e200, ValueError, "finite"),
        (lambda a, v, s: s / 0, ValueError, "divided by zero"),
        (lambda a, v, s: Circuit(1).parameter("huge", (10**6, 10**6)), MemoryError, "limit"),
    ],
)
def test_misuse_is_refused(action, kind, message):
    with pytest.raises(kind, match=message) as caught:
        action(*declared()[1:])
    assert isinstance(caught.value, QCompileError)
