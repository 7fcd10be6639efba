"""Circuits and angles as text for people to read. It is ASCII, so that any terminal can print it."""

from collections.abc import Iterable, Sequence

import numpy as np

from qcompile.gates import GATES, Instruction
from qcompile.ir.expression import BINARY_OPERATORS, Expression, Scalar, add, postorder
from qcompile.origins import Shapes
from qcompile.selection import row_major_strides, strided
from qcompile.steps import Repetition, Step, instructions

PAGE_WIDTH = 100
MAX_DRAWN = 1000
"""The instructions after these are counted, not drawn."""
MAX_IDLE_DRAWN = 64
"""A wider circuit is drawn without its idle wires."""

_PRECEDENCE = {"add": 1, "subtract": 1, "multiply": 2, "divide": 2, "power": 3}
_ATOM = 4


def expression_text(value: Scalar, shapes: Shapes, enclosed: bool = False) -> str:
    """A short form of an expression, with "..." for its deep parts. `enclosed` brackets a sum."""
    return _text(value, shapes, 2 if enclosed else 0, depth=4)


def _text(value: Scalar, shapes: Shapes, context: int, depth: int) -> str:
    if not isinstance(value, Expression):
        digits = 9 if abs(value) < 1e9 and value % 1 == 0 else 4  # a whole number may be part of an index
        text, precedence = f"{value:.{digits}g}", _ATOM if value >= 0 else 2
    elif value.operator == "entry":
        return _entry_text(value, shapes)
    elif value.operator == "counter":
        return f"i{value.payload}"
    elif depth == 0:
        return "..."
    elif value.operator == "lookup":
        items = [_text(item, shapes, 0, 0) for item in value.payload[:2]] + ["..."] * (len(value.payload) > 2)
        return f"[{','.join(items)}][{_text(value.operands[0], shapes, 0, depth - 1)}]"
    elif value.operator not in BINARY_OPERATORS:
        return f"{value.operator}({_text(value.operands[0], shapes, 0, depth - 1)})"
    else:
        symbol, precedence = BINARY_OPERATORS[value.operator], _PRECEDENCE[value.operator]
        left = _text(value.operands[0], shapes, precedence + (symbol == "**"), depth - 1)
        right = _text(value.operands[1], shapes, precedence + (symbol in "-/"), depth - 1)
        if symbol == "*" and value.operands[0] == -1:
            text = f"-{right}"
        else:
            text = left + right if symbol == "+" and right.startswith("-") else left + symbol + right
    return f"({text})" if precedence < context else text


def _entry_text(node: Expression, shapes: Shapes) -> str:
    """An entry by its indices, if its counters step along the first axes, or else by its flat position."""
    (name, offset), (shift,) = node.payload, node.operands
    shape, title = shapes[name], name if name.isprintable() else repr(name)
    counters = [part for part in postorder([shift]) if part.operator == "counter"]
    strides = row_major_strides(shape)[: len(counters)]
    if strided(strides, counters) != shift or (strides and offset >= strides[-1]):
        return f"{title}.flat[{_text(add(shift, float(offset)), shapes, 0, depth=4)}]"
    indices = [f"i{part.payload}" for part in counters]
    indices += map(str, np.unravel_index(offset, shape)[len(counters) :])
    return f"{title}[{','.join(indices)}]" if indices else str(title)


class _Sketch:
    """The label on each wire for each of the first instructions, and for the ends of their loops."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.drawn: list[dict[int, str]] = []
        self.phases: list[str] = []
        self.instructions = 0

    def add(self, steps: Iterable[Step], loops: tuple[str, ...] = ()) -> None:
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
                self.drawn.append(_labels(step, self.shapes))
            else:
                self.phases.append(" for ".join([_title(step, self.shapes), *loops]))


def draw(dims: Sequence[int], steps: Sequence[Step], shapes: Shapes) -> str:
    """A line for each wire, with each instruction in the first column where it fits, folded into pages."""
    sketch = _Sketch(shapes)
    sketch.add(steps)
    drawn, phases = sketch.drawn, sketch.phases
    wires = (
        range(len(dims)) if len(dims) <= MAX_IDLE_DRAWN else sorted({x for labels in drawn for x in labels})
    )
    margin = [f"{wire}: " if dims[wire] == 2 else f"{wire} (d={dims[wire]}): " for wire in wires]
    indent = max(map(len, margin), default=0)

    pages: list[list[list[str]]] = [[]]
    used = indent
    for column in _columns(drawn, wires):
        if pages[-1] and used + len(column[0]) >= PAGE_WIDTH:
            pages.append([])
            used = indent
        pages[-1].append(column)
        used += len(column[0])

    blocks = []
    for page in pages:
        lines = []
        for row in range(2 * len(wires) - 1):
            cells = "".join(column[row] for column in page)
            lines.append(" " * indent + cells if row % 2 else margin[row // 2].rjust(indent) + cells + "-")
        blocks.append("\n".join(line.rstrip() for line in lines if line.strip()))
    notes = [f"global phase: {', '.join(phases)}"] if phases else []
    if len(wires) < len(dims):
        notes.append(f"not drawn: {len(dims) - len(wires)} idle wires")
    if left_out := sum(1 for _ in instructions(steps)) - sketch.instructions:
        notes.append(f"not drawn: the last {left_out} operations")
    return "\n\n".join(filter(None, [*blocks, "\n".join(notes)]))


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


def _labels(instruction: Instruction, shapes: Shapes) -> dict[int, str]:
    """What each wire of a gate shows."""
    name, _, wires, controls, data, _ = instruction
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


def _columns(drawn: list[dict[int, str]], wires: Sequence[int]) -> list[list[str]]:
    """Columns of cells of equal width. Even rows are wires, and odd rows the gaps between them."""
    rows = {wire: 2 * position for position, wire in enumerate(wires)}
    free = [0] * (2 * len(wires) - 1)
    columns: list[dict[int, str]] = []
    for labels in drawn:
        span = range(rows[min(labels)], rows[max(labels)] + 1)
        position = max(free[row] for row in span)
        if position == len(columns):
            columns.append({})
        columns[position] |= dict.fromkeys(span, "|") | {rows[wire]: text for wire, text in labels.items()}
        free[span.start : span.stop] = [position + 1] * len(span)

    result = []
    for column in columns:
        width = max(map(len, column.values())) + 2
        fills = ("- "[row % 2] for row in range(len(free)))
        result.append([(fill + column.get(row, "")).ljust(width, fill) for row, fill in enumerate(fills)])
    return result
