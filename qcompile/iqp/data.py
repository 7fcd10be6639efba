"""Starting points that are read from the data: a bandwidth, and angles."""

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

    A distance is the root of a Hamming distance, so a count of each is all that must be kept.
    """
    bits = check_bits("median_heuristic", "data", data, width=None, least=2)
    width = bits.shape[1]
    counts = np.zeros(width + 1, np.int64)
    precision = np.float32 if width < 1 << 23 else np.float64  # the sums are whole numbers, and stay exact
    for starts in combinations_with_replacement(range(0, len(bits), _BLOCK_ROWS), 2):
        first, second = (1 - 2 * bits[start : start + _BLOCK_ROWS].astype(precision) for start in starts)
        distances = (width - product(first, second.T).astype(np.int64)) >> 1
        # A block on the diagonal has each pair in both orders, so the others count double too.
        counts += np.bincount(distances.ravel(), minlength=width + 1) * len(set(starts))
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
    gates, visible = model._plan.gates, check_visible(user, wires, model.num_wires)
    bits = check_data(user, data, width=len(visible), least=1)
    scale, noise = check_real(user, "scale", scale), check_real(user, "noise", noise)
    angles = noise * check_seed(user, seed).standard_normal(len(gates))

    columns = np.full(gates.width, -1)
    columns[visible] = np.arange(len(visible))
    first, last = columns[gates.wires[gates.starts[:-1]]], columns[gates.wires[gates.starts[1:] - 1]]
    singles, pairs = ((gates.weights == weight) & (first >= 0) & (last >= 0) for weight in (1, 2))
    means = bits.mean(axis=0)
    angles[singles] = np.arcsin(np.sqrt(means[first[singles]]))
    first, last = first[pairs], last[pairs]
    angles[pairs] = 4 * scale * (_joint_means(bits, first, last) - means[first] * means[last])

    # Least squares, which is the mean unless a circuit gave the gates factors and offsets.
    norms = gates.pull(np.ones(len(gates)) * gates.scales)
    params: Array = gates.pull(angles - gates.offsets) / np.where(norms, norms, 1)
    return params


def _joint_means(bits: Array, first: Array, second: Array) -> Array:
    """For pairs of columns, the share of rows in which both are 1."""
    planes = pack(bits.T).planes.view(np.uint64)
    counts, step = np.empty(len(first)), max(_BLOCK_WORDS // planes.shape[1], 1)
    for start in range(0, len(first), step):
        span = slice(start, start + step)
        counts[span] = np.bitwise_count(planes[first[span]] & planes[second[span]]).sum(axis=1)
    return counts / len(bits)
