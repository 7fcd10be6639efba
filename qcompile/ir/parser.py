"""Text to IR, by recursive descent. docs/ir.md describes the text.

Every statement starts with a keyword, so line ends mean no more than spaces.
"""

import json
import math
import re
from collections.abc import Callable, Container
from typing import Any, NoReturn, TypeVar, get_args

from qcompile.errors import InvalidTypeError, InvalidValueError, ParseError
from qcompile.ir.expression import FUNCTIONS, Expression, Scalar, apply, counter
from qcompile.ir.masks import mask_of
from qcompile.ir.module import Exchange, Kernel, Loop, Module, Node, Readout, ReadoutKind, Sweep
from qcompile.ir.operations import (
    Block,
    Branch,
    Channel,
    Constant,
    Controls,
    Dense,
    Diagonal,
    LevelRotation,
    Linear,
    Measure,
    Observe,
    ObserveMatrix,
    Permutation,
    Reset,
    Rotation,
    Summand,
    Term,
)
from qcompile.ir.printer import VERSION, parameter_text
from qcompile.ir.verifier import InvalidModuleError, verify

Item = TypeVar("Item")

# A few bytes of text must not ask for gigabytes of masks, or overflow Python's stack.
_MAX_WIRES = 1 << 16
_MAX_NESTING = 128
_MAX_DIGITS = 18
_MAX_AXES = 64

_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf'#.*|qcompile-ir|{_NUMBER}j?|\$"(?:[^"\\\n]|\\.)*"?|[$%]?\w+|->|\*\*|\S')
_REAL = re.compile(_NUMBER)
_INDEXED = re.compile(r"([XYZqi]?)([0-9]+)")
_HEADER_KEYWORDS = (
    "wires",
    "dims",
    "parameter",
    "start",
    "fresh",
    "bits",
    "doubled",
    "packed",
    "layout",
    "ranks",
    "adjoint",
)
_STATEMENTS = (
    *("rotate", "diagonal", "permute", "dense", "block", "turn", "linear", "channel", "measure", "reset"),
    *("observe", "loop", "sweep", "kernel", "exchange"),
)


def parse(text: str) -> Module:
    """The verified module that the text describes. Any fault is a `ParseError` with its line and column."""
    if not isinstance(text, str):
        raise InvalidTypeError(f"parse takes a str, not {type(text).__name__}")
    parser = _Parser(text)
    module = parser.module()
    try:
        verify(module)
    except InvalidModuleError as error:
        culprit = error.culprit
        parser.fail(str(error), parser.places.get(culprit if isinstance(culprit, str) else id(culprit), 0))
    return module


class _Tokens:
    """A cursor over the tokens of a text. The last token is the empty string."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[str] = [token for token in _TOKEN.findall(text) if token[0] != "#"] + [""]
        self.place = 0
        self.depth = 0

    @property
    def token(self) -> str:
        return self.tokens[self.place]

    def fail(self, reason: str, place: int) -> NoReturn:
        starts = [match.start() for match in _TOKEN.finditer(self.text) if match[0][0] != "#"]
        start = starts[place] if place < len(starts) else len(self.text.rstrip())
        line, column = self.text.count("\n", 0, start) + 1, start - self.text.rfind("\n", 0, start)
        raise ParseError(reason, "IR text", line, column) from None

    def reject(self, reason: str) -> NoReturn:
        """Fail at the token that was taken last."""
        self.fail(reason, self.place - 1)

    def expected(self, what: str) -> NoReturn:
        self.fail(f"expected {what}, found {repr(self.token[:40]) if self.token else 'the end'}", self.place)

    def take(self) -> str:
        self.place += 1
        return self.tokens[self.place - 1]

    def accept(self, token: str) -> bool:
        found = self.tokens[self.place] == token
        self.place += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(repr(token))

    def choice(self, options: tuple[str, ...]) -> Any:
        return self.take() if self.token in options else self.expected("one of " + ", ".join(options))

    def at_integer(self, prefixes: Container[str] = ("",)) -> bool:
        match = _INDEXED.fullmatch(self.token)
        return match is not None and match[1] in prefixes

    def integer(self, prefix: str = "", what: str = "a whole number") -> int:
        if not self.at_integer((prefix,)):
            self.expected(what)
        digits = self.take().removeprefix(prefix)
        return (
            int(digits)
            if len(digits) <= _MAX_DIGITS
            else self.reject(f"a whole number has at most {_MAX_DIGITS} digits")
        )

    def integers(self, prefix: str = "") -> tuple[int, ...]:
        values = []
        while self.at_integer((prefix,)):
            values.append(self.integer(prefix))
        return tuple(values)

    def real(self, suffix: str = "") -> float:
        if not _REAL.fullmatch(self.token.removesuffix(suffix)):
            self.expected("a number")
        value = float(self.take().removesuffix(suffix))
        return value if math.isfinite(value) else self.reject("the number is too large for a float")

    def commas(self, read: Callable[[], Item]) -> list[Item]:
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    def bracketed(self, read: Callable[[], Item], opening: str = "[", closing: str = "]") -> list[Item]:
        self.expect(opening)
        items = self.commas(read)
        self.expect(closing)
        return items

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _MAX_NESTING:
            self.fail(f"the text nests more than {_MAX_NESTING} deep", self.place)


class _ExpressionParser(_Tokens):
    """Reads expressions. It folds constants and simplifies nothing else, so nodes come back as printed."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.named: dict[str, Scalar | tuple[float, ...]] = {}

    def let(self) -> None:
        name = self.take() if self.token[1:] and self.token[0] == "%" else self.expected("a name such as %0")
        if name in self.named:
            self.reject(f"{name} is defined twice")
        self.expect("=")
        start = self.place
        if self.token == "[":
            table = self.table()
            if self.token != "[":
                self.named[name] = table
                return
            self.place = start  # the table only begins an expression
        self.named[name] = self.expression()

    def expression(self) -> Scalar:
        value = self.product()
        while self.token in ("+", "-"):
            place = self.place
            self.accept("+")  # a minus stays, to negate what follows: the IR writes a - b as a + -b
            value = self.combine(place, "add", value, self.product())
        return value

    def product(self) -> Scalar:
        value = self.factor()
        while self.token in ("*", "/"):
            place = self.place
            value = self.combine(place, "multiply" if self.take() == "*" else "divide", value, self.factor())
        return value

    def factor(self) -> Scalar:
        self.descend()
        if self.accept("-"):
            value = self.factor()
            value = Expression("multiply", (-1.0, value)) if isinstance(value, Expression) else -value
        else:
            value = self.atom()
            if self.accept("**"):
                value = self.combine(self.place - 1, "power", value, self.factor())
        self.depth -= 1
        return value

    def combine(self, place: int, operator: str, *operands: Scalar) -> Scalar:
        if any(isinstance(operand, Expression) for operand in operands):
            return Expression(operator, operands)
        try:
            return apply(operator, *operands)
        except InvalidValueError as error:
            self.fail(str(error), place)

    def atom(self) -> Scalar:
        place, token = self.place, self.token
        if token.startswith("$"):
            return self.entry()
        if token.startswith("%"):
            value = (
                self.named[self.take()]
                if token in self.named
                else self.fail(f"{token} is not defined", place)
            )
            return self.lookup(value) if isinstance(value, tuple) else value
        if token == "[":
            return self.lookup(self.table())
        if self.accept("pi"):
            return math.pi
        if self.at_integer(("i",)):
            return counter(self.integer("i"))
        if token != "(" and token != "subtract" and token not in FUNCTIONS:
            return self.real() if _REAL.match(token) else self.expected("an expression")
        self.place += token != "("
        self.expect("(")
        operands = [self.expression()]
        if token == "subtract":
            self.expect(",")
            operands.append(self.expression())
        self.expect(")")
        return operands[0] if token == "(" else self.combine(place, token, *operands)

    def parameter_name(self) -> str:
        if self.token[:1] != "$" or self.token == "$":
            self.expected("a parameter such as $theta")
        name = self.take()[1:]
        try:
            return str(json.loads(name)) if name[0] == '"' else name
        except json.JSONDecodeError:
            self.reject("the quoted name is not a JSON string")

    def entry(self) -> Expression:
        place, name = self.place, self.parameter_name()
        if name not in self.shapes:
            self.reject(f"parameter {parameter_text(name)} is not declared")
        shape, indices = self.shapes[name], [0]
        shift: Scalar = 0.0
        if shape or self.token == "[":
            self.expect("[")
            indices = self.commas(lambda: -self.integer() if self.accept("-") else self.integer())
            shift = self.expression() if self.accept(";") else 0.0
            self.expect("]")
        # The verifier bounds the first index, which a shift may bring back into range.
        offset, inner = indices[0], list(zip(indices[1:], shape[1:], strict=False))
        if len(indices) != max(len(shape), 1) or not all(0 <= index < length for index, length in inner):
            self.fail(f"index {indices} does not fit {parameter_text(name)} of shape {shape}", place)
        for index, length in inner:
            offset = offset * length + index
        return Expression("entry", (shift,), (name, offset))

    def table(self) -> tuple[float, ...]:
        self.descend()
        values = tuple(self.bracketed(self.table_entry))
        self.depth -= 1
        return values

    def table_entry(self) -> float:
        place, value = self.place, self.expression()
        return self.fail("a table holds only constants", place) if isinstance(value, Expression) else value

    def lookup(self, table: tuple[float, ...]) -> Expression:
        self.expect("[")
        index = self.expression()
        self.expect("]")
        return Expression("lookup", (index,), table)


class _Parser(_ExpressionParser):
    """Reads the header and the statements, and leaves what they mean to the verifier."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.wire_count = 0
        self.places: dict[int | str, int] = {}
        """The first token of each node, by identity, and of each header field, by name."""

    def module(self) -> Module:
        if self.accept("qcompile-ir") and (version := self.integer(what="a version number")) != VERSION:
            self.reject(
                f"the text is in version {version} of the format, and this qcompile reads version {VERSION}"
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
                self.reject(f"the header gives {'the wires' if field == 'dims' else keyword} twice")
            self.places[field] = self.place - 1
            match keyword:
                case "wires" | "dims":
                    dims = (
                        self.integers() if keyword == "dims" else (2,) * min(self.integer(), _MAX_WIRES + 1)
                    )
                    if len(dims) > _MAX_WIRES:
                        self.reject(f"the text form holds at most {_MAX_WIRES} wires")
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
                case "layout":
                    others, lanes = self.integers(), self.integers() if self.accept("lanes") else ()
                    fields["layout"], fields["lanes"] = others + lanes, len(lanes)
                case "adjoint":
                    fields["adjoint"] = True
        return fields if "dims" in fields else self.expected("a 'wires' or 'dims' line in the header")

    def parameter(self) -> None:
        name = self.parameter_name()
        if name in self.shapes:
            self.reject(f"parameter {parameter_text(name)} is declared twice")
        shape: list[int] = []
        if self.accept("("):
            while not self.accept(")"):
                shape.append(self.integer())
                if self.token != ")":
                    self.expect(",")
        if len(shape) > _MAX_AXES:
            self.reject(f"a parameter has at most {_MAX_AXES} axes")
        self.shapes[name] = tuple(shape)

    def located(self, read: Callable[[], Item]) -> Item:
        place, node = self.place, read()
        self.places[id(node)] = place
        return node

    def braces(self) -> tuple[Any, ...]:
        self.descend()
        self.expect("{")
        nodes = []
        while not self.accept("}"):
            if self.accept("let"):
                self.let()
            else:
                nodes.append(self.located(self.node) if self.token else self.expected("'}'"))
        self.depth -= 1
        return tuple(nodes)

    def readout(self) -> Readout:
        self.expect("read")
        kind = self.choice(get_args(ReadoutKind))
        size = self.integer() if self.at_integer() else 0
        return Readout(kind, self.wires("q"), size, self.braces() if self.token == "{" else ())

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
            case "linear":
                return Linear(self.wires("q"), self.summands(), self.controls())
            case "channel":
                return self.channel()
            case "measure":
                return Measure(self.wire("q"), self.bit(), self.controls())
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
                return Loop(self.integer("i", "a counter such as i0"), self.integer(), self.braces())
            case "exchange":
                return self.exchange()
            case "sweep":
                tile = self.directions() if self.accept("tile") else ()
                zero = self.mask() if self.accept("zero") else 0
                return Sweep(tile, self.braces(), zero)
        return Kernel(self.directions(), self.braces())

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
            self.token[0] if self.at_integer(("X", "Y")) else self.expected("an axis and wire such as X0")
        )
        wire, levels = self.wire(letter), self.images()
        if len(levels) != 2:
            self.reject(f"a turn has two levels, not {len(levels)}")
        return LevelRotation(wire, (levels[0], levels[1]), letter == "Y", self.weight(), self.controls())

    def channel(self) -> Channel:
        wires, bit, branches = self.wires("q"), self.bit(), []
        while self.accept("branch"):
            branches.append(Branch(self.weight(), self.summands(), self.outcome()))
        return Channel(wires, tuple(branches), bit, self.controls())

    def summands(self) -> tuple[Summand, ...]:
        summands: list[Summand] = []
        while not summands or self.accept("+"):
            summands.append(Summand(self.weight(), self.matrix()))
        return tuple(summands)

    def weight(self) -> Scalar:
        self.expect("(")
        weight = self.expression()
        self.expect(")")
        return weight

    def bit(self) -> int | None:
        return self.wire("q") if self.accept("->") else None

    def outcome(self) -> int:
        return self.integer() if self.accept("->") else 0

    def wire(self, prefix: str) -> int:
        wire = self.integer(prefix, f"a wire such as {prefix}0")
        return (
            wire
            if wire < self.wire_count
            else self.reject(f"wire {wire} is outside the module's {self.wire_count} wires")
        )

    def wires(self, prefix: str) -> tuple[int, ...]:
        wires: dict[int, None] = {}
        while self.at_integer((prefix,)):
            if (wire := self.wire(prefix)) in wires:
                self.reject(f"wire {wire} is repeated")
            wires[wire] = None
        return tuple(wires)

    def mask(self) -> int:
        return mask_of(self.wires(""))

    def directions(self) -> tuple[int, ...]:
        masks = []
        while self.accept("["):
            masks.append(self.mask())
            self.expect("]")
        return tuple(masks)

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
                self.expected("a Pauli word such as X0 Z1, or I")
            while self.at_integer(("X", "Y", "Z")):
                letter = self.token[0]
                wire = self.wire(letter)
                if (flips | signs) >> wire & 1:
                    self.reject(f"wire {wire} is repeated")
                flips |= (letter != "Z") << wire
                signs |= (letter != "X") << wire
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
