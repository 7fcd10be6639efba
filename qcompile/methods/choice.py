"""The list of the methods, and the choice among them."""

from dataclasses import replace
from typing import NamedTuple

from qcompile._support.errors import InvalidValueError
from qcompile.ir.module import Module
from qcompile.ir.request import Request
from qcompile.ir.transform import given_counts, has_integrals, with_counts
from qcompile.methods.cones import Cones
from qcompile.methods.context import Context, compiled_property
from qcompile.methods.density import Density
from qcompile.methods.given_counts import GivenCounts
from qcompile.methods.histories import Histories, Trajectories
from qcompile.methods.method import Cost, Executable, Method, Refusal
from qcompile.methods.mps.method import Mps
from qcompile.methods.purified import Purified
from qcompile.methods.sector import Sector
from qcompile.methods.statevector import StateVector
from qcompile.passes.sector import expand_integrals

METHODS: list[Method] = [
    StateVector(),
    Sector(),
    Purified(),
    Density(),
    Histories(),
    Cones(),
    Trajectories(),
    Mps(),
]
"""Of two methods that cost the same, the earlier one is chosen."""

AMPLE_BYTES = 2 << 30
"""Up to this much memory the quickest method is chosen, and beyond it the smallest.

It is a constant, and not the free memory, so that a seed gives the same samples on every machine.
"""
_STATE_VECTOR_METHODS = ("statevector", "purified", "histories")


class Choice(NamedTuple):
    method: Method
    answers: dict[Method, Cost | Refusal]
    """What each method that was asked said of the module."""


def method_named(name: str | None) -> Method | None:
    return next((method for method in METHODS if method.name == name), None)


def choose(module: Module, context: Context) -> Choice:
    """Take the method that the options name, or else the cheapest exact one."""
    named = method_named(context.options.method)
    if named is not None and named.name != "statevector":
        answer = _assess(named, module, context)
        if isinstance(answer, Refusal):
            raise InvalidValueError(f"method={named.name!r} cannot be used, because {answer.reason}")
        return Choice(named, {named: answer})
    answers = assess_all(module, context)
    costs = {method: cost for method, cost in answers.items() if method.is_exact and isinstance(cost, Cost)}
    of_vectors = {method: cost for method, cost in costs.items() if method.name in _STATE_VECTOR_METHODS}
    if named is not None and of_vectors:  # "statevector" asks for any method that holds vectors, if one can
        costs = of_vectors
    if not costs:
        reasons = (
            f"{method.name}: {answer.reason}"
            for method, answer in answers.items()
            if isinstance(answer, Refusal)
        )
        raise InvalidValueError(f"no exact method can run this circuit. {'. '.join(reasons)}")
    return Choice(min(costs, key=lambda method: _rank(costs[method])), answers)


def assess_all(module: Module, context: Context) -> dict[Method, Cost | Refusal]:
    return {method: _assess(method, module, context) for method in METHODS}


def _assess(method: Method, module: Module, context: Context) -> Cost | Refusal:
    if context.request.tangents and not method.takes_tangents:
        return Refusal("it has no forward mode, which jvp and higher derivatives need")
    if not method.takes_snapshots and any(readout.at for readout in module.readouts):
        return Refusal("it cannot take a snapshot")
    if method.name != "mps" and any(readout.kind in ("schmidt", "discarded") for readout in module.readouts):
        return Refusal("only a matrix product state has such a readout")
    return method.assess(module, context)


def _rank(cost: Cost) -> tuple[int, float]:
    """All sizes up to `AMPLE_BYTES` count as equal, so that among them the time decides."""
    return max(cost.bytes, AMPLE_BYTES), cost.seconds


class Variant:
    """A program as it is compiled for one request. A gradient may need another method than the value."""

    def __init__(self, module: Module, context: Context) -> None:
        self.module, self.context = module, context

    @compiled_property
    def simplified(self) -> Module:
        return self.context.pipeline.simplify(self.module)

    @compiled_property
    def choice(self) -> Choice:
        return choose(self.simplified, self.context)

    @compiled_property
    def executable(self) -> Executable:
        method, module, context = self.choice.method, self.simplified, self.context
        for_any = _build(method, module, context)
        if not given_counts(for_any.module):
            return for_any
        return GivenCounts(
            for_any, lambda counts: _build(method, with_counts(for_any.module, counts), context)
        )


def _build(method: Method, module: Module, context: Context) -> Executable:
    def build_inner(module: Module, request: Request | None = None, *, rows: int = 1) -> Executable:
        """Loops and cones have been seen to, and a density matrix is now just another vector."""
        request, pipeline = request or context.request, context.pipeline
        disabled = {*pipeline.disabled, "unroll_loops", "prune_light_cone"}
        inner = replace(
            context,
            request=request._replace(start="state") if request.start == "density" else request,
            options=replace(context.options, method=None),
            pipeline=replace(pipeline, disabled=disabled, is_for_batches=pipeline.is_for_batches or rows > 1),
        )
        return _build(choose(module, inner).method, module, inner)

    if has_integrals(module) and not method.takes_integrals:
        module = context.pipeline.run_required(expand_integrals, module)
    return method.build(module, context, build_inner)
