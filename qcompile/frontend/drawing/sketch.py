"""What a drawing shows, whether as text or as a figure."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from qcompile.frontend.gates.statements import Repetition, Statement, instructions
from qcompile.frontend.gates.table import GATES, Instruction
from qcompile.frontend.symbolic.scopes import Shapes
from qcompile.frontend.symbolic.text import expression_text

PAGE_WIDTH = 100
"""In characters."""
MAX_DRAWN = 1000
"""The instructions after these are counted, not drawn."""
MAX_IDLE_DRAWN = 64
"""A wider circuit is drawn without its idle wires."""

Labels: TypeAlias = dict[int, str]
"""What one gate shows on each of its wires."""


class Section(NamedTuple):
    title: str
    gates: list[Labels]


class Sketch(NamedTuple):
    wires: dict[int, str]
    """The name of each, from the top."""
    sections: list[Section]
    notes: list[str]


class Column(NamedTuple):
    section: int
    gates: list[Labels]
    width: int
    """In characters, with a margin."""


def pages(sketch: Sketch) -> list[list[Column]]:
    """Each gate goes in the first column of its section where it fits. Columns fold into pages."""
    indent = max(map(len, sketch.wires.values()), default=0) + 2
    result: list[list[Column]] = [[]]
    used = indent
    for number, (title, gates) in enumerate(sketch.sections):
        columns = _columns(gates, list(sketch.wires))
        widths = [max(len(text) for labels in column for text in labels.values()) + 2 for column in columns]
        if title and widths:
            widths[-1] += max(len(title) + 2 - sum(widths), 0)
            used += 1
        for position, (column, width) in enumerate(zip(columns, widths, strict=True)):
            needed = width if position else max(width, len(title) + 2 * bool(title))
            if result[-1] and used + needed >= PAGE_WIDTH:
                result.append([])
                used = indent + bool(title)
            result[-1].append(Column(number, column, width))
            used += width
    return result


def _columns(gates: list[Labels], wires: Sequence[int]) -> list[list[Labels]]:
    rows, free = {wire: row for row, wire in enumerate(wires)}, [0] * len(wires)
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


def sketch_circuit(dims: Sequence[int], steps: Sequence[Statement], shapes: Shapes) -> Sketch:
    found = _Collector(shapes)
    found.add(steps)
    used = sorted({wire for labels in found.drawn for wire in labels})
    wires = range(len(dims)) if len(dims) <= MAX_IDLE_DRAWN else used
    notes = [f"global phase: {', '.join(found.phases)}"] if found.phases else []
    if len(wires) < len(dims):
        notes.append(f"not drawn: {len(dims) - len(wires)} idle wires")
    if left_out := sum(1 for _ in instructions(steps)) - found.instructions:
        notes.append(f"not drawn: the last {left_out} operations")
    return Sketch({wire: wire_name(wire, dims[wire]) for wire in wires}, [Section("", found.drawn)], notes)


class _Collector:
    """The label on each wire for each of the first instructions, and for the ends of their loops."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.drawn: list[Labels] = []
        self.phases: list[str] = []
        self.instructions = 0

    def add(self, steps: Iterable[Statement], loops: tuple[str, ...] = ()) -> None:
        for step in steps:
            if self.instructions == MAX_DRAWN:
                return
            if isinstance(step, Repetition):
                start, title = len(self.drawn), f"i{len(loops)}<{step.times}"
                self.add(step.body, (*loops, title))
                if wires := {wire for labels in self.drawn[start:] for wire in labels}:
                    self.drawn.insert(start, dict.fromkeys(wires, "[") | {min(wires): f"[{title}"})
                    self.drawn.append(dict.fromkeys(wires, "]"))
                continue
            self.instructions += 1
            if step.wires or step.controls:
                self.drawn.append(labels_of(step, self.shapes))
            else:
                self.phases.append(" for ".join([_title(step, self.shapes), *loops]))


def _title(instruction: Instruction, shapes: Shapes) -> str:
    name = instruction.name
    if name in GATES:
        name = name[GATES[name].controls :]  # each control is a leading "c"
    arguments, data = [expression_text(angle, shapes) for angle in instruction.angles], instruction.data
    if name == "measure":
        name += f":{data}"
    elif isinstance(data, tuple):
        name += f"[{data[0]},{data[1]}]"
    elif isinstance(data, int) and data != 1:
        name += f"^{data}"
    condition = ",".join(f"b{bit}={value}" for bit, value in instruction.condition)
    return name + f"({', '.join(arguments)})" * bool(arguments) + f" if {condition}" * bool(condition)


def labels_of(instruction: Instruction, shapes: Shapes) -> Labels:
    name, _, wires, controls, data, *_ = instruction
    count = GATES[name].controls if name in GATES else 0
    labels = dict.fromkeys(wires[:count], "@") | {
        x: "@" if level == 1 else f"@{level}" for x, level in controls
    }
    title, targets = _title(instruction, shapes), wires[count:]
    if not targets:
        labels[controls[-1][0]] += f" {title}"
    for position, wire in enumerate(targets):
        if isinstance(data, str):
            labels[wire] = data[position] if position else f"{data[0]} {title}"
        else:
            labels[wire] = f"#{position + 1}" if position and name not in ("swap", "cswap") else title
    return labels
