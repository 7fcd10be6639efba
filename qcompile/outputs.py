"""What a program returns. An output lowers to a readout, and shapes that readout's raw result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qcompile.circuit import Bit, Circuit
from qcompile.errors import InvalidTypeError, InvalidValueError
from qcompile.ir.geometry import Geometry
from qcompile.ir.module import Readout
from qcompile.lowering import bit_wires, lower_observables, measured_wires
from qcompile.observables import as_observable
from qcompile.validation import check_integer, check_sequence, check_wires, show


@dataclass(frozen=True)
class Output:
    """A request for a result, made by `state`, `probabilities`, `expval`, `samples` or `counts`."""

    _name: str
    _wires: tuple[Any, ...] | None = None
    _bits: tuple[Any, ...] | None = None
    _shots: int = 0
    _observables: tuple[Any, ...] = ()


def state() -> Output:
    """The amplitudes, with wire 0 the most significant digit of the index."""
    return Output("state")


def probabilities(wires: Iterable[int] | None = None, *, bits: Iterable[Bit | int] | None = None) -> Output:
    """The marginal distribution. By default it is over the measured bits, or all wires if there are none."""
    return Output("probabilities", *_selection("probabilities", wires, bits))


def expval(observable: Any) -> Output:
    """The expectation value of an observable, as a float."""
    return Output("expval", _observables=(as_observable("expval", observable),))


def samples(
    shots: int, wires: Iterable[int] | None = None, *, bits: Iterable[Bit | int] | None = None
) -> Output:
    """Measured digits, with shape (shots, wires). The default wires are those of `probabilities`."""
    return Output("samples", *_selection("samples", wires, bits), _check_shots("samples", shots))


def counts(
    shots: int, wires: Iterable[int] | None = None, *, bits: Iterable[Bit | int] | None = None
) -> Output:
    """How often each outcome was measured, by strings whose leftmost digit is the first wire's."""
    return Output("counts", *_selection("counts", wires, bits), _check_shots("counts", shots))


def _check_shots(user: str, value: object) -> int:
    shots = check_integer(user, "shots", value)
    if shots < 1:
        raise InvalidValueError(f"{user}: shots must be at least 1, got {show(shots)}")
    return shots


def _selection(
    user: str, wires: object, bits: object
) -> tuple[tuple[Any, ...] | None, tuple[Any, ...] | None]:
    if wires is not None and bits is not None:
        raise InvalidValueError(f"{user}: give wires or bits, not both")

    def listed(role: str, value: object) -> tuple[Any, ...] | None:
        if value is None:
            return None
        items = [value] if isinstance(value, int | np.integer | Bit) else check_sequence(user, role, value)
        if not items:
            raise InvalidValueError(f"{user}: {role} is empty; leave it out to take the default")
        return tuple(items)

    return listed("wires", wires), listed("bits", bits)


@dataclass(frozen=True)
class LoweredOutput:
    name: str
    readout: Readout

    @property
    def is_scalar(self) -> bool:
        return self.name == "expval"

    def finish(self, raw: NDArray[Any], geometry: Geometry, random: np.random.Generator | None) -> Any:
        """The result for each row, from the executor's."""
        if self.readout.kind != "samples":
            return raw[:, 0] if self.is_scalar else raw
        assert random is not None
        wires = self.readout.wires
        if self.name == "counts":
            return [_count(positions, wires, geometry) for positions in raw]
        return _digits(random.permuted(raw, axis=1, out=raw), wires, geometry)


def _digits(positions: NDArray[np.int64], wires: tuple[int, ...], geometry: Geometry) -> NDArray[np.int64]:
    digits = np.empty((*positions.shape, len(wires)), np.int64)
    for column, wire in enumerate(wires):
        digits[..., column] = positions // geometry.strides[wire] % geometry.dims[wire]
    return digits


def _count(positions: NDArray[np.int64], wires: tuple[int, ...], geometry: Geometry) -> dict[str, int]:
    separator = "," if max(geometry.dims[wire] for wire in wires) > 10 else ""
    distinct, numbers = np.unique(positions, return_counts=True)
    totals: dict[tuple[int, ...], int] = {}
    for digits, number in zip(
        map(tuple, _digits(distinct, wires, geometry).tolist()), numbers.tolist(), strict=True
    ):
        totals[digits] = totals.get(digits, 0) + number
    return {separator.join(map(str, digits)): totals[digits] for digits in sorted(totals)}


def lower_output(output: object, circuit: Circuit) -> LoweredOutput:
    if not isinstance(output, Output):
        raise InvalidTypeError(
            f"compile: the output must be made by a call such as qx.state() or qx.expval(observable), got {show(output)}"
        )
    name = output._name
    if name == "state":
        return LoweredOutput(name, Readout("state"))
    if name == "expval":
        body = lower_observables(output._observables, circuit)
        return LoweredOutput(name, Readout("expval", size=len(output._observables), body=body))
    if output._bits is not None:
        wires = bit_wires(circuit, output._bits)
    elif output._wires is not None:
        wires = check_wires(name, output._wires, circuit.num_wires)
    else:
        wires = measured_wires(circuit) or tuple(range(circuit.num_wires))
    return LoweredOutput(name, Readout("samples" if output._shots else "probabilities", wires, output._shots))
