"""Packed bit strings, and matrix products with their signs.

A *plane* holds one wire's bit of every string. It is packed into 64-bit words, so one XOR serves 64 strings.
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


class BitStrings(NamedTuple):
    """`size` bit strings. The names of the fields go into a checkpoint's digest, so they must stay."""

    planes: Array
    """It has the shape (wires, words). The bits past the last string are zero."""
    size: int

    @property
    def words(self) -> int:
        return int(self.planes.shape[1])

    def bits(self) -> Array:
        """Unpack the planes into an array of shape (wires, 64·words)."""
        return np.unpackbits(self.planes.view(np.uint8), axis=1, bitorder="little")

    def signs(self, out: Array | None = None) -> Array:
        """Return (-1)^bit for each of `bits()`, as doubles."""
        signs = np.empty((len(self.planes), 64 * self.words)) if out is None else out
        signs[...] = 1 - 2 * self.bits().view(np.int8)
        return signs

    def parities(self, subsets: "BitStrings", threads: int | None) -> "BitStrings":
        """Return a plane for each subset of the wires, with the parity of each string on that subset."""
        result = np.zeros((subsets.size, self.words), np.int64)
        arguments = subsets.planes, subsets.words, len(self.planes), self.planes, self.words, result
        launch("bits.parities", arguments, items=subsets.words, work=result.size, threads=threads)
        return BitStrings(result, self.size)


def pack(bits: Array) -> BitStrings:
    """Pack the strings that are the columns of a boolean array."""
    wires, size = bits.shape
    planes = np.zeros((wires, math.ceil(size / 64)), np.int64)
    planes.view(np.uint8)[:, : math.ceil(size / 8)] = np.packbits(bits, axis=1, bitorder="little")
    return BitStrings(planes, size)


def uniform(random: np.random.Generator, wires: int, size: int) -> BitStrings:
    planes = random.integers(1 << 64, size=(wires, math.ceil(size / 64)), dtype=np.uint64)
    planes[:, -1] >>= -size % 64  # clear the bits past the last string
    return BitStrings(planes.view(np.int64), size)


def product(left: Array, right: Array, out: Array | None = None) -> Array:
    with _multiplying:
        result: Array = np.matmul(left, right, out=out)
    return result


def signed_product(values: Array, signs: Array, out: Array | None = None) -> Array:
    """Compute `values @ signs` for signs of ±1, with the same result however BLAS orders its sums.

    `values` is first rounded in place, to a grid so coarse that every partial sum is exact. The rounding
    costs about as many digits as the sums would lose anyway.
    """
    bound = max(values.max(), -values.min()) * len(signs)
    rounder = math.ldexp(3.0, math.frexp(bound)[1])  # adding this leaves no bits below the grid
    values += rounder
    values -= rounder
    return product(values, signs, out)
