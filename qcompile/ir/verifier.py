"""Checks the rules that passes keep and back ends rely on, in one walk over a module."""

import math
from collections.abc import Iterable, Sequence
from typing import NoReturn, get_args

import numpy as np

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile.ir.channels import as_channel
from qcompile.ir.excitations import MOST_FLIPS
from qcompile.ir.masks import Span, first_wire, mask_of, parity, union, wires_of
from qcompile.ir.module import (
    Exchange,
    Kernel,
    Loop,
    Module,
    Node,
    Readout,
    ReadoutKind,
    Snapshot,
    Sweep,
    takes_module,
)
from qcompile.ir.operations import (
    Assign,
    Block,
    Channel,
    Constant,
    Dense,
    Diagonal,
    Excitation,
    LevelRotation,
    Linear,
    Matrix,
    Measure,
    Observation,
    Observe,
    ObserveIntegrals,
    ObserveMatrix,
    Operation,
    Permutation,
    Reset,
    Rotation,
    Stochastic,
    Summand,
    Tangent,
)
from qcompile.ir.printer import parameter_text, quote
from qcompile.ir.scope import Scope
from qcompile.ir.transform import moved_wires, still_zero

_UNITARY_TOLERANCE = 1e-5


class InvalidModuleError(InvalidValueError):
    """A module breaks a rule."""

    culprit: Node | Readout | str
    """The node at fault, or the name of a field of the module."""


@takes_module
def verify(module: Module) -> None:
    """Raise a `QCompileError`, quoting the statement at fault, unless the module is well formed."""
    _Verifier(module).run()


class _Verifier:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.culprit: Node | Readout | str = "dims"
        self.qudits = mask_of(wire for wire, dimension in enumerate(module.dims) if dimension != 2)
        self.placed = (1 << len(module.dims)) - 1
        self.lanes = 0
        self.global_wires = 0
        self.moved = ~module.zero_wires  # the wires that may have left level 0 by now
        self.packed = 0
        self.readout: Readout | None = None
        self.snapshots: dict[int, int] = {}  # how often each is passed
        self.unitaries: set[tuple[Constant, int]] = set()
        self.scope = Scope(module, self.fail)

    def fail(self, reason: str) -> NoReturn:
        if not isinstance(self.culprit, str):
            reason += f", in `{quote(self.culprit, self.module)}`"
        error = InvalidModuleError(reason)
        error.culprit = self.culprit
        raise error

    def run(self) -> None:
        self.check_header()
        self.check_storage()
        self.check_layout()
        self.check_body(reversed(self.module.body) if self.module.adjoint else self.module.body)
        for readout in self.module.readouts:
            self.culprit = self.readout = readout
            if readout.kind not in get_args(ReadoutKind):
                self.fail(f"{readout.kind!r} is not a kind of readout")
            if readout.size < 0:
                self.fail(f"the size {readout.size} is negative")
            if readout.at and not 0 <= readout.at[1] < self.snapshots.get(readout.at[0], 0):
                self.fail(f"snapshot {readout.at[0]} is not passed {readout.at[1] + 1} times")
            self.check_placed(self.check_wires(readout.wires) & ~self.packed)
            self.check_body(readout.body)

    # The header

    def check_header(self) -> None:
        module, dims = self.module, self.module.dims
        for wire, dimension in enumerate(dims):
            if dimension < 2:
                self.fail(f"wire {wire} has dimension {dimension}, and the least is 2")
        self.culprit = "parameter"
        declared = set()
        for name, shape in module.parameters:
            if name in declared:
                self.fail(f"parameter {parameter_text(name)} is declared twice")
            if any(length < 0 for length in shape):
                self.fail(f"parameter {parameter_text(name)} has a negative length in its shape {shape}")
            declared.add(name)
        self.culprit = "start"
        if module.start not in ("zero", "given", "resumed"):
            self.fail(f"the start is {module.start!r}, not 'zero', 'given' or 'resumed'")

    def check_storage(self) -> None:
        module, dims = self.module, self.module.dims
        self.culprit = "fresh"
        self.check_mask(module.fresh)
        self.culprit = "bits"
        self.forbid(self.check_mask(module.bits) & ~module.fresh, "is a bit, so it must be fresh")
        self.culprit = "doubled"
        if module.doubled < 0 or dims[: module.doubled] != dims[module.doubled : 2 * module.doubled]:
            self.fail(f"the first {module.doubled} wires are not followed by as many of the same dimensions")
        self.culprit = "tangents"
        self.forbid(self.check_wires(module.tangents) & self.qudits, "is a tangent, so it must be a qubit")
        self.culprit = "sector"
        self.check_wires(wire for mask, _ in module.sector for wire in wires_of(self.check_mask(mask)))
        self.culprit = "packed"
        self.check_wires([each for wire, qubits in module.packed for each in (wire, *qubits)])
        for wire, qubits in module.packed:
            self.forbid(
                mask_of(qubits) & (self.qudits | ~module.fresh), "must be a fresh qubit to store a qudit"
            )
            if dims[wire] > 1 << len(qubits):
                self.fail(f"wire {wire} has too many levels for {len(qubits)} qubits")
            self.packed |= 1 << wire

    def check_layout(self) -> None:
        self.culprit = "layout"
        layout, lanes = self.module.layout, self.module.lanes
        if not 0 <= lanes <= len(layout):
            self.fail(f"a layout of {len(layout)} wires cannot have {lanes} lanes")
        if layout:
            listed = self.check_wires(layout, " in the layout")
            if self.module.start == "given":
                missing = self.placed & ~(listed | self.packed | self.module.fresh)
                self.forbid(missing, "is left out of the layout, which needs a zero start")
            self.placed, self.lanes = listed, mask_of(layout[len(layout) - lanes :])
            self.forbid(self.lanes & self.qudits, "is a lane, so it must be a qubit")
        self.culprit, ranks = "ranks", self.module.ranks
        if ranks < 1 or ranks.bit_count() != 1 or ranks.bit_length() - 1 > len(layout) - lanes:
            self.fail(f"{ranks} ranks must be a power of two, with a wire of the layout for each factor")
        self.global_wires = mask_of(self.module.global_wires)
        self.forbid(self.global_wires & self.qudits, "is global, so it must be a qubit")

    # Wires

    def forbid(self, mask: int, complaint: str) -> None:
        if mask:
            self.fail(f"wire {first_wire(mask)} {complaint}")

    def check_wires(self, wires: Iterable[int], where: str = "") -> int:
        """The mask of wires that exist and are distinct."""
        mask = 0
        for wire in wires:
            if not 0 <= wire < len(self.module.dims):
                self.fail(f"wire {wire}{where} is outside the module's {len(self.module.dims)} wires")
            if mask >> wire & 1:
                self.fail(f"wire {wire} is repeated{where}")
            mask |= 1 << wire
        return mask

    def check_mask(self, mask: int) -> int:
        if mask < 0:
            self.fail(f"the wire mask {mask} is negative")
        if mask >> len(self.module.dims):
            self.check_wires(wires_of(mask))
        return mask

    def check_placed(self, mask: int) -> None:
        self.forbid(mask & ~self.placed, "is not in the layout")

    # Loops and the schedule

    def check_body(self, body: Iterable[Node]) -> None:
        for node in body:
            self.culprit = node
            if isinstance(node, Loop):
                self.check_loop(node)
            elif isinstance(node, Sweep):
                self.check_sweep(node)
            elif isinstance(node, Exchange):
                self.check_exchange(node)
            elif isinstance(node, Snapshot):
                self.check_snapshot(node)
            elif isinstance(node, Kernel):
                self.fail("a kernel must be directly inside a sweep")
            else:
                self.check_operation(node)

    def check_loop(self, loop: Loop) -> None:
        if self.readout is not None:
            self.fail("a readout cannot hold a loop")
        if loop.counter != len(self.scope.loops):
            self.fail(f"a loop's counter must be its depth, i{len(self.scope.loops)}")
        if loop.count < 0:
            self.fail(f"the count {loop.count} is negative")
        if loop.given is not None and dict(self.module.parameters).get(loop.given) != ():
            self.fail(f"a loop's count must be given by a scalar parameter, not {parameter_text(loop.given)}")
        if not self.scope.loops:  # from the second iteration on, all of the body has come before
            self.moved |= moved_wires(loop.body)
        self.scope.enter(loop)
        self.check_body(loop.body)
        self.scope.leave()

    def check_snapshot(self, snapshot: Snapshot) -> None:
        loops = [loop for loop, _ in self.scope.loops]
        if self.readout is not None or any(loop.given is not None for loop in loops):
            self.fail("a snapshot cannot be in a readout, or in a loop whose count is given with the call")
        passes = math.prod(loop.count for loop in loops)
        self.snapshots[snapshot.number] = self.snapshots.get(snapshot.number, 0) + passes

    def check_sweep(self, sweep: Sweep) -> None:
        tile = self.check_directions(sweep.tile)
        for node in sweep.body:
            self.culprit = node
            if isinstance(node, Loop | Sweep | Exchange | Snapshot):
                self.fail("a sweep holds only kernels and operations")
            elif isinstance(node, Kernel):
                self.check_kernel(node, tile)
            else:
                self.check_operation(node)
                self.check_spanned(node.directions, tile, "sweep's tile")
        self.culprit = sweep
        self.forbid(
            self.check_mask(sweep.zero) & (tile.pivots | self.lanes),
            "is marked zero, but is in the tile or a lane",
        )
        self.check_zero(sweep)

    def check_zero(self, node: Sweep | Exchange) -> None:
        if self.check_mask(node.zero) & ~self.module.zero_wires:
            self.fail("a sweep can have zero wires only after a zero start, or if they are fresh")
        self.forbid(node.zero & self.global_wires, "is marked zero, but is global")
        self.forbid(node.zero & (self.moved | moved_wires([node])), "is marked zero, but has been moved")

    def check_exchange(self, exchange: Exchange) -> None:
        if len(exchange.local_wires) != (len(exchange.global_wires) if exchange.control is None else 0):
            self.fail("an exchange has a local wire for each global one, or else a control")
        self.forbid(self.check_wires(exchange.global_wires) & ~self.global_wires, "is not global")
        local = self.check_wires(exchange.local_wires if exchange.control is None else [exchange.control])
        self.check_placed(local)
        self.forbid(local & (self.global_wires | self.qudits), "is not a local qubit")
        self.check_zero(exchange)
        if not self.scope.loops:
            self.moved = ~still_zero(~self.moved, [exchange])

    def check_kernel(self, kernel: Kernel, tile: Span) -> None:
        slots = self.check_directions(kernel.slots)
        self.check_spanned(kernel.slots, tile, "sweep's tile")
        # Such a wire's level differs between registers in a way that depends on the address.
        shared = mask_of(wire for wire in wires_of(union(kernel.slots)) if 1 << wire not in slots)
        for node in kernel.body:
            self.culprit = node
            if isinstance(node, Loop | Sweep | Kernel | Exchange | Snapshot):
                self.fail("a kernel holds only operations")
            self.check_operation(node)
            self.check_spanned(node.directions, slots, "kernel's slots")
            controls = mask_of(wire for wire, _ in node.controls)
            self.forbid(controls & shared, "is a control, but shares a slot with another wire")

    def check_directions(self, directions: Sequence[int]) -> Span:
        for direction in directions:
            self.check_placed(self.check_mask(direction))
            self.forbid(direction & self.lanes, "is a lane, so it cannot be in a direction")
            self.forbid(direction & self.global_wires, "is global, so it cannot be in a direction")
            if direction.bit_count() > 1:
                self.forbid(direction & self.qudits, "is a qudit, so it must be a direction of its own")
        span = Span(directions)
        if len(span) < len(directions):
            self.fail("the directions are not independent")
        return span

    def check_spanned(self, directions: Iterable[int], span: Span, name: str) -> None:
        for direction in directions:
            if direction & ~self.lanes not in span:
                wires = " ".join(map(str, wires_of(direction & ~self.lanes)))
                self.fail(f"the direction [{wires}] is outside the span of the {name}")

    # Operations

    def check_operation(self, operation: Operation) -> None:
        if not isinstance(operation, Operation):
            raise InvalidTypeError(f"a module holds operations, not {type(operation).__name__}")
        if isinstance(operation, Observation) != (self.readout is not None):
            self.fail("gates belong in the body, and observations in a readout")
        used = self.check_action(operation)
        if operation.controls:
            used |= self.check_controls(operation, used)
        self.check_placed(used & ~self.packed if self.readout and self.module.doubled else used)
        self.forbid(operation.moves & self.global_wires, "is global, so only an exchange can move it")
        if self.readout is None:
            self.moved |= operation.moves

    def check_controls(self, operation: Operation, targets: int) -> int:
        wires = [wire for wire, _ in operation.controls]
        picks_derivative = self.module.doubled and tuple(wires) == self.module.tangents
        if isinstance(operation, Observation) and not picks_derivative:
            self.fail("an observation cannot have controls")
        mask = self.check_wires(wires)
        if wires != sorted(wires):
            self.fail("the controls are not sorted by wire")
        for wire, level in operation.controls:
            if not 0 <= level < self.module.dims[wire]:
                self.fail(f"wire {wire} has dimension {self.module.dims[wire]}, so no level {level}")
        if isinstance(operation, Stochastic):  # it may overwrite a bit that it depends on
            self.forbid(mask & ~self.module.bits, "is not a bit, so it cannot control a channel")
        else:
            self.forbid(mask & targets, "is both a control and a target")
        return mask

    def check_action(self, operation: Operation) -> int:
        """Check all but the controls, and return the mask of the targets."""
        if isinstance(operation, Rotation | Observe):
            return self.check_pauli_sum(operation)
        if isinstance(operation, Stochastic):
            return self.check_stochastic(operation)
        if isinstance(operation, LevelRotation):
            return self.check_level_rotation(operation)
        if isinstance(operation, Excitation):
            return self.check_excitation(operation)
        targets = self.check_wires(operation.wires)
        if isinstance(operation, ObserveIntegrals):
            self.check_integrals(operation)
            return targets
        if isinstance(operation, Tangent):
            self.forbid(targets & ~mask_of(self.module.tangents), "is not a tangent wire")
            if operation.gate.controls:
                self.fail("the gate of a tangent cannot have controls")
            return targets | self.check_action(operation.gate)
        dims = tuple(self.module.dims[wire] for wire in operation.wires)
        size = math.prod(dims)
        match operation:
            case Diagonal():
                self.check_unitary(operation.entries, (size,), dims)
            case Dense():
                self.check_unitary(operation.matrix, (size, size), dims)
            case Permutation(images=images):
                if len(images) != size or sorted(images) != list(range(size)):
                    self.fail(f"the images are not a permutation of the states of wires of dimensions {dims}")
            case Block():
                self.check_members(operation, targets)
            case Linear():
                self.check_sum(operation.summands, size)
            case Matrix():
                self.check_entries(operation, size)
            case ObserveMatrix(summands=summands, output=output):
                self.check_sum(summands, size)
                if len(summands) > 1 or not np.allclose(summands[0][1].array, summands[0][1].array.conj().T):
                    self.fail("an observed matrix is one weight times one Hermitian matrix")
                self.check_output(output)
        return targets

    def check_excitation(self, excitation: Excitation) -> int:
        masks = map(self.check_mask, (excitation.occupied, excitation.empty, excitation.signs))
        used = self.check_wires(wire for mask in masks for wire in wires_of(mask))
        self.forbid(used & self.qudits, "is not a qubit, so it cannot be in an excitation")
        if not 0 < excitation.occupied.bit_count() == excitation.empty.bit_count() <= MOST_FLIPS // 2:
            self.fail(f"an excitation takes the ones of 1 to {MOST_FLIPS // 2} wires to as many others")
        self.scope.check_scalar(excitation.angle)
        return used

    def check_integrals(self, integrals: ObserveIntegrals) -> None:
        self.forbid(mask_of(integrals.wires) & self.qudits, "is not a qubit, so it cannot be a spin orbital")
        orbitals, odd = divmod(len(integrals.wires), 2)
        if odd or not orbitals:
            self.fail("integrals need two wires for each orbital")
        pairs = orbitals * (orbitals + 1) // 2
        for array, rows in ((integrals.one_body.array, orbitals), (integrals.two_body.array, pairs)):
            if array.shape != (rows, rows):
                self.fail(f"{orbitals} orbitals need matrices of {orbitals} and of {pairs} rows")
            if array.imag.any() or not np.isfinite(array).all() or (array != array.T).any():
                self.fail("the integrals must be real, finite and symmetric")
        self.check_output(integrals.output)

    def check_level_rotation(self, rotation: LevelRotation) -> int:
        mask = self.check_wires([rotation.wire])
        first, second = rotation.levels
        if first == second or not all(
            0 <= level < self.module.dims[rotation.wire] for level in rotation.levels
        ):
            self.fail(f"{first} and {second} are not two levels of wire {rotation.wire}")
        self.scope.check_scalar(rotation.angle)
        return mask

    def check_stochastic(self, operation: Stochastic) -> int:
        dims = self.module.dims
        if isinstance(operation, Assign):
            operation = as_channel(operation, dims)
        wires = operation.wires if isinstance(operation, Channel) else (operation.wire,)
        targets = self.check_wires(wires)
        self.forbid(targets & self.module.bits, "is a bit, which only an outcome can change")
        outcomes = [dims[operation.wire] - 1] if isinstance(operation, Measure) else []
        if isinstance(operation, Channel):
            if not operation.branches:
                self.fail("there must be at least one branch")
            for weight, summands, outcome in operation.branches:
                self.scope.check_scalar(weight)
                self.check_sum(summands, math.prod(dims[wire] for wire in wires))
                outcomes.append(outcome)
        if isinstance(operation, Reset) or operation.bit is None:
            return targets
        self.forbid(
            self.check_wires([operation.bit]) & ~self.module.bits, "is not a bit, so it takes no outcome"
        )
        if not all(0 <= outcome < dims[operation.bit] for outcome in outcomes):
            self.fail(f"bit {operation.bit} has too few levels for the outcomes")
        return targets | 1 << operation.bit

    def check_sum(self, summands: Sequence[Summand], size: int) -> None:
        if not summands:
            self.fail("there must be at least one matrix")
        for weight, matrix in summands:
            self.scope.check_scalar(weight)
            if matrix.array.shape != (size, size):
                self.fail(f"an array of shape {matrix.array.shape} does not fit wires of {size} levels")

    def check_entries(self, matrix: Matrix, size: int) -> None:
        places = {(entry.row, entry.column) for entry in matrix.entries}
        if not 0 < len(places) == len(matrix.entries):
            self.fail("a matrix needs at least one entry, and each place may have only one")
        for row, column, real, imag in matrix.entries:
            if not (0 <= row < size and 0 <= column < size):
                self.fail(f"the entry [{row}, {column}] does not fit wires of {size} levels")
            self.scope.check_scalar(real)
            self.scope.check_scalar(imag)

    def check_output(self, output: int) -> None:
        if self.readout is not None and not 0 <= output < self.readout.size:
            self.fail(f"output {output} is outside the readout's {self.readout.size} observables")

    def check_members(self, block: Block, targets: int) -> None:
        for member in block.members:
            self.culprit = member
            if not isinstance(member, Rotation | Dense):
                self.fail("a block holds only rotations and dense matrices")
            if member.controls:
                self.fail("a member of a block cannot have controls")
            if isinstance(member, Dense) and member.wires != block.wires:
                self.fail(f"a dense member must be on exactly its block's wires {block.wires}")
            self.forbid(self.check_action(member) & ~targets, "is not one of the block's wires")
        self.culprit = block

    def check_unitary(self, constant: Constant, shape: tuple[int, ...], dims: tuple[int, ...]) -> None:
        array = constant.array
        if array.shape != shape:
            self.fail(f"an array of shape {array.shape} does not fit wires of dimensions {dims}")
        if (constant, array.ndim) in self.unitaries:
            return
        with np.errstate(all="ignore"):
            excess = abs(array) ** 2 - 1 if array.ndim == 1 else array.conj().T @ array - np.eye(len(array))
            error = abs(excess).max()
        if not error <= _UNITARY_TOLERANCE:
            self.fail(f"the matrix is not unitary: U†U is {error:.3g} away from the identity")
        self.unitaries.add((constant, array.ndim))

    def check_pauli_sum(self, operation: Rotation | Observe) -> int:
        if not operation.terms:
            self.fail("there must be at least one term")
        used, imaginary = operation.flips, operation.imaginary
        for weight, signs, output in operation.terms:
            used |= signs
            if parity(operation.flips & signs) != imaginary:
                self.fail("the terms' counts of Ys must be all odd or all even")
            if self.readout is None and output:
                self.fail("a rotation's term cannot have an output")
            self.check_output(output)
            self.scope.check_scalar(weight)
        self.forbid(self.check_mask(used) & self.qudits, "is not a qubit, so it cannot be in a Pauli word")
        return used
