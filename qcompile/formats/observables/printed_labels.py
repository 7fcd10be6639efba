"""Labels as Python prints them: Qiskit's `SparsePauliOp`, or a list of pairs such as its `to_list()`."""

import re
from collections.abc import Iterator

from qcompile.formats.observables.coefficients import Cell
from qcompile.formats.observables.labels import Labels
from qcompile.formats.source import Source, quote

_OPERATOR = re.compile(
    r"\s*SparsePauliOp\(\s*\[(?P<labels>[^\[\]]*)\]\s*,\s*coeffs\s*=\s*\[(?P<coefficients>[^\[\]]*)\]\s*\)"
)
_PAIRS_START = re.compile(r"""\s*\[(?=\s*\(\s*['"])""")
_PAIR = re.compile(
    r"""\s*\(\s*(['"])(?P<label>\w*)\1\s*,(?P<number>(?:[^(),]|\([^(),]*\))*+)\)\s*(?:(?P<end>,?\s*\]\Z)|,)"""
)


def is_operator(text: str) -> bool:
    return text.lstrip().startswith("SparsePauliOp(")


def read_operator(source: Source, labels: Labels) -> None:
    found = _OPERATOR.match(source.text)
    if found is None or found.end() < len(source.text):
        reason = "expected one whole SparsePauliOp([labels], coeffs=[numbers]), and nothing after it"
        raise source.error(reason, found.end() if found else 0)
    if (cut := source.text.find("...")) >= 0:
        raise source.error("NumPy has left out terms here; print the operator's to_list() instead", cut)
    names, numbers = (list(_items(source, found, group)) for group in ("labels", "coefficients"))
    if len(names) != len(numbers):
        reason = f"there are {len(names)} labels and {len(numbers)} coefficients"
        raise source.error(reason, found.start("coefficients"))
    for name, number in zip(names, numbers, strict=True):
        labels.add(name._replace(value=name.value.strip("'\"")), labels.coefficients.of_cell(number))


def _items(source: Source, found: re.Match[str], group: str) -> Iterator[Cell]:
    for item in re.finditer(r"[^,\s][^,]*", found[group]):
        yield Cell(item[0].rstrip(), source, found.start(group) + item.start())


def is_pairs(text: str) -> bool:
    return _PAIRS_START.match(text) is not None


def read_pairs(source: Source, labels: Labels) -> None:
    position = source.text.index("[") + 1
    while pair := _PAIR.match(source.text, position):
        number = Cell(pair["number"].strip(), source, pair.start("number"))
        labels.add(Cell(pair["label"], source, pair.start("label")), labels.coefficients.of_cell(number))
        if pair["end"]:
            return
        position = pair.end()
    rest = source.text[position : position + 80].strip()
    raise source.error(
        f"expected a pair such as ('XZ', 0.5) and then ',' or ']', found {quote(rest)}", position
    )
