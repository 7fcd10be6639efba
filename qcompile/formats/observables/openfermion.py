"""Read an OpenFermion qubit operator, as `print` shows it or `save_operator(plain_text=True)` writes it."""

import re
from collections.abc import Iterator

from qcompile._support.errors import InvalidValueError, ParseError
from qcompile.formats.json_form.words import Words
from qcompile.formats.limits import MAX_QUBITS
from qcompile.formats.observables.coefficients import Cell, Coefficients
from qcompile.formats.source import Source, quote
from qcompile.frontend.observables.pauli_sum import PauliSum, sum_of
from qcompile.ir.masks import mask_of

_HEADER = re.compile(r"\s*(\w+Operator)\s*:")
_BRACKETED_WORD = re.compile(r"\[\s*(?:\]|[IXYZixyz]-?[0-9]|[0-9]+\^)")
_TERM = re.compile(
    r"\s*(?P<sign>[-+]?)\s*(?P<coefficient>[^\[\]\n]*)(?:\[(?P<word>[^\[\]]*)(?P<closer>\]?))?"
)
_FACTOR = re.compile(r"([IXYZixyz])0*([0-9]{1,18})")


def recognizes(text: str) -> bool:
    return text.strip() == "0" or bool(_HEADER.match(text) or _BRACKETED_WORD.search(text))


def read(source: Source) -> PauliSum:
    header = _HEADER.match(source.text)
    if header and header[1] not in ("QubitOperator", "IsingOperator"):
        reason = (
            f"{quote(header[1])} is not supported; map it to a QubitOperator first, as jordan_wigner does"
        )
        raise source.error(reason, header.start(1))
    start = header.end() if header else 0
    if start == len(source.text):
        raise source.error("there are no terms; expected lines such as '0.5 [X0 Z1] +'", start)
    if source.text[start:].strip() == "0":
        return sum_of({}, mask_of([0]))
    if source.text.strip() == "[]":
        raise source.error("this may be an empty JSON list, or the identity; for that, write '1 []'", start)
    words = Words()
    coefficients = Coefficients()
    highest_wire = 0
    for term in _terms(source, start):
        written = Cell(term["coefficient"].rstrip(), source, term.start("coefficient"))
        coefficient = coefficients.of_term(term["sign"], written)
        letters = _letters(source, term)
        highest_wire = max([highest_wire, *letters])
        wires = tuple(wire for wire, letter in letters.items() if letter != "I")
        try:
            words.add(coefficient, "".join(letters.values()).replace("I", ""), wires)
        except InvalidValueError as error:
            raise written.error(str(error)) from None
    coefficients.check_commas()
    return sum_of(words.weights, mask_of(range(highest_wire + 1)))


def _terms(source: Source, start: int) -> Iterator[re.Match[str]]:
    position = start
    while position < len(source.text):
        term = _TERM.match(source.text, position)
        assert term is not None  # Every part of the pattern is optional.
        if not term["closer"]:
            raise _incomplete(source, term)
        # On one line, `[X0] [Z1]` could as well be a product.
        if position > start and not term["sign"] and "\n" not in source.text[position : term.start("sign")]:
            raise source.error("expected '+' or '-' between two terms", term.start("sign"))
        yield term
        position = term.end()


def _incomplete(source: Source, term: re.Match[str]) -> ParseError:
    offset = term.start("coefficient")
    found = source.text[offset : offset + 80].partition("\n")[0]
    if term["word"] is not None:
        reason, offset = "this '[' is never closed", term.start("word") - 1
    elif not found:
        reason, offset = f"no term follows the last {term['sign']!r}", term.start("sign")
    else:
        reason = f"expected a term such as '0.5 [X0 Z1]', found {quote(found)}"
    if term.end() == len(source.text):
        reason += "; is the file cut short?"
    return source.error(reason, offset)


def _letters(source: Source, term: re.Match[str]) -> dict[int, str]:
    letters: dict[int, str] = {}
    for piece in re.finditer(r"\S+", term["word"]):
        offset = term.start("word") + piece.start()
        factor = _FACTOR.fullmatch(piece[0])
        if factor is None:
            reason = f"expected X, Y or Z and a wire, such as 'X0', found {quote(piece[0])}"
            if piece[0].removesuffix("^").isdigit():
                reason += "; map a fermion operator to qubits first, as jordan_wigner does"
            raise source.error(reason, offset)
        wire = int(factor[2])
        if wire >= MAX_QUBITS:
            raise source.error(f"wire {wire} is past the limit of {MAX_QUBITS:,} qubits", offset)
        if wire in letters:
            raise source.error(f"wire {wire} appears twice in one term; multiply its factors out", offset)
        letters[wire] = factor[1].upper()
    return letters
