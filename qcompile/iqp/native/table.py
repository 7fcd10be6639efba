"""The forward and backward passes of `differences.Table`. Here samples and masks are table indices."""

from qcompile.backends.common.native.primitives import Pointer, advance, native


@native
def butterflies(first: int, last: int, table: Pointer, size: int, least_stride: int) -> None:
    """Run a Walsh-Hadamard transform's stages from `least_stride` up. An item is `size` entries."""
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
    """Fill each operator's row with φ(z) - φ(z⊕a). An item is an operator."""
    for operator in range(first, last):
        row = advance(rows, operator * length)
        mask = masks[operator]
        for index in range(length):
            row[index] = table[samples[index]] - table[samples[index] ^ mask]


@native
def look_up_backward(
    first: int, last: int, samples: Pointer, length: int, masks: Pointer, rows: Pointer, table: Pointer
) -> None:
    """The backward pass of `look_up`. Operators write to the same entries, so only one thread may run it."""
    for operator in range(first, last):
        row = advance(rows, operator * length)
        mask = masks[operator]
        for index in range(length):
            table[samples[index]] += row[index]
            table[samples[index] ^ mask] -= row[index]
