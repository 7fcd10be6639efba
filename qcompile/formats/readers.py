"""Choose the reader for a circuit's text by its content."""

from typing import Protocol

from qcompile._support.extras import import_extra
from qcompile.formats.other_formats import naming_other_formats
from qcompile.formats.source import FileAngle, Source
from qcompile.frontend.circuits.circuit import Circuit


class _Reader(Protocol):
    """The module that reads one format."""

    def read(self, source: Source, /) -> Circuit: ...
    def read_with_angles(self, source: Source, parameter: str, /) -> tuple[Circuit, list[FileAngle]]: ...


def read_circuit(source: Source) -> Circuit:
    with naming_other_formats(source, is_circuit=True):
        return _reader_for(source).read(source)


def read_circuit_with_angles(source: Source, parameter: str) -> tuple[Circuit, list[FileAngle]]:
    """Read a circuit that has no parameters so that it can be differentiated.

    The angles of its top-level gates become the entries of one parameter of the given name, and the list
    describes each entry. An angle inside a gate's definition stays a constant.
    """
    with naming_other_formats(source, is_circuit=True):
        return _reader_for(source).read_with_angles(source, parameter)


def _reader_for(source: Source) -> _Reader:
    if source.is_json or source.text.lstrip().startswith("["):
        from qcompile.formats.json_form import circuits

        return circuits

    from qcompile.formats.qasm2.version import is_version_3

    if is_version_3(source):
        import_extra("openqasm3", "qasm3")
        import_extra("antlr4", "qasm3")
        from qcompile.formats.qasm3 import reader

        return reader

    from qcompile.formats.qasm2 import builder

    return builder
