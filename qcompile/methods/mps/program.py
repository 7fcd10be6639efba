"""Run a module as a matrix product state, one row of a batch at a time."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.errors import NotFiniteError
from qcompile._support.memory import require
from qcompile.backends.common.readings import Readings, Shots
from qcompile.ir import operations as ir
from qcompile.ir.expression import Expression, Scalar, split_affine
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Module, Readout, Snapshot
from qcompile.ir.transform import map_wires, operations
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import Context, compiled_property
from qcompile.methods.method import Executable, Gradient, Pullback, Random, Seeds
from qcompile.methods.mps.adjoint import Summand, as_state, by_tensors, undo
from qcompile.methods.mps.evolution import Bound, stretches
from qcompile.methods.mps.gates import Gate, GateBuilder
from qcompile.methods.mps.operators import Operator, identity, of_diagonal, of_matrix, pauli, spread
from qcompile.methods.mps.readouts import Reader, inner_product
from qcompile.methods.mps.state import MatrixProductState, Truncation, apply_tensor
from qcompile.methods.options import DEFAULT_CUTOFF
from qcompile.methods.weights import Directions, Weights

_KEPT_BYTES = 1 << 30
"""The backward pass keeps the state from before each stretch up to this size, and past it undoes the gates."""
_COTANGENT_BONDS = 4
"""How many times `max_bond` the cotangent may have. An observable multiplies the bonds."""


class _Term(NamedTuple):
    weight: int
    output: int
    operator: Operator


class _Section(NamedTuple):
    """The gates up to a snapshot or the end, and the numbers of the readouts that are taken there."""

    gates: list[Gate]
    readouts: list[int]


class _Compiled(NamedTuple):
    sections: list[_Section]
    terms: dict[int, list[_Term]]
    weights: Weights
    columns: Array
    factors: Array
    """Each angle or coefficient is a factor times a column of the weights, to which a column of ones is added."""


class _Stretch(NamedTuple):
    start: list[Array] | None
    gates: list[Bound]


class MpsProgram(Executable):
    def __init__(self, module: Module, context: Context) -> None:
        super().__init__(module, context)
        self._sites = {wire: site for site, wire in enumerate(module.stored_wires)}
        self._dims = tuple(module.dims[wire] for wire in self._sites)
        self._truncation = Truncation(context.options.cutoff, context.options.max_bond)

    def describe(self) -> str:
        return f"a matrix product state of {len(self._dims)} wires"

    @compiled_property
    def _compiled(self) -> _Compiled:
        numbers: dict[Scalar, int] = {}

        def number_of(weight: Scalar) -> int:
            return numbers.setdefault(weight, len(numbers))

        builder, readouts_at = GateBuilder(self._dims, number_of), defaultdict(list)
        for number, readout in enumerate(self.module.readouts):
            readouts_at[readout.at[0] if readout.at else None].append(number)
        sections, gates = [], list[Gate]()
        for node in self.module.body:
            if isinstance(node, Snapshot):
                sections.append(_Section(gates, readouts_at[node.number]))
                gates = []
            else:
                assert isinstance(node, ir.Gate)
                gates += builder.gates(map_wires(node, self._sites))
        sections.append(_Section(gates, readouts_at[None]))
        terms = {
            number: [_Term(number_of(weight), *rest) for weight, *rest in self._terms(readout)]
            for number, readout in enumerate(self.module.readouts)
        }
        splits = [split_factor(weight) for weight in numbers]
        atoms = in_parameter_order({atom for _, atom in splits if atom is not None})
        places = {atom: column for column, atom in enumerate(atoms)}
        columns = np.array([places.get(atom, len(atoms)) for _, atom in splits], np.int64)
        weights = Weights(atoms, Directions(self.module, self.context.request), self.context)
        return _Compiled(sections, terms, weights, columns, np.array([factor for factor, _ in splits]))

    def _terms(self, readout: Readout) -> Iterator[tuple[Any, ...]]:
        for part in operations(readout.body):
            part = map_wires(part, self._sites)
            if isinstance(part, ir.ObserveMatrix):
                ((weight, matrix),) = part.summands
                yield weight, part.output, of_matrix(matrix.array, part.wires, self._dims)
                continue
            assert isinstance(part, ir.Observe)
            for weight, signs, output in part.terms:
                letters = {site: pauli(part.flips >> site & 1, signs >> site & 1) for site in wires_of(part.flips | signs)}
                yield weight, output, spread(letters or {0: identity(1, self._dims[0])}, self._dims)

    def run(self, arguments: Arguments, random: Random) -> Readings:
        return self._stacked([_Run(self, row, random, is_kept=False).readings for row in self._scalars(arguments)])

    def vjp(self, arguments: Arguments, seeds: Seeds) -> tuple[Readings, Gradient]:
        runs = (_Run(self, row, None, is_kept=True) for row in self._scalars(arguments))
        return self._pull_back(arguments, runs, seeds)

    def linearize(self, arguments: Arguments, random: Random) -> tuple[Readings, Pullback]:
        if arguments.rows != 1:
            return super().linearize(arguments, random)
        run = _Run(self, self._scalars(arguments)[0], random, is_kept=True)
        return self._stacked([run.readings]), lambda seeds: self._pull_back(arguments, iter([run]), seeds)

    def _scalars(self, arguments: Arguments) -> Array:
        """All the angles and coefficients, for each row."""
        compiled = self._compiled
        weights = np.hstack([compiled.weights.evaluate(arguments), np.ones((arguments.rows, 1))])
        with np.errstate(over="ignore"):
            scalars: Array = weights[:, compiled.columns] * compiled.factors
        if not np.isfinite(scalars).all():
            raise NotFiniteError("an angle or a coefficient is not finite at these values: it overflows")
        return scalars
