"""Small objectives for the tests of training and of the optimizers."""

import numpy as np
import pytest

import qcompile as qx

NAMES = ["gd", "adam", "bfgs", "lbfgs", "qng", "spsa", "qnspsa"]
START = np.array([[0.3, -0.8], [1.1, 0.4]])


@pytest.fixture(scope="module")
def energy():
    circuit = qx.Circuit(2)
    for first, second in circuit.parameter("theta", (2, 2)):
        circuit.ry(first, 0).ry(second, 1).cx(0, 1)
    return qx.compile(circuit, qx.expval(sum(each(0) @ each(1) for each in (qx.X, qx.Y, qx.Z))))


def bowl(x):
    return x @ x, 2 * x


def noisy_bowl(x, seed):
    centre = 0.1 * np.random.default_rng(seed).normal(size=x.shape)
    return bowl(x - centre)
