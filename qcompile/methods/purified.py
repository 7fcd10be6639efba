"""Keep a circuit with measurements and resets pure, by giving each of them an ancilla wire."""

import math

from qcompile.ir.module import Module
from qcompile.ir.operations import Assign, Measure, Reset
from qcompile.ir.printer import quote
from qcompile.ir.transform import count_operations
from qcompile.methods.context import Context
from qcompile.methods.costs import (
    qubits_of,
    refuse_mixture,
    refuse_outcomes_in_given_loops,
    stochastic_operations,
    vector_cost,
)
from qcompile.methods.method import BuildInner, Cost, Executable, Method, Refusal
from qcompile.passes.deferral import purify


class Purified(Method):
    name = "purified"
    takes_tangents = takes_snapshots = True

    def assess(self, module: Module, context: Context) -> Cost | Refusal:
        if module.doubled:
            return Refusal("the module is already a density matrix")
        if refusal := refuse_mixture(module, context):
            return refusal
        if refusal := refuse_outcomes_in_given_loops(module):
            return refusal
        qubits = qubits_of(module, (wire for wire in module.stored_wires if not module.is_bit(wire)))
        written = 0  # the mask of the bits that earlier measurements have written
        for node, repeats in stochastic_operations(module):
            if isinstance(node, Assign):
                return Refusal(f"`{quote(node, module)}` forgets a bit's old value")
            if isinstance(node, Measure):
                if node.controls and node.moves and (node.moves & written or repeats > 1):
                    return Refusal(f"`{quote(node, module)}` may be skipped, and then keeps an older outcome")
                written |= node.moves
            if isinstance(node, Measure | Reset):
                qubits += repeats * math.log2(module.dims[node.wire])
        return vector_cost(count_operations(module), qubits, context)

    def build(self, module: Module, context: Context, build_inner: BuildInner) -> Executable:
        return build_inner(context.pipeline.run_required(purify, context.unroll(module)))
