"""Sketch a compiled program: each sweep, with the gates that it runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from qcompile.frontend.drawing.sketch import MAX_DRAWN, Labels, Section, Sketch, labels_of, wire_name
from qcompile.frontend.gates.table import GATES, Instruction
from qcompile.frontend.observables.words import letters_of
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Exchange, Loop, Module, Node, Sweep
from qcompile.ir.operations import (
    Block,
    Dense,
    Excitation,
    LevelRotation,
    Linear,
    Matrix,
    Operation,
    Permutation,
    Rotation,
)
from qcompile.ir.transform import gates_of, map_wires, operations


def sketch_sweeps(modules: Sequence[Module]) -> Sketch:
    sections: list[Section] = []
    number = drawn = left_out = 0
    for sweep, loops in _sweeps([node for module in modules for node in module.body], ""):
        if isinstance(sweep, Exchange):
            if drawn < MAX_DRAWN:
                sections.append(Section(f"exchange{loops}", list(map(_labels, gates_of(sweep)))))
            continue
        number += 1
        gates = [operation for operation in operations(sweep.body) if operation.moves | operation.reads]
        shown = gates[: max(MAX_DRAWN - drawn, 0)]
        drawn += len(shown)
        left_out += len(gates) - len(shown)
        if shown:
            sections.append(Section(f"sweep {number}{loops}", list(map(_labels, shown))))
    names = {wire: _wire_name(wire, module) for module in modules for wire in module.layout}
    notes = [f"not drawn: the last {left_out} operations"] if left_out else []
    return Sketch(dict(sorted(names.items())), sections, notes)


def _sweeps(body: Iterable[Node], loops: str) -> Iterator[tuple[Sweep | Exchange, str]]:
    """Yield each sweep and exchange, with a text that describes the loops around it."""
    for node in body:
        if isinstance(node, Loop):
            yield from _sweeps(node.body, f"{loops} for i{node.counter}<{node.given or node.count}")
        elif isinstance(node, Sweep | Exchange):
            yield node, loops


def _wire_name(wire: int, module: Module) -> str:
    for qudit, qubits in module.packed:
        if wire in qubits:
            return f"{_wire_name(qudit, module)}.{qubits.index(wire)}"
    if module.doubled <= wire < 2 * module.doubled:  # the column index of a density matrix
        return wire_name(wire - module.doubled, module.dims[wire]) + "'"
    return wire_name(wire, module.dims[wire])


def _labels(operation: Operation) -> Labels:
    """The IR has no names of gates, so this finds a name from what the operation does."""
    controls = operation.controls
    if isinstance(operation, Excitation):
        moved = wires_of(operation.occupied) + wires_of(operation.empty)
        return labels_of(Instruction("excite", (), moved, controls), {})
    wires = getattr(operation, "wires", None) or wires_of(_targets(operation))
    if not wires:  # a phase: its last control at level 1 stands for the gate's own wire
        wires = tuple(wire for wire, level in controls if level == 1)[-1:]
        controls = tuple((wire, level) for wire, level in controls if wire not in wires)
    bare = replace(operation, controls=tuple(each for each in operation.controls if each not in controls))
    name = _fixed_gates().get(map_wires(bare, {wire: k for k, wire in enumerate(wires)})) or _kind(operation)
    return labels_of(Instruction(name, (), wires, controls), {})


def _targets(operation: Operation) -> int:
    bare = replace(operation, controls=())
    return bare.moves | bare.reads


@cache
def _fixed_gates() -> dict[Operation, str]:
    """Map the operation of each gate that has no angles and no controls to the gate's name."""
    fixed = (gate for gate in GATES.values() if not (gate.angles or gate.controls))
    lowered = ((gate.lower((), tuple(range(gate.wires))), gate.name) for gate in fixed)
    return {body[0]: name for body, name in lowered if len(body) == 1}


def _kind(operation: Operation) -> str:
    match operation:
        case Rotation(flips, (term,)) if flips | term.signs:
            word = "".join(letter.lower() for _, letter in letters_of(flips, term.signs))
            return f"r{word}" if len(word) <= 4 else "rotation"
        case Rotation():
            return "rotation" if _targets(operation) else "p"
        case LevelRotation(_, (first, second), imaginary):
            return f"{'ry' if imaginary else 'rx'}[{first},{second}]"
    kinds = {Block: "block", Dense: "matrix", Matrix: "matrix", Permutation: "permute", Linear: "channel"}
    return kinds.get(type(operation), "diagonal")
