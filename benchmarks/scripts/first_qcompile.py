"""A user's script for one gradient of `local:10:16`. It prints when it finished, and the result."""

import json
import time

import numpy as np

import qcompile as qx

circuit = qx.Circuit(10)
theta = circuit.parameter("theta", (16, 10, 2))
for q in range(10):
    circuit.h(q)
with circuit.scan(theta) as layer:
    for q in range(9):
        circuit.rzz(layer[q, 0], q, q + 1)
    for q in range(10):
        circuit.rx(layer[q, 1], q)

energy = qx.compile(circuit, qx.expval(qx.Z(0) @ qx.Z(1) + qx.X(2)), dtype="complex64")
result = np.append(*energy.value_and_grad(np.random.default_rng(0).normal(size=(16, 10, 2))))
print(json.dumps([time.time(), result.tolist()]))
