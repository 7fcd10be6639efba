"""Choose where each wire lies in memory."""

from dataclasses import replace

from qcompile.ir.limits import Limits
from qcompile.ir.module import Module
from qcompile.passes.growth import activation_order


def choose_layout(module: Module, limits: Limits, *, grow: bool) -> Module:
    """Put the qubits below the qudits, where XOR addresses them, and the lowest qubits across the lanes.

    A growing state stays in one piece if the last wires to become active are the highest. The wires stay in
    order where that saves a copy of the state, or makes a seed give the same samples with any fusion.
    """
    wires = list(module.stored_wires)
    in_order = any(readout.kind in ("state", "samples") for readout in module.readouts)
    if grow and module.start == "zero" and not in_order:
        ranks = {wire: rank for rank, wire in enumerate(activation_order(module, module.zero_wires))}
        # The qubits of packed qudits stay together, in the lanes that they were made for.
        loose = len(wires) - sum(len(qubits) for _, qubits in module.packed)
        wires[:loose] = sorted(wires[:loose], key=lambda wire: ranks.get(wire, -1))
    qubits = [wire for wire in wires if module.dims[wire] == 2]
    qudits = [wire for wire in wires if module.dims[wire] != 2]
    return replace(module, layout=(*qudits, *qubits), lanes=min(limits.lanes, len(qubits)))
