"""Read an observable from a file. The form is told by the content, never by the file's name."""

import re

from qcompile.formats.json_form import document, header, observables
from qcompile.formats.observables import (
    fcidump,
    json_tables,
    openfermion,
    printed_labels,
    products,
    text_tables,
)
from qcompile.formats.observables.labels import Labels
from qcompile.formats.source import Source
from qcompile.frontend.observables.pauli_sum import PauliSum

_QASM = re.compile(r"^[ \t]*(?:OPENQASM[ \t]+[0-9]|qreg[ \t]+\w+[ \t]*\[|qubit[ \t]*\[)", re.MULTILINE)
# A spreadsheet's "#NAME?" or "####" stands where a number should be, and must not hide its row as a comment.
_COMMENT = re.compile(
    r'"[^"\n]*"|#(?:NAME\?|VALUE!|REF!|NUM!|NULL!|DIV/0!|N/A|#{2,40}(?=[,;\t]))|(?P<comment>#.*)'
)
_MINUS_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")


def read(source: Source, label_order: str | None) -> PauliSum:
    source.check_not_binary()
    if fcidump.recognizes(source.text):
        return fcidump.read(source)
    labels = Labels()
    if source.is_json:
        root = document.parse(source)
        if header.is_present(root):
            return observables.read(root)
        json_tables.read(root, labels)
    else:
        text = source.without_comments(_COMMENT).text
        source = Source(text.rstrip().translate(_MINUS_SIGNS), source.name)
        if statement := _QASM.search(source.text):
            reason = "this file holds a circuit, not an observable; load() reads it"
            raise source.error(reason, statement.start())
        if products.recognizes(source.text):
            return products.read(source)
        if printed_labels.is_operator(source.text):
            printed_labels.read_operator(source, labels)
            label_order = label_order or "wire0_last"
        elif printed_labels.is_pairs(source.text):
            printed_labels.read_pairs(source, labels)
        elif openfermion.recognizes(source.text):
            return openfermion.read(source)
        else:
            text_tables.read(source, labels)
    return labels.observable(source, label_order)
