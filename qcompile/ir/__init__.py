"""The intermediate representation, with its text form (docs/ir.md), verifier and reference interpreter."""

from qcompile.ir.interpreter import interpret
from qcompile.ir.masks import mask_of, wires_of
from qcompile.ir.module import Exchange, Kernel, Loop, Module, Readout, Snapshot, Sweep
from qcompile.ir.operations import (
    Assign,
    Block,
    Branch,
    Channel,
    Constant,
    Dense,
    Diagonal,
    Entry,
    Excitation,
    LevelRotation,
    Linear,
    Matrix,
    Measure,
    Observe,
    ObserveIntegrals,
    ObserveMatrix,
    Permutation,
    Reset,
    Rotation,
    Summand,
    Tangent,
    Term,
)
from qcompile.ir.parser import parse
from qcompile.ir.printer import to_text
from qcompile.ir.transform import map_operations, map_runs
from qcompile.ir.verifier import verify

__all__ = [
    "Assign",
    "Block",
    "Branch",
    "Channel",
    "Constant",
    "Dense",
    "Diagonal",
    "Entry",
    "Exchange",
    "Excitation",
    "Kernel",
    "LevelRotation",
    "Linear",
    "Loop",
    "Matrix",
    "Measure",
    "Module",
    "Observe",
    "ObserveIntegrals",
    "ObserveMatrix",
    "Permutation",
    "Readout",
    "Reset",
    "Rotation",
    "Snapshot",
    "Summand",
    "Sweep",
    "Tangent",
    "Term",
    "interpret",
    "map_operations",
    "map_runs",
    "mask_of",
    "parse",
    "to_text",
    "verify",
    "wires_of",
]
