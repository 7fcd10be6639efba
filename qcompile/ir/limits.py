"""What a back end tells the scheduler about itself."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limits:
    """Sizes count *vectors*: the groups of amplitudes that differ only on the lane wires."""

    lanes: int = 3
    """The most wires that lie across a vector's lanes."""
    registers: int = 4
    """Vectors that a kernel holds at once."""
    backward_registers: int = 2
    """The same for each of the state and the cotangent, where a kernel holds both."""
    tile: int = 2048
    """Vectors in a tile."""
    workers: int = 1
    """Tiles shrink until there are so many, but not below `shared_tile` vectors."""
    shared_tile: int = 256
    run: int = 2
    """Consecutive vectors that a tile takes from memory together."""
    kernel_operations: int = 8
    """The most operations in a kernel."""
    kernel_count: int = 48
    """The most distinct kernels of several operations in a module."""


DEFAULT_LIMITS = Limits()
"""For passes that are run by hand."""

UNROLLED_LEVELS = 6
"""A matrix with more rows than this does not fit in registers, and gets a looped kernel of its own."""
