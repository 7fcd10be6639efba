"""The format of a *reading*: what a readout gives, before it is made into a user's result."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qcompile._support.arrays import Array
from qcompile.ir.module import Module, Readout

Readings: TypeAlias = list[Any]
"""For each readout, `Shots` or an array with a flat row for each row of the batch."""

SCALAR_KINDS = ("expval", "variance", "fidelity")
"""The readouts that are a few sums over the state. A backward pass finds them on its way."""


class Shots(NamedTuple):
    keys: Array
    """A number for each shot. Equal outcomes have equal keys."""
    digits: Callable[[Array], Array]
    """Turns keys into the digit of each of the readout's wires, along a new last axis."""


def row_format(readout: Readout, module: Module, real_bytes: int) -> tuple[int, np.dtype[Any]]:
    """The length and type of a reading's row. That of a variance is the mean and then the variance."""
    levels = math.prod(module.dims[wire] for wire in readout.wires)
    match readout.kind:
        case "state":
            return module.amplitudes, np.dtype(f"c{2 * real_bytes}")
        case "density":
            return levels * levels, np.dtype(np.complex128)
        case "samples":
            return readout.size, np.dtype(np.int64)
    sizes = {"probabilities": levels, "expval": readout.size, "variance": 2, "fidelity": 1}
    return sizes[readout.kind], np.dtype(np.float64)


def row_bytes(module: Module, real_bytes: int) -> int:
    """The memory for one row of all the readings. A shot also takes a random number and a temporary."""
    total = 0
    for readout in module.readouts:
        size, dtype = row_format(readout, module, real_bytes)
        total += size * dtype.itemsize * (3 if readout.kind == "samples" else 1)
    return total
