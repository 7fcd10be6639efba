"""Read an OpenFermion qubit operator, as `print` shows it or `save_operator(plain_text=True)` writes it."""

import cmath
import re
from collections.abc import Iterator

from qcompile.errors import ParseError
from qcompile.formats.limits import MAX_QUBITS
from qcompile.formats.source import Source, quote
from qcompile.observables import PauliSum

_HEADER = re.compile(r"\s*(\w+Operator)\s*:")
_TERM = re.compile(
    r"\s*(?P<sign>[-+]?)\s*(?P<coefficient>[^\[\]\n]*)(?:\[(?P<word>[^\[\]]*)(?P<closer>\]?))?"
)
_FACTOR = re.compile(r"([IXYZixyz])0*([0-9]{1,18})")
_LABEL = re.compile(r"""(?:^[^[]*\b|["'])[IXYZ]+\b""", re.IGNORECASE)  # before any bracket, or in quotes


def read(source: Source) -> PauliSum:
    if "\0" in source.text:
        raise source.error("this is binary data, not text; in OpenFermion, save with plain_text=True", 0)
    # Comments become blanks, which keeps every position.
    text = re.sub(r"#.*", lambda comment: " " * len(comment[0]), source.text).rstrip()
    source = Source(text.replace("−", "-"), source.name)
    header = _HEADER.match(source.text)
    if header and header[1] not in ("QubitOperator", "IsingOperator"):
        reason = (
            f"{quote(header[1])} is not supported; map it to a QubitOperator first, as jordan_wigner does"
        )
        raise source.error(reason, header.start(1))
    start = header.end() if header else 0
    if start == len(source.text):
        raise source.error("there are no terms; expected lines such as '0.5 [X0 Z1] +'", start)
    is_zero = source.text[start:].strip() == "0"
    terms = [("I", 0j)] if is_zero else list(_terms(source, start))
    width = max(len(label) for label, _ in terms)
    padded = ((label.ljust(width, "I"), coefficient) for label, coefficient in terms)
    return PauliSum.from_labels(padded, label_order="wire0_first")


def _terms(source: Source, start: int) -> Iterator[tuple[str, complex]]:
    position = start
    while position < len(source.text):
        term = _TERM.match(source.text, position)
        assert term is not None  # every part of the pattern is optional
        if not term["closer"]:
            raise _incomplete(source, term)
        # On one line, `[X0] [Z1]` could as well be a product.
        if position > start and not term["sign"] and "\n" not in source.text[position : term.start("sign")]:
            raise source.error("expected '+' or '-' between two terms", term.start("sign"))
        coefficient = _coefficient(source, term)
        yield _label(source, term), coefficient
        position = term.end()


def _incomplete(source: Source, term: re.Match[str]) -> ParseError:
    offset, at_end = term.start("coefficient"), term.end() == len(source.text)
    found = source.text[offset : offset + 80].partition("\n")[0]
    if _LABEL.search(found):
        return source.error(
            "bare labels such as 'XIZ' are not supported; write each term as '0.5 [X0 Z2]'", offset
        )
    if term["word"] is not None:
        reason, offset = "this '[' is never closed", term.start("word") - 1
    elif not found:
        reason, offset = f"no term follows the last {term['sign']!r}", term.start("sign")
    else:
        reason = f"expected a term such as '0.5 [X0 Z1]', found {quote(found)}"
    return source.error(reason + ("; is the file cut short?" if at_end else ""), offset)


def _coefficient(source: Source, term: re.Match[str]) -> complex:
    written = term["coefficient"].rstrip()
    # Blanks may stand beside signs and parentheses. Between digits they are a fault.
    compact = "".join(piece.strip() for piece in re.split(r"([-+()])", written.removesuffix("*")))
    negative, number = term["sign"] == "-", compact.removeprefix("+")
    # A sign applies to the whole of "(1+2j)", and to only the real part of "1+2j".
    if negative and number[:1] not in ("", "-", "("):
        negative, number = False, "-" + number
    if number == "-" or number.startswith("-("):
        negative, number = not negative, number[1:]
    try:
        value = complex(number or "1")
    except ValueError:
        value = cmath.nan
    if not cmath.isfinite(value):
        hint = "; write it with a decimal point and no commas" if "," in written else ""
        raise source.error(
            f"the coefficient {quote(written)} is not a finite number{hint}", term.start("coefficient")
        )
    return -value if negative else value


def _label(source: Source, term: re.Match[str]) -> str:
    letters: dict[int, str] = {}
    for piece in re.finditer(r"\S+", term["word"]):
        offset, factor = term.start("word") + piece.start(), _FACTOR.fullmatch(piece[0])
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
    label = bytearray(b"I") * (max(letters, default=0) + 1)
    for wire, letter in letters.items():
        label[wire] = ord(letter)
    return label.decode()
