"""Which measurements of a converted circuit are terminal."""

from collections.abc import Container

from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.lowering import _without_terminal_measurements


def terminal_measurements(circuit: Circuit) -> dict[int, int]:
    """The wire of each terminal measurement, by the number of its bit."""
    if not circuit._recording.bits:
        return {}
    _, terminal = _without_terminal_measurements(circuit._recording.statements)
    return {number: measurement.wires[0] for number, measurement in terminal.items()}


def collapse_mid_circuit_measurements(circuit: Circuit, final_wires: Container[int]) -> None:
    """Leave terminal only the measurements of `final_wires`, on which the source ends with a measurement.

    The others are followed in the source by something that converts to nothing, such as a delay.
    """
    for number, wire in sorted(terminal_measurements(circuit).items()):
        if wire not in final_wires:
            circuit._make_nonterminal(circuit._recording.bits[number])
