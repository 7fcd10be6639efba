"""What a card offers, and the limits that each tier derives from it."""

from dataclasses import dataclass, replace

from qcompile.codegen.cuda.calling import LINE_BYTES, THREADS
from qcompile.ir.limits import Limits

_GENERAL_TILE_BYTES = 32 << 10
THREAD_AMPLITUDE_BYTES = 256
"""That is 64 of its 128 registers, with which a multiprocessor holds two blocks of `THREADS`."""
_RESERVED_SHARED_BYTES = 1 << 10
"""The driver takes so much shared memory for each block."""


@dataclass(frozen=True)
class Card:
    """The defaults are an A100's. They serve to show code where there is no card."""

    multiprocessors: int = 108
    shared_bytes: int = 164 << 10
    """Of one multiprocessor."""
    block_shared_bytes: int = 163 << 10
    """The most that one block may ask for."""


def general_limits(real_bytes: int, states: int) -> Limits:
    """A register holds one amplitude, so there are no lanes. A block holds a tile of each of the states."""
    tile = _GENERAL_TILE_BYTES // (2 * real_bytes * states)
    return Limits(
        lanes=0,
        registers=64 // real_bytes,
        backward_registers=8,
        tile=tile,
        shared_tile=tile,
        run=LINE_BYTES // (2 * real_bytes),
        kernel_operations=64,
        kernel_count=1 << 62,
        tile_tables=False,
        has_real_kernels=False,
    )


def straight_limits(card: Card, amplitudes: int, real_bytes: int, states: int) -> Limits:
    """A tile is what the threads of a block hold in their registers, if two such fit in shared memory."""
    tile_bytes = THREADS * THREAD_AMPLITUDE_BYTES
    while 2 * (tile_bytes + _RESERVED_SHARED_BYTES) > card.shared_bytes:
        tile_bytes //= 2
    registers, tile = (size // (2 * real_bytes) for size in (THREAD_AMPLITUDE_BYTES, tile_bytes))
    return replace(
        general_limits(real_bytes, states),
        registers=registers,
        backward_registers=registers // 2,
        tile=tile // states,
        forward_tile=tile,
        # A state of one tile stays whole, so that a batch of them never leaves the multiprocessors.
        workers=1 if amplitudes <= tile // states else 1 << (card.multiprocessors.bit_length() - 1),
        shared_tile=tile // 4,
        sweep_operations=192,
        is_straight=True,
        table_cost=8,  # each amplitude takes two loads, and the threads of a warp take different rows
        smallest_stage=1 << 17,
        sum_cost=7 / (registers // 2),
    )
