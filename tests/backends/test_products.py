"""Reduced states that are large enough for several strips, bands and slices, against NumPy."""

import math
from dataclasses import replace

import numpy as np
import pytest

import qcompile as qx
from qcompile.backends.cpu import execution, products
from qcompile.codegen.cpu.host import host
from tests.helpers import guards

SUBSYSTEMS = {
    "two bands": ((2,) * 16, [15, 3, 8, 0, 12, 5, 14, 1]),
    "slices": ((2,) * 14, [13, 2]),
    "no other wires": ((2,) * 8, [1, 0, 2, 3, 7, 5, 6, 4]),
    "ragged": ((3, 5, 2, 3, 7, 3, 3, 5), [4, 1, 7]),
    "ragged slices": ((3,) * 9, [8, 1]),
}


def as_matrix(state, dims, wires):
    rest = [wire for wire in range(len(dims)) if wire not in wires]
    levels = math.prod(dims[wire] for wire in wires)
    return state.reshape(dims).transpose([*wires, *rest]).reshape(levels, -1).astype(complex)


def random_array(random, *shape):
    values = random.normal(size=shape) + 1j * random.normal(size=shape)
    return values / np.linalg.norm(values)


def check(actual, expected, dtype):
    tolerance = 1e-13 if dtype == "complex128" else 1e-6
    assert np.abs(actual - expected).max() < tolerance * np.abs(expected).max()


@pytest.fixture
def in_a_team(machine, monkeypatch):
    machine(tile=4, run=1)
    monkeypatch.setattr(execution, "_ROW_PER_THREAD_BYTES", 0)
    guards.install(monkeypatch, against_end=True)


@pytest.mark.usefixtures("in_a_team")
@pytest.mark.parametrize(("dtype", "vector_bytes"), [("complex128", 64), ("complex64", 32)])
@pytest.mark.parametrize("name", SUBSYSTEMS)
def test_a_density_matrix_and_its_derivatives(name, dtype, vector_bytes, monkeypatch):
    monkeypatch.setattr(products, "host", lambda: replace(host(), vector_bytes=vector_bytes))
    (dims, wires), random = SUBSYSTEMS[name], np.random.default_rng(0)
    state, tangent = (random_array(random, math.prod(dims)).astype(dtype) for _ in range(2))
    matrix, change = as_matrix(state, dims, wires), as_matrix(tangent, dims, wires)
    cotangent = random_array(random, len(matrix), len(matrix))
    program = qx.compile(qx.Circuit(dims=dims), qx.density_matrix(wires), dtype=dtype, threads=3)

    density, derivative = program.jvp({}, {"initial_state": tangent}, initial_state=state)
    check(density, matrix @ matrix.conj().T, dtype)
    check(derivative, matrix @ change.conj().T + change @ matrix.conj().T, dtype)
    assert np.array_equal(density, density.conj().T)
    gradient = program.vjp({}, cotangent, wrt=["initial_state"], initial_state=state)["initial_state"]
    check(as_matrix(gradient, dims, wires), (cotangent + cotangent.conj().T) @ matrix, dtype)


@pytest.mark.usefixtures("in_a_team")
@pytest.mark.parametrize("name", ["two bands", "ragged"])
def test_the_second_derivative_of_a_purity(name):
    (dims, wires), random = SUBSYSTEMS[name], np.random.default_rng(1)
    state, tangent = (random_array(random, math.prod(dims)) for _ in range(2))
    matrix, change = as_matrix(state, dims, wires), as_matrix(tangent, dims, wires)
    program = qx.compile(qx.Circuit(dims=dims), qx.purity(wires), threads=3)
    product = program.hvp({}, {"initial_state": tangent}, wrt=["initial_state"], initial_state=state)
    derivative = matrix @ change.conj().T + change @ matrix.conj().T
    expected = 4 * (derivative @ matrix + matrix @ matrix.conj().T @ change)
    check(as_matrix(product["initial_state"], dims, wires), expected, "complex128")


@pytest.mark.parametrize("name", ["two bands", "slices"])
def test_the_sums_are_in_double_precision_and_the_same_on_any_number_of_threads(name, machine):
    machine(tile=4, run=1)
    dims, wires = SUBSYSTEMS[name]
    state = random_array(np.random.default_rng(2), math.prod(dims)).astype(np.complex64)
    matrix = as_matrix(state, dims, wires)
    alone, together = (
        qx.compile(qx.Circuit(dims=dims), qx.purity(wires), dtype="complex64", threads=threads)(
            initial_state=state
        )
        for threads in (1, 3)
    )
    assert alone == together
    check(alone, np.linalg.norm(matrix @ matrix.conj().T) ** 2, "complex128")
