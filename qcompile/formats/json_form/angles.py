"""A circuit whose numeric angles are entries of one parameter, for `qcompile run --grad`."""

from qcompile.formats.json_form.circuits import Reader
from qcompile.formats.json_form.document import Field
from qcompile.formats.source import FileAngle, Source
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.symbolic import scopes
from qcompile.frontend.symbolic.arrays import Symbolic
from qcompile.ir.expression import entry


def read(source: Source, root: Field, parameter: str) -> tuple[Circuit, list[FileAngle]]:
    """The file must not declare the parameter itself."""
    angles: list[FileAngle] = []
    offset, line = 0, 1

    class AngleReader(Reader):
        def _number(self, name: str, field: Field, value: float) -> Symbolic:
            nonlocal offset, line
            line += source.text.count("\n", offset, offset := field.offset())
            angles.append(FileAngle(value, name, line))
            return Symbolic(entry(parameter, len(angles) - 1), scopes.CONSTANT)

    circuit = AngleReader(root).read()
    if angles:
        circuit.parameter(parameter, len(angles))
    return circuit, angles
