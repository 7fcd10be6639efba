"""The rules for defining and calling gates that OpenQASM 2 and 3 share.

The errors raised here have no place in the file. The readers add it.
"""

from collections.abc import Container, Sequence
from typing import Generic, TypeVar

from qcompile._support.errors import InvalidValueError
from qcompile.formats import vendor_gates
from qcompile.formats.source import quote
from qcompile.formats.standard_gates import StandardGate

Definition = TypeVar("Definition")


class Namespace(Generic[Definition]):
    """The gates and subroutines that a file has defined so far.

    A file's own definition hides the built-in gate of that name, so the file's matrix is always the one used.
    """

    def __init__(self, built_in: dict[str, StandardGate]) -> None:
        self.built_in = built_in
        self.defined: dict[str, Definition] = {}
        self.being_defined: str | None = None
        """The name whose body is being checked, if there is one."""
        self._used_built_in: set[str] = set()

    def include(self, name: str) -> bool:
        """Take the gates of a built-in file. False if the name is that of another file."""
        gates = vendor_gates.INCLUDES.get(name)
        if gates is not None:
            self.built_in = self.built_in | gates
        return gates is not None

    def check_unused(self, name: str) -> None:
        if name in self.defined:
            raise InvalidValueError(f"{quote(name)} is already defined")
        if name in self._used_built_in:
            raise InvalidValueError(
                f"{name!r} is defined after the built-in {name!r} was used; define it first"
            )

    def find(self, name: str, built_in: Container[str], noun: str) -> Definition | None:
        """The file's definition of a name that is called, or None if the name is built in."""
        if name in self.defined:
            return self.defined[name]
        if name == self.being_defined:
            raise InvalidValueError(f"{quote(name)} calls itself; a definition cannot be recursive")
        if name in built_in:
            self._used_built_in.add(name)
            return None
        if noun == "gate" and name.lower() not in built_in and (hint := vendor_gates.hint(name)):
            raise InvalidValueError(f"unknown gate {name!r}: {hint}")
        if name.lower() in built_in:
            raise InvalidValueError(
                f"unknown {noun} {name!r}; names are case-sensitive, so did you mean {name.lower()!r}?"
            )
        raise InvalidValueError(f"unknown {noun} {quote(name)}: it is neither built in nor defined above")


def check_count(callee: str, noun: str, wanted: int, given: int) -> None:
    if wanted != given:
        plural = "" if wanted == 1 else "s"
        raise InvalidValueError(f"{callee} takes {wanted} {noun}{plural}, not {given}")


def check_measured_bits(bit_count: int, qubit_count: int) -> None:
    if bit_count != qubit_count:
        raise InvalidValueError(f"'measure' needs as many bits as qubits, not {bit_count} for {qubit_count}")


def broadcast_size(gate: str, operands: Sequence[int | Sequence[int]]) -> int:
    """How many gates a call stands for: one for each index of the operands that are whole registers."""
    sizes = set()
    for operand in operands:
        if not isinstance(operand, int):
            sizes.add(len(operand))
    if len(sizes) > 1:
        raise InvalidValueError(f"gate {quote(gate)} is given registers of different sizes: {sorted(sizes)}")
    return sizes.pop() if sizes else 1


def broadcast_wires(operands: Sequence[int | Sequence[int]], index: int) -> list[int]:
    """The wires of one of the gates that a call stands for."""
    return [operand if isinstance(operand, int) else operand[index] for operand in operands]
