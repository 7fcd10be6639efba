"""The counterpart of `first_qcompile.py`."""

import json
import time

import numpy as np
import tensorcircuit as tc

backend = tc.set_backend("jax")
tc.set_contractor("plain-experimental")


def step(state, layer):
    circuit = tc.Circuit(10, inputs=state)
    for q in range(9):
        circuit.rzz(q, q + 1, theta=layer[q, 0])
    for q in range(10):
        circuit.rx(q, theta=layer[q, 1])
    return circuit.state()


def energy(theta):
    circuit = tc.Circuit(10)
    for q in range(10):
        circuit.h(q)
    circuit = tc.Circuit(10, inputs=backend.scan(step, theta, circuit.state()))
    return backend.real(circuit.expectation_ps(z=[0, 1]) + circuit.expectation_ps(x=[2]))


result = np.append(
    *backend.jit(backend.value_and_grad(energy))(np.random.default_rng(0).normal(size=(16, 10, 2)))
)
print(json.dumps([time.time(), result.tolist()]))
