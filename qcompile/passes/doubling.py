"""Hold a density matrix as a state on doubled wires, on which a channel is a linear map."""

from dataclasses import replace

import numpy as np

from qcompile.ir.channels import as_channel, gathered, superoperator
from qcompile.ir.gate_algebra import conjugate
from qcompile.ir.module import Module
from qcompile.ir.operations import Channel, Gate, Linear, Matrix, Operation, Stochastic, Summand
from qcompile.ir.transform import map_operations, map_wires


def double_wires(module: Module) -> Module:
    """Each gate acts on the rows, and its conjugate on the columns. A bit is diagonal, so it has one wire."""
    count, bits = len(module.dims), module.bits
    columns = [wire if bits >> wire & 1 else wire + count for wire in range(count)]
    known: dict[Channel, tuple[Summand, ...]] = {}

    def double(operation: Operation) -> list[Operation]:
        if isinstance(operation, Gate | Matrix):
            is_global_phase = not (operation.moves | operation.reads) & ~bits
            return [] if is_global_phase else [operation, map_wires(conjugate(operation), columns)]
        assert isinstance(operation, Stochastic)
        channel = as_channel(operation, module.dims)
        wires = (*channel.wires, *(columns[wire] for wire in channel.wires))
        if channel.bit is None:
            key = Channel((), channel.branches)
            if key not in known:
                known[key] = superoperator(channel, 1)
            return [Linear(wires, known[key], channel.controls, origins=channel.origins)]
        return [_recording(channel, wires, channel.bit, module.dims[channel.bit])]

    layout = (wire for row in module.stored_wires for wire in dict.fromkeys((row, columns[row])))
    return replace(
        module,
        dims=2 * module.dims,
        body=map_operations(module.body, double),
        fresh=module.fresh | module.fresh << count,
        doubled=count,
        layout=tuple(sorted(layout, key=lambda wire: not bits >> wire & 1)),
    )


def _recording(channel: Channel, wires: tuple[int, ...], bit: int, levels: int) -> Linear:
    summands, controls = superoperator(channel, levels), dict(channel.controls)
    if bit in controls:  # a target cannot be a control, so the matrix tests it
        met = np.arange(len(summands[0].matrix.array)) % levels == controls.pop(bit)
        parts = [(weight, matrix.array * met) for weight, matrix in summands]
        summands = gathered([*parts, (1.0, np.diag(~met).astype(np.complex128))])
    return Linear((*wires, bit), summands, tuple(controls.items()), origins=channel.origins)
