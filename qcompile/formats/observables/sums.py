"""A sum of labels, such as `0.5 * XZ - 0.22 * IZ`, on any number of lines."""

import re
from collections.abc import Iterable

from qcompile.formats.observables.coefficients import Cell, is_number
from qcompile.formats.observables.labels import Labels
from qcompile.formats.source import quote

# A label ends its term. Right after a digit it is in capitals, because `2i` is a number.
_LABEL = re.compile(r"(?:(?<![\w.])[IXYZixyz]+|(?<=[0-9.])[IXYZ]+)(?=\s*(?:[-+]|$))")
_SIGN = re.compile(r"\s*([-+]?)\s*")


def first_label(text: str) -> str | None:
    """The first label of a line that starts a sum, or None for any other line."""
    label = _LABEL.search(text)
    if label is None:
        return None
    before, after = text[: label.start()].strip(), text[label.end() :].strip()
    number = before.removesuffix("*").lstrip("+- \t").strip()
    if number:
        # `0 XZ -0.5` is a row with an index.
        return label[0] if is_number(number) and not is_number(after) else None
    # Without a coefficient, `XZ -0.5` is a row of a table, and `XZ` alone is one that is damaged.
    is_signed_and_last = bool(before) and not after
    is_continued = after in ("+", "-") or _LABEL.search(after) is not None
    return label[0] if is_signed_and_last or is_continued else None


def read(lines: Iterable[Cell], labels: Labels) -> None:
    pending: Cell | None = None  # This is a sign that ended the line before.
    for line in lines:
        text, source, start = line
        position = 0
        for label in _LABEL.finditer(text):
            leading = _SIGN.match(text, position)
            assert leading is not None  # The pattern matches empty text too.
            if pending:  # Any further sign belongs to the number.
                sign, number = pending.value, text[position : label.start()]
            else:
                sign, number = leading[1], text[leading.end() : label.start()]
            written = Cell(number.strip(), source, start + leading.end())
            ends_the_line = not text[label.end() : label.end() + 80].strip()
            if ends_the_line and not sign and not written.value:
                raise written.error(f"the coefficient is missing; for 1, write '1 * {label[0][:40]}'")
            coefficient = labels.coefficients.of_term(sign, written)
            labels.add(Cell(label[0], source, start + label.start()), coefficient)
            pending = None
            position = label.end()
        if rest := text[position:].strip():
            found = Cell(rest, source, start + text.index(rest[0], position))
            if pending or rest not in ("+", "-"):
                raise found.error(f"expected a term such as '0.5 * XIZ', found {quote(rest)}")
            pending = found
    if pending:
        raise pending.error(f"no term follows the last {pending.value!r}; is the file cut short?")
