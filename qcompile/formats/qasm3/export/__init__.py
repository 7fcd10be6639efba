"""Write a circuit as OpenQASM 3, in the part of the language that other tools read too."""

from qcompile.formats.qasm3.export.writer import write

__all__ = ["write"]
