"""Cut a circuit with channels or measurements into stages, which run once for each history of outcomes.

A stage is an ordinary module on a pure state. What depends on the history comes in through one more
parameter: for each branch of a channel, the factor that keeps the state normalised if it was taken and
otherwise 0; for each condition, 1 or 0.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qcompile.ir.channels import as_channel, gathered, jump
from qcompile.ir.expression import Expression, Scalar, add, apply, entry, scale
from qcompile.ir.interpreter import matrix_of
from qcompile.ir.module import Loop, Module, Node, Readout
from qcompile.ir.operations import (
    Assign,
    Branch,
    Channel,
    Constant,
    Controls,
    Diagonal,
    Entry,
    Gate,
    LevelRotation,
    Linear,
    Matrix,
    ObserveMatrix,
    Operation,
    Rotation,
    Stochastic,
    Summand,
)
from qcompile.ir.transform import is_postselection, map_weights, moved_wires, operations
from qcompile.passes.deferral import involves_outcomes
from qcompile.passes.loops import body_alone, inline_loops
from qcompile.passes.matrices import as_rotation

_MOST_ENTRIES = 256
"""Histories that part within a stage each run all of it, so a stage is kept short."""


class Choice(NamedTuple):
    """A branch to draw. Its factors are entries from `position` on; one more is 1 where it is skipped."""

    position: int
    weights: tuple[Scalar, ...]
    probed: bool
    """Whether the chances are the weights times what the stage before read out, or the weights alone."""
    outcomes: tuple[int, ...]
    bit: int | None
    condition: Controls
    is_lossy: bool = False
    """Whether the chances add up to less than 1, since the other histories are postselected away."""


class Condition(NamedTuple):
    """A condition on the bits, whose truth is the entry at `position`."""

    position: int
    condition: Controls


class Repeat(NamedTuple):
    """A loop of stages."""

    first: int
    times: int
    conditions: frozenset[Controls]
    """Those of its operations. Once no history meets any of them, the other iterations would do nothing."""
    failure_bits: frozenset[int]
    """Those that record that a loop within it has not ended. Such a history need not go on."""


@dataclass(frozen=True)
class Stage:
    """Its events are settled in order before it runs. The history is its module's last parameter."""

    events: tuple[Choice | Condition, ...]
    module: Module
    ends: Repeat | None = None
    """The loop whose last stage it is."""

    @property
    def history_size(self) -> int:
        _, (size,) = self.module.parameters[-1]
        return size


def split_stages(module: Module) -> list[Stage]:
    """The first stage only starts the state. The last has the readouts."""
    splitter = _Splitter(module)
    for node in module.body:
        splitter.add(node)
    splitter.close(*(_for_one_history(readout, module.bits) for readout in module.readouts))
    return splitter.stages


def _for_one_history(readout: Readout, bits: int) -> Readout:
    """A history knows its bits, and learns only at run time how many of the shots are its own."""
    wires = tuple(wire for wire in readout.wires if not bits >> wire & 1)
    return replace(readout, wires=wires, size=0 if readout.kind == "samples" else readout.size, inverted=())


class _Splitter:
    def __init__(self, module: Module) -> None:
        self._name = module.unused_name("history")
        layout = tuple(wire for wire in module.stored_wires if not module.is_bit(wire))
        self._module = replace(module, body=(), readouts=(), layout=layout or (0,))
        self.stages: list[Stage] = []
        self._body: list[Node] = []
        self._events: list[Choice | Condition] = []
        self._size = 0
        self.close()

    def close(self, *readouts: Readout, ends: Repeat | None = None) -> None:
        module, body = self._module, tuple(self._body)
        parameters = (*module.parameters, (self._name, (self._size,)))
        stage = replace(module, parameters=parameters, body=body, readouts=readouts)
        self.stages.append(Stage(tuple(self._events), stage, ends))
        inactive = module.zero_wires & ~moved_wires(body)
        self._module = replace(module, start="resumed", fresh=inactive)
        self._body, self._events, self._size = [], [], 0

    def add(self, node: Node) -> None:
        if self._size >= _MOST_ENTRIES:
            self.close()
        if isinstance(node, Loop) and any(map(self._needs_history, operations(node.body))):
            self._add_loop(node)
        elif isinstance(node, Matrix) and node.postselects:
            level, levels = node.entries[0].row, self._module.dims[node.wires[0]]
            kept = Channel(node.wires, (Branch(1.0, jump(levels, level, level)),), None, node.controls)
            self._add_channel(kept, is_lossy=True)
        elif isinstance(node, Stochastic):
            self._add_channel(as_channel(node, self._module.dims))
        elif isinstance(node, Gate | Matrix) and node.reads & self._module.bits:
            self._add_conditional(node)
        else:
            self._body.append(node)

    def _needs_history(self, node: Node) -> bool:
        return involves_outcomes(node, self._module.bits) or is_postselection(node)

    def _add_loop(self, loop: Loop) -> None:
        body = body_alone(loop)
        if body is None:
            for node in inline_loops((loop,), self._needs_history):
                self.add(node)
            return
        self.close()
        self._module = replace(self._module, fresh=self._module.fresh & ~moved_wires(body))
        first = len(self.stages)
        for node in body:
            self.add(node)
        conditions = frozenset(self._condition_of(each) for each in operations(body))
        failure_bits = frozenset(
            each.bit for each in operations(body) if isinstance(each, Assign) and each.limit
        )
        self.close(ends=Repeat(first, loop.count, conditions, failure_bits))

    def _condition_of(self, operation: Operation) -> Controls:
        return tuple(control for control in operation.controls if self._module.is_bit(control[0]))

    def _entries(self, count: int) -> list[Expression]:
        self._size += count
        return [entry(self._name, position) for position in range(self._size - count, self._size)]

    def _add_channel(self, channel: Channel, *, is_lossy: bool = False) -> None:
        probed = not all(_is_unitary(branch.summands) for branch in channel.branches)
        if probed:
            self.close(_probe(channel))
        weights, _, outcomes = zip(*channel.branches, strict=True)
        self._events.append(
            Choice(self._size, weights, probed, outcomes, channel.bit, channel.controls, is_lossy)
        )
        *factors, skipped = self._entries(len(weights) + 1)
        summands = [
            Summand(apply("multiply", factor, weight), matrix)
            for factor, branch in zip(factors, channel.branches, strict=True)
            for weight, matrix in branch.summands
        ]
        if channel.controls:
            summands.append(Summand(skipped, Constant(np.eye(len(summands[0].matrix.array)))))
        if channel.wires:
            self._body.append(Linear(channel.wires, tuple(summands), origins=channel.origins))

    def _add_conditional(self, gate: Gate | Matrix) -> None:
        dims, condition = self._module.dims, self._condition_of(gate)
        last = self._events[-1] if self._events else None
        if not (isinstance(last, Condition) and last.condition == condition):
            last = Condition(self._size, condition)
            self._events.append(last)
            self._size += 1
        met = entry(self._name, last.position)
        gate = replace(gate, controls=tuple(control for control in gate.controls if control not in condition))
        if isinstance(gate, Diagonal) and all(dims[wire] == 2 for wire in gate.wires):
            gate = as_rotation(gate)
        if isinstance(gate, Rotation | LevelRotation):
            self._body.append(map_weights(gate, lambda angle: apply("multiply", met, angle)))
            return
        identity = np.eye(math.prod(dims[wire] for wire in gate.wires))
        if isinstance(gate, Matrix):
            self._body.append(_matrix_if(met, gate, len(identity)))
            return
        matrix = matrix_of([replace(gate, controls=())], gate.wires, dims)
        summands = Summand(met, Constant(matrix)), Summand(add(1.0, scale(-1.0, met)), Constant(identity))
        self._body.append(Linear(gate.wires, summands, gate.controls, origins=gate.origins))


def _matrix_if(met: Expression, matrix: Matrix, size: int) -> Matrix:
    """The matrix where `met` is 1, and the identity where it is 0."""
    entries = {(level, level): Entry(level, level, 1 - met) for level in range(size)}
    for row, column, real, imag in matrix.entries:
        otherwise = 1 - met if row == column else 0.0
        entries[row, column] = Entry(row, column, met * real + otherwise, met * imag)
    return replace(matrix, entries=tuple(entries.values()))


def _is_unitary(summands: tuple[Summand, ...]) -> bool:
    (weight, matrix), *others = summands
    excess = matrix.array.conj().T @ matrix.array - np.eye(len(matrix.array))
    return not others and weight == 1 and bool(np.abs(excess).max() < 1e-14)


def _probe(channel: Channel) -> Readout:
    """The squared norm that each branch would leave."""
    body = []
    for output, branch in enumerate(channel.branches):
        products = (
            (apply("multiply", left, right), first.array.conj().T @ second.array)
            for left, first in branch.summands
            for right, second in branch.summands
        )
        for summand in gathered((weight, (matrix + matrix.conj().T) / 2) for weight, matrix in products):
            if summand.matrix.array.any():
                body.append(ObserveMatrix(channel.wires, (summand,), output=output))
    return Readout("expval", size=len(channel.branches), body=tuple(body))
