"""A kernel's identity: everything that its code depends on, in register and lane coordinates.

Strides, masks and coefficients are run-time data and appear nowhere here, so a few shapes serve a circuit
of any depth, and different circuits share them.
"""

from typing import Literal, NamedTuple, TypeAlias

Mode: TypeAlias = Literal["forward", "backward", "measure", "seed"]
"""
- forward:  run gates on the state ψ.
- backward: run their inverses on ψ and on the cotangent λ, and accumulate the gates' own cotangents.
- measure:  accumulate expectation values from ψ.
- seed:     accumulate them too, and add Hψ to λ.
"""
OBSERVING_MODES = ("measure", "seed")
"""In these a kernel reads ψ, and leaves it as it is."""


def state_count(mode: Mode) -> int:
    """A kernel holds ψ alone, or λ too."""
    return 2 if mode in ("backward", "seed") else 1


class Guard(NamedTuple):
    """How a step's controls reach it."""

    active: tuple[bool, ...]
    """For each register, whether it meets the controls that lie in slots."""
    by_lane: bool
    """Whether a lane mask selects among the lanes."""
    by_iteration: bool
    """Whether a selector decides if the step runs at all."""


class PauliStep(NamedTuple):
    """Mixes each amplitude with one partner: a rotation, a phase table or a part of an observable.

    Its coefficients are rows of a table. With a single word, `signs` says which registers take the negative
    of one shared row. Otherwise each register selects its own row.
    """

    partners: tuple[int, ...]
    lane_flips: int
    imaginary: bool
    signs: tuple[bool, ...] | None
    selects: bool
    """Whether the row changes from one iteration to the next."""
    by_lane: bool
    """Whether a row holds a coefficient for each lane, or one for all."""
    accumulates: bool
    guard: Guard
    omits_cosine: bool = False
    """Whether it runs as ψ + tan·Kψ, as `RescaleStep` explains."""
    raises: tuple[bool, ...] | None = None
    """For a `Tangent`, the registers in which its outer wires are all at level 1. Each of them gains a
    multiple of its partner. Going backward, λ passes the other way, with coefficients of its own."""

    @property
    def halved(self) -> bool:
        """Whether the terms of an expectation value come in equal pairs, of which one is computed."""
        return self.partners[0] != 0


Part: TypeAlias = Literal[-1, 0, 1, "loaded"]


class MatrixStep(NamedTuple):
    """Multiplies each group of registers by a matrix.

    Output i takes from input j with its lanes XORed by each of `shifts`. `pattern` has the real and the
    imaginary part of those coefficients, in the order (i, j, shift). An empty `groups` asks for a loop over
    a run-time number of vectors instead.
    """

    groups: tuple[tuple[int, ...], ...]
    shifts: tuple[int, ...]
    pattern: tuple[tuple[Part, Part], ...]
    accumulates: bool
    guard: Guard
    summed: bool = False
    """Whether the matrix is an observable or a linear map. Only its loaded parts then have coefficients and
    accumulators, and the backward pass applies it to λ alone."""

    @property
    def by_lane(self) -> bool:
        return len(self.shifts) > 1


class RescaleStep(NamedTuple):
    """Multiplies in the factors that earlier steps left out, when the binder asks for it.

    A single word's rotation runs as ψ + tan·Kψ, half the arithmetic of cos·ψ + sin·Kψ. The product of the
    cosines is a *deferred scale factor*, which is multiplied in when it falls below a bound or the
    sweep ends. Each cosine is kept away from zero, by less than the rounding of its precision.
    """


Step: TypeAlias = PauliStep | MatrixStep | RescaleStep


class KernelShape(NamedTuple):
    mode: Mode
    real_bytes: int
    width: int
    registers: int
    mixed_radix: bool
    """Whether a qudit is addressed, which takes additions beside the XORs."""
    steps: tuple[Step, ...]
    is_real: bool = False
    """Whether the imaginary parts are known to be zero, and are neither loaded nor stored."""
    copies_state: bool = False
    """Whether a kernel that only reads ψ stores it as well, to fill the tile buffer."""
    interleaves: bool = False
    """Whether it stores NumPy's complex layout, as the last kernel before `state` does."""

    @property
    def states(self) -> int:
        return state_count(self.mode)

    @property
    def looped(self) -> bool:
        """Whether its one step is a matrix too large for registers, which is applied in a loop."""
        return any(isinstance(step, MatrixStep) and not step.groups for step in self.steps[:1])


def selector_count(step: Step) -> int:
    """A step's selectors are that of its table row, then that of its controls; either may be absent."""
    if isinstance(step, RescaleStep):
        return 0
    has_row_selector = isinstance(step, PauliStep) and step.selects
    return [has_row_selector, step.guard.by_iteration].count(True)
