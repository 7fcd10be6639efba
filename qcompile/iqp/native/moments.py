"""Turn phase differences into means, the variances of those means, and cotangents."""

from qcompile.backends.common.native.primitives import Pointer, advance, native, summing
from qcompile.backends.common.native.trigonometry import sine_and_cosine


@summing
def _mean_and_variance(values: Pointer, count: int) -> tuple[float, float]:
    total = squares = 0.0
    for index in range(count):
        total += values[index]
    mean = total / count
    for index in range(count):
        squares += (values[index] - mean) * (values[index] - mean)
    return mean, squares / count / (count - 1)


@native
def moments(
    first: int, last: int, rows: Pointer, length: int, count: int, factors: Pointer, factor_count: int,
    linear: Pointer, quadratic: Pointer, values: Pointer, means: Pointer, variances: Pointer,
) -> None:  # fmt: skip
    """Compute the mean μ of Re[factor·exp(iΔ)] over `count` samples, and the variance e² of that mean.

    An item is an operator. Its row of Δ is replaced by the derivative of linear·μ + quadratic·(μ² - e²).
    """
    for operator in range(first, last):
        row = advance(rows, operator * length)
        if factor_count > 0:
            for index in range(count):
                sine, cosine = sine_and_cosine(row[index])
                value = factors[operator * length + index] * complex(cosine, sine)
                values[index], row[index] = value.real, value.imag
        else:
            for index in range(count):
                row[index], values[index] = sine_and_cosine(row[index])
        mean, variance = _mean_and_variance(values, count)
        means[operator] = mean
        variances[operator] = variance
        # μ² - e² is the mean product of two different samples, so its slope in one is the sum of the others.
        pairs = 2 * quadratic[operator] / count / (count - 1)
        common = linear[operator] / count + pairs * count * mean
        for index in range(count):
            row[index] *= pairs * values[index] - common
        for index in range(count, length):
            row[index] = 0.0
