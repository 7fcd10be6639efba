"""The greedy routine that groups operations into sweeps, and those of a sweep into kernels."""

from collections import deque
from collections.abc import Iterable

from qcompile.ir.geometry import Geometry
from qcompile.ir.masks import Span
from qcompile.ir.operations import Observation, Operation


class Group:
    """A tile or a set of registers, as it fills with operations. An empty group takes any operation."""

    def __init__(self, geometry: Geometry, vectors: int, length: int, start: Iterable[int] = ()) -> None:
        self.geometry = geometry
        self.vectors = vectors
        self.length = length
        self.span = Span(start)
        self.taken: list[Operation] = []
        self.load = 0

    def admit(self, operation: Operation) -> bool:
        outer = ~self.geometry.lane_mask
        span = self.span.extended([direction & outer for direction in operation.directions])
        if self.taken and not self.allows(operation, span):
            return False
        self.span = span
        self.taken.append(operation)
        self.load += self.weight(operation)
        return True

    def weight(self, operation: Operation) -> int:
        """What the operation counts for towards the group's length."""
        return 1

    def allows(self, operation: Operation, span: Span) -> bool:
        """Whether the operation may join others, given the span that they would have together."""
        return span is self.span or self.geometry.size(span.basis) <= self.vectors

    def pad(self, directions: Iterable[int], vectors: int) -> None:
        """Take in further directions, as long as the group spans no more than `vectors`."""
        for direction in directions:
            if self.geometry.size(self.span.basis) * self.geometry.extent(direction) > vectors:
                break
            self.span = self.span.extended([direction])


def fill(group: Group, pending: deque[Operation], lookahead: int, patience: int = 0) -> None:
    """Move into the group each pending operation that fits and that no skipped one blocks.

    It gives up after skipping `lookahead` operations and `patience` more for each one taken, which keeps
    compile time linear.
    """
    skipped: list[Operation] = []
    moved = read = 0
    is_ordered = bool(pending) and not isinstance(pending[0], Observation)  # terms of a sum have no order
    while pending and lookahead:
        operation = pending.popleft()
        if operation.moves & read or operation.reads & moved or not group.admit(operation):
            skipped.append(operation)
            lookahead -= 1
            if is_ordered:
                moved |= operation.moves
                read |= operation.reads
        elif group.load >= group.length:
            break
        else:
            lookahead += patience
    pending.extendleft(reversed(skipped))
