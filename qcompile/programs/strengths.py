"""Refuse a channel's strength that is outside [0, 1] at the values of a call.

Every strength is checked, also those of channels that the passes drop. They are evaluated natively, as the
phases √p + √(1 - p) of a program on one qubit, which fails where a root is not real.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

from qcompile._support.errors import InvalidValueError
from qcompile._support.validation import INITIAL_STATE
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.channels import check_strength
from qcompile.frontend.gates.statements import Repetition, Statement, instructions
from qcompile.frontend.gates.table import CHANNELS
from qcompile.frontend.symbolic.text import expression_text
from qcompile.ir.expression import Expression, apply, evaluate, postorder
from qcompile.ir.module import Loop, Module, Node
from qcompile.ir.operations import Rotation, Term
from qcompile.methods.arguments import Arguments
from qcompile.methods.options import Options
from qcompile.programs.engine import Engine
from qcompile.programs.results.exact import state_result


class StrengthCheck:
    def __init__(self, circuit: Circuit, options: Options) -> None:
        steps, self._shapes = circuit._recording.statements, circuit.parameters
        self._strengths = {
            (strength, counts): instruction.name
            for instruction, counts in instructions(steps)
            for strength in instruction.angles
            if instruction.name in CHANNELS and isinstance(strength, Expression)
        }
        module = Module((2,), tuple(self._shapes.items()), tuple(_phases(steps, 0)))
        settings = Options(8, frozenset({"cancel_and_merge"}), options.threads)
        self._engine = Engine(module, (state_result(2, settings.dtype),), settings)

    def run(self, arguments: Arguments) -> None:
        if not self._strengths:
            return
        arrays = {name: array for name, array in arguments.arrays.items() if name != INITIAL_STATE}
        arguments = replace(arguments, arrays=arrays)
        try:
            self._engine.raw(arguments, None)
        except InvalidValueError:
            self._name_the_culprit(arguments)
            raise

    def _name_the_culprit(self, arguments: Arguments) -> None:
        for row, ((strength, counts), name) in product(range(arguments.rows), self._strengths.items()):
            user = f"{name}({expression_text(strength, self._shapes)})" + f" in row {row}" * bool(
                arguments.batched
            )
            used = {node.payload for node in postorder([strength]) if node.operator == "counter"}
            for iterations in product(
                *(range(count if loop in used else 1) for loop, count in enumerate(counts))
            ):
                value = evaluate(strength, arguments.row(row).arrays, dict(enumerate(iterations)))
                check_strength(user, value, "; to train one freely, write it as np.sin(x) ** 2")


def _phases(steps: Iterable[Statement], depth: int) -> Iterator[Node]:
    seen = set()
    for step in steps:
        if isinstance(step, Repetition):
            if inner := tuple(_phases(step.body, depth + 1)):
                yield Loop(depth, step.times, inner)
        elif (
            step.name in CHANNELS
            and step.angles
            and isinstance(p := step.angles[0], Expression)
            and p not in seen
        ):
            seen.add(p)
            yield Rotation(
                0, (Term(apply("add", apply("sqrt", p), apply("sqrt", apply("subtract", 1.0, p))), 0),)
            )
