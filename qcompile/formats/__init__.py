"""Read and write circuits and observables, and read Boolean formulas.

Each format is imported when a file of that format is met, so that a program pays only for what it reads.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.files import check_path, replacing
from qcompile._support.validation import show
from qcompile.formats import source
from qcompile.formats.other_formats import naming_other_formats
from qcompile.formats.readers import read_circuit
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.pauli_sum import PauliSum

if TYPE_CHECKING:
    from qcompile.formats.dimacs import Formula

__all__ = ["load", "load_dimacs", "load_observable", "loads", "save"]


def load(path: str | os.PathLike[str]) -> Circuit:
    """The circuit in a file of OpenQASM 2, OpenQASM 3 or JSON, which are told apart by content."""
    return read_circuit(source.from_file(path))


def loads(text: str) -> Circuit:
    """The circuit in text of any format that `load` reads. It can include only the built-in files."""
    return read_circuit(source.from_text(text))


def load_observable(path: str | os.PathLike[str], *, label_order: str | None = None) -> PauliSum:
    """The observable in a file of Pauli labels, FCIDUMP or JSON, or as another framework prints it.

    `label_order` ("wire0_first" or "wire0_last") says which end of a bare label such as `XIZ` is wire 0.
    It has no effect on terms that number their wires.
    """
    from qcompile.formats.observables import reader

    if not isinstance(label_order, str | None) or label_order not in (None, "wire0_first", "wire0_last"):
        raise InvalidValueError(f"label_order must be 'wire0_first' or 'wire0_last', not {label_order!r}")
    text = source.from_file(path)
    with naming_other_formats(text, is_circuit=False):
        return reader.read(text, label_order)


def load_dimacs(path: str | os.PathLike[str]) -> Formula:
    """The formula in a DIMACS CNF file: its number of `variables`, and its `clauses` of signed literals."""
    from qcompile.formats import dimacs

    return dimacs.read(source.from_file(path))


def save(circuit: Circuit | PauliSum, path: str | os.PathLike[str]) -> None:
    """Write a circuit as OpenQASM 3 (`.qasm`, `.qasm3`) or JSON (`.json`), or an observable as JSON.

    The file is replaced whole, or not at all.
    """
    if not isinstance(circuit, Circuit | PauliSum):
        raise InvalidTypeError(f"save: expected a Circuit or an observable, then a path; got {show(circuit)}")
    if isinstance(circuit, Circuit) and circuit._renumbered:
        qubit = min(circuit._renumbered, key=circuit._wire_of.__getitem__)
        raise InvalidValueError(
            f"save: {show(qubit)} is wire {circuit._wire_of[qubit]} here but not in an operator, and "
            "a file holds only wire numbers; convert the circuit and its operators with one list of qubits"
        )
    name = check_path(path)
    suffix = Path(name).suffix.lower()
    if suffix == ".json":
        from qcompile.formats.json_form import circuits, observables

        text = circuits.write(circuit) if isinstance(circuit, Circuit) else observables.write(circuit)
    elif suffix not in (".qasm", ".qasm3"):
        raise InvalidValueError(f"save: {name} must end in .qasm, .qasm3 or .json, which sets the format")
    elif isinstance(circuit, PauliSum):
        raise InvalidValueError("save: OpenQASM 3 cannot hold an observable; save it as .json")
    else:
        from qcompile.formats.qasm3.export import writer

        text = writer.write(circuit)
    with replacing(path) as file:
        file.write(text.encode())
