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
    """The label that a line starts a sum with, if it does."""
    label = _LABEL.search(text)
    if label is None:
        return None
    before, after = text[: label.start()].strip(), text[label.end() :].strip()
    number = before.removesuffix("*").lstrip("+- \t").strip()
    if number:
        # `0 XZ -0.5` is a row with an index.
        return label[0] if is_number(number) and not is_number(after) else None
    # Without a coefficient, `XZ -0.5` is a row of a table, and `XZ` alone is one that is damaged.
    is_joined = after in ("+", "-") or _LABEL.search(after) if after else before
    return label[0] if is_joined else None


def read(lines: Iterable[Cell], labels: Labels) -> None:
    pending: Cell | None = None  # a sign that ended the line before
    for line in lines:
        text, source, start = line
        position = 0
        for label in _LABEL.finditer(text):
            own = _SIGN.match(text, position)
            assert own is not None  # it may be empty
            sign, at = (pending.value, position) if pending else (own[1], own.end())
            written = Cell(text[at : label.start()].strip(), source, start + own.end())
            if not (sign or written.value or text[label.end() : label.end() + 80].strip()):
                raise written.error(f"the coefficient is missing; for 1, write '1 * {label[0][:40]}'")
            coefficient = labels.coefficients.of_term(sign, written)
            labels.add(Cell(label[0], source, start + label.start()), coefficient)
            pending, position = None, label.end()
        if rest := text[position:].strip():
            found = Cell(rest, source, start + text.index(rest[0], position))
            if pending or rest not in ("+", "-"):
                raise found.error(f"expected a term such as '0.5 * XIZ', found {quote(rest)}")
            pending = found
    if pending:
        raise pending.error(f"no term follows the last {pending.value!r}; is the file cut short?")
