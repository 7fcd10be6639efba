"""Which wires a measurement that names none is over, and in what order."""

from collections.abc import Hashable, Iterator
from typing import Any

import pennylane as qml
from pennylane.devices.default_qubit import stopping_condition


def default_wire_order(tape: Any) -> list[Hashable]:
    """The order of default.qubit without wires, which follows from the operations as it applies them."""
    first, rest = tape.operations[:1], tape.operations[1:]
    if not (first and isinstance(first[0], qml.operation.StatePrepBase)):
        first, rest = [], tape.operations
    with qml.QueuingManager.stop_recording():
        applied = qml.tape.QuantumScript(
            [*first, *(part for operation in rest for part in _as_applied(operation))], tape.measurements
        )
        place_of = dict(zip(applied.wires, applied.map_to_standard_wires().wires, strict=True))
    return sorted(place_of, key=place_of.__getitem__)


def _as_applied(operation: Any) -> Iterator[Any]:
    if isinstance(operation, qml.ops.Pow) and not stopping_condition(operation):
        yield from _as_applied(operation.base)  # its own decomposition fails for some trained bases
    elif stopping_condition(operation) or not operation.has_decomposition:
        # Only the wires matter, and some operations cannot be moved while they are being differentiated.
        yield operation if getattr(operation, "work_wires", None) else qml.Identity(operation.wires)
    else:
        for part in operation.decomposition():
            yield from _as_applied(part)
