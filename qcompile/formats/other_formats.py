"""Name the format of a file that could not be read. No file that can be read is judged here."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from qcompile._support.errors import ParseError, QCompileError
from qcompile.formats.source import Source

_EXPORT = "export it as OpenQASM"
_LINE = r"(?m)^[ \t]*"

_ANY_FILE = [
    (r"\AQISKIT[\x00-\x1f]", "Qiskit's QPY", "read it with qiskit.qpy.load, and convert with qx.from_qiskit"),
    (r"\A\x1f\x8b", "binary data compressed by gzip", "unpack it first"),
    (r"\APK\x03\x04", "binary data in a zip archive", "unpack it first, or save a spreadsheet as CSV"),
    (r"\A\x80[\x02-\x05]", "a Python pickle", "load it in Python if you trust it, and convert the object"),
    (r"\A\x93NUMPY", "a NumPy array", "read it with numpy.load"),
    (r"\A\x89HDF", "HDF5", "read it with the program that wrote it, and convert the object"),
    (r"\A%PDF-", "PDF", "copy the text out of it"),
    (r"\Aversion https://git-lfs", "a Git LFS pointer", "fetch the file itself with 'git lfs pull'"),
    (r"(?i)\A\s*<(?:!doctype html|html)", "an HTML page", "download the raw file"),
    (r'"cirq_type"\s*:', "Cirq's JSON", "read it with cirq.read_json, and convert with qx.from_cirq"),
    (r'\A\s*\{\s*"(?:cells|nbformat)"\s*:', "a Jupyter notebook", "run it, and convert what it builds"),
]
"""A pattern that the start of a file has, the format's name, and what to do. The first match wins."""

_CIRCUITS = [
    (r'"braketSchemaHeader"\s*:', "Amazon Braket's JSON", f"{_EXPORT}, or pass its 'source' to qx.loads"),
    (r'"qobj_id"\s*:', "Qiskit's Qobj", _EXPORT),
    (r'"commands"\s*:\s*\[', "pytket's JSON", f"{_EXPORT} with pytket.qasm"),
    (r'\A\s*\{\s*"cols"\s*:', "Quirk's JSON", "read it with cirq.quirk_json_to_circuit and qx.from_cirq"),
    (r'"circuit"\s*:\s*\[\s*\{[^{}]*"gate"', "IonQ's JSON", _EXPORT),
    (r"\ABC\xc0\xde|__quantum__(?:qis|rt)__", "QIR", _EXPORT),
    (_LINE + r"(?:import|from) (?:qiskit|cirq|pennylane|pyquil|braket|qcompile|numpy)\b", "a Python script",
     "run it, and convert the circuit that it builds"),
    (_LINE + r"(?:(?:open|import) (?:Microsoft\.Quantum|Std)\.|operation \w+\s*\(.*\)\s*:)", "Q#", _EXPORT),
    (r"(?m)\A(?:\s|#.*+|//.*+)*+version [13](?:\.\d)?[ \t]*;?$", "cQASM", _EXPORT),
    (_LINE + r"QINIT \d", "OriginIR", _EXPORT),
    (_LINE + r'QGate\["', "Quipper's text", _EXPORT),
    (_LINE + r"\.numvars\b", "RevLib's .real", _EXPORT),
    (r"\A\s*name \w+\s+version \d", "Blackbird", "qcompile has no continuous variables"),
    (_LINE + r"(?:DECLARE \w+ |DEFGATE |DEFCIRCUIT |PRAGMA |MEASURE \d|(?:R[XYZ]|C?PHASE)\(.*\) \d)", "Quil",
     _EXPORT),
    (_LINE + r"(?:TICK\b|DETECTOR|OBSERVABLE_INCLUDE|QUBIT_COORDS|REPEAT \d|DEPOLARIZE[12]|[XYZ]_ERROR"
     r"|(?:M|R|MR|MX|MZ|CX|S_DAG|SQRT_\w+)(?: \d+)+[ \t]*$)", "Stim", f"{_EXPORT} with its to_qasm"),
    (_LINE + r"(?:[HXYZST]|CNOT|CZ|SWAP)(?: \d+)+[ \t]*$", "Quil or Stim", _EXPORT),
    (r"\A\s*\d+[ \t]*\n\d+ [a-z]\w* \d", "qsim's text", _EXPORT),
    (r"─{2}.*─{2}", "a drawing of a circuit", _EXPORT),
    (r"(?i)\A\s*&FCI\b", "FCIDUMP", "load_observable() reads it"),
    (_LINE + r"p cnf \d", "DIMACS CNF", "load_dimacs() reads it"),
]  # fmt: skip

_OURS = re.compile(_LINE + r'(?:OPENQASM\b|qreg |qubit[ \[])|"format"\s*:\s*"qcompile')
_SEARCHED_CHARACTERS = 4_000


@contextmanager
def naming_other_formats(source: Source, *, is_circuit: bool) -> Iterator[None]:
    """If the block fails on a file of a known format, name that format in the place of the error."""
    try:
        yield
    except QCompileError:
        start = source.text[:_SEARCHED_CHARACTERS]
        known = _ANY_FILE + _CIRCUITS if is_circuit else _ANY_FILE
        for pattern, name, advice in known:
            # An archive or a page may hold OpenQASM, but OpenQASM's comments may hold anything.
            if re.match(pattern, start) or (re.search(pattern, start) and not _OURS.search(start)):
                wanted = "a circuit" if is_circuit else "an observable"
                reason = f"this looks like {name}, which qcompile does not read as {wanted}; {advice}"
                raise ParseError(reason, source.name, 1, 1) from None
        raise
