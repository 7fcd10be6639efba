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
    """Check and yield the qubits that a template acts on. If the block fails, its gates are removed."""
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
    """Check the shape of an array of angles.

    Each of `axes` is a length or a name. A named axis may have any length, unless `lengths` gives it one.
    """
    array = lift(value, user)
    shape = [lengths.get(str(axis), axis) for axis in axes]
    fits = array.ndim == len(shape) and all(
        isinstance(wanted, str) or wanted == given for wanted, given in zip(shape, array.shape, strict=True)
    )
    if not fits:
        text = f"{axes} = {tuple(shape)}" if lengths else str(axes)
        text = text.replace("'", "")
        raise InvalidValueError(f"{user}: {role} must have the shape {text}, got {array.shape}")
    return array
