"""The OpenQASM 2 reader: tokens -> parser (a checked listing) -> builder (a circuit)."""

from qcompile.formats.qasm2.builder import build, build_with_angles
from qcompile.formats.qasm2.parser import parse
from qcompile.formats.source import FileAngle, Source
from qcompile.frontend.circuits.circuit import Circuit

__all__ = ["read", "read_with_angles"]


def read(source: Source) -> Circuit:
    return build(parse(source))


def read_with_angles(source: Source, parameter: str) -> tuple[Circuit, list[FileAngle]]:
    """The circuit with each angle of its top-level gates as an entry of one parameter, in file order."""
    return build_with_angles(parse(source), parameter)
