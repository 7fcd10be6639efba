"""What a back end tells the scheduler about itself."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np

from qcompile.ir.operations import (
    Block,
    Constant,
    Dense,
    Linear,
    Matrix,
    ObserveMatrix,
    Operation,
    Permutation,
)

Tier: TypeAlias = Literal["general", "fused"]


@dataclass(frozen=True, slots=True)
class Limits:
    """Sizes count *vectors*: the groups of amplitudes that differ only on the lane wires."""

    lanes: int = 3
    """The most wires that lie across a vector's lanes."""
    registers: int = 4
    """Vectors that a kernel holds at once."""
    backward_registers: int = 2
    """Vectors that a kernel holds of each state, where it works on two."""
    tile: int = 2048
    """Vectors in a tile."""
    forward_tile: int = 0
    """If it is larger, the forward pass of a gradient has sweeps of its own, with this tile."""
    sweep_operations: int = 1024
    """The most operations in a sweep."""
    smallest_stage: int = 32
    """A growing state of so few vectors saves too little for sweeps of its own."""
    workers: int = 1
    """Tiles shrink until each worker has one, but not below `shared_tile` vectors."""
    shared_tile: int = 256
    run: int = 2
    """Consecutive vectors that a tile takes from memory together."""
    kernel_operations: int = 8
    """The most operations in a kernel."""
    kernel_count: int = 48
    """The most distinct kernels of several operations in a module."""
    tile_tables: bool = True
    """Whether an observable may have a table that is filled again for each tile."""
    has_real_kernels: bool = True
    """Whether the back end can run a module that is marked `real`."""
    table_cost: int = 1
    """A table of phases takes as long as so many rotations about one word."""
    sum_cost: float = 0.0
    """The instructions for each vector that one more sum takes, beside its arithmetic."""
    is_straight: bool = False
    """Whether a sweep is straight-line code for a GPU, whose kernels all take as many threads."""
    is_general: bool = False
    """Whether each operation runs on its own, by one of a small set of kernels that every circuit shares."""


DEFAULT_LIMITS = Limits()
"""For passes that are run by hand."""

UNROLLED_LEVELS = 6
"""A matrix with more rows than this does not fit in registers."""
_SPARSE_LEVELS, _SPARSE_PARTS = 64, 64
_MATRICES = (Dense, Permutation, Block, Linear, Matrix, ObserveMatrix)


def is_looped(operation: Operation, dims: tuple[int, ...]) -> bool:
    """Whether the operation gets a looped kernel of its own, in place of straight-line code."""
    if not isinstance(operation, _MATRICES):
        return False
    levels = math.prod(dims[wire] for wire in operation.wires)
    if levels <= UNROLLED_LEVELS:
        return False
    if levels > _SPARSE_LEVELS or isinstance(operation, Block):
        return True
    if isinstance(operation, Permutation):
        return False
    if isinstance(operation, Matrix):
        parts = [part for entry in operation.entries for part in (entry.real, entry.imag)]
        return len(parts) - parts.count(0.0) > _SPARSE_PARTS
    if isinstance(operation, Dense):
        return _nonzero_parts((operation.matrix,)) > _SPARSE_PARTS
    return _nonzero_parts(tuple(summand.matrix for summand in operation.summands)) > _SPARSE_PARTS


@lru_cache(maxsize=256)
def _nonzero_parts(matrices: tuple[Constant, ...]) -> int:
    return int(np.any([matrix.array.view(np.float64) for matrix in matrices], axis=0).sum())
