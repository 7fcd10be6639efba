"""What `run`, `dump` and `bench` share: the files to read and the options to compile them with."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import qcompile as qx
from qcompile.errors import InvalidValueError
from qcompile.formats import qasm2, source
from qcompile.lowering import lower_circuit
from qcompile.outputs import Output

ANGLES = "angles"
"""The parameter that holds a file's angles when they are differentiated."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="an OpenQASM 2 circuit")
    parser.add_argument(
        "--observable", metavar="FILE", help="OpenFermion text; the output is its expectation value"
    )
    group = parser.add_argument_group("compiler options")
    group.add_argument(
        "--dtype", choices=["complex128", "complex64"], default="complex128", help="default: complex128"
    )
    group.add_argument("--device", default="cpu", help="cpu or cuda; default: cpu")
    group.add_argument("--threads", type=whole_number(1), metavar="N", help="default: every core")
    group.add_argument(
        "--no-fusion", dest="fusion", action="store_false", help="make one sweep for each gate"
    )


def whole_number(minimum: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not (text.isdecimal() and len(text) < 40 and int(text) >= minimum):
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {minimum} up, not {source.quote(text)}"
            )
        return int(text)

    return convert


@dataclass(frozen=True)
class Job:
    arguments: argparse.Namespace
    circuit: qx.Circuit
    observable: qx.PauliSum | None
    angles: list[qasm2.FileAngle]

    @staticmethod
    def load(arguments: argparse.Namespace, gradient_flag: str | None = None) -> Job:
        """Read the files. `gradient_flag` is the option, if any, that asked to differentiate the angles."""
        if gradient_flag and arguments.observable is None:
            raise InvalidValueError(f"{gradient_flag} needs --observable FILE, the quantity to differentiate")
        if gradient_flag:
            circuit, angles = qasm2.read_with_angles(source.from_file(arguments.file), ANGLES)
            if not angles:
                raise InvalidValueError(
                    f"{arguments.file}: no top-level gate has an angle for {gradient_flag} to use"
                )
        else:
            circuit, angles = qx.load(arguments.file), []
        observable = None if arguments.observable is None else qx.load_observable(arguments.observable)
        return Job(arguments, circuit, observable, angles)

    def compile(self, output: Output | None = None, *, fusion: bool = True) -> qx.Program:
        """By default, for the expectation value; else for the state, or a mixture's probabilities."""
        if output is None and self.observable is not None:
            output = qx.expval(self.observable)
        elif output is None:
            output = qx.probabilities() if lower_circuit(self.circuit).mixed_by else qx.state()
        return qx.compile(
            self.circuit,
            output,
            dtype=self.arguments.dtype,
            device=self.arguments.device,
            threads=self.arguments.threads,
            fusion=fusion and self.arguments.fusion,
        )
