"""The von Neumann entropy, and its derivatives of any order.

The entropy is Tr f(ρ) with f(x) = -x·log x. Its slope by ρ is the matrix function f'(ρ), whose derivatives
are sums over divided differences of f' at the eigenvalues (Daleckii and Krein).

At an eigenvalue of 0 the slope f' is infinite. So there it is given a large constant value instead. That
changes nothing along directions in which the zero eigenvalues stay zero, and the other directions are found
and refused: along them the *null weight*, which is the sum of those eigenvalues, changes.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qcompile._support import jets
from qcompile._support.arrays import Array
from qcompile._support.errors import NotFiniteError
from qcompile._support.memory import require
from qcompile.backends.common.readings import Readings
from qcompile.programs.results.exact import flat_rows
from qcompile.programs.results.nonlinear import OfSpectrum

_NULL = {4: 1e-6, 8: 1e-14}
"""By the bytes of a real number: an eigenvalue below this cannot be told from 0."""
_NEGLIGIBLE = {4: 1e-3, 8: 1e-8}
"""The share of a derivative that may come from such eigenvalues. Some of them are tiny, and not 0."""
_STEP, _MARGIN = 0.25, 40.0
"""For the trapezoid rule in log s. Both leave errors below the rounding."""

_known_spectra: dict[int, Array] = {}
"""By the `id` of a reading, for as long as it lives. A value, its slope and their checks all need them."""


@dataclass(frozen=True, eq=False)
class Entropy(OfSpectrum):
    unit: float = 1.0
    """The logarithm of the base."""
    real_bytes: int = 8
    is_null_weight: bool = False
    """Whether the derivatives are those of the null weight, for which f' is 1 at 0, and 0 elsewhere."""

    def exact_values(self, readings: Readings) -> Array:
        spectra = _spectra(readings)
        entropies = -np.sum(spectra * np.log(np.where(spectra > 0, spectra, 1)), axis=1)
        return np.asarray(np.maximum(entropies, 0) / self.unit)

    def derivative(self, jet: Sequence[Readings]) -> Array:
        """Along the last tangent the derivative is Tr f'(ρ)·ρ', and the product rule gives the others."""
        half = len(jet) // 2
        slopes = [flat_rows(slope, np.complex128) for slope in self._slopes(jet[:half])]
        changes = [matrix for (matrix,) in jet[half:]]
        return jets.derivative_of_product(np.vecdot, slopes, changes, half - 1).real.copy()

    def linearized(self, readings: Readings, centres: Readings) -> Any:
        (slope,) = self._slopes([centres])
        return np.vecdot(slope.reshape(1, -1), readings[0]).real

    def seed_jet(self, cotangent: Array, jet: Sequence[Readings]) -> list[list[Array | None]]:
        return [[flat_rows(2 * cotangent[:, None, None] * each, np.complex128)] for each in self._slopes(jet)]

    def null_weight(self, readings: Readings) -> "Entropy | None":
        is_singular = (_spectra(readings) < _NULL[self.real_bytes]).any()
        return replace(self, is_null_weight=True) if is_singular else None

    def _slopes(self, jet: Sequence[Readings]) -> list[Array]:
        """The jet of f'(ρ)."""
        matrices = [_matrices(readings) for readings in jet]
        order, levels = len(jet).bit_length() - 1, matrices[0].shape[-1]
        require(8 * (order + 6) * levels ** (order + 1), "this derivative of the entropy", "use fewer wires")
        slopes = [np.empty_like(matrices[0]) for _ in jet]
        spectra, bases = np.linalg.eigh(matrices[0])
        _keep_spectra(jet[0][0], spectra)
        for row, (spectrum, basis) in enumerate(zip(spectra, bases, strict=True)):
            differences = self._divided_differences(spectrum, order)
            slopes[0][row] = (basis * differences[0]) @ basis.conj().T
            changes = {along: basis.conj().T @ matrices[along][row] @ basis for along in range(1, len(jet))}
            for along in changes:
                terms = [_chain(differences, [changes[part] for part in parts]) for parts in _splits(along)]
                slopes[along][row] = basis @ np.sum(terms, axis=0) @ basis.conj().T
        return slopes if self.is_null_weight else [slope / self.unit for slope in slopes]

    def _divided_differences(self, spectrum: Array, order: int) -> list[Array]:
        """Item m has f'[x₀, …, xₘ] for every choice of m + 1 eigenvalues, which are in ascending order."""
        null = _NULL[self.real_bytes]
        is_null, positive = spectrum < null, np.maximum(spectrum, null)
        tables = [is_null.astype(float) if self.is_null_weight else -1 - np.log(positive)]
        for count in range(2, order + 2):
            numbers = np.sort(np.indices((len(spectrum),) * count), axis=0)
            lowest, highest = numbers[0], numbers[-1]
            # The usual recursion serves where the points run from 0 to a positive one, and so lie apart.
            from_zero = (tables[-1][tuple(numbers[1:])] - tables[-1][tuple(numbers[:-1])]) / positive[highest]
            regular = 0.0 if self.is_null_weight else -_of_logarithm(positive, count)
            tables.append(np.select([is_null[highest], is_null[lowest]], [0.0, from_zero], regular))
        return tables


def check_null_weight(change: Array, derivative: Array, size: float, real_bytes: int, what: str) -> None:
    """Refuse a derivative of the entropy unless the same derivative of the null weight is next to nothing.

    `size` is the product of the sizes of the tangents and the cotangent, which scales the rounding errors.
    """
    allowed = 10 * _NULL[real_bytes] * size + _NEGLIGIBLE[real_bytes] * np.abs(derivative)
    if (np.abs(change) > allowed).any():
        raise NotFiniteError(
            f"entropy: {what} is infinite at these values, or too steep for this dtype: an eigenvalue of the "
            "reduced state leaves 0, as at a product state or at a noise strength of 0. Move away from them, "
            "or use purity"
        )


def _matrices(readings: Readings) -> Array:
    flat: Array = readings[0]
    levels = math.isqrt(flat.shape[1])
    return flat.reshape(len(flat), levels, levels)


def _spectra(readings: Readings) -> Array:
    if id(readings[0]) not in _known_spectra:
        _keep_spectra(readings[0], np.linalg.eigvalsh(_matrices(readings)))
    return _known_spectra[id(readings[0])]


def _keep_spectra(reading: Array, spectra: Array) -> None:
    if id(reading) not in _known_spectra:
        _known_spectra[id(reading)] = spectra
        weakref.finalize(reading, _known_spectra.pop, id(reading), None)


def _of_logarithm(points: Array, count: int) -> Array:
    """log[x₁, …, xₙ] = (-1)ⁿ ∫ ds / Π(xᵢ + s), which unlike the differences is accurate for close points."""
    shifts = np.exp(np.arange(math.log(points.min()) - _MARGIN, _MARGIN, _STEP))
    resolvents = 1 / np.add.outer(points, shifts)
    table = np.empty((len(points),) * count)
    for first in np.ndindex(table.shape[:-2]):
        # The points are evenly spaced in log s, so ds = s·step.
        weights = _STEP * shifts * np.prod(resolvents[list(first)], axis=0)
        table[first] = (resolvents * weights) @ resolvents.T
    return table if count % 2 == 0 else -table


def _splits(along: int) -> Iterator[tuple[int, ...]]:
    """Every way to deal a set of directions into a sequence of parts that are not empty."""
    if not along:
        yield ()
    for first in jets.subsets(along):
        if first:
            yield from ((first, *rest) for rest in _splits(along ^ first))


def _chain(differences: Sequence[Array], factors: Sequence[Array]) -> Array:
    """The product of the matrices, with each term weighted by the divided difference at its indices."""
    count = len(factors)
    operands: list[Any] = [differences[count], list(range(count + 1))]
    for number, factor in enumerate(factors):
        operands += [factor, [number, number + 1]]
    product: Array = np.einsum(*operands, [0, count])
    return product
