"""Derive a bandwidth and starting angles from the training data."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qcompile._support.arrays import Array
from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_real, check_seed, show
from qcompile.iqp.arguments import check_bits, check_data, check_visible
from qcompile.iqp.model import Model
from qcompile.iqp.planes import pack, product

_BLOCK_ROWS = 1024
_BLOCK_WORDS = 1 << 20


def median_heuristic(data: ArrayLike) -> float:
    """The median of the non-zero Euclidean distances between rows, which are taken as 0 and 1 even if ±1.

    A distance is the square root of a Hamming distance, so only a histogram of those is kept.
    """
    bits = check_bits("median_heuristic", "data", data, width=None, least=2)
    width = bits.shape[1]
    counts = np.zeros(width + 1, np.int64)
    precision = np.float32 if width < 1 << 23 else np.float64  # the sums are whole numbers, and stay exact
    for starts in combinations_with_replacement(range(0, len(bits), _BLOCK_ROWS), 2):
        first, second = (1 - 2 * bits[start : start + _BLOCK_ROWS].astype(precision) for start in starts)
        distances = (width - product(first, second.T).astype(np.int64)) >> 1
        # A block on the diagonal has each pair in both orders, so the other blocks are counted twice too.
        repeats = 1 if starts[0] == starts[1] else 2
        counts += repeats * np.bincount(distances.ravel(), minlength=width + 1)
    ranks = np.cumsum(counts[1:] // 2)
    if not ranks[-1]:
        raise InvalidValueError(
            "median_heuristic: all rows of the data are equal, so no distance is non-zero"
        )
    middle = 1 + np.searchsorted(ranks, [(ranks[-1] - 1) // 2, ranks[-1] // 2], side="right")
    return float(np.sqrt(middle).mean())


def starting_angles(
    model: Model,
    data: ArrayLike,
    *,
    wires: Sequence[int] | None = None,
    scale: float = 0.05,
    noise: float = 0.01,
    seed: Any = 0,
) -> Array:
    """Angles from which to train a model on data that has a column for each of `wires`.

    A one-wire gate gets arcsin √mean, which alone gives its wire the data's mean. A two-wire gate gets
    `scale` times the covariance of its wires' ±1 values. Any other gate, and one on a hidden wire, gets a
    normal angle of deviation `noise`, since its gradient may vanish at zero. Gates that share a parameter
    give it the mean of their angles.
    """
    user = "starting_angles"
    if not isinstance(model, Model):
        raise InvalidTypeError(f"{user}: expected an iqp.Model, got {show(model)}")
    gates = model._prepared.gates
    visible = check_visible(user, wires, model.num_wires)
    bits = check_data(user, data, width=len(visible), least=1)
    scale = check_real(user, "scale", scale)
    angles = check_real(user, "noise", noise) * check_seed(user, seed).standard_normal(len(gates))

    columns = np.zeros(gates.width, np.int64)
    columns[visible] = np.arange(len(visible))
    first_wires = gates.wires[gates.starts[:-1]]
    last_wires = gates.wires[gates.starts[1:] - 1]
    is_visible = np.isin(first_wires, visible) & np.isin(last_wires, visible)
    means = bits.mean(axis=0)
    singles = is_visible & (gates.weights == 1)
    angles[singles] = np.arcsin(np.sqrt(means[columns[first_wires[singles]]]))
    pairs = is_visible & (gates.weights == 2)
    first, last = columns[first_wires[pairs]], columns[last_wires[pairs]]
    angles[pairs] = 4 * scale * (_joint_means(bits, first, last) - means[first] * means[last])

    # Fit the parameters by least squares, which is the mean unless the gates have factors and offsets.
    norms = gates.sum_by_parameter(np.ones(len(gates)) * gates.scales)
    params: Array = gates.sum_by_parameter(angles - gates.offsets) / np.where(norms, norms, 1)
    return params


def _joint_means(bits: Array, first: Array, second: Array) -> Array:
    """For each pair of columns, return the fraction of rows in which both are 1."""
    planes = pack(bits.T).planes.view(np.uint64)
    counts = np.empty(len(first))
    step = max(_BLOCK_WORDS // planes.shape[1], 1)
    for start in range(0, len(first), step):
        span = slice(start, start + step)
        counts[span] = np.bitwise_count(planes[first[span]] & planes[second[span]]).sum(axis=1)
    return counts / len(bits)
