"""Choose where each wire lies in memory."""

from dataclasses import replace

from qcompile.ir.limits import Limits
from qcompile.ir.module import Module


def choose_layout(module: Module, limits: Limits) -> Module:
    """Put the qubits below the qudits, where XOR addresses them, and the lowest qubits across the lanes."""
    wires = module.layout or range(len(module.dims))
    qubits = [wire for wire in wires if module.dims[wire] == 2]
    qudits = [wire for wire in wires if module.dims[wire] != 2]
    return replace(module, layout=(*qudits, *qubits), lanes=min(limits.lanes, len(qubits)))
