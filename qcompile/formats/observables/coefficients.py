"""Numbers as programs, people and spreadsheets spell them."""

import cmath
import re
from typing import NamedTuple, TypeAlias

from qcompile._support.errors import ParseError
from qcompile.formats.json_form.document import Field
from qcompile.formats.source import Source, quote

_NUMPY = re.compile(r"(?:np|numpy)\.(?:float|complex)[0-9]+\((.*)\)")
_CPP_PAIR = re.compile(r"\(([^,]*),([^,]*)\)")
_IMAGINARY_UNIT = re.compile(r"(?<=[0-9.]) ?\*? ?(?:im|[ij])(?=\)?$)")
_FORTRAN_EXPONENT = re.compile(r"(?<=[0-9.])d(?=[-+]?[0-9])")
_PLAIN_IN_PARENTHESES = re.compile(r"\(\s*[0-9.,]+\s*\)")
_DECIMAL_OR_THOUSANDS = re.compile(r"[-+]?\s*[1-9][0-9]{0,2},[0-9]{3}")
_IN_THOUSANDS = re.compile(r"[-+]?[0-9]{1,3}(?:[.,][0-9]{3})+[.,][0-9]+")
_MARKS = {".": "point", ",": "comma"}


class Cell(NamedTuple):
    """A piece of a line of text."""

    value: str
    source: Source
    offset: int

    def error(self, reason: str) -> ParseError:
        return self.source.error(reason, self.offset)


Place: TypeAlias = Cell | Field
"""A value in a text file or a JSON file, which can raise an error that points at itself."""


def is_number(text: str) -> bool:
    """Whether the text is meant as a number, even one that is ambiguous or not finite."""
    if _IN_THOUSANDS.fullmatch(text):
        return True
    return _parse_number(text.replace(",", ".")) is not None or _cpp_pair(text) is not None


def _parse_number(text: str) -> complex | None:
    if "_" in text or text.strip("+-() ").lower() == "j":  # Python reads these, but they are no numbers.
        return None
    try:
        return complex(text)
    except ValueError:
        pass
    # Blanks may stand beside signs and parentheses. Between digits they are a fault.
    text = "".join(
        piece.strip() for piece in re.split(r"([-+()])", text.lower().replace("\N{MINUS SIGN}", "-"))
    )
    if wrapped := _NUMPY.fullmatch(text):
        text = wrapped[1]
    try:
        return complex(_FORTRAN_EXPONENT.sub("e", _IMAGINARY_UNIT.sub("j", text.replace("+-", "-"))))
    except ValueError:
        return None


def _cpp_pair(text: str) -> complex | None:
    """A complex number as C++ prints it, such as `(0.5,0)`. Without a point, the comma could be decimal."""
    pair = _CPP_PAIR.fullmatch(text) if "." in text else None
    if pair is None:
        return None
    try:
        return complex(float(pair[1]), float(pair[2]))
    except ValueError:
        return None


def _is_negated_whole(number: str) -> bool:
    """A minus negates all of `(1+2j)`, `np.complex128(1+2j)` or an omitted 1, but only the 1 of `1+2j`."""
    return not number or number.startswith(("(", "n"))


class Coefficients:
    """The numbers of one file, which has decimal points or decimal commas, and not both."""

    def __init__(self) -> None:
        self._first_with: dict[str, Place] = {}
        """For the point and for the comma, the first number that has that mark."""
        self._comma_is_decimal = False

    def of_cell(self, place: Place) -> complex:
        """A number in a table."""
        if isinstance(place, Field) and not isinstance(place.value, str):
            return self._of_json(place)
        if not place.value.strip():
            raise place.error("the coefficient is missing")
        if _PLAIN_IN_PARENTHESES.fullmatch(place.value) and _cpp_pair(place.value) is None:
            raise place.error(
                f"{quote(place.value)} is ambiguous: in a spreadsheet, parentheses mean a negative number; "
                "write it without them"
            )
        return self._of_text(place.value.strip(), place)

    def of_parts(self, real: Place, imaginary: Place) -> complex:
        parts = []
        for place in (real, imaginary):
            parts.append(self.of_cell(place))
            if parts[-1].imag:
                raise place.error(f"a real or an imaginary part must be a real number, found {parts[-1]}")
        return complex(parts[0].real, parts[1].real)

    def of_term(self, sign: str, cell: Cell) -> complex:
        """What stands before a word in a sum, such as `0.5 *`, after the sign that joins the term."""
        number = cell.value.removesuffix("*").strip().removeprefix("+").strip()
        negative = sign == "-"
        if number.startswith("-") and _is_negated_whole(number[1:].lstrip()):
            negative = not negative
            number = number[1:].lstrip()
        elif negative and not number.startswith("-") and not _is_negated_whole(number):
            negative = False
            number = "-" + number
        if not number and "*" in cell.value:
            raise cell.error("the coefficient is missing")
        value = self._of_text(number, cell) if number else 1 + 0j
        return -value if negative else value

    def check_commas(self) -> None:
        """Call this after the last number, since any of them may show what the commas mean."""
        if "," in self._first_with and not self._comma_is_decimal:
            place = self._first_with[","]
            raise place.error(
                f"{quote(place.value)} is ambiguous: the comma may be a decimal one or group thousands; "
                "write decimal points, and no separators of thousands"
            )

    def _of_json(self, field: Field) -> complex:
        if isinstance(field.value, list):
            return self.of_parts(*field.items(exactly=2))
        if isinstance(field.value, dict):
            real, imaginary = ("re", "im") if "re" in field.value else ("real", "imag")
            record = field.record((real, imaginary))
            return self.of_parts(record[real], record[imaginary])
        return complex(field.number())

    def _of_text(self, text: str, place: Place) -> complex:
        value = _cpp_pair(text)
        marks = ["."]
        if value is None:
            marks = [mark for mark in _MARKS if mark in text]
            value = _parse_number(text.replace(",", "."))
        if value is None or not cmath.isfinite(value):
            hint = "; write no separators of thousands" if len(marks) == 2 else ""
            raise place.error(f"the coefficient {quote(place.value)} is not a finite number{hint}")
        for mark in marks:
            self._first_with.setdefault(mark, place)
        if len(self._first_with) == 2:
            (mark, first), (other, _) = self._first_with.items()
            raise place.error(
                f"{quote(place.value)} has a {_MARKS[other]}, and {quote(first.value)} on line "
                f"{first.error('').line} has a {_MARKS[mark]}; write one kind of decimal mark, "
                "and no separators of thousands"
            )
        if "," in marks and not _DECIMAL_OR_THOUSANDS.fullmatch(text):
            self._comma_is_decimal = True
        return value
