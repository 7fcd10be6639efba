"""Bit strings as planes, and products with their signs.

A plane holds one wire's bit of every string, 64 to a word, so one XOR takes the parities of 64 strings.
"""

import math
import os
import threading
from typing import NamedTuple

import numpy as np

from qcompile._support.arrays import Array
from qcompile.iqp.launch import launch

_multiplying = threading.Lock()
if hasattr(os, "register_at_fork"):
    # OpenBLAS ends its threads before a fork, and hangs if another thread is using them.
    os.register_at_fork(
        before=_multiplying.acquire, after_in_parent=_multiplying.release, after_in_child=_multiplying.release
    )


class Strings(NamedTuple):
    planes: Array
    """Of shape (wires, words). The bits past the last string are zero."""
    size: int

    @property
    def words(self) -> int:
        return int(self.planes.shape[1])

    def bits(self) -> Array:
        """Of shape (wires, 64·words)."""
        return np.unpackbits(self.planes.view(np.uint8), axis=1, bitorder="little")

    def signs(self, out: Array | None = None) -> Array:
        """(-1)^bit, as doubles."""
        signs = np.empty((len(self.planes), 64 * self.words)) if out is None else out
        signs[...] = 1 - 2 * self.bits().view(np.int8)
        return signs

    def parities(self, subsets: "Strings", threads: int | None) -> "Strings":
        """A plane for each subset of the wires, with the parity of each string on it."""
        result = np.zeros((subsets.size, self.words), np.int64)
        launch(
            "bits.parities",
            *(subsets.planes, subsets.words, len(self.planes), self.planes, self.words, result),
            items=subsets.words,
            work=result.size,
            threads=threads,
        )
        return Strings(result, self.size)


def pack(bits: Array) -> Strings:
    """The strings in the columns of a boolean array."""
    wires, size = bits.shape
    planes = np.zeros((wires, -(-size // 64)), np.int64)
    planes.view(np.uint8)[:, : -(-size // 8)] = np.packbits(bits, axis=1, bitorder="little")
    return Strings(planes, size)


def uniform(random: np.random.Generator, wires: int, size: int) -> Strings:
    planes = random.integers(1 << 64, size=(wires, -(-size // 64)), dtype=np.uint64)
    planes[:, -1] >>= -size % 64
    return Strings(planes.view(np.int64), size)


def product(left: Array, right: Array, out: Array | None = None) -> Array:
    with _multiplying:
        result: Array = np.matmul(left, right, out=out)
    return result


def signed_product(values: Array, signs: Array, out: Array | None = None) -> Array:
    """`values @ signs` for signs of ±1, the same to the bit however BLAS orders its sums. It rounds `values`.

    They are put on a grid so coarse that every partial sum is exact. That costs about as many digits as the
    sums would lose anyway.
    """
    bound = max(values.max(), -values.min()) * len(signs)
    rounder = math.ldexp(3.0, math.frexp(bound)[1])  # adding this leaves no bits below the grid
    values += rounder
    values -= rounder
    return product(values, signs, out)
