"""Lower probabilities, samples and counts, with their readout errors."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from qcompile._support.arrays import Array
from qcompile._support.validation import check_wires
from qcompile.frontend.circuits.circuit import Circuit
from qcompile.frontend.circuits.outputs import Output
from qcompile.frontend.circuits.readout import chances_on
from qcompile.frontend.lowering import Lowered, bit_numbers
from qcompile.ir.module import Readout
from qcompile.programs.results.exact import Probabilities, Result
from qcompile.programs.results.shots import Counts, Samples


def wires_of_output(output: Output, circuit: Circuit) -> tuple[int, ...]:
    if output._wires is None:
        return tuple(range(circuit.num_wires))
    return check_wires(output._name, output._wires, circuit.num_wires)


def measured_wires(
    output: Output, circuit: Circuit, lowered: Lowered
) -> tuple[tuple[int, ...], frozenset[int]]:
    """The wires that hold an output's digits, and those whose level it reports inverted."""
    if output._bits is not None:
        return tuple(lowered.bit_wires[bit] for bit in bit_numbers(circuit, output._bits)), lowered.inverted
    if output._wires is None and lowered.bit_wires:
        return lowered.bit_wires, lowered.inverted
    return wires_of_output(output, circuit), frozenset()


def positions_of(chosen: Collection[int], wires: Sequence[int]) -> tuple[int, ...]:
    return tuple(position for position, wire in enumerate(wires) if wire in chosen)


def readout_error(circuit: Circuit, wire: int) -> Array | None:
    """For one of the circuit's wires, the chance of reading level j as k, at [j, k]."""
    return chances_on(circuit._confusion, wire, circuit.dims[wire])


def confusions(
    wires: Sequence[int], inverted: frozenset[int], circuit: Circuit, lowered: Lowered
) -> tuple[tuple[int, Array], ...]:
    """Each column that does not report its wire's level as it is, with the chances of what it reports."""
    found = []
    bits = zip(lowered.bit_wires, circuit._recording.visible_bits, strict=True)
    measured_from = {wire: bit._wire for wire, bit in bits if wire >= circuit.num_wires}
    for column, wire in enumerate(wires):
        is_misread_already = wire in lowered.misread
        chances = None if is_misread_already else readout_error(circuit, measured_from.get(wire, wire))
        if wire in inverted:
            chances = (np.eye(2) if chances is None else chances)[:, ::-1]
        if chances is not None:
            found.append((column, chances))
    return tuple(found)


def lower_measured(output: Output, circuit: Circuit, lowered: Lowered) -> Result:
    wires, inverted = measured_wires(output, circuit, lowered)
    levels = tuple(lowered.module.dims[wire] for wire in wires)
    name, shots, errors = output._name, output._shots, confusions(wires, inverted, circuit, lowered)
    if name == "probabilities":
        readout = Readout("probabilities", wires, inverted=positions_of(inverted, wires))
        return Probabilities(name, (readout,), (math.prod(levels),), levels=levels, confusions=errors)
    kind = Counts if name == "counts" else Samples
    return kind(
        name,
        (Readout("samples", wires, shots, inverted=positions_of(inverted, wires)),),
        (shots, len(wires)),
        np.int64,
        levels=levels,
        confusions=errors,
    )
