"""Labels and coefficients in lines of text: a table, or a sum such as `- 0.22 * IIZI`.

The first line that reads as a term sets the layout, and every later one must have it. The lines above it are
titles and a header, unless they could be damaged terms, constants or factors.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from qcompile.formats.observables import sums
from qcompile.formats.observables.coefficients import Cell, is_number
from qcompile.formats.observables.columns import Columns, role_of
from qcompile.formats.observables.labels import Labels, is_label
from qcompile.formats.observables.remarks import could_change_operator
from qcompile.formats.source import Source, quote

_MAX_TITLES = 200
_MAX_COLUMNS = 2**14  # A spreadsheet has no more.
_DELIMITERS = ("\t", ";", "|", ",", ":")
_BLANKS = " "
"""As a delimiter, it stands for any run of white space."""

_BETWEEN_BLANKS = re.compile(r"\([^()]*\)|\S+")
_PIECE = re.compile(r"""[^\s,;|:*"']+""")
_LETTERS = re.compile(r"[^\W\d_]+")
_EXPECTED = "expected a term such as '0.5 [X0 Z2]', '0.5 * XIZ' or 'XIZ,0.5'"


class _Layout(NamedTuple):
    delimiter: str | None
    """The delimiter of a table, or None for a sum."""
    label_length: int


def read(source: Source, labels: Labels) -> None:
    lines: Iterator[Cell] = (
        Cell(line[0], source, line.start())
        for line in re.finditer(".+", source.text)
        if line[0].strip(' \t,;|"').strip()  # A spreadsheet's empty row still has its delimiters.
    )
    first_two = list(islice(lines, 2))
    lines = chain(first_two, lines)
    cells = [_only_cell(line).value for line in first_two]
    if any(map(is_label, cells)) and any(map(is_number, cells)):
        _read_alternate_lines(map(_only_cell, lines), labels, label_first=is_label(cells[0]))
        return
    above: list[Cell] = []
    for line in islice(lines, _MAX_TITLES):
        if layout := _layout(line):
            break
        above.append(line)
    else:
        if not above:
            raise source.error(f"there are no terms; {_EXPECTED}", 0)
        culprit = next((line for line in above if _has_bare_number(line)), above[0])
        raise culprit.error(f"{_EXPECTED}, found {quote(culprit.value.strip())}")

    delimiter = layout.delimiter
    header = _header(above, delimiter, line) if delimiter else None
    for title in above:
        if _has_label(title, layout.label_length) or (header is None and _has_bare_number(title)):
            raise title.error(
                f"{quote(title.value.strip())} is not a term like that on line {line.error('').line}; "
                "correct it, or start it with '#' if it is a title"
            )
        if could_change_operator(title.value):
            raise title.error(
                f"it is ambiguous whether {quote(title.value.strip())} is part of the operator; write a "
                "constant as a term of I's and a factor into the coefficients, or start a title with '#'"
            )
    if delimiter:
        _read_table(header, (_cells(row, delimiter) for row in chain([line], lines)), labels)
    else:
        sums.read(chain([line], lines), labels)


def _only_cell(line: Cell) -> Cell:
    """The line without the quotes and empty cells that a spreadsheet puts around one value."""
    return line._replace(value=line.value.strip().rstrip(",;\t").strip("\"'"))


def _read_alternate_lines(lines: Iterator[Cell], labels: Labels, *, label_first: bool) -> None:
    for first in lines:
        second = next(lines, None)
        if second is None:
            raise first.error("this line has no partner; labels and coefficients must be on alternate lines")
        label, number = (first, second) if label_first else (second, first)
        labels.add(label, labels.coefficients.of_cell(number))


def _layout(line: Cell) -> _Layout | None:
    """The layout in which the line is a term, if there is one."""
    for delimiter in _DELIMITERS:
        values = _split(line.value, delimiter) or []
        found = [value for value in values if is_label(value)]
        if found and any(map(is_number, values)):
            return _Layout(delimiter, len(found[0]))
    if label := sums.first_label(line.value):
        return _Layout(None, len(label))
    # Any sentence has blanks, so blanks are delimiters only if there is nothing but labels and numbers.
    values = _split(line.value, _BLANKS) or []
    found = [value for value in values if is_label(value)]
    if found and any(map(is_number, values)) and all(is_label(value) or is_number(value) for value in values):
        return _Layout(_BLANKS, len(found[0]))
    return None


def _split(text: str, delimiter: str) -> list[str] | None:
    """The cells, or None if the quotes are faulty. A quote never spans lines, or it could swallow rows."""
    if delimiter == _BLANKS:
        values = _BETWEEN_BLANKS.findall(text)
    elif '"' in text:
        try:
            values = next(
                csv.reader([text.strip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            return None
    else:
        values = text.split(delimiter, _MAX_COLUMNS)
    return [value.strip().strip("'\"") for value in values]


def _cells(line: Cell, delimiter: str) -> list[Cell]:
    values = _split(line.value, delimiter)
    if values is None:
        raise line.error("a quote is not closed, or has text after it")
    cells = []
    position = 0
    for value in values:
        position = max(position, line.value.find(value, position))
        cells.append(Cell(value, line.source, line.offset + position))
        position = min(position + len(value) + 1, len(line.value))
    return cells


def _header(above: Sequence[Cell], delimiter: str, first: Cell) -> list[str] | None:
    """The names in the last line with words above the terms, if one of them is a known name of a column."""
    line = next((line for line in reversed(above) if re.search(r"\w", line.value)), None)
    names = _split(line.value, delimiter) if line else None
    if not names or len(names) < 2 or any(map(is_number, names)) or not any(role_of(x) for x in names if x):
        return None
    if delimiter == _BLANKS and len(names) != len(_cells(first, delimiter)):
        return None  # A name may be several words.
    return names


def _has_label(line: Cell, length: int) -> bool:
    """Whether the line has, where a term has its label, something much like one."""
    fields = [_LETTERS.findall(field) for field in re.split("[\t;|,]", line.value)]
    words = list(chain(*fields))
    candidates = [*words[:1], *words[-1:], *(field[0] for field in fields if len(field) == 1)]
    return any(len(word) == length and _is_mostly_pauli(word) and not role_of(word) for word in candidates)


def _is_mostly_pauli(word: str) -> bool:
    return sum(map(word.upper().count, "IXYZ")) > len(word) / 2


def _has_bare_number(line: Cell) -> bool:
    """Whether the line has a number or a sign that is not part of a sentence."""
    cells = re.split("[\t;|,]", line.value.replace('"', ""))
    if line.value.strip() in ("+", "-") or any(map(is_number, cells)):
        return True
    pieces = _PIECE.findall(line.value)
    words = [
        piece for piece in pieces if _LETTERS.search(piece) and not (is_number(piece) or is_label(piece))
    ]
    return any(map(is_number, pieces)) and (len(words) <= 1 or "*" in line.value.strip(" *"))


def _read_table(header: list[str] | None, rows: Iterator[list[Cell]], labels: Labels) -> None:
    first = next(rows)
    columns = Columns(header, first)
    for row in chain([first], rows):
        if len(row) < columns.width:
            text = row[0].source.text[row[0].offset : row[0].offset + 80].partition("\n")[0]
            raise row[0].error(f"expected {columns.width} columns, as in the first term, found {quote(text)}")
        columns.add(row, labels)
