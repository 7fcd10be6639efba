"""Hold a matrix product state, whose size follows the entanglement and not the number of wires."""

from dataclasses import replace

from qcompile.ir.module import Module
from qcompile.ir.operations import Matrix
from qcompile.ir.printer import quote
from qcompile.ir.transform import count_operations, given_counts, operations
from qcompile.methods.context import Context
from qcompile.methods.costs import refuse_mixture, stochastic_operations
from qcompile.methods.method import BuildInner, Cost, Executable, Method, Refusal
from qcompile.passes.chain import fuse_pairs, order_wires
from qcompile.passes.loops import inline_loops

_TYPICAL_BOND, _GATE_SECONDS = 64, 1e-4
"""The true bonds are known only once it has run."""


class Mps(Method):
    name = "mps"
    is_exact = False
    takes_snapshots = True

    def assess(self, module: Module, context: Context) -> Cost | Refusal:
        if refusal := refuse_mixture(module, context):
            return refusal
        for operation, _ in stochastic_operations(module):
            return Refusal(f"`{quote(operation, module)}` is not unitary")
        if context.options.device != "cpu":
            return Refusal("it runs only on the CPU")
        if module.bits:
            return Refusal(
                "it has no place for the bits of postselections and of measurements before the end"
            )
        if module.start != "zero" or module.doubled or module.packed:
            return Refusal("it needs a start of |0…0⟩")
        for gate in operations(module.body) if module.has(Matrix) else ():
            if isinstance(gate, Matrix):
                return Refusal(f"`{quote(gate, module)}` is symbolic, postselects, or prepares a large state")
        bond = context.options.max_bond or _TYPICAL_BOND
        size = 16 * bond**2 * sum(module.dims[wire] for wire in module.stored_wires)
        return Cost(_GATE_SECONDS * count_operations(module), size, compiled_operations=0)

    def build(self, module: Module, context: Context, build_inner: BuildInner) -> Executable:
        from qcompile.methods.mps.program import MpsProgram

        if not given_counts(module):  # otherwise it is built again when they are known
            module = context.pipeline.run_required(
                order_wires, replace(module, body=inline_loops(module.body))
            )
            if "fuse_dense" not in context.pipeline.disabled:
                module = context.pipeline.run_required(fuse_pairs, module)
        return MpsProgram(module, context)
