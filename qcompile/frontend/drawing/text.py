"""A sketch in ASCII, which any terminal can print."""

import html
from itertools import groupby

from qcompile.frontend.drawing.sketch import Column, Sketch, pages


def as_text(sketch: Sketch) -> str:
    rows = {wire: 2 * position for position, wire in enumerate(sketch.wires)}  # odd rows are the gaps
    indent = sketch.indent
    margins = [margin.rjust(indent) for name in sketch.wires.values() for margin in (f"{name}: ", "")][:-1]
    blocks = []
    for page in pages(sketch):
        header, lines = " " * indent, margins
        for number, columns in groupby(page, lambda column: column.section):
            title = sketch.sections[number].title
            if title:
                header = f"{header.ljust(len(lines[0]))}: {title}"
                lines = [line + ":" for line in lines]
            for column in columns:
                lines = [line + cell for line, cell in zip(lines, _cells(column, rows), strict=True)]
        ended = [header, *(line + _fill(row) for row, line in enumerate(lines))]
        blocks.append("\n".join(line.rstrip() for line in ended if line.strip(" :")))
    return "\n\n".join(filter(None, [*blocks, "\n".join(sketch.notes)]))


def _cells(column: Column, rows: dict[int, int]) -> list[str]:
    """Return a column's text on each row. A vertical line joins the wires of a gate."""
    texts: dict[int, str] = {}
    for labels in column.gates:
        texts |= dict.fromkeys(range(rows[min(labels)], rows[max(labels)]), "|")
        texts |= {rows[wire]: text for wire, text in labels.items()}
    fills = map(_fill, range(2 * len(rows) - 1))
    return [(fill + texts.get(row, "")).ljust(column.width, fill) for row, fill in enumerate(fills)]


def _fill(row: int) -> str:
    return "-" if row % 2 == 0 else " "


def as_html(*parts: object) -> str:
    """Return the text of some objects as a block for a notebook."""
    text = html.escape("\n\n".join(filter(None, map(str, parts))))
    return f'<pre style="white-space: pre; overflow-x: auto; line-height: 1.2">{text}</pre>'
