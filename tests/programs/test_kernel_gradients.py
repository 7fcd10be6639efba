"""The gradient of a kernel matrix, against the oracle and closed forms."""

import numpy as np
import pytest

import qcompile as qx
from tests.helpers.oracle import Case, assert_close, derivative


@pytest.mark.parametrize("block_rows", [2, 100])
def test_the_gradient_by_each_row(monkeypatch, block_rows):
    monkeypatch.setattr("qcompile.programs.kernel_matrices._BLOCK_BYTES", block_rows * 16 * 16)
    case = Case(4, 4, 20)
    rows, weights = case.random.normal(size=(5, 6)), case.random.normal(size=(5, 5))
    states = np.array([case.state(row) for row in rows])
    slopes = np.array([derivative(case.state, row) for row in rows])
    overlaps = states.conj() @ states.T
    # At [i, j]: the derivative of the entry by the values of its column j.
    by_column = 2 * (overlaps.conj()[..., None] * np.einsum("ia,jak->ijk", states.conj(), slopes)).real
    program = qx.compile(case.circuit, qx.expval(qx.Z(0)))

    matrix, pullback = program.linearize_kernel(rows)
    assert_close(matrix, abs(overlaps) ** 2)
    assert_close(pullback(weights), np.einsum("ij,ijk->jk", weights + weights.T, by_column))
    by_a, by_b = program.linearize_kernel(rows[:3], rows)[1](weights[:3])
    assert_close(by_a, np.einsum("ij,jik->ik", weights[:3], by_column[:, :3]))
    assert_close(by_b, np.einsum("ij,ijk->jk", weights[:3], by_column[:3]))
    by_a, by_b = program.linearize_kernel(rows, rows[1])[1](weights[0])
    assert_close(by_a, weights[0][:, None] * by_column[1])
    assert_close(by_b, weights[0] @ by_column[:, 1])


def scaled_point(dtype="complex128"):
    """The kernel is cos²(w·(x - y)/2)."""
    circuit = qx.Circuit(1)
    return qx.compile(circuit.ry(circuit.parameter("x") * circuit.parameter("w"), 0), dtype=dtype)


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
def test_a_shared_parameter_is_summed_over_both_sides(monkeypatch, dtype):
    monkeypatch.setattr("qcompile.programs.kernel_matrices._BLOCK_BYTES", 64)
    random, program = np.random.default_rng(0), scaled_point(dtype)
    x, weights = random.normal(size=5), random.normal(size=(5, 5))
    gaps = x[:, None] - x
    expected = np.sum(weights * -gaps * np.sin(0.7 * gaps) / 2)
    by_a, by_b = program.linearize_kernel({"x": x, "w": 0.7}, {"x": x, "w": 0.7})[1](weights)
    assert_close(by_a["w"] + by_b["w"], expected, dtype)
    _, pullback = program.linearize_kernel({"x": x, "w": 0.7}, wrt=["w"])
    x[:] = 0  # the pullback has its own copy
    assert list(pullback(weights)) == ["w"]
    assert_close(pullback(weights)["w"], expected, dtype)


def test_the_gradient_by_the_start():
    start, program = np.array([0.6, 0.8j]), scaled_point().bind({"w": 1.0})
    _, pullback = program.linearize_kernel(np.array([0, 1.0]), wrt="initial_state", initial_state=start)
    turn = np.array([[np.cos(0.5), -np.sin(0.5)], [np.sin(0.5), np.cos(0.5)]])
    overlap = np.vdot(start, turn @ start)
    expected = 2 * (overlap.conj() * turn + overlap * turn.T) @ start
    assert_close(pullback([[0, 1], [0, 0]])["initial_state"], expected)


def test_no_rows_and_refusals():
    program = scaled_point()
    matrix, pullback = program.linearize_kernel({"x": np.zeros(0), "w": 1.0}, {"x": np.ones(2), "w": 1.0})
    assert [part["x"].tolist() for part in pullback(matrix)] == [[], [0, 0]]
    with pytest.raises(qx.QCompileError, match=r"matrix's shape \(0, 2\)"):
        pullback(np.ones(2))
    with pytest.raises(qx.QCompileError, match="so pass one"):
        program.linearize_kernel({"x": 1.0, "w": 1.0}, wrt="initial_state")
    with pytest.raises(qx.QCompileError, match=r"linearize_kernel: .* mixed"):
        qx.compile(qx.Circuit(1).bit_flip(0.1, 0), qx.probabilities()).linearize_kernel({})


def test_a_complex_parameter():
    circuit = qx.Circuit(1)
    z = circuit.parameter("z", dtype=complex)
    _, pullback = qx.compile(circuit.ry(z.real + 2 * z.imag, 0)).linearize_kernel(0.3 + 0.2j, 0)
    assert_close(pullback(1)[0], -np.sin(0.7) / 2 * (1 + 2j))
