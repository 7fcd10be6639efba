"""Phase differences from a table of every phase. Samples and masks are indices into it."""

from qcompile.backends.common.native.primitives import Pointer, advance, native


@native
def butterflies(first: int, last: int, table: Pointer, size: int, least_stride: int) -> None:
    """The stages of a Walsh-Hadamard transform from a stride up. An item is a block of `size` entries."""
    stride = least_stride
    while stride < size:
        pairs = size // (2 * stride)
        for pair in range(first * pairs, last * pairs):
            low, high = advance(table, 2 * pair * stride), advance(table, (2 * pair + 1) * stride)
            for index in range(stride):
                low[index], high[index] = low[index] + high[index], low[index] - high[index]
        stride *= 2


@native
def look_up(
    first: int, last: int, samples: Pointer, length: int, masks: Pointer, table: Pointer, rows: Pointer
) -> None:
    """φ(z) - φ(z⊕a). An item is an operator."""
    for operator in range(first, last):
        row, mask = advance(rows, operator * length), masks[operator]
        for index in range(length):
            row[index] = table[samples[index]] - table[samples[index] ^ mask]


@native
def pull_look_up(
    first: int, last: int, samples: Pointer, length: int, masks: Pointer, rows: Pointer, table: Pointer
) -> None:
    """The transpose of `look_up`. Operators write to the same entries, so this one is for a single thread."""
    for operator in range(first, last):
        row, mask = advance(rows, operator * length), masks[operator]
        for index in range(length):
            table[samples[index]] += row[index]
            table[samples[index] ^ mask] -= row[index]
