"""Hold the amplitudes of a unitary circuit in one vector."""

from qcompile.ir.module import Module
from qcompile.ir.printer import quote
from qcompile.ir.transform import count_operations
from qcompile.methods.context import Context
from qcompile.methods.costs import qubits_of, refuse_mixture, stochastic_operations, vector_cost
from qcompile.methods.method import BuildInner, Cost, Executable, Method, Refusal
from qcompile.methods.vector_program import VectorProgram


class StateVector(Method):
    name = "statevector"
    takes_tangents = takes_snapshots = True

    def assess(self, module: Module, context: Context) -> Cost | Refusal:
        if refusal := refuse_mixture(module, context):
            return refusal
        for operation, _ in stochastic_operations(module):
            return Refusal(f"`{quote(operation, module)}` is not unitary")
        if module.bits and not module.doubled:
            return Refusal("it has no place for classical bits")
        if any(readout.kind == "state" for readout in module.readouts) and _omits_wires(module):
            return Refusal("the state of every wire is wanted, and the module's layout leaves some out")
        return vector_cost(count_operations(module), qubits_of(module, module.stored_wires), context)

    def build(self, module: Module, context: Context, build_inner: BuildInner) -> Executable:
        return VectorProgram(context.unroll(module), context)


def _omits_wires(module: Module) -> bool:
    return len(module.stored_wires) + len(module.packed) < len(module.dims)
