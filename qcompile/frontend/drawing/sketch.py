"""A sketch is what a drawing shows, whether as text or as a figure: labels on wires, laid out in columns."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from qcompile.frontend.gates.matrices import is_symbolic_array
from qcompile.frontend.gates.statements import Repetition, Statement, instructions
from qcompile.frontend.gates.table import GATES, Instruction, NamedOutput
from qcompile.frontend.symbolic.scopes import Declarations
from qcompile.frontend.symbolic.text import expression_text
from qcompile.ir.expression import postorder

PAGE_WIDTH = 100
"""The width, in characters, at which a drawing is folded."""
MAX_DRAWN = 1000
"""The instructions after these are counted, not drawn."""
MAX_IDLE_DRAWN = 64
"""A wider circuit is drawn without its idle wires."""

Labels: TypeAlias = dict[int, str]
"""What one gate shows on each of its wires."""


class Section(NamedTuple):
    """Gates that are drawn under one title, such as those of a sweep. A circuit is one untitled section."""

    title: str
    gates: list[Labels]


class Sketch(NamedTuple):
    wires: dict[int, str]
    """The name of each wire, from the top."""
    sections: list[Section]
    notes: list[str]

    @property
    def indent(self) -> int:
        """The number of characters that the names of the wires take."""
        return max(map(len, self.wires.values()), default=0) + 2


class Column(NamedTuple):
    section: int
    gates: list[Labels]
    width: int
    """The width in characters, margins included."""


def pages(sketch: Sketch) -> list[list[Column]]:
    """Lay the gates out in columns, and fold the columns into pages."""
    result: list[list[Column]] = [[]]
    used = sketch.indent
    for number, (title, gates) in enumerate(sketch.sections):
        columns = _columns(gates, list(sketch.wires))
        widths = [max(len(text) for labels in column for text in labels.values()) + 2 for column in columns]
        title_width, divider_width = (len(title) + 2, 1) if title else (0, 0)
        if widths:
            widths[-1] += max(title_width - sum(widths), 0)  # a section is at least as wide as its title
            used += divider_width
        for position, (column, width) in enumerate(zip(columns, widths, strict=True)):
            needed = max(width, title_width) if position == 0 else width
            if result[-1] and used + needed >= PAGE_WIDTH:
                result.append([])
                used = sketch.indent + divider_width
            result[-1].append(Column(number, column, width))
            used += width
    return result


def _columns(gates: list[Labels], wires: Sequence[int]) -> list[list[Labels]]:
    """Put each gate in the first column that is free on all the rows that the gate spans."""
    rows = {wire: row for row, wire in enumerate(wires)}
    free = [0] * len(wires)  # the first free column of each row
    columns: list[list[Labels]] = []
    for labels in gates:
        top, bottom = rows[min(labels)], rows[max(labels)] + 1
        position = max(free[top:bottom])
        if position == len(columns):
            columns.append([])
        columns[position].append(labels)
        free[top:bottom] = [position + 1] * (bottom - top)
    return columns


def wire_name(wire: int, levels: int) -> str:
    return str(wire) if levels == 2 else f"{wire} (d={levels})"


def sketch_circuit(dims: Sequence[int], statements: Sequence[Statement], declared: Declarations) -> Sketch:
    found = _Collector(declared, len(dims))
    found.add(statements)
    used = sorted({wire for labels in found.drawn for wire in labels})
    wires = range(len(dims)) if len(dims) <= MAX_IDLE_DRAWN else used
    notes = [f"global phase: {', '.join(found.phases)}"] if found.phases else []
    if found.on_bits:
        notes.append(f"on bits: {', '.join(found.on_bits)}")
    if len(wires) < len(dims):
        notes.append(f"not drawn: {len(dims) - len(wires)} idle wires")
    left_out = sum(1 for _ in instructions(statements)) - found.instructions
    if left_out:
        notes.append(f"not drawn: the last {left_out} operations")
    return Sketch({wire: wire_name(wire, dims[wire]) for wire in wires}, [Section("", found.drawn)], notes)


class _Collector:
    """Collects the labels of the first MAX_DRAWN instructions, and brackets for the loops around them."""

    def __init__(self, declared: Declarations, num_wires: int) -> None:
        self.last_wire = num_wires - 1
        self.declared = declared
        self.drawn: list[Labels] = []
        self.phases: list[str] = []
        self.on_bits: list[str] = []
        self.instructions = 0

    def add(self, statements: Iterable[Statement], loops: tuple[str, ...] = ()) -> None:
        for statement in statements:
            if self.instructions == MAX_DRAWN:
                return
            if isinstance(statement, Repetition):
                count = _printable(statement.given) if statement.given else statement.times
                start, title = len(self.drawn), f"i{len(loops)}<{count}"
                self.add(statement.body, (*loops, title))
                wires = {wire for labels in self.drawn[start:] for wire in labels}
                if wires:
                    self.drawn.insert(start, dict.fromkeys(wires, "[") | {min(wires): f"[{title}"})
                    self.drawn.append(dict.fromkeys(wires, "]"))
                continue
            self.instructions += 1
            if isinstance(statement.data, NamedOutput):  # it reaches across all wires
                self.drawn.append({self.last_wire: ":"} | {0: f"snapshot:{_printable(statement.data.name)}"})
            elif statement.wires or statement.controls:
                self.drawn.append(labels_of(statement, self.declared))
            else:
                notes = self.on_bits if statement.name in ("assign", "limit") else self.phases
                notes.append(" for ".join([_title(statement, self.declared), *loops]))


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _title(instruction: Instruction, declared: Declarations) -> str:
    name = instruction.name
    if name in GATES:
        name = name[GATES[name].controls :]  # each control is a leading "c"
    if is_symbolic_array(instruction):  # only the names of its parameters are shown
        entries = [node for node in postorder(instruction.angles) if node.operator == "entry"]
        arguments = list(dict.fromkeys(_printable(node.payload[0]) for node in entries))
    else:
        arguments = [expression_text(angle, declared) for angle in instruction.angles]
    data = instruction.data
    if name == "pauli_channel":
        arguments = [f"{word}:{chance}" for word, chance in zip(str(data).split(), arguments, strict=True)]
    if name in ("measure", "postselect"):
        name += f":{data}"
    elif isinstance(data, tuple):
        name += f"[{data[0]},{data[1]}]"
    elif isinstance(data, int) and data != 1:
        name += f"^{data}"
    if arguments:
        name += f"({', '.join(arguments)})"
    if instruction.condition:
        name += " if " + ",".join(f"b{bit}={value}" for bit, value in instruction.condition)
    return name


def labels_of(instruction: Instruction, declared: Declarations) -> Labels:
    name, _, wires, controls, data, *_ = instruction
    own_controls = GATES[name].controls if name in GATES else 0
    labels = dict.fromkeys(wires[:own_controls], "@")
    labels |= {wire: "@" if level == 1 else f"@{level}" for wire, level in controls}
    title, targets = _title(instruction, declared), wires[own_controls:]
    if not targets:  # a controlled phase is written beside its last control
        last_control, _ = controls[-1]
        labels[last_control] += f" {title}"
    elif name == "pauli_rotation" and isinstance(data, str):  # a Pauli rotation shows its letters
        labels |= zip(targets, data, strict=True)
        labels[targets[0]] += f" {title}"
    elif name in ("swap", "cswap"):
        labels |= dict.fromkeys(targets, title)
    else:
        labels |= {wire: f"#{number}" for number, wire in enumerate(targets, start=1)}
        labels[targets[0]] = title
    return labels
