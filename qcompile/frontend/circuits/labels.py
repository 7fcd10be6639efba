"""Keep a converted circuit and its operators on the same wires, by their labels.

A label is a qubit as another library names it, such as a `cirq.GridQubit`. A circuit and an operator are
converted separately, so each numbers its own qubits, and the two numberings can differ.
"""

from collections.abc import Hashable, Mapping

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import show
from qcompile.frontend.observables.pauli_sum import PauliSum, sum_of
from qcompile.ir.masks import mask_of, wires_of


def placed_by_label(user: str, observable: PauliSum, wire_of: Mapping[Hashable, int]) -> PauliSum:
    """Return the observable with each labelled wire moved to the circuit's wire of the same label."""
    if not observable._labels or not wire_of:
        return observable
    moves: set[tuple[int, int]] = set()
    taken = set(wire_of.values())
    for wire, label in observable._labels:
        # A part that was not converted has the label None, and stays on its wire. A qubit that the circuit
        # lacks stays on its wire too, unless the circuit uses that wire for another qubit.
        if label is not None and label not in wire_of and wire in taken:
            raise InvalidValueError(
                f"{user}: it acts on {show(label)}, which is not among the circuit's qubits; list that "
                "qubit when you convert the circuit"
            )
        moves.add((wire, wire_of.get(label, wire)))
    places = dict(moves)
    if len(set(places.values())) < len(moves):  # one wire would go to two places, or two wires to one
        raise InvalidValueError(
            f"{user}: its parts number their wires in different ways, so it is not clear where they act; "
            "convert the circuit and each operator with the same list of qubits"
        )

    def move(mask: int) -> int:
        return mask_of(places[wire] for wire in wires_of(mask))

    weights = {
        (move(flips), move(signs), factors): number
        for (flips, signs, factors), number in observable._weights().items()
    }
    return sum_of(weights, mask_of(places.values()), observable._scope, observable._matrices)


def appended_labels(other: Mapping[Hashable, int], own: Mapping[Hashable, int]) -> dict[Hashable, int]:
    """Return the wire of each label after a circuit is appended with its wire k on wire k."""
    advice = "convert both with the same list of qubits, or give wires=[...]"
    label_of = {wire: label for label, wire in own.items()}
    for label, wire in other.items():
        if own.get(label, wire) != wire:
            raise InvalidValueError(
                f"append: {show(label)} is wire {wire} of the other circuit, but wire {own[label]} here; "
                f"{advice}"
            )
        # Labels of different types, as from two libraries, may well be two names for one qubit.
        if label not in own and wire in label_of and type(label_of[wire]) is type(label):
            raise InvalidValueError(
                f"append: wire {wire} is {show(label)} in the other circuit, but {show(label_of[wire])} "
                f"here; {advice}"
            )
    return {**own, **other}
