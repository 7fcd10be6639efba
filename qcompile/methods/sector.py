"""Hold only the amplitudes that have the start's number of ones, in each group of wires that conserves it."""

from dataclasses import replace

from qcompile.ir.excitations import MOST_FLIPS, split_by_pattern
from qcompile.ir.expression import postorder
from qcompile.ir.module import Loop, Module, Readout
from qcompile.ir.operations import Excitation, Observe, ObserveMatrix, Operation
from qcompile.ir.printer import describe_origins, quote
from qcompile.ir.sector import MOST_WIRES, SectorGeometry
from qcompile.ir.transform import count_operations, executed, has_integrals, operations, weights
from qcompile.methods.context import Context
from qcompile.methods.costs import CALL_SECONDS, refuse_mixture, stochastic_operations
from qcompile.methods.method import BuildInner, Cost, Executable, Method, Refusal
from qcompile.passes.excitations import NotConserving, find_excitations
from qcompile.passes.loops import inline_loops
from qcompile.passes.sector import find_sector

_MOST_OPERATIONS, _MOST_WRITTEN_OUT = 50_000_000, 1_000_000
_STEP_SECONDS, _VECTOR_BYTE_SECONDS, _PAIR_SECONDS = 3e-8, 2.5e-11, 6e-10
_SET_UP_SECONDS = 1e-5
_FUSION_GAIN = 20
"""A state vector runs an XXZ chain about 20 times as quickly as its estimate says, since the estimate leaves
out its optimisations. The sector's arithmetic is multiplied by the same factor, to compare fairly."""
_WRITE_OUT_SECONDS = 5e-5
"""An operation that depends on its loop's iteration is compiled once for each iteration. A state vector
compiles it only once, so this time counts against the sector."""
_READER_SECONDS, _READER_AMPLITUDE_SECONDS = 5e-5, 1e-8
"""The readouts other than expectation values are taken by NumPy."""


class Sector(Method):
    name = "sector"
    takes_tangents = takes_snapshots = takes_integrals = True

    def assess(self, module: Module, context: Context) -> Cost | Refusal:
        if refusal := refuse_mixture(module, context) or _refuse_setting(module, context):
            return refusal
        try:
            found = context.analysis(_in_sector, module)
        except NotConserving as fault:
            gate = fault.operation
            place = f", from {describe_origins(gate.origins)}," if gate.origins else ""
            return Refusal(f"`{quote(gate, module)}`{place} is not known to conserve the number of ones")
        for readout in module.readouts:
            if refusal := _refuse_readout(readout, module):
                return refusal
        if not (found.has(Excitation) or has_integrals(found) or context.options.method == self.name):
            return Refusal("no gate moves a one")
        written_out = (
            sum(repeats for node, repeats in executed(found.body) if _uses_counter(node))
            if found.has(Loop)
            else 0
        )
        if count_operations(found) > _MOST_OPERATIONS or written_out > _MOST_WRITTEN_OUT:
            return Refusal(
                f"its loops may run {_MOST_OPERATIONS:,} operations, of which {_MOST_WRITTEN_OUT:,} may "
                "depend on the iteration"
            )
        cost = _cost(found, context)
        return cost._replace(seconds=cost.seconds + _WRITE_OUT_SECONDS * written_out)

    def build(self, module: Module, context: Context, build_inner: BuildInner) -> Executable:
        from qcompile.methods.sector_program import SectorProgram

        pipeline = context.pipeline
        if module.sector:  # it is built again for the counts of its loops
            return SectorProgram(module, context)
        if pipeline.log is None:
            found = context.analysis(_in_sector, module)
        else:
            found = pipeline.run_required(find_sector, pipeline.run_required(find_excitations, module))
        return SectorProgram(replace(found, body=inline_loops(found.body, _uses_counter)), context)


def _in_sector(module: Module) -> Module:
    found = find_excitations(module)
    return found if any(_refuse_readout(each, module) for each in module.readouts) else find_sector(found)


def _uses_counter(node: object) -> bool:
    return isinstance(node, Operation) and any(
        each.operator == "counter" for each in postorder(weights(node))
    )


def _refuse_setting(module: Module, context: Context) -> Refusal | None:
    for operation, _ in stochastic_operations(module):
        return Refusal(f"`{quote(operation, module)}` is not unitary")
    if context.options.device != "cpu" or context.options.cluster or context.options.ranks > 1:
        return Refusal("it runs only on the CPU of one machine")
    if module.start != "zero":
        return Refusal("it needs a start of |0…0⟩, from which X gates can prepare the ones")
    if module.doubled or module.packed or module.fresh or set(module.dims) != {2}:
        return Refusal("it holds only a pure state of qubits")
    if len(module.dims) > MOST_WIRES:
        return Refusal(f"it holds at most {MOST_WIRES} wires")
    return None


def _refuse_readout(readout: Readout, module: Module) -> Refusal | None:
    for part in operations(readout.body):
        if isinstance(part, ObserveMatrix) or (
            isinstance(part, Observe) and part.flips.bit_count() > MOST_FLIPS
        ):
            return Refusal(f"`{quote(part, module)}` is not a sum of words with up to {MOST_FLIPS} Xs and Ys")
        if (
            readout.kind == "variance"
            and isinstance(part, Observe)
            and (part.trained or _leaves_sector(part))
        ):
            return Refusal(
                "a variance needs an observable that conserves the number of ones and is not trained, "
                f"and this one has `{quote(part, module)}`"
            )
    return None


def _leaves_sector(part: Observe) -> bool:
    return bool(part.flips) and any(split_by_pattern(part.flips, part.terms, conserving=False))


def _cost(module: Module, context: Context) -> Cost:
    geometry, request, real_bytes = SectorGeometry(module), context.request, context.options.real_bytes
    order, parts = len(request.tangents), 1 if module.real else 2
    reals = geometry.amplitudes * parts
    seconds = 0.0
    for node, repeats in executed(module.body):
        if isinstance(node, Operation):
            pairs = reals / 2 ** (max(node.moves.bit_count(), 1) + len(node.controls))
            each = _VECTOR_BYTE_SECONDS * real_bytes if geometry.sides_for(node) else _PAIR_SECONDS
            seconds += repeats * (_STEP_SECONDS + _FUSION_GAIN * pairs * each)
    seconds *= 3**order * (3.5 if request.has_gradient else 1)
    planes = (2 if request.has_gradient else 1) << order
    size = reals * real_bytes * (planes + 2 * has_integrals(module))
    readers = sum(readout.kind != "expval" for readout in module.readouts)
    if readers:
        size += 48 * geometry.amplitudes
        seconds += readers * (_READER_SECONDS + _READER_AMPLITUDE_SECONDS * geometry.amplitudes)
    if not has_integrals(module):  # which the other methods would have to expand
        seconds += _SET_UP_SECONDS
    return Cost(CALL_SECONDS + seconds, size, compiled_operations=0)
