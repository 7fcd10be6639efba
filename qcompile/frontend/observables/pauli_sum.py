"""`PauliSum`, the class of every observable: a sum of Pauli words, and of matrices where there are qudits."""

from __future__ import annotations

import cmath
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from itertools import chain, product
from numbers import Complex
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show, unwrapped
from qcompile.frontend.observables import matrix_free
from qcompile.frontend.observables.dense import matrix_on_dims, matrix_on_qubits
from qcompile.frontend.observables.matrix_terms import MatrixTerm, words_as_matrices
from qcompile.frontend.observables.parsing import read_labels, read_terms
from qcompile.frontend.observables.text import sum_text
from qcompile.frontend.observables.weights import (
    Coefficient,
    Weights,
    check_coefficient,
    largest_word,
    multiply_weights,
    ordered_factors,
    without_zeros,
    word_coefficients,
)
from qcompile.frontend.observables.words import Masks, Word, letters_of, word_text
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.frontend.symbolic.text import expression_text
from qcompile.ir.expression import Packed, Scalar, pack, unpack
from qcompile.ir.masks import wires_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HERMITIAN_TOLERANCE = 1e-12
"""The imaginary part that counts as rounding, relative to the largest coefficient of a Pauli word."""
_CONSTANT_TOLERANCE = 2e-14
"""The imaginary part that counts as rounding, relative to the constant term, which may be far larger."""

Labels: TypeAlias = frozenset[tuple[int, Hashable]]


class PauliSum:
    """An immutable sum of weighted Pauli words, given in the form of `terms`. `PauliSum()` is zero.

    More often one is built from `I`, `X`, `Y`, `Z` and `Hermitian` with `@`, `+`, `-`, factors and constants.
    """

    __slots__ = ("_content", "_labels", "_own_matrices", "_scale", "_scope", "_size", "_wires")
    __array_ufunc__ = None  # this makes a NumPy number on the left defer to the reflected operators

    def __init__(self, terms: Mapping[Word, Coefficient] | None = None) -> None:
        self._content: Weights | tuple[PauliSum, PauliSum] = {}
        """The Pauli terms, or two sums that are yet to be added, since copying at each `+` is quadratic."""
        self._own_matrices: tuple[MatrixTerm, ...] = ()
        """The terms on qudits. Read them through `_matrices`, which first does any pending addition."""
        self._size = 0
        """An upper bound on the number of terms."""
        self._scale = 0.0
        """The largest coefficient of a Pauli word that went into the sum. Rounding is judged against it."""
        self._wires = 0
        """The mask of every wire that was named, even if the wire carries only the identity."""
        self._scope = scopes.CONSTANT
        self._labels: Labels = frozenset()
        """For a converted operator, (wire, the other library's qubit). None labels a wire given by number."""
        if terms is not None:
            self._content, self._wires, self._scope = read_terms(terms)
            self._size, self._scale = len(self._content), largest_word(self._content)

    @staticmethod
    def from_labels(
        terms: Iterable[tuple[str, Coefficient]] | Mapping[str, Coefficient],
        *,
        label_order: Literal["wire0_first", "wire0_last"],
    ) -> PauliSum:
        """The sum of (label, coefficient) pairs such as `("XIZ", 0.5)`. Qiskit's order is "wire0_last"."""
        return sum_of(*read_labels(terms, label_order))

    @property
    def terms(self) -> dict[Word, float | complex | Symbolic]:
        """Each word's coefficient, in order of first appearance: `{((0, "X"), (2, "Z")): 0.5, (): 2.0}`."""
        _check_no_matrices("terms", self)
        result: dict[Word, float | complex | Symbolic] = {}
        for masks, (real, imaginary) in word_coefficients(self._weights()).items():
            word = letters_of(*masks)
            if isinstance(real, float) and isinstance(imaginary, float):
                result[word] = complex(real, imaginary) if imaginary else real
            elif imaginary == 0:
                result[word] = Symbolic(real, self._scope)
            else:
                raise InvalidValueError(
                    f"terms: the coefficient of {word_text(*masks)} is both complex and symbolic, "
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
            return matrix_on_dims(self._as_matrices(), self._wires.bit_length(), dims)
        if self._matrices:
            raise InvalidValueError(
                "matrix: the observable acts on qudits, so give every wire's dimension: dims=[...]"
            )
        return matrix_on_qubits(self._weights(), self._wires.bit_length(), num_wires)

    def apply(self, state: ArrayLike, *, dims: Iterable[int] | None = None) -> NDArray[np.complex128]:
        """H|ψ⟩ for a vector, or for each row of a batch, on qubits or on `dims`. It builds no matrix."""
        return matrix_free.applied(self._terms_for("apply"), state, dims)

    def diagonal(self, num_wires: int | None = None, *, dims: Iterable[int] | None = None) -> NDArray[Any]:
        """The diagonal of `matrix`, as a vector. It is real for a Hermitian operator."""
        return matrix_free.diagonal(self._terms_for("diagonal"), num_wires, dims)

    def sparse(self, num_wires: int | None = None, *, dims: Iterable[int] | None = None) -> csr_array:
        """`matrix` as one of SciPy's sparse arrays, in the CSR format."""
        return matrix_free.sparse(self._terms_for("sparse"), num_wires, dims)

    def _terms_for(self, user: str) -> matrix_free.Terms:
        return matrix_free.Terms(user, self._weights(), self._matrices, self._wires.bit_length())

    def _weights(self) -> Weights:
        """Return the Pauli terms, after doing any additions that are pending."""
        content = self._content
        if isinstance(content, dict):
            return content
        total: Weights = {}
        matrices: list[MatrixTerm] = []
        stack = [self]
        while stack:
            part = stack.pop()
            content = part._content
            if isinstance(content, tuple):
                stack += reversed(content)
                continue
            matrices += part._own_matrices
            for key, number in content.items():
                total[key] = total.get(key, 0) + number
        total = without_zeros(total)
        # The order matters: another thread trusts `_own_matrices` as soon as `_content` is a dict.
        self._own_matrices = tuple(matrices)
        self._content = total
        self._size = len(total) + len(matrices)
        return total

    @property
    def _matrices(self) -> tuple[MatrixTerm, ...]:
        self._weights()
        return self._own_matrices

    def _as_matrices(self) -> list[MatrixTerm]:
        """Return every term as a product of matrices, the Pauli words included."""
        return [*words_as_matrices(self._weights()), *self._matrices]

    def _without_constant(self) -> PauliSum:
        terms = self._weights().items()
        weights = {
            (flips, signs, factors): number for (flips, signs, factors), number in terms if flips | signs
        }
        return sum_of(weights, self._wires, self._scope, self._matrices, scale=self._scale)

    def __add__(self, other: PauliSum | Coefficient) -> PauliSum:
        other = as_observable("+", other)
        # Finish the smaller side's additions now. Pending additions then form a chain and not a tree, so
        # repeating `h = h + h` does not double the pending work each time.
        smaller = self if self._size < other._size else other
        smaller._weights()
        result = PauliSum()
        result._content = (self, other)
        result._size = self._size + other._size
        result._scale = max(self._scale, other._scale)
        result._wires = self._wires | other._wires
        result._scope = scopes.merge(self._scope, other._scope)
        result._labels = _joined_labels(self, other)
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
        if isinstance(other, Symbolic) and other._imag is not None:
            return self * (1 / other)
        divisor, factors, _ = check_coefficient("/", other)
        if factors:
            return self * (1 / other)
        if not divisor:
            raise InvalidValueError("/: an observable is divided by zero")
        matrices = tuple(term._replace(number=term.number / divisor) for term in self._matrices)
        weights = {key: number / divisor for key, number in self._weights().items()}
        return sum_of(weights, self._wires, self._scope, matrices, self._labels, self._scale / abs(divisor))

    def __matmul__(self, other: PauliSum) -> PauliSum:
        if not isinstance(other, PauliSum):
            raise InvalidTypeError(
                f"@ joins two observables, got {show(other)}; to scale one, write factor * a"
            )
        return operator_product(self, other)

    __rmatmul__ = __matmul__  # Python calls this only with something else on the left, which is an error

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
        parts = self._weights(), self._wires, self._scope, self._matrices, self._labels, self._scale
        return _unpickle, (pack(parts),)

    def __repr__(self) -> str:
        return sum_text(self._weights(), self._matrices, scopes.declarations_of(self._scope))


def sum_of(
    weights: Weights,
    wires: int,
    scope: scopes.Scope = scopes.CONSTANT,
    matrices: tuple[MatrixTerm, ...] = (),
    labels: Labels = frozenset(),
    scale: float = 0.0,
) -> PauliSum:
    """Make a `PauliSum` from parts that need no checks. `PauliSum.__init__` describes the parts."""
    result = PauliSum()
    result._content = without_zeros(weights)
    result._own_matrices = matrices
    result._size = len(weights) + len(matrices)
    result._scale = max(scale, largest_word(weights))
    result._wires, result._scope, result._labels = wires, scope, labels
    return result


def as_observable(user: str, value: object) -> PauliSum:
    """Return an observable as it is, and a number or a symbolic scalar as that multiple of the identity."""
    if isinstance(value, PauliSum):
        return value
    if not isinstance(unwrapped(value), Complex | Symbolic):
        hint = "; for a matrix, write qx.Hermitian(matrix, *wires)" if getattr(value, "ndim", 0) == 2 else ""
        raise InvalidTypeError(
            f"{user}: expected an observable such as Z(0), or a number, got {show(value)}{hint}"
        )
    return _constant(user, value)


def without_constant(observable: PauliSum) -> PauliSum:
    """Return the observable less its multiple of the identity. A subclass keeps its own form."""
    return observable._without_constant()


def operator_product(left: PauliSum, right: PauliSum, *, only_anticommuting: bool = False) -> PauliSum:
    """Return `left @ right`, or only the part of it that comes from words that anticommute."""
    left_weights, right_weights = left._weights(), right._weights()
    weights = multiply_weights(left_weights, right_weights, only_anticommuting=only_anticommuting)
    matrices: tuple[MatrixTerm, ...] = ()
    if left._matrices or right._matrices:
        words_by_matrices = product(words_as_matrices(left_weights), right._matrices)
        matrices_by_all = product(left._matrices, right._as_matrices())
        matrices = tuple(first.times(second) for first, second in chain(words_by_matrices, matrices_by_all))
    scope = scopes.merge(left._scope, right._scope)
    scale = max(
        left._scale * max(map(abs, right_weights.values()), default=0.0),
        right._scale * max(map(abs, left_weights.values()), default=0.0),
    )
    return sum_of(weights, left._wires | right._wires, scope, matrices, _joined_labels(left, right), scale)


def hermitian_terms(user: str, observable: PauliSum, *, beside_matrices: bool = False) -> dict[Masks, Scalar]:
    """Return the real coefficient of each Pauli word, and refuse a coefficient that is not real.

    Terms on qudits are refused too, unless `beside_matrices` says that the caller deals with them.
    """
    if not beside_matrices:
        _check_no_matrices(user, observable)
    rounding = HERMITIAN_TOLERANCE * observable._scale
    for (flips, signs, _), number in observable._weights().items():
        if not cmath.isfinite(number):
            raise InvalidValueError(
                f"{user}: the coefficient of {word_text(flips, signs)} must be finite, got {number}"
            )
        rounding = max(rounding, _CONSTANT_TOLERANCE * abs(number.real))
    result = {}
    for masks, (real, imaginary) in word_coefficients(observable._weights(), rounding).items():
        if imaginary != 0:
            text = expression_text(imaginary, scopes.declarations_of(observable._scope))
            raise InvalidValueError(
                f"{user}: the operator is not Hermitian: the coefficient of {word_text(*masks)} "
                f"has the imaginary part {text}, and must be real"
            )
        result[masks] = real
    return result


def _check_no_matrices(user: str, observable: PauliSum) -> None:
    if observable._matrices:
        wires = list(observable._matrices[0].wires)
        raise InvalidValueError(
            f"{user}: needs Pauli words, but the observable has a qudit's matrix on wires {wires}"
        )


def _constant(user: str, value: object) -> PauliSum:
    if isinstance(value, Symbolic) and value._imag is not None:
        return _constant(user, value.real) + _constant(user, value.imag) * 1j
    number, factors, scope = check_coefficient(user, value)
    return sum_of({(0, 0, factors): number}, 0, scope)


def _joined_labels(left: PauliSum, right: PauliSum) -> Labels:
    """When only one side was converted, the wires of the other side get the label None."""
    if not left._labels and not right._labels:
        return frozenset()
    first, second = (
        side._labels or frozenset((wire, None) for wire in wires_of(side._wires)) for side in (left, right)
    )
    return first | second


def _unpickle(packed: Packed) -> PauliSum:
    """The factors are sorted again, since their order differs between processes."""
    weights, wires, scope, matrices, labels, scale = unpack(packed)
    weights = {
        (flips, signs, ordered_factors(factors)): number
        for (flips, signs, factors), number in weights.items()
    }
    matrices = tuple(term._replace(factors=ordered_factors(term.factors)) for term in matrices)
    return sum_of(weights, wires, scope, matrices, labels, scale)
