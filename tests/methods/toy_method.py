"""A whole method in one file: a circuit that only permutes basis states is held as one bit string."""

import numpy as np

from qcompile import ir
from qcompile.methods.method import Cost, Executable, Method, Refusal


class BitString(Method):
    name = "bitstring"

    def assess(self, module, context):
        if context.request.has_gradient or context.request.start != "zero":
            return Refusal("it gives only values, from a zero start")
        if not all(isinstance(node, ir.Permutation) and node.images == (1, 0) for node in module.body):
            return Refusal("a gate is not a controlled X")
        if any(readout.kind != "probabilities" for readout in module.readouts):
            return Refusal("it gives only probabilities")
        return Cost(seconds=1e-8 * len(module.body), bytes=len(module.dims))

    def build(self, module, context, build_inner):
        return BitStringProgram(module, context)


class BitStringProgram(Executable):
    def describe(self):
        return f"one string of {len(self.module.dims)} bits"

    def run(self, arguments, random):
        bits = [0] * len(self.module.dims)
        for gate in self.module.body:
            if all(bits[wire] == level for wire, level in gate.controls):
                bits[gate.wires[0]] ^= 1
        readings = []
        for readout in self.module.readouts:
            reading = np.zeros((arguments.rows, *[2] * len(readout.wires)))
            reading[:, *(bits[wire] for wire in readout.wires)] = 1
            readings.append(reading.reshape(arguments.rows, -1))
        return readings
