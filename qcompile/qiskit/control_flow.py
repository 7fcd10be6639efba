"""Convert Qiskit's classical part: its bits and variables, and the branches and loops that depend on them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import qiskit.circuit as qk
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.classical import expr

from qcompile._support.errors import InvalidValueError
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.recording import Bit
from qcompile.qiskit.conditions import Case, bits_of, cases, stored_bits, stored_values
from qcompile.qiskit.parameters import Real

_MOST_WRITTEN_OUT = 64
"""A short loop that writes bits is written out, so that what is certain about them stays known."""


class Place(NamedTuple):
    """Where an operation, or the circuit that defines it, is applied in the outermost circuit."""

    wires: Sequence[int]
    clbits: Sequence[int]
    controls: dict[int, int] | None = None
    must_be_unitary: bool = False
    """Whether the operation is under a control, an inverse or a power."""

    def under_controls(self, count: int, ctrl_state: int) -> "Place":
        """The place of the base gate, if the first `count` wires are controls."""
        levels = {wire: ctrl_state >> position & 1 for position, wire in enumerate(self.wires[:count])}
        return Place(self.wires[count:], self.clbits, (self.controls or {}) | levels, must_be_unitary=True)


def placed_instructions(block: QuantumCircuit, block_place: Place) -> Iterator[tuple[Any, Place]]:
    wire_of = dict(zip(block.qubits, block_place.wires, strict=True))
    number_of = dict(zip(block.clbits, block_place.clbits, strict=False))
    for instruction in block.data:
        wires = [wire_of[qubit] for qubit in instruction.qubits]
        clbits = [number_of[clbit] for clbit in instruction.clbits]
        yield instruction, Place(wires, clbits, block_place.controls, block_place.must_be_unitary)


def written_slots(block: QuantumCircuit, block_place: Place) -> Iterator[tuple[Hashable, int | None]]:
    """The slot that each measurement or store writes, with the measured wire.

    A *slot* is the number of a clbit in the outermost circuit, or a variable and a place in it.
    """
    if not block_place.clbits and not block.num_vars:
        return
    number_of = dict(zip(block.clbits, block_place.clbits, strict=False))
    for instruction, place in placed_instructions(block, block_place):
        if instruction.is_standard_gate():
            continue
        operation = instruction.operation
        if isinstance(operation, qk.Measure):
            yield place.clbits[0], place.wires[0]
        elif isinstance(operation, qk.Store):
            yield from ((number_of.get(bit, bit), None) for bit in stored_bits(operation))
        elif isinstance(operation, qk.ControlFlowOp):
            for body in operation.blocks:
                yield from written_slots(body, place)
        elif place.clbits and getattr(operation, "definition", None) is not None:
            yield from written_slots(operation.definition, place)


def _has_jumps(block: QuantumCircuit) -> bool:
    """Whether a `break_loop` or a `continue_loop` belongs to the loop of this body."""
    return any(
        item.name in ("break_loop", "continue_loop")
        or (item.name in ("if_else", "switch_case", "box") and any(map(_has_jumps, item.operation.blocks)))
        for item in block.data
    )


class ControlFlow:
    """`add_block` converts a block at a place. A loop puts its counter into `scope` meanwhile."""

    def __init__(
        self,
        source: QuantumCircuit,
        circuit: Circuit,
        scope: dict[Any, Real],
        add_block: Callable[[QuantumCircuit, Place], None],
    ) -> None:
        self._circuit, self._scope, self._add_block = circuit, scope, add_block
        written = list(written_slots(source, Place(range(source.num_qubits), range(source.num_clbits))))
        wire_of = {slot: wire for slot, wire in written if wire is not None}
        self.clbits = sorted({slot for slot, _ in written if isinstance(slot, int)})
        """For each of the converted circuit's visible bits, the number of its clbit."""
        self._bits: dict[Hashable, Bit] = {
            clbit: circuit._new_bit(wire_of.get(clbit, 0)) for clbit in self.clbits
        }
        for slot, _ in written:
            if slot not in self._bits:
                self._bits[slot] = circuit._new_bit(0, hidden=True)
        self._inputs = set(source.iter_input_vars())
        self._values: dict[Hashable, int | None] = {}
        """The value of a slot at this point, or None if it is not certain. One that is not listed is 0."""
        self._exits: list[Bit | None] = []
        """For each open loop that is written out, the bit that a `break_loop` sets."""
        self.open_scans = 0

    def measure(self, wire: int, clbit: int) -> None:
        self._circuit._record("measure", (), (wire,), None, self._bits[clbit]._number)
        self._values[clbit] = None

    def add(self, operation: Any, place: Place, number_of: Mapping[Any, int]) -> None:
        """`number_of` has the clbits of the block that holds the operation."""
        if isinstance(operation, qk.BoxOp):
            self._add_block(operation.body, place)
        elif isinstance(operation, qk.ForLoopOp):
            self._add_for(operation, place)
        elif isinstance(operation, qk.WhileLoopOp):
            self._add_while(operation, place, number_of)
        elif isinstance(operation, qk.IfElseOp | qk.SwitchCaseOp):
            self._add_branches(operation, place, number_of)
        elif isinstance(operation, qk.Store):
            self._add_store(operation, number_of)
        elif isinstance(operation, qk.BreakLoopOp | qk.ContinueLoopOp):
            self._add_jump(is_break=isinstance(operation, qk.BreakLoopOp))
        else:
            raise InvalidValueError(f"{operation.name} is not supported")

    def _known(self, slot: Hashable) -> int | None:
        if isinstance(slot, tuple) and slot[0] in self._inputs:
            raise InvalidValueError(
                f"the classical variable {slot[0].name!r} is an input, which nothing gives a value; declare "
                "it with add_var"
            )
        return self._values.get(slot, 0)

    def _uncertain(self, blocks: Sequence[QuantumCircuit], place: Place) -> dict[Hashable, None]:
        """Values for the slots that the blocks may write, which say that they are not certain."""
        return dict.fromkeys(slot for block in blocks for slot, _ in written_slots(block, place))

    def _bits_to_test(self, tested: Sequence[Case], written: Mapping[Hashable, Any]) -> dict[Hashable, Bit]:
        """Qiskit tests a condition once, so a bit that is about to be written is tested by a copy."""
        slots = dict.fromkeys(slot for case in tested for slot in case)
        return {
            slot: self._circuit._copy_bit(self._bits[slot]) if slot in written else self._bits[slot]
            for slot in slots
        }

    def _when(self, case: Case, bits: Mapping[Hashable, Bit]) -> Any:
        if not case:
            return nullcontext()
        return self._circuit.when([bits[slot] for slot in case], list(case.values()))

    def _add_branches(self, operation: Any, place: Place, number_of: Mapping[Any, int]) -> None:
        found = cases(operation, number_of, self._known)
        branches = [(case, operation.blocks[block]) for case, block in found if block is not None]
        if len(found) == 1:  # the outcome of the test is certain
            for _, body in branches:
                self._add_block(body, place)
            return
        before, written = self._values, self._uncertain(operation.blocks, place)
        # A single `when` block keeps the outcome of its test by itself.
        bits = self._bits_to_test([case for case, _ in branches], written if len(branches) > 1 else {})
        for case, body in branches:
            self._values = before | case
            with self._when(case, bits):
                self._add_block(body, place)
        self._values = before | written

    def _add_store(self, store: qk.Store, number_of: Mapping[Any, int]) -> None:
        by_slot = stored_values(store, number_of, self._known)
        bits = self._bits_to_test([case for found in by_slot.values() for case, _ in found], by_slot)
        for slot, found in by_slot.items():
            for case, value in found:
                if case.get(slot, self._values.get(slot, 0)) != value:
                    with self._when(case, bits):
                        self._circuit._assign(self._bits[slot], value)
            self._values[slot] = found[0][1] if len(found) == 1 else None

    def _add_jump(self, *, is_break: bool) -> None:
        if not self._exits:
            raise InvalidValueError("it stands outside any loop")
        has_left = self._exits[-1]
        if has_left is not None and is_break:
            self._circuit._assign(has_left, 1)
        if is_break or has_left is not None:
            self._circuit.break_loop()
        else:
            self._circuit.continue_loop()

    @contextmanager
    def _repeating(self, body: QuantumCircuit, place: Place, has_left: Bit | None = None) -> Iterator[None]:
        """For a body that runs any number of times, or in part. What it writes is not certain around it."""
        outside = self._values | self._uncertain([body], place)
        self._values = outside.copy()
        self._exits.append(has_left)
        yield
        self._exits.pop()
        self._values = outside

    def _add_while(self, loop: qk.WhileLoopOp, place: Place, number_of: Mapping[Any, int]) -> None:
        if all(block is None for _, block in cases(loop, number_of, self._known)):
            return
        with self._repeating(loop.blocks[0], place), self._circuit._until_break():
            for case, block in cases(loop, number_of, self._known):
                if block is None:
                    with self._when(case, self._bits):
                        self._circuit.break_loop()
            self._add_block(loop.blocks[0], place)

    def _add_for(self, loop: qk.ForLoopOp, place: Place) -> None:
        indices, counter, body = loop.params
        if not isinstance(indices, range | tuple | list):
            raise InvalidValueError("the indices of a loop must be a range or a list of numbers")
        outer = self._scope.get(counter)
        is_short = len(indices) <= _MOST_WRITTEN_OUT and not _has_jumps(body)
        if (
            isinstance(counter, expr.Var)
            or len(indices) < 2
            or (is_short and (place.clbits or body.num_vars))
        ):
            self._write_out(indices, counter, body, place)
        elif counter is not None and counter in body.parameters:
            self.open_scans += 1
            with self._repeating(body, place), self._circuit.scan(list(indices)) as index:
                self._scope[counter] = index
                self._add_block(body, place)
            self.open_scans -= 1
        else:
            with self._repeating(body, place), self._circuit.repeat(len(indices)):
                self._add_block(body, place)
        if outer is not None:
            self._scope[counter] = outer

    def _write_out(self, indices: Sequence[int], counter: Any, body: QuantumCircuit, place: Place) -> None:
        circuit = self._circuit

        def add_iteration(index: int) -> None:
            if isinstance(counter, expr.Var):
                for digit, slot in enumerate(bits_of(counter)):
                    self._values[slot] = value = index >> digit & 1
                    if slot in self._bits:  # the body stores to its counter
                        circuit._assign(self._bits[slot], value)
            else:
                self._scope[counter] = float(index)
            self._add_block(body, place)

        if not _has_jumps(body):
            for index in indices:
                add_iteration(index)
            return
        # Each iteration is a loop of its own, which either kind of jump leaves.
        has_left = circuit._assign(circuit._new_bit(0, hidden=True), 0)
        for index in indices:
            with self._repeating(body, place, has_left), circuit.when(has_left, 0), circuit.repeat(1):
                add_iteration(index)
