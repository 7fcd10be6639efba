"""How a CPU kernel is called: the layout of its run-time data, as 64-bit integers.

    kernel(call, addressing, levels, starts, ψ in, ψ out, λ in, λ out, coefficients, accumulators)

A kernel loops over the *axes* of a tile that are not among its slots. All that varies along the way
(addresses, table rows, control digits) are *selectors*: integers linear in the index. `starts` has their
values at the tile's first vector. Like an odometer, each iteration raises one axis and resets those below
it, so a selector changes by a constant that depends only on that axis.

A change is XORed in. In a mixed-radix kernel it is a pair: a part to XOR, for qubits, and a part to add.
`levels` then lists the axis that each iteration raises; with qubits alone, that is a count of trailing zeros.

`addressing` is `Addressing`, the change from the first register to each, by selector, and then the change
of each selector, by axis. `call` is one `StepData` for each step.
"""

from typing import NamedTuple

SOURCE, TARGET = 0, 1
"""The first two selectors: where a vector is loaded from and stored to, in bytes. The steps' follow."""


class Addressing(NamedTuple):
    iterations: int
    registers: int


class StepData(NamedTuple):
    """Offsets count real numbers."""

    first_table: int
    """The tangents, cosines, weights, matrix or factor."""
    second_table: int
    """The sines, or a looped kernel's room for its inputs."""
    accumulators: int
    lane_mask: int
    control_value: int


ADDRESSING = Addressing(*range(len(Addressing._fields)))
STEP = StepData(*range(len(StepData._fields)))
