"""Read circuits, observables and Boolean formulas from files."""

import os

from qcompile.circuit import Circuit
from qcompile.errors import InvalidValueError
from qcompile.formats import dimacs, openfermion, qasm2, source
from qcompile.observables import PauliSum

__all__ = ["load", "load_dimacs", "load_observable", "loads"]


def load(path: str | os.PathLike[str]) -> Circuit:
    """The circuit in an OpenQASM 2 file. Wires are numbered by register, then by index."""
    return qasm2.read(source.from_file(path))


def loads(text: str) -> Circuit:
    """The circuit in OpenQASM 2 text. It can include no file but the built-in `qelib1.inc`."""
    return qasm2.read(source.from_text(text))


def load_observable(path: str | os.PathLike[str], *, label_order: str | None = None) -> PauliSum:
    """The observable in a file of OpenFermion text, with terms such as `0.5 [X0 Z2]`.

    `label_order` ("wire0_first" or "wire0_last") says which end of a bare label such as `XIZ` is wire 0.
    OpenFermion's terms number their wires, so it has no effect on them.
    """
    if not isinstance(label_order, str | None) or label_order not in (None, "wire0_first", "wire0_last"):
        raise InvalidValueError(f"label_order must be 'wire0_first' or 'wire0_last', not {label_order!r}")
    return openfermion.read(source.from_file(path))


def load_dimacs(path: str | os.PathLike[str]) -> dimacs.Formula:
    """The formula in a DIMACS CNF file: its number of `variables`, and its `clauses` of signed literals."""
    return dimacs.read(source.from_file(path))
