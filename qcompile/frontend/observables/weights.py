"""The terms of a sum of Pauli words, and their algebra.

A term is a complex number, times some parameter expressions (its *factors*), times a word. Keeping the number
apart from the factors lets the imaginary parts of a product such as `h @ h` cancel as plain numbers.
"""

import cmath
from functools import partial, reduce
from numbers import Complex
from typing import Any, TypeAlias

import numpy as np

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import show, unwrapped
from qcompile.frontend.observables.words import POWERS_OF_I, Masks
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic, scalar_of
from qcompile.frontend.symbolic.sources import checked_apply
from qcompile.ir.expression import Expression, Scalar, add

Coefficient: TypeAlias = complex | np.number[Any] | Symbolic
Factors: TypeAlias = tuple[Expression, ...]
Weights: TypeAlias = dict[tuple[int, int, Factors], complex]
"""The number of each term, by its (flips, signs, factors)."""


def check_coefficient(user: str, value: object) -> tuple[complex, Factors, scopes.Scope]:
    """Split a user's coefficient into a number and factors, and return them with the factors' scope."""
    if isinstance(value, Symbolic):
        scalar, scope = scalar_of(user, "a coefficient", value)
        if isinstance(scalar, Expression):
            return 1 + 0j, (scalar,), scope
        return complex(scalar), (), scope
    number = unwrapped(value)
    if not isinstance(number, float | Complex):
        raise InvalidTypeError(
            f"{user}: a coefficient must be one number or parameter expression, got {show(value)}"
        )
    try:
        if cmath.isfinite(number):
            return complex(number), (), scopes.CONSTANT
    except OverflowError:  # an integer that is too large for a float
        pass
    raise InvalidValueError(f"{user}: a coefficient must be finite, got {show(value)}")


def ordered_factors(factors: Factors) -> Factors:
    """Sort factors, so that equal products have equal keys.

    Entries of parameters have the same order in every process. Other expressions have it only in this one.
    """
    return tuple(sorted(factors, key=_sort_key))


def _sort_key(factor: Expression) -> tuple[str, str, int]:
    entry = str(factor.payload) if factor.operator == "entry" else ""
    return factor.operator, entry, id(factor)


def product_of(factors: Factors) -> Scalar:
    one: Scalar = 1.0
    return reduce(partial(checked_apply, "multiply"), factors, one)


def without_zeros(weights: Weights) -> Weights:
    if all(weights.values()):
        return weights
    return {key: number for key, number in weights.items() if number}


def largest_word(weights: Weights) -> float:
    """Return the largest magnitude among the terms other than the constant ones."""
    return max((abs(number) for (flips, signs, _), number in weights.items() if flips | signs), default=0.0)


def word_coefficients(weights: Weights, rounding: float = 0.0) -> dict[Masks, tuple[Scalar, Scalar]]:
    """Return each word's coefficient as (real, imaginary). Imaginary parts up to `rounding` are dropped."""
    result: dict[Masks, tuple[Scalar, Scalar]] = {}
    for (flips, signs, factors), number in weights.items():
        real: Scalar = number.real
        imaginary: Scalar = 0.0 if abs(number.imag) <= rounding else number.imag
        if factors:
            symbolic = product_of(factors)
            real = checked_apply("multiply", real, symbolic)
            imaginary = checked_apply("multiply", imaginary, symbolic)
        if (flips, signs) in result:
            earlier_real, earlier_imaginary = result[flips, signs]
            real, imaginary = add(earlier_real, real), add(earlier_imaginary, imaginary)
        result[flips, signs] = real, imaginary
    return {masks: parts for masks, parts in result.items() if parts != (0, 0)}


def multiply_weights(left: Weights, right: Weights, *, only_anticommuting: bool = False) -> Weights:
    """Return the operator product, or only the part of it that comes from words that anticommute."""
    total: Weights = {}
    for (left_flips, left_signs, left_factors), left_number in left.items():
        left_ys = (left_flips & left_signs).bit_count()
        for (right_flips, right_signs, right_factors), right_number in right.items():
            # A word is i^(its number of Ys) X^flips Z^signs. Each Z that moves past an X changes the sign.
            crossings = (left_signs & right_flips).bit_count()
            if only_anticommuting and (crossings + (left_flips & right_signs).bit_count()) % 2 == 0:
                continue
            flips, signs = left_flips ^ right_flips, left_signs ^ right_signs
            lost_ys = left_ys + (right_flips & right_signs).bit_count() - (flips & signs).bit_count()
            number = left_number * right_number * POWERS_OF_I[(lost_ys + 2 * crossings) % 4]
            factors = left_factors + right_factors
            if left_factors and right_factors:
                factors = ordered_factors(factors)
            total[flips, signs, factors] = total.get((flips, signs, factors), 0) + number
    return total
