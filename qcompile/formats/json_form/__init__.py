"""The project's own JSON form of circuits and observables, which loses nothing. docs/json.md defines it."""

from qcompile.formats.json_form import angles, circuits, header, observables
from qcompile.formats.json_form.document import Field, parse, render
from qcompile.formats.source import FileAngle, Source
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.observables.pauli_sum import PauliSum

__all__ = ["read", "read_observable", "read_with_angles", "write"]


def read(source: Source) -> Circuit:
    return circuits.Reader(_circuit_document(source)).read()


def read_with_angles(source: Source, parameter: str) -> tuple[Circuit, list[FileAngle]]:
    """The circuit with each number that is a gate's angle as an entry of a new parameter, in file order."""
    return angles.read(source, _circuit_document(source), parameter)


def read_observable(root: Field) -> PauliSum:
    header.check(root, header.OBSERVABLE)
    return observables.read(root)


def write(value: Circuit | PauliSum) -> str:
    if isinstance(value, Circuit):
        return render(header.of(header.CIRCUIT) | circuits.write(value))
    return render(header.of(header.OBSERVABLE) | observables.write(value))


def _circuit_document(source: Source) -> Field:
    root = parse(source)
    header.check(root, header.CIRCUIT)
    return root
