"""Keep the constant terms of observables out of single precision.

A constant c adds c·‖ψ‖² to an expectation value and 2cψ to the cotangent. A large one would drown the other
terms in its rounding errors, so the constants are evaluated apart, in double precision.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from qcompile._support.arrays import Array
from qcompile._support.validation import INITIAL_STATE
from qcompile.ir.module import Module, Readout
from qcompile.ir.operations import Observe, Term
from qcompile.methods.arguments import Arguments
from qcompile.methods.options import Options
from qcompile.programs.results.exact import Result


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

    def __init__(
        self, module: Module, new_engine: Callable[[Module, tuple[Result, ...], Options], Any]
    ) -> None:
        splits = [split_constants(readout) for readout in module.readouts]
        self.other_readouts = tuple(readout for readout, _ in splits)
        """The module's readouts without those terms."""
        self._numbers, results = [], []
        for number, (readout, terms) in enumerate(splits):
            if terms:
                self._numbers.append(number)
                results.append(
                    Result("expval", (replace(readout, body=(Observe(0, terms),)),), (readout.size,))
                )
        self._are_fixed = all(isinstance(term.weight, float) for _, terms in splits for term in terms)
        self._engine = new_engine(
            Module((2,), module.parameters),
            tuple(results),
            Options(real_bytes=8, disabled=frozenset(), threads=1),
        )
        self._known_values: list[Array] | None = None
        """One row of each readout's constants, once they are evaluated, if no parameter changes them."""

    def add_to_values(self, raws: list[Any], arguments: Arguments) -> None:
        if not self._numbers:
            return
        values = self._known_values
        if values is None:
            values = self._engine.raw(_without_start(arguments), None)
            if self._are_fixed and arguments.rows:
                self._known_values = [rows[0] for rows in values]
        for number, constants in zip(self._numbers, values, strict=True):
            raws[number] += constants

    def add_to_gradient(
        self, gradient: dict[str, Array], arguments: Arguments, seeds: Sequence[Any], names: Collection[str]
    ) -> None:
        if self._are_fixed:
            return
        parameters = [name for name in names if name != INITIAL_STATE]
        cotangents = [seeds[number] for number in self._numbers]
        for name, part in self._engine.backward(_without_start(arguments), cotangents, parameters)[1].items():
            gradient[name] += part


def _without_start(arguments: Arguments) -> Arguments:
    arrays = {name: array for name, array in arguments.arrays.items() if name != INITIAL_STATE}
    return replace(arguments, arrays=arrays)
