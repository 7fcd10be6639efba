"""What is wanted of a program. A program is compiled once for each request that its calls make."""

from typing import Literal, NamedTuple, TypeAlias

Start: TypeAlias = Literal["zero", "state", "density"]
"""A call starts from |0…0⟩, or from the caller's state vector or density matrix."""
Derivative: TypeAlias = Literal["none", "by parameters", "by start"]
"""A gradient by the start comes with the gradient by the parameters."""
Tangents: TypeAlias = tuple[tuple[str, ...], ...]
"""For each direction of a derivative, the parameters in which it is not zero, in declaration order."""


class Request(NamedTuple):
    start: Start = "zero"
    derivative: Derivative = "none"
    tangents: Tangents = ()
    """The readouts are differentiated along each of these. A gradient is then that of the derivative."""

    @property
    def has_gradient(self) -> bool:
        return self.derivative != "none"


VALUE = Request()
GRADIENT = Request(derivative="by parameters")
