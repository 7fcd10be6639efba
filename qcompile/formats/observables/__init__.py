"""Read an observable from a file. The form is told by the content, never by the file's name."""

import re

from qcompile.formats import json_form
from qcompile.formats.json_form import document, header
from qcompile.formats.observables import json_tables, lines, openfermion
from qcompile.formats.observables.labels import Labels, MissingLabelOrderError
from qcompile.formats.source import Source
from qcompile.frontend.observables.pauli_sum import PauliSum

__all__ = ["MissingLabelOrderError", "read"]

_QASM = re.compile(r"^[ \t]*(?:OPENQASM[ \t]+[0-9]|qreg[ \t]+\w+[ \t]*\[|qubit[ \t]*\[)", re.MULTILINE)
# A spreadsheet's "#NAME?" or "####" stands where a number should be, and must not hide its row as a comment.
_COMMENT = re.compile(
    r'"[^"\n]*"|#(?:NAME\?|VALUE!|REF!|NUM!|NULL!|DIV/0!|N/A|#{2,40}(?=[,;\t]))|(?P<comment>#.*)'
)
_MINUS_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")


def read(source: Source, label_order: str | None) -> PauliSum:
    if "\0" in source.text:
        raise source.error(
            "this is binary data, not text; save a spreadsheet as CSV, "
            "and an OpenFermion operator with plain_text=True",
            0,
        )
    labels = Labels()
    if source.is_json:
        root = document.parse(source)
        if header.is_present(root):
            return json_form.read_observable(root)
        json_tables.read(root, labels)
    else:
        source = _without_comments(source)
        if statement := _QASM.search(source.text):
            reason = "this file holds a circuit, not an observable; load() reads it"
            raise source.error(reason, statement.start())
        if openfermion.recognizes(source.text):
            return openfermion.read(source)
        lines.read(source, labels)
    return labels.observable(source, label_order)


def _without_comments(source: Source) -> Source:
    """Comments become blanks, which keeps every position."""
    text = _COMMENT.sub(lambda found: " " * len(found[0]) if found["comment"] else found[0], source.text)
    return Source(text.rstrip().translate(_MINUS_SIGNS), source.name)
