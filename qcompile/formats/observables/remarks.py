"""What may be left out of an observable's file: text that describes the operator, and cannot change it."""

import re

from qcompile.formats.observables.coefficients import Place, is_number

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_COUNTED = r"(?:qubit|wire|site|spin|orbital|electron|atom|term|string|row)"
_DECIMAL = r"\d+(?:[.,]\d+)?"
_GAP = r"[-\s,;:=|\"]*"
_DESCRIPTIVE_NUMBERS = {
    "date": r"\b\d{4}-\d\d-\d\d(?:T\S+)?|\b\d\d?[./]\d\d?[./]\d{2,4}\b",
    "date in words": rf"\b(?:\d\d? )?{_MONTH} (?:\d\d?,? )?\d{{4}}\b",
    "year": r"(?<=[a-z0-9] )(?<!by )(?<!times )(?:19|20)\d\d(?![.,]?\d)",
    "time": r"\b\d\d?:\d\d(?::\d\d(?:\.\d+)?)?\b",
    "version": r"\b\d+\.\d+\.\d+\b|(?:qiskit|pennylane|openfermion|pyscf|cirq) v?\d+(?:\.\d+)+",
    "paper": r"arxiv: ?\d{4}\.\d{4,5}",
    "atom's position": r"\b(?![IXYZ])(?-i:[A-Z][a-z]?)(?: +-?\d+(?:\.\d*)?){3}(?= *(?:;|$))",
    "basis set": r"\b\d-\d+\+*g\b",
    "spin": r"spin[- ]\d(?:/2)?(?![.,]?\d)",
    "length": rf"(?<![\d.,]){_DECIMAL} ?(?:å|(?-i:A)|[aå]ngstr[oö]ms?|bohrs?|pm|nm)\b",
    "named number": rf"(?:bond[ _]length|distance|table|figure|sheet|page|version|unnamed){_GAP}{_DECIMAL}",
    "bond length or size": rf"\bR ?= ?{_DECIMAL}|\b[NL] ?= ?\d+(?![.,]?\d)",
    "count": rf"(?<![\d.,])\d+[ -](?:pauli )?{_COUNTED}s?\b|{_COUNTED}s{_GAP}\d+(?![.,]?\d)",
}
_DESCRIPTIVE_NUMBER = re.compile("|".join(_DESCRIPTIVE_NUMBERS.values()), re.IGNORECASE)
# A whole number that is joined to letters is part of a name, as in H2 and STO-3G.
_ANY_NUMBER = re.compile(r"\d[.,]\d|(?<!\w)\d+(?:e[-+]?\d|(?:[ij]|m?ha|m?ev)?(?!\w))", re.IGNORECASE)
# The value of a setting may be a word or a formula, as in "sign: minus".
_SETTING = re.compile(
    r"(?<![a-z])(?:const|constant|identity|offset|shift|scale|scaling|(?:pre)?factor|sign|phase|repulsion"
    r"|(?:label|wire|qubit|bit)[ _]order|endian|endianness)s?(?:[ _]\w+)?"
    r"(?:[ \"]*[=:,;|\t][ \"]*[-\w]| -?\d)",
    re.IGNORECASE,
)
_FORMULA = re.compile(r"\w ?\* ?\w|= *[-+(]|^\s*[-+]\w|[=:,;] *(?:pi\b|π)|^\s*(?:[IXYZ]\d* ?)++$")
_WIRES = re.compile(r"\bq\[?\d+\]?[ ,]+q\[?\d")
_BEFORE_A_WIRE = re.compile(r"(?:q|qubit|wire|site|[XYZ])(?=\W?\d)")


def could_change_operator(text: str) -> bool:
    """Whether a title could give a term, a constant or a factor. A date, a length or a count cannot."""
    has_number = _ANY_NUMBER.search(_DESCRIPTIVE_NUMBER.sub(" ", text))
    return bool(has_number or _SETTING.search(text) or _FORMULA.search(text) or _WIRES.search(text))


def holds_number(place: Place) -> bool:
    """Whether a cell is a number, a sign, or wires such as `(0, 1)` and `q0 q1`."""
    value = place.value
    if not isinstance(value, str):
        return not isinstance(value, bool | None)
    rest = _BEFORE_A_WIRE.sub("", value)
    has_only_digits = any(map(str.isdigit, rest)) and not any(map(str.isalpha, rest))
    return value.lower() in ("+", "-", "minus", "negative") or is_number(value) or has_only_digits
