"""What `run`, `dump` and `bench` share: the files to read and the options to compile them with."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import qcompile as qx
from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import show
from qcompile.formats import source
from qcompile.formats.observables.labels import MissingLabelOrderError
from qcompile.formats.readers import read_circuit, read_circuit_with_angles
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.lowering import lower_circuit
from qcompile.frontend.symbolic import scopes

ANGLES = "angles"
"""The parameter that holds a file's angles when they are differentiated."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a circuit: OpenQASM 2, OpenQASM 3 or JSON")
    parser.add_argument(
        "--observable",
        metavar="FILE",
        help="OpenFermion text, Pauli labels with coefficients, or JSON; the output is its expectation value",
    )
    parser.add_argument(
        "--label-order",
        choices=["wire0_first", "wire0_last"],
        help="which end of a label such as XIZ is wire 0; Qiskit's labels are wire0_last",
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


def add_parameter_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--param",
        action="append",
        default=[],
        type=_assignment,
        metavar="NAME=VALUE",
        help="a parameter's value: a number, or an array's numbers in row order, separated by commas",
    )


def _assignment(text: str) -> tuple[str, list[float]]:
    name, equals, value = text.rpartition("=")
    with suppress(ValueError):
        if equals:
            return name, [float(number) for number in value.split(",")]
    raise argparse.ArgumentTypeError(
        f"expected NAME=NUMBER or NAME=NUMBER,NUMBER,..., not {source.quote(text)}"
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
    angles: list[source.FileAngle]
    """The entries of ANGLES, if the files have no parameters and a gradient is asked for."""

    @staticmethod
    def load(arguments: argparse.Namespace, gradient_flag: str | None = None) -> Job:
        """Read the files. `gradient_flag` is the option, if any, that asked to differentiate."""
        if gradient_flag and arguments.observable is None:
            raise InvalidValueError(f"{gradient_flag} needs --observable FILE, the quantity to differentiate")
        if arguments.label_order and arguments.observable is None:
            raise InvalidValueError("--label-order needs --observable FILE, whose labels it describes")
        text = source.from_file(arguments.file)  # once, since it may be a pipe
        circuit, angles, observable = read_circuit(text), list[source.FileAngle](), _observable(arguments)
        if observable is not None:
            for name, shape in scopes.shapes_of(observable._scope).items():
                # Unlike `Circuit.parameter`, this allocates nothing for the entries.
                circuit._recording.parameters.setdefault(name, shape)
        if gradient_flag and not circuit.parameters:
            circuit, angles = read_circuit_with_angles(text, ANGLES)
            if not angles:
                raise InvalidValueError(
                    f"{arguments.file}: no top-level gate has an angle for {gradient_flag} to use"
                )
        return Job(arguments, circuit, observable, angles)

    def values(self) -> dict[str, NDArray[np.float64]]:
        """Each parameter's value, from --param. The angles of a file have their own by default."""
        given, shapes = dict(self.arguments.param), self.circuit.parameters
        if len(given) < len(self.arguments.param):
            raise InvalidValueError("--param gives the same name twice")
        if self.angles:
            given.setdefault(ANGLES, [angle.value for angle in self.angles])
        for name in given:
            if name not in shapes:
                known = f"the parameters are {show(list(shapes))}" if shapes else "there are none"
                raise InvalidValueError(f"--param: unknown parameter {show(name)}; {known}")
        values = {}
        for name, shape in shapes.items():
            numbers, size = given.get(name, []), math.prod(shape)
            if len(numbers) != size:
                wanted = f"{size} numbers, for its shape {shape}" if shape else "one number"
                raise InvalidValueError(
                    f"parameter {show(name)} needs {wanted}, and --param NAME=VALUE gives it {len(numbers)}"
                )
            values[name] = np.array(numbers, np.float64).reshape(shape)
        return values

    def compile(
        self, output: Output | None = None, *, disable: Collection[str] = (), comm: object = None
    ) -> qx.Program:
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
            fusion=self.arguments.fusion,
            disable=disable,
            comm=comm,
        )


def _observable(arguments: argparse.Namespace) -> qx.PauliSum | None:
    if arguments.observable is None:
        return None
    try:
        return qx.load_observable(arguments.observable, label_order=arguments.label_order)
    except MissingLabelOrderError as error:
        raise InvalidValueError(error.asking_for("--label-order {}")) from None
