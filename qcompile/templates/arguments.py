"""The checks that the templates share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from qcompile._support.errors import InvalidTypeError, InvalidValueError
from qcompile._support.validation import check_sequence, show
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.gates.table import Wires
from qcompile.frontend.symbolic.arrays import Symbolic, lift

Angles: TypeAlias = Symbolic | ArrayLike | Iterable[Any]


@contextmanager
def adding(user: str, circuit: Circuit, wires: Iterable[int] | None) -> Iterator[Wires]:
    """The qubits that a template acts on. If the block fails, the gates that it added are taken back."""
    if not isinstance(circuit, Circuit):
        raise InvalidTypeError(f"{user}: the first argument must be a Circuit, got {show(circuit)}")
    listed = range(circuit.num_wires) if wires is None else check_sequence(user, "wires", wires)
    qubits = circuit._wires(user, listed)
    if not qubits:
        raise InvalidValueError(f"{user}: wires must not be empty")
    circuit._check_qubits(user, qubits)
    start = circuit._recording.mark()
    try:
        yield qubits
    except BaseException as error:
        circuit._recording.roll_back(start)
        if isinstance(error, InvalidTypeError | InvalidValueError) and not str(error).startswith(f"{user}: "):
            raise type(error)(f"{user}: {error}") from None  # the caller never wrote the gate that failed
        raise


def check_angles(user: str, role: str, value: Angles, *axes: str | int, **lengths: int) -> Symbolic:
    """A real array. A named axis has the length that `lengths` gives it, or else any."""
    array = lift(value, user)
    shape = [lengths.get(str(axis), axis) for axis in axes]
    pairs = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(
        isinstance(wanted, int) and wanted != given for wanted, given in pairs
    ):
        text = f"{axes} = {tuple(shape)}" if lengths else str(axes)
        raise InvalidValueError(
            f"{user}: {role} must have the shape " + text.replace("'", "") + f", got {array.shape}"
        )
    return array
