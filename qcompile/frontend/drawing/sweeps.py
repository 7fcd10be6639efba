"""Sketch a compiled program: each sweep, with the gates that it runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count

from qcompile.frontend.drawing.sketch import MAX_DRAWN, Labels, Section, Sketch, labels_of, wire_name
from qcompile.frontend.gates.table import GATES, Instruction
from qcompile.ir.masks import wires_of
from qcompile.ir.module import Exchange, Loop, Module, Node, Sweep
from qcompile.ir.operations import Block, Dense, LevelRotation, Linear, Operation, Permutation, Rotation
from qcompile.ir.transform import gates_of, map_wires, operations


def sketch_sweeps(modules: Sequence[Module]) -> Sketch:
    sections, drawn, left_out = list[Section](), 0, 0
    sweeps = (each for module in modules for each in _sweeps(module.body, ""))
    numbers = count(1)
    for sweep, loops in sweeps:
        if isinstance(sweep, Exchange):
            if drawn < MAX_DRAWN:
                sections.append(Section(f"exchange{loops}", list(map(_labels, gates_of(sweep)))))
            continue
        number = next(numbers)
        gates = [operation for operation in operations(sweep.body) if operation.moves | operation.reads]
        shown = gates[: max(MAX_DRAWN - drawn, 0)]
        drawn, left_out = drawn + len(shown), left_out + len(gates) - len(shown)
        if shown:
            sections.append(Section(f"sweep {number}{loops}", list(map(_labels, shown))))
    module = modules[-1]
    names = {wire: _wire_name(wire, module) for each in modules for wire in each.layout}
    notes = [f"not drawn: the last {left_out} operations"] * bool(left_out)
    return Sketch(dict(sorted(names.items())), sections, notes)


def _sweeps(body: Iterable[Node], loops: str) -> Iterator[tuple[Sweep | Exchange, str]]:
    for node in body:
        if isinstance(node, Loop):
            yield from _sweeps(node.body, f"{loops} for i{node.counter}<{node.count}")
        elif isinstance(node, Sweep | Exchange):
            yield node, loops


def _wire_name(wire: int, module: Module) -> str:
    for qudit, qubits in module.packed:
        if wire in qubits:
            return f"{_wire_name(qudit, module)}.{qubits.index(wire)}"
    is_column = module.doubled <= wire < 2 * module.doubled
    return wire_name(wire - module.doubled * is_column, module.dims[wire]) + "'" * is_column


def _labels(operation: Operation) -> Labels:
    """The passes keep no names, so this finds one from what the operation does."""
    controls = operation.controls
    wires = getattr(operation, "wires", None) or wires_of(_targets(operation))
    if not wires:  # a phase: its last control at level 1 stands for the gate's own wire
        raised = [wire for wire, level in controls if level == 1][-1:]
        wires, controls = tuple(raised), tuple(each for each in controls if each[0] not in raised)
    bare = replace(operation, controls=tuple(each for each in operation.controls if each not in controls))
    name = _fixed_gates().get(map_wires(bare, {wire: k for k, wire in enumerate(wires)})) or _kind(operation)
    return labels_of(Instruction(name, (), wires, controls), {})


def _targets(operation: Operation) -> int:
    bare = replace(operation, controls=())
    return bare.moves | bare.reads


@cache
def _fixed_gates() -> dict[Operation, str]:
    fixed = (gate for gate in GATES.values() if not (gate.angles or gate.controls))
    lowered = ((gate.lower((), tuple(range(gate.wires))), gate.name) for gate in fixed)
    return {body[0]: name for body, name in lowered if len(body) == 1}


def _kind(operation: Operation) -> str:
    match operation:
        case Rotation(flips, (term,)) if flips | term.signs:
            wires = wires_of(flips | term.signs)
            word = "".join("ixzy"[(flips >> wire & 1) + 2 * (term.signs >> wire & 1)] for wire in wires)
            return f"r{word}" if len(word) <= 4 else "rotation"
        case Rotation():
            return "rotation" if _targets(operation) else "p"
        case LevelRotation(_, (first, second), imaginary):
            return f"r{'xy'[imaginary]}[{first},{second}]"
    kinds = {Block: "block", Dense: "matrix", Permutation: "permute", Linear: "channel"}
    return kinds.get(type(operation), "diagonal")
