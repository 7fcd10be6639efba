"""Choose how to hold the state of a circuit that may have noise or measurements."""

import math
from typing import Literal, TypeAlias

from qcompile.ir.channels import MOST_RECORDED_LEVELS
from qcompile.ir.module import Module
from qcompile.ir.operations import Channel, Stochastic
from qcompile.ir.transform import operations
from qcompile.methods.options import Options
from qcompile.passes.deferral import ancilla_qubits

Form: TypeAlias = Literal["vector", "purified", "density", "histories"]
"""
- vector:    the circuit is unitary.
- purified:  one vector, with a fresh wire for each measurement and reset.
- density:   one vector on doubled wires.
- histories: a vector for each sequence of outcomes: for all that can occur, or for those that are drawn.
"""

_QUBITS_FOR_SHOTS, _QUBITS_FOR_EXACT = 14, 24
"""Up to these sizes one vector does better than histories, which skip the outcomes that do not occur."""
_MORE_FOR_DENSITY, _MANY_MEASUREMENTS = 3, 200


def choose_form(module: Module, options: Options, *, gradient: bool) -> Form:
    if options.method in ("density", "trajectories"):
        return "density" if options.method == "density" else "histories"
    stochastic = [operation for operation in operations(module.body) if isinstance(operation, Stochastic)]
    if not stochastic:
        return "purified" if module.bits else "vector"
    if any(isinstance(operation, Channel) for operation in stochastic):
        return "density"
    wires = module.layout or range(len(module.dims))
    qubits = sum(math.log2(module.dims[wire]) for wire in wires if not module.bits >> wire & 1)
    bits = sum(math.log2(module.dims[wire]) for wire in wires if module.bits >> wire & 1)
    purified, density = qubits + ancilla_qubits(module), 2 * qubits + bits
    if any(module.dims[wire] > MOST_RECORDED_LEVELS for wire in wires if module.bits >> wire & 1):
        density = math.inf
    if not gradient:
        smallest = purified if options.method == "statevector" else min(purified, density)
        # Many measurements make many stages, and more histories than a density matrix has entries.
        if only_samples(module):
            largest = _QUBITS_FOR_EXACT if purified - qubits > _MANY_MEASUREMENTS else _QUBITS_FOR_SHOTS
        else:
            largest = _QUBITS_FOR_EXACT + _MORE_FOR_DENSITY * (density < purified)
        if smallest > largest:
            return "histories"
    return "purified" if purified <= density or (options.method and purified < math.inf) else "density"


def only_samples(module: Module) -> bool:
    return all(readout.kind == "samples" for readout in module.readouts)
