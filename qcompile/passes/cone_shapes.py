"""Give cones of one shape one module, in which what differs between them has become two parameters.

`ENTRIES` holds the entries of the circuit's parameters that a cone reads, and `CONSTANTS` its own numbers.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from qcompile.ir.expression import Expression, Scalar, apply, entry, rewriter, split_multiple
from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.module import Module, Readout
from qcompile.ir.operations import Observe, ObserveMatrix, Operation
from qcompile.ir.transform import map_weights, map_wires, operations
from qcompile.passes.cones import Cone

ENTRIES, CONSTANTS = "entries", "constants"


class Row(NamedTuple):
    """A cone's values for its shape's parameters. Cones that have the same ones are computed once."""

    entries: tuple[int, ...]
    """Positions among the circuit's parameters, laid end to end."""
    constants: tuple[float, ...]


@dataclass
class Shape:
    module: Module
    rows: list[Row]
    targets: list[tuple[int, list[tuple[int, int]]]]
    """For each cone, its row, and where each of its outputs goes: a readout's number and its output."""


class _Form(NamedTuple):
    """An operation with its wires, numbers and entries taken out."""

    number: int
    """The same for operations that differ only in those."""
    wires: tuple[int, ...]
    is_symmetric: bool
    factors: list[float]
    entries: list[int]


class _Forms:
    def __init__(self, module: Module) -> None:
        sizes = (math.prod(shape) for _, shape in module.parameters)
        self._starts = dict(zip(dict(module.parameters), accumulate(sizes, initial=0), strict=False))
        self.blanks: list[Operation] = []
        """By number. A weight is its expression without the factor, on entries that count from 0."""
        self._numbers: dict[Operation, tuple[int, bool]] = {}
        self._known: dict[int, tuple[Operation, _Form]] = {}

    def of(self, operation: Operation) -> _Form:
        if id(operation) not in self._known:
            self._known[id(operation)] = operation, self._form(operation)
        return self._known[id(operation)][1]

    def _form(self, operation: Operation) -> _Form:
        wires, factors = wires_of(operation.moves | operation.reads), []
        entries: dict[int, int] = {}

        def renumbered(node: Expression) -> Scalar:
            if node.operator != "entry":
                return node
            name, offset = node.payload
            return entry(ENTRIES, entries.setdefault(self._starts[name] + offset, len(entries)))

        def blanked(weight: Scalar) -> Scalar:
            factor, rest = split_multiple(weight)
            factors.append(factor)
            return 1.0 if rest is None else rewrite(rest)

        rewrite = rewriter(renumbered)
        blank = map_weights(map_wires(operation, {wire: k for k, wire in enumerate(wires)}), blanked)
        if blank not in self._numbers:
            self._numbers[blank] = len(self.blanks), len(wires) == 2 and map_wires(blank, (1, 0)) == blank
            self.blanks.append(blank)
        number, is_symmetric = self._numbers[blank]
        return _Form(number, wires, is_symmetric, factors, list(entries))


class _Placed(NamedTuple):
    """A form in a cone."""

    number: int
    wires: tuple[int, ...]
    entries: tuple[int, ...]
    output: int | None
    """For an observation, which of the cone's outputs it adds to."""


@dataclass
class _Family:
    first: Cone
    body: list[_Placed]
    members: list[tuple[Row, list[tuple[int, int]]]] = field(default_factory=list)


def share_shapes(module: Module, cones: Sequence[Cone]) -> list[Shape]:
    forms, families = _Forms(module), dict[Hashable, _Family]()
    for cone in cones:
        names = {wire: position for position, wire in enumerate(cone.wires)}
        entries: dict[int, int] = {}
        outputs: dict[tuple[int, int], int] = {}
        body, constants = [], []
        for form, wires, target in _in_order(cone, module, forms, names):
            slots = tuple([entries.setdefault(each, len(entries)) for each in form.entries])
            body.append(
                _Placed(form.number, wires, slots, target and outputs.setdefault(target, len(outputs)))
            )
            constants += form.factors
        storage = tuple(
            (module.dims[wire], module.fresh >> wire & 1, module.is_bit(wire)) for wire in cone.wires
        )
        family = families.setdefault((storage, tuple(body), _readout_key(cone, module)), _Family(cone, body))
        targets = list(outputs) if cone.readout is None else [(cone.readout, 0)]
        family.members.append((Row(tuple(entries), tuple(constants)), targets))
    return [_shape(family, module, forms) for family in families.values()]


def _readout_key(cone: Cone, module: Module) -> Hashable:
    """A readout's wires are the first of its cone. Shots and targets are a readout's own."""
    if cone.readout is None:
        return None
    readout = module.readouts[cone.readout]
    return cone.readout if readout.kind in ("samples", "fidelity") else (readout.kind, len(readout.wires))


def _in_order(
    cone: Cone, module: Module, forms: _Forms, names: dict[int, int]
) -> Iterator[tuple[_Form, tuple[int, ...], tuple[int, int] | None]]:
    """By layers of operations that commute, and then by wires, so that the circuit's order is forgotten."""

    def located(operation: Operation) -> tuple[_Form, tuple[int, ...]]:
        form = forms.of(operation)
        wires = [names[wire] for wire in form.wires]
        return form, tuple(sorted(wires) if form.is_symmetric else wires)

    moved_in: dict[int, int] = defaultdict(int)
    read_in: dict[int, int] = defaultdict(int)
    gates = []
    for gate in cone.body:
        moves, reads = wires_of(gate.moves), wires_of(gate.reads)
        layer = 1 + max([read_in[wire] for wire in moves] + [moved_in[wire] for wire in reads])
        for layers, wires in ((moved_in, moves), (read_in, reads)):
            for wire in wires:
                layers[wire] = max(layers[wire], layer)
        gates.append((layer, *located(gate)))
    for _, form, wires in sorted(gates, key=lambda gate: (gate[0], gate[2], gate[1].number)):
        yield form, wires, None
    if cone.readout is not None:  # a variance has observations
        yield from (
            (*located(each), (cone.readout, 0)) for each in operations(module.readouts[cone.readout].body)
        )
    terms = [(*located(_with_output(term, 0)), (number, _output_of(term))) for number, term in cone.terms]
    yield from sorted(terms, key=lambda term: (term[1], term[0].number))


def _output_of(term: Operation) -> int:
    assert isinstance(term, Observe | ObserveMatrix)
    return term.terms[0].output if isinstance(term, Observe) else term.output


def _with_output(observation: Operation, output: int) -> Operation:
    if isinstance(observation, Observe):
        return replace(observation, terms=tuple(term._replace(output=output) for term in observation.terms))
    assert isinstance(observation, ObserveMatrix)
    return replace(observation, output=output)


def _shape(family: _Family, whole: Module, forms: _Forms) -> Shape:
    cone, rows = family.first, list(dict.fromkeys(row for row, _ in family.members))
    columns = list(zip(*(row.constants for row in rows), strict=True))
    varying = [position for position, column in enumerate(columns) if len(set(column)) > 1]
    factors: list[Scalar] = [column[0] for column in columns]
    for slot, position in enumerate(varying):
        factors[position] = Expression("stop_gradient", (entry(CONSTANTS, slot),))
    next_factors = iter(factors)

    def filled(placed: _Placed) -> Operation:
        rewrite = rewriter(
            lambda node: entry(ENTRIES, placed.entries[node.payload[1]]) if node.operator == "entry" else node
        )
        operation = map_wires(forms.blanks[placed.number], placed.wires)
        operation = map_weights(operation, lambda rest: apply("multiply", next(next_factors), rewrite(rest)))
        return operation if placed.output is None else _with_output(operation, placed.output)

    body = tuple(filled(each) for each in family.body if each.output is None)
    observations = tuple(filled(each) for each in family.body if each.output is not None)
    if cone.readout is None:
        readout = Readout("expval", size=len(family.members[0][1]), body=observations)
    else:
        given = whole.readouts[cone.readout]
        readout = replace(given, wires=tuple(range(len(given.wires))), body=observations, at=None)
    module = Module(
        tuple(whole.dims[wire] for wire in cone.wires) or (2,),
        ((ENTRIES, (len(rows[0].entries),)), (CONSTANTS, (len(varying),))),
        body,
        (readout,),
        "zero",
        fresh=mask_of(k for k, wire in enumerate(cone.wires) if whole.fresh >> wire & 1),
        bits=mask_of(k for k, wire in enumerate(cone.wires) if whole.is_bit(wire)),
    )
    numbers = {row: number for number, row in enumerate(rows)}
    shorter = [Row(row.entries, tuple(row.constants[position] for position in varying)) for row in rows]
    return Shape(module, shorter, [(numbers[row], targets) for row, targets in family.members])
