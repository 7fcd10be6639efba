"""Take the readouts other than observables from a sector's amplitudes, and find their cotangents.

The amplitudes are a jet (`_support.jets`) of vectors, in the order in which a state vector has them.
"""

import mmap
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from qcompile._support import jets
from qcompile._support.arrays import Array
from qcompile.ir.module import Module, Readout


class Reader:
    def __init__(self, readout: Readout, module: Module, states: Array) -> None:
        """`states` has the mask of each basis state of the sector."""
        self._readout, self._states = readout, states
        self._wires = tuple(range(len(module.dims))) if readout.kind == "state" else readout.wires
        self._levels = 1 << len(self._wires)

    @cached_property
    def _kept(self) -> Array:
        """For each basis state, the number that the readout's wires spell."""
        numbers = np.zeros_like(self._states)
        for wire in self._wires:
            numbers = numbers << np.uint64(1) | self._states >> np.uint64(wire) & np.uint64(1)
        return numbers.astype(np.int64)

    @cached_property
    def _rest(self) -> Array:
        """For each basis state, a number for its other wires."""
        others = ~np.uint64(sum(1 << wire for wire in self._wires))
        return np.unique(self._states & others, return_inverse=True)[1]

    def read(self, jet: Array, out: Array, random: np.random.Generator | None) -> None:
        """Fill one row of the reading, which starts as zeros."""
        every = len(jet) - 1
        match self._readout.kind:
            case "state":  # the engine takes only the highest derivative
                out.reshape(self._levels, -1)[self._kept, every] = jet[every]
            case "probabilities":
                chances = jets.derivative_of_product(_real_product, list(jet), list(jet), every)
                np.add.at(out, self._kept, chances)
            case "samples":
                assert random is not None
                totals = np.cumsum(_real_product(jet[0], jet[0]))
                out[:] = np.searchsorted(totals, np.sort(random.random(len(out))) * totals[-1], side="right")
            case "fidelity":
                overlaps = self._overlaps(jet)
                out[0] = jets.derivative_of_product(_real_product, overlaps, overlaps, every).sum()
            case "density":
                matrix = out.reshape(self._levels, self._levels)
                for levels, _, _, blocks in self._matrices(jet):
                    matrix[np.ix_(levels, levels)] = jets.derivative_of_product(_outer, blocks, blocks, every)

    def pull_back(self, jet: Array, seed: Array) -> Array:
        """The cotangent of each vector of the jet. In a product, it comes from the complementary vector."""
        cotangents = np.zeros(jet.shape, np.complex128)
        match self._readout.kind:
            case "state":
                cotangents[-1] = seed.reshape(self._levels, -1)[self._kept, -1]
            case "probabilities":
                cotangents[:] = 2 * seed[self._kept] * jet[::-1]
            case "fidelity":
                cotangents[:] = 2 * seed[0] * self._target * np.array(self._overlaps(jet))[::-1, self._rest]
            case "density":  # its seed is the cotangent plus that one's adjoint
                matrix = seed.reshape(self._levels, self._levels)
                for levels, members, places, blocks in self._matrices(jet):
                    for cotangent, block in zip(cotangents, blocks[::-1], strict=True):
                        cotangent[members] = (matrix[np.ix_(levels, levels)] @ block)[places]
        return cotangents

    def digits(self, keys: Array) -> Array:
        """A shot's key is the number of its basis state."""
        wires = np.array(self._wires, np.uint64)
        return (self._states[keys][..., None] >> wires & np.uint64(1)).view(np.int64)

    @cached_property
    def _target(self) -> Array:
        assert self._readout.target is not None
        target: Array = self._readout.target[self._kept]
        return target

    def _overlaps(self, jet: Array) -> list[Array]:
        overlaps = np.zeros((len(jet), self._rest.max() + 1), np.complex128)
        for overlap, vector in zip(overlaps, jet, strict=True):
            np.add.at(overlap, self._rest, self._target.conj() * vector)
        return list(overlaps)

    @cached_property
    def _blocks(self) -> list[tuple[Array, Array, tuple[Array, Array]]]:
        """A reduced state's block for each number of ones: its levels, its basis states and their places."""
        ones, blocks = np.bitwise_count(self._kept), []
        for count in np.unique(ones):
            members = np.flatnonzero(ones == count)
            levels, rows = np.unique(self._kept[members], return_inverse=True)
            blocks.append((levels, members, (rows, np.unique(self._rest[members], return_inverse=True)[1])))
        return blocks

    def _matrices(self, jet: Array) -> Iterator[tuple[Array, Array, tuple[Array, Array], list[Array]]]:
        for levels, members, places in self._blocks:
            matrices = np.zeros((len(jet), len(levels), places[1].max() + 1), np.complex128)
            matrices[:, *places] = jet[:, members]
            yield levels, members, places, list(matrices)


def _real_product(left: Array, right: Array) -> Array:
    product: Array = np.multiply(left.real, right.real, dtype=np.float64)
    return (
        product + np.multiply(left.imag, right.imag, dtype=np.float64) if np.iscomplexobj(left) else product
    )


def _outer(left: Array, right: Array) -> Array:
    product: Array = left @ right.conj().T
    return product


def sparse_zeros(shape: tuple[int, int], dtype: np.dtype[np.generic]) -> Array:
    """Zeros for a reading of which little is written. NumPy's would be cleared 2 MiB at a time."""
    size = shape[0] * shape[1] * dtype.itemsize
    if size < 64 << 20 or not hasattr(mmap, "MAP_PRIVATE"):
        return np.zeros(shape, dtype)
    return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), dtype).reshape(shape)
