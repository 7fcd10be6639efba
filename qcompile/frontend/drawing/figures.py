"""Figures, through matplotlib. Each function draws on the axes that it is given, or on new ones."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from qcompile._support.errors import InvalidTypeError
from qcompile._support.extras import import_extra
from qcompile._support.validation import check_count, check_real, show
from qcompile.frontend.drawing.sketch import Labels, Sketch, pages

_FONT = {"family": "monospace", "size": 9, "va": "center", "parse_math": False}
_CHARACTER_INCHES, _ROW_INCHES = 0.085, 0.3
_TINTS = "#dbe9f6", "#fde8d0", "#dcf0dc", "#eadff2"
_INK = "#222222"


def new_axes(**options: Any) -> Any:
    return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained", **options)[1]


def plot_sketch(sketch: Sketch, ax: Any) -> Any:
    """The unit of x is the width of a character, and the unit of y is the distance between two wires."""
    folded, indent = pages(sketch), sketch.indent
    width = max(max(sum(column.width for column in page) for page in folded), *map(len, sketch.notes), 8)
    has_titles = any(section.title for section in sketch.sections)
    page_height = len(sketch.wires) + (2 if has_titles else 1)
    height = len(folded) * page_height + len(sketch.notes)
    if ax is None:
        ax = new_axes(figsize=((indent + width + 2) * _CHARACTER_INCHES, height * _ROW_INCHES))
    for number, page in enumerate(folded):
        top = (number + 1) * page_height - len(sketch.wires)
        rows, left = {wire: top + row for row, wire in enumerate(sketch.wires)}, 0
        for section, columns in groupby(page, lambda column: column.section):
            start = left
            for column in columns:
                for labels in column.gates:
                    _plot_gate(ax, labels, left + column.width / 2, rows)
                left += column.width
            title = sketch.sections[section].title
            if title:
                tint = _TINTS[section % len(_TINTS)]
                ax.fill_between([start, left], top - 1.4, top + len(rows) - 0.4, color=tint, lw=0, zorder=0)
                ax.text(start + 0.6, top - 0.95, title, color=_INK, **_FONT)
        ax.hlines(list(rows.values()), -0.5, left + 0.5, color="#888888", lw=0.8, zorder=1)
        for wire, name in sketch.wires.items():
            ax.text(-1, rows[wire], name, ha="right", **_FONT)
    for number, note in enumerate(sketch.notes):
        ax.text(0, len(folded) * page_height + number, note, **_FONT)
    ax.set(xlim=(-indent, width + 1), ylim=(height, 0))
    ax.set_axis_off()
    return ax


def _plot_gate(ax: Any, labels: Labels, x: float, rows: dict[int, int]) -> None:
    if len(labels) > 1:
        ax.plot([x, x], [rows[min(labels)], rows[max(labels)]], color=_INK, lw=1, zorder=2)
    for wire, text in labels.items():
        if text in ("@", "@0"):
            ax.plot(x, rows[wire], "o", ms=5.5, mec=_INK, mfc=_INK if text == "@" else "white", zorder=3)
        else:
            box = {"boxstyle": "round,pad=0.25", "fc": "white", "ec": _INK, "lw": 0.8}
            ax.text(x, rows[wire], text, ha="center", color=_INK, bbox=box, zorder=3, **_FONT)


def plot_counts(counts: Mapping[str, float], ax: Any = None, *, most: int = 32) -> Any:
    """Draw a histogram of `qx.counts`, and return the axes. All but the `most` frequent share a bar."""
    if not isinstance(counts, Mapping):
        raise InvalidTypeError(f"plot_counts: expected a dict from outcomes to counts, got {show(counts)}")
    most = check_count("plot_counts", "most", most, 1)
    outcomes = sorted(
        (str(key), check_real("plot_counts", "a count", count)) for key, count in counts.items()
    )
    ranked = sorted(outcomes, key=lambda outcome: outcome[1], reverse=True)
    bars, rest = sorted(ranked[:most]), ranked[most:]
    colours = ["C0"] * len(bars)
    if rest:
        bars.append((f"{len(rest)} others", sum(count for _, count in rest)))
        colours.append("#999999")
    if ax is None:
        ax = new_axes(figsize=(max(4, 1 + 0.22 * len(bars)), 3.5))
    ax.bar(range(len(bars)), [count for _, count in bars], color=colours)
    is_crowded = sum(len(key) + 1 for key, _ in bars) > 40
    ticks = {"family": "monospace", "rotation": 90 if is_crowded else 0, "parse_math": False}
    ax.set_xticks(range(len(bars)), [key for key, _ in bars], **ticks)
    ax.set(xlabel="outcome", ylabel="count")
    return ax
