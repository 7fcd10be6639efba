"""What `run`, `dump` and `bench` share: the files to read and the options to compile them with."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import qcompile as qx
from qcompile import ir
from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import show
from qcompile.formats import source
from qcompile.formats.observables.labels import MissingLabelOrderError
from qcompile.formats.readers import read_circuit, read_circuit_with_angles
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.lowering import lower_circuit
from qcompile.frontend.symbolic import scopes
from qcompile.ir.transform import cause_of_mixture

ANGLES = "angles"
"""The parameter that holds a file's angles when they are differentiated."""
_IR_HEADER = re.compile(r"(\s|#.*\n)*+(qcompile-ir|wires|dims)\s+\d")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a circuit: OpenQASM 2, OpenQASM 3, JSON or IR text")
    parser.add_argument(
        "--observable",
        metavar="FILE",
        help="OpenFermion text, Pauli labels with coefficients, FCIDUMP or JSON; the output is its "
        "expectation value",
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
    group.add_argument(
        "--disable", action="append", default=[], metavar="PASS", help="leave out a pass; it may be repeated"
    )
    group.add_argument(
        "--method", metavar="NAME", help="how to hold the state; default: the cheapest exact way"
    )
    group.add_argument(
        "--max-bond", type=whole_number(1), metavar="N", help="for --method mps; default: none"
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
    circuit: qx.Circuit | ir.Module
    observable: qx.PauliSum | None = None
    angles: Collection[source.FileAngle] = ()
    """The entries of ANGLES, if the files have no parameters and a gradient is asked for."""

    @staticmethod
    def load(arguments: argparse.Namespace, gradient_flag: str | None = None) -> Job:
        """Read the files. `gradient_flag` is the option, if any, that asked to differentiate."""
        if arguments.label_order and arguments.observable is None:
            raise InvalidValueError("--label-order needs --observable FILE, whose labels it describes")
        text = source.from_file(arguments.file)  # once, since it may be a pipe
        if _IR_HEADER.match(text.text):
            if arguments.observable is not None:
                raise InvalidValueError(
                    f"{arguments.file} is IR with its own readouts; leave out --observable"
                )
            return Job(arguments, ir.parse(text.text, name=arguments.file))
        if gradient_flag and arguments.observable is None:
            raise InvalidValueError(f"{gradient_flag} needs --observable FILE, the quantity to differentiate")
        circuit, observable = read_circuit(text), _observable(arguments)
        if observable is not None:
            for name, declared in scopes.declarations_of(observable._scope).items():
                # Unlike `Circuit.parameter`, this allocates nothing for the entries.
                circuit._recording.parameters.setdefault(name, declared)
        for name, declared in circuit._recording.parameters.items():
            if gradient_flag and declared.dtype is complex:
                raise InvalidValueError(
                    f"{gradient_flag} gives only real gradients, and parameter {show(name)} is complex; use "
                    "program.value_and_grad in Python"
                )
        if not gradient_flag or circuit.parameters:
            return Job(arguments, circuit, observable)
        circuit, angles = read_circuit_with_angles(text, ANGLES)
        if not angles:
            raise InvalidValueError(
                f"{arguments.file}: no top-level gate has an angle for {gradient_flag} to use"
            )
        return Job(arguments, circuit, observable, angles)

    def values(self) -> dict[str, NDArray[np.float64]]:
        """Each parameter's value, from --param. The angles of a file have their own by default."""
        given, shapes = dict(self.arguments.param), dict(self.circuit.parameters)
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

    def is_mixed(self) -> bool:
        """Whether the state is held as a mixture, which has no amplitudes."""
        from qcompile.methods.choice import method_named

        method = method_named(self.arguments.method)
        module = self.circuit if isinstance(self.circuit, ir.Module) else lower_circuit(self.circuit).module
        return cause_of_mixture(module) is not None or (method is not None and method.holds_mixture)

    def compile(
        self,
        output: Output | None = None,
        *,
        disable: Collection[str] = (),
        comm: object = None,
        tier: str | None = None,
    ) -> qx.Program:
        """By default the output is the expectation value, or else the state, or a mixture's probabilities."""
        arguments = self.arguments
        outputs = [] if isinstance(self.circuit, ir.Module) else [output or self._default_output()]
        return qx.compile(
            self.circuit,
            *outputs,
            dtype=arguments.dtype,
            device=arguments.device,
            threads=arguments.threads,
            fusion=arguments.fusion,
            disable=[*arguments.disable, *disable],
            method=arguments.method,
            max_bond=arguments.max_bond,
            comm=comm,
            tier=tier,
        )

    def _default_output(self) -> Output:
        if self.observable is not None:
            return qx.expval(self.observable)
        return qx.probabilities() if self.is_mixed() else qx.state()


def _observable(arguments: argparse.Namespace) -> qx.PauliSum | None:
    if arguments.observable is None:
        return None
    try:
        return qx.load_observable(arguments.observable, label_order=arguments.label_order)
    except MissingLabelOrderError as error:
        raise InvalidValueError(error.asking_for("--label-order {}")) from None
