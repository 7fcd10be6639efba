"""Terms whose words are bare labels, such as `XIZ`."""

from typing import Literal, cast

from qcompile._support.errors import InvalidValueError
from qcompile.formats.limits import MAX_QUBITS
from qcompile.formats.observables.coefficients import Coefficients, Place
from qcompile.formats.source import Source, quote
from qcompile.frontend.observables.pauli_sum import PauliSum


class MissingLabelOrderError(InvalidValueError):
    """A file of bare labels is read without saying which end is wire 0."""

    def __str__(self) -> str:
        return self.asking_for('label_order="{}"')

    def asking_for(self, option: str) -> str:
        """The message, for an option whose spelling has `{}` in the place of the order."""
        name, label = self.args
        return (
            f"{name}: a label such as {quote(label)} does not say which end is wire 0; give "
            f"{option.format('wire0_first')} if it is the left one, or {option.format('wire0_last')} "
            "if it is the right one, as in Qiskit"
        )


def is_label(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and not value.strip().strip("IXYZixyz")


class Labels:
    """The labels and coefficients that have been read so far."""

    def __init__(self) -> None:
        self.coefficients = Coefficients()
        self._terms: list[tuple[str, complex]] = []

    @property
    def width(self) -> int | None:
        return len(self._terms[0][0]) if self._terms else None

    def add(self, place: Place, coefficient: complex) -> None:
        if not is_label(place.value):
            found = quote(place.value) if isinstance(place.value, str) else "no text"
            raise place.error(f"expected a label of the letters I, X, Y and Z, found {found}")
        label = place.value.strip()
        if label[0] == "i" and label[1:].isupper():
            raise place.error(
                f"{quote(label)} is ambiguous: its 'i' may be a phase or the identity; "
                "put a phase in the coefficient, and write the label in one case"
            )
        if len(label) > MAX_QUBITS:
            raise place.error(f"the label is past the limit of {MAX_QUBITS:,} qubits")
        if self.width not in (None, len(label)):
            first, _ = self._terms[0]
            raise place.error(
                f"the label {quote(label)} has {len(label)} letters, and the first, {quote(first)}, "
                f"has {len(first)}"
            )
        self._terms.append((label.upper(), coefficient))

    def observable(self, source: Source, label_order: str | None) -> PauliSum:
        self.coefficients.check_commas()
        if not self._terms:
            raise source.error("there are no terms", 0)
        if label_order is None:
            raise MissingLabelOrderError(source.name, self._terms[0][0])
        order = cast(Literal["wire0_first", "wire0_last"], label_order)
        return PauliSum.from_labels(self._terms, label_order=order)
