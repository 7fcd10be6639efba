"""Sums of products of numbered Paulis, as PennyLane, Cirq and Qiskit's `SparseObservable` print them."""

import cmath
import re
from typing import TypeAlias

from qcompile._support.errors import InvalidValueError, ParseError
from qcompile.formats.json_form.words import Words
from qcompile.formats.limits import MAX_EXPANDED_FACTORS, MAX_NESTING, MAX_QUBITS
from qcompile.formats.source import Source, quote
from qcompile.frontend.observables.pauli_sum import PauliSum, sum_of
from qcompile.ir.masks import mask_of

_Terms: TypeAlias = list[tuple[complex, dict[int, str]]]
"""Each coefficient, with the letter on each wire that has one other than I."""

_START = re.compile(r"\s*<SparseObservable with |[-+*@()\s0-9.ejI]*?(?:(?:Pauli)?[IXYZ]|Identity)\(")
_SPARSE_HEADER = re.compile(r"\s*<SparseObservable with \d+ terms? on (?P<width>\d{1,18}) qubits?:")
_TOKEN = re.compile(
    r"""\s*(?P<token>
          (?P<number> (?:[0-9]+\.?[0-9]*|\.[0-9]+) (?:[eE][-+]?[0-9]+)? j? )
        | (?P<pauli> (?:Pauli)?[IXYZ]|Identity ) (?: \( (?P<wires> (?:[^()]|\([^()]*\))*+ ) \) | \b )
        | \( (?P<word> (?:\ ?[XYZ]_[0-9]{1,18})*+ ) \)
        | \w+ | \S | \Z
    )""",
    re.VERBOSE,
)
_WIRE = re.compile(r"\s*(?:([0-9]{1,18})|q\(([0-9]{1,18})\))\s*")
_PRODUCTS = {
    "XY": (1j, "Z"),
    "YZ": (1j, "X"),
    "ZX": (1j, "Y"),
    "YX": (-1j, "Z"),
    "ZY": (-1j, "X"),
    "XZ": (-1j, "Y"),
}


def recognizes(text: str) -> bool:
    return _START.match(text) is not None


def read(source: Source) -> PauliSum:
    header = _SPARSE_HEADER.match(source.text)
    parser = _Parser(source, header.end() if header else 0)
    if header and int(header["width"]):
        parser.use_wire(int(header["width"]) - 1)
    terms = parser.sum(0)
    if header and not parser.accept(">"):
        raise parser.unexpected("'+' or '>'")
    if parser.token["token"]:
        raise parser.unexpected("'+', '-', '*' or '@'")
    words = Words()
    try:
        for coefficient, letters in terms:
            wires = tuple(sorted(letters))
            words.add(coefficient, "".join(letters[wire] for wire in wires), wires)
        if not all(map(cmath.isfinite, words.weights.values())):
            raise InvalidValueError("a coefficient is too large")
    except InvalidValueError as error:
        raise source.error(str(error), 0) from None
    return sum_of(words.weights, mask_of(range(parser.highest_wire + 1)))


class _Parser:
    def __init__(self, source: Source, start: int) -> None:
        self._source = source
        self._tokens = _TOKEN.finditer(source.text, start)
        self.token = next(self._tokens)
        self.highest_wire = 0
        self._expanded_factors = 0

    def accept(self, *texts: str) -> str:
        found: str = self.token["token"]
        if found not in texts:
            return ""
        self.token = next(self._tokens)
        return found

    def error(self, reason: str) -> ParseError:
        return self._source.error(reason, self.token.start("token"))

    def unexpected(self, wanted: str) -> ParseError:
        found = self.token["token"]
        return self.error(
            f"expected {wanted}, found {quote(found) if found else 'the end; is the file cut short?'}"
        )

    def use_wire(self, wire: int) -> int:
        if wire >= MAX_QUBITS:
            raise self.error(f"wire {wire} is past the limit of {MAX_QUBITS:,} qubits")
        self.highest_wire = max(self.highest_wire, wire)
        return wire

    def sum(self, depth: int) -> _Terms:
        if depth > MAX_NESTING:
            raise self.error(f"parentheses are nested deeper than the limit of {MAX_NESTING}")
        terms = self._product(depth)
        while self.token["token"] in ("+", "-"):
            terms += self._product(depth)
        return terms

    def _product(self, depth: int) -> _Terms:
        terms = self._signed_factor(depth)
        while self.accept("*", "@") or self.token["word"] is not None:
            right = self._signed_factor(depth)
            if len(terms) > 1 or len(right) > 1:
                sizes = [sum(1 + len(letters) for _, letters in side) for side in (terms, right)]
                self._expanded_factors += sizes[0] * len(right) + sizes[1] * len(terms)
                if self._expanded_factors > MAX_EXPANDED_FACTORS:
                    raise self.error(
                        f"the products expand past the limit of {MAX_EXPANDED_FACTORS:,} factors"
                    )
            terms = [_multiplied(a * b, first, second) for a, first in terms for b, second in right]
        return terms

    def _signed_factor(self, depth: int) -> _Terms:
        is_negative = False
        while sign := self.accept("+", "-"):
            is_negative ^= sign == "-"
        terms = self._factor(depth)
        return [(-coefficient, letters) for coefficient, letters in terms] if is_negative else terms

    def _factor(self, depth: int) -> _Terms:
        if self.accept("("):
            terms = self.sum(depth + 1)
            if not self.accept(")"):
                raise self.unexpected("')'")
            return terms
        token = self.token
        term: tuple[complex, dict[int, str]] = (1 + 0j, {})
        if token["number"]:
            term = (complex(token["number"]), {})
        elif token["pauli"]:
            term = (1 + 0j, self._letters())
        elif token["word"] is not None:
            for factor in token["word"].replace("_", "").split():
                term = _multiplied(*term, {self.use_wire(int(factor[1:])): factor[0]})
        else:
            raise self.unexpected("a number, or a Pauli such as 'X(0)'")
        self.token = next(self._tokens)
        return [term]

    def _letters(self) -> dict[int, str]:
        letter = self.token["pauli"].removeprefix("Pauli")[0]
        listed = (self.token["wires"] or "").removeprefix("wires=").strip("[] ")
        if letter == "I" and not listed:
            return {}
        found = [_WIRE.fullmatch(piece) for piece in listed.split(",")]
        wires = [self.use_wire(int(each[1] or each[2])) for each in found if each]
        if len(wires) < len(found) or (letter != "I" and len(wires) > 1):
            raise self.error(
                f"{quote(self.token['token'])} needs one wire that is a number; map other wires to numbers, "
                "or convert the operator with qx.from_pennylane or qx.from_cirq"
            )
        return {} if letter == "I" else {wires[0]: letter}


def _multiplied(
    coefficient: complex, left: dict[int, str], right: dict[int, str]
) -> tuple[complex, dict[int, str]]:
    letters = left | right
    for wire in left.keys() & right.keys():
        if left[wire] == right[wire]:
            del letters[wire]
        else:
            phase, letters[wire] = _PRODUCTS[left[wire] + right[wire]]
            coefficient *= phase
    return coefficient, letters
