"""Walking and rebuilding IR."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from qcompile._support.errors import InvalidTypeError
from qcompile.ir.expression import Scalar
from qcompile.ir.masks import mask_of, parity, wires_of
from qcompile.ir.module import Exchange, Kernel, Loop, Module, Node, Snapshot, Sweep
from qcompile.ir.operations import (
    Assign,
    Block,
    Branch,
    Channel,
    Controls,
    Entry,
    Excitation,
    LevelRotation,
    Linear,
    Matrix,
    Measure,
    Observe,
    ObserveIntegrals,
    ObserveMatrix,
    Operation,
    Permutation,
    Reset,
    Rotation,
    Summand,
    Tangent,
    Term,
)

AnyNode = TypeVar("AnyNode", bound=Node)
AnyOperation = TypeVar("AnyOperation", bound=Operation)
_STRUCTURE = (Loop, Sweep, Kernel, Exchange, Snapshot)
"""The nodes that are not operations."""
_CONTAINERS = (Loop, Sweep, Kernel)


def walk(body: Iterable[Node]) -> Iterator[Node]:
    """Every node, containers before their contents. A loop's body is visited once."""
    for node in body:
        yield node
        if isinstance(node, _CONTAINERS):
            yield from walk(node.body)


def operations(body: Iterable[Node]) -> Iterator[Operation]:
    for node in body:
        if not isinstance(node, _STRUCTURE):
            yield node
        elif isinstance(node, _CONTAINERS):
            yield from operations(node.body)


def count_operations(module: Module) -> int:
    """How many operations the body runs, counting every iteration."""
    return sum(count for kind, count in module.census.items() if kind not in _STRUCTURE)


def executed(body: Iterable[Node], repeats: int = 1) -> Iterator[tuple[Node, int]]:
    """Every node, with the number of times that it runs."""
    for node in body:
        yield node, repeats
        if isinstance(node, _CONTAINERS):
            yield from executed(node.body, repeats * node.count if isinstance(node, Loop) else repeats)


def gates_of(exchange: Exchange) -> list[Permutation]:
    """What an exchange does to the whole state."""
    if exchange.control is not None:
        return [Permutation((wire,), (1, 0), ((exchange.control, 1),)) for wire in exchange.global_wires]
    return [swap(2, pair) for pair in zip(exchange.global_wires, exchange.local_wires, strict=True)]


def swap(dimension: int, wires: tuple[int, ...], controls: Controls = ()) -> Permutation:
    levels = range(dimension)
    return Permutation(wires, tuple([low * dimension + high for high in levels for low in levels]), controls)


def moved_wires(body: Iterable[Node]) -> int:
    moved = 0
    for node in walk(body):
        if isinstance(node, Exchange):
            moved |= mask_of(node.global_wires + node.local_wires)
        elif not isinstance(node, _STRUCTURE):
            moved |= node.moves
    return moved


def still_zero(zero: int, body: Iterable[Node]) -> int:
    """The wires that are known to be at level 0 after a body, given the mask of those that were before it."""
    for node in body:
        if isinstance(node, Exchange) and node.local_wires:
            for pair in map(mask_of, zip(node.global_wires, node.local_wires, strict=True)):
                if parity(zero & pair):  # just one of the two is at level 0, and they trade places
                    zero ^= pair
        elif zero:
            zero &= ~moved_wires([node])
    return zero


def cause_of_mixture(module: Module) -> str | None:
    """What makes the module's final state mixed, if anything does."""
    if module.doubled:
        return "a density matrix"
    if module.has(Channel):
        return "noise"
    if module.has(Measure, Assign):
        return "a measurement before the end"
    if module.has(Reset):
        return "a reset" if module.start == "zero" else "a reset of a given start"
    ancillas = (
        module.fresh & ~module.bits & ~mask_of(qubit for _, qubits in module.packed for qubit in qubits)
    )
    return "an ancilla wire" if ancillas else None


def is_lossy(sweep: Sweep) -> bool:
    """Whether the sweep's input cannot be had by undoing it."""
    kinds = {
        type(each) for node in sweep.body for each in (node.body if isinstance(node, Kernel) else (node,))
    }
    return Linear in kinds or Matrix in kinds


def is_entrywise(operation: Operation) -> bool:
    """Whether its derivatives include directions in which the state would not keep its norm."""
    return isinstance(operation, Matrix) or (isinstance(operation, Channel) and operation.entrywise)


def is_postselection(node: Node) -> bool:
    return isinstance(node, Matrix) and node.postselects


def has_postselection(module: Module) -> bool:
    return module.has(Matrix) and any(map(is_postselection, walk(module.body)))


def has_integrals(module: Module) -> bool:
    return any(isinstance(part, ObserveIntegrals) for each in module.readouts for part in each.body)


def given_counts(module: Module) -> list[str]:
    """The parameters that give the counts of loops."""
    if not module.has(Loop):
        return []
    names = (node.given for node in walk(module.body) if isinstance(node, Loop))
    return list(dict.fromkeys(name for name in names if name is not None))


def with_counts(module: Module, counts: Mapping[str, int]) -> Module:
    """The module with these counts for the loops that name them. A loop of no iterations is left out."""

    def fix(body: Iterable[Node]) -> Iterator[Node]:
        for node in body:
            if not isinstance(node, Loop):
                yield node
            elif count := node.count if node.given is None else counts[node.given]:
                yield Loop(node.counter, count, tuple(fix(node.body)))

    return replace(module, body=tuple(fix(module.body)))


def weights(operation: Operation) -> list[Scalar]:
    """The angles or coefficients of an operation's terms, in order."""
    if isinstance(operation, Block):
        return [weight for member in operation.members for weight in weights(member)]
    if isinstance(operation, LevelRotation | Excitation):
        return [operation.angle]
    if isinstance(operation, Tangent):
        return weights(operation.gate)
    if isinstance(operation, Matrix):
        return [part for entry in operation.entries for part in (entry.real, entry.imag)]
    if isinstance(operation, Linear | ObserveMatrix):
        return [summand.weight for summand in operation.summands]
    if isinstance(operation, Channel):
        found: list[Scalar] = []
        for branch in operation.branches:
            found += [branch.weight, *(summand.weight for summand in branch.summands)]
        return found
    return [term.weight for term in operation.terms] if isinstance(operation, Rotation | Observe) else []


def segments(body: Iterable[Node]) -> Iterator[list[Operation] | Loop | Sweep | Kernel | Exchange | Snapshot]:
    """The containers, exchanges and snapshots of a body, and the unbroken runs of operations between them."""
    run: list[Operation] = []
    for node in body:
        if isinstance(node, _STRUCTURE):
            yield from (run, node) if run else (node,)
            run = []
        else:
            run.append(node)
    if run:
        yield run


def map_runs(body: Iterable[Node], rewrite: Callable[[list[Operation]], Iterable[Node]]) -> tuple[Node, ...]:
    """A body with each unbroken run of operations, inside loops too, replaced by what `rewrite` returns.

    Loops and sweeps that this leaves empty are dropped.
    """
    result: list[Node] = []
    for segment in segments(body):
        if isinstance(segment, list):
            result += rewrite(segment)
        elif isinstance(segment, Kernel | Exchange | Snapshot):
            result.append(segment)
        elif inner := map_runs(segment.body, rewrite):
            result.append(replace(segment, body=inner))
    return tuple(result)


def map_sweeps(body: Iterable[Node], rewrite: Callable[[Sweep], Sweep]) -> tuple[Node, ...]:
    def visit(node: Node) -> Node:
        if isinstance(node, Loop):
            return replace(node, body=map_sweeps(node.body, rewrite))
        return rewrite(node) if isinstance(node, Sweep) else node

    return tuple(map(visit, body))


def sections(module: Module) -> Iterator[tuple[tuple[Node, ...], bool]]:
    """The module's body and each readout's, with whether its kernels work on two states at once."""
    yield module.body, module.adjoint
    for readout in module.readouts:
        yield readout.body, module.adjoint or readout.kind == "variance"


def map_sections(module: Module, rewrite: Callable[[tuple[Node, ...], bool], tuple[Node, ...]]) -> Module:
    body, *others = (rewrite(*section) for section in sections(module))
    readouts = tuple(replace(readout, body=new) for readout, new in zip(module.readouts, others, strict=True))
    return replace(module, body=body, readouts=readouts)


def map_weights(node: AnyNode, rewrite: Callable[[Scalar], Scalar]) -> AnyNode:
    if isinstance(node, Rotation | Observe):
        return replace(node, terms=tuple(Term(rewrite(t.weight), t.signs, t.output) for t in node.terms))
    if isinstance(node, Block):
        return replace(node, members=tuple(map_weights(member, rewrite) for member in node.members))
    if isinstance(node, LevelRotation | Excitation):
        return replace(node, angle=rewrite(node.angle))
    if isinstance(node, Tangent):
        return replace(node, gate=map_weights(node.gate, rewrite))
    if isinstance(node, Matrix):
        entries = (
            Entry(row, column, rewrite(real), rewrite(imag)) for row, column, real, imag in node.entries
        )
        return replace(node, entries=tuple(entries))
    if isinstance(node, Linear | ObserveMatrix):
        return replace(node, summands=_map_summands(node.summands, rewrite))
    if isinstance(node, Channel):
        branches = (
            Branch(rewrite(weight), _map_summands(summands, rewrite), outcome)
            for weight, summands, outcome in node.branches
        )
        return replace(node, branches=tuple(branches))
    if isinstance(node, Kernel):
        return replace(node, body=tuple(map_weights(operation, rewrite) for operation in node.body))
    if isinstance(node, Loop | Sweep):
        return replace(node, body=tuple(map_weights(inner, rewrite) for inner in node.body))
    return node


def _map_summands(summands: Iterable[Summand], rewrite: Callable[[Scalar], Scalar]) -> tuple[Summand, ...]:
    return tuple(Summand(rewrite(weight), matrix) for weight, matrix in summands)


def map_operations(body: Iterable[Node], rewrite: Callable[[Operation], Iterable[Node]]) -> tuple[Node, ...]:
    """A body with each operation, inside loops too, replaced by the list that `rewrite` returns for it."""

    def rewrite_run(run: list[Operation]) -> Iterator[Node]:
        for operation in run:
            nodes = rewrite(operation)
            if not isinstance(nodes, Iterable):
                raise InvalidTypeError("map_operations: the function must return a list, such as [operation]")
            yield from nodes

    return map_runs(body, rewrite_run)


def map_wires(node: AnyNode, names: Mapping[int, int] | Sequence[int]) -> AnyNode:
    """An unscheduled node with each wire w renamed to `names[w]`."""

    def rename(mask: int) -> int:
        return mask_of(names[wire] for wire in wires_of(mask))

    def renamed_bit(bit: int | None) -> int | None:
        return None if bit is None else names[bit]

    if isinstance(node, Loop):
        return replace(node, body=tuple(map_wires(inner, names) for inner in node.body))
    assert not isinstance(node, Sweep | Kernel | Exchange | Snapshot), (
        "a schedule or a readout fixes the wires"
    )
    controls = tuple(sorted((names[wire], level) for wire, level in node.controls))
    if isinstance(node, Rotation | Observe):
        terms = tuple(term._replace(signs=rename(term.signs)) for term in node.terms)
        return replace(node, flips=rename(node.flips), terms=terms, controls=controls)
    if isinstance(node, Excitation):
        occupied, empty, signs = map(rename, (node.occupied, node.empty, node.signs))
        return replace(node, occupied=occupied, empty=empty, signs=signs, controls=controls)
    if isinstance(node, Assign):
        return replace(node, bit=names[node.bit], controls=controls)
    if isinstance(node, Measure):
        return replace(node, wire=names[node.wire], bit=renamed_bit(node.bit), controls=controls)
    if isinstance(node, LevelRotation | Reset):
        return replace(node, wire=names[node.wire], controls=controls)
    wires = tuple(names[wire] for wire in node.wires)
    if isinstance(node, Channel):
        return replace(node, wires=wires, bit=renamed_bit(node.bit), controls=controls)
    if isinstance(node, Tangent):
        return replace(node, wires=wires, gate=map_wires(node.gate, names), controls=controls)
    if isinstance(node, Block):
        members = tuple(map_wires(member, names) for member in node.members)
        return replace(node, wires=wires, members=members, controls=controls)
    return replace(node, wires=wires, controls=controls)


def derived_from(new: AnyOperation, *sources: Operation) -> AnyOperation:
    """A pass's new operation, with the origins of the operations that it replaces."""
    origins = {origin for source in sources for origin in source.origins}
    return replace(new, origins=tuple(sorted(origins))) if origins else new


def without_schedule(module: Module) -> Module:
    """The same operations in the same order, out of their sweeps and kernels."""

    def flatten(body: Iterable[Node]) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for node in body:
            if isinstance(node, Loop):
                nodes.append(replace(node, body=flatten(node.body)))
            elif isinstance(node, Exchange):
                nodes.append(replace(node, zero=0))
            elif isinstance(node, Snapshot):
                nodes.append(node)
            else:
                nodes += operations([node])
        return tuple(nodes)

    return map_sections(module, lambda body, _: flatten(body))
