"""Fermions as plain matrices, which share no code with the package."""

from functools import cache, reduce
from itertools import product

import numpy as np

import qcompile as qx
from tests.helpers.paths import ROOT

LIH = ROOT / "examples" / "lih.fcidump"
LIH_FCI = -7.8820965999


@cache
def lowering(wire, wires):
    factors = [np.diag([1, -1])] * wire + [np.array([[0, 1], [0, 0]])] + [np.eye(2)] * (wires - wire - 1)
    return reduce(np.kron, factors)


def one_body_matrix(coefficients):
    """Σ c[p, q] a†(pσ) a(qσ)."""
    n = len(coefficients)
    return sum(
        coefficients[p, q] * lowering(2 * p + spin, 2 * n).T @ lowering(2 * q + spin, 2 * n)
        for p, q, spin in product(range(n), range(n), (0, 1))
    )


def random_integrals(orbitals, seed=0):
    parts = np.random.default_rng(seed).normal(size=(7, orbitals, orbitals))
    parts = parts + parts.swapaxes(1, 2)
    return parts[0], np.einsum("kpq,krs->pqrs", parts[1:], parts[1:]) / 10


def random_state(wires, seed=0):
    state = np.random.default_rng(seed).normal(size=(2**wires, 2)) @ [1, 1j]
    return state / np.linalg.norm(state)


def matrix_of(circuit, *values):
    return qx.compile(circuit)(*values, initial_state=np.eye(2**circuit.num_wires)).T
