"""Parameters as inputs, and angles as expressions of them."""

import math
import re
from itertools import product
from typing import NamedTuple

from qcompile.formats.qasm3 import annotation
from qcompile.formats.qasm3.export.definitions import DEFINED, STANDARD
from qcompile.formats.qasm3.functions import BUILT_IN_FUNCTIONS
from qcompile.formats.qasm3.values import CONSTANTS
from qcompile.ir.expression import BINARY_OPERATORS, Expression, Scalar, postorder

_KEYWORDS = """
    OPENQASM angle array barrier bit bool box break cal case complex const continue creg ctrl def default
    defcal defcalgrammar delay duration durationof else end extern false float for gate gphase if im imag in
    include input int inv let measure mutable negctrl nop output pow pragma qreg qubit readonly real reset
    return rotl rotr sizeof stretch switch true uint void while U
"""
_RESERVED = {*_KEYWORDS.split(), *STANDARD, *DEFINED, *BUILT_IN_FUNCTIONS, *CONSTANTS}
# Registers, loop counters, named parts, matrices, Pauli rotations, and the arguments of definitions.
_GENERATED = re.compile(r"[qc]|(?:i|part|unitary|diagonal|[pq])\d+|(?:pauli_)?r[xyz]+")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_Α-ΡΣ-Ωα-ω]")

_PRECEDENCE = {"add": 1, "subtract": 1, "multiply": 2, "divide": 2, "power": 4}
_SIGNED = 3
_ATOM = 5
# Beyond these a part gets a name: parsers recurse, and shared parts would grow exponentially as text.
_MAX_DEPTH = 64
_MAX_LENGTH = 4_000


class _Text(NamedTuple):
    text: str
    precedence: int = _ATOM
    depth: int = 0

    def within(self, precedence: int) -> str:
        """The text as an operand, in parentheses if it binds less tightly than `precedence`."""
        return f"({self.text})" if self.precedence < precedence else self.text


class Angles:
    """Writes angles, and collects the declarations of the inputs and variables that they use."""

    def __init__(self, parameters: dict[str, tuple[int, ...]]) -> None:
        self.declarations: list[str] = []
        self._inputs: dict[str, list[str]] = {}
        self._texts: dict[Expression, _Text] = {}
        self._parts = 0
        taken = set(_RESERVED)
        for name, shape in parameters.items():
            stem = _NOT_IN_A_NAME.sub("_", name)
            if stem[0].isdigit():
                stem = f"_{stem}"
            while any(each in taken or _GENERATED.fullmatch(each) for each in _entry_names(stem, shape)):
                stem += "_"
            names = self._inputs[name] = _entry_names(stem, shape)
            taken.update(names)
            if shape or stem != name:
                self.declarations.append(annotation.write(name, shape))
            self.declarations += [f"input float[64] {each};" for each in names]

    def text(self, angle: Scalar) -> str:
        for node in postorder([angle], self._texts):
            text = self._compose(node)
            if text.depth > _MAX_DEPTH or len(text.text) > _MAX_LENGTH:
                self.declarations.append(f"float[64] part{self._parts} = {text.text};")
                text = _Text(f"part{self._parts}")
                self._parts += 1
            self._texts[node] = text
        return self._operand(angle).text

    def _operand(self, value: Scalar) -> _Text:
        if isinstance(value, Expression):
            return self._texts[value]
        return _Text(repr(float(value)), _SIGNED if math.copysign(1, value) < 0 else _ATOM)

    def _compose(self, node: Expression) -> _Text:
        if node.operator == "entry":
            name, offset = node.payload
            return _Text(self._inputs[name][offset])
        operands = [self._operand(operand) for operand in node.operands]
        depth = 1 + max(operand.depth for operand in operands)
        if node.operator == "tanh":  # OpenQASM has no tanh.
            text = f"1.0 - 2.0 / (exp(2.0 * {operands[0].within(_ATOM)}) + 1.0)"
            return _Text(text, _PRECEDENCE["subtract"], depth + 4)
        if node.operator not in BINARY_OPERATORS:
            return _Text(f"{node.operator}({operands[0].text})", _ATOM, depth)
        (left, right), precedence = operands, _PRECEDENCE[node.operator]
        if node.operator == "multiply" and node.operands[0] == -1:
            return _Text(f"-{right.within(_ATOM)}", _SIGNED, depth)
        # The right side keeps its parentheses even under + and *, so that rounding is the same.
        right_text = right.within(precedence + 1)
        left_text = left.within(precedence + 1 if node.operator == "power" else precedence)
        return _Text(f"{left_text} {BINARY_OPERATORS[node.operator]} {right_text}", precedence, depth)


def _entry_names(stem: str, shape: tuple[int, ...]) -> list[str]:
    """Indices are padded with zeros, so tools that sort parameters by name keep the entries in order."""
    axes = [[f"{index:0{len(str(length - 1))}}" for index in range(length)] for length in shape]
    return ["_".join((stem, *indices)) for indices in product(*axes)]
