"""An observable's action on states, its diagonal and its sparse matrix, none of which needs its dense matrix.

On qubits, the words that flip the same wires make one *band*: the entries [row, row XOR flips] of the matrix.
The cost is then a few passes over a state for each band, however many words it has. With a qudit among the
wires, each term is a product of small matrices, and is taken by itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qcompile._support.arrays import Array, finite_array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.memory import require
from qcompile._support.states import check_state_shape
from qcompile._support.validation import MAX_WIRES, check_count, show
from qcompile.frontend.observables.dense import check_dims
from qcompile.frontend.observables.matrix_terms import MatrixTerm, words_as_matrices
from qcompile.frontend.observables.weights import Weights
from qcompile.frontend.observables.words import POWERS_OF_I, word_text
from qcompile.ir.masks import mask_of, wires_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_WORDS_AT_ONCE = 256
_BLOCK_AMPLITUDES = 1 << 13
"""A band is applied to this many amplitudes at a time, so that the products stay in the cache."""
_ROUNDING = 1e-12
_SPARSE_ENTRY_BYTES = 24
"""A complex number and its column."""
_FEWER_WIRES = "use fewer wires"


class Terms(NamedTuple):
    """The terms of an observable. `user` names the caller in errors."""

    user: str
    weights: Weights
    matrices: tuple[MatrixTerm, ...]
    needed_wires: int
    """One more than the highest wire."""


def applied(terms: Terms, state: object, dims: object) -> Array:
    states = finite_array("apply: the state", state, allow_complex=True)
    qubits = None
    if dims is None:
        length = states.shape[-1] if states.ndim else 0
        qubits = length.bit_length() - 1
        if length.bit_count() != 1 or qubits < terms.needed_wires:
            raise InvalidValueError(
                f"apply: the state must have 2^n amplitudes, with n at least {terms.needed_wires}, got shape "
                f"{states.shape}; for qudits, give every wire's dimension: dims=[...]"
            )
    levels = _checked_levels(terms, qubits, dims)
    size = math.prod(levels)
    check_state_shape("apply: the state", states.shape, size, batch=True)
    require(5 * 16 * states.size, "apply: the result", "use fewer rows at a time")
    rows = np.ascontiguousarray(states.reshape(-1, size), np.complex128)
    result = np.zeros_like(rows)
    if _is_on_qubits(terms, levels):
        for flips, words in _bands(terms, range(len(levels))).items():
            _add_band(result, rows, flips, _band_entries(words, len(levels)))
    else:
        for term in _as_products(terms):
            image = rows.reshape(len(rows), *levels)
            for wires, matrix in _tensor_factors(terms.user, term, levels):
                axes, last_axes = [1 + wire for wire in wires], range(-len(wires), 0)
                moved = np.moveaxis(image, axes, last_axes)
                product = moved.reshape(-1, len(matrix)) @ matrix.T
                image = np.moveaxis(product.reshape(moved.shape), last_axes, axes)
            result += term.number * image.reshape(rows.shape)
    return result.reshape(states.shape)


def diagonal(terms: Terms, num_wires: object, dims: object) -> Array:
    levels = _checked_levels(terms, num_wires, dims)
    return diagonal_on_wires(terms, range(len(levels)), levels)


def diagonal_on_wires(terms: Terms, wires: Sequence[int], dims: Sequence[int]) -> Array:
    """The diagonal on `wires`, the first being the most significant digit. It is real where it can be."""
    levels = [dims[wire] for wire in wires]
    require(3 * 16 * math.prod(levels), f"{terms.user}: the diagonal", _FEWER_WIRES)
    if _is_on_qubits(terms, levels):
        entries = _band_entries(_bands(terms, wires).get(0, []), len(levels))
    else:
        entries = np.zeros(levels, np.complex128)
        for term in _as_products(terms):
            product = np.array(term.number)
            for own_wires, matrix in _tensor_factors(terms.user, term, dims):
                axes = [wires.index(wire) for wire in own_wires]
                shape = [dims[wire] for wire in own_wires] + [1] * (len(wires) - len(axes))
                product = product * np.moveaxis(matrix.diagonal().reshape(shape), range(len(axes)), axes)
            entries += product
    if np.iscomplexobj(entries) and np.abs(entries.imag).max() <= _ROUNDING * np.abs(entries.real).max():
        entries = entries.real
    return entries.flatten()


def sparse(terms: Terms, num_wires: object, dims: object) -> csr_array:
    levels = _checked_levels(terms, num_wires, dims)
    require(6 * 16 * math.prod(levels), "sparse: the matrix", _FEWER_WIRES)
    if _is_on_qubits(terms, levels):
        matrix = _sparse_on_qubits(terms, len(levels))
    else:
        matrix = _sparse_on_qudits(terms, levels)
    matrix.sort_indices()
    return matrix


def _checked_levels(terms: Terms, num_wires: object, dims: object) -> list[int]:
    """Each wire's dimension, from the arguments that `matrix` takes too."""
    user = terms.user
    if dims is not None:
        if num_wires is not None:
            raise InvalidTypeError(f"{user}: give either num_wires or dims, not both")
        return check_dims(user, dims, terms.needed_wires)
    if terms.matrices:
        raise InvalidValueError(
            f"{user}: the observable acts on qudits, so give every wire's dimension: dims=[...]"
        )
    if num_wires is None:
        return [2] * terms.needed_wires
    count = check_count(user, "num_wires", num_wires, terms.needed_wires)
    if count > MAX_WIRES:
        raise InvalidValueError(f"{user}: num_wires must be at most {MAX_WIRES:,}, got {show(count)}")
    return [2] * count


def _is_on_qubits(terms: Terms, levels: Sequence[int]) -> bool:
    return not terms.matrices and all(level == 2 for level in levels)


# Qubits


class _Word(NamedTuple):
    """In its band, a word's entry in a row is `value`, negated for each bit of `signs` that the row has."""

    signs: int
    value: complex


def _bands(terms: Terms, wires: Sequence[int]) -> dict[int, list[_Word]]:
    """The words by their flips. All masks are of the bits of an index, whose highest is the first wire's."""
    bit_of = {wire: bit for bit, wire in enumerate(reversed(wires))}

    def index_bits(mask: int) -> int:
        return mask_of(bit_of[wire] for wire in wires_of(mask))

    bands: dict[int, list[_Word]] = {}
    for (flips, signs, factors), number in terms.weights.items():
        if factors:
            raise InvalidValueError(
                f"{terms.user}: the coefficient of {word_text(flips, signs)} depends on a parameter"
            )
        value = number * POWERS_OF_I[-(flips & signs).bit_count() % 4]  # Y's first row has -i
        bands.setdefault(index_bits(flips), []).append(_Word(index_bits(signs), value))
    return bands


def _band_entries(words: Sequence[_Word], qubits: int) -> Array:
    """The entry in each row. A sign is that of the high bits times that of the low bits, so the sum over the
    words is a product of two thin matrices."""
    signs = np.array([word.signs for word in words], np.int64)
    values: Array = np.array([word.value for word in words], np.complex128)
    if not values.imag.any():
        values = values.real
    low_bits = qubits // 2

    def sum_from(first: int) -> Array:
        chosen = slice(first, first + _WORDS_AT_ONCE)
        high = _signs_by_index(signs[chosen] >> low_bits, qubits - low_bits)
        return np.ravel((high.T * values[chosen]) @ _signs_by_index(signs[chosen], low_bits))

    entries = sum_from(0)
    for first in range(_WORDS_AT_ONCE, len(words), _WORDS_AT_ONCE):
        entries += sum_from(first)
    return entries


def _signs_by_index(masks: Array, bits: int) -> Array:
    return np.where(np.bitwise_count(masks[:, None] & np.arange(1 << bits)) & 1, -1.0, 1.0)


def _add_band(result: Array, states: Array, flips: int, entries: Array) -> None:
    length = min(len(entries), _BLOCK_AMPLITUDES)
    partners = np.arange(length) ^ flips % length
    for start in range(0, len(entries), length):
        source = start ^ (flips - flips % length)
        image = states[:, source : source + length].take(partners, axis=1)
        image *= entries[start : start + length]
        result[:, start : start + length] += image


def _sparse_on_qubits(terms: Terms, qubits: int) -> csr_array:
    """Count each row's entries first, so that the memory is known before it is taken."""
    from scipy.sparse import csr_array

    size, bands = 1 << qubits, _bands(terms, range(qubits))

    def is_kept(words: list[_Word], entries: Array) -> Array:
        """Words that cancel, as in XX + YY, may leave their last digits."""
        return np.asarray(np.abs(entries) > np.finfo(float).eps * sum(abs(word.value) for word in words))

    counts = np.zeros(size, np.int64)
    for words in bands.values():
        counts += is_kept(words, _band_entries(words, qubits))
    total = int(counts.sum())
    _require_entries(total, copies=1)
    index_type = np.int32 if max(total, size) < 1 << 31 else np.int64
    row_starts = np.concatenate([[0], counts.cumsum()]).astype(index_type)
    data, columns = np.empty(total, np.complex128), np.empty(total, index_type)
    next_places = row_starts[:-1].astype(np.int64)
    for flips, words in bands.items():
        entries = _band_entries(words, qubits)
        rows = np.flatnonzero(is_kept(words, entries))
        places = next_places[rows]
        data[places], columns[places] = entries[rows], rows ^ flips
        next_places[rows] = places + 1
    return csr_array((data, columns, row_starts), shape=(size, size))


def _require_entries(count: int, copies: int) -> None:
    purpose = f"sparse: a matrix of {count:,} entries"
    require(copies * count * _SPARSE_ENTRY_BYTES, purpose, "use fewer wires, or apply, which needs no matrix")


# Qudits


def _as_products(terms: Terms) -> Iterator[MatrixTerm]:
    for term in (*words_as_matrices(terms.weights), *terms.matrices):
        if term.factors:
            raise InvalidValueError(f"{terms.user}: a coefficient depends on a parameter")
        yield term


def _tensor_factors(user: str, term: MatrixTerm, dims: Sequence[int]) -> Iterator[tuple[list[int], Array]]:
    """Split a term, without its number, into matrices that share no wire. Each comes with its wires."""
    groups: list[set[int]] = []
    for part in term.matrices:
        joined = set(part.wires).union(*(group for group in groups if not group.isdisjoint(part.wires)))
        groups = [*(group for group in groups if group.isdisjoint(joined)), joined]
    for group in groups:
        wires = sorted(group)
        levels = math.prod(dims[wire] for wire in wires)
        require(4 * 16 * levels**2, f"{user}: the product of the matrices on the wires {wires}", _FEWER_WIRES)
        parts = tuple(part for part in term.matrices if part.wires[0] in group)
        yield wires, MatrixTerm(1, (), parts).matrix(user, wires, dims)


def _sparse_on_qudits(terms: Terms, levels: list[int]) -> csr_array:
    from scipy.sparse import csr_array, kron

    size = math.prod(levels)
    total = csr_array((size, size), dtype=np.complex128)
    for term in _as_products(terms):
        factors = list(_tensor_factors(terms.user, term, levels))
        own_wires = [wire for wires, _ in factors for wire in wires]
        copies = size // math.prod(levels[wire] for wire in own_wires)
        count = copies * math.prod(int(np.count_nonzero(matrix)) for _, matrix in factors)
        _require_entries(total.nnz + count, copies=4)
        product = csr_array([[term.number]], dtype=np.complex128)
        for _, matrix in factors:
            product = kron(product, csr_array(matrix), format="csr")
        # A row for each level of the term's own wires, and a column for each level of the others.
        index = np.moveaxis(np.arange(size).reshape(levels), own_wires, range(len(own_wires)))
        index = index.reshape(-1, copies)
        entries = product.tocoo()
        places = index[entries.row].ravel(), index[entries.col].ravel()
        total = total + csr_array((np.repeat(entries.data, copies), places), shape=(size, size))
    return total
