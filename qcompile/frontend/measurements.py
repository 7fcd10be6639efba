"""What lowering needs to know: which measurements are terminal, and which bits are known or misread."""

from collections.abc import Sequence

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.statements import (
    Repetition,
    Statement,
    given_loops,
    instructions,
    last_iteration,
    target_bit,
    written_bit,
)
from qcompile.frontend.gates.table import Instruction


def without_terminal_measurements(
    statements: Sequence[Statement],
) -> tuple[list[Statement], dict[int, Instruction]]:
    """Take out the measurements whose wire and bit are never used again, and return them too, by bit.

    A snapshot counts as a use of every wire, also for the measurements in the loops around it.
    """
    terminal: dict[int, Instruction] = {}
    later_wires: set[int] = set()
    later_bits: set[object] = set()

    def strip(statements: Sequence[Statement]) -> list[Statement]:
        """Walk backwards, and note what each statement uses."""
        kept: list[Statement] = []
        for statement in reversed(statements):
            if isinstance(statement, Repetition):
                contents = [instruction for instruction, _ in instructions(statement.body)]
                if not statement.given and any(map(_is_plain_measurement, contents)):
                    kept += reversed(strip_loop(statement))
                else:
                    kept.append(statement)
                for instruction in contents:
                    note_uses(instruction)
                continue
            if (
                _is_plain_measurement(statement)
                and statement.wires[0] not in later_wires
                and statement.data not in later_bits
            ):
                terminal[target_bit(statement)] = statement
            else:
                kept.append(statement)
            note_uses(statement)
        return kept[::-1]

    def note_uses(instruction: Instruction) -> None:
        later_wires.update(instruction.wires)
        for wire, _ in instruction.controls:
            later_wires.add(wire)
        for bit, _ in instruction.condition:
            later_bits.add(bit)
        later_bits.add(written_bit(instruction))

    def strip_loop(loop: Repetition) -> list[Statement]:
        """Only the last iteration can hold a terminal measurement. If it does, it leaves the loop."""
        found_before = len(terminal)
        last = strip(last_iteration(loop))
        if len(terminal) == found_before:
            return [loop]
        return [loop._replace(times=loop.times - 1), *last] if loop.times > 1 else last

    cut = len(statements)
    while cut and not _has_snapshot(statements[cut - 1]):
        cut -= 1
    return [*statements[:cut], *strip(statements[cut:])], terminal


def _has_snapshot(statement: Statement) -> bool:
    if isinstance(statement, Repetition):
        return any(map(_has_snapshot, statement.body))
    return statement.name == "snapshot"


def _is_plain_measurement(instruction: Instruction) -> bool:
    return instruction.name == "measure" and not instruction.condition


def known_bits(circuit: Circuit, statements: Sequence[Statement]) -> dict[int, int]:
    """The bits of two values that are assigned once, for certain, before they are read.

    They need no operation, so a postselected state stays pure.
    """
    bits, known, met = circuit._recording.bits, dict[int, int](), set[int | None]()
    uncertain = {written_bit(each) for each, _ in instructions(given_loops(statements))}
    for instruction, _ in instructions(statements):
        met.update(dict(instruction.condition))
        if (bit := written_bit(instruction)) is not None:
            known.pop(bit, None)
            is_first = bit not in met and bit not in uncertain and not instruction.condition
            if isinstance(instruction.data, tuple) and is_first and bits[bit]._levels == 2:
                known[bit] = instruction.data[1]
            met.add(bit)
    return known


def misread_in_body(circuit: Circuit, statements: Sequence[Statement]) -> set[int]:
    """The bits whose readout error is settled in the body. That of the others is left to the outputs."""
    if circuit._confusion is None:
        return set()
    recording = circuit._recording
    measured = {each.data for each, _ in instructions(recording.statements) if each.name == "measure"}
    # A bit from a loop of no iterations is never measured, and so never misread.
    bits = {bit for bit in range(len(recording.bits)) if bit not in measured}
    # One from a loop whose count is given may not be measured in a call, like one under a condition.
    bits.update(
        target_bit(each) for each, _ in instructions(given_loops(statements)) if each.name == "measure"
    )
    for instruction, _ in instructions(statements):
        bits.update(dict(instruction.condition))
        if instruction.name == "assign":
            bits.add(target_bit(instruction))
        elif instruction.name == "measure":
            bit = recording.bits[target_bit(instruction)]
            # The outputs know only the error of the wire that the bit was made for.
            has_other_error = isinstance(circuit._confusion, tuple) and instruction.wires[0] != bit._wire
            if instruction.condition or instruction.invert or has_other_error:
                bits.add(bit._number)
    return bits
