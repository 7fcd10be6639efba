"""Which column of a table holds what. Only an index and remarks are left out, and only by their names."""

import re
from collections.abc import Sequence

from qcompile.formats.observables.coefficients import Place
from qcompile.formats.observables.labels import Labels, is_label
from qcompile.formats.observables.remarks import could_change_operator, holds_number
from qcompile.formats.source import quote

# Each is matched against a name's words, in lower case and joined by blanks. The first match gives the role.
_ROLES = {
    "imaginary": re.compile(r"\b(?:im|imag|imaginary)\b"),
    "real": re.compile(r"\b(?:re|real)\b"),
    "index": re.compile(r"^(?:(?:term|row) )?(?:|index|idx|id|no|nr|number|row|unnamed)$"),
    "coefficient": re.compile(r"\b(?:coeff?s?|coefficients?|weights?|values?)\b|^c$"),
    "label": re.compile(r"\b(?:labels?|paulis?|terms?|words?|strings?|operators?|ops?)\b"),
}
_REMARK = re.compile(
    r"(?:(?:term|row) )?(?:note|comment|remark|description|name|kind|type|category|group|source|reference)s?"
)
# If such a column varies, the table holds several operators, or coefficients that cannot be added.
_ABOUT_THE_OPERATOR = re.compile(r"units?|molecule|model|system|basis(?: set)?|mapping|encoding")
# These get an error of their own, even where they could pass for the coefficient.
_PART_OF_TERM = re.compile(
    r"\b(?:(?:qubit|wire|site|target|edge|bond|node|position|sign|phase)s?|indices|qargs|support|on)\b"
)
_FUNCTION_OF_COEFFICIENT = re.compile(
    r"^\s*-|\|.+\||[*^]|(?<![a-z])(?:abs|absolute|magnitude|modulus|squared?|log|minus|negated)(?![a-z])",
    re.IGNORECASE,
)


def _words(name: str) -> str:
    return " ".join(word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def role_of(name: str) -> str | None:
    words = _words(name)
    if name and not words and name.strip() != "#":
        return None
    return next((role for role, pattern in _ROLES.items() if pattern.search(words)), None)


class Columns:
    """The layout of a table, from its first row and from the names of its columns, if it has them."""

    def __init__(self, names: Sequence[str] | None, first: Sequence[Place]) -> None:
        self._names = names
        roles = [role_of(name) for name in names or ()][: len(first)]
        found = [column for column, place in enumerate(first) if is_label(place.value)]
        named = [column for column, role in enumerate(roles) if role == "label"]
        candidates = [column for column in found if column in named] or found or named
        if len(candidates) != 1:
            raise first[0].error("expected one label of the letters I, X, Y and Z, and its coefficient")
        (self._label,) = candidates
        others = [column for column in range(len(first)) if column != self._label]
        numeric = [column for column in others if holds_number(first[column])]
        if self._label < len(roles) and roles[self._label] in ("coefficient", "real", "imaginary"):
            # The names do not stand above their own columns, so they are not used.
            self._names = names = None
            roles = []
        for column, name in enumerate((names or ())[: len(first)]):
            if column != self._label and not role_of(name) and _PART_OF_TERM.search(_words(name)):
                raise first[column].error(
                    f"the column {quote(name)} is not supported; write labels with a letter for every wire, "
                    "and coefficients with their signs"
                )
        # Only the first column is an index when it has no name, as pandas writes it.
        self._indices = {
            column
            for column, name in enumerate(names or ())
            if role_of(name) == "index" and (name or column == 0)
        }
        self._parts = self._coefficient_columns(first, roles, numeric or others)
        for column in self._parts:
            if names and column < len(names) and _FUNCTION_OF_COEFFICIENT.search(names[column]):
                raise first[column].error(
                    f"the column {quote(names[column])} is not the coefficient itself, with its sign"
                )
        self._beside_label: dict[tuple[str, int], object] = {}
        """For a label and a column that is left out, the first cell there that has a digit."""
        self._first_cells: dict[int, str] = {}
        """The first cell of each column that describes the whole operator."""

    def _coefficient_columns(
        self, first: Sequence[Place], roles: list[str | None], numeric: list[int]
    ) -> list[int]:
        """The column of the coefficient, or the two columns of its real and imaginary parts."""
        others = [(column, role) for column, role in enumerate(roles) if column != self._label]
        real = [column for column, role in others if role in ("coefficient", "real")]
        imaginary = [column for column, role in others if role == "imaginary"]
        if len(real) == 1 and len(imaginary) <= 1:
            return real + imaginary
        # A column with a name such as "number" may be the coefficient, unless it counts the rows.
        candidates = [column for column in numeric if column not in self._indices]
        if not candidates:
            candidates = [column for column in numeric if not str(first[column].value).isdigit()]
        if not candidates:
            raise first[self._label].error("the coefficient is missing")
        if len(candidates) > 1 or imaginary:
            raise first[candidates[-1]].error(
                "it is ambiguous which column is the coefficient: name the columns label and coefficient, or "
                "label, real and imag. Between commas, a number with a decimal comma needs quotes"
            )
        return candidates

    @property
    def width(self) -> int:
        """The number of columns that every row must have."""
        return max(self._label, *self._parts) + 1

    def add(self, row: Sequence[Place], labels: Labels) -> None:
        for column, place in enumerate(row):
            if column != self._label and column not in self._parts and place.value not in ("", None):
                self._check_unused(column, place, str(row[self._label].value).upper())
        parts = [row[column] for column in self._parts]
        if len(parts) == 1:
            coefficient = labels.coefficients.of_cell(*parts)
        else:
            coefficient = labels.coefficients.of_parts(*parts)
        labels.add(row[self._label], coefficient)

    def _check_unused(self, column: int, place: Place, label: str) -> None:
        """Refuse a cell that is neither the label nor the coefficient, unless it cannot change the term."""
        if self._names is None or column >= len(self._names):
            raise place.error(
                "the row has more than a label and a coefficient; name each column in a header. "
                "Between commas, a number with a decimal comma needs quotes"
            )
        name, text = self._names[column], str(place.value)
        is_index = column in self._indices
        if is_index and text.isdigit() and _words(name) in ("", "unnamed", "row"):
            return  # This is the number of the row, as pandas and spreadsheets add it.
        if _ABOUT_THE_OPERATOR.fullmatch(_words(name)) and not could_change_operator(text):
            first = self._first_cells.setdefault(column, text)
            if first != text:
                raise place.error(
                    f"the column {quote(name)} has both {quote(first)} and {quote(text)}; a file must hold "
                    "one operator, in one unit"
                )
            return
        if is_index and text.isdigit():
            is_harmless = len(label) > 1  # Beside a label of one letter, the number may be the wire.
        else:
            is_harmless = (is_index or bool(_REMARK.fullmatch(_words(name)))) and not holds_number(place)
        # Numbers that tell equal labels apart are likely to be their wires, as in "bond 0" and "bond 1".
        if is_harmless and any(map(str.isdigit, text)):
            is_harmless = self._beside_label.setdefault((label, column), text) == text
        if not is_harmless:
            raise place.error(
                f"it is ambiguous whether the column {quote(name)} is part of the term; if it is, write "
                "labels with a letter for every wire, and whole coefficients. Otherwise remove it, or name "
                "it note for words, row for the numbers of rows, or imag"
            )
