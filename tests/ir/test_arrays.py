"""Expressions evaluated as arrays agree with their slow evaluation, in every row and iteration."""

from itertools import product

import numpy as np
import pytest

from qcompile.ir import arrays
from qcompile.ir.expression import apply, counter, entry, evaluate, lookup


@pytest.mark.parametrize("most_numbers", [1, 100, 1 << 20])
def test_each_point_has_the_value_of_its_row_and_counters(monkeypatch, most_numbers):
    monkeypatch.setattr(arrays, "_MOST_NUMBERS", most_numbers)
    shifted = entry("a", 1, 2 * counter(2) + lookup((1.0, 0.0), counter(0)))
    roots = [0.5, shifted, apply("sin", entry("a", 0)) / entry("b", 1), apply("sin", entry("a", 3)), 0.5]
    roots += [apply("power", 2.0, shifted), entry("b", 0) - counter(2), entry("b", 0)]
    values = {"a": np.random.default_rng(0).random((4, 7)), "b": np.array([2.0, 3.0])}
    evaluator = arrays.ArrayEvaluator(roots, (2, 10**12, 3))
    found = np.hstack(list(evaluator.evaluate(values, {"a"}, 4)))
    points = list(product(range(4), range(2), [0], range(3)))
    assert [tuple(evaluator.locate(number)) for number in range(len(points))] == points
    expected = [
        [
            evaluate(root, values | {"a": values["a"][row]}, dict(enumerate(counters)))
            for row, *counters in points
        ]
        for root in roots
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-15)
