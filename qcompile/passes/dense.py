"""Multiply gates into dense blocks, where a cost model says that this is less work."""

import math
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from qcompile.ir.gate_algebra import without_controls
from qcompile.ir.geometry import Geometry
from qcompile.ir.limits import DEFAULT_LIMITS, Limits
from qcompile.ir.masks import mask_of, union, wires_of
from qcompile.ir.module import Module, takes_module
from qcompile.ir.operations import Block, Constant, Dense, Gate, LevelRotation, LinearMap, Operation, Rotation
from qcompile.ir.request import VALUE, Request
from qcompile.ir.transform import derived_from, map_runs, weights
from qcompile.passes.matrices import product, simplest_gate


@takes_module
def fuse_dense(
    module: Module, request: Request = VALUE, spared: int = 0, limits: Limits = DEFAULT_LIMITS
) -> Module:
    """Fuse runs of gates on one qubit, then on two. Wider blocks would not fit in registers.

    The gates on the `spared` wires stay as they are.
    """
    costs = _Costs(Geometry(module).vectors, request, limits.sum_cost)

    # A block moves its wires, which a global one forbids.
    qubits = mask_of(wire for wire, levels in enumerate(module.dims) if levels == 2)
    allowed = qubits & ~mask_of(module.global_wires) & ~spared

    def fuse(run: list[Operation]) -> list[Operation]:
        for width in (1, 2):
            run = _fuse_groups(run, _groups(run, width, allowed), module.dims, costs, bool(spared))
        return run

    return replace(module, body=map_runs(module.body, fuse))


@dataclass(frozen=True)
class _Costs:
    """Costs in vector instructions for each vector of the state."""

    vectors: int
    request: Request
    sum_cost: float

    def of_gate(self, gate: Operation) -> float:
        if isinstance(gate, Block):
            return self.of_block(len(gate.wires), len(gate.members), gate.trained)
        if isinstance(gate, Dense):
            matrix = gate.matrix.array
            parts = np.abs(matrix.view(np.float64))
            products = 2 * np.count_nonzero(parts) / len(matrix)
            only_sums = not gate.controls and parts[parts > 0].min() == parts.max()
            arithmetic = max(products - 2, 1) if only_sums else products
        elif isinstance(gate, Rotation) and gate.flips:
            arithmetic = 2 if len(gate.terms) == 1 and not gate.controls else 4
        else:
            arithmetic = 1  # a permutation, or a share of a phase table
        return self._total(arithmetic, 2 + self.sum_cost if gate.trained else 0, 100)

    def of_block(self, wires: int, symbolic_members: int, trained: bool) -> float:
        levels = 1 << wires
        binding = 100 + (200 + 16 * levels**3) * symbolic_members  # a matrix product a member, on every call
        return self._total(4 * levels, 4 * levels + 2 * levels**2 * self.sum_cost if trained else 0, binding)

    def _total(self, arithmetic: float, accumulation: float, binding: float) -> float:
        """Binding the coefficients happens once for all vectors. A gradient applies each gate three times."""
        forward = arithmetic + binding / self.vectors
        return 3 * forward + accumulation if self.request.has_gradient else forward


@dataclass
class _Group:
    wires: tuple[int, ...]
    anchor: int
    """A position where the whole group could stand."""
    positions: list[int]


def _groups(run: list[Operation], width: int, allowed: int) -> list[_Group]:
    """The longest runs of gates on `width` qubits that nothing else on those qubits interrupts."""
    groups: list[_Group] = []
    latest: dict[int, _Group] = {}
    for position, operation in enumerate(run):
        wires = wires_of(operation.moves | operation.reads)
        current = [latest[wire] for wire in wires if wire in latest]
        fusable = not isinstance(operation, LinearMap | LevelRotation)
        if fusable and current and set(wires) <= set(current[0].wires):
            current[0].positions.append(position)
            continue
        for group in current:
            for wire in group.wires:
                latest.pop(wire, None)
        if fusable and wires and len(wires) <= width and all(allowed >> wire & 1 for wire in wires):
            absorbed = [
                earlier for group in current if len(group.wires) < width for earlier in group.positions
            ]
            group = _Group(wires, position, [*absorbed, position])
            latest.update(dict.fromkeys(wires, group))
            if len(wires) == width:
                groups.append(group)
    return groups


def _fuse_groups(
    run: list[Operation], groups: list[_Group], dims: tuple[int, ...], costs: _Costs, is_tapered: bool
) -> list[Operation]:
    result: list[Operation | None] = list(run)
    for group in groups:
        width = len(group.wires)
        if len(group.positions) < 2:
            continue
        gates = [gate for position in group.positions for gate in _members(run[position])]
        apart = math.fsum(costs.of_gate(run[position]) for position in group.positions)
        symbolic = not all(map(_is_constant, gates))
        if symbolic:
            if costs.request.tangents:  # a rotation's tangent has to follow it, and cannot inside a block
                continue
            if costs.of_block(width, len(gates), any(gate.trained for gate in gates)) >= apart:
                continue
            fused: Gate | None = _block(gates, group.wires, dims)
        else:
            # A product can be sparser than its factors, but finding out for every pair slows compilation.
            if costs.of_block(width, 0, False) >= 2 * apart:
                continue
            fused = simplest_gate(product(gates, group.wires, dims), group.wires)
            if fused and costs.of_gate(fused) >= apart:
                continue
            prepared = union(gate.moves for gate in gates if isinstance(gate, Dense)) if is_tapered else 0
            if prepared & ~(fused.moves & fused.reads if fused else 0):
                continue  # `taper_wires` needs a wire's preparation to move and read it
        for position in group.positions:
            result[position] = None
        if fused:
            result[group.anchor] = derived_from(fused, *(run[position] for position in group.positions))
    return [operation for operation in result if operation is not None]


def _members(operation: Operation) -> tuple[Gate, ...]:
    assert isinstance(operation, Gate)
    return operation.members if isinstance(operation, Block) else (operation,)


def _is_constant(gate: Gate) -> bool:
    return all(isinstance(weight, float) for weight in weights(gate))


def _block(gates: list[Gate], wires: tuple[int, ...], dims: tuple[int, ...]) -> Block:
    members: list[Rotation | Dense] = []
    for constant, neighbours in groupby(gates, _is_constant):
        if constant:
            factors = list(neighbours)
            members.append(derived_from(Dense(wires, Constant(product(factors, wires, dims))), *factors))
        else:
            members.extend(without_controls(gate) for gate in neighbours if isinstance(gate, Rotation))
    return Block(wires, tuple(members))
