"""The intermediate representation, with its text form (docs/ir.md), verifier and reference interpreter."""

from qcompile.ir.interpreter import interpret
from qcompile.ir.module import Module
from qcompile.ir.parser import parse
from qcompile.ir.printer import to_text
from qcompile.ir.verifier import verify

__all__ = ["Module", "interpret", "parse", "to_text", "verify"]
