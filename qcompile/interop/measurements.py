"""What the converters share about measurements: which are terminal, and the conditions on their outcomes."""

from collections.abc import Container, Mapping, Sequence
from typing import TypeVar

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.measurements import without_terminal_measurements

_Choice = TypeVar("_Choice")


def terminal_measurements(circuit: Circuit) -> dict[int, int]:
    """The wire of each terminal measurement, by the number of its bit."""
    if not circuit._recording.bits:
        return {}
    _, terminal = without_terminal_measurements(circuit._recording.statements)
    return {number: measurement.wires[0] for number, measurement in terminal.items()}


def collapse_mid_circuit_measurements(circuit: Circuit, final_wires: Container[int]) -> None:
    """Make a measurement collapse the state unless the source circuit ends with it too.

    `final_wires` are the wires on which the source ends with a measurement. On the other wires, a measurement
    looks terminal only because what follows it, such as a delay, was converted to nothing.
    """
    for number, wire in sorted(terminal_measurements(circuit).items()):
        if wire not in final_wires:
            circuit._make_nonterminal(circuit._recording.bits[number])


def decision_tree(
    bits: Sequence[tuple[int, int]], table: Mapping[tuple[int, ...], _Choice], default: _Choice
) -> list[tuple[dict[int, int], _Choice]]:
    """Split the outcomes of some bits into disjoint cases, each of which `Circuit.when` can test.

    `bits` lists each bit with its number of levels. `table` gives the choice for an outcome of those bits,
    and outcomes that it omits have the `default`. A case is the values of the bits that matter, and a choice.
    """
    if not table or not bits:
        return [({}, table.get((), default))]
    bit, num_levels = bits[0]
    branches = []
    for level in range(num_levels):
        subtable = {outcome[1:]: choice for outcome, choice in table.items() if outcome[0] == level}
        branches.append(decision_tree(bits[1:], subtable, default))
    if all(branch == branches[0] for branch in branches):
        return branches[0]
    return [({bit: level} | case, choice) for level, branch in enumerate(branches) for case, choice in branch]
