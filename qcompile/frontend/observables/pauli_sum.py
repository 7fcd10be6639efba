"""Observables: sums of Pauli words, and of matrices where there are qudits.

A word is two masks, as in the IR: X on a wire that is only in `flips`, Z only in `signs`, and Y in both.
A coefficient is kept as a polynomial in parameter expressions, one complex number for each product of
them. The imaginary parts of a product such as `h @ h` then cancel as numbers do.
"""

from __future__ import annotations

import cmath
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import partial, reduce
from itertools import chain, islice, product
from numbers import Complex
from typing import Any, Literal, NoReturn, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from qcompile._support.errors import InvalidTypeError, InvalidValueError, MemoryLimitError
from qcompile._support.validation import (
    MAX_WIRES,
    check_integer,
    check_sequence,
    check_wires,
    show,
    unwrapped,
)
from qcompile.frontend.observables.matrix_terms import MatrixTerm
from qcompile.frontend.observables.weights import Coefficient, ordered_factors
from qcompile.frontend.observables.words import Word, letters_of
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic, scalar_of
from qcompile.frontend.symbolic.scopes import Scope
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.frontend.symbolic.text import expression_text
from qcompile.ir.expression import Expression, Packed, Scalar, add, pack, unpack
from qcompile.ir.interpreter import word_matrix
from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.operations import Constant, Dense

HERMITIAN_TOLERANCE = 1e-12
"""The imaginary part that counts as rounding, relative to the largest coefficient of a Pauli word."""
_LAST_DIGITS = 2e-14
"""The same relative to the constant term, which may be far larger than all the others."""
MAX_MATRIX_WIRES = 14

_Factors: TypeAlias = tuple[Expression, ...]
Weights: TypeAlias = dict[tuple[int, int, _Factors], complex]
Labels: TypeAlias = frozenset[tuple[int, Hashable]]

_LETTERS = {
    "X": Constant(word_matrix(1, 0, 1)),
    "Y": Constant(word_matrix(1, 1, 1)),
    "Z": Constant(word_matrix(0, 1, 1)),
}
POWERS_OF_I = (1, 1j, -1, -1j)
_FLIP_BITS, _SIGN_BITS = str.maketrans("IXYZ", "0110"), str.maketrans("IXYZ", "0011")


class PauliSum:
    """An immutable sum of weighted Pauli words, given in the form of `terms`. `PauliSum()` is zero.

    More often one is built from `I`, `X`, `Y`, `Z` and `Hermitian` with `@`, `+`, `-`, factors and constants.
    """

    __slots__ = ("_content", "_labels", "_own_matrices", "_scale", "_scope", "_size", "_wires")
    __array_ufunc__ = None  # a NumPy number on the left defers to the reflected operators

    def __init__(self, terms: Mapping[Word, Coefficient] | None = None) -> None:
        self._content: Weights | tuple[PauliSum, PauliSum] = {}
        """The terms, or two sums that are yet to be added: copying at each `+` would be quadratic."""
        self._own_matrices: tuple[MatrixTerm, ...] = ()
        self._size = 0
        self._scale = 0.0
        """The largest coefficient of a Pauli word that went into it. Rounding is relative to that."""
        self._wires = 0
        """Every wire that was named, even if it carries only the identity."""
        self._scope = scopes.CONSTANT
        self._labels: Labels = frozenset()
        """For a converted operator, (wire, the other library's qubit). None labels a wire given by number."""
        if terms is not None:
            self._content, self._wires, self._scope = _from_terms(terms)
            self._size, self._scale = len(self._content), _largest_word(self._content)

    @staticmethod
    def from_labels(
        terms: Iterable[tuple[str, Coefficient]] | Mapping[str, Coefficient],
        *,
        label_order: Literal["wire0_first", "wire0_last"],
    ) -> PauliSum:
        """The sum of (label, coefficient) pairs such as `("XIZ", 0.5)`. Qiskit's order is "wire0_last"."""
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
            if len(label) != (width := width or len(label)):
                raise InvalidValueError(
                    f"{user}: label {show(label)} must have {width} letters, as the first has"
                )
            number, factors, source = _coefficient(user, coefficient)
            digits = label[::-1] if label_order == "wire0_first" else label
            key = int(digits.translate(_FLIP_BITS), 2), int(digits.translate(_SIGN_BITS), 2), factors
            weights[key] = weights.get(key, 0) + number
            scope = scopes.merge(scope, source)
        return sum_of(weights, (1 << width) - 1, scope)

    @property
    def terms(self) -> dict[Word, float | complex | Symbolic]:
        """Each word's coefficient, in order of first appearance: `{((0, "X"), (2, "Z")): 0.5, (): 2.0}`."""
        _require_qubits("terms", self)
        result: dict[Word, float | complex | Symbolic] = {}
        for masks, (real, imaginary) in self._coefficients().items():
            word = letters_of(*masks)
            if isinstance(real, float) and isinstance(imaginary, float):
                result[word] = complex(real, imaginary) if imaginary else real
            elif imaginary == 0:
                result[word] = Symbolic(real, self._scope)
            else:
                raise InvalidValueError(
                    f"terms: the coefficient of {_word_text(*masks)} is both complex and symbolic, "
                    "and a parameter expression must be real"
                )
        return result

    def matrix(
        self, num_wires: int | None = None, *, dims: Iterable[int] | None = None
    ) -> NDArray[np.complex128]:
        """The dense matrix on `num_wires` qubits, by default up to the highest named, or on `dims`."""
        if dims is not None:
            if num_wires is not None:
                raise InvalidTypeError("matrix: give either num_wires or dims, not both")
            return self._matrix_on(
                [check_integer("matrix", "a dimension", x) for x in check_sequence("matrix", "dims", dims)]
            )
        if self._matrices:
            raise InvalidValueError(
                "matrix: the observable acts on qudits, so give every wire's dimension: dims=[...]"
            )
        least = self._wires.bit_length()
        count = least if num_wires is None else check_integer("matrix", "num_wires", num_wires)
        if count < least:
            raise InvalidValueError(f"matrix: num_wires must be at least {least}, got {show(count)}")
        if count > MAX_MATRIX_WIRES:
            raise MemoryLimitError(
                f"matrix: {show(count)} wires are over the limit of {MAX_MATRIX_WIRES} for a dense matrix"
            )
        columns = np.arange(1 << count)
        result = np.zeros((1 << count, 1 << count), np.complex128)
        for (flips, signs, factors), number in self._weights().items():
            if factors:
                raise InvalidValueError(
                    f"matrix: the coefficient of {_word_text(flips, signs)} depends on a parameter"
                )
            flipped, signed = (mask_of(count - 1 - x for x in wires_of(mask)) for mask in (flips, signs))
            number *= POWERS_OF_I[(flips & signs).bit_count() % 4]
            result[columns ^ flipped, columns] += np.where(
                np.bitwise_count(columns & signed) & 1, -number, number
            )
        return result

    def _matrix_on(self, dims: list[int]) -> NDArray[np.complex128]:
        if len(dims) < self._wires.bit_length() or min(dims, default=2) < 2:
            raise InvalidValueError(
                f"matrix: dims must list at least {self._wires.bit_length()} dimensions from 2 up, got "
                f"{show(dims)}"
            )
        if (size := math.prod(dims)) > 1 << MAX_MATRIX_WIRES:
            raise MemoryLimitError(
                f"matrix: {show(size)} rows are over the limit of {1 << MAX_MATRIX_WIRES:,}"
            )
        result = np.zeros((size, size), np.complex128)
        for term in self._as_matrices():
            if term.factors:
                raise InvalidValueError("matrix: a coefficient depends on a parameter")
            result += term.matrix("matrix", range(len(dims)), dims)
        return result

    def _as_matrices(self) -> list[MatrixTerm]:
        """Every term, with each Pauli letter as a matrix."""
        words = (
            MatrixTerm(
                number,
                factors,
                tuple(Dense((wire,), _LETTERS[letter]) for wire, letter in letters_of(flips, signs)),
            )
            for (flips, signs, factors), number in self._weights().items()
        )
        return [*words, *self._matrices]

    def _weights(self) -> Weights:
        content = self._content
        if isinstance(content, dict):
            return content
        total: Weights = {}
        matrices: list[MatrixTerm] = []
        stack = [self]
        while stack:
            content = (part := stack.pop())._content
            if isinstance(content, tuple):
                stack += content[::-1]
                continue
            matrices += part._own_matrices
            for key, number in content.items():
                total[key] = total.get(key, 0) + number
        self._own_matrices = tuple(matrices)  # first, since another thread trusts it once it sees a dict
        self._content = total = {key: number for key, number in total.items() if number}
        self._size = len(total) + len(matrices)
        return total

    @property
    def _matrices(self) -> tuple[MatrixTerm, ...]:
        self._weights()
        return self._own_matrices

    def _coefficients(self, rounding: float = 0.0) -> dict[tuple[int, int], tuple[Scalar, Scalar]]:
        """The real and imaginary part of each word's coefficient. Imaginary `rounding` is dropped."""
        result: dict[tuple[int, int], tuple[Scalar, Scalar]] = {}
        for (flips, signs, factors), number in self._weights().items():
            real: Scalar = number.real
            imaginary: Scalar = 0.0 if abs(number.imag) <= rounding else number.imag
            if factors:
                symbolic = reduce(partial(checked_apply, "multiply"), cast(tuple[Scalar, ...], factors))
                real, imaginary = (checked_apply("multiply", part, symbolic) for part in (real, imaginary))
            if earlier := result.get((flips, signs)):
                real, imaginary = add(earlier[0], real), add(earlier[1], imaginary)
            result[flips, signs] = real, imaginary
        return {masks: parts for masks, parts in result.items() if parts != (0, 0)}

    def __add__(self, other: PauliSum | Coefficient) -> PauliSum:
        other = as_observable("+", other)
        # With one side merged, pending sums form a chain, and `h + h` cannot double the work to come.
        (self if self._size < other._size else other)._weights()
        result = PauliSum()
        result._content, result._size = (self, other), self._size + other._size
        result._wires, result._scope = self._wires | other._wires, scopes.merge(self._scope, other._scope)
        result._labels, result._scale = _joined_labels(self, other), max(self._scale, other._scale)
        return result

    def __radd__(self, other: Coefficient) -> PauliSum:
        return as_observable("+", other) + self

    def __sub__(self, other: PauliSum | Coefficient) -> PauliSum:
        return self + -as_observable("-", other)

    def __rsub__(self, other: Coefficient) -> PauliSum:
        return as_observable("-", other) + -self

    def __neg__(self) -> PauliSum:
        return self * -1.0

    def __pos__(self) -> PauliSum:
        return self

    def __mul__(self, other: Coefficient) -> PauliSum:
        if isinstance(other, PauliSum):
            raise InvalidTypeError(
                "* scales an observable by a number; for the operator product, write a @ b"
            )
        return operator_product(self, _constant("*", other))

    __rmul__ = __mul__

    def __truediv__(self, other: Coefficient) -> PauliSum:
        divisor, factors, _ = _coefficient("/", other)
        if factors:
            return self * (1 / other)
        if not divisor:
            raise InvalidValueError("/: an observable is divided by zero")
        matrices = tuple(term._replace(number=term.number / divisor) for term in self._matrices)
        weights = {key: x / divisor for key, x in self._weights().items()}
        return sum_of(weights, self._wires, self._scope, matrices, self._labels, self._scale / abs(divisor))

    def __matmul__(self, other: PauliSum) -> PauliSum:
        if not isinstance(other, PauliSum):
            raise InvalidTypeError(
                f"@ joins two observables, got {show(other)}; to scale one, write factor * a"
            )
        return operator_product(self, other)

    __rmatmul__ = __matmul__  # reached only with something else on the left, to give the same error

    def __pow__(self, _: object) -> NoReturn:
        raise InvalidTypeError("** does not take an observable; for its square, write a @ a")

    def __eq__(self, other: object) -> bool:
        """Whether the terms are the same, with exactly equal coefficients. Matrices are not summed."""
        if not isinstance(other, PauliSum):
            return NotImplemented
        return self._weights() == other._weights() and Counter(self._matrices) == Counter(other._matrices)

    def __hash__(self) -> int:
        return hash(frozenset(self._weights()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (
            pack((self._weights(), self._wires, self._scope, self._matrices, self._labels, self._scale)),
        )

    def __repr__(self) -> str:
        weights, shapes = self._weights(), scopes.shapes_of(self._scope)
        words = (
            (number, factors, (flips | signs) and _word_text(flips, signs))
            for (flips, signs, factors), number in weights.items()
        )
        matrices = (
            (
                number,
                factors,
                " @ ".join(f"Hermitian(..., {', '.join(map(str, each.wires))})" for each in dense),
            )
            for number, factors, dense in self._matrices
        )
        parts, count = [], len(weights) + len(self._matrices)
        for number, factors, text in islice(chain(words, matrices), 12):
            pieces = [f"{number:.12g}".join("()") if number.imag else f"{number.real:.12g}"]
            pieces += [expression_text(factor, shapes, enclosed=True) for factor in factors]
            pieces += [str(text)] if text else []
            parts.append(re.sub(r"^(-?)1 \* ", r"\1", " * ".join(pieces)))
        if count > len(parts):
            parts.append(f"... ({count - len(parts)} more terms)")
        return " + ".join(parts).replace(" + -", " - ") or "0"


def as_observable(user: str, value: object) -> PauliSum:
    """An observable itself, or a number or symbolic scalar as that multiple of the identity."""
    if isinstance(value, PauliSum):
        return value
    if not isinstance(unwrapped(value), Complex | Symbolic):
        hint = "; for a matrix, write qx.Hermitian(matrix, *wires)" * (getattr(value, "ndim", 0) == 2)
        raise InvalidTypeError(
            f"{user}: expected an observable such as Z(0), or a number, got {show(value)}{hint}"
        )
    return _constant(user, value)


def without_constant(observable: PauliSum) -> PauliSum:
    weights = {key: number for key, number in observable._weights().items() if key[0] | key[1]}
    return sum_of(
        weights, observable._wires, observable._scope, observable._matrices, scale=observable._scale
    )


def _require_qubits(user: str, observable: PauliSum) -> None:
    if observable._matrices:
        wires = list(observable._matrices[0].wires)
        raise InvalidValueError(
            f"{user}: needs Pauli words, but the observable has a qudit's matrix on wires {wires}"
        )


def hermitian_terms(
    user: str, observable: PauliSum, *, beside_matrices: bool = False
) -> dict[tuple[int, int], Scalar]:
    """The real coefficient of each (flips, signs). An observable that is not Hermitian is refused."""
    if not beside_matrices:
        _require_qubits(user, observable)
    rounding = HERMITIAN_TOLERANCE * observable._scale
    for (flips, signs, _), number in observable._weights().items():
        if not cmath.isfinite(number):
            raise InvalidValueError(
                f"{user}: the coefficient of {_word_text(flips, signs)} must be finite, got {number}"
            )
        rounding = max(rounding, _LAST_DIGITS * abs(number.real))
    result = {}
    for masks, (real, imaginary) in observable._coefficients(rounding).items():
        if imaginary != 0:
            text = expression_text(imaginary, scopes.shapes_of(observable._scope))
            raise InvalidValueError(
                f"{user}: the operator is not Hermitian: the coefficient of {_word_text(*masks)} "
                f"has the imaginary part {text}, and must be real"
            )
        result[masks] = real
    return result


def _word_text(flips: int, signs: int) -> str:
    return " @ ".join(f"{letter}({wire})" for wire, letter in letters_of(flips, signs)) or "the identity"


def sum_of(
    weights: Weights,
    wires: int,
    scope: Scope = scopes.CONSTANT,
    matrices: tuple[MatrixTerm, ...] = (),
    labels: Labels = frozenset(),
    scale: float = 0.0,
) -> PauliSum:
    result = PauliSum()
    result._scale = max(scale, _largest_word(weights))
    result._own_matrices, result._labels = matrices, labels
    result._content = weights if all(weights.values()) else {key: x for key, x in weights.items() if x}
    result._size, result._wires, result._scope = len(weights) + len(matrices), wires, scope
    return result


def _largest_word(weights: Weights) -> float:
    return max((abs(number) for (flips, signs, _), number in weights.items() if flips | signs), default=0.0)


def _joined_labels(left: PauliSum, right: PauliSum) -> Labels:
    if not left._labels and not right._labels:
        return frozenset()
    first, second = (
        side._labels or frozenset((wire, None) for wire in wires_of(side._wires)) for side in (left, right)
    )
    return first | second


def _restore(packed: Packed) -> PauliSum:
    weights, wires, scope, matrices, labels, scale = unpack(packed)
    weights = {(x, z, ordered_factors(rest)): number for (x, z, rest), number in weights.items()}
    return sum_of(
        weights,
        wires,
        scope,
        tuple(term._replace(factors=ordered_factors(term.factors)) for term in matrices),
        labels,
        scale,
    )


def _coefficient(user: str, value: object) -> tuple[complex, _Factors, Scope]:
    if isinstance(value, Symbolic):
        scalar, scope = scalar_of(user, "a coefficient", value)
        return (1 + 0j, (scalar,), scope) if isinstance(scalar, Expression) else (complex(scalar), (), scope)
    number = unwrapped(value)
    if not isinstance(number, float | Complex):
        raise InvalidTypeError(
            f"{user}: a coefficient must be one number or parameter expression, got {show(value)}"
        )
    try:
        if cmath.isfinite(number):
            return complex(number), (), scopes.CONSTANT
    except OverflowError:
        pass
    raise InvalidValueError(f"{user}: a coefficient must be finite, got {show(value)}")


def _from_terms(terms: object) -> tuple[Weights, int, Scope]:
    """The weights, the mask of the wires that are named, and the scope of the coefficients."""
    user, example = "PauliSum", "((0, 'X'), (2, 'Z'))"
    if not isinstance(terms, Mapping):
        raise InvalidTypeError(f"{user}: expected a dict such as {{{example}: 0.5}}, got {show(terms)}")
    weights: Weights = {}
    named, scope = 0, scopes.CONSTANT
    for word, coefficient in terms.items():
        if not isinstance(word, tuple) or not all(
            isinstance(pair, tuple) and len(pair) == 2 and pair[1] in tuple("IXYZ") for pair in word
        ):
            raise InvalidTypeError(
                f"{user}: a word is (wire, letter) pairs such as {example}, got {show(word)}; for labels "
                "such as 'XIZ', use PauliSum.from_labels"
            )
        wires = check_wires(user, (wire for wire, _ in word), MAX_WIRES)
        letters = dict(zip(wires, (letter for _, letter in word), strict=True))
        flips, signs = (mask_of(wire for wire in wires if letters[wire] in each) for each in ("XY", "YZ"))
        number, factors, source = _coefficient(user, coefficient)
        weights[flips, signs, factors] = weights.get((flips, signs, factors), 0) + number
        named, scope = named | mask_of(wires), scopes.merge(scope, source)
    return {key: number for key, number in weights.items() if number}, named, scope


def _constant(user: str, value: object) -> PauliSum:
    number, factors, scope = _coefficient(user, value)
    return sum_of({(0, 0, factors): number}, 0, scope)


def operator_product(left: PauliSum, right: PauliSum, anticommuting: bool = False) -> PauliSum:
    """The operator product, or only its part from pairs of words that anticommute."""
    total: Weights = {}
    others = right._weights().items()
    for (flips, signs, factors), number in left._weights().items():
        for (other_flips, other_signs, other_factors), other_number in others:
            # A word is i^(its Ys) X^flips Z^signs, and each Z that moves past an X gives a sign.
            crossings = (signs & other_flips).bit_count()
            if anticommuting and (crossings + (flips & other_signs).bit_count()) % 2 == 0:
                continue
            x, z = flips ^ other_flips, signs ^ other_signs
            turns = (
                (flips & signs).bit_count() + (other_flips & other_signs).bit_count() - (x & z).bit_count()
            )
            both = (
                ordered_factors(factors + other_factors)
                if factors and other_factors
                else factors or other_factors
            )
            value = number * other_number * POWERS_OF_I[(turns + 2 * crossings) % 4]
            total[x, z, both] = total.get((x, z, both), 0) + value
    matrices: tuple[MatrixTerm, ...] = ()
    if left._matrices or right._matrices:
        words, rights = left._as_matrices()[: len(left._weights())], right._as_matrices()
        matrices = tuple(
            MatrixTerm(a.number * b.number, ordered_factors(a.factors + b.factors), a.matrices + b.matrices)
            for a, b in chain(product(words, right._matrices), product(left._matrices, rights))
        )
    scope = scopes.merge(left._scope, right._scope)
    scale = max(
        first._scale * max(map(abs, second._weights().values()), default=0.0)
        for first, second in ((left, right), (right, left))
    )
    return sum_of(total, left._wires | right._wires, scope, matrices, _joined_labels(left, right), scale)
