"""A module's gates and observables as matrix product operators, made once for all calls."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import NotFiniteError
from qcompile.ir import operations as ir
from qcompile.ir.expression import Scalar, entries_in_order, is_trained, split_multiple
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Module, Readout, Snapshot
from qcompile.ir.transform import map_wires, operations
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import Context
from qcompile.methods.mps.gates import Gate, GateBuilder
from qcompile.methods.mps.operators import Operator, identity, of_matrix, pauli, spread
from qcompile.methods.mps.state import Truncation
from qcompile.methods.weights import Directions, Weights


class Term(NamedTuple):
    weight: int
    """Its number among the scalars."""
    output: int
    operator: Operator


class Section(NamedTuple):
    """The numbers of the gates up to a snapshot or the end, and of the readouts that are taken there."""

    gates: range
    readouts: list[int]


class Chain:
    """The *scalars* are its angles and coefficients. Each is a factor times one of the weights, or 1."""

    def __init__(self, module: Module, context: Context) -> None:
        self.readouts = module.readouts
        self.sites = {wire: site for site, wire in enumerate(module.stored_wires)}
        self.dims = tuple(module.dims[wire] for wire in self.sites)
        self.truncation = Truncation(context.options.cutoff, context.options.max_bond)
        self._numbers: dict[Scalar, int] = {}
        self.gates: list[Gate] = []
        self.sections = list(self._add_gates(module))
        self.terms = [list(self._terms(readout)) for readout in module.readouts]
        self.is_trained = [is_trained(scalar) for scalar in self._numbers]
        multiples = [split_multiple(scalar) for scalar in self._numbers]
        weights = entries_in_order(dict.fromkeys(weight for _, weight in multiples if weight is not None))
        self.weights = Weights(weights, Directions(module, context.request), context)
        columns = {weight: column for column, weight in enumerate([*weights, None])}
        self.columns = np.array([columns[weight] for _, weight in multiples], np.int64)
        self.factors = np.array([factor for factor, _ in multiples])

    def _number_of(self, scalar: Scalar) -> int:
        return self._numbers.setdefault(scalar, len(self._numbers))

    def _add_gates(self, module: Module) -> Iterator[Section]:
        readouts_at = defaultdict(list)
        for number, readout in enumerate(module.readouts):
            readouts_at[readout.at[0] if readout.at else None].append(number)
        builder, first = GateBuilder(self.dims, self._number_of), 0
        for node in module.body:
            if isinstance(node, Snapshot):
                yield Section(range(first, first := len(self.gates)), readouts_at[node.number])
            else:
                assert isinstance(node, ir.Gate)
                self.gates += builder.gates(map_wires(node, self.sites))
        yield Section(range(first, len(self.gates)), readouts_at[None])

    def _terms(self, readout: Readout) -> Iterator[Term]:
        for observation in operations(readout.body):
            part = map_wires(observation, self.sites)
            if isinstance(part, ir.ObserveMatrix):
                ((weight, matrix),) = part.summands
                yield Term(
                    self._number_of(weight), part.output, of_matrix(matrix.array, part.wires, self.dims)
                )
                continue
            assert isinstance(part, ir.Observe)
            for weight, signs, output in part.terms:
                sites = wires_of(part.flips | signs)
                letters = {site: pauli(part.flips >> site & 1, signs >> site & 1) for site in sites}
                operator = spread(letters or {0: identity(1, self.dims[0])}, self.dims)
                yield Term(self._number_of(weight), output, operator)

    def scalars(self, arguments: Arguments) -> Array:
        weights = np.hstack([self.weights.evaluate(arguments), np.ones((arguments.rows, 1))])
        with np.errstate(over="ignore"):
            scalars: Array = weights[:, self.columns] * self.factors
        if not np.isfinite(scalars).all():
            raise NotFiniteError("an angle or a coefficient is not finite at these values: it overflows")
        return scalars
