"""Read the terms that a user gives to `PauliSum` or to `PauliSum.from_labels`.

Both readers return the weights, the mask of the wires that are named, and the scope of the coefficients.
"""

from collections.abc import Iterable, Mapping

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import MAX_WIRES, check_wires, show
from qcompile.frontend.observables.weights import Weights, check_coefficient, without_zeros
from qcompile.frontend.symbolic import scopes
from qcompile.ir.masks import mask_of

_FLIP_BITS = str.maketrans("IXYZ", "0110")
_SIGN_BITS = str.maketrans("IXYZ", "0011")


def read_terms(terms: object) -> tuple[Weights, int, scopes.Scope]:
    user, example = "PauliSum", "((0, 'X'), (2, 'Z'))"
    if not isinstance(terms, Mapping):
        raise InvalidTypeError(f"{user}: expected a dict such as {{{example}: 0.5}}, got {show(terms)}")
    weights: Weights = {}
    named_wires, scope = 0, scopes.CONSTANT
    for word, coefficient in terms.items():
        if not isinstance(word, tuple) or not all(map(_is_wire_and_letter, word)):
            raise InvalidTypeError(
                f"{user}: a word is (wire, letter) pairs such as {example}, got {show(word)}; for labels "
                "such as 'XIZ', use PauliSum.from_labels"
            )
        wires = check_wires(user, (wire for wire, _ in word), MAX_WIRES)
        letters = dict(zip(wires, (letter for _, letter in word), strict=True))
        flips = mask_of(wire for wire in wires if letters[wire] in "XY")
        signs = mask_of(wire for wire in wires if letters[wire] in "YZ")
        number, factors, own_scope = check_coefficient(user, coefficient)
        weights[flips, signs, factors] = weights.get((flips, signs, factors), 0) + number
        named_wires |= mask_of(wires)
        scope = scopes.merge(scope, own_scope)
    return without_zeros(weights), named_wires, scope


def _is_wire_and_letter(pair: object) -> bool:
    return isinstance(pair, tuple) and len(pair) == 2 and pair[1] in ("I", "X", "Y", "Z")


def read_labels(terms: object, label_order: object) -> tuple[Weights, int, scopes.Scope]:
    user = "from_labels"
    if not isinstance(label_order, str) or label_order not in ("wire0_first", "wire0_last"):
        raise InvalidValueError(
            f"{user}: label_order must be 'wire0_first' or 'wire0_last', got {show(label_order)}"
        )
    if not isinstance(terms, Iterable):
        raise InvalidTypeError(f"{user}: expected (label, coefficient) pairs, got {show(terms)}")
    weights: Weights = {}
    width, scope = 0, scopes.CONSTANT
    for term in terms.items() if isinstance(terms, Mapping) else terms:
        if not isinstance(term, tuple | list) or len(term) != 2 or not isinstance(term[0], str):
            raise InvalidTypeError(f"{user}: a term must be (label, coefficient), got {show(term)}")
        label, coefficient = term
        if not 0 < len(label) <= MAX_WIRES or label.strip("IXYZ"):
            raise InvalidValueError(
                f"{user}: a label must be 1 to {MAX_WIRES} of the letters I, X, Y, Z, got {show(label)}"
            )
        if width and len(label) != width:
            raise InvalidValueError(
                f"{user}: label {show(label)} must have {width} letters, as the first has"
            )
        width = len(label)
        number, factors, own_scope = check_coefficient(user, coefficient)
        letters = label[::-1] if label_order == "wire0_first" else label  # wire 0 is a mask's last digit
        flips, signs = int(letters.translate(_FLIP_BITS), 2), int(letters.translate(_SIGN_BITS), 2)
        weights[flips, signs, factors] = weights.get((flips, signs, factors), 0) + number
        scope = scopes.merge(scope, own_scope)
    return weights, (1 << width) - 1, scope
