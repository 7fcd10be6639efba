"""Keep the constant terms of observables out of single precision.

A constant c adds c·‖ψ‖² to an expectation value and 2cψ to the cotangent. A large one would drown the other
terms in its rounding errors, so the constants are evaluated apart, in double precision.
"""

from dataclasses import replace

from qcompile._support.arrays import Array
from qcompile.backends.common.readings import Readings
from qcompile.ir.module import Module, Readout
from qcompile.ir.operations import Observe, Term
from qcompile.ir.request import GRADIENT, VALUE
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import Clock, Context
from qcompile.methods.method import Gradient, Seeds
from qcompile.methods.options import Options
from qcompile.methods.vector_program import VectorProgram
from qcompile.passes.pipeline import Pipeline


def split_constants(readout: Readout) -> tuple[Readout, tuple[Term, ...]]:
    """The readout without its constant terms, and those terms."""
    if readout.kind != "expval":
        return readout, ()
    body, constants = [], []
    for part in readout.body:
        if not isinstance(part, Observe) or part.flips:
            body.append(part)
            continue
        constants += [term for term in part.terms if not term.signs]
        if others := tuple(term for term in part.terms if term.signs):
            body.append(replace(part, terms=others))
    return replace(readout, body=tuple(body)), tuple(constants)


class Offsets:
    """The constant terms of a module's readouts, as the expectation values of an empty circuit."""

    def __init__(self, module: Module, clock: Clock) -> None:
        splits = [split_constants(readout) for readout in module.readouts]
        self.rest = replace(module, readouts=tuple(readout for readout, _ in splits))
        """The module without those terms."""
        self._readouts = {
            number: replace(readout, body=(Observe(0, terms),))
            for number, (readout, terms) in enumerate(splits)
            if terms
        }
        self._are_fixed = all(isinstance(term.weight, float) for _, terms in splits for term in terms)
        empty = Module((2,), module.parameters, (), tuple(self._readouts.values()), start="zero")
        self._value, self._gradient = (
            VectorProgram(empty, Context(request, Options(threads=1), Pipeline(), clock))
            for request in (VALUE, GRADIENT)
        )
        self._known_values: list[Array] | None = None
        """One row of each readout's constants, once they are evaluated, if no parameter changes them."""

    def add_to_readings(self, readings: Readings, arguments: Arguments) -> None:
        if not self._readouts:
            return
        values = self._known_values
        if values is None:
            values = self._value.run(arguments.without_start(), None)
            if self._are_fixed and arguments.rows:
                self._known_values = [rows[0] for rows in values]
        for number, constants in zip(self._readouts, values, strict=True):
            readings[number] += constants

    def add_to_gradient(self, gradient: Gradient, arguments: Arguments, seeds: Seeds) -> None:
        if not self._are_fixed:
            _, parts = self._gradient.vjp(
                arguments.without_start(), [seeds[number] for number in self._readouts]
            )
            for name, part in parts.items():
                gradient[name] += part

    def put_back(self, module: Module) -> Module:
        """Add the constant terms to a later form of `rest`, so that its text means what the program does."""
        readouts = list(module.readouts)
        added = len(readouts) - len(self.rest.readouts)  # on ranks, a pass may put a readout in front
        for number, constants in self._readouts.items():
            readout = readouts[added + number]
            readouts[added + number] = replace(readout, body=readout.body + constants.body)
        return replace(module, readouts=tuple(readouts))
