"""The header and the statements. What they mean is left to the verifier."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast, get_args

from qcompile.ir.masks import mask_of
from qcompile.ir.module import Exchange, Kernel, Loop, Module, Node, Readout, ReadoutKind, Snapshot, Sweep
from qcompile.ir.operations import (
    Assign,
    Block,
    Branch,
    Channel,
    Constant,
    Controls,
    Dense,
    Diagonal,
    Entry,
    Excitation,
    Gate,
    LevelRotation,
    Linear,
    LinearMap,
    Matrix,
    Measure,
    Observe,
    ObserveIntegrals,
    ObserveMatrix,
    Origin,
    Permutation,
    Reset,
    Rotation,
    Stochastic,
    Summand,
    Tangent,
    Term,
    postselection,
)
from qcompile.ir.parser.expressions import ExpressionParser
from qcompile.ir.parser.tokens import Item
from qcompile.ir.printer import VERSION, parameter_text

_MAX_WIRES = 1 << 16  # a few bytes of text must not ask for gigabytes of masks
_MAX_AXES = 64

_HEADER_KEYWORDS = (
    "wires",
    "dims",
    "parameter",
    "start",
    "fresh",
    "bits",
    "doubled",
    "packed",
    "real",
    "sector",
    "tangents",
    "layout",
    "ranks",
    "adjoint",
)
_STATEMENTS = (
    *("postselect", "assign"),
    *("rotate", "diagonal", "permute", "dense", "block", "turn", "linear", "channel", "measure", "reset"),
    *(
        "matrix",
        "tangent",
        "excite",
        "observe",
        "integrals",
        "loop",
        "snapshot",
        "sweep",
        "kernel",
        "exchange",
    ),
)


class Parser(ExpressionParser):
    def __init__(self, text: str, source: str) -> None:
        super().__init__(text, source)
        self.operation_count = 0
        self.wire_count = 0
        self.places: dict[int | str, int] = {}
        """The first token of each node, by identity, and of each header field, by name."""

    def module(self) -> Module:
        version = self.integer(what="a version number") if self.accept("qcompile-ir") else VERSION
        if not 1 <= version <= VERSION:
            self.fail_at_last_token(
                f"the text is in version {version} of the format, and this qcompile reads up to {VERSION}"
            )
        header = self.header()
        body, readouts = [], []
        while self.token:
            if self.accept("let"):
                self.let()
            elif self.token == "read":
                readouts.append(self.located(self.readout))
            else:
                body.append(self.located(self.node))
        return Module(
            parameters=tuple(self.shapes.items()), body=tuple(body), readouts=tuple(readouts), **header
        )

    def header(self) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        while self.token in _HEADER_KEYWORDS:
            keyword = self.take()
            field = "dims" if keyword == "wires" else keyword
            if field in fields:
                self.fail_at_last_token(
                    f"the header gives {'the wires' if field == 'dims' else keyword} twice"
                )
            self.places[field] = self.place - 1
            match keyword:
                case "wires" | "dims":
                    dims = (
                        self.integers() if keyword == "dims" else (2,) * min(self.integer(), _MAX_WIRES + 1)
                    )
                    if len(dims) > _MAX_WIRES:
                        self.fail_at_last_token(f"the text form holds at most {_MAX_WIRES} wires")
                    fields["dims"], self.wire_count = dims, len(dims)
                case "parameter":
                    self.parameter()
                case "start":
                    fields["start"] = self.choice(("zero", "given", "resumed"))
                case "fresh" | "bits":
                    fields[keyword] = self.mask()
                case "doubled" | "ranks":
                    fields[keyword] = self.integer()
                case "packed":
                    fields["packed"] = ()
                    while self.at_integer(("q",)):
                        fields["packed"] += ((self.wire("q"), self.images()),)
                case "sector":
                    fields["sector"] = ()
                    while self.at_integer():
                        ones = self.integer()
                        fields["sector"] += ((self.bracketed_mask(), ones),)
                case "tangents":
                    fields["tangents"] = self.wires("")
                case "layout":
                    others, lanes = self.integers(), self.integers() if self.accept("lanes") else ()
                    fields["layout"], fields["lanes"] = others + lanes, len(lanes)
                case "adjoint" | "real":
                    fields[keyword] = True
        return fields if "dims" in fields else self.fail_expecting("a 'wires' or 'dims' line in the header")

    def parameter(self) -> None:
        name = self.parameter_name()
        if name in self.shapes:
            self.fail_at_last_token(f"parameter {parameter_text(name)} is declared twice")
        shape: list[int] = []
        if self.accept("("):
            while not self.accept(")"):
                shape.append(self.integer())
                if self.token != ")":
                    self.expect(",")
        if len(shape) > _MAX_AXES:
            self.fail_at_last_token(f"a parameter has at most {_MAX_AXES} axes")
        self.shapes[name] = tuple(shape)

    def located(self, read: Callable[[], Item]) -> Item:
        """Read a statement, and remember where it stands."""
        place = self.place
        node: Any = read()
        if isinstance(node, Gate | Excitation | LinearMap | Stochastic):
            line, _ = self.positions[place]
            node = replace(node, origins=(Origin(self.operation_count, (self.source, line)),))
            self.operation_count += 1
        self.places[id(node)] = place
        return cast(Item, node)

    def braces(self) -> tuple[Any, ...]:
        self.descend()
        self.expect("{")
        nodes = []
        while not self.accept("}"):
            if self.accept("let"):
                self.let()
            else:
                nodes.append(self.located(self.node) if self.token else self.fail_expecting("'}'"))
        self.depth -= 1
        return tuple(nodes)

    def readout(self) -> Readout:
        self.expect("read")
        kind = self.choice(get_args(ReadoutKind))
        size = self.integer() if self.at_integer() else 0
        wires = self.wires("q")
        inverted = []
        if self.accept("inverted"):
            while self.at_integer():
                inverted.append(self.integer())
        at = (self.integer(), self.integer()) if self.accept("at") else None
        body = self.braces() if self.token == "{" else ()
        return Readout(kind, wires, size, body, at, inverted=tuple(inverted))

    def node(self) -> Node:
        if self.token in _HEADER_KEYWORDS:
            self.fail(f"{self.token!r} belongs in the header, before the first statement", self.place)
        match self.choice(_STATEMENTS):
            case "rotate":
                return Rotation(*self.pauli_sum(), self.controls())
            case "observe" if self.at_integer(("q",)) or self.token == "(":
                wires, summands, output = self.wires("q"), self.summands(), self.outcome()
                return ObserveMatrix(wires, summands, self.controls(), output)
            case "turn":
                return self.level_rotation()
            case "excite":
                return self.excitation()
            case "integrals":
                wires, one_body, two_body = self.wires("q"), self.matrix(), self.matrix()
                return ObserveIntegrals(wires, one_body, two_body, output=self.outcome())
            case "linear":
                return Linear(self.wires("q"), self.summands(), self.controls())
            case "matrix":
                return Matrix(self.wires("q"), tuple(self.bracketed(self.matrix_entry)), self.controls())
            case "tangent":
                return self.tangent()
            case "snapshot":
                return Snapshot(self.integer())
            case "channel":
                return self.channel()
            case "measure":
                return Measure(self.wire("q"), self.bit(), self.controls())
            case "postselect":
                return postselection(self.wire("q"), self.integer(), self.controls())
            case "assign":
                bit, value, limit = (
                    self.wire("q"),
                    self.integer(),
                    self.integer() if self.accept("limit") else 0,
                )
                return Assign(bit, value, self.controls(), limit)
            case "reset":
                return Reset(self.wire("q"), self.controls())
            case "observe":
                return Observe(*self.pauli_sum(), self.controls())
            case "diagonal":
                return Diagonal(self.wires("q"), Constant(self.bracketed(self.number)), self.controls())
            case "permute":
                return Permutation(self.wires("q"), self.images(), self.controls())
            case "dense":
                return Dense(self.wires("q"), self.matrix(), self.controls())
            case "block":
                return self.block()
            case "loop":
                return self.loop()
            case "exchange":
                return self.exchange()
            case "sweep":
                tile = self.directions() if self.accept("tile") else ()
                zero = self.mask() if self.accept("zero") else 0
                return Sweep(tile, self.braces(), zero)
        return Kernel(self.directions(), self.braces())

    def loop(self) -> Loop:
        counter, count = self.integer("i", "a counter such as i0"), self.integer()
        given = self.parameter_name() if self.accept("given") else None
        return Loop(counter, count, self.braces(), given)

    def tangent(self) -> Tangent:
        wires = self.wires("q")
        if self.choice(("rotate", "turn")) == "rotate":
            return Tangent(wires, Rotation(*self.pauli_sum()), self.controls())
        gate = self.level_rotation()
        return Tangent(wires, replace(gate, controls=()), gate.controls)

    def matrix_entry(self) -> Entry:
        return Entry(self.integer(), self.integer(), self.weight(), self.weight())

    def exchange(self) -> Exchange:
        global_wires = self.wires("q")
        if self.choice(("with", "if")) == "with":
            local_wires, control = self.wires("q"), None
        else:
            local_wires, control = (), self.wire("q")
            self.expect("=")
            self.expect("1")
        return Exchange(global_wires, local_wires, control, self.mask() if self.accept("zero") else 0)

    def block(self) -> Block:
        wires, controls, members = self.wires("q"), self.controls(), self.braces()
        for member in members:
            if not isinstance(member, Rotation | Dense):
                self.fail("a block holds only rotations and dense matrices", self.places[id(member)])
        return Block(wires, members, controls)

    def level_rotation(self) -> LevelRotation:
        letter = (
            self.token[0]
            if self.at_integer(("X", "Y"))
            else self.fail_expecting("an axis and wire such as X0")
        )
        wire, levels = self.wire(letter), self.images()
        if len(levels) != 2:
            self.fail_at_last_token(f"a turn has two levels, not {len(levels)}")
        return LevelRotation(wire, (levels[0], levels[1]), letter == "Y", self.weight(), self.controls())

    def excitation(self) -> Excitation:
        imaginary, occupied = self.choice(("X", "Y")) == "Y", mask_of(self.wires("q"))
        self.expect("->")
        empty, signs = mask_of(self.wires("q")), mask_of(self.wires("Z"))
        return Excitation(occupied, empty, signs, imaginary, self.weight(), self.controls())

    def channel(self) -> Channel:
        wires, bit, branches = self.wires("q"), self.bit(), []
        entrywise = self.accept("entrywise")
        while self.accept("branch"):
            branches.append(Branch(self.weight(), self.summands(), self.outcome()))
        return Channel(wires, tuple(branches), bit, self.controls(), entrywise)

    def summands(self) -> tuple[Summand, ...]:
        summands: list[Summand] = []
        while not summands or self.accept("+"):
            summands.append(Summand(self.weight(), self.matrix()))
        return tuple(summands)

    def bit(self) -> int | None:
        return self.wire("q") if self.accept("->") else None

    def outcome(self) -> int:
        return self.integer() if self.accept("->") else 0

    def wire(self, prefix: str) -> int:
        wire = self.integer(prefix, f"a wire such as {prefix}0")
        if wire >= self.wire_count:
            self.fail_at_last_token(f"wire {wire} is outside the module's {self.wire_count} wires")
        return wire

    def wires(self, prefix: str) -> tuple[int, ...]:
        wires: dict[int, None] = {}
        while self.at_integer((prefix,)):
            if (wire := self.wire(prefix)) in wires:
                self.fail_at_last_token(f"wire {wire} is repeated")
            wires[wire] = None
        return tuple(wires)

    def mask(self) -> int:
        return mask_of(self.wires(""))

    def directions(self) -> tuple[int, ...]:
        masks = []
        while self.token == "[":
            masks.append(self.bracketed_mask())
        return tuple(masks)

    def bracketed_mask(self) -> int:
        self.expect("[")
        mask = self.mask()
        self.expect("]")
        return mask

    def controls(self) -> Controls:
        controls: list[tuple[int, int]] = []
        if self.accept("if"):
            while not controls or self.at_integer(("q",)):
                wire = self.wire("q")
                self.expect("=")
                controls.append((wire, self.integer()))
        return tuple(sorted(controls))

    def pauli_sum(self) -> tuple[int, tuple[Term, ...]]:
        parts = self.commas(lambda: (self.place, *self.term()))
        flips = parts[0][1]
        for place, other, _ in parts:
            if other != flips:
                self.fail("the terms of one operation must have X or Y on the same wires", place)
        return flips, tuple(term for _, _, term in parts)

    def term(self) -> tuple[int, Term]:
        flips = signs = 0
        if not self.accept("I"):
            if not self.at_integer(("X", "Y", "Z")):
                self.fail_expecting("a Pauli word such as X0 Z1, or I")
            while self.at_integer(("X", "Y", "Z")):
                letter = self.token[0]
                wire = self.wire(letter)
                if (flips | signs) >> wire & 1:
                    self.fail_at_last_token(f"wire {wire} is repeated")
                if letter in "XY":
                    flips |= 1 << wire
                if letter in "YZ":
                    signs |= 1 << wire
        return flips, Term(self.weight(), signs, self.outcome())

    def images(self) -> tuple[int, ...]:
        self.expect("[")
        images = self.integers()
        self.expect("]")
        return images

    def matrix(self) -> Constant:
        place, rows = self.place, self.bracketed(lambda: self.bracketed(self.number))
        if any(len(row) != len(rows) for row in rows):
            self.fail(f"a matrix of {len(rows)} rows needs {len(rows)} entries in each", place)
        return Constant(rows)

    def number(self) -> complex:
        value = self.number_part()
        return value + self.number_part() if self.accept("+") or self.token == "-" else value

    def number_part(self) -> complex:
        sign = -1 if self.accept("-") else 1
        return sign * self.real("j") * 1j if self.token.endswith("j") else sign * self.real()
