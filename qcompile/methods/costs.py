"""The model behind the methods' estimates, and the refusals that several methods share."""

import math
from collections.abc import Iterable

from qcompile.ir.module import Loop, Module
from qcompile.ir.operations import Assign, Channel, Measure, Reset, Stochastic
from qcompile.ir.printer import quote
from qcompile.ir.transform import cause_of_mixture, executed, operations, walk
from qcompile.methods.context import Context
from qcompile.methods.method import Cost, Refusal
from qcompile.passes.deferral import involves_outcomes
from qcompile.passes.pipeline import PassRun
from qcompile.passes.reuse import reuse_bits, reuse_wires

TRY_MPS = "method='mps' serves wide circuits of little entanglement, and truncates within `cutoff`"
CALL_SECONDS = 1e-5
_BINDING_SECONDS = 3e-8
"""The time to compute one operation's coefficients."""
_BYTE_SECONDS = 3e-11
"""The time of one fused operation on each byte of the state, on one core."""
_LARGE_STATE_BYTES, _LARGE_STATE_SLOWDOWN = 256 << 20, 3
"""A larger state gets new pages in every call, and its sweeps wait for memory."""
_BACKWARD_SLOWDOWN = 2.5
"""A backward sweep works on two states, and adds up the derivatives."""
_MOST_QUBITS, _FEW_QUBITS, _FEW_PURE_QUBITS = 1 << 20, 8, 22
_LARGEST_EXPONENT = 400
"""Times stop growing at this power of two, so that a float can hold them."""


def qubits_of(module: Module, wires: Iterable[int]) -> float:
    """The size of some wires, as a number of qubits."""
    return sum(math.log2(module.dims[wire]) for wire in wires)


def power_of_two(exponent: float) -> float:
    return float(2.0 ** min(exponent, _LARGEST_EXPONENT))


def sweep_seconds(operation_count: int, state_bytes: int, two_states: bool) -> float:
    each = min(state_bytes, 1 << _LARGEST_EXPONENT) * _BYTE_SECONDS
    if state_bytes > _LARGE_STATE_BYTES:
        each *= _LARGE_STATE_SLOWDOWN
    seconds = min(operation_count, 1 << _LARGEST_EXPONENT) * (_BINDING_SECONDS + each)
    return _BACKWARD_SLOWDOWN * seconds if two_states else seconds


def vector_cost(operation_count: int, qubits: float, context: Context) -> Cost:
    """The cost of running so many operations on one vector."""
    # An integer, since a float could not tell one size of thousands of qubits from another.
    whole, fraction = divmod(min(qubits + len(context.request.tangents), _MOST_QUBITS), 1)
    size = round(2 * context.options.real_bytes * 2**fraction) << int(whole)
    count = operation_count + 1  # starting the state and reading it out count as one more operation
    seconds = CALL_SECONDS + sweep_seconds(count, size, two_states=False)
    if context.request.has_gradient:
        return Cost(seconds + sweep_seconds(count, size, two_states=True), 2 * size)
    return Cost(seconds, size)


def stochastic_operations(module: Module) -> list[tuple[Stochastic, int]]:
    """The channels, measurements and resets, each with the number of times that it runs."""
    if not module.has(Channel, Measure, Reset, Assign):
        return []
    return [(node, repeats) for node, repeats in executed(module.body) if isinstance(node, Stochastic)]


def with_wires_reused(module: Module, context: Context) -> Module:
    """For a method that holds a mixture. A few qubits cost less than the resets that would save them."""
    qubits = qubits_of(module, (wire for wire in module.stored_wires if not module.is_bit(wire)))
    is_on_ranks = context.options.ranks > 1 or context.options.cluster
    if is_on_ranks or module.doubled or module.packed:
        return module
    if qubits > (_FEW_QUBITS if cause_of_mixture(module) else _FEW_PURE_QUBITS):
        return context.analysis(reuse_wires, module)
    return context.analysis(reuse_bits, module) if module.bits else module


def reused(module: Module, context: Context) -> Module:
    """`with_wires_reused`, logged as a pass if it changes anything."""
    result = with_wires_reused(module, context)
    if context.pipeline.log is not None and result is not module:
        context.pipeline.log.append(PassRun(reuse_wires.__name__, module, result, 0.0))
    return result


def refuse_mixture(module: Module, context: Context) -> Refusal | None:
    """For a method that holds pure states: the noise or the start that rules it out, if there is any."""
    if context.request.start == "density":
        return Refusal("it cannot start from initial_density")
    for operation, _ in stochastic_operations(module):
        if isinstance(operation, Channel):
            return Refusal(f"it cannot hold the noise of `{quote(operation, module)}`")
    return None


def refuse_outcomes_in_given_loops(module: Module) -> Refusal | None:
    """For a method whose cost doubles with each outcome, and so cannot be told before the call."""
    for loop in walk(module.body if module.has(Loop) else ()):
        if isinstance(loop, Loop) and loop.given is not None:
            for operation in operations(loop.body):
                if involves_outcomes(operation, module.bits):
                    return Refusal(
                        f"`{quote(operation, module)}` is in a loop whose count comes with the call"
                    )
    return None


def refuse_amplitudes(module: Module) -> Refusal | None:
    """For a method that holds a mixture: the readout or the storage that needs one vector, if any."""
    if module.doubled or module.packed:
        return Refusal("the module is already laid out for a single vector")
    for readout in module.readouts:
        if readout.kind in ("state", "variance"):
            return Refusal(f"the {readout.kind} is read from the amplitudes of a single vector")
    return None
