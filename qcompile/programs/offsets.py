"""Evaluate what does not depend on the state apart from it, in double precision.

That is each readout of `values` and, in single precision, the constant terms of observables. A constant c
adds c·‖ψ‖² to an expectation value and 2cψ to the cotangent, so a large one would drown the other terms in
its rounding errors.
"""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from qcompile._support.arrays import Array
from qcompile.backends.common.readings import Readings
from qcompile.ir.module import Module, Readout
from qcompile.ir.operations import Linear, Observe, Operation, Term
from qcompile.ir.request import Derivative, Request
from qcompile.ir.transform import is_entrywise, is_postselection, operations
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import Clock, Context
from qcompile.methods.method import Gradient, Seeds
from qcompile.methods.options import Options
from qcompile.methods.vector_program import VectorProgram
from qcompile.passes.pipeline import Pipeline


def split_constants(readout: Readout) -> tuple[Readout, tuple[Term, ...]]:
    """The readout without its constant terms, and those terms."""
    if readout.kind not in ("expval", "values"):
        return readout, ()
    body, constants = [], []
    for part in readout.body:
        if not isinstance(part, Observe) or part.flips:
            body.append(part)
            continue
        constants += [term for term in part.terms if not term.signs]
        if others := tuple(term for term in part.terms if term.signs):
            body.append(replace(part, terms=others))
    return replace(readout, kind="expval", body=tuple(body)), tuple(constants)


def offsets_of(module: Module, real_bytes: int, clock: Clock) -> "Offsets | None":
    kinds = ["values"]
    if real_bytes == 4 and not any(map(_may_change_norm, operations(module.body))):
        kinds.append("expval")
    return Offsets(module, kinds, clock) if any(each.kind in kinds for each in module.readouts) else None


def _may_change_norm(operation: Operation) -> bool:
    """A constant term then counts for more than its coefficient. Only a user's own IR has a `Linear` here."""
    return (
        isinstance(operation, Linear)
        or is_postselection(operation)
        or (operation.trained and is_entrywise(operation))
    )


class Offsets:
    """The constant terms of some kinds of readout, as the expectation values of an empty circuit."""

    def __init__(self, module: Module, kinds: Container[str], clock: Clock) -> None:
        splits = [split_constants(each) if each.kind in kinds else (each, ()) for each in module.readouts]
        self.rest = replace(module, readouts=tuple(readout for readout, _ in splits))
        """The module without those terms."""
        self._kinds, self._clock = [readout.kind for readout in module.readouts], clock
        self._readouts = {
            number: Readout("expval", size=readout.size, body=(Observe(0, terms),))
            for number, (readout, terms) in enumerate(splits)
            if terms
        }
        self._are_fixed = all(isinstance(term.weight, float) for _, terms in splits for term in terms)
        self._empty = Module((2,), module.parameters, (), tuple(self._readouts.values()), start="zero")
        self._programs: dict[Request, VectorProgram] = {}
        self._known_values: list[Array] | None = None
        """One row of each readout's constants, once they are evaluated, if no parameter changes them."""

    def _program(self, derivative: Derivative, arguments: Arguments) -> VectorProgram:
        request = Request("zero", derivative, arguments.tangent_names)
        if request not in self._programs:
            context = Context(request, Options(threads=1), Pipeline(), self._clock, "general")
            self._programs.setdefault(request, VectorProgram(self._empty, context))
        return self._programs[request]

    def add_to_readings(self, readings: Readings, arguments: Arguments) -> None:
        if not self._readouts or (self._are_fixed and arguments.tangents):
            return
        values = self._known_values
        if values is None:
            values = self._program("none", arguments).run(arguments.values_on_host(), None)
            if self._are_fixed and arguments.rows:
                self._known_values = [rows[0] for rows in values]
        for number, constants in zip(self._readouts, values, strict=True):
            readings[number] += constants

    def add_to_gradient(self, gradient: Gradient, arguments: Arguments, seeds: Seeds) -> None:
        if not self._are_fixed:
            program = self._program("by parameters", arguments)
            _, parts = program.vjp(
                arguments.values_on_host(), [np.asarray(seeds[number]) for number in self._readouts]
            )
            for name, part in parts.items():
                gradient[name] += part

    def put_back(self, module: Module) -> Module:
        """Add the constant terms to a later form of `rest`, so that its text means what the program does."""
        readouts = list(module.readouts)
        added = len(readouts) - len(self.rest.readouts)  # on ranks, a pass may put a readout in front
        for number, constants in self._readouts.items():
            readout = readouts[added + number]
            readouts[added + number] = replace(
                readout, kind=self._kinds[number], body=readout.body + constants.body
            )
        return replace(module, readouts=tuple(readouts))
