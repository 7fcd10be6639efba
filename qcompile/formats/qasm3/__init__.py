"""OpenQASM 3. Reading runs the file's classical part, and records the gates that it reaches.

| Module                              | Job                                                        |
|-------------------------------------|------------------------------------------------------------|
| `syntax`                            | text to statements, with the reference parser              |
| `reader`, `operations`, `evaluator` | run statements; gates, measurements and calls; expressions |
| `declarations`, `annotation`        | the wires, parameters and bits that a file declares        |
| `scope`, `values`, `outcomes`       | variables; their values; those that depend on measurements |
| `callables`, `forecast`, `budget`   | gates and subroutines; what a statement will and may cost  |
| `modifiers`, `tape`                 | powers and controls; the steps so far, and their circuit   |
| `inversion`                         | measurements that record the opposite level                |
| `export`                            | circuits to text, which needs no parser                    |
"""

from qcompile._support.extras import import_extra
from qcompile.formats.source import FileAngle, Source
from qcompile.frontend.circuits.circuit import Circuit

__all__ = ["read", "read_with_angles"]


def read(source: Source) -> Circuit:
    _require_parser()
    from qcompile.formats.qasm3 import reader, syntax

    return reader.Reader(source).read(syntax.parse(source))


def read_with_angles(source: Source, parameter: str) -> tuple[Circuit, list[FileAngle]]:
    """The circuit with each angle of its top-level gates as an entry of one parameter, in order of use.

    A file that has inputs keeps those as its parameters, and no angles are listed.
    """
    _require_parser()
    from qcompile.formats.qasm3 import reader, syntax

    # Read with numbers first, so that a formula that fails at the file's own values is reported by line.
    statements = list(syntax.parse(source))
    circuit = reader.Reader(source).read(statements)
    if circuit.parameters:
        return circuit, []
    lifting = reader.Reader(source, parameter)
    return lifting.read(statements), lifting.angles


def _require_parser() -> None:
    import_extra("openqasm3", "qasm3")
    import_extra("antlr4", "qasm3")
