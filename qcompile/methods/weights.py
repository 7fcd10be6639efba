"""Evaluate angles and coefficients, and pull their cotangents back, for a method with kernels of its own."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.memory import require
from qcompile.ir.derivatives import differentiator
from qcompile.ir.expression import Expression
from qcompile.ir.module import Module, Readout
from qcompile.ir.operations import Observe, Term
from qcompile.ir.request import Request
from qcompile.methods.arguments import Arguments
from qcompile.methods.context import Context
from qcompile.methods.method import Gradient
from qcompile.methods.options import Options
from qcompile.methods.vector_program import VectorProgram
from qcompile.passes.pipeline import Pipeline
from qcompile.passes.tangents import tangent_names


class Directions:
    """The request's tangents, as further parameters in whose terms a weight can be differentiated."""

    def __init__(self, module: Module, request: Request) -> None:
        names, shapes = tangent_names(module, request.tangents), dict(module.parameters)
        self.along = [differentiator(each) for each in names]
        added = ((new, shapes[name]) for each in names for name, new in each.items())
        self.parameters = (*module.parameters, *added)


class _Run(NamedTuple):
    """Neighbouring weights that are entries of one parameter."""

    name: str
    columns: slice
    entries: Array | None
    """None stands for all of them, in order."""


class Weights:
    """Distinct expressions without loop counters. It is quickest if those of a parameter lie together.

    An entry of a parameter is only gathered. The others are the outputs of a program that has no gates.
    """

    def __init__(self, weights: Sequence[Expression], directions: Directions, context: Context) -> None:
        self.count, self._runs, self._computed = len(weights), list[_Run](), list[int]()
        shapes = dict(directions.parameters)
        for name, group in groupby(range(len(weights)), lambda column: _parameter_of(weights[column])):
            columns = list(group)
            if name is None:
                self._computed += columns
                continue
            entries = np.array([weights[column].payload[1] for column in columns])
            is_whole = np.array_equal(entries, np.arange(np.prod(shapes[name])))
            self._runs.append(_Run(name, slice(columns[0], columns[-1] + 1), None if is_whole else entries))
        self._program: VectorProgram | None = None
        if self._computed:
            terms = tuple(Term(weights[column], 0, output) for output, column in enumerate(self._computed))
            readout = Readout("expval", size=len(terms), body=(Observe(0, terms),))
            module = Module((2,), directions.parameters, (), (readout,), start="zero")
            request = Request(derivative=context.request.derivative)
            inner = Context(request, Options(threads=1), Pipeline(), context.clock, "general")
            self._program = VectorProgram(module, inner)

    def evaluate(self, arguments: Arguments) -> Array:
        """An array with a row for each row of the batch."""
        rows = arguments.rows
        if rows > 1:
            require(16 * rows * self.count, "the angles of this batch", "use fewer rows at a time")
        values = np.empty((rows, self.count))
        for name, columns, entries in self._runs if rows else ():
            array = arguments.arrays[name]
            flat = array.reshape(rows, -1) if name in arguments.batched else array.ravel()
            values[:, columns] = flat if entries is None else flat.take(entries, axis=-1)
        if self._program:
            values[:, self._computed] = self._program.run(arguments, None)[0]
        return values

    def pull_back(self, arguments: Arguments, cotangents: Array) -> Gradient:
        """The cotangents have a row for each row, and may have more columns. They are not copied."""
        gradient: Gradient = {}
        if self._program:
            gradient = self._program.vjp(arguments, [np.ascontiguousarray(cotangents[:, self._computed])])[1]
        for name, columns, entries in self._runs:
            array, part = arguments.arrays[name], cotangents[:, columns]
            if name not in arguments.batched and len(part) != 1:
                part = part.sum(axis=0, keepdims=True)
            if entries is not None:
                gathered, part = part, np.zeros((len(part), arguments.size_in_a_row(name)))
                part[:, entries] = gathered
            part = np.ascontiguousarray(part).reshape(array.shape)
            gradient[name] = gradient[name] + part if name in gradient else part
        for name, array in arguments.arrays.items():
            if name not in gradient:
                gradient[name] = np.zeros(array.shape)
        return gradient


def _parameter_of(weight: Expression) -> str | None:
    return weight.payload[0] if weight.operator == "entry" else None
