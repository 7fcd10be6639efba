"""IR to text. `parser` reads it back exactly, and docs/ir.md describes it.

Invalid IR prints too, since that is when a dump is most wanted.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any

from numpy.typing import NDArray

from qcompile.ir.expression import BINARY_OPERATORS, Expression, Scalar, postorder
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Exchange, Kernel, Loop, Module, Node, Readout, Snapshot, Sweep, takes_module
from qcompile.ir.operations import (
    Assign,
    Block,
    Branch,
    Channel,
    Dense,
    Diagonal,
    Entry,
    Excitation,
    LevelRotation,
    Linear,
    Matrix,
    Measure,
    Observe,
    ObserveIntegrals,
    ObserveMatrix,
    Operation,
    Origin,
    Permutation,
    Reset,
    Rotation,
    Summand,
    Tangent,
    Term,
)
from qcompile.ir.transform import has_integrals, is_entrywise, operations, sections, walk, weights

VERSION = 2
_KINDS_OF_VERSION_2 = ("values", "schmidt", "discarded")

_LINE_WIDTH = 100
_INLINE_WIDTH = 60  # Naming every longer expression keeps the text linear in the nodes, and shallow.
_QUOTE_WIDTH = 200


class _Binding(IntEnum):
    """How tightly a piece of expression text holds together."""

    SUM = 1
    PRODUCT = 2
    NEGATION = 3
    POWER = 4
    ATOM = 5


# For each operator: its own binding, and the least that its left and right operands may have unbracketed.
_INFIX = {
    "add": (_Binding.SUM, _Binding.SUM, _Binding.PRODUCT),
    "multiply": (_Binding.PRODUCT, _Binding.PRODUCT, _Binding.NEGATION),
    "divide": (_Binding.PRODUCT, _Binding.PRODUCT, _Binding.NEGATION),
    "power": (_Binding.POWER, _Binding.ATOM, _Binding.NEGATION),
}


@takes_module
def to_text(module: Module, *, origins: bool = False) -> str:
    """The module as text, from which `parse` gives an equal module.

    With `origins`, a comment on each operation names the gates that it came from.
    """
    printer = _Printer(module, origins)
    parts = (module.readouts, module.body) if module.adjoint else (module.body, module.readouts)
    for part in parts:
        printer.write(part)
    return "\n".join([*_header(module), *printer.lines, ""])


def quote(node: Node | Readout, module: Module) -> str:
    """A node without its contents, cut to one line, for an error message."""
    text = _Printer(module).statement(node).replace("\n", " ")
    return text if len(text) <= _QUOTE_WIDTH else text[:_QUOTE_WIDTH] + "..."


def describe_origins(origins: Sequence[Origin]) -> str:
    """Text such as `gates 0, 3 (bell.qasm:5, 8)`."""
    text = ("gate " if len(origins) == 1 else "gates ") + _commas(str(each.position) for each in origins)
    lines: dict[str, dict[int, None]] = {}
    for origin in origins:
        if origin.location:
            file, line = origin.location
            lines.setdefault(file, {})[line] = None
    # A line break in a file's name would end the comment.
    places = [f"{' '.join(file.splitlines())}:{_commas(map(str, each))}" for file, each in lines.items()]
    return f"{text} ({'; '.join(places)})" if places else text


def parameter_text(name: str) -> str:
    plain = name.isidentifier() and re.fullmatch(r"\w+", name)
    return "$" + (name if plain else json.dumps(name, ensure_ascii=False))


def _version_needed(module: Module) -> int:
    """The oldest version of the format that holds the module, so that older releases can read it."""
    if module.tangents or module.real or any(each.kind in _KINDS_OF_VERSION_2 for each in module.readouts):
        return 2
    if module.sector or has_integrals(module) or any(each.inverted for each in module.readouts):
        return 2
    all_weights = (x for body, _ in sections(module) for each in operations(body) for x in weights(each))
    if any(node.operator == "tanh" for node in postorder(all_weights)):
        return 2
    for node in walk(module.body):
        if isinstance(node, Snapshot | Excitation | Assign) or (
            isinstance(node, Loop) and node.given is not None
        ):
            return 2
        if isinstance(node, Operation) and is_entrywise(node):
            return 2
    return 1


def _header(module: Module) -> list[str]:
    qubits = all(dimension == 2 for dimension in module.dims)
    lines = [
        f"qcompile-ir {_version_needed(module)}",
        _words("wires", len(module.dims)) if qubits else _words("dims", *module.dims),
    ]
    for name, shape in module.parameters:
        lines.append(
            _words("parameter", parameter_text(name), f"({_commas(map(str, shape))})" if shape else "")
        )
    if module.start != "given":
        lines.append(f"start {module.start}")
    for keyword, mask in (("fresh", module.fresh), ("bits", module.bits)):
        if mask:
            lines.append(_words(keyword, *_wires(mask)))
    if module.doubled:
        lines.append(f"doubled {module.doubled}")
    if module.packed:
        lines.append(_words("packed", *(f"q{wire} [{_words(*qubits)}]" for wire, qubits in module.packed)))
    if module.real:
        lines.append("real")
    if module.sector:
        lines.append(_words("sector", *(f"{ones} [{_words(*_wires(mask))}]" for mask, ones in module.sector)))
    if module.tangents:
        lines.append(_words("tangents", *module.tangents))
    if module.layout:
        split = len(module.layout) - module.lanes
        lines.append(_words("layout", *module.layout[:split], *_clause("lanes", module.layout[split:])))
    if module.ranks > 1:
        lines.append(f"ranks {module.ranks}")
    if module.adjoint:
        lines.append("adjoint")
    return lines


class _Printer:
    """Collects lines. A newline inside a statement marks where it breaks if it is too long."""

    def __init__(self, module: Module, shows_origins: bool = False) -> None:
        self.shows_origins = shows_origins
        self.shapes = dict(module.parameters)
        self.lines: list[str] = []
        self.indent = ""
        self.names = 0
        self.texts: dict[Expression, tuple[str, _Binding]] = {}
        self.tables: dict[tuple[float, ...], str] = {}

    def line(self, text: str, origins: Sequence[Origin] = ()) -> None:
        fits = len(self.indent) + len(text) <= _LINE_WIDTH
        text = text.replace("\n", " " if fits else f"\n{self.indent}    ")
        comment = f"  # {describe_origins(origins)}" if origins and self.shows_origins else ""
        self.lines.append(self.indent + text + comment)

    def write(self, nodes: Iterable[Node | Readout]) -> None:
        for node in nodes:
            text = self.statement(node)
            if isinstance(node, Block):
                self.write_braces(text, node.members, node.origins)
            elif isinstance(node, Loop | Sweep | Kernel) or (isinstance(node, Readout) and node.body):
                self.write_braces(text, node.body)
            else:
                self.line(text, node.origins if isinstance(node, Operation) else ())

    def write_braces(self, head: str, body: Iterable[Node], origins: Sequence[Origin] = ()) -> None:
        self.line(head + " {", origins)
        self.indent += "  "
        self.write(body)
        self.indent = self.indent[:-2]
        self.line("}")

    def statement(self, node: Node | Readout) -> str:
        match node:
            case Loop():
                given = "" if node.given is None else f" given {parameter_text(node.given)}"
                return f"loop i{node.counter} {node.count}{given}"
            case Snapshot():
                return f"snapshot {node.number}"
            case Sweep():
                return _words(
                    "sweep", *_clause("tile", _directions(node.tile)), *_clause("zero", _wires(node.zero))
                )
            case Kernel():
                return _words("kernel", *_directions(node.slots))
            case Exchange():
                partners = (
                    f"with {_targets(node.local_wires)}" if node.control is None else f"if q{node.control}=1"
                )
                return _words(
                    "exchange", _targets(node.global_wires), partners, *_clause("zero", _wires(node.zero))
                )
            case Readout():
                clauses = *_clause("inverted", node.inverted), *_clause("at", node.at or ())
                return _words("read", node.kind, node.size or "", _targets(node.wires), *clauses)
        return _words(
            self.action(node), *_clause("if", [f"q{wire}={level}" for wire, level in node.controls])
        )

    def action(self, operation: Operation) -> str:
        match operation:
            case Rotation() | Observe():
                terms = ",\n".join(self.term(operation, term) for term in operation.terms)
                return _words("rotate" if isinstance(operation, Rotation) else "observe", terms)
            case Diagonal():
                return _words("diagonal", _targets(operation.wires), _array(operation.entries.array))
            case Permutation():
                return _words("permute", _targets(operation.wires), f"[{_words(*operation.images)}]")
            case Dense():
                return _words("dense", _targets(operation.wires), _array(operation.matrix.array))
            case Block():
                return _words("block", _targets(operation.wires))
            case LevelRotation(wire, levels, imaginary, angle):
                return f"turn {'Y' if imaginary else 'X'}{wire} [{_words(*levels)}] {self.weight(angle)}"
            case Excitation(occupied, empty, signs, imaginary, angle):
                string = [f"Z{wire}" for wire in _wires(signs)]
                moved = _targets(_wires(occupied)), "->", _targets(_wires(empty))
                return _words("excite", "Y" if imaginary else "X", *moved, *string, self.weight(angle))
            case ObserveIntegrals(wires, one_body, two_body, _, output):
                arrays = f"\n{_array(one_body.array)}\n{_array(two_body.array)}"
                return f"integrals {_targets(wires)}{arrays} -> {output}"
            case Linear():
                return _words("linear", _targets(operation.wires), self.sum(operation.summands))
            case Matrix(wires, (kept,), _, True):
                return _words("postselect", _targets(wires), str(kept.row))
            case Assign(bit, value, _, limit):
                return _words("assign", f"q{bit}", str(value), f"limit {limit}" if limit else "")
            case Matrix():
                return _words(
                    "matrix",
                    _targets(operation.wires),
                    _list([*map(self.matrix_entry, operation.entries)], 1),
                )
            case Tangent():
                return _words("tangent", _targets(operation.wires), self.action(operation.gate))
            case ObserveMatrix(wires, summands, _, output):
                return _words("observe", _targets(wires), self.sum(summands), "->", str(output))
            case Measure():
                return _words("measure", f"q{operation.wire}", _recorded(operation.bit))
            case Reset():
                return f"reset q{operation.wire}"
            case Channel():
                entrywise = "entrywise" if operation.entrywise else ""
                head = _words("channel", _targets(operation.wires), _recorded(operation.bit), entrywise)
                return "\n".join([head, *map(self.branch, operation.branches)])

    def matrix_entry(self, entry: Entry) -> str:
        return _words(entry.row, entry.column, self.weight(entry.real), self.weight(entry.imag))

    def branch(self, branch: Branch) -> str:
        outcome = f"-> {branch.outcome}" if branch.outcome else ""
        return _words("branch", self.weight(branch.weight), self.sum(branch.summands), outcome)

    def sum(self, summands: Iterable[Summand]) -> str:
        return " +\n".join(f"{self.weight(weight)} {_array(matrix.array)}" for weight, matrix in summands)

    def weight(self, value: Scalar) -> str:
        for node in postorder([value], self.texts):
            text, binding = self.expression(node)
            self.texts[node] = (
                (text, binding) if len(text) <= _INLINE_WIDTH else (self.let(text), _Binding.ATOM)
            )
        return f"({self.operand(value)})"

    def term(self, operation: Rotation | Observe, term: Term) -> str:
        flips, signs = operation.flips, term.signs
        word = " ".join(
            f"{'IXZY'[(flips >> wire & 1) + 2 * (signs >> wire & 1)]}{wire}" for wire in _wires(flips | signs)
        )
        output = f" -> {term.output}" if term.output or isinstance(operation, Observe) else ""
        return f"{word or 'I'} {self.weight(term.weight)}{output}"

    def let(self, text: str) -> str:
        name = f"%{self.names}"
        self.names += 1
        self.line(f"let {name} = {text}")
        return name

    def operand(self, value: Scalar, least: _Binding = _Binding.SUM) -> str:
        text, binding = self.texts[value] if isinstance(value, Expression) else _constant(value)
        return text if binding >= least else f"({text})"

    def expression(self, node: Expression) -> tuple[str, _Binding]:
        """The text of a node whose operands have theirs."""
        match node.operator, node.operands:
            case "counter", _:
                return f"i{node.payload}", _Binding.ATOM
            case "entry", (shift,):
                return self.entry(node.payload[0], node.payload[1], shift), _Binding.ATOM
            case "lookup", (index,):
                return f"{self.table(node.payload)}[{self.operand(index)}]", _Binding.ATOM
            case "multiply", (-1.0, value):
                return "-" + self.operand(value, _Binding.POWER), _Binding.NEGATION
            case operator, (left, right) if operator in _INFIX:
                binding, least_left, least_right = _INFIX[operator]
                symbol, tail = BINARY_OPERATORS[operator], self.operand(right, least_right)
                if symbol == "+" and tail.startswith("-"):  # the parser reads `a - b` as `a + -b`
                    symbol, tail = "-", tail[1:]
                return f"{self.operand(left, least_left)} {symbol} {tail}", binding
        return f"{node.operator}({_commas(map(self.operand, node.operands))})", _Binding.ATOM

    def entry(self, name: str, offset: int, shift: Scalar) -> str:
        shape = self.shapes.get(name, ())
        if not shape and offset == 0 and shift == 0:
            return parameter_text(name)
        indices = []
        for length in reversed(shape[1:]):  # the first index takes the rest, so any offset can be written
            offset, index = divmod(offset, max(length, 1))
            indices.append(index)
        tail = "" if shift == 0 else f"; {self.operand(shift)}"
        return f"{parameter_text(name)}[{_commas(map(str, [offset, *reversed(indices)]))}{tail}]"

    def table(self, values: tuple[float, ...]) -> str:
        if values not in self.tables:
            text = _list([_constant(value)[0] for value in values], 4)
            self.tables[values] = self.let(text) if len(values) > 4 else text
        return self.tables[values]


def _words(*words: object) -> str:
    return " ".join(filter(None, map(str, words)))


def _commas(items: Iterable[str]) -> str:
    return ", ".join(items)


def _clause(keyword: str, items: Sequence[object]) -> list[object]:
    return [keyword, *items] if items else []


def _wires(mask: int) -> tuple[int, ...]:
    return wires_of(abs(mask))  # a negative mask is invalid, and has no last wire to stop at


def _targets(wires: Iterable[int]) -> str:
    return " ".join(f"q{wire}" for wire in wires)


def _recorded(bit: int | None) -> str:
    return "" if bit is None else f"-> q{bit}"


def _directions(masks: Iterable[int]) -> list[str]:
    return [f"[{_words(*_wires(mask))}]" for mask in masks]


def _list(items: Sequence[str], per_line: int) -> str:
    lines = (_commas(items[start : start + per_line]) for start in range(0, len(items), per_line))
    return "[" + ",\n".join(lines) + "]"


def _array(array: NDArray[Any]) -> str:
    if array.ndim == 2:
        return _list([f"[{_commas(map(_complex, row))}]" for row in array.tolist()], 1)
    return _list([_complex(value) for value in array.ravel().tolist()], 2)


def _real(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def _complex(value: complex) -> str:
    if not value.imag:
        return _real(value.real)
    if not value.real:
        return _real(value.imag) + "j"
    return f"{_real(value.real)}{'-' if value.imag < 0 else '+'}{_real(abs(value.imag))}j"


def _constant(value: float) -> tuple[str, _Binding]:
    """A number, as a small multiple of pi if reading that gives the very same float."""
    text = _real(value)
    if 0 < abs(value) < 64 * math.pi:
        steps = 3 << 10  # every denominator that is tried divides this
        count = round(abs(value) / math.pi * steps)
        numerator, denominator = count // math.gcd(count, steps), steps // math.gcd(count, steps)
        if numerator < 64 and numerator * math.pi / denominator == abs(value):
            sign = "-" if value < 0 else ""
            times = f"{numerator}*" if numerator > 1 else ""
            over = f"/{denominator}" if denominator > 1 else ""
            text = f"{sign}{times}pi{over}"
            if numerator * denominator > 1:
                return text, _Binding.PRODUCT
    return text, _Binding.NEGATION if value < 0 else _Binding.ATOM
